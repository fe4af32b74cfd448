//! Which scheduler's job a process is in. A head belongs to the job in which it was started.

use std::fmt;

use placement::Scheduler;

/// A scheduler's job, or one element of a job array.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct AllocationId {
    pub scheduler: Scheduler,
    pub job: String,
}

impl AllocationId {
    pub fn of_this_process() -> Option<Self> {
        Self::from_variables(|name| std::env::var(name).ok())
    }

    /// The id alone counts: a serial job has no list of hosts, nor has a login that joins a job.
    pub fn from_variables(variable: impl Fn(&str) -> Option<String>) -> Option<Self> {
        let is_word = |value: &String| !value.is_empty() && !value.contains(char::is_whitespace);
        let get = |name| variable(name).filter(is_word);
        // The elements of these arrays share a job id. Other jobs have "0" or "undefined" here.
        let element = |job, index| match get(index).and_then(|it| it.parse::<u64>().ok()) {
            Some(index @ 1..) => format!("{job}[{index}]"),
            _ => job,
        };
        let (scheduler, job) = if let Some(job) = get("SLURM_JOB_ID").or(get("SLURM_JOBID")) {
            (Scheduler::Slurm, job)
        } else if let Some(job) = get("FLUX_JOB_ID").or(get("FLUX_ENCLOSING_ID")) {
            (Scheduler::Flux, job)
        } else if let Some(job) = get("PBS_JOBID") {
            (Scheduler::Pbs, job)
        } else if let Some(job) = get("COBALT_JOBID") {
            (Scheduler::Cobalt, job)
        } else if let Some(job) = get("LSB_JOBID") {
            (Scheduler::Lsf, element(job, "LSB_JOBINDEX"))
        } else {
            // Many other programs set JOB_ID.
            let signs = ["SGE_JOB_SPOOL_DIR", "SGE_TASK_ID", "PE_HOSTFILE"];
            signs.into_iter().find_map(&variable)?;
            let job = element(get("JOB_ID")?, "SGE_TASK_ID");
            (Scheduler::GridEngine, job)
        };
        Some(Self { scheduler, job })
    }

    /// Reads what `Display` writes.
    pub fn parse(text: &str) -> Option<Self> {
        let (name, job) = text.split_once(" job ")?;
        let mut schedulers = Scheduler::ALL.into_iter();
        Some(Self {
            scheduler: schedulers.find(|it| it.to_string() == name)?,
            job: job.into(),
        })
    }
}

impl fmt::Display for AllocationId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} job {}", self.scheduler, self.job)
    }
}
