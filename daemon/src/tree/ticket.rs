//! What a new daemon is told on its command line, and what it answers. Neither is secret.
//!
//! The command line is `PROGRAM --daemon BUILD TICKET [--secret-file PATH]`. Every build reads
//! `BUILD` alike; the rest only passes between equal builds.

use std::ffi::OsString;

use std::io::Write;
use std::net::IpAddr;
use std::os::unix::process::CommandExt;
use std::process::Command;

use std::time::Duration;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD as BASE64, Engine};
pub use client::handshake::{BUILD, OWN_EXECUTABLE};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use state_machine::{Contact, NodeId};

use super::charter::Charter;
use super::link::PublicKey;
use crate::{DAEMON_FLAG, LinkSettings};

/// Under the home directory. It holds a copy of each build that was sent, named for the build.
pub const CACHE: &str = ".cache/rankrun";
/// A shell's status for a missing program. Another build is as good as none.
pub const MISSING: u8 = 127;
pub const SECRET_FILE_FLAG: &str = "--secret-file";
/// It sets a daemon's announcement apart from whatever a login prints.
const ANNOUNCEMENT: &str = "rankrun-daemon-at ";

/// Deals with arguments that are meant for another build, or that only ask whether this is the
/// build. `None` if the daemon should run.
pub fn check_build(arguments: &[OsString]) -> Option<u8> {
    let wanted = arguments.first()?;
    if wanted == BUILD.as_str() {
        return (arguments.len() == 1).then_some(0);
    }
    let own = std::env::current_exe().unwrap_or_default();
    // A cached copy under the wrong name must not run itself for ever.
    if let Some(home) = std::env::home_dir()
        && own.file_name() != Some(wanted)
        && !wanted.as_encoded_bytes().contains(&b'/')
    {
        let mut cached = Command::new(home.join(CACHE).join(wanted));
        let _not_cached = cached.arg(DAEMON_FLAG).args(arguments).exec();
    }
    let _ = writeln!(
        std::io::stderr(),
        "rankrun: {} is build {}, but the launcher is build {}",
        own.display(),
        *BUILD,
        wanted.display()
    );
    Some(MISSING)
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Ticket {
    /// The public half of the charter's key.
    pub run_key: PublicKey,
    pub links: LinkSettings,
    pub launch_deadline: Duration,
    /// Without it, the daemon announces itself on its stdout.
    pub call: Option<Call>,
}

/// Where a daemon that someone else starts announces itself, and as which node.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Call {
    pub node: NodeId,
    pub host: String,
    pub head: Endpoint,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Endpoint {
    pub addresses: Vec<IpAddr>,
    pub port: u16,
}

/// What a `Contact` holds.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Announcement {
    pub endpoint: Endpoint,
    pub key: PublicKey,
}

impl Ticket {
    pub fn new(charter: &Charter) -> Self {
        Self {
            run_key: charter.key.public(),
            links: charter.settings.links.clone(),
            launch_deadline: charter.launch_deadline,
            call: None,
        }
    }

    /// The daemon's arguments. No shell gives any of their characters a meaning.
    pub fn arguments(&self) -> String {
        format!("{DAEMON_FLAG} {} {}", *BUILD, BASE64.encode(encode(self)))
    }

    /// Reads the arguments that follow the flag: the ticket, and the secret's file.
    pub fn parse(arguments: &[OsString]) -> Result<(Self, Option<&OsString>), String> {
        let usage = || format!("{DAEMON_FLAG} takes exactly the arguments that rankrun gave out");
        let (ticket, secret_file) = match arguments {
            [_build, ticket] => (ticket, None),
            [_build, ticket, flag, path] if flag == SECRET_FILE_FLAG => (ticket, Some(path)),
            _ => return Err(usage()),
        };
        let ticket = from_text(ticket.as_encoded_bytes()).ok_or_else(usage)?;
        Ok((ticket, secret_file))
    }
}

impl Announcement {
    /// It starts a line of its own, whatever was printed before.
    pub fn line(&self) -> String {
        format!("\n{ANNOUNCEMENT}{}\n", BASE64.encode(encode(self)))
    }

    pub fn from_line(line: &str) -> Option<Self> {
        from_text(line.split_once(ANNOUNCEMENT)?.1.trim_end().as_bytes())
    }

    pub fn contact(&self) -> Contact {
        Contact(encode(self).into())
    }

    pub fn from_contact(contact: &Contact) -> Option<Self> {
        postcard::from_bytes(&contact.0).ok()
    }
}

pub fn encode(value: &impl Serialize) -> Vec<u8> {
    postcard::to_stdvec(value).expect("plain data can be serialized")
}

fn from_text<T: DeserializeOwned>(text: &[u8]) -> Option<T> {
    postcard::from_bytes(&BASE64.decode(text).ok()?).ok()
}

#[cfg(test)]
mod tests {
    use super::super::link::PrivateKey;
    use super::*;

    #[test]
    fn a_ticket_survives_the_command_line_whatever_its_settings_hold() {
        let ticket = Ticket {
            run_key: PrivateKey::random().public(),
            links: LinkSettings {
                include: vec!["eth0; rm -r '$HOME'".into()],
                ..LinkSettings::default()
            },
            launch_deadline: Duration::from_secs(60),
            call: None,
        };
        let text = ticket.arguments();
        let plain = |c: char| c.is_ascii_alphanumeric() || " ._-".contains(c);
        assert!(text.chars().all(plain), "{text}");
        let words: Vec<OsString> = text.split(' ').skip(1).map(Into::into).collect();
        assert_eq!(Ticket::parse(&words), Ok((ticket, None)));
    }

    #[test]
    fn an_announcement_is_found_behind_a_prompt_and_before_a_carriage_return() {
        let announcement = Announcement {
            endpoint: Endpoint {
                addresses: vec!["10.0.0.1".parse().unwrap(), "fd00::1".parse().unwrap()],
                port: 4000,
            },
            key: PrivateKey::random().public(),
        };
        let line = format!("welcome> {}\r", announcement.line().trim());
        assert_eq!(Announcement::from_line(&line), Some(announcement));
    }

    proptest::proptest! {
        #[test]
        fn garbage_is_refused(text in "[A-Za-z0-9_-]{0,40}") {
            assert!(Ticket::parse(&["build".into(), text.clone().into()]).is_err());
            assert_eq!(Announcement::from_line(&format!("{ANNOUNCEMENT}{text}")), None);
        }
    }
}
