//! The run: its hosts, and how their daemons are started and linked.

use std::path::Path;
use std::time::Duration;

use daemon::{LinkSettings, NodeSettings, Settings, StartSettings};
use placement::{Allocation, Request, Scheduler};
use state_machine::{HeadConfig, OwnDaemon, Run};

use super::{hosts, starter};
use crate::cli::arguments::{Launcher, RunArguments};
use crate::cli::parameters::{Parameter, SUBSYSTEMS};
use crate::cli::values::BadValue;
use crate::cli::values::{self, positive, positive_duration};
use crate::cli::{Context, Error, Parameters};

const TREE_WIDTH: u32 = 64;
const LAUNCH_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Clone, Debug)]
pub struct RunPlan {
    pub head: HeadConfig,
    pub settings: Settings,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RunKind {
    /// It ends with its job.
    OneJob,
    /// A DVM.
    Persistent,
}

/// `requests` are those of the job, or the one of [`plan_hosts`](super::plan_hosts). Where
/// default hosts decide a placement, they are added to its request.
pub fn plan_run(
    kind: RunKind,
    given: &RunArguments,
    requests: &mut [Request],
    parameters: &Parameters,
    context: &Context,
) -> Result<RunPlan, Error> {
    let given = &RunArguments {
        max_vm_size: parameters.unless(given.max_vm_size, Parameter::MostHosts, most_hosts)?,
        ..given.clone()
    };
    let (hosts, allocation) = hosts::pool(given, requests, parameters, context)?;
    if allocation.is_none() && parameters.is_on(Parameter::AllocationRequired)? {
        parameters.parse(Parameter::AllocationRequired, |_| {
            Err::<(), _>("no scheduler's allocation was found")
        })?;
    }
    let scheduler = allocation.as_ref().map(|allocation| allocation.scheduler);
    if kind == RunKind::OneJob && scheduler == Some(Scheduler::Lsf) {
        hosts::follow_affinity_file(requests, parameters, context)?;
    }
    let launcher = starter::launcher(given, scheduler, parameters, context)?;
    let links = links(given, parameters)?;
    let persistent = kind == RunKind::Persistent;
    let command = if persistent { "prte" } else { "prterun" };
    let launch_timeout = parameters.unless(
        given.launch_timeout,
        Parameter::LaunchTimeout,
        positive_duration,
    )?;
    let scratch_root = given.tmpdir.as_deref().or(parameters.scratch_root());
    let wants_gpus = requests.iter().any(|request| request.policy.needs_gpus());
    let subsystems = parameters.subsystems()?;
    Ok(RunPlan {
        head: HeadConfig {
            run: Run {
                name: format!("{command}-{}-{}", context.local.name(), context.pid),
                nonce: context.nonce,
                width: width(given, hosts.len(), parameters)?,
                node_timeout: links.give_up_after,
                piece_size: Run::PIECE_SIZE,
            },
            hosts,
            local: context.local.clone(),
            launch_mode: starter::launch_mode(launcher, parameters)?,
            launch_deadline: launch_timeout.unwrap_or(LAUNCH_TIMEOUT),
            relay_daemon_logs: given.debug_daemons
                || !subsystems.is_empty()
                || parameters.is_on(Parameter::DebugDaemons)?,
            persistent,
            in_allocation: allocation.is_some(),
            own_daemon: own_daemon(launcher, allocation.as_ref(), parameters, context)?,
            environment: context.environment.iter().collect(),
        },
        settings: Settings {
            node: NodeSettings {
                scratch_root: scratch_root.map(|root| context.absolute(root).into()),
                discover_gpus: persistent || wants_gpus,
            },
            start: StartSettings {
                outlives_nodes: persistent,
                host_numbers: allocation.map(|it| it.host_numbers).unwrap_or_default(),
                ..starter::settings(launcher, given, parameters, context)?
            },
            links,
            subsystems,
            system_server: false,
            named_orted: false,
        },
    })
}

/// Open MPI takes -1 for all.
fn most_hosts(text: &str) -> Result<u32, BadValue> {
    if text == "-1" {
        Ok(u32::MAX)
    } else {
        positive(text)
    }
}

impl Parameters {
    pub fn scratch_root(&self) -> Option<&Path> {
        self.text(Parameter::ScratchRoot).map(Path::new)
    }

    /// Starts printing the subsystems that `*_base_verbose` parameters name.
    pub fn show_subsystems(&self, context: &Context) -> Result<(), Error> {
        daemon::show_subsystems(&self.subsystems()?, context.local.name());
        Ok(())
    }

    fn subsystems(&self) -> Result<Vec<String>, Error> {
        let mut shown = Vec::new();
        for (parameter, target) in SUBSYSTEMS {
            if self.parse(parameter, values::verbose)? == Some(true) {
                shown.push(target.to_owned());
            }
        }
        Ok(shown)
    }
}

/// Only what Slurm or PALS starts gets their signals, their accounting and a fabric's credentials.
fn own_daemon(
    launcher: Launcher,
    allocation: Option<&Allocation>,
    parameters: &Parameters,
    context: &Context,
) -> Result<Option<OwnDaemon>, Error> {
    let asked = parameters.parse(Parameter::OwnDaemon, values::switch)?;
    let allocated = allocation
        .into_iter()
        .flat_map(|allocation| &allocation.hosts);
    let name = context.local.among(allocated.map(|host| host.name.clone()));
    Ok(asked
        .unwrap_or(matches!(launcher, Launcher::Slurm | Launcher::Pals) && name.is_some())
        .then(|| OwnDaemon {
            name: name.unwrap_or_else(|| context.local.name().into()),
            even_alone: asked == Some(true),
        }))
}

fn width(given: &RunArguments, hosts: usize, parameters: &Parameters) -> Result<u32, Error> {
    let flat = (parameters.text(Parameter::Routing) == Some("direct"))
        .then(|| u32::try_from(hosts).unwrap_or(u32::MAX).max(TREE_WIDTH));
    let width = parameters.unless(given.tree_width.or(flat), Parameter::TreeWidth, positive)?;
    Ok(width.unwrap_or(TREE_WIDTH))
}

fn links(given: &RunArguments, parameters: &Parameters) -> Result<LinkSettings, Error> {
    let list = |text: Option<&str>| {
        values::items(text.unwrap_or_default())
            .map(str::to_owned)
            .collect()
    };
    let include = (given.iface.as_deref()).or(parameters.text(Parameter::IncludeInterfaces));
    let timeout = parameters.unless(
        given.node_timeout,
        Parameter::NodeTimeout,
        positive_duration,
    )?;
    Ok(LinkSettings {
        include: list(include),
        exclude: list(parameters.text(Parameter::ExcludeInterfaces)),
        ports: (parameters.parse(Parameter::Ports, values::ports)?).unwrap_or_default(),
        give_up_after: timeout.unwrap_or(LinkSettings::default().give_up_after),
    })
}
