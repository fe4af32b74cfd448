//! The run: its hosts, and how their daemons are started and linked.

use std::path::Path;
use std::time::Duration;

use clap::ValueEnum;
use daemon::{LinkSettings, Mechanism, NodeSettings, Settings, StartSettings};
use placement::{Allocation, Request, Scheduler};
use state_machine::{HeadConfig, LaunchMode, OwnDaemon, Run};

use super::hosts;
use crate::cli::arguments::{Launcher, RunArguments};
use crate::cli::parameters::{LAUNCHER_VARIABLES, Parameter, SUBSYSTEMS};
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
    let launcher = launcher(given, scheduler, parameters, context)?;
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
            launch_mode: launch_mode(launcher, parameters)?,
            launch_deadline: launch_timeout.unwrap_or(LAUNCH_TIMEOUT),
            relay_daemon_logs: given.debug_daemons
                || !subsystems.is_empty()
                || parameters.is_on(Parameter::DebugDaemons)?,
            persistent,
            in_allocation: allocation.is_some(),
            own_daemon: own_daemon(launcher, allocation, parameters, context)?,
            environment: context.environment.iter().collect(),
        },
        settings: Settings {
            node: NodeSettings {
                scratch_root: scratch_root.map(|root| context.absolute(root).into()),
                discover_gpus: persistent || wants_gpus,
            },
            start: start(launcher, given, parameters, context)?,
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

/// Only the processes of a step get Slurm's signals, its accounting and a fabric's credentials.
fn own_daemon(
    launcher: Launcher,
    allocation: Option<Allocation>,
    parameters: &Parameters,
    context: &Context,
) -> Result<Option<OwnDaemon>, Error> {
    let asked = parameters.parse(Parameter::OwnDaemon, values::switch)?;
    let allocated = allocation
        .into_iter()
        .flat_map(|allocation| allocation.hosts);
    let name = context.local.among(allocated.map(|host| host.name));
    Ok(asked
        .unwrap_or(launcher == Launcher::Slurm && name.is_some())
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

fn launcher(
    given: &RunArguments,
    scheduler: Option<Scheduler>,
    parameters: &Parameters,
    context: &Context,
) -> Result<Launcher, Error> {
    let named = |name: &str| {
        Launcher::from_str(name, true)
            .map_err(|_| BadValue("expected ssh, rsh, slurm, lsf, sge, fork or manual"))
    };
    if let Some(launcher) = parameters.unless(given.launcher, Parameter::Launcher, named)? {
        return Ok(launcher);
    }
    let avoids_qrsh =
        parameters.is_on(Parameter::DisableQrsh)? || parameters.text(Parameter::SshAgent).is_some();
    let native = match scheduler {
        Some(Scheduler::Slurm) => Launcher::Slurm,
        Some(Scheduler::Lsf) => Launcher::Lsf,
        Some(Scheduler::GridEngine) if !avoids_qrsh => Launcher::Sge,
        _ => Launcher::Ssh,
    };
    if let Some(allowed) = parameters.parse(Parameter::Launchers, components)? {
        // In Open MPI, qrsh is one of the remote shells.
        let component = if native == Launcher::Sge {
            Launcher::Ssh
        } else {
            native
        };
        let chosen = allowed.contains(&component).then_some(native);
        return Ok(chosen.or(allowed.first().copied()).unwrap_or(Launcher::Ssh));
    }
    // Slurm sets these too, and they must not bring srun back where its allocation is ignored.
    let hydras = LAUNCHER_VARIABLES
        .iter()
        .filter_map(|variable| named(context.variable(variable)?).ok())
        .find(|launcher| *launcher != Launcher::Slurm);
    Ok(hydras.unwrap_or(native))
}

fn components(list: &str) -> Result<Vec<Launcher>, BadValue> {
    const NAMES: &[(&str, Launcher)] = &[
        ("ssh", Launcher::Ssh),
        ("rsh", Launcher::Ssh),
        ("slurm", Launcher::Slurm),
        ("lsf", Launcher::Lsf),
    ];
    match list {
        // PBS jobs are started by ssh, and an isolated run has no other host.
        "tm" | "isolated" => Ok(vec![Launcher::Ssh]),
        _ => values::components(list, NAMES).ok_or(BadValue("expected ssh, rsh, slurm or lsf")),
    }
}

fn launch_mode(launcher: Launcher, parameters: &Parameters) -> Result<LaunchMode, Error> {
    Ok(match launcher {
        Launcher::Manual => LaunchMode::Manual,
        Launcher::Slurm => LaunchMode::Srun,
        Launcher::Ssh | Launcher::Rsh if !parameters.is_on(Parameter::NoTreeSpawn)? => {
            LaunchMode::Tree
        }
        _ => LaunchMode::Head,
    })
}

fn start(
    launcher: Launcher,
    given: &RunArguments,
    parameters: &Parameters,
    context: &Context,
) -> Result<StartSettings, Error> {
    let mechanism = match launcher {
        Launcher::Ssh | Launcher::Rsh | Launcher::Fork => Mechanism::Ssh,
        Launcher::Slurm => Mechanism::Srun,
        Launcher::Lsf => Mechanism::Blaunch,
        Launcher::Sge => Mechanism::Qrsh,
        Launcher::Manual => Mechanism::Manual,
    };
    let usual = StartSettings::default();
    let concurrency = parameters.parse(Parameter::Concurrency, positive)?;
    // `orted` and `prted` are the defaults of the parameter, and so mean the usual daemon.
    let launch_agent = (given
        .launch_agent
        .as_deref()
        .or(parameters.text(Parameter::LaunchAgent)))
    .filter(|agent| !["orted", "prted"].contains(agent));
    Ok(StartSettings {
        mechanism,
        agents: agents(launcher, given, parameters, context)?,
        agent_arguments: agent_arguments(launcher, given, parameters, context)?,
        concurrency: concurrency.map_or(usual.concurrency, |count| count as usize),
        prefix: given.prefix.clone().filter(|_| !given.noprefix),
        launch_agent: launch_agent.map(str::to_owned),
        ssh_quick_ack: !parameters.is_off(Parameter::SshQuickAck)?,
        ..usual
    })
}

fn agents(
    launcher: Launcher,
    given: &RunArguments,
    parameters: &Parameters,
    context: &Context,
) -> Result<Vec<Vec<String>>, Error> {
    let one = |origin, text| {
        Ok(vec![
            values::words(text).map_err(|why| Error::value(origin, text, why))?,
        ])
    };
    if let Some(text) = given
        .launcher_exec
        .as_deref()
        .filter(|text| !text.trim().is_empty())
    {
        return one("--launcher-exec", text);
    }
    if launcher == Launcher::Ssh
        && let Some(agents) = parameters.parse(Parameter::SshAgent, alternatives)?
    {
        return Ok(agents);
    }
    for variable in [
        "HYDRA_LAUNCHER_EXEC",
        "HYDRA_BOOTSTRAP_EXEC",
        "I_MPI_HYDRA_BOOTSTRAP_EXEC",
    ] {
        if let Some(text) = context.variable(variable) {
            return one(variable, text);
        }
    }
    match launcher {
        Launcher::Rsh => one("--launcher", "rsh"),
        // A remote shell that drops the host.
        Launcher::Fork => one("--launcher", r#"sh -c 'shift; eval "$*"' sh"#),
        _ => Ok(Vec::new()),
    }
}

/// `ssh -x : rsh`, or `ssh:rsh`. A colon inside a later word is that word's own.
fn alternatives(text: &str) -> Result<Vec<Vec<String>>, BadValue> {
    let words = values::words(text)?;
    if let [only] = words.as_slice() {
        let names = only.split(':').filter(|name| !name.is_empty());
        return Ok(names.map(|name| vec![name.to_owned()]).collect());
    }
    let agents = words
        .split(|word| word == ":")
        .filter(|agent| !agent.is_empty());
    Ok(agents.map(<[String]>::to_vec).collect())
}

fn agent_arguments(
    launcher: Launcher,
    given: &RunArguments,
    parameters: &Parameters,
    context: &Context,
) -> Result<Vec<String>, Error> {
    let own = match launcher {
        Launcher::Ssh | Launcher::Rsh | Launcher::Sge => {
            parameters.parse(Parameter::SshArguments, values::words)?
        }
        Launcher::Slurm => parameters.parse(Parameter::SrunArguments, values::words)?,
        Launcher::Lsf => None,
        Launcher::Fork | Launcher::Manual => Some(Vec::new()),
    };
    let mut words = match (&given.bootstrap_exec_args, own) {
        (Some(text), _) => {
            values::words(text).map_err(|why| Error::value("-bootstrap-exec-args", text, why))?
        }
        (None, Some(own)) => own,
        (None, None) => arguments_in_variables(launcher, context)?,
    };
    words.extend((given.enable_x && launcher == Launcher::Ssh).then(|| "-X".to_owned()));
    Ok(words)
}

fn arguments_in_variables(launcher: Launcher, context: &Context) -> Result<Vec<String>, Error> {
    // Slurm 23.11 and later put this in both variables in every allocation, for srun.
    const OF_SLURM: &str = "--external-launcher";
    let variables = [
        "HYDRA_LAUNCHER_EXTRA_ARGS",
        "I_MPI_HYDRA_BOOTSTRAP_EXEC_EXTRA_ARGS",
    ];
    let set = variables
        .into_iter()
        .filter_map(|name| Some((name, context.variable(name)?)));
    let Some((variable, text)) = set.min_by_key(|(_, text)| *text == OF_SLURM) else {
        return Ok(Vec::new());
    };
    let mut words = values::words(text).map_err(|why| Error::value(variable, text, why))?;
    words.retain(|word| launcher == Launcher::Slurm || word != OF_SLURM);
    Ok(words)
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
