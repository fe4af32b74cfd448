//! What the kernel and a debugger say of live ranks.

use std::fs;
use std::io::ErrorKind;
use std::process::Stdio;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use state_machine::{Inspection, MemoryLimit};
use tokio::process::Command;
use tokio::sync::Semaphore;

use crate::os::blocking::BlockingTask;
use crate::os::memory;
use crate::os::usage::ProcessUsage;

/// A debugger takes a core and much memory, on a node that is busy already.
const DEBUGGERS_AT_ONCE: usize = 4;
const DEBUGGER_DEADLINE: Duration = Duration::from_secs(10);

/// The first that is installed is used. The pid follows the last word.
const DEBUGGERS: [&[&str]; 2] = [
    &["eu-stack", "-1", "-n", "256", "-p"],
    &["gdb", "-nx", "-batch", "-readnever", "-ex", "bt 256", "-p"],
];

/// A process can have only one tracer, so two requests take turns.
static TURN: Semaphore = Semaphore::const_new(1);

/// One for each pid, in order; `None` if it has gone.
pub(crate) async fn inspect(pids: Vec<u32>, stacks: bool) -> Vec<Option<Inspection>> {
    let _turn = match stacks {
        true => TURN.acquire().await.ok(),
        false => None,
    };
    // Reading /proc can wait for a lock that the process holds.
    let wanted = pids.clone();
    let read = BlockingTask::start(move || {
        let limit = memory::nearest_limit();
        wanted.iter().map(|&pid| kernel_view(pid, limit)).collect()
    });
    let mut inspections: Vec<_> = read.outcome().await;
    if stacks {
        let each = stream::iter(pids.into_iter().zip(&mut inspections));
        each.for_each_concurrent(DEBUGGERS_AT_ONCE, async |(pid, inspection)| {
            if let Some(inspection) = inspection {
                inspection.stack = Some(stack(pid, &DEBUGGERS).await);
            }
        })
        .await;
    }
    inspections
}

fn kernel_view(pid: u32, memory_limit: Option<MemoryLimit>) -> Option<Inspection> {
    let usage = ProcessUsage::of(pid)?;
    Some(Inspection {
        kernel_state: usage.state(),
        cpu_time: usage.cpu_time,
        resident_bytes: usage.resident_bytes,
        peak_bytes: usage.peak_bytes,
        age: usage.age,
        run_queue_wait: usage.threads.iter().map(|it| it.run_queue_wait).sum(),
        threads: usage.threads.len() as u32,
        busy_threads: usage.threads.iter().filter(|it| it.is_busy()).count() as u32,
        cpus: usage.cpus(),
        memory_limit,
        stack: None,
    })
}

async fn stack(pid: u32, debuggers: &[&[&str]]) -> Result<Vec<String>, String> {
    for words in debuggers {
        let program = words[0];
        let mut command = Command::new(program);
        command.args(&words[1..]).arg(pid.to_string());
        // No symbols are to be fetched over the network.
        command.env("DEBUGINFOD_URLS", "").env("LC_ALL", "C");
        let running = command.stdin(Stdio::null()).kill_on_drop(true).output();
        let output = match tokio::time::timeout(DEBUGGER_DEADLINE, running).await {
            Ok(Ok(output)) => output,
            Ok(Err(error)) if error.kind() == ErrorKind::NotFound => continue,
            Ok(Err(error)) => return Err(format!("cannot run {program}: {error}")),
            Err(_) => return Err(format!("{program} took over {DEBUGGER_DEADLINE:?}")),
        };
        let listing = String::from_utf8_lossy(&output.stdout);
        let frames: Vec<_> = listing.lines().filter_map(function_of).collect();
        if frames.is_empty() {
            return Err(refusal(program, &String::from_utf8_lossy(&output.stderr)));
        }
        return Ok(frames);
    }
    Err("neither eu-stack (elfutils) nor gdb is installed".into())
}

/// Reads eu-stack's `#1  0x7f0a main` and gdb's `#1  0x7f0a in main () from libc.so`.
fn function_of(line: &str) -> Option<String> {
    let mut rest = line.strip_prefix('#')?.split_once(' ')?.1.trim();
    if rest.starts_with("0x") {
        rest = rest.split_once(' ').map_or("", |(_, rest)| rest.trim());
    }
    let rest = rest.strip_prefix("in ").unwrap_or(rest);
    let name = rest.rsplit_once(" ()").map_or(rest, |(name, _)| name);
    Some(if name.is_empty() { "??" } else { name }.into())
}

fn refusal(program: &str, stderr: &str) -> String {
    let scope = fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope").unwrap_or_default();
    match scope.trim() {
        scope @ ("1" | "2" | "3") if stderr.contains("not permitted") => {
            format!("{program} may not attach, and kernel.yama.ptrace_scope is {scope}")
        }
        // Ranks are grouped by this text, so it leaves out the words that name the pid.
        _ => {
            let cause = stderr.lines().find_map(|line| line.rsplit_once(": "));
            let cause = cause.map_or("no frames", |(_, cause)| cause);
            format!("{program} failed: {cause}")
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_live_process_is_described_and_one_that_has_gone_is_not() {
        let found = inspect(vec![std::process::id(), u32::MAX], false).await;
        let [Some(live), None] = &found[..] else {
            panic!("{found:?}");
        };
        assert!(matches!(live.kernel_state, 'R' | 'S' | 'D'), "{live:?}");
        assert!(live.resident_bytes > 1 << 20, "{live:?}");
    }

    #[test]
    fn frames_of_both_debuggers_lose_their_addresses() {
        for (line, expected) in [
            ("#0  0x00007f3c92107000 poll", Some("poll")),
            ("#12 0x00007f3c92107000", Some("??")),
            (
                "#1  0x00007f3c in poll () from /lib/libc.so.6",
                Some("poll"),
            ),
            ("#2  Grid::step(int, int) ()", Some("Grid::step(int, int)")),
            ("TID 12:", None),
        ] {
            assert_eq!(function_of(line).as_deref(), expected);
        }
    }

    #[tokio::test]
    async fn a_debugger_that_is_missing_gives_way_to_the_next() {
        let next: &[&str] = &["sh", "-c", "echo '#0 0x1 main'"];
        let missing: &[&str] = &["no-such-debugger"];
        assert_eq!(stack(1, &[missing, next]).await.unwrap(), ["main"]);
        let why = stack(1, &[missing]).await.unwrap_err();
        assert!(why.contains("is installed"), "{why}");
    }
}
