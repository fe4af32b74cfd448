//! What each directive of a spawn means. One that is not named here is warned of, or refused.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::Path;
use std::time::Duration;

use client::{Forward, OnFailure, Stdin};

use super::refusal::refusal;
use super::{Code, Outcome, RequestError};
use crate::wire::{Info, Int, Kind, Name, os_string};
use crate::{Channel, Density, Rank, Spawn, SpawnApp, StopAt, Value, VariableEdit};

pub const SPAWN: &str = "PMIx_Spawn";

/// The answer to `PMIX_QUERY_SPAWN_SUPPORT`.
pub const FOR_SPAWNS: &str = "pmix.host,pmix.hostfile,pmix.addhost,pmix.addhostfile,pmix.prefix,\
    pmix.wdir,pmix.ssncwd,pmix.ppr,pmix.mapby,pmix.rankby,pmix.bindto,pmix.cpuperproc,\
    pmix.cpulist,pmix.nolocal,pmix.noover,pmix.pset.nm,pmix.preloadbin,pmix.preloadfiles,\
    pmix.colproc,pmix.colnum.proc,pmix.colnum.node,pmix.cospawn,pmix.stdin,pmix.fwd.stdin,\
    pmix.fwd.stdout,pmix.fwd.stderr,pmix.iof.mrg,pmix.recover,pmix.continuous,pmix.abnz,\
    pmix.job.time,pmix.sp.time,pmix.exec.agnt,pmix.fwdenv,pmix.agg.help,pmix.rptchildsep,\
    pmix.spchildsep,pmix.notecomp,pmix.envar.set,pmix.envar.add,pmix.envar.unset,\
    pmix.envar.prepnd,pmix.envar.appnd,pmix.envar.first";
/// The answer to `PMIX_QUERY_DEBUG_SUPPORT`.
pub const FOR_DEBUGGERS: &str = "pmix.dbg.init,pmix.dbg.notify,pmix.dbg.exec,pmix.dbg.tgt,\
    pmix.debugger,pmix.dbg.dpproc,pmix.dbg.dpnd";

/// They describe the caller or its library's own work, or ask for what always happens.
const NEED_NOTHING: [&str; 14] = [
    "pmix.req.tool",
    "pmix.req.client",
    "pmix.euid",
    "pmix.egid",
    "pmix.spawned",
    "pmix.parent",
    "pmix.cmd.line",
    "pmix.spwn.tool",
    "pmix.evar.hvstd",
    "pmix.setup.env",
    "pmix.wdir.user",
    "pmix.fwd.stddiag",
    "pmix.iof.local",
    "pmix.iof.raw",
];
/// Read by `Server::spawn`.
const OF_THE_CALL: [&str; 7] = [
    "pmix.notecomp",
    "pmix.note.jev",
    "pmix.pers",
    "pmix.nonpmi",
    "pmix.spchildsep",
    "pmix.timeout",
    "pmix.sp.time",
];
/// A tool's library does this to the output that it prints.
const FORMATS: [&str; 6] = [
    "pmix.iof.tag",
    "pmix.iof.tagdet",
    "pmix.iof.tagfull",
    "pmix.iof.rank",
    "pmix.iof.ts",
    "pmix.iof.xml",
];
/// For the children's libraries, as are all keys that the standard does not reserve.
const PASSED_ON: [&str; 3] = ["pmix.brkpnt", "pmix.alloc.mkind", "pmix.gpu.support"];

/// A spawn while its directives are read.
#[derive(Default)]
pub struct Draft {
    pub spawn: Spawn,
    pub from_tool: bool,
    /// Of the program that is being read.
    pub stop_at: Option<StopAt>,
    pub debug_target: Option<Name>,
    pub colocate_with: Vec<Name>,
    pub density: Option<Density>,
    pub facts: BTreeMap<String, Value>,
    pub ignored: Vec<Info>,
}

pub fn bad_spawn(why: impl std::fmt::Display) -> RequestError {
    refusal(Code::BAD_PARAMETER, SPAWN, why)
}

fn typed<T>(info: &Info, value: Option<T>, expected: &str) -> Outcome<T> {
    value.ok_or_else(|| bad_spawn(format!("the value of {:?} is not {expected}", info.key)))
}

