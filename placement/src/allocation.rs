//! Reads the hosts and slots that a scheduler granted, from its variables and files.

use std::{fmt, io};

use serde::{Deserialize, Serialize};

use crate::hosts::syntax::{number, read_lines};
use crate::hosts::{Pool, check_name, expand_list};
use crate::{Host, HostError, HostSelection, MAX_HOSTS, SyntaxError};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Scheduler {
    Slurm,
    Pbs,
    Lsf,
    GridEngine,
}

impl fmt::Display for Scheduler {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Slurm => "Slurm",
            Self::Pbs => "PBS",
            Self::Lsf => "LSF",
            Self::GridEngine => "Grid Engine",
        })
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Allocation {
    pub scheduler: Scheduler,
    pub hosts: Vec<Host>,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("cannot read the {scheduler} allocation: {cause}")]
pub struct AllocationError {
    pub scheduler: Scheduler,
    pub cause: AllocationFault,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum AllocationFault {
    #[error("{0}: {1}")]
    Variable(&'static str, SyntaxError),
    #[error(transparent)]
    File(#[from] HostError),
    #[error("{0}: {1}")]
    Unreadable(String, String),
    #[error(
        "{0} is {1} node(s), but SLURM_TASKS_PER_NODE or SLURM_JOB_CPUS_PER_NODE has counts for {2}"
    )]
    Counts(String, usize, usize),
    #[error("it has no host")]
    Empty,
}

impl Allocation {
    /// The allocation of the first `allowed` scheduler whose job this process is in. `var` looks up an
    /// environment variable, and `read` a file.
    pub fn detect(
        var: impl Fn(&str) -> Option<String>,
        read: impl Fn(&str) -> io::Result<String>,
        allowed: impl Fn(Scheduler) -> bool,
    ) -> Result<Option<Self>, AllocationError> {
        let variables = Variables {
            var: &var,
            read: &read,
        };
        let schedulers = [
            Scheduler::Slurm,
            Scheduler::Pbs,
            Scheduler::Lsf,
            Scheduler::GridEngine,
        ];
        for scheduler in schedulers
            .into_iter()
            .filter(|&scheduler| allowed(scheduler))
        {
            let Some(hosts) = variables.hosts(scheduler) else {
                continue;
            };
            let error = |cause| AllocationError { scheduler, cause };
            let mut pool = Pool::default();
            hosts
                .map_err(error)?
                .into_iter()
                .for_each(|host| pool.add(host, u32::saturating_add));
            if pool.hosts.is_empty() {
                return Err(error(AllocationFault::Empty));
            }
            return Ok(Some(Self {
                scheduler,
                hosts: pool.hosts,
            }));
        }
        Ok(None)
    }
}

type Hosts = Result<Vec<Host>, AllocationFault>;

/// What a scheduler tells its job.
struct Variables<'a> {
    var: &'a dyn Fn(&str) -> Option<String>,
    read: &'a dyn Fn(&str) -> io::Result<String>,
}

