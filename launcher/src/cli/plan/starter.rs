//! Which command starts the daemons, and with which words.

use std::path::{Path, PathBuf};

use clap::ValueEnum;
use daemon::{Mechanism, StartSettings};
use placement::Scheduler;
use state_machine::LaunchMode;

use crate::cli::arguments::{Launcher, RunArguments};
use crate::cli::parameters::{LAUNCHER_VARIABLES, Parameter};
use crate::cli::values::{self, BadValue, positive};
use crate::cli::{Context, Error, Parameters};

const TMRSH: &str = "pbs_tmrsh";

pub fn launcher(
    given: &RunArguments,
    scheduler: Option<Scheduler>,
    parameters: &Parameters,
    context: &Context,
) -> Result<Launcher, Error> {
    let chosen = chosen(given, scheduler, parameters, context)?;
    let agents = agents(chosen, given, parameters, context)?;
    let program = agents.iter().flatten().next().map(Path::new);
    let is_tmrsh = program.is_some_and(|it| it.ends_with(TMRSH));
    Ok(match chosen {
        // PBS's manual names it as the remote shell of other launchers.
        Launcher::Ssh | Launcher::Rsh | Launcher::Pbs if is_tmrsh => Launcher::Pbs,
        // Torque has none.
        Launcher::Pbs => Launcher::Ssh,
        chosen => chosen,
    })
}

/// In a PBS job, the program of that name on `PATH` or in PBS's usual place.
fn of_pbs(name: &str, context: &Context) -> Option<PathBuf> {
    context.variable("PBS_JOBID")?;
    let directories = context.search_path().chain(["/opt/pbs/bin".into()]);
    directories
        .map(|it| it.join(name))
        .find(|it| (context.is_file)(it))
}

/// Many programs are called `mpiexec`, rankrun among them.
fn mpiexec_of_pals(context: &Context) -> Option<PathBuf> {
    Some(of_pbs("palstat", context)?.with_file_name("mpiexec"))
}

fn chosen(
    given: &RunArguments,
    scheduler: Option<Scheduler>,
    parameters: &Parameters,
    context: &Context,
) -> Result<Launcher, Error> {
    let named = |name: &str| {
        Launcher::from_str(name, true).map_err(|_| {
            BadValue("expected ssh, rsh, slurm, lsf, sge, pbs, pals, flux, fork or manual")
        })
    };
    if let Some(launcher) = parameters.unless(given.launcher, Parameter::Launcher, named)? {
        return Ok(launcher);
    }
    let avoids_qrsh =
        parameters.is_on(Parameter::DisableQrsh)? || parameters.text(Parameter::SshAgent).is_some();
    let has_remote_shell = !agents(Launcher::Ssh, given, parameters, context)?.is_empty();
    let native = match scheduler {
        Some(Scheduler::Slurm) => Launcher::Slurm,
        Some(Scheduler::Lsf) => Launcher::Lsf,
        Some(Scheduler::GridEngine) if !avoids_qrsh => Launcher::Sge,
        _ if has_remote_shell => Launcher::Ssh,
        Some(Scheduler::Pbs) if mpiexec_of_pals(context).is_some() => Launcher::Pals,
        Some(Scheduler::Pbs) => Launcher::Pbs,
        Some(Scheduler::Flux) => Launcher::Flux,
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
    // Slurm and PBS sites set these too, which must not count where the allocation is ignored.
    let hydras = LAUNCHER_VARIABLES
        .iter()
        .filter_map(|variable| named(context.variable(variable)?).ok())
        .find(|launcher| !matches!(launcher, Launcher::Slurm | Launcher::Pbs));
    Ok(hydras.unwrap_or(native))
}

fn components(list: &str) -> Result<Vec<Launcher>, BadValue> {
    const NAMES: &[(&str, Launcher)] = &[
        ("ssh", Launcher::Ssh),
        ("rsh", Launcher::Ssh),
        ("slurm", Launcher::Slurm),
        ("lsf", Launcher::Lsf),
        ("tm", Launcher::Pbs),
        ("pals", Launcher::Pals),
        ("flux", Launcher::Flux),
    ];
    match list {
        // Such a run has no other host.
        "isolated" => Ok(vec![Launcher::Ssh]),
        _ => values::components(list, NAMES)
            .ok_or(BadValue("expected ssh, rsh, slurm, lsf, tm, pals or flux")),
    }
}

pub fn launch_mode(launcher: Launcher, parameters: &Parameters) -> Result<LaunchMode, Error> {
    Ok(match launcher {
        Launcher::Manual => LaunchMode::Manual,
        Launcher::Slurm => LaunchMode::Srun,
        Launcher::Ssh | Launcher::Rsh if !parameters.is_on(Parameter::NoTreeSpawn)? => {
            LaunchMode::Tree
        }
        _ => LaunchMode::Head,
    })
}

pub fn settings(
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
        Launcher::Pbs => Mechanism::Tmrsh,
        Launcher::Pals => Mechanism::Pals,
        Launcher::Flux => Mechanism::FluxExec,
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
    if matches!(launcher, Launcher::Ssh | Launcher::Pbs)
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
    let found = |path: Option<PathBuf>| {
        Ok(Vec::from_iter(
            path.map(|it| vec![it.display().to_string()]),
        ))
    };
    match launcher {
        Launcher::Pbs => found(of_pbs(TMRSH, context)),
        Launcher::Pals => found(mpiexec_of_pals(context)),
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
        Launcher::Pbs | Launcher::Pals | Launcher::Flux | Launcher::Fork | Launcher::Manual => {
            Some(Vec::new())
        }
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
