//! Asks the scheduler in whose job this process runs how long that job has left.

use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::{Duration, SystemTime};
use std::{env, fs, io};

use chrono::NaiveDateTime;
use client::AllocationId;
use placement::Scheduler;
use tokio::process::Command;

const PATIENCE: Duration = Duration::from_secs(30);
const MINUTE: Duration = Duration::from_secs(60);

/// `None` outside an allocation, or in one without a limit.
type TimeLeft = Result<Option<Duration>, QueryError>;

#[derive(Debug, thiserror::Error)]
pub enum QueryError {
    #[error("SGE_JOB_SPOOL_DIR is not set")]
    NoSpool,
    #[error("cannot look at {path}: {1}", path = .0.display())]
    Spool(PathBuf, io::Error),
    #[error("cannot run {0}: {1}")]
    NotRun(&'static str, io::Error),
    #[error("{0} did not answer")]
    Silent(&'static str),
    #[error("{0} said: {1}")]
    Unclear(&'static str, String),
}

pub async fn ask() -> TimeLeft {
    // Flux is often started within another scheduler's job, and its own ends no later.
    if env::var_os("FLUX_URI").is_some() {
        return query("flux", &["job", "timeleft"], flux).await;
    }
    if let Some(left) = until_variable("COBALT_ENDTIME") {
        return Ok(Some(left));
    }
    let Some(AllocationId { scheduler, job }) = AllocationId::of_this_process() else {
        return Ok(None);
    };
    match scheduler {
        Scheduler::Slurm => {
            let arguments = ["--noheader", "--format=%A %L", "--jobs", &job];
            let answer = query("squeue", &arguments, |text| slurm(text, &job)).await;
            // The variable is not updated, but a container has no squeue.
            answer.or_else(|why| until_variable("SLURM_JOB_END_TIME").map(Some).ok_or(why))
        }
        // Their variables, which were looked for above, are missing.
        Scheduler::Flux | Scheduler::Cobalt => Ok(None),
        Scheduler::Pbs => query("qstat", &["-f", &job], pbs).await,
        Scheduler::Lsf => query("bjobs", &["-noheader", "-o", "time_left", &job], lsf).await,
        Scheduler::GridEngine => {
            // The execution daemon writes this file as it starts the job.
            let spool = env::var_os("SGE_JOB_SPOOL_DIR").ok_or(QueryError::NoSpool)?;
            let file = Path::new(&spool).join("config");
            let start = fs::metadata(&file).and_then(|it| it.modified());
            let start = start.map_err(|why| QueryError::Spool(file, why))?;
            let job = job.split('[').next().unwrap_or_default();
            query("qstat", &["-j", job], |text| grid_engine(text, start)).await
        }
    }
}

/// `read` gives `None` for text that it does not understand.
async fn query(
    program: &'static str,
    arguments: &[&str],
    read: impl Fn(&str) -> Option<Option<Duration>>,
) -> TimeLeft {
    // squeue's variables could hide the job.
    let unfiltered =
        env::vars_os().filter(|(name, _)| !name.as_encoded_bytes().starts_with(b"SQUEUE_"));
    let mut command = Command::new(program);
    command.args(arguments).env_clear().envs(unfiltered);
    command.env("TZ", "UTC").env("LC_ALL", "C");
    let output = command.stdin(Stdio::null()).kill_on_drop(true).output();
    let output = (tokio::time::timeout(PATIENCE, output).await)
        .map_err(|_| QueryError::Silent(program))?
        .map_err(|why| QueryError::NotRun(program, why))?;
    let [text, errors] = [&output.stdout, &output.stderr].map(|it| String::from_utf8_lossy(it));
    let left = output.status.success().then(|| read(&text)).flatten();
    left.ok_or_else(|| {
        let said = errors.lines().chain(text.lines()).next();
        QueryError::Unclear(program, said.unwrap_or("nothing").into())
    })
}

/// From a start and a limit.
fn until(start: SystemTime, limit: Duration) -> Option<Duration> {
    let end = start.checked_add(limit)?;
    Some(end.duration_since(SystemTime::now()).unwrap_or_default())
}

/// It holds seconds since the epoch.
fn until_variable(name: &str) -> Option<Duration> {
    until(SystemTime::UNIX_EPOCH, time(&env::var(name).ok()?)?)
}

/// `[DAYS-][[HOURS:]MINUTES:]SECONDS`.
fn time(text: &str) -> Option<Duration> {
    let (days, clock) = text.trim().split_once('-').unwrap_or(("0", text.trim()));
    let number = |text: &str| text.parse::<u32>().ok().map(u64::from);
    let mut fields = clock.splitn(3, ':');
    let seconds = fields.try_fold(0, |sum, field| Some(sum * 60 + number(field)?))?;
    Some(Duration::from_secs(number(days)? * 86_400 + seconds))
}

/// The id of an array's last element also selects all the others.
fn slurm(listing: &str, job: &str) -> Option<Option<Duration>> {
    let mut lines = listing.lines().filter_map(|line| line.split_once(' '));
    match lines.find(|(id, _)| *id == job)?.1 {
        "UNLIMITED" | "NOT_SET" => Some(None),
        // The limit has passed.
        "INVALID" => Some(Some(Duration::ZERO)),
        left => time(left).map(Some),
    }
}

/// Torque says what remains. PBS Pro's `resources_used.walltime` can be minutes old.
fn pbs(listing: &str) -> Option<Option<Duration>> {
    let attribute = |name| {
        let mut lines = listing.lines().filter_map(|it| it.trim().split_once(" = "));
        lines.find(|(key, _)| *key == name).map(|(_, value)| value)
    };
    attribute("job_state")?;
    let Some(limit) = attribute("Resource_List.walltime") else {
        return Some(None);
    };
    if let Some(left) = attribute("Walltime.Remaining") {
        return time(left).map(Some);
    }
    let start = NaiveDateTime::parse_from_str(attribute("stime")?, "%a %b %e %T %Y").ok()?;
    until(start.and_utc().into(), time(limit)?).map(Some)
}

/// `HOURS:MINUTES L` counts down to a run limit. With other letters it is only the user's estimate.
fn lsf(listing: &str) -> Option<Option<Duration>> {
    match listing.trim() {
        "-" => Some(None),
        // It may have been rounded up, and a warning had better come early.
        left => time(left.strip_suffix('L')?).map(|it| Some((it * 60).saturating_sub(MINUTE))),
    }
}

fn grid_engine(listing: &str, start: SystemTime) -> Option<Option<Duration>> {
    let resources = (listing.lines())
        .filter_map(|line| line.split_once(':'))
        .filter(|(key, _)| key.replace(' ', "_").starts_with("hard_resource_list"))
        .flat_map(|(_, list)| list.trim().split(','));
    listing.contains("job_number:").then_some(())?;
    let limits = resources.filter_map(|it| time(it.strip_prefix("h_rt=")?));
    Some(limits.min().and_then(|limit| until(start, limit)))
}

fn flux(seconds: &str) -> Option<Option<Duration>> {
    let no_limit = Duration::from_secs(u32::MAX.into());
    time(seconds).map(|left| Some(left).filter(|&left| left != no_limit))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn seconds(count: u64) -> Option<Option<Duration>> {
        Some(Some(Duration::from_secs(count)))
    }

    #[test]
    fn a_time_left_is_read_in_each_scheduler_s_form() {
        assert_eq!(slurm("8 5:00\n7 2-01:00:09\n", "7"), seconds(176_409));
        assert_eq!(slurm("7 INVALID\n", "7"), seconds(0));
        let torque =
            " job_state = R\n Resource_List.walltime = 720:00:00\n Walltime.Remaining = 98";
        assert_eq!(pbs(torque), seconds(98));
        assert_eq!(lsf("100:05 L\n"), seconds(360_240));
        assert_eq!(flux("59\n"), seconds(59));
    }

    #[test]
    fn no_limit_is_told_apart_from_no_answer() {
        let now = SystemTime::now();
        let unlimited = [
            slurm("7 UNLIMITED\n", "7"),
            pbs("Job Id: 7\n    job_state = R\n"),
            lsf("-\n"),
            grid_engine("job_number: 7\nhard resource_list: h_vmem=1G\n", now),
            flux("4294967295\n"),
        ];
        assert_eq!(unlimited, [Some(None); 5]);
        for text in ["", "7 soon", "0:10 E", "1:2:3:4", "99999999999999999999"] {
            let all = [slurm(text, "7"), pbs(text), lsf(text), flux(text)];
            assert_eq!((all, grid_engine(text, now)), ([None; 4], None), "{text}");
        }
    }
}