impl Variables<'_> {
    /// The first of these variables that has a value.
    fn first(&self, names: &[&str]) -> Option<String> {
        names
            .iter()
            .find_map(|name| (self.var)(name).filter(|value| !value.trim().is_empty()))
    }

    /// `None` outside a job of this scheduler. A job id alone is not one: a login adopted into a job
    /// has it, and so does a serial job.
    fn hosts(&self, scheduler: Scheduler) -> Option<Hosts> {
        Some(match scheduler {
            Scheduler::Slurm => {
                self.first(&["SLURM_JOB_ID", "SLURM_JOBID"])?;
                self.slurm(&self.first(&["SLURM_JOB_NODELIST", "SLURM_NODELIST"])?)
            }
            Scheduler::Pbs => {
                self.first(&["PBS_JOBID"])?;
                self.line_per_slot(&self.first(&["PBS_NODEFILE"])?)
            }
            Scheduler::Lsf => {
                self.first(&["LSB_JOBID"])?;
                match self.first(&["LSB_MCPU_HOSTS"]) {
                    Some(pairs) => lsf(&pairs)
                        .map_err(|cause| AllocationFault::Variable("LSB_MCPU_HOSTS", cause)),
                    None => self.line_per_slot(&self.first(&["LSB_DJOB_HOSTFILE"])?),
                }
            }
            Scheduler::GridEngine => {
                self.first(&["JOB_ID"])?;
                self.grid_engine(&self.first(&["PE_HOSTFILE"])?)
            }
        })
    }

    /// A slot is a task, however many cpus it has: `PE=` hands those out.
    fn slurm(&self, list: &str) -> Hosts {
        let names = expand_list(list)
            .map_err(|cause| AllocationFault::Variable("SLURM_JOB_NODELIST", cause))?;
        let per_node = |name: &'static str| {
            let counts = self
                .first(&[name])
                .map(|text| repeated_counts(&text))
                .transpose();
            counts.map_err(|cause| AllocationFault::Variable(name, cause))
        };
        let slots = match per_node("SLURM_TASKS_PER_NODE")? {
            Some(tasks) if tasks.len() == names.len() => Some(tasks),
            // Within a step the tasks are the step's, and do not say on which of the job's nodes they are.
            tasks => {
                let width = self
                    .first(&["SLURM_CPUS_PER_TASK"])
                    .and_then(|width| width.parse().ok());
                let to_tasks = |cpus: u32| (cpus / width.unwrap_or(1u32).max(1)).max(1);
                let cpus = per_node("SLURM_JOB_CPUS_PER_NODE")?;
                cpus.map(|cpus| cpus.into_iter().map(to_tasks).collect())
                    .or(tasks)
            }
        };
        if let Some(slots) = slots.as_ref().filter(|slots| slots.len() != names.len()) {
            return Err(AllocationFault::Counts(
                list.into(),
                names.len(),
                slots.len(),
            ));
        }
        let slots = |index: usize| slots.as_ref().map(|slots| slots[index]);
        Ok(names
            .into_iter()
            .enumerate()
            .map(|(index, name)| Host {
                name,
                slots: slots(index),
                ..Host::default()
            })
            .collect())
    }

    fn text(&self, path: &str) -> Result<String, AllocationFault> {
        (self.read)(path)
            .map_err(|error| AllocationFault::Unreadable(path.into(), error.to_string()))
    }

    fn line_per_slot(&self, path: &str) -> Hosts {
        let lines = HostSelection::from_file(path, &self.text(path)?)?;
        Ok(lines.hydra().hosts())
    }

    /// Lines of `host slots queue range`.
    fn grid_engine(&self, path: &str) -> Hosts {
        let mut hosts = Vec::new();
        read_lines(path, &self.text(path)?, |line, _| {
            let mut words = line.split_whitespace();
            hosts.push(host(words.next().unwrap_or(""), words.next())?);
            Ok(())
        })?;
        Ok(hosts)
    }
}

/// Reads `a 4 b 4`.
fn lsf(pairs: &str) -> Result<Vec<Host>, SyntaxError> {
    let words = Vec::from_iter(pairs.split_whitespace());
    words
        .chunks(2)
        .map(|pair| host(pair[0], pair.get(1).copied()))
        .collect()
}

fn host(name: &str, slots: Option<&str>) -> Result<Host, SyntaxError> {
    check_name(name, "host")?;
    let slots = slots.ok_or_else(|| SyntaxError::NoSlots(name.into()))?;
    Ok(Host {
        name: name.to_owned(),
        slots: Some(number(slots, "a number of slots")?),
        ..Host::default()
    })
}

/// Reads Slurm's `4(x2),1`.
fn repeated_counts(text: &str) -> Result<Vec<u32>, SyntaxError> {
    let mut counts = Vec::new();
    for item in text.split(',').map(str::trim) {
        let repeated = item
            .strip_suffix(')')
            .and_then(|item| item.split_once("(x"));
        let (count, times) = repeated.unwrap_or((item, "1"));
        let times: usize = number(times, "a number of nodes")?;
        if times > MAX_HOSTS - counts.len() {
            return Err(SyntaxError::TooManyHosts(item.into()));
        }
        counts.resize(
            counts.len() + times,
            number(count, "a count like 4 or 4(x2)")?,
        );
    }
    Ok(counts)
}
