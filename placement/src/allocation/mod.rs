//! Reads the hosts and slots that a scheduler granted, from its variables and files.

mod flux;

use std::collections::HashMap;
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
    Flux,
    Cobalt,
}

impl Scheduler {
    /// The innermost comes first. Flux runs within the jobs of others, and removes only Slurm's variables.
    pub const ALL: [Self; 6] = [
        Self::Slurm,
        Self::Flux,
        Self::Pbs,
        Self::Cobalt,
        Self::Lsf,
        Self::GridEngine,
    ];
}

impl fmt::Display for Scheduler {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Slurm => "Slurm",
            Self::Pbs => "PBS",
            Self::Lsf => "LSF",
            Self::GridEngine => "Grid Engine",
            Self::Flux => "Flux",
            Self::Cobalt => "Cobalt",
        })
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Allocation {
    pub scheduler: Scheduler,
    pub hosts: Vec<Host>,
    /// What the scheduler's command needs to reach each host: its rank under Flux, or its component
    /// in a heterogeneous Slurm job.
    pub host_numbers: HashMap<String, u32>,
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
    Variable(String, SyntaxError),
    #[error(transparent)]
    File(#[from] HostError),
    #[error("{0}: {1}")]
    Unreadable(String, String),
    #[error(
        "{0} is {1} node(s), but SLURM_TASKS_PER_NODE or SLURM_JOB_CPUS_PER_NODE has counts for {2}"
    )]
    Counts(String, usize, usize),
    #[error("{0} is not set")]
    Unset(String),
    #[error("it has no host")]
    Empty,
}

impl Allocation {
    /// The allocation of the first `allowed` scheduler whose job this process is in. `var` looks up an
    /// environment variable, `read` a file, and `ask_flux` the JSON that a command prints.
    pub fn detect(
        var: impl Fn(&str) -> Option<String>,
        read: impl Fn(&str) -> io::Result<String>,
        ask_flux: impl Fn(&[&str]) -> io::Result<flux::ResourceSet>,
        allowed: impl Fn(Scheduler) -> bool,
    ) -> Result<Option<Self>, AllocationError> {
        let variables = Variables {
            var: &var,
            read: &read,
            ask_flux: &ask_flux,
        };
        for scheduler in Scheduler::ALL
            .into_iter()
            .filter(|&scheduler| allowed(scheduler))
        {
            let Some(hosts) = variables.hosts(scheduler) else {
                continue;
            };
            let error = |cause| AllocationError { scheduler, cause };
            let (mut pool, mut host_numbers) = (Pool::default(), HashMap::new());
            for (host, number) in hosts.map_err(error)? {
                if let Some(number) = number {
                    host_numbers.entry(host.name.clone()).or_insert(number);
                }
                pool.add(host, u32::saturating_add);
            }
            if pool.hosts.is_empty() {
                return Err(error(AllocationFault::Empty));
            }
            return Ok(Some(Self {
                scheduler,
                hosts: pool.hosts,
                host_numbers,
            }));
        }
        Ok(None)
    }
}

type Hosts = Result<Vec<Host>, AllocationFault>;
type NumberedHosts = Result<Vec<(Host, Option<u32>)>, AllocationFault>;

