//! Requests that act on the job or its surroundings: abort, log, clean-up and signals.

use super::{Caller, Code, Continuation, Framing, Outcome};
use crate::wire::{Infos, Int, Reader, os_string};
use crate::{Call, Channel, CleanupKind, CleanupPath, Member, Server};

/// With Linux's numbers for SIGKILL, SIGTERM, SIGSTOP and SIGCONT.
const SIGNAL_DIRECTIVES: [(&str, i32); 4] = [
    ("pmix.jctrl.kill", 9),
    ("pmix.jctrl.term", 15),
    ("pmix.jctrl.pause", 19),
    ("pmix.jctrl.resume", 18),
];

impl Server {
    pub(super) fn abort(&mut self, caller: Caller, request: &mut Reader) -> Outcome {
        let code = request.one()?.int(Int::I32)?;
        let message = request.one()?.string()?;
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
        let paths = cleanup_paths(&directives)?;
        let named_signal = SIGNAL_DIRECTIVES
            .iter()
            .find(|(key, _)| directives.is_set(key))
            .map(|&(_, signal)| signal);
        let call = match directives.number("pmix.jctrl.sig").or(named_signal) {
            None if !paths.is_empty() => Call::Cleanup(paths),
            Some(signal) if paths.is_empty() && names.is_empty() => Call::Signal {
                targets: vec![Member::all_of(caller.proc.job)],
                signal,
            },
            Some(signal) if paths.is_empty() => Call::Signal {
                targets: self.members(caller, &names)?,
                signal,
            },
            _ => return Err(Code::NOT_SUPPORTED.into()),
        };
        self.call(caller, call, directives.timeout(), Continuation::Control);
        Ok(())
    }
}

fn cleanup_paths(directives: &Infos) -> Outcome<Vec<CleanupPath>> {
    // Overlooking one of these would remove what the client wants kept.
    if directives.get("pmix.clnup.ignore").is_some()
        || directives.is_set("pmix.clnup.empty")
        || directives.is_set("pmix.clnup.lvtop")
    {
        return Err(Code::NOT_SUPPORTED.into());
    }
    let mut paths = Vec::new();
    for info in directives.iter() {
        let kind = match &*info.key {
            "pmix.reg.cleanup" => CleanupKind::File,
            "pmix.reg.cleanupdir" if directives.is_set("pmix.clnup.recurse") => CleanupKind::Tree,
            "pmix.reg.cleanupdir" => CleanupKind::Directory,
            _ => continue,
        };
        let list = info.value.as_text().ok_or(Code::BAD_PARAMETER)?;
        for path in list.split(|&byte| byte == b',') {
            if !path.starts_with(b"/") || paths.len() >= crate::limits::LIST_ITEMS {
                return Err(Code::BAD_PARAMETER.into());
            }
            paths.push(CleanupPath {
                path: os_string(path),
                kind,
            });
        }
    }
    Ok(paths)
}
