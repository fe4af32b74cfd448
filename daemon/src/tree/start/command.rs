//! The local commands that start daemons: ssh and its like, and srun.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::Duration;

use nix::unistd::{AccessFlags, access};
use placement::Host;
use state_machine::{Ending, NodeId, STARTED_BY_SCHEDULER};
use tokio::process::Command;

use super::pending::StartError;
use super::script::{self, Script};
use crate::tree::arguments::{MISSING, OWN_EXECUTABLE};
use crate::tree::context::Context;
use crate::{Mechanism, StartSettings};

const SRUN_OPTIONS: [&str; 10] = [
    "--ntasks-per-node=1",
    // Beside the steps of other launchers.
    "--overlap",
    "--mpi=none",
    "--cpu-bind=none",
    "--export=ALL",
    // The end of one daemon or node is not the end of the others.
    "--kill-on-bad-exit=0",
    "--no-kill",
    "--wait=0",
    "--label",
    // SIGINT is passed on, so daemons can clean up. SIGTERM would become SIGKILL.
    "--disable-status",
];

/// srun takes variables that start like this for options. They describe the user's tasks, and
/// would shut a daemon in to a task's share of the node, or divert its streams.
const TASK_VARIABLES: [&str; 24] = [
    "SLURM_CPUS_PER_",
    "SLURM_CPU_BIND",
    "SLURM_DISTRIBUTION",
    "SLURM_DIST_PLANESIZE",
    "SLURM_EXACT",
    "SLURM_EXCLUSIVE",
    "SLURM_EXPORT_ENV",
    "SLURM_GPUS",
    "SLURM_GPU_BIND",
    "SLURM_HINT",
    "SLURM_MEM_BIND",
    "SLURM_MEM_PER_",
    "SLURM_NTASKS_PER_",
    "SLURM_STDERRMODE",
    "SLURM_STDINMODE",
    "SLURM_STDOUTMODE",
    "SLURM_TRES_BIND",
    "SLURM_TRES_PER_TASK",
    "SLURM_UNBUFFEREDIO",
    "SRUN_CPUS_PER_TASK",
    "SRUN_ERROR",
    "SRUN_EXPORT_ENV",
    "SRUN_INPUT",
    "SRUN_OUTPUT",
];

/// Where the other host gets rankrun.
#[derive(Clone, Copy, PartialEq)]
pub enum Source {
    Installed,
    /// On the command's stdin. It has this many bytes.
    Sent(u64),
}

pub struct Commands {
    settings: StartSettings,
    /// The program, with its own words.
    agent: Vec<String>,
    program: OsString,
    arguments: String,
    give_up_after: Duration,
    on_head: bool,
}

impl Commands {
    pub fn new(context: &Context) -> Result<Self, StartError> {
        let config = &context.config;
        let settings = &config.settings.start;
        Ok(Self {
            agent: choose_agent(settings, is_runnable)?,
            settings: settings.clone(),
            program: config.program.clone(),
            arguments: config.arguments(None),
            give_up_after: context.give_up_after(),
            on_head: context.node == NodeId::HEAD,
        })
    }

    /// What to try next, when a command ended like this before its daemon announced itself.
    pub fn after(&self, source: Source, ending: Ending) -> Option<Source> {
        const NOT_EXECUTABLE: u8 = 126;
        let is_missing = matches!(ending, Ending::Exited(MISSING | NOT_EXECUTABLE));
        if !is_missing || source != Source::Installed || self.settings.launch_agent.is_some() {
            return None;
        }
        Some(Source::Sent(std::fs::metadata(OWN_EXECUTABLE).ok()?.len()))
    }

    pub fn command(&self, words: &[OsString]) -> Command {
        let mut command = Command::new(&words[0]);
        command.args(&words[1..]);
        // The schedulers' commands pass the environment on.
        if self.settings.mechanism != Mechanism::Ssh {
            command.env(STARTED_BY_SCHEDULER, "1");
        }
        if self.settings.mechanism == Mechanism::Srun {
            for (name, _) in std::env::vars_os() {
                let starts_with = |start: &&str| name.as_bytes().starts_with(start.as_bytes());
                if TASK_VARIABLES.iter().any(starts_with) {
                    command.env_remove(name);
                }
            }
            command.env(script::EXTERNAL_LAUNCHER, "1");
        }
        command
    }

    pub fn is_ssh(&self) -> bool {
        Path::new(&self.agent[0]).ends_with("ssh")
    }

    pub fn login(&self, host: &Host, source: Source) -> Result<Vec<OsString>, StartError> {
        let target = match &host.user {
            Some(user) => format!("{user}@{}", host.name),
            None => host.name.clone(),
        };
        if target.starts_with('-') {
            return Err(StartError::HostLikeOption(target));
        }
        let mut words = [&self.agent[..], &self.settings.agent_arguments].concat();
        if self.is_ssh() {
            // Of -x and -X the last counts, and of equal -o the first: the user's, both times.
            words.insert(1, "-x".into());
            // With three unanswered, ssh ends a link that runs through it.
            let interval = self.give_up_after.as_secs().div_ceil(3).clamp(1, 86_400);
            words.push(format!("-oServerAliveInterval={interval}"));
            // Where a firewall drops logins between workers, the head takes over that soon.
            words.extend((!self.on_head).then(|| "-oConnectTimeout=5".into()));
        }
        if let Some(port) = host.port {
            words.extend(["-p".into(), port.to_string()]);
        }
        words.push(target);
        let words = words.into_iter().map(OsString::from);
        Ok(words.chain([self.script(source).line()]).collect())
    }

