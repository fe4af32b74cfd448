//! The names by which this host may be called. Nothing here asks DNS.

use std::collections::HashSet;
use std::net::IpAddr;

#[derive(Clone, Debug)]
pub struct LocalNames {
    hostname: String,
    /// What the scheduler calls it.
    node_name: Option<String>,
    addresses: fn() -> &'static [IpAddr],
}

impl LocalNames {
    pub fn new(hostname: String, addresses: fn() -> &'static [IpAddr]) -> Self {
        Self {
            hostname,
            node_name: None,
            addresses,
        }
    }

    pub fn with_node_name(self, node_name: Option<String>) -> Self {
        Self { node_name, ..self }
    }

    /// The one name that this host goes by in a run.
    pub fn name(&self) -> &str {
        &self.hostname
    }

    /// Whether `name` is certainly this host: a loopback name or address, one of its own addresses,
    /// its host name, that name without its domain, or the scheduler's name for it.
    pub fn matches(&self, name: &str) -> bool {
        if name.eq_ignore_ascii_case(&self.hostname) || self.node_name.as_deref() == Some(name) {
            return true;
        }
        if let Ok(address) = name.parse::<IpAddr>() {
            let address = address.to_canonical();
            return address.is_loopback() || (self.addresses)().contains(&address);
        }
        let name = name.strip_suffix('.').unwrap_or(name);
        let short = short_name(&self.hostname).unwrap_or("localhost");
        let aliases = [
            "localhost",
            "localhost.localdomain",
            "ip6-localhost",
            &self.hostname,
            short,
        ];
        aliases.iter().any(|alias| alias.eq_ignore_ascii_case(name))
    }

    /// The first of the names that means this host, as it is written.
    pub fn among(&self, names: impl Iterator<Item = String>) -> Option<String> {
        let names = Vec::from_iter(names);
        let mut normalized = names.clone();
        self.normalize(normalized.iter_mut());
        let index = normalized.iter().position(|name| *name == self.hostname)?;
        names.into_iter().nth(index)
    }

    /// Rewrites the names that mean this host.
    ///
    /// A host that calls itself `n1` does not know its domain. A list's `n1.example.org` is taken to
    /// mean it, unless the list has `n1` in a second domain too.
    pub(crate) fn normalize<'a>(&self, names: impl Iterator<Item = &'a mut String>) {
        let mut long = Vec::new();
        for name in names {
            if self.matches(name) {
                name.clone_from(&self.hostname);
            } else if short_name(name)
                .is_some_and(|short| short.eq_ignore_ascii_case(&self.hostname))
            {
                long.push(name);
            }
        }
        let domains: HashSet<_> = long.iter().map(|name| name.to_ascii_lowercase()).collect();
        if domains.len() == 1 {
            long.into_iter()
                .for_each(|name| name.clone_from(&self.hostname));
        }
    }
}

/// A dotted name without its domain. An address has no such thing.
pub(super) fn short_name(name: &str) -> Option<&str> {
    let (short, _) = name.split_once('.')?;
    name.parse::<IpAddr>().is_err().then_some(short)
}