/// What a scheduler tells its job.
struct Variables<'a> {
    var: &'a dyn Fn(&str) -> Option<String>,
    read: &'a dyn Fn(&str) -> io::Result<String>,
    ask_flux: &'a dyn Fn(&[&str]) -> io::Result<flux::ResourceSet>,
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
    fn hosts(&self, scheduler: Scheduler) -> Option<NumberedHosts> {
        let hosts = match scheduler {
            Scheduler::Slurm => {
                self.first(&["SLURM_JOB_ID", "SLURM_JOBID"])?;
                if let Some(size) = self.first(&["SLURM_HET_SIZE"]) {
                    return Some(self.heterogeneous(&size));
                }
                self.slurm(&self.first(&["SLURM_JOB_NODELIST", "SLURM_NODELIST"])?, "")
            }
            Scheduler::Flux => return self.first(&["FLUX_URI"]).map(|_| self.flux()),
            Scheduler::Cobalt => {
                self.first(&["COBALT_JOBID"])?;
                self.line_per_slot(&self.first(&["COBALT_NODEFILE"])?)
            }
            Scheduler::Pbs => {
                self.first(&["PBS_JOBID"])?;
                self.line_per_slot(&self.first(&["PBS_NODEFILE"])?)
            }
            Scheduler::Lsf => {
                self.first(&["LSB_JOBID"])?;
                match self.first(&["LSB_MCPU_HOSTS"]) {
                    Some(pairs) => lsf(&pairs)
                        .map_err(|cause| AllocationFault::Variable("LSB_MCPU_HOSTS".into(), cause)),
                    None => self.line_per_slot(&self.first(&["LSB_DJOB_HOSTFILE"])?),
                }
            }
            Scheduler::GridEngine => {
                self.first(&["JOB_ID"])?;
                self.grid_engine(&self.first(&["PE_HOSTFILE"])?)
            }
        };
        Some(hosts.map(|hosts| hosts.into_iter().map(|host| (host, None)).collect()))
    }

    /// A Flux job's task has that job's resources, and a batch script those of its whole instance.
    fn flux(&self) -> NumberedHosts {
        let job = self.first(&["FLUX_JOB_ID"]);
        let words: &[&str] = match &job {
            Some(job) => &["flux", "job", "info", job, "R"],
            None => &["flux", "kvs", "get", "resource.R"],
        };
        let unreadable =
            |why: &dyn fmt::Display| AllocationFault::Unreadable(words.join(" "), why.to_string());
        let set = (self.ask_flux)(words).map_err(|why| unreadable(&why))?;
        let hosts = set
            .hosts()
            .map_err(|why| unreadable(&why))?
            .into_iter()
            .zip(0..);
        // `flux exec --jobid` counts the job's nodes from 0.
        let number = |rank, index| Some(if job.is_some() { index } else { rank });
        Ok(hosts
            .map(|((host, rank), index)| (host, number(rank, index)))
            .collect())
    }

    fn heterogeneous(&self, size: &str) -> NumberedHosts {
        let size = number(size, "a number of components")
            .map_err(|cause| AllocationFault::Variable("SLURM_HET_SIZE".into(), cause))?;
        let mut hosts = Vec::new();
        for component in 0..size {
            let suffix = format!("_HET_GROUP_{component}");
            let name = format!("SLURM_JOB_NODELIST{suffix}");
            let list = self.first(&[&name]).ok_or(AllocationFault::Unset(name))?;
            let own = self.slurm(&list, &suffix)?.into_iter();
            hosts.extend(own.map(|host| (host, Some(component))));
        }
        Ok(hosts)
    }

    /// A slot is a task, however many cpus it has: `PE=` hands those out. The variables of a
    /// heterogeneous job's component end in `suffix`.
    fn slurm(&self, list: &str, suffix: &str) -> Hosts {
        let names = expand_list(list).map_err(|cause| {
            AllocationFault::Variable(format!("SLURM_JOB_NODELIST{suffix}"), cause)
        })?;
        let per_node = |name: &str| {
            let name = format!("{name}{suffix}");
            let counts = self
                .first(&[&name])
                .map(|text| repeated_counts(&text))
                .transpose();
            counts.map_err(|cause| AllocationFault::Variable(name, cause))
        };
        let slots = match per_node("SLURM_TASKS_PER_NODE")? {
            Some(tasks) if tasks.len() == names.len() => Some(tasks),
            // Within a step the tasks are the step's, and do not say on which of the job's nodes they are.
            tasks => {
                let width = self
                    .first(&[&format!("SLURM_CPUS_PER_TASK{suffix}")])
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
