//! Reads a spawn request, with the directives that Open MPI and plain clients attach to it.

use client::Stdin;

use super::directives::{Draft, SPAWN, bad_spawn};
use super::refusal::{ignore, refusal};
use super::{Caller, Code, Continuation, Outcome, View};
use crate::wire::{self, Info, Infos, Int, Name, Reader, os_string};
use crate::{
    Call, Colocation, Density, Member, Server, SharedLayout, Spawn, SpawnApp, StopAt, Value, limits,
};

fn read_app(request: &mut Reader) -> wire::Result<(SpawnApp, Vec<Info>)> {
    let command = request.text()?;
    let arguments = request.counted(Int::Plain, Reader::text)?;
    let variables = request.counted(Int::I32, Reader::text)?;
    let assignment = |variable: &bytes::Bytes| {
        let equals = memchr::memchr(b'=', variable)?;
        Some((
            os_string(&variable[..equals]),
            os_string(&variable[equals + 1..]),
        ))
    };
    let program = Some(&command)
        .filter(|command| !command.is_empty())
        .or(arguments.first());
    let app = SpawnApp {
        argv: program
            .into_iter()
            .chain(arguments.iter().skip(1))
            .map(os_string)
            .collect(),
        environment: variables.iter().filter_map(assignment).collect(),
        directory: request
            .nullable_text()?
            .filter(|path| !path.is_empty())
            .map(os_string),
        count: request.int(Int::Plain)?,
        ..SpawnApp::default()
    };
    Ok((app, request.counted(Int::Size, Reader::info)?))
}

/// Reads the programs into the draft. Returns the job's directives, followed by theirs.
fn read_apps(draft: &mut Draft, request: &mut Reader) -> Outcome<Infos> {
    let mut directives = request.infos()?;
    let listed = request.list(limits::LIST_ITEMS, read_app)?;
    // Each program gets its own copy of the job's directives.
    let shared_bytes: usize = directives
        .iter()
        .map(|info| info.value.packed_size() + limits::BYTES_PER_KEY)
        .sum();
    if shared_bytes.saturating_mul(listed.len()) > limits::MESSAGE_BYTES {
        let why = "it has too many programs and directives";
        return Err(refusal(Code::OUT_OF_RESOURCE, SPAWN, why));
    }
    if listed.is_empty() || listed.iter().any(|(app, _)| app.argv.is_empty()) {
        return Err(bad_spawn("it names no program"));
    }
    let (mut stops, mut of_apps) = (Vec::new(), Vec::new());
    for (mut app, own) in listed {
        for info in directives.iter().chain(&own) {
            draft.apply(&mut app, info)?;
        }
        stops.push((app.is_debugger, draft.stop_at.take()));
        draft.spawn.apps.push(app);
        of_apps.extend(own);
    }
    draft.spawn.stop_at = common_stop(&stops)?;
    directives.0.extend(of_apps);
    Ok(directives)
}

/// Given, for each program, whether it is a debugger and where it is to stop.
fn common_stop(stops: &[(bool, Option<StopAt>)]) -> Outcome<Option<StopAt>> {
    let unsupported = |why| Err(refusal(Code::NOT_SUPPORTED, SPAWN, why));
    let debuggees = stops.iter().filter(|(is_debugger, _)| !is_debugger);
    let mut places: Vec<_> = debuggees.map(|&(_, place)| place).collect();
    let has_debugger = places.len() < stops.len();
    places.dedup();
    match places[..] {
        [] if stops.iter().all(|(_, place)| place.is_none()) => Ok(None),
        [] => unsupported("a debugger's daemons cannot be held for another debugger"),
        [Some(StopAt::Exec)] if has_debugger => {
            unsupported("\"pmix.dbg.exec\" would stop the daemons too; spawn them separately")
        }
        [place] => Ok(place),
        _ => unsupported("its programs are not all to stop in the same place"),
    }
}

impl Server {
    pub(super) fn spawn(&mut self, caller: Caller, request: &mut Reader) -> Outcome {
        let mut draft = Draft {
            from_tool: self.client(caller)?.external.is_some(),
            ..Draft::default()
        };
        let directives = read_apps(&mut draft, request)?;
        let (debug_target, colocation) = self.targets_of(caller, &mut draft)?;
        let personality = directives.string("pmix.pers");
        let is_open_mpi = personality.is_some_and(|name| name.starts_with("ompi"));
        // It means the launcher's input, and would never push any.
        let reads = |stdin: &mut Stdin| is_open_mpi && *stdin != Stdin::None;
        if draft.spawn.options.stdin.take_if(reads).is_some() {
            draft.ignored.push(Info::new("pmix.stdin", Value::yes()));
        }
        let warning = ignore(SPAWN, &draft.ignored)?;
        let spawn = Spawn {
            separate: directives.get("pmix.spchildsep").map(Value::is_true),
            is_mpi: is_open_mpi && !directives.is_set("pmix.nonpmi"),
            notify_end: directives.get("pmix.notecomp").is_none_or(Value::is_true)
                || directives.is_set("pmix.note.jev"),
            facts: draft.facts.into_iter().collect(),
            debug_target,
            colocation,
            ..draft.spawn
        };
        let timeout = directives.seconds("pmix.sp.time").or(directives.timeout());
        self.warn_user(caller, warning);
        let call = Call::Spawn(Box::new(spawn));
        self.call(caller, call, timeout, Continuation::Spawn);
        Ok(())
    }

    /// The ranks that the job is to debug, and those beside which it is to run.
    fn targets_of(
        &self,
        caller: Caller,
        draft: &mut Draft,
    ) -> Outcome<(Option<Member>, Option<Colocation>)> {
        let members = |names: &[Name]| self.members(caller, names);
        let debugged = members(draft.debug_target.as_slice())?;
        if let Some(name) = &draft.debug_target {
            draft.facts.insert("pmix.dbg.tgt".into(), Value::name(name));
        }
        let named = members(&draft.colocate_with)?;
        let colocation = |targets, density| Some(Colocation { targets, density });
        let colocation = match draft.density {
            _ if !named.is_empty() => {
                colocation(named, draft.density.unwrap_or(Density::PerNode(1)))
            }
            Some(_) if debugged.is_empty() => {
                let why =
                    "a count for each node or process needs \"pmix.dbg.tgt\" or \"pmix.colproc\"";
                return Err(bad_spawn(why));
            }
            Some(density) => colocation(debugged.clone(), density),
            None => None,
        };
        Ok((debugged.first().copied(), colocation))
    }

    pub(super) fn reply_spawned(&mut self, caller: Caller, layout: SharedLayout) {
        let job = layout.job;
        self.learn_job(layout);
        let described = self
            .packed_job_info(caller, job, View::Foreign)
            .unwrap_or_default();
        self.reply(caller, |reply| reply.raw(&described));
    }
}
