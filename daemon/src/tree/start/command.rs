//! The local commands that start daemons: ssh and its like, and those of schedulers.

use std::ffi::OsString;
use std::path::Path;
use std::time::Duration;

use nix::unistd::{AccessFlags, access};
use placement::Host;
use state_machine::{Ending, NodeId, STARTED_BY_SCHEDULER};
use tokio::process::Command;
use tokio::sync::OnceCell;

use super::pending::{PendingDaemon, StartError};
use super::script::{self, Script};
use super::srun;
use crate::os::blocking::BlockingTask;
use crate::tree::arguments::{MISSING, OWN_EXECUTABLE};
use crate::tree::context::Context;
use crate::{Mechanism, StartSettings, cache};

const PALS_OPTIONS: [&str; 7] = [
    "--ppn",
    "1",
    "--cpu-bind",
    "none",
    "--envall",
    "--no-transfer",
    // The end of one daemon is not the end of the others.
    "--no-abort-on-failure",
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
    shared: OnceCell<()>,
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
            shared: OnceCell::new(),
        })
    }

    /// Whether a program can be sent on the command's stdin. qrsh stalls on that much.
    fn can_send(&self) -> bool {
        use Mechanism::*;
        !matches!(self.settings.mechanism, Qrsh | Tmrsh | Pals)
    }

    fn lacks_program(&self, ending: Ending) -> bool {
        const NOT_EXECUTABLE: u8 = 126;
        matches!(ending, Ending::Exited(MISSING | NOT_EXECUTABLE))
            && self.settings.launch_agent.is_none()
    }

    /// What to try next, when a command ended like this before its daemon announced itself.
    pub fn after(&self, source: Source, ending: Ending) -> Option<Source> {
        if !self.lacks_program(ending) || source != Source::Installed || !self.can_send() {
            return None;
        }
        Some(Source::Sent(std::fs::metadata(OWN_EXECUTABLE).ok()?.len()))
    }

    /// Where rankrun cannot be sent, hosts may find it in a home that they share. It goes there
    /// beforehand, since Grid Engine may have no slot for a second try.
    pub async fn share_program(&self) {
        if !self.can_send() && self.settings.launch_agent.is_none() {
            let store = async || drop(BlockingTask::start(cache::store).outcome().await);
            self.shared.get_or_init(store).await;
        }
    }

    pub fn advise(&self, daemon: &PendingDaemon, ending: Ending) {
        let (host, program) = (&daemon.host.name, self.program.display());
        if self.lacks_program(ending) && !self.can_send() {
            daemon.advise(&format!(
                "install this build as {program} on {host}, or name it with --prefix; \
                 it cannot be sent, and {host} does not find the copy in ~/{}",
                cache::CACHE
            ));
        } else if self.settings.mechanism == Mechanism::Tmrsh {
            daemon.advise(&format!(
                "read the job's error file, where PBS puts the daemon's words; \
                 {host} must share the home, or else needs --launcher ssh"
            ));
        }
    }

    pub fn command(&self, words: &[OsString]) -> Command {
        let mut command = Command::new(&words[0]);
        command.args(&words[1..]);
        // The others pass the environment on.
        if !matches!(self.settings.mechanism, Mechanism::Ssh | Mechanism::Tmrsh) {
            command.env(STARTED_BY_SCHEDULER, "1");
        }
        if self.settings.mechanism == Mechanism::Srun {
            srun::set_variables(&self.settings, &mut command);
        }
        command
    }

    pub fn is_ssh(&self) -> bool {
        Path::new(&self.agent[0]).ends_with("ssh")
    }

    /// Flux's rank, or the component of a heterogeneous Slurm job.
    pub fn number_of(&self, host: &Host) -> Option<u32> {
        self.settings.host_numbers.get(&host.name).copied()
    }

    /// The agent with the user's arguments and the host, as the user would log in.
    pub fn target(&self, host: &Host) -> Result<Vec<OsString>, StartError> {
        let mut words = [&self.agent[..], &self.settings.agent_arguments].concat();
        if self.settings.mechanism == Mechanism::FluxExec {
            let rank = self.number_of(host).ok_or(StartError::NotInFlux)?;
            words.push(format!("--rank={rank}"));
            return Ok(words.into_iter().map(OsString::from).collect());
        }
        let target = match &host.user {
            Some(user) => format!("{user}@{}", host.name),
            None => host.name.clone(),
        };
        if target.starts_with('-') {
            return Err(StartError::HostLikeOption(target));
        }
        if let Some(port) = host.port {
            words.extend(["-p".into(), port.to_string()]);
        }
        words.push(target);
        Ok(words.into_iter().map(OsString::from).collect())
    }

    pub fn login(&self, host: &Host, source: Source) -> Result<Vec<OsString>, StartError> {
        let mut words = self.target(host)?;
        if self.is_ssh() {
            // With three unanswered, ssh ends a link that runs through it.
            let interval = self.give_up_after.as_secs().div_ceil(3).clamp(1, 86_400);
            let mut own = vec![format!("-oServerAliveInterval={interval}").into()];
            // Where a firewall drops logins between workers, the head takes over that soon.
            own.extend((!self.on_head).then(|| "-oConnectTimeout=5".into()));
            // Of -x and -X the last counts, and of equal -o the first: the user's, both times.
            let after_users = self.agent.len() + self.settings.agent_arguments.len();
            words.splice(after_users..after_users, own);
            words.insert(1, "-x".into());
        }
        let script = self.script(source);
        match self.settings.mechanism {
            Mechanism::FluxExec => words.extend(script.words()),
            Mechanism::Qrsh => words.push(script.for_qrsh().line()),
            _ => words.push(script.line()),
        }
        Ok(words)
    }

    /// Starts daemons that call back. No shell reads these words.
    pub fn for_callers(&self, hosts: &[&str], arguments: &str) -> Vec<OsString> {
        let mut words = [&self.agent[..], &self.settings.agent_arguments].concat();
        if self.settings.mechanism == Mechanism::Pals {
            words.extend(PALS_OPTIONS.map(String::from));
            words.extend(["-n".into(), hosts.len().to_string(), "--hosts".into()]);
        }
        words.push(hosts.join(","));
        let script = Script::installed(&self.settings, &self.program, arguments);
        let words = words.into_iter().map(OsString::from);
        words.chain(script.words()).collect()
    }

    /// For `count` hosts, of which `first` is one.
    pub fn srun(&self, first: &Host, count: usize, hosts: &str, source: Source) -> Vec<OsString> {
        let mut words = self.agent.clone();
        if source == Source::Installed {
            words.push("--input=none".into());
        }
        words.extend(srun::options(
            &self.settings,
            hosts,
            count,
            self.number_of(first),
        ));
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
    let qrsh = |program: &str| [program, "-inherit", "-V"].map(String::from).into();
    match mechanism {
        Mechanism::Ssh | Mechanism::Manual => vec![vec!["ssh".into()], vec!["rsh".into()]],
        Mechanism::Srun => vec![vec!["srun".into()]],
        Mechanism::Blaunch => vec![vec!["blaunch".into()]],
        Mechanism::Tmrsh => vec![vec!["pbs_tmrsh".into()]],
        // On `PATH`, `mpiexec` may be rankrun.
        Mechanism::Pals => vec![vec!["/opt/cray/pe/pals/default/bin/mpiexec".into()]],
        Mechanism::FluxExec => {
            let job = std::env::var("FLUX_JOB_ID").map(|job| format!("--jobid={job}"));
            vec![Vec::from_iter(
                ["flux".into(), "exec".into()].into_iter().chain(job),
            )]
        }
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
            shared: OnceCell::new(),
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
