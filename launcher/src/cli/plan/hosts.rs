//! The hosts that options, files and the scheduler name.

use std::path::{Path, PathBuf};

use placement::{Allocation, Host, HostSelection, MapError, Rankfile, Request, Scheduler};

use crate::cli::arguments::{HostArguments, RunArguments};
use crate::cli::dialect::HostDefaults;
use crate::cli::parameters::Parameter;
use crate::cli::values::BadValue;
use crate::cli::{Context, Error, Parameters, values};

pub const HYDRA_HOSTFILE: &str = "HYDRA_HOST_FILE";

/// The hosts of a command that runs no program, as a request for [`plan_run`](super::plan_run).
pub fn plan_hosts(arguments: &HostArguments, context: &Context) -> Result<Request, Error> {
    let mut request = Request {
        hosts: Named::read(arguments, HostDefaults::default(), 0, context)?.or(&Named::default()),
        ..Request::default()
    };
    request.normalize(&context.local);
    Ok(request)
}

type InTurns = fn(HostSelection) -> HostSelection;

/// For several programs, Intel's launcher gives a bare name in a hostfile one rank a turn.
fn intel_hostfile(programs: usize) -> InTurns {
    match programs {
        ..=1 => HostSelection::intel,
        _ => |hosts| hosts.intel().hydra(),
    }
}

/// What one program's options name.
#[derive(Default)]
pub struct Named {
    listed: HostSelection,
    in_files: HostSelection,
}

impl Named {
    pub fn read(
        arguments: &HostArguments,
        defaults: HostDefaults,
        programs: usize,
        context: &Context,
    ) -> Result<Self, Error> {
        let (in_turns, file_in_turns): (InTurns, InTurns) = match defaults.whole_hosts {
            true => (HostSelection::intel, intel_hostfile(programs)),
            false => (HostSelection::hydra, HostSelection::hydra),
        };
        // These options are common to all launchers, and mean what the dialect says.
        let common = |hosts, in_turns: InTurns| match defaults.turn {
            Some(_) => in_turns(hosts),
            None => hosts,
        };
        let mut named = Self {
            listed: common(listed(&arguments.host, "--host")?, in_turns),
            in_files: common(in_files(&arguments.hostfile, context)?, file_in_turns),
        };
        let machines = in_files(&arguments.machinefile, context)?;
        (named.in_files).extend(common(machines, HostSelection::hydra));
        (named.listed).extend(in_turns(listed(&arguments.hydra_hosts, "-hosts")?));
        (named.in_files).extend(file_in_turns(in_files(&arguments.hydra_hostfile, context)?));
        Ok(named)
    }

    /// A list selects from a file, the program's own or else the shared one.
    pub fn or(self, shared: &Self) -> HostSelection {
        match (self.listed.is_empty(), self.in_files.is_empty()) {
            (true, true) => (shared.listed.clone().shared()).within(shared.in_files.clone()),
            (false, true) => self.listed.within(shared.in_files.clone()),
            (_, false) => self.listed.within(self.in_files),
        }
    }
}

pub fn listed(lists: &[String], option: &str) -> Result<HostSelection, Error> {
    let mut all = HostSelection::default();
    for list in lists {
        // `-H "$HOSTS"` with nothing in the variable must not run everything here.
        if values::items(list).next().is_none() {
            return Err(Error::value(option, list, "it names no host"));
        }
        all.extend(HostSelection::from_list(list)?);
    }
    Ok(all)
}

pub fn in_files(paths: &[PathBuf], context: &Context) -> Result<HostSelection, Error> {
    let mut all = HostSelection::default();
    for path in paths {
        let text = context.named_file("hostfile", path)?;
        let hosts = HostSelection::from_file(&path.to_string_lossy(), &text)?;
        if hosts.is_empty() {
            return Err(Error::value(
                "the hostfile",
                path.display(),
                "it names no host",
            ));
        }
        all.extend(hosts);
    }
    Ok(all)
}

/// The run's hosts, and the allocation that they are from. Default hosts may enter the requests.
pub fn pool(
    arguments: &RunArguments,
    requests: &mut [Request],
    parameters: &Parameters,
    context: &Context,
) -> Result<(Vec<Host>, Option<Allocation>), Error> {
    let allocation = allocation(arguments, parameters, context)?;
    let allocated = allocation
        .as_ref()
        .map(|allocation| allocation.hosts.clone());
    let mut hosts = match default_hosts(arguments, requests.len(), parameters, context)? {
        Some(defaults) => pool_with_defaults(defaults, allocated, requests, context)?,
        None => placement::pool(requests, allocated, &context.local)?,
    };
    if let Some(most) = arguments.max_vm_size {
        hosts.truncate(most as usize);
    }
    for host in &hosts {
        match host.slots {
            Some(slots) => tracing::debug!(target: "ras", "{} has {slots} slots", host.name),
            None => tracing::debug!(target: "ras", "{} will report its slots", host.name),
        }
    }
    Ok((hosts, allocation))
}

