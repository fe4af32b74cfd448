//! Tells the user why a request was refused, or which of its directives have no effect.
//!
//! A caller gets only a number, and most print less than that.

use std::collections::BTreeSet;

use bytes::Bytes;

use super::forwarding::read_push;
use super::{Caller, Code, Continuation, Outcome, RequestError};
use crate::wire::{Info, Int, Reader};
use crate::{Call, Channel, Server};

pub fn refusal(code: Code, function: &str, why: impl std::fmt::Display) -> RequestError {
    RequestError::Refuse(code, format!("{function} is refused: {why}"))
}

/// The error for a command that has no handler.
pub fn unserved(command: u8) -> RequestError {
    let function = match command {
        17 => "PMIx_Allocation_request",
        20 => "PMIx_Get_credential",
        21 => "PMIx_Validate_credential",
        30 => "PMIx_Fabric_register",
        31 => "PMIx_Fabric_update",
        34 => "PMIx_Resource_block",
        35 => "PMIx_Session_control",
        // Libraries try the others unasked, and do without.
        _ => return Code::NOT_SUPPORTED.into(),
    };
    refusal(Code::NOT_SUPPORTED, function, "it is not supported")
}

/// The warning about directives that are not supported, unless one of them is required.
pub fn ignore<'a>(
    function: &str,
    directives: impl IntoIterator<Item = &'a Info> + Clone,
) -> Outcome<Option<String>> {
    let is_required = |info: &&Info| info.flags & Info::REQUIRED != 0;
    if let Some(Info { key, .. }) = directives.clone().into_iter().find(is_required) {
        let why = format!("it requires {key:?}, which is not supported");
        return Err(refusal(Code::NOT_SUPPORTED, function, why));
    }
    Ok(warning(function, directives))
}

pub fn warning<'a>(place: &str, ignored: impl IntoIterator<Item = &'a Info>) -> Option<String> {
    const NAMED: usize = 16;
    let keys: BTreeSet<_> = ignored.into_iter().map(|info| &info.key).collect();
    let keys = Vec::from_iter(keys.iter().take(NAMED).map(|key| format!("{key:?}")));
    let warning = format!("warning: {} in {place} has no effect", keys.join(", "));
    (!keys.is_empty()).then_some(warning)
}

impl Server {
    /// `next` follows once the text is on its way, since a tool may leave as soon as it has its reply.
    pub(super) fn tell_user(&mut self, caller: Caller, text: String, next: Continuation) {
        let client = self.client_at(caller.connection);
        // Many ranks may make the same call.
        let is_rank = client.is_some_and(|client| client.external.is_none());
        let call = Call::Log {
            channel: Channel::Stderr,
            text: format!("rankrun: {text}\n").into(),
            key: is_rank.then_some(text),
        };
        self.call(caller, call, None, next);
    }

    /// To ask about a job that has ended is no mistake, but to act on it is.
    pub(super) fn refuse_namespace(
        &mut self,
        caller: Caller,
        name: &str,
        request: Bytes,
        code: Code,
    ) {
        let mut request = Reader::new(caller.format.dialect, request);
        let function = match request.one().and_then(|it| it.int(Int::U8)) {
            Ok(9u8) => "PMIx_Spawn",
            Ok(18) => "PMIx_Job_control",
            // libpmix may close the input once more after the job has ended.
            Ok(23) if read_push(&mut request).is_ok_and(|(.., bytes)| !bytes.is_empty()) => {
                "PMIx_IOF_push"
            }
            Ok(23) => return self.reply_status(caller, Code::INPUT_COMPLETE),
            _ => return self.reply_status(caller, code),
        };
        let why = format!("{function} is refused: no running job is named {name:?}");
        self.tell_user(caller, why, Continuation::Fail(code));
    }

    pub(super) fn warn_user(&mut self, caller: Caller, warning: Option<String>) {
        if let Some(warning) = warning {
            self.tell_user(caller, warning, Continuation::Nothing);
        }
    }
}