    pub fn srun(&self, count: usize, node_list: &str, source: Source) -> Vec<OsString> {
        let mut words = self.agent.clone();
        words.push(format!("--nodes={count}"));
        words.push(format!("--ntasks={count}"));
        words.push(format!("--nodelist={node_list}"));
        words.extend(SRUN_OPTIONS.map(String::from));
        if source == Source::Installed {
            words.push("--input=none".into());
        }
        words.extend_from_slice(&self.settings.agent_arguments);
        let words = words.into_iter().map(OsString::from);
        words
            .chain(self.script(source).for_task().words())
            .collect()
    }

    fn script(&self, source: Source) -> Script {
        match source {
            Source::Installed => Script::installed(&self.settings, &self.program, &self.arguments),
            Source::Sent(size) => Script::sent(size, &self.arguments),
        }
    }
}

/// As the user could type it.
pub fn display(words: &[OsString]) -> String {
    script::join(words).to_string_lossy().into_owned()
}

fn choose_agent(
    settings: &StartSettings,
    is_runnable: impl Fn(&str) -> bool,
) -> Result<Vec<String>, StartError> {
    let mut agents = settings.agents.clone();
    agents.retain(|words| !words.is_empty());
    if agents.is_empty() {
        agents = usual_agents(settings.mechanism);
    }
    let agent = agents.iter().find(|words| is_runnable(&words[0])).cloned();
    agent.ok_or_else(|| StartError::NoAgent(agents.iter().map(|words| words[0].clone()).collect()))
}

fn usual_agents(mechanism: Mechanism) -> Vec<Vec<String>> {
    let qrsh = |program: &str| {
        [program, "-inherit", "-nostdin", "-V"]
            .map(String::from)
            .into()
    };
    match mechanism {
        Mechanism::Ssh | Mechanism::Manual => vec![vec!["ssh".into()], vec!["rsh".into()]],
        Mechanism::Srun => vec![vec!["srun".into()]],
        Mechanism::Blaunch => vec![vec!["blaunch".into()]],
        Mechanism::Qrsh => match (std::env::var("SGE_ROOT"), std::env::var("ARC")) {
            (Ok(root), Ok(arc)) => vec![qrsh(&format!("{root}/bin/{arc}/qrsh")), qrsh("qrsh")],
            _ => vec![qrsh("qrsh")],
        },
    }
}

fn is_runnable(program: &str) -> bool {
    let is_program = |path: &Path| path.is_file() && access(path, AccessFlags::X_OK).is_ok();
    if program.contains('/') {
        return is_program(Path::new(program));
    }
    let path = std::env::var_os("PATH").unwrap_or_else(|| "/bin:/usr/bin".into());
    std::env::split_paths(&path).any(|directory| is_program(&directory.join(program)))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn commands(agent: &[&str]) -> Commands {
        Commands {
            settings: StartSettings::default(),
            agent: agent.iter().map(ToString::to_string).collect(),
            program: "/bin/rankrun".into(),
            arguments: "--daemon b t".into(),
            give_up_after: Duration::from_secs(30),
            on_head: true,
        }
    }

    fn host(name: &str) -> Host {
        Host {
            name: name.into(),
            ..Host::default()
        }
    }

    #[test]
    fn a_stand_in_gets_the_host_first_and_then_one_command() {
        let words = commands(&["/kubexec.sh"]).login(&host("a"), Source::Installed);
        let words = words.unwrap();
        assert_eq!(words[..2], ["/kubexec.sh", "a"]);
        assert_eq!(words.len(), 3);
    }

    #[test]
    fn ssh_gets_the_user_and_port_and_the_users_options_win() {
        let host = Host {
            user: Some("me".into()),
            port: Some(2222),
            ..host("a")
        };
        let words = commands(&["/bin/ssh", "-X"]).login(&host, Source::Installed);
        let expected = "/bin/ssh -x -X -oServerAliveInterval=10 -p 2222 me@a '[ -x /bin/rankrun ]";
        assert!(display(&words.unwrap()).starts_with(expected));
    }

    #[test]
    fn a_host_never_becomes_an_option() {
        let words = commands(&["ssh"]).login(&host("-oProxyCommand=x"), Source::Installed);
        assert!(words.is_err());
    }

    #[test]
    fn the_first_agent_that_exists_is_used() {
        let settings = StartSettings {
            agents: vec![vec!["gone".into()], vec!["rsh".into(), "-n".into()]],
            ..StartSettings::default()
        };
        let agent = choose_agent(&settings, |program| program == "rsh");
        assert_eq!(agent.unwrap(), ["rsh", "-n"]);
        let none = choose_agent(&settings, |_| false);
        assert_eq!(
            none.unwrap_err().to_string(),
            "found no program gone or rsh"
        );
    }
}
