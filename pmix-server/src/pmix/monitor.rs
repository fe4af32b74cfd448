//! `PMIx_Process_monitor`: a client asks for an event in case its heartbeats or its writes to a
//! file stop, or for samples of resource usage.

use std::ffi::OsString;
use std::path::Path;
use std::time::Duration;

use super::directives::is_off;
use super::refusal::{ignore, refusal};
use super::usage::UsageRequest;
use super::{Caller, Code, Continuation, Outcome};
use crate::wire::{Info, Infos, Int, Reader, Writer, os_string};
use crate::{Answer, Call, NodeSamples, Resource, Sample, SampledNodes, Server, Status, limits};

pub const MONITOR: &str = "PMIx_Process_monitor";
const NAMESPACE_RANGE: u8 = 3;
/// How long the nodes may take to sample.
const AWAIT_SAMPLES: Duration = Duration::from_secs(30);
/// They follow `pmix.monitor.`. rankrun never acts on an alert, as `appctrl` asks.
const DIRECTIVES: &str = "id,appctrl,btime,bdrop,fsize,faccess,fmod,ftime,fdrop,resrate,tgtproc,\
    tgtnode,tgtndids,tgtdks,tgtnets,local";
/// In the order of `Sample::File`.
const FILE_SIGNS: [&str; 3] = [
    "pmix.monitor.fsize",
    "pmix.monitor.faccess",
    "pmix.monitor.fmod",
];

/// A client's monitors. One that was cancelled leaves a gap, since a timer may still name its index.
pub type Monitors = Vec<Option<Monitor>>;

pub struct Monitor {
    id: Option<String>,
    event: Code,
    /// Of an alert, as in a notification.
    range: u8,
    period: Duration,
    subject: Subject,
}

enum Subject {
    Heartbeats(Silence),
    File {
        path: OsString,
        /// An index into `FILE_SIGNS`.
        sign: usize,
        last: Option<i64>,
        silence: Silence,
    },
    Usage(UsageRequest),
}

struct Silence {
    /// How many periods in a row may pass without a sign of life.
    tolerated: u32,
    /// The periods that have begun since the last.
    periods: u32,
}

impl Silence {
    fn new(tolerated: Option<u32>) -> Self {
        Self {
            tolerated: tolerated.unwrap_or(0),
            periods: 1,
        }
    }

    /// Whether the alert is due, which it is once for each silence.
    fn end_period(&mut self) -> bool {
        let is_due = self.periods.checked_sub(1) == Some(self.tolerated);
        self.periods = self.periods.saturating_add(1);
        is_due
    }
}

fn is_unknown(info: &&Info) -> bool {
    let name = info.key.strip_prefix("pmix.monitor.");
    info.key != "pmix.range" && DIRECTIVES.split(',').all(|known| Some(known) != name)
}

impl Server {
    pub(super) fn monitor(&mut self, caller: Caller, request: &mut Reader) -> Outcome {
        let what = request.one()?.info()?;
        let event = Code(request.one()?.int(Int::I32)?);
        let directives = request.infos()?;
        let warning = ignore(MONITOR, directives.iter().filter(is_unknown))?;
        let start = |server: &mut Self, period, subject| {
            server.start_monitor(caller, event, &directives, period, subject)
        };
        let mut usage = None;
        match &*what.key {
            "pmix.monitor.mbeat" => {
                let silence = Silence::new(directives.number("pmix.monitor.bdrop"));
                start(self, "pmix.monitor.btime", Subject::Heartbeats(silence))?;
            }
            "pmix.monitor.fmon" => {
                let file = self.watched_file(caller, &what, &directives)?;
                start(self, "pmix.monitor.ftime", file)?;
            }
            "pmix.monitor.beat" => self.heartbeat(caller),
            // Without an id it cancels all.
            "pmix.monitor.cancel" => {
                let id = what.value.as_string();
                for slot in &mut self.client(caller)?.monitors {
                    slot.take_if(|monitor| id.is_none() || monitor.id == id);
                }
            }
            _ => {
                const RATE: &str = "pmix.monitor.resrate";
                let request = usage.insert(self.usage_request(caller, &what, &directives)?);
                if directives.seconds(RATE).is_some() {
                    start(self, RATE, Subject::Usage(request.clone()))?;
                }
            }
        }
        self.warn_user(caller, warning);
        match usage {
            Some(request) => {
                let call = Call::Sample(request.resource.clone(), request.nodes.clone());
                let next = Continuation::Usage(Box::new(request));
                self.call(caller, call, Some(AWAIT_SAMPLES), next);
            }
            None => self.reply(caller, |reply| reply.list(&[], Writer::info)),
        }
        Ok(())
    }

