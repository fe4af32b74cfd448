//! Whether the hosts can connect to each other by TCP, as their ranks will.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::io::{self, Read, Write};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, TcpStream};
use std::time::Duration;

use client::{AppSpec, Cause, JobSpec};
use daemon::Head;
use serde::{Deserialize, Serialize};

use super::super::error::Error;
use super::super::parallel;
use super::findings::{Finding, Level};
use super::task::{Task, TaskJob};
use crate::report::{Report, cause, words};

/// Up to so many hosts, every pair is tried.
const MOST_FOR_ALL_PAIRS: usize = 32;
const MOST_ADDRESSES: usize = 16;
const AT_ONCE: usize = 64;
/// A kernel answers at once, however busy its node. The greeting is up to a process.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(4);
const GREETING_TIMEOUT: Duration = Duration::from_secs(20);

#[derive(Clone, Serialize, Deserialize)]
pub struct Listener {
    addresses: Vec<SocketAddr>,
    /// An address such as Docker's is on every host, and leads a caller back to its own.
    greeting: [u8; 8],
}

pub fn listen(announce: impl Fn(&Listener) -> Result<(), Error>) -> Result<(), Error> {
    let anywhere = [
        IpAddr::from(Ipv6Addr::UNSPECIFIED),
        Ipv4Addr::UNSPECIFIED.into(),
    ];
    let socket = TcpListener::bind(&anywhere.map(|ip| SocketAddr::new(ip, 0))[..]);
    let socket = socket.map_err(Error::system("listen"))?;
    let port = socket.local_addr().map_err(Error::system("listen"))?.port();
    let addresses = daemon::local_addresses().iter().filter(|ip| match ip {
        IpAddr::V6(ip) if ip.is_unicast_link_local() => false,
        ip => !ip.is_loopback(),
    });
    let addresses = addresses.take(MOST_ADDRESSES);
    let greeting = RandomState::new().hash_one(port).to_le_bytes();
    announce(&Listener {
        addresses: addresses.map(|&ip| SocketAddr::new(ip, port)).collect(),
        greeting,
    })?;
    for mut caller in socket.incoming().flatten() {
        // The caller says what it misses.
        let _ = caller.write_all(&greeting);
    }
    Ok(())
}

/// For each, `None` if one of its addresses leads to it, or else what happened at all of them.
pub fn connect(listeners: &[Listener]) -> Vec<Option<String>> {
    parallel::map(listeners, AT_ONCE, |listener| {
        let failures = parallel::map(&listener.addresses, AT_ONCE, |address| {
            let error = greet(address, listener.greeting).err()?;
            Some(format!("{}: {error}", address.ip()))
        });
        let failures: Vec<_> = failures.into_iter().collect::<Option<_>>()?;
        Some(match failures.is_empty() {
            true => "it has no address but loopback".into(),
            false => failures.join("; "),
        })
    })
}

fn greet(address: &SocketAddr, expected: [u8; 8]) -> io::Result<()> {
    let mut stream = TcpStream::connect_timeout(address, CONNECT_TIMEOUT)?;
    stream.set_read_timeout(Some(GREETING_TIMEOUT))?;
    let mut greeting = [0; 8];
    stream.read_exact(&mut greeting)?;
    match greeting == expected {
        true => Ok(()),
        false => Err(io::Error::other("another host answers there")),
    }
}

/// Those that `host` connects to. Among many, they are 1, 2, 4 and so on places ahead.
fn peers(host: usize, count: usize) -> impl Iterator<Item = usize> {
    let steps =
        (1..count).filter(move |step| count <= MOST_FOR_ALL_PAIRS || step.is_power_of_two());
    steps.map(move |step| (host + step) % count)
}

/// `hosts` have their indexes in the run. A broken link is of that `level`.
pub fn check(head: &Head, hosts: &[(usize, &str)], level: Level) -> Vec<Finding> {
    if hosts.len() < 2 {
        return Vec::new();
    }
    match try_all(head, hosts) {
        Ok(links) => judge(&links, level),
        Err(why) => {
            let report = Report::warning("the links between the hosts could not be tried");
            let report = report.detail(cause::report(&why, None, None).headline());
            vec![Finding::general(report)]
        }
    }
}

struct Link<'a> {
    from: &'a str,
    to: &'a str,
    failure: Option<String>,
}

fn try_all<'a>(head: &Head, hosts: &[(usize, &'a str)]) -> Result<Vec<Link<'a>>, Cause> {
    let submit = |task: &dyn Fn(usize) -> Task| {
        let places = hosts.iter().enumerate();
        let apps = places.map(|(place, host)| task(place).app(host.0, &[], &AppSpec::default()));
        TaskJob::submit(head.connect(), apps.collect(), &JobSpec::default())
    };
    let mut listening = submit(&|_| Task::Listen);
    let listeners: Vec<Listener> = listening.answers()?;
    let peers = |place| peers(place, hosts.len());
    let connect = |place| Task::Connect(peers(place).map(|it| listeners[it].clone()).collect());
    let failures: Vec<Vec<Option<String>>> = submit(&connect).answers()?;
    let links = failures
        .into_iter()
        .enumerate()
        .flat_map(|(from, failures)| {
            peers(from).zip(failures).map(move |(to, failure)| Link {
                from: hosts[from].1,
                to: hosts[to].1,
                failure,
            })
        });
    Ok(links.collect())
}

/// A broken link is laid at the end that has more of them.
fn judge(links: &[Link], level: Level) -> Vec<Finding> {
    let broken = Vec::from_iter(links.iter().filter(|link| link.failure.is_some()));
    let mut counts = HashMap::<_, usize>::new();
    for host in broken.iter().flat_map(|link| [link.from, link.to]) {
        *counts.entry(host).or_default() += 1;
    }
    let is_outgoing = |link: &Link| counts[link.from] > counts[link.to];
    let groups = words::grouped(&broken, |link| match is_outgoing(link) {
        true => (link.from, true),
        false => (link.to, false),
    });
    let findings = groups.into_iter().map(|alike| {
        let first = alike[0];
        let from = words::hosts(alike.iter().map(|link| link.from));
        let to = words::hosts(alike.iter().map(|link| link.to));
        let host = if is_outgoing(first) {
            first.from
        } else {
            first.to
        };
        let report = level.report(format!("{from} cannot connect to {to} by TCP"));
        let advice = format!("look at the firewall and routes of {host}; ranks listen on any port");
        Finding {
            hosts: vec![host.into()],
            level,
            report: report.details(first.failure.clone()).advice(advice),
        }
    });
    let (good, all) = (links.len() - broken.len(), links.len());
    let summary = Report::note(format!("{good} of {all} links between the hosts work"));
    findings.chain([Finding::general(summary)]).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn many_hosts_try_few_links_each() {
        assert_eq!(Vec::from_iter(peers(1, 4)), [2, 3, 0]);
        assert_eq!(Vec::from_iter(peers(30, 33)), [31, 32, 1, 5, 13, 29]);
    }
}
