//! Why a job ended: where, of what, and what to try.

use crate::{
    Cause, CoreFile, DaemonFailure, DaemonFault, Ending, Fault, JobId, RankFailure, Signal,
    StartError, StartStep,
};
use nix::errno::Errno;
use nix::sys::signal::Signal as Named;

use super::{Report, words};

/// Begins the line of a failed daemon's stderr in which its starter says what to try.
pub const ADVICE: &str = "rankrun: try ";

/// The report on `job`. `own` is the job that the user submitted.
pub fn report(cause: &Cause, job: Option<JobId>, own: Option<JobId>) -> Report {
    let the_job = match job {
        Some(job) if Some(job) != own => format!("job {job}"),
        _ => "the job".to_owned(),
    };
    match cause {
        Cause::Ranks(failures) => ranks(failures, own),
        Cause::Refused(why) => Report::error(why),
        Cause::Daemon(failure) => daemon(failure),
        Cause::Unprepared { host, why } => {
            Report::error(format!("the program never started on {host}: {why}")).advice(format!(
                "check the space and permissions on {host}, or choose another --tmpdir"
            ))
        }
        Cause::NodeLost { host, why } if lacks_scratch_space(why) => {
            let (host, why) = (host.clone(), why.clone());
            report(&Cause::Unprepared { host, why }, job, own)
        }
        Cause::NodeLost { host, why } => Report::error(format!(
            "{the_job} was ended, because {host} was lost: {why}"
        ))
        .advice(format!(
            "check that {host} is up, and its kernel log; --debug-daemons shows its daemon's log"
        )),
        Cause::Timeout(limit) => Report::error(format!(
            "{the_job} was ended at its time limit of {}",
            words::duration(*limit)
        )),
        Cause::Hung(quiet) => Report::error(format!(
            "{the_job} was ended, because it made no progress for {}",
            words::duration(*quiet)
        )),
        Cause::Interrupted(signal) => {
            Report::note(format!("{the_job} was ended on {}", words::signal(*signal)))
        }
        Cause::Scheduler(signal) => Report::error(format!(
            "the scheduler ended {the_job} with {}",
            words::signal(*signal)
        ))
        .advice(
            "its accounting, such as sacct, says why: the time limit, preemption or a cancellation",
        ),
        Cause::Client { why, .. } => Report::error(why),
        Cause::ClientGone => {
            Report::error(format!("{the_job} was ended, because its client went away"))
        }
        Cause::Killed => Report::error(format!("{the_job} was ended by `rankrun dvm kill`")),
        Cause::Shutdown => {
            Report::error(format!("{the_job} was ended, because the DVM was stopped"))
        }
        Cause::Relative(relative) => {
            Report::note(format!("{the_job} was ended along with job {relative}"))
        }
    }
}

/// A daemon that finds no place for its files gives up, which the head knows only as a lost node.
pub fn lacks_scratch_space(why: &str) -> bool {
    why.starts_with("cannot make a scratch directory")
}

/// Whether the ranks chose this ending, and so have had their say.
pub fn is_deliberate(cause: &Cause) -> bool {
    let chosen = |it: &RankFailure| matches!(it.fault, Fault::Exited(_) | Fault::Aborted { .. });
    match cause {
        Cause::Ranks(failures) => failures.iter().all(chosen),
        Cause::Interrupted(_) | Cause::Relative(_) => true,
        _ => false,
    }
}

pub fn head_lost(run: &str) -> Report {
    Report::error(format!("lost the connection to the head of {run}"))
        .detail("The head was killed or has failed. Its daemons end the ranks by themselves.")
}