    fn watched_file(&self, caller: Caller, what: &Info, directives: &Infos) -> Outcome<Subject> {
        let is_chosen = |key: &&str| directives.get(key).is_some_and(|it| !is_off(it));
        let sign = FILE_SIGNS.iter().position(is_chosen);
        let (name, sign) = what.value.as_text().zip(sign).ok_or_else(|| {
            let why = format!("a file monitor needs a path, and one of {FILE_SIGNS:?}");
            refusal(Code::BAD_PARAMETER, MONITOR, why)
        })?;
        let layout = &self.job(caller.proc.job)?.layout;
        let app = layout.apps.get(layout.app_of(caller.proc.rank));
        let directory = Path::new(app.map_or("", |app| &app.directory));
        Ok(Subject::File {
            path: directory.join(os_string(name)).into(),
            sign,
            last: None,
            silence: Silence::new(directives.number("pmix.monitor.fdrop")),
        })
    }

    fn start_monitor(
        &mut self,
        caller: Caller,
        event: Code,
        directives: &Infos,
        period_key: &str,
        subject: Subject,
    ) -> Outcome {
        let period = directives.seconds(period_key).ok_or_else(|| {
            let why = format!("it needs a number of seconds in {period_key:?}");
            refusal(Code::BAD_PARAMETER, MONITOR, why)
        })?;
        let monitors = &mut self.client(caller)?.monitors;
        let index = monitors.len();
        if index >= limits::MONITORS {
            return Err(Code::OUT_OF_RESOURCE.into());
        }
        monitors.push(Some(Monitor {
            id: directives.string("pmix.monitor.id"),
            event,
            range: directives.number("pmix.range").unwrap_or(NAMESPACE_RANGE),
            period,
            subject,
        }));
        let next = Continuation::Period(index);
        self.call(caller, Call::Sleep, Some(period), next);
        Ok(())
    }

    pub(super) fn heartbeat(&mut self, caller: Caller) {
        if let Ok(client) = self.client(caller) {
            for monitor in client.monitors.iter_mut().flatten() {
                if let Subject::Heartbeats(silence) = &mut monitor.subject {
                    silence.periods = 0;
                }
            }
        }
    }

    fn live_monitor(&mut self, caller: Caller, index: usize) -> Option<&mut Monitor> {
        let client = self.client(caller).ok().filter(|it| !it.finalized)?;
        client.monitors.get_mut(index)?.as_mut()
    }

    pub(super) fn end_period(&mut self, caller: Caller, index: usize, answer: &Answer) {
        let monitor = self.live_monitor(caller, index);
        let (Some(monitor), Answer::Failed(Status::Timeout)) = (monitor, answer) else {
            return;
        };
        let call = match &monitor.subject {
            Subject::Heartbeats(_) => return self.conclude_period(caller, index, &[]),
            Subject::File { path, .. } => {
                Call::Sample(Resource::File(path.clone()), SampledNodes::Own)
            }
            Subject::Usage(it) => Call::Sample(it.resource.clone(), it.nodes.clone()),
        };
        let next = Continuation::Sampled(index);
        self.call(caller, call, Some(AWAIT_SAMPLES), next);
    }

    /// Raises the event that is due, and begins the next period.
    pub(super) fn conclude_period(&mut self, caller: Caller, index: usize, found: &[NodeSamples]) {
        let Some(monitor) = self.live_monitor(caller, index) else {
            return;
        };
        let (event, range, period) = (monitor.event, monitor.range, monitor.period);
        let is_silent = match &mut monitor.subject {
            Subject::Heartbeats(silence) => silence.end_period(),
            Subject::File {
                sign,
                last,
                silence,
                ..
            } => {
                let before = last.take();
                if let Some(Sample::File(signs)) = found.first().and_then(|it| it.samples.first()) {
                    *last = Some(signs[*sign]);
                }
                // A file may be yet to come.
                if last.is_none() || *last != before {
                    silence.periods = 0;
                }
                silence.end_period()
            }
            Subject::Usage(request) => {
                let request = request.clone();
                let infos = self.usage_infos(&request, found);
                if !infos.is_empty() {
                    self.send_own_event(caller, event, infos);
                }
                false
            }
        };
        if is_silent {
            self.raise_for(caller, event, range);
        }
        let next = Continuation::Period(index);
        self.call(caller, Call::Sleep, Some(period), next);
    }
}
