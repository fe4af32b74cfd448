//! Requests that act on the job or its surroundings: abort, log, clean-up and signals.

use client::SOCKET_CLOSED;

use super::directives::is_off;
use super::refusal::{ignore, refusal};
use super::{Caller, Code, Continuation, Framing, Outcome};
use crate::wire::{Infos, Int, Reader, os_string};
use crate::{Call, Channel, CleanupKind, CleanupPath, ExternalKind, Member, Server};

/// With Linux's numbers for SIGKILL, SIGTERM, SIGSTOP and SIGCONT.
const SIGNAL_DIRECTIVES: [(&str, i32); 4] = [
    ("pmix.jctrl.kill", 9),
    ("pmix.jctrl.term", 15),
    ("pmix.jctrl.pause", 19),
    ("pmix.jctrl.resume", 18),
];

const CONTROL: &str = "PMIx_Job_control";
const SIGNAL: &str = "pmix.jctrl.sig";
const TERMINATE: &str = "pmix.jctrl.term";
/// They say what the caller could bear, and rankrun neither preempts nor checkpoints.
const DECLARATIONS: [&str; 4] = [
    "pmix.jctrl.preempt",
    "pmix.jctrl.ckmethod",
    "pmix.jctrl.ckptev",
    "pmix.jctrl.ckptsig",
];
const QUALIFIERS: [&str; 5] = [
    "pmix.jctrl.id",
    "pmix.timeout",
    "pmix.clnup.recurse",
    "pmix.euid",
    "pmix.egid",
];

impl Server {
    pub(super) fn abort(&mut self, caller: Caller, request: &mut Reader) -> Outcome {
        let code = request.one()?.int(Int::I32)?;
        let mut message = request.one()?.string()?;
        if (self.local_rank(caller.proc)).is_some_and(|rank| rank.lost_peer) {
            message = SOCKET_CLOSED.into();
        }
        let targets = self.members(caller, &request.names()?)?;
        let call = Call::Abort {
            code,
            message,
            targets,
        };
        self.call(caller, call, None, Continuation::Acknowledge);
        Ok(())
    }

    pub(super) fn log(&mut self, caller: Caller, request: &mut Reader) -> Outcome {
        // On the Unix socket the client takes the server for one that predates timestamps.
        if caller.format.framing == Framing::Network {
            let _timestamp: u64 = request.one()?.int(Int::U64)?;
        }
        let (data, directives) = (request.infos()?, request.infos()?);
        let topic = directives
            .string("pmix.log.key")
            .zip(directives.string("pmix.log.val"));
        let key = topic
            .filter(|_| directives.is_set("pmix.log.agg"))
            .map(|(file, topic)| format!("{file} / {topic}"));
        let mut texts = data.iter().filter_map(|info| info.value.as_text());
        if texts.any(|text| memchr::memmem::find(&text, SOCKET_CLOSED.as_bytes()).is_some())
            && let Some(rank) = self.local_rank(caller.proc)
        {
            rank.lost_peer = true;
        }
        let mut calls = data.iter().filter_map(|info| {
            let channel = match &*info.key {
                "pmix.log.stdout" => Channel::Stdout,
                "pmix.log.stderr" => Channel::Stderr,
                _ => return None,
            };
            let (text, key) = (info.value.as_text()?, key.clone());
            Some(Call::Log { channel, text, key })
        });
        let last = calls.next_back().ok_or(Code::NOT_SUPPORTED)?;
        calls.for_each(|call| self.call(caller, call, None, Continuation::Nothing));
        self.call(caller, last, None, Continuation::Acknowledge);
        Ok(())
    }

    pub(super) fn control(&mut self, caller: Caller, request: &mut Reader) -> Outcome {
        let (names, directives) = (request.names()?, request.infos()?);
        let (mut signals, mut unknown) = (Vec::new(), Vec::new());
        for info in directives.iter().filter(|info| !is_off(&info.value)) {
            let key = &*info.key;
            let named = SIGNAL_DIRECTIVES.iter().find(|(name, _)| *name == key);
            match key {
                _ if named.is_some() => signals.extend(named.map(|&(_, signal)| signal)),
                SIGNAL => {
                    let number = info.value.as_number().filter(|it| (0..=64).contains(it));
                    signals.push(number.ok_or_else(|| bad(format!("{key:?} is no signal")))?);
                }
                "pmix.reg.cleanup" | "pmix.reg.cleanupdir" => {}
                _ if DECLARATIONS.contains(&key) || QUALIFIERS.contains(&key) => {}
                // An action, or an exception without which a clean-up would remove too much.
                _ if key.starts_with("pmix.jctrl.") || key.starts_with("pmix.clnup.") => {
                    let why = format!("{key:?} is not supported");
                    return Err(refusal(Code::NOT_SUPPORTED, CONTROL, why));
                }
                _ => unknown.push(info),
            }
        }
        let warning = ignore(CONTROL, unknown)?;
        let paths = cleanup_paths(&directives)?;
        let is_tool = self.client(caller)?.external;
        let is_tool = is_tool.is_some_and(|kind| kind != ExternalKind::Singleton);
        let declares = DECLARATIONS.iter().any(|key| directives.get(key).is_some());
        let call = match (&signals[..], paths.is_empty()) {
            ([], true) if !declares => {
                let why = "it asks for neither a signal nor a clean-up";
                return Err(refusal(Code::NOT_SUPPORTED, CONTROL, why));
            }
            ([], _) => Call::Cleanup(paths),
            (&[signal], true) if !names.is_empty() => Call::Signal {
                targets: self.members(caller, &names)?,
                signal,
            },
            (&[signal], true) if !is_tool => Call::Signal {
                targets: vec![Member::all_of(caller.proc.job)],
                signal,
            },
            ([_], true) if directives.is_set(TERMINATE) => Call::Shutdown,
            ([_], true) => return Err(bad("a tool has to name the processes to signal".into())),
            _ => return Err(bad("it asks for several actions at once".into())),
        };
        self.warn_user(caller, warning);
        self.call(caller, call, directives.timeout(), Continuation::Control);
        Ok(())
    }
}

fn bad(why: String) -> super::RequestError {
    refusal(Code::BAD_PARAMETER, CONTROL, why)
}

fn cleanup_paths(directives: &Infos) -> Outcome<Vec<CleanupPath>> {
    let mut paths = Vec::new();
    for info in directives.iter() {
        let kind = match &*info.key {
            "pmix.reg.cleanup" => CleanupKind::File,
            "pmix.reg.cleanupdir" if directives.is_set("pmix.clnup.recurse") => CleanupKind::Tree,
            "pmix.reg.cleanupdir" => CleanupKind::Directory,
            _ => continue,
        };
        let list = info.value.as_text().unwrap_or_default();
        for path in list.split(|&byte| byte == b',') {
            if !path.starts_with(b"/") {
                return Err(bad(format!("{:?} is no absolute path", os_string(path))));
            } else if paths.len() >= crate::limits::LIST_ITEMS {
                return Err(bad("it names too many paths".into()));
            }
            paths.push(CleanupPath {
                path: os_string(path),
                kind,
            });
        }
    }
    Ok(paths)
}