/// The first failure leads, with those equal to it. Other kinds get a line each.
pub fn ranks(failures: &[RankFailure], own: Option<JobId>) -> Report {
    let groups = words::grouped(failures, |it| (it.proc.job, &it.program, what(it)));
    let mut groups = groups.iter();
    let Some(leading) = groups.next() else {
        return Report::error("a rank failed");
    };
    let first = leading[0];
    let mut report = Report::error(sentence(leading, own));
    if leading.len() > 1 && first.pid != 0 {
        let (rank, host, pid) = (first.proc.rank, &first.host, first.pid);
        report = report.detail(format!("the first was rank {rank} on {host} (pid {pid})"));
    }
    if let Fault::Aborted { message, .. } = &first.fault
        && !matches!(message.trim(), "" | "N/A")
    {
        report = report.detail(format!("it said: {}", message.trim()));
    }
    report = report.details(first.core.as_ref().map(|core| core_file(core, first)));
    let others = groups.by_ref().take(5);
    report = report.details(others.map(|group| format!("also, {}", sentence(group, own))));
    let more: usize = groups.map(Vec::len).sum();
    report = report.details((more > 0).then(|| format!("and {more} more failed otherwise")));
    match advice(first) {
        Some(advice) => report.advice(advice),
        None => report,
    }
}

/// As in `rank 3 on node1 (pid 4711, ./solver) exited with status 2`.
pub fn sentence(equal: &[&RankFailure], own: Option<JobId>) -> String {
    let first = equal[0];
    let ranks = words::ranks(equal.iter().map(|it| it.proc.rank));
    let job = words::of_job(first.proc.job, own);
    let mut by_rank = equal.to_vec();
    by_rank.sort_by_key(|it| it.proc.rank);
    let hosts = words::hosts(by_rank.iter().map(|it| it.host.as_str()));
    let process = match (equal.len(), first.pid) {
        (_, 0) => String::new(),
        (1, pid) => format!(" (pid {pid}, {})", first.program),
        _ => format!(" ({})", first.program),
    };
    format!("{ranks}{job} on {hosts}{process} {}", what(first))
}

fn core_file(core: &CoreFile, RankFailure { host, pid, .. }: &RankFailure) -> String {
    match core {
        CoreFile::Found(path) => format!("its core is {path} on {host}"),
        CoreFile::Named(name) if name.starts_with('/') => format!("its core is {name} on {host}"),
        CoreFile::Named(name) => {
            format!("its core is named {name}, in its last working directory on {host}")
        }
        CoreFile::Collector(program) if program.contains("systemd") => {
            format!("systemd has its core: `coredumpctl debug {pid}` on {host} opens it")
        }
        CoreFile::Collector(program) if program.contains("apport") => {
            format!("apport has its core, in /var/lib/apport/coredump or /var/crash on {host}")
        }
        CoreFile::Collector(program) => format!("{host} has passed its core to {program}"),
    }
}

fn what(failure: &RankFailure) -> String {
    match &failure.fault {
        Fault::NotStarted(error) => {
            let action = match error.step {
                StartStep::Create => "create a process for",
                StartStep::EnterDirectory => "enter the directory",
                StartStep::Bind => "bind to cpus",
                StartStep::Execute => "execute",
                StartStep::RunInterpreter => &format!("run {}'s interpreter", failure.program),
            };
            let reason = Errno::from_raw(error.errno).desc();
            let subject = error.subject.replace('\r', "\\r");
            format!("never started: cannot {action} {subject}: {reason}")
        }
        Fault::Exited(status) => words::ending(Ending::Exited(*status)),
        &Fault::Signaled {
            signal,
            core_dumped,
            out_of_memory,
        } => words::ending(Ending::Signaled {
            signal,
            core_dumped,
            out_of_memory,
        }),
        Fault::Aborted { code, .. } => format!("called MPI_Abort with code {code}"),
        Fault::NotFinalized => "exited without calling MPI_Finalize".to_owned(),
        Fault::NotInitialized => {
            "exited without calling MPI_Init, where other ranks wait".to_owned()
        }
        Fault::OtherMpi(other) => {
            format!("uses MPICH or a relative of it, but rank {other} uses Open MPI")
        }
        Fault::Refused(why) => format!("could not be served: {why}"),
    }
}

