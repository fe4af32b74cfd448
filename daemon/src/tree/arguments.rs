//! What a new daemon is told on its command line, and what it answers. Neither is secret.
//!
//! The command line is `PROGRAM --daemon BUILD ARGUMENTS [--secret-file PATH]`. Every build reads
//! `BUILD` alike; the rest only passes between equal builds.

use std::ffi::OsString;
use std::fmt;
use std::io::Write;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::time::Duration;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD as BASE64, Engine};
pub use client::handshake::{BUILD, OWN_EXECUTABLE};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use state_machine::{Contact, NodeId};

use super::link::{Endpoint, PublicKey};
use crate::cache::CACHE;
use crate::{DAEMON_FLAG, LinkSettings, Mechanism};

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
pub struct DaemonArguments {
    /// The public half of the run's key.
    pub run_key: PublicKey,
    pub links: LinkSettings,
    pub launch_deadline: Duration,
    /// Without it, the daemon announces itself on its stdout.
    pub callback: Option<Callback>,
}

/// Where a daemon announces itself if its stdout does not reach the head, and as which node.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Callback {
    pub node: NodeId,
    pub started_by: Mechanism,
    pub host: String,
    pub head: Endpoint,
}

/// What a `Contact` holds.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Announcement {
    pub endpoint: Endpoint,
    pub key: PublicKey,
}

/// No shell gives any of these characters a meaning.
impl fmt::Display for DaemonArguments {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{DAEMON_FLAG} {} {}",
            *BUILD,
            BASE64.encode(encode(self))
        )
    }
}

impl DaemonArguments {
    /// Reads the words that follow the flag, with the secret's file if they name one.
    pub fn parse(words: &[OsString]) -> Option<(Self, Option<&OsString>)> {
        let (text, secret_file) = match words {
            [_build, text] => (text, None),
            [_build, text, flag, path] if flag == SECRET_FILE_FLAG => (text, Some(path)),
            _ => return None,
        };
        let mut arguments: Self = from_text(text.as_encoded_bytes())?;
        // PALS gives all daemons the arguments of the first.
        if let Some(Callback {
            node: NodeId(node),
            started_by: Mechanism::Pals,
            ..
        }) = &mut arguments.callback
        {
            *node = node.checked_add(std::env::var("PALS_RANKID").ok()?.parse().ok()?)?;
        }
        Some((arguments, secret_file))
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

fn encode(value: &impl Serialize) -> Vec<u8> {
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
    fn arguments_survive_the_command_line_whatever_their_settings_hold() {
        let arguments = DaemonArguments {
            run_key: PrivateKey::random().public(),
            links: LinkSettings {
                include: vec!["eth0; rm -r '$HOME'".into()],
                ..LinkSettings::default()
            },
            launch_deadline: Duration::from_secs(60),
            callback: None,
        };
        let text = arguments.to_string();
        let plain = |c: char| c.is_ascii_alphanumeric() || " ._-".contains(c);
        assert!(text.chars().all(plain), "{text}");
        let words: Vec<OsString> = text.split(' ').skip(1).map(Into::into).collect();
        assert_eq!(DaemonArguments::parse(&words), Some((arguments, None)));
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
        let line = format!("login> {}\r", announcement.line().trim());
        assert_eq!(Announcement::from_line(&line), Some(announcement));
    }

    proptest::proptest! {
        #[test]
        fn garbage_is_refused(text in "[A-Za-z0-9_-]{0,40}") {
            assert!(DaemonArguments::parse(&["build".into(), text.clone().into()]).is_none());
            assert_eq!(Announcement::from_line(&format!("{ANNOUNCEMENT}{text}")), None);
        }
    }
}
