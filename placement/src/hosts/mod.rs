//! Which hosts a run has, and which of them a program may use.

mod error;
mod local;
mod ranges;
mod select;
mod selection;
pub(crate) mod syntax;

use std::collections::HashMap;

pub use error::{HostError, SyntaxError};
pub use local::LocalNames;
pub(crate) use ranges::{check_name, expand_list};
pub(crate) use select::{HostIndex, Selected, Target};
pub use selection::HostSelection;
pub(crate) use selection::{Entry, Slots, Which};

use crate::{Host, MapError, Request};

/// The hosts of a new run or DVM: the `given` ones (an allocation or the default hostfile), else all
/// that the requests name, else this host. Aliases of this host become its one name.
pub fn pool(
    requests: &[Request],
    given: Option<Vec<Host>>,
    local: &LocalNames,
) -> Result<Vec<Host>, MapError> {
    let mut requests = requests.to_vec();
    requests
        .iter_mut()
        .for_each(|request| request.normalize(local));
    let mut pool = Pool::default();
    match given.filter(|hosts| !hosts.is_empty()) {
        Some(mut hosts) => {
            local.normalize(hosts.iter_mut().map(|host| &mut host.name));
            hosts
                .into_iter()
                .for_each(|host| pool.add(host, u32::saturating_add));
        }
        None => pool.add_named(&requests),
    }
    if pool.hosts.is_empty() {
        pool.hosts.push(Host {
            name: local.name().to_owned(),
            ..Host::default()
        });
    }
    // A wrong name is refused here, before any daemon starts.
    crate::wanted(&requests, &pool.hosts)?;
    Ok(pool.hosts)
}

/// Hosts in the order of their first mention, each once.
#[derive(Default)]
pub(crate) struct Pool {
    pub hosts: Vec<Host>,
    indexes: HashMap<String, usize>,
}

impl Pool {
    /// Adds a host, or combines its slots with those it already has.
    pub fn add(&mut self, host: Host, combine: fn(u32, u32) -> u32) {
        let next = self.hosts.len();
        let index = *self
            .indexes
            .entry(host.name.to_ascii_lowercase())
            .or_insert(next);
        let Some(known) = self.hosts.get_mut(index) else {
            return self.hosts.push(host);
        };
        known.slots = known
            .slots
            .zip(host.slots)
            .map(|(ours, theirs)| combine(ours, theirs));
        known.max_slots = known.max_slots.or(host.max_slots);
        known.user = known.user.take().or(host.user);
        known.port = known.port.or(host.port);
    }

    fn add_named(&mut self, requests: &[Request]) {
        for request in requests {
            // Each `-H a` brings a slot of its own, whereas two hostfiles describe the same machine.
            let combine = if request.hosts.adds_up() {
                u32::saturating_add
            } else {
                u32::max
            };
            request
                .hosts
                .hosts()
                .into_iter()
                .for_each(|host| self.add(host, combine));
        }
        let mut rankfiles = Vec::from_iter(
            requests
                .iter()
                .filter_map(|request| request.policy.rankfile.as_ref()),
        );
        rankfiles.dedup();
        for host in rankfiles.iter().flat_map(|rankfile| rankfile.hosts()) {
            if !self.indexes.contains_key(&host.name.to_ascii_lowercase()) {
                self.add(host, u32::max);
            }
        }
    }
}