fn advice(failure: &RankFailure) -> Option<String> {
    let host = &failure.host;
    Some(match &failure.fault {
        Fault::NotStarted(error) => return start_advice(error, host),
        Fault::Exited(127) => {
            format!("127 often means that a command or shared library is missing on {host}")
        }
        Fault::Aborted { message, .. } if message == crate::SOCKET_CLOSED => {
            format!("{host} lost a peer that was not seen to end; check the network")
        }
        Fault::Exited(_) | Fault::Aborted { .. } => {
            "look for the rank's own message above; --tag-output shows who wrote each line".into()
        }
        Fault::Signaled {
            out_of_memory: true,
            ..
        } => "put fewer ranks on each node (-N), or ask the scheduler for more memory".into(),
        &Fault::Signaled {
            signal,
            core_dumped,
            ..
        } => return signal_advice(signal, core_dumped, host),
        Fault::NotFinalized => {
            "call MPI_Finalize on every path, or pass --mca orte_allowed_exit_without_sync 1".into()
        }
        Fault::NotInitialized => "make every rank call MPI_Init, or none".into(),
        Fault::OtherMpi(_) => {
            "build all programs of a job with one MPI; ldd shows which each has".into()
        }
        Fault::Refused(_) => return None,
    })
}

fn start_advice(error: &StartError, host: &str) -> Option<String> {
    let subject = &error.subject;
    Some(match (error.step, Errno::from_raw(error.errno)) {
        (StartStep::RunInterpreter, _) if subject.ends_with('\r') => {
            "dos2unix on the script, which has Windows line ends (CRLF)".into()
        }
        (StartStep::RunInterpreter, _) => {
            format!("install {subject} on {host}, or correct the script's #! line")
        }
        (StartStep::Execute, Errno::ENOENT) if is_assignment(subject) => {
            format!("-x {subject}; only a shell takes a word before the program for a variable")
        }
        (StartStep::Execute, Errno::ENOENT) if subject == "help" => "--help".into(),
        (StartStep::Execute, Errno::EACCES | Errno::ENOEXEC) if subject.ends_with(".py") => {
            format!("python3 {subject} as the program, or give it a #! line and chmod +x")
        }
        (StartStep::Execute, Errno::ENOENT) if subject.contains('/') => format!(
            "check that the file, and any interpreter it names, exists on {host}; --preload-binary sends it there"
        ),
        (StartStep::Execute, Errno::ENOENT) => {
            format!("check the spelling and the PATH on {host}, or give the full path")
        }
        (StartStep::Execute, Errno::EACCES) => {
            format!("check that {subject} is a file that you may execute (chmod +x)")
        }
        (StartStep::Execute, Errno::ENOEXEC) => {
            format!("build it for {host}'s processor, or start a script with a #! line")
        }
        (StartStep::Execute, _) => return None,
        (StartStep::EnterDirectory, _) => format!(
            "run from a directory that {host} has, name one with --wdir, or send the files with --preload-binary and --preload-files"
        ),
        (StartStep::Bind, _) => "--bind-to none".into(),
        (StartStep::Create, _) => {
            format!("run fewer ranks on {host}, or raise its limits (ulimit -n, ulimit -u)")
        }
    })
}

fn is_assignment(word: &str) -> bool {
    let is_plain = |character: char| character.is_ascii_alphanumeric() || character == '_';
    (word.split_once('=')).is_some_and(|(name, _)| !name.is_empty() && name.chars().all(is_plain))
}

fn signal_advice(Signal(number): Signal, core_dumped: bool, host: &str) -> Option<String> {
    Some(match Named::try_from(number).ok()? {
        Named::SIGSEGV | Named::SIGFPE | Named::SIGABRT if core_dumped => {
            "open the core in gdb, together with the program".into()
        }
        Named::SIGSEGV | Named::SIGFPE | Named::SIGABRT => {
            "allow core files (ulimit -c unlimited) and open the rank's in gdb".into()
        }
        Named::SIGBUS => format!("check that /dev/shm on {host} is not full"),
        Named::SIGILL => format!("build the program for {host}'s processor"),
        Named::SIGKILL => {
            format!(
                "look in the kernel's and the scheduler's log on {host} for a memory or time limit"
            )
        }
        Named::SIGXCPU | Named::SIGXFSZ => {
            format!("raise the limits on {host} (ulimit -t, ulimit -f)")
        }
        _ => return None,
    })
}

