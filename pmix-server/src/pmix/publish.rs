//! Publish, lookup and unpublish. The runtime keeps the entries.

use super::{Caller, Code, Continuation, Outcome};
use crate::wire::{Infos, Int, Kind, Name, Reader};
use crate::{Call, Persistence, ProcId, Range, Server, Value, limits};

impl Value {
    /// An entry names its publisher, whose job the finder's node may never have heard of.
    pub(crate) fn published(publisher: &Name, key: &str, value: &Value) -> Self {
        Self::pack(Kind::PUBLISHED, |entry| {
            entry.name(publisher).text(key).value(value)
        })
    }

    pub(crate) fn published_value(&self) -> Option<Value> {
        let mut entry = self.open(Kind::PUBLISHED)?;
        entry
            .name()
            .and_then(|_| entry.text())
            .and_then(|_| entry.value())
            .ok()
    }
}

fn range(directives: &Infos) -> Outcome<Range> {
    match directives.number("pmix.range").unwrap_or(0) {
        0 | 1 | 4 | 5 => Ok(Range::Run),
        2 => Ok(Range::Node),
        3 => Ok(Range::Job),
        7 => Ok(Range::Process),
        _ => Err(Code::NOT_SUPPORTED.into()),
    }
}

fn keys_and_directives(request: &mut Reader) -> Outcome<(Vec<String>, Infos)> {
    let _uid: u32 = request.one()?.int(Int::U32)?;
    let count = request.one()?.count(Int::Size, limits::LIST_ITEMS)?;
    let keys = (0..count)
        .map(|_| request.one()?.string())
        .collect::<Result<_, _>>()?;
    Ok((keys, request.infos()?))
}

impl Server {
    pub(super) fn publish(&mut self, caller: Caller, request: &mut Reader) -> Outcome {
        let _uid: u32 = request.one()?.int(Int::U32)?;
        let infos = request.infos()?;
        let persistence = match infos.number("pmix.persist") {
            Some(0 | 4) => Persistence::Run,
            Some(1) => Persistence::FirstRead,
            Some(2) => Persistence::Process,
            Some(3) | None => Persistence::Job,
            Some(_) => return Err(Code::BAD_PARAMETER.into()),
        };
        let publisher = self.job(caller.proc.job)?.name(Some(caller.proc.rank));
        let data = infos.iter().filter(|info| !info.key.starts_with("pmix."));
        let entries = data
            .map(|info| {
                (
                    info.key.clone(),
                    Value::published(&publisher, &info.key, &info.value),
                )
            })
            .collect();
        let call = Call::Publish {
            entries,
            range: range(&infos)?,
            persistence,
        };
        self.call(caller, call, infos.timeout(), Continuation::Acknowledge);
        Ok(())
    }

    pub(super) fn lookup(&mut self, caller: Caller, request: &mut Reader) -> Outcome {
        let (keys, directives) = keys_and_directives(request)?;
        let all = keys.len() as u32;
        // The standard makes it a count, with 0 for all. Open MPI sends a flag.
        let wait_for = match directives.get("pmix.wait") {
            None => 0,
            Some(wait) if wait.is_flag() => all * u32::from(wait.is_true()),
            Some(wait) => wait
                .as_number()
                .filter(|count| (1..all).contains(count))
                .unwrap_or(all),
        };
        let call = Call::Lookup {
            keys,
            range: range(&directives)?,
            wait_for,
        };
        self.call(caller, call, directives.timeout(), Continuation::Lookup);
        Ok(())
    }

    pub(super) fn reply_found(&mut self, caller: Caller, found: &[(ProcId, String, Value)]) {
        if found.is_empty() {
            return self.reply_status(caller, Code::NOT_FOUND);
        }
        self.reply(caller, |reply| {
            reply.list(found, |reply, (_, _, entry)| reply.payload(entry))
        });
    }

    pub(super) fn unpublish(&mut self, caller: Caller, request: &mut Reader) -> Outcome {
        let (keys, directives) = keys_and_directives(request)?;
        let call = Call::Unpublish {
            keys,
            range: range(&directives)?,
        };
        self.call(
            caller,
            call,
            directives.timeout(),
            Continuation::Acknowledge,
        );
        Ok(())
    }
}