/// A value that names ranks stops them all.
pub fn stop_at(Info { key, value, .. }: &Info) -> Option<StopAt> {
    let place = match &**key {
        "pmix.dbg.exec" => StopAt::Exec,
        "pmix.dbg.init" => StopAt::Init,
        "pmix.dbg.notify" => StopAt::App,
        _ => return None,
    };
    (value.is_true() || !value.is_flag()).then_some(place)
}

/// Whether it is a flag that asks for nothing.
pub fn is_off(value: &Value) -> bool {
    value.is_flag() && !value.is_true()
}

impl Draft {
    /// A directive for the whole job counts in a program's list too.
    pub fn apply(&mut self, app: &mut SpawnApp, info: &Info) -> Outcome {
        let key = &*info.key;
        let is_known = apply_to_app(app, info)?
            || self.apply_to_options(info)?
            || self.apply_to_debugging(app, info)?
            || NEED_NOTHING.contains(&key)
            || OF_THE_CALL.contains(&key)
            || (self.from_tool && FORMATS.contains(&key));
        if is_known {
            return Ok(());
        }
        if PASSED_ON.contains(&key) || !key.starts_with("pmix") {
            self.facts.insert(info.key.clone(), info.value.clone());
        } else if !is_off(&info.value) {
            self.ignored.push(info.clone());
        }
        Ok(())
    }

    fn apply_to_options(&mut self, info: &Info) -> Outcome<bool> {
        let (value, options) = (&info.value, &mut self.spawn.options);
        let is_set = value.is_true();
        let unsupported = |why| Err(refusal(Code::NOT_SUPPORTED, SPAWN, why));
        match &*info.key {
            "pmix.fwd.stdout" | "pmix.fwd.stderr" if is_set => {}
            "pmix.fwd.stdout" => self.spawn.withheld.push(Channel::Stdout),
            "pmix.fwd.stderr" => self.spawn.withheld.push(Channel::Stderr),
            "pmix.fwd.stdin" if value.is_flag() && is_set => {
                options.stdin.get_or_insert(Stdin::Rank(Rank(0)));
            }
            "pmix.fwd.stdin" if value.is_flag() => {}
            "pmix.fwd.stdin" | "pmix.stdin" => {
                options.stdin = Some(typed(info, stdin(value), "a rank, all or none")?);
            }
            "pmix.job.time" => {
                let seconds: u32 = typed(info, value.as_number(), "a number of seconds")?;
                options.timeout = (seconds > 0).then(|| Duration::from_secs(seconds.into()));
            }
            "pmix.recover" | "pmix.continuous" if is_set => {
                options.on_failure = Some(OnFailure::Recover);
            }
            "pmix.recover" | "pmix.abnz" => {
                options.on_failure.get_or_insert(match &*info.key {
                    "pmix.abnz" if !is_set => OnFailure::IgnoreExitStatus,
                    _ => OnFailure::EndJob,
                });
            }
            "pmix.fwdenv" if is_set => options.forward = Some(Forward::All),
            "pmix.fwdenv" => options.forward = Some(Forward::Exports),
            "pmix.iof.mrg" | "pmix.mergeerrout" => options.merge_stderr = Some(is_set),
            "pmix.agg.help" => options.repeat_messages = Some(!is_set),
            "pmix.rptchildsep" => options.report_children_separately = Some(is_set),
            "pmix.exec.agnt" => {
                let command = typed(info, value.as_string(), "a string")?;
                options.exec_agent = Some(command.split_whitespace().map(Into::into).collect());
            }
            // To go on without these would do what the caller has ruled out.
            "pmix.dnl" if is_set => return unsupported("\"pmix.dnl\" is not supported"),
            "pmix.maxrestarts" if is_set => {
                return unsupported("\"pmix.maxrestarts\" is not supported: no rank is restarted");
            }
            "pmix.maxrestarts" => {}
            _ => return Ok(false),
        }
        Ok(true)
    }

