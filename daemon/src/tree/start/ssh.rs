//! What the words of an ssh that has failed mean, and the command that puts it right.

use std::cell::Cell;
use std::ffi::OsString;
use std::process::Stdio;
use std::time::Duration;

use tokio::process::Command;

use super::command::display;

pub const BUSY: &str = "fewer logins at once, with --mca plm_rsh_num_concurrent 8; \
    sshd closes connections beyond its MaxStartups, and those of hosts that it bars";
const KEY_SEARCH_DEADLINE: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Refusal {
    /// sshd closed the connection unanswered, as it does beyond `MaxStartups`.
    Busy,
    /// A jump host cannot reach the host.
    NoRoute,
    NewHostKey,
    ChangedHostKey,
    Denied,
}

impl Refusal {
    /// Keeps the first that a line tells of, since the later ones follow from it.
    pub fn note(first: &Cell<Option<Self>>, line: &str) {
        const SIGNS: [(&str, Refusal); 5] = [
            ("_exchange_identification: ", Refusal::Busy),
            ("open failed: ", Refusal::NoRoute),
            ("Host key verification failed", Refusal::NewHostKey),
            ("IDENTIFICATION HAS CHANGED", Refusal::ChangedHostKey),
            ("Permission denied (", Refusal::Denied),
        ];
        let sign = SIGNS.iter().find(|(sign, _)| line.contains(sign));
        first.set(first.get().or(sign.map(|(_, refusal)| *refusal)));
    }
}

/// `login` is ssh with the user's arguments and the host.
pub fn accept_host_key(login: &[OsString]) -> String {
    format!(
        "`{} true`, which asks about the host's key; \
         --mca plm_rsh_args -oStrictHostKeyChecking=accept-new accepts those of all new hosts",
        display(login)
    )
}

pub fn replace_host_key(login: &[OsString]) -> String {
    format!(
        "ask why the host's key has changed; `{} true` shows the old one's place",
        display(login)
    )
}

/// Without a terminal, ssh passes over a key that has a passphrase, and tells only its debug log.
pub async fn unlock_key(login: &[OsString]) -> Option<String> {
    let mut ssh = Command::new(&login[0]);
    ssh.args(["-v", "-oBatchMode=yes"]).args(&login[1..]);
    let ssh = ssh.arg("true").stdin(Stdio::null()).kill_on_drop(true);
    let output = tokio::time::timeout(KEY_SEARCH_DEADLINE, ssh.output()).await;
    let log = output.ok()?.ok().filter(|it| !it.status.success())?.stderr;
    let key = display(&[accepted_key(&String::from_utf8_lossy(&log))?.into()]);
    let agent = match std::env::var_os("SSH_AUTH_SOCK") {
        Some(_) => "",
        None => "eval \"$(ssh-agent)\" && ",
    };
    Some(format!(
        "`{agent}ssh-add {key}`, since that key needs its passphrase"
    ))
}

/// The file of a key that the server would take, if ssh then signed with none.
fn accepted_key(log: &str) -> Option<&str> {
    let (_, key) = log.split_once("Server accepts key: ")?;
    // The key's type and fingerprint follow its name.
    let (key, _) = key.lines().next()?.split_once(" SHA256:")?;
    let (path, _) = key.rsplit_once(' ')?;
    let is_used = log.contains("partial success") || log.contains("Authenticated to ");
    (!is_used).then_some(path)
}