/// LSF's affinity file places a job that says nothing of hosts, mapping or binding, and fits it.
pub fn follow_affinity_file(
    requests: &mut [Request],
    parameters: &Parameters,
    context: &Context,
) -> Result<(), Error> {
    let is_open = |Request { hosts, policy, .. }: &Request| {
        hosts.is_empty()
            && (policy.mapping, policy.rank_by, policy.bind_to) == (None, None, None)
            && (policy.cpus_per_rank.is_none() && policy.cpu_list.is_none())
            && (policy.pinning.is_none() && policy.gpus_per_rank == 0 && !policy.no_local)
    };
    let Some(path) = context.variable("LSB_AFFINITY_HOSTFILE") else {
        return Ok(());
    };
    if parameters.is_on(Parameter::SkipAffinityFile)? || !requests.iter().all(is_open) {
        return Ok(());
    }
    let text = context.named_file("LSF affinity file", Path::new(path))?;
    let counts = requests.iter().filter_map(|request| request.count);
    let ranks = counts.fold(0, u32::saturating_add);
    if let Some(file) = Rankfile::of_lsf(path, &text)?.filter(|file| ranks <= file.size()) {
        for request in requests {
            request.policy.rankfile = Some(file.clone());
            request.normalize(&context.local);
        }
    }
    Ok(())
}

/// Default hosts narrow an allocation, or stand in for one. Hosts that options name outside them
/// replace them.
fn pool_with_defaults(
    mut defaults: HostSelection,
    allocated: Option<Vec<Host>>,
    requests: &mut [Request],
    context: &Context,
) -> Result<Vec<Host>, MapError> {
    defaults.normalize(&context.local);
    for request in requests
        .iter_mut()
        .filter(|request| request.hosts.is_empty())
    {
        request.hosts = defaults.clone();
    }
    if allocated.is_some() {
        return placement::pool(requests, allocated, &context.local);
    }
    placement::pool(requests, Some(defaults.hosts()), &context.local)
        .or_else(|_| placement::pool(requests, None, &context.local))
}

fn default_hosts(
    arguments: &RunArguments,
    programs: usize,
    parameters: &Parameters,
    context: &Context,
) -> Result<Option<HostSelection>, Error> {
    let path = (arguments.default_hostfile.as_deref())
        .or_else(|| parameters.text(Parameter::DefaultHostfile).map(Path::new));
    let named_by = |variable| {
        context
            .variable_os(variable)
            .filter(|path| !path.is_empty())
    };
    let hosts = if let Some(path) = path.filter(|path| *path != Path::new("none")) {
        let text = context.named_file("default hostfile", path)?;
        HostSelection::from_file(&path.to_string_lossy(), &text)?
    } else if let Some(list) =
        parameters.parse(Parameter::DefaultHosts, HostSelection::from_list)?
    {
        list
    } else if let Some(path) = named_by("I_MPI_HYDRA_HOST_FILE") {
        intel_hostfile(programs)(in_files(&[path.into()], context)?)
    } else if let Some(path) = named_by(HYDRA_HOSTFILE) {
        in_files(&[path.into()], context)?.hydra()
    } else {
        return Ok(None);
    };
    // The default hostfile that Open MPI installs holds only comments.
    Ok(Some(hosts).filter(|hosts| !hosts.is_empty()))
}

fn allocation(
    arguments: &RunArguments,
    parameters: &Parameters,
    context: &Context,
) -> Result<Option<Allocation>, Error> {
    let allowed = match &arguments.rmk {
        Some(name) => Some(schedulers(name).map_err(|why| Error::value("-rmk", name, why))?),
        None => parameters.parse(Parameter::Schedulers, schedulers)?,
    };
    let allocation = Allocation::detect(
        |name| context.variable(name).map(str::to_owned),
        |path| context.text(Path::new(path)),
        |words| Ok(serde_json::from_str(&(context.output)(words)?)?),
        |scheduler| {
            allowed
                .as_ref()
                .is_none_or(|allowed| allowed.contains(&scheduler))
        },
    )?;
    match &allocation {
        Some(Allocation {
            scheduler, hosts, ..
        }) => {
            tracing::debug!(target: "ras", "{scheduler:?} allocated {} hosts", hosts.len());
        }
        None => tracing::debug!(target: "ras", "no scheduler's allocation is in use"),
    }
    Ok(allocation)
}

fn schedulers(list: &str) -> Result<Vec<Scheduler>, BadValue> {
    const NAMES: &[(&str, Option<Scheduler>)] = &[
        ("slurm", Some(Scheduler::Slurm)),
        ("pbs", Some(Scheduler::Pbs)),
        ("tm", Some(Scheduler::Pbs)),
        ("lsf", Some(Scheduler::Lsf)),
        ("gridengine", Some(Scheduler::GridEngine)),
        ("sge", Some(Scheduler::GridEngine)),
        ("flux", Some(Scheduler::Flux)),
        ("cobalt", Some(Scheduler::Cobalt)),
        ("user", None),
    ];
    let chosen = values::components(list, NAMES).ok_or(BadValue(
        "expected slurm, pbs, lsf, gridengine, flux or cobalt",
    ))?;
    Ok(chosen.into_iter().flatten().collect())
}
