//! The names and the text of the files by which libpmix finds a server.

use std::collections::BTreeSet;
use std::net::IpAddr;

use crate::SERVER_VERSION;

/// A server, as tools look for it.
pub struct Rendezvous<'a> {
    /// What the node calls itself.
    pub host: &'a str,
    /// The daemons'.
    pub namespace: &'a str,
    pub pid: u32,
    pub port: u16,
}

pub fn server_uri(namespace: &str, rank: u32, port: u16) -> String {
    format!("{namespace}.{rank};tcp4://127.0.0.1:{port}")
}

pub fn system_file(host: &str) -> String {
    format!("pmix.sys.{host}")
}

impl Rendezvous<'_> {
    /// Before libpmix 6 a tool drops the domain.
    fn hosts(&self) -> BTreeSet<&str> {
        let short = self.host.split('.').next();
        let short = short.filter(|_| self.host.parse::<IpAddr>().is_err());
        short.into_iter().chain([self.host]).collect()
    }

    /// Tools look for these anywhere below the temporary directory. One that wants any server
    /// takes either.
    pub fn names(&self) -> impl Iterator<Item = String> {
        let ends = [self.pid.to_string(), self.namespace.into()];
        let both = move |host| ends.clone().map(|end| format!("pmix.{host}.tool.{end}"));
        self.hosts().into_iter().flat_map(both)
    }

    /// The system server's, directly in the temporary directory.
    pub fn system_names(&self) -> impl Iterator<Item = String> {
        (self.hosts().into_iter()).map(system_file)
    }

    pub fn text(&self, uid: u32, gid: u32) -> String {
        let uri = server_uri(self.namespace, 0, self.port);
        format!("{uri}\n{SERVER_VERSION}\n{}\n{uid}:{gid}\n", self.pid)
    }
}
