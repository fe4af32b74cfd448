//! Reads a spawn request, with the directives that Open MPI and plain clients attach to it.

use std::ffi::OsString;

use super::{Caller, Code, Continuation, Outcome, View};
use crate::wire::{self, Info, Infos, Int, Kind, Reader, os_string};
use crate::{
    Call, Channel, Server, SharedLayout, Spawn, SpawnApp, StopAt, Value, VariableEdit, limits,
};

/// Directives for the job as a whole, and those that ask for what always happens.
const UNDERSTOOD: [&str; 14] = [
    "pmix.dbg.exec",
    "pmix.dbg.init",
    "pmix.dbg.notify",
    "pmix.pers",
    "pmix.nonpmi",
    "pmix.spchildsep",
    "pmix.notecomp",
    "pmix.note.jev",
    "pmix.timeout",
    "pmix.sp.time",
    "pmix.fwd.stdout",
    "pmix.fwd.stderr",
    "pmix.fwd.stddiag",
    "pmix.wdir.user",
];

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

fn apply(app: &mut SpawnApp, Info { key, flags, value }: &Info) -> Outcome {
    let string = || value.as_string().ok_or(Code::BAD_PARAMETER).map(Some);
    let path = || {
        value
            .as_text()
            .map(os_string)
            .ok_or(Code::BAD_PARAMETER)
            .map(Some)
    };
    match &**key {
        "pmix.host" => app.hosts = string()?,
        "pmix.hostfile" => app.hostfile = path()?,
        "pmix.addhost" => app.add_hosts = string()?,
        "pmix.addhostfile" => app.add_hostfile = path()?,
        "pmix.wdir" => app.directory = path()?,
        "pmix.prefix" => {
            app.search_path = path()?.map(|prefix| std::path::Path::new(&prefix).join("bin").into())
        }
        "pmix.mapby" => app.map_by = string()?,
        "pmix.rankby" => app.rank_by = string()?,
        "pmix.bindto" => app.bind_to = string()?,
        "pmix.pset.nm" => app.process_set = string()?,
        // Open MPI 4 writes `2:n` for two to a node.
        "pmix.ppr" => {
            app.map_by = string()?.map(|pattern| match pattern.strip_suffix(":n") {
                Some(count) => format!("ppr:{count}:node"),
                None => format!("ppr:{pattern}"),
            });
        }
        _ if key.starts_with("pmix.envar.") => {
            match variable_edit(key, value).ok_or(Code::BAD_PARAMETER)? {
                (name, VariableEdit::Set(text)) if app.edits.is_empty() => {
                    app.environment.push((name, text))
                }
                edit => app.edits.push(edit),
            }
        }
        // The children would start without the files they need.
        "pmix.preloadbin" if value.is_true() => return Err(Code::NOT_SUPPORTED.into()),
        "pmix.preloadfiles" => return Err(Code::NOT_SUPPORTED.into()),
        _ if flags & Info::REQUIRED != 0 && !UNDERSTOOD.contains(&&**key) => {
            return Err(Code::NOT_SUPPORTED.into());
        }
        _ => {}
    }
    Ok(())
}

fn variable_edit(key: &str, value: &Value) -> Option<(OsString, VariableEdit)> {
    if key == "pmix.envar.unset" {
        return Some((os_string(value.as_text()?), VariableEdit::Unset));
    }
    let mut variable = value.open(Kind::VARIABLE)?;
    let (name, text) = (
        os_string(variable.text().ok()?),
        os_string(variable.text().ok()?),
    );
    let separator = variable.int(Int::U8).ok()?;
    let edit = match key {
        "pmix.envar.set" => VariableEdit::Set(text),
        "pmix.envar.add" => VariableEdit::SetIfAbsent(text),
        "pmix.envar.prepnd" | "pmix.envar.first" => VariableEdit::Prepend(text, separator),
        "pmix.envar.appnd" => VariableEdit::Append(text, separator),
        _ => return None,
    };
    Some((name, edit))
}

/// A value that names ranks stops them all.
pub fn stop_at(directives: &Infos) -> Option<StopAt> {
    let places = [
        ("pmix.dbg.exec", StopAt::Exec),
        ("pmix.dbg.init", StopAt::Init),
        ("pmix.dbg.notify", StopAt::App),
    ];
    let is_asked = |key| (directives.get(key)).is_some_and(|it| it.is_true() || !it.is_flag());
    let mut asked = places.into_iter().filter(|(key, _)| is_asked(key));
    asked.next().map(|(_, place)| place)
}

fn withheld(directives: &Infos) -> Vec<Channel> {
    let channels = [
        ("pmix.fwd.stdout", Channel::Stdout),
        ("pmix.fwd.stderr", Channel::Stderr),
    ];
    let is_declined = |key| directives.get(key).is_some_and(|value| !value.is_true());
    let declined = channels.into_iter().filter(|(key, _)| is_declined(key));
    declined.map(|(_, channel)| channel).collect()
}

fn read_spawn(directives: &Infos, request: &mut Reader) -> Outcome<Spawn> {
    let listed = request.list(limits::LIST_ITEMS, read_app)?;
    // Each program gets its own copy of the job's directives.
    let shared_bytes: usize = directives
        .iter()
        .map(|info| info.value.packed_size() + limits::BYTES_PER_KEY)
        .sum();
    if shared_bytes.saturating_mul(listed.len()) > limits::MESSAGE_BYTES {
        return Err(Code::OUT_OF_RESOURCE.into());
    }
    let mut apps = Vec::new();
    for (mut app, own) in listed {
        directives
            .iter()
            .chain(&own)
            .try_for_each(|info| apply(&mut app, info))?;
        apps.push(app);
    }
    if apps.is_empty() || apps.iter().any(|app| app.argv.is_empty()) {
        return Err(Code::BAD_PARAMETER.into());
    }
    let is_open_mpi = directives
        .string("pmix.pers")
        .is_some_and(|name| name.starts_with("ompi"));
    Ok(Spawn {
        apps,
        separate: directives.get("pmix.spchildsep").map(Value::is_true),
        is_mpi: is_open_mpi && !directives.is_set("pmix.nonpmi"),
        notify_end: directives.get("pmix.notecomp").is_none_or(Value::is_true)
            || directives.is_set("pmix.note.jev"),
        stop_at: stop_at(directives),
        withheld: withheld(directives),
        preput: Vec::new(),
    })
}

impl Server {
    pub(super) fn spawn(&mut self, caller: Caller, request: &mut Reader) -> Outcome {
        let directives = request.infos()?;
        let spawn = read_spawn(&directives, request)?;
        let timeout = directives.seconds("pmix.sp.time").or(directives.timeout());
        self.call(
            caller,
            Call::Spawn(Box::new(spawn)),
            timeout,
            Continuation::Spawn,
        );
        Ok(())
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