fn daemon(failure: &DaemonFailure) -> Report {
    let DaemonFailure { host, from, .. } = failure;
    let agent = failure.command.split_whitespace().next().unwrap_or("it");
    let agent = agent.rsplit('/').next().unwrap_or(agent);
    let headline = match &failure.fault {
        DaemonFault::NotRun(why) => format!("cannot start a daemon on {host}: {why}"),
        DaemonFault::Ended(ending) => format!(
            "cannot start a daemon on {host}: {agent} {} before the daemon reported",
            words::ending(*ending)
        ),
        DaemonFault::Silent(waited) => {
            format!(
                "no daemon reported from {host} within {}",
                words::duration(*waited)
            )
        }
        DaemonFault::Unreachable(tried) => {
            format!("the daemon on {host} runs, but {from} cannot reach it: {tried}")
        }
    };
    let command = (!failure.command.is_empty())
        .then(|| format!("command on {from}: {}", shortened(&failure.command)));
    let said = (failure.stderr.iter()).filter(|line| !line.starts_with(ADVICE));
    let advice = (failure.stderr.last()).and_then(|line| line.strip_prefix(ADVICE));
    Report::error(headline)
        .details(command)
        .details(said.map(|line| format!("it said: {line}")))
        .advice(advice.map_or_else(|| daemon_advice(failure, agent), str::to_owned))
}

/// The script that finds or installs the daemon on the other side would fill the screen.
fn shortened(command: &str) -> String {
    match command.char_indices().nth(200) {
        Some((at, _)) => format!("{} ...", &command[..at]),
        None => command.to_owned(),
    }
}

fn daemon_advice(failure: &DaemonFailure, agent: &str) -> String {
    let DaemonFailure { host, from, .. } = failure;
    let said = |text: &str| failure.stderr.iter().any(|line| line.contains(text));
    let probe = match agent {
        "srun" => format!("srun -N 1 -w {host} true"),
        "qrsh" => format!("qrsh -inherit {host} true"),
        "flux" => "flux exec hostname".into(),
        "mpiexec" => format!("mpiexec -n 1 --hosts {host} true"),
        _ => format!("{agent} {host} true"),
    };
    match failure.fault {
        DaemonFault::NotRun(_) => {
            format!("install {agent} on {from}, or name another program with --mca plm_rsh_agent")
        }
        DaemonFault::Unreachable(_) => "choose a network with --mca oob_tcp_if_include, or ports \
            that the firewall allows with --mca oob_tcp_dynamic_ipv4_ports"
            .into(),
        _ if failure.command.is_empty() => {
            format!("run the daemon's command on {host}, and read its stderr")
        }
        _ if said("Could not resolve") => {
            format!("check the spelling of {host}, and that {from} can look it up")
        }
        _ if said("Host key verification failed") => {
            format!("`{probe}` on {from}, and check the host's key")
        }
        _ if said("Permission denied (") => {
            format!(
                "set up a key (ssh-copy-id {host}), so that `{probe}` on {from} needs no password"
            )
        }
        _ if said("Connection refused") => {
            format!("start sshd on {host}, or name its port with --mca plm_rsh_args '-p PORT'")
        }
        _ if said("No route to host") || said("Connection timed out") => {
            format!("check that {host} is up, and that no firewall stands between it and {from}")
        }
        DaemonFault::Silent(_) => {
            format!("`{probe}` on {from}, to see where it waits; --launch-timeout allows more time")
        }
        _ => format!("`{probe}` on {from}, or `rankrun doctor -H {host}`"),
    }
}
