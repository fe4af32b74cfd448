//! `PMIx_Process_monitor`: a client asks for an event in case its heartbeats stop.

use std::time::Duration;

use super::{Caller, Code, Continuation, Outcome};
use crate::wire::{Infos, Int, Reader, Writer};
use crate::{Answer, Call, Server, Status, limits};

/// A client's monitors. One that was cancelled leaves a gap, since a timer may still name its index.
pub type Monitors = Vec<Option<Monitor>>;

pub struct Monitor {
    id: Option<String>,
    alert: Code,
    /// As in a notification.
    range: u8,
    period: Duration,
    /// How many periods in a row may pass without a beat.
    tolerated: u32,
    /// The periods that have begun since the last beat.
    silent: u32,
}

const NAMESPACE_RANGE: u8 = 3;

impl Server {
    pub(super) fn monitor(&mut self, caller: Caller, request: &mut Reader) -> Outcome {
        let what = request.one()?.info()?;
        let alert = Code(request.one()?.int(Int::I32)?);
        let directives = request.infos()?;
        match &*what.key {
            "pmix.monitor.mbeat" => self.start_monitor(caller, alert, &directives)?,
            "pmix.monitor.beat" => self.heartbeat(caller),
            // Without an id it cancels all.
            "pmix.monitor.cancel" => {
                let id = what.value.as_string();
                for slot in &mut self.client(caller)?.monitors {
                    slot.take_if(|monitor| id.is_none() || monitor.id == id);
                }
            }
            _ => return Err(Code::NOT_SUPPORTED.into()),
        }
        self.reply(caller, |reply| reply.list(&[], Writer::info));
        Ok(())
    }

    fn start_monitor(&mut self, caller: Caller, alert: Code, directives: &Infos) -> Outcome {
        let period = directives.seconds("pmix.monitor.btime");
        let period = period.ok_or(Code::BAD_PARAMETER)?;
        let monitors = &mut self.client(caller)?.monitors;
        let index = monitors.len();
        if index >= limits::MONITORS {
            return Err(Code::OUT_OF_RESOURCE.into());
        }
        monitors.push(Some(Monitor {
            id: directives.string("pmix.monitor.id"),
            alert,
            range: directives.number("pmix.range").unwrap_or(NAMESPACE_RANGE),
            period,
            tolerated: directives.number("pmix.monitor.bdrop").unwrap_or(0),
            silent: 1,
        }));
        self.call(
            caller,
            Call::Sleep,
            Some(period),
            Continuation::Period(index),
        );
        Ok(())
    }

    pub(super) fn heartbeat(&mut self, caller: Caller) {
        if let Ok(client) = self.client(caller) {
            for monitor in client.monitors.iter_mut().flatten() {
                monitor.silent = 0;
            }
        }
    }

    /// The alert is raised once for each silence.
    pub(super) fn end_period(&mut self, caller: Caller, index: usize, answer: &Answer) {
        let client = self.client(caller).ok().filter(|client| !client.finalized);
        let monitor = client.and_then(|client| client.monitors.get_mut(index)?.as_mut());
        let (Some(monitor), Answer::Failed(Status::Timeout)) = (monitor, answer) else {
            return;
        };
        let is_due = monitor.silent.checked_sub(1) == Some(monitor.tolerated);
        monitor.silent = monitor.silent.saturating_add(1);
        let (alert, range, period) = (monitor.alert, monitor.range, monitor.period);
        if is_due {
            self.raise_for(caller, alert, range);
        }
        self.call(
            caller,
            Call::Sleep,
            Some(period),
            Continuation::Period(index),
        );
    }
}
