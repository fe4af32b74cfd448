//! `dvm drain`, `dvm resume`, `dvm add` and `dvm remove`.

use super::health::Health;
use crate::head::context::{Context, Owner};
use crate::head::daemons::Daemons;
use crate::head::pool::{Admission, Pool};
use crate::{Cause, HostChange, NodeId, Notice};

/// Clients that wait for these hosts to be gone.
#[derive(Default)]
pub struct Removals(Vec<(Owner, Vec<usize>)>);

impl Removals {
    /// Nothing is changed unless all the hosts are known.
    pub fn change(
        &mut self,
        client: Owner,
        change: HostChange,
        names: &[String],
        pool: &mut Pool,
        health: &mut Health,
        cx: &mut Context,
    ) -> Result<(), Cause> {
        let find = |name: &String| {
            let host = pool.index_of(name).filter(|&host| !pool.is_removed(host));
            let why = match host {
                None => "is not a host of this DVM",
                Some(host) if change == HostChange::Remove => return Ok(host),
                Some(host) if pool.is_lost(host) => {
                    "was lost; `rankrun dvm add` starts a new daemon there"
                }
                Some(host) if pool.admission(host) == Admission::Leaving => "is being removed",
                Some(host) if pool.admission(host) == Admission::Joining => "is being added",
                Some(host) => return Ok(host),
            };
            Err(Cause::Refused(format!("{name} {why}")))
        };
        let hosts = names.iter().map(find).collect::<Result<Vec<_>, _>>()?;
        for &host in &hosts {
            health.forget(host, cx);
            let admission = match change {
                HostChange::Resume => Admission::Open,
                HostChange::Drain => Admission::Drained,
                HostChange::Remove => Admission::Leaving,
            };
            pool.set_admission(host, admission);
        }
        match change {
            HostChange::Remove => self.0.push((client, hosts)),
            _ => cx.notify(client, Notice::Finished(0)),
        }
        Ok(())
    }

    /// Ends the daemons whose jobs are over, and mends the tree.
    pub fn advance(&mut self, pool: &mut Pool, daemons: &mut Daemons, cx: &mut Context) {
        for (_, hosts) in &mut self.0 {
            hosts.retain(|&host| {
                if pool.admission(host) != Admission::Leaving {
                    return false;
                }
                let is_idle = pool.holders(host).next().is_none();
                match pool.daemon(host) {
                    // It would never confirm the end of its jobs, or its own.
                    Some(node) if node != NodeId::HEAD && !daemons.answers(node) => {
                        daemons.broken(node, "it was removed while it did not answer".into(), cx);
                    }
                    Some(_) if !is_idle => {}
                    Some(node) if node != NodeId::HEAD => daemons.dismiss(node, cx),
                    _ => {
                        pool.lose(host);
                        return false;
                    }
                }
                true
            });
        }
        daemons.balance(cx);
        let is_over = |(_, hosts): &mut (_, Vec<_>)| hosts.is_empty() && daemons.is_settled();
        for (client, _) in self.0.extract_if(.., is_over) {
            cx.notify(client, Notice::Finished(0));
        }
    }
}

/// They take no jobs until their daemons have reported, so a bad one fails no job.
pub fn add(hosts: &[placement::Host], pool: &mut Pool) -> Result<(), Cause> {
    let is_there = |name| pool.index_of(name).is_some_and(|host| !pool.is_lost(host));
    if let Some(host) = hosts.iter().find(|host| is_there(&host.name)) {
        return Err(Cause::Refused(format!(
            "{} is a host of this DVM already",
            host.name
        )));
    }
    for host in hosts {
        pool.add(host.clone());
        if let Some(index) = pool
            .index_of(&host.name)
            .filter(|&it| !pool.nodes()[it].is_local)
        {
            pool.set_admission(index, Admission::Joining);
        }
    }
    Ok(())
}
