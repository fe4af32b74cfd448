//! Why a link cannot be listened for, or made.

use std::io;

use crate::LinkSettings;

pub const SECRET_VARIABLE: &str = "RANKRUN_SECRET";
pub const SECRET_FILE_VARIABLE: &str = "RANKRUN_SECRET_FILE";

#[derive(Debug, thiserror::Error)]
pub enum LinkError {
    #[error("cannot list the network interfaces: {0}")]
    ListInterfaces(nix::Error),
    #[error(
        "no network interface is left by oob_tcp_if_include={} and oob_tcp_if_exclude={}; \
         this host has {}", .0.include.join(","), .0.exclude.join(","), .1.join(", ")
    )]
    NoInterface(LinkSettings, Vec<String>),
    #[error("cannot listen on a TCP port: {0}")]
    AnyPort(io::Error),
    #[error("cannot listen on any TCP port of {}: {}", .0.join(","), .1)]
    AllowedPorts(Vec<String>, io::Error),
    #[error("the run's secret is missing: set {SECRET_VARIABLE} or {SECRET_FILE_VARIABLE}")]
    NoSecret,
    #[error("cannot read the secret in {0}: {1}")]
    UnreadableSecret(String, io::Error),
    #[error("the secret in {0} is empty")]
    EmptySecret(String),
    #[error("its announcement is malformed")]
    MalformedAnnouncement,
    /// Each address that was tried, and why it failed.
    #[error("{}", .0.join("; "))]
    Unreachable(Vec<String>),
    #[error("it has no room for another client now")]
    NoRoom,
    #[error("the new link broke: {0}")]
    Broken(io::Error),
}
