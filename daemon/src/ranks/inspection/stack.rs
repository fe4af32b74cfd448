//! Chooses the thread that stands for a rank, and reads its stack.

use std::fs;

use client::{Layer, Stack, StackFrame, StackGap};
use nix::unistd::Pid;

use super::address_space::{AddressSpace, Objects};
use super::names;
use super::symbols::Symbolizer;
use super::tracer::TraceError;
use super::unwind::Unwound;
use crate::os::usage::{ProcessUsage, ThreadUsage};

/// It remembers the files that it has read, for the next rank.
#[derive(Default)]
pub(super) struct StackReader {
    objects: Objects,
    symbolizer: Symbolizer,
}

impl StackReader {
    /// With the thread whose stack it is, which is chosen here unless it is given.
    pub fn read(&mut self, pid: u32, thread: Option<Pid>) -> Option<(Stack, Pid)> {
        let usage = ProcessUsage::of(pid)?;
        let threads = match thread {
            Some(id) => std::slice::from_ref(usage.threads.iter().find(|it| it.id == id)?),
            None => program(&usage.threads),
        };
        let mut thread = &threads[0];
        let mut gap = None;
        let frames = AddressSpace::of(thread.process).and_then(|space| {
            let mut unwound = self.unwind(thread, &space);
            if let Some(other) = self.more_telling(threads, unwound.as_ref().ok(), &space) {
                (thread, unwound) = (other, self.unwind(other, &space));
            }
            let unwound = unwound?;
            let calls = unwound.calls.iter();
            let mut frames =
                Vec::from_iter(calls.flat_map(|it| self.symbolizer.frames(it, &space)));
            if !drop_start_up(&mut frames, unwound.is_complete) {
                gap = Some(StackGap::Callers);
            }
            Ok(frames)
        });
        let stack = Stack {
            pid: thread.process.as_raw().cast_unsigned(),
            kernel_state: thread.state,
            kernel_function: kernel_function(thread),
            frames: frames.map_err(|error| error.to_string()),
            gap,
        };
        Some((stack, thread.id))
    }

    fn unwind(
        &mut self,
        thread: &ThreadUsage,
        space: &AddressSpace,
    ) -> Result<Unwound, TraceError> {
        match Unwound::at_rest(thread.id, space, &mut self.objects) {
            Some(unwound) if unwound.is_complete || thread.state == 'D' => Ok(unwound),
            partial => Unwound::stopped(thread.id, space, &mut self.objects)
                .or_else(|error| partial.ok_or(error)),
        }
    }

    /// A main thread that is outside MPI may only be waiting for one that is inside, or stuck.
    fn more_telling<'a>(
        &mut self,
        threads: &'a [ThreadUsage],
        main: Option<&Unwound>,
        space: &AddressSpace,
    ) -> Option<&'a ThreadUsage> {
        let is_in_mpi = |unwound: &Unwound| matches!(unwound.mpi_call(), Some((_, Some(_))));
        if main.is_some_and(is_in_mpi) || threads[0].state == 'D' {
            return None;
        }
        threads[1..].iter().find(|thread| {
            let unwound = Unwound::at_rest(thread.id, space, &mut self.objects)
                .or_else(|| Unwound::stopped(thread.id, space, &mut self.objects).ok());
            thread.state == 'D' || unwound.as_ref().is_some_and(is_in_mpi)
        })
    }
}

/// The threads of the process that does a rank's work: the first with an MPI library, or else the
/// first that is no wrapper, which has one thread and sleeps.
fn program(threads: &[ThreadUsage]) -> &[ThreadUsage] {
    let processes = Vec::from_iter(threads.chunk_by(|one, next| one.process == next.process));
    let has_mpi = |threads: &&&[ThreadUsage]| {
        let space = AddressSpace::of(threads[0].process);
        space.is_ok_and(|it| (it.object_names()).any(|name| names::layer_of(&name) == Layer::Mpi))
    };
    let is_alive = |threads: &&&[ThreadUsage]| threads.iter().any(|it| it.state != 'Z');
    let works = |threads: &&&[ThreadUsage]| !matches!(threads, [only] if only.state == 'S');
    match &processes[..] {
        [only] => only,
        _ => (processes.iter().find(has_mpi))
            .or_else(|| processes.iter().filter(is_alive).find(works))
            .or_else(|| processes.iter().rfind(is_alive))
            .unwrap_or(&processes[0]),
    }
}

/// Leaves out what precedes `main` or a thread's function, and says whether that was reached.
fn drop_start_up(frames: &mut Vec<StackFrame>, is_complete: bool) -> bool {
    let is_named = |frame: &StackFrame, name| frame.function.as_deref() == Some(name);
    if let Some(main) = frames.iter().rposition(|it| is_named(it, "main")) {
        frames.truncate(main + 1);
        return true;
    }
    // The last is `_start` or `clone`.
    let callers = &frames[..frames.len() - 1];
    if is_complete && let Some(last) = callers.iter().rposition(|it| it.layer != Layer::System) {
        frames.truncate(last + 1);
    }
    is_complete
}

fn kernel_function(thread: &ThreadUsage) -> Option<String> {
    (thread.state == 'D').then_some(())?;
    let name = fs::read_to_string(format!("/proc/{}/wchan", thread.id));
    name.ok().filter(|name| name != "0")
}