    fn apply_to_debugging(&mut self, app: &mut SpawnApp, info: &Info) -> Outcome<bool> {
        let (key, value) = (&*info.key, &info.value);
        let names = || value.as_names().filter(|names| !names.is_empty());
        match key {
            "pmix.dbg.exec" | "pmix.dbg.init" | "pmix.dbg.notify" => {
                self.stop_at = self.stop_at.or(stop_at(info));
            }
            "pmix.debugger" | "pmix.cospawn" => app.is_debugger |= value.is_true(),
            "pmix.dbg.tgt" => {
                let whole_job = || Some(Name::of_rank(&value.as_string()?, None));
                let only = |names: Vec<_>| <[Name; 1]>::try_from(names).ok().map(|[name]| name);
                let name = names().and_then(only).or_else(whole_job);
                self.debug_target = Some(typed(info, name, "a process")?);
            }
            "pmix.colproc" => self.colocate_with = typed(info, names(), "a list of processes")?,
            "pmix.dbg.dpnd" | "pmix.dbg.dpproc" | "pmix.colnum.node" | "pmix.colnum.proc" => {
                let count = value.as_number().filter(|&count| count > 0);
                let count = typed(info, count, "a number from 1 to 65535")?;
                let density = match key.ends_with("proc") {
                    true => Density::PerRank(count),
                    false => Density::PerNode(count),
                };
                if *self.density.get_or_insert(density) != density {
                    return Err(bad_spawn(format!(
                        "{key:?} contradicts another count for each node or process"
                    )));
                }
                app.is_debugger |= key.starts_with("pmix.dbg");
            }
            _ => return Ok(false),
        }
        Ok(true)
    }
}

fn apply_to_app(app: &mut SpawnApp, info: &Info) -> Outcome<bool> {
    let (key, value) = (&*info.key, &info.value);
    let string = || typed(info, value.as_string(), "a string");
    let text = || typed(info, value.as_text(), "a string");
    let path = || text().map(os_string);
    let qualifiers = &mut app.map_qualifiers;
    match key {
        "pmix.host" => app.hosts = Some(string()?),
        "pmix.hostfile" => app.hostfile = Some(path()?),
        "pmix.addhost" => app.add_hosts = Some(string()?),
        "pmix.addhostfile" => app.add_hostfile = Some(path()?),
        "pmix.wdir" => app.directory = Some(path()?),
        "pmix.ssncwd" => app.in_scratch = value.is_true(),
        "pmix.prefix" => app.search_path = Some(Path::new(&path()?).join("bin").into()),
        "pmix.mapby" => app.map_by = Some(string()?),
        "pmix.rankby" => app.rank_by = Some(string()?),
        "pmix.bindto" => app.bind_to = Some(string()?),
        "pmix.pset.nm" => app.process_set = Some(string()?),
        // Open MPI 4 writes `2:n` for two to a node.
        "pmix.ppr" => {
            let pattern = string()?;
            app.map_by = Some(match pattern.strip_suffix(":n") {
                Some(count) => format!("ppr:{count}:node"),
                None => format!("ppr:{pattern}"),
            });
        }
        "pmix.cpuperproc" => {
            let count: u32 = typed(info, value.as_number(), "a number")?;
            qualifiers.push(format!(":PE={count}"));
        }
        "pmix.cpulist" => qualifiers.push(format!(":PE-LIST={}", string()?)),
        "pmix.nolocal" if value.is_true() => qualifiers.push(":NOLOCAL".into()),
        "pmix.noover" if value.is_true() => qualifiers.push(":NOOVERSUBSCRIBE".into()),
        "pmix.noover" => qualifiers.push(":OVERSUBSCRIBE".into()),
        "pmix.preloadbin" => app.preload_binary = value.is_true(),
        "pmix.preloadfiles" => {
            let list = text()?;
            let files = list.split(|&byte| byte == b',').filter(|it| !it.is_empty());
            app.preload_files.extend(files.map(os_string));
        }
        _ if key.starts_with("pmix.envar.") => {
            match typed(info, variable_edit(key, value), "a variable")? {
                (name, VariableEdit::Set(text)) if app.edits.is_empty() => {
                    app.environment.push((name, text))
                }
                edit => app.edits.push(edit),
            }
        }
        _ => return Ok(false),
    }
    Ok(true)
}

/// PRRTE takes a word, and the standard a rank or a process.
fn stdin(value: &Value) -> Option<Stdin> {
    let rank = match value.as_string().as_deref() {
        Some("all") => return Some(Stdin::All),
        Some("none") => return Some(Stdin::None),
        Some(number) => number.parse().ok()?,
        None => (value.as_number()).or_else(|| Some(value.as_names()?.first()?.rank))?,
    };
    Some(match rank {
        Name::WILDCARD => Stdin::All,
        Name::FIRST_SPECIAL.. => Stdin::None,
        rank => Stdin::Rank(Rank(rank)),
    })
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
