//! Runs commands in turn, round after round, so that a noisy moment costs them all alike. Prints a
//! line for each: its median time in seconds, and how many of its runs failed or hung.

use std::error::Error;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use clap::Parser;
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;

#[derive(Parser)]
struct Arguments {
    /// Stop after the round in which this many seconds have passed, but not before three rounds
    #[arg(long, default_value_t = 4)]
    seconds: u64,
    /// A run that takes longer is killed, and counts as failed
    #[arg(long, default_value_t = 120)]
    limit: u64,
    /// Words as in a shell, which may begin with NAME=VALUE. No shell runs
    commands: Vec<String>,
}

const FEWEST_ROUNDS: usize = 3;
const MOST_ROUNDS: usize = 301;

fn command(line: &str) -> Result<Command, Box<dyn Error>> {
    let words = shlex::split(line).ok_or(format!("unclosed quote in: {line}"))?;
    let variables = Vec::from_iter(words.iter().map_while(|word| word.split_once('=')));
    let (program, arguments) = words[variables.len()..]
        .split_first()
        .ok_or(format!("no program in: {line}"))?;
    let mut command = Command::new(program);
    command.args(arguments).envs(variables).process_group(0);
    command.stdin(Stdio::null());
    command.stdout(Stdio::null()).stderr(Stdio::null());
    Ok(command)
}

/// `None` if it failed.
fn time(command: &mut Command, limit: Duration) -> Result<Option<Duration>, Box<dyn Error>> {
    let (tell, told) = mpsc::channel();
    let watchdog = thread::spawn(move || {
        if let (Ok(pid), Err(mpsc::RecvTimeoutError::Timeout)) =
            (told.recv(), told.recv_timeout(limit))
        {
            let _ = killpg(pid, Signal::SIGKILL);
        }
    });
    let start = Instant::now();
    let mut child = command.spawn()?;
    tell.send(Pid::from_raw(child.id().try_into()?))?;
    let status = child.wait()?;
    let took = start.elapsed();
    drop(tell);
    let _ = watchdog.join();
    Ok(status.success().then_some(took))
}

fn main() -> Result<(), Box<dyn Error>> {
    let arguments = Arguments::parse();
    let lines = arguments.commands.iter();
    let mut commands: Vec<_> = lines.map(|line| command(line)).collect::<Result<_, _>>()?;
    let mut times = vec![Vec::new(); commands.len()];
    let mut order = Vec::from_iter(0..commands.len());
    let (start, mut rounds) = (Instant::now(), 0);
    while rounds < FEWEST_ROUNDS
        || rounds < MOST_ROUNDS && start.elapsed().as_secs() < arguments.seconds
    {
        // A command leaves the kernel work and warm caches, so none may always follow the same.
        fastrand::shuffle(&mut order);
        for &index in &order {
            let limit = Duration::from_secs(arguments.limit);
            times[index].extend(time(&mut commands[index], limit)?);
        }
        rounds += 1;
    }
    for mut times in times {
        times.sort();
        let median = times.get(times.len() / 2).map(Duration::as_secs_f64);
        println!("{} {}", median.unwrap_or(0.0), rounds - times.len());
    }
    Ok(())
}
