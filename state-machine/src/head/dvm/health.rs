//! Hosts on which jobs keep failing while the same program succeeds elsewhere.
//!
//! Such a host is always free, and would use up a batch before a healthy one has finished a job.
//! So it is set aside as soon as the program runs on elsewhere. The user is told when it has
//! succeeded there, and if it fails there too, the host is taken back.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::time::Duration;

use crate::head::context::{Context, Timer};
use crate::head::jobs::{Job, Jobs};
use crate::head::pool::Pool;
use crate::{Cause, Time, Warning};

const FAILURES_IN_A_ROW: u32 = 8;
const FIRST_PAUSE: Duration = Duration::from_secs(60);
const LONGEST_PAUSE: Duration = Duration::from_secs(3600);

/// The hosts whose last job failed, by their index in the pool.
#[derive(Default)]
pub struct Health(BTreeMap<usize, Record>);

#[derive(Default)]
struct Record {
    failures: u32,
    /// Of the last failure.
    program: OsString,
    cause: Option<Cause>,
    standing: Standing,
    /// When it was last set aside, and for how long.
    pause: Option<(Time, Duration)>,
    is_announced: bool,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Standing {
    #[default]
    InUse,
    SetAside,
    /// It takes one job at a time.
    OnTrial,
}

fn program(job: &Job) -> &OsStr {
    let first = job.spec.apps.first().and_then(|app| app.argv.first());
    first.map_or(OsStr::new(""), OsString::as_os_str)
}

impl Health {
    /// Other hosts are preferred, so that the program gets its chance there.
    pub fn keeps_failing(&self, host: usize) -> bool {
        (self.0.get(&host)).is_some_and(|it| it.failures >= FAILURES_IN_A_ROW)
    }

    /// It gets only the jobs that can run nowhere else.
    pub fn is_set_aside(&self, host: usize, pool: &Pool) -> bool {
        match self.0.get(&host).map(|it| it.standing) {
            Some(Standing::SetAside) => true,
            Some(Standing::OnTrial) => pool.holders(host).next().is_some(),
            _ => false,
        }
    }

    pub fn forget(&mut self, host: usize, cx: &mut Context) {
        self.0.remove(&host);
        cx.timers.cancel(Timer::Trial(host));
    }

    pub fn begin_trial(&mut self, host: usize) {
        (self.0.entry(host)).and_modify(|it| it.standing = Standing::OnTrial);
    }

    pub fn job_ended(&mut self, job: &Job, jobs: &Jobs, pool: &Pool, cx: &mut Context) {
        match job.stop().map(|stop| &stop.cause) {
            None if !self.0.is_empty() => self.succeeded(job, pool, cx),
            Some(cause @ (Cause::Ranks(_) | Cause::Unprepared { .. })) if cause.status() != 0 => {
                if let Some(host) = cause.host().and_then(|name| pool.index_of(name)) {
                    self.failed(host, job, cause, jobs, pool, cx);
                }
            }
            _ => {}
        }
        let is_doubtful = |(_, it): &(&usize, &Record)| {
            it.standing != Standing::InUse
                && !it.is_announced
                && !self.runs_elsewhere(&it.program, jobs, pool)
        };
        for host in Vec::from_iter(self.0.iter().filter(is_doubtful).map(|(&host, _)| host)) {
            cx.timers.cancel(Timer::Trial(host));
            (self.0.entry(host)).and_modify(|it| (it.standing, it.pause) = (Standing::InUse, None));
        }
    }

    fn succeeded(&mut self, job: &Job, pool: &Pool, cx: &mut Context) {
        let own = Vec::from_iter(pool.hosts_of(job));
        for &host in &own {
            // A job from before the trouble says nothing of the host as it is.
            let since = self.0.get(&host).and_then(|it| Some(it.pause?.0));
            if since <= job.launched {
                self.forget(host, cx);
            }
        }
        for (host, record) in &mut self.0 {
            if record.standing != Standing::InUse
                && record.program == program(job)
                && !own.contains(host)
                && let Some(cause) = record.cause.clone().filter(|_| !record.is_announced)
            {
                record.is_announced = true;
                let (host, failures) = (pool.nodes()[*host].host.name.clone(), record.failures);
                cx.warn(
                    job.client,
                    Warning::SetAside {
                        host,
                        failures,
                        cause,
                    },
                );
            }
        }
    }

    fn failed(
        &mut self,
        host: usize,
        job: &Job,
        cause: &Cause,
        jobs: &Jobs,
        pool: &Pool,
        cx: &mut Context,
    ) {
        let record = self.0.entry(host).or_default();
        record.failures = record.failures.saturating_add(1);
        (record.program, record.cause) = (program(job).into(), Some(cause.clone()));
        let pause = match (record.standing, record.pause) {
            (Standing::OnTrial, Some((_, last))) => LONGEST_PAUSE.min(last * 2),
            (Standing::InUse, _) if record.failures >= FAILURES_IN_A_ROW => FIRST_PAUSE,
            _ => return,
        };
        if record.is_announced || self.runs_elsewhere(program(job), jobs, pool) {
            let record = self.0.entry(host).or_default();
            (record.standing, record.pause) = (Standing::SetAside, Some((cx.now, pause)));
            cx.timers.set(Timer::Trial(host), cx.now + pause);
        }
    }

    /// On hosts whose last job has not failed.
    fn runs_elsewhere(&self, wanted: &OsStr, jobs: &Jobs, pool: &Pool) -> bool {
        let is_running = |job: &&Job| job.launched.is_some() && job.stop().is_none();
        let is_on_good_hosts = |job| pool.hosts_of(job).all(|host| !self.0.contains_key(&host));
        (jobs.iter().filter(is_running)).any(|job| program(job) == wanted && is_on_good_hosts(job))
    }
}
