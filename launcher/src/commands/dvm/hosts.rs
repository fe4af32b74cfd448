//! `dvm drain`, `dvm resume`, `dvm add` and `dvm remove`.

use clap::{Args, Command};
use client::{HeadInfo, HostChange, Request};
use placement::{Host, HostSelection};

use super::{choice, control, remote};
use crate::cli::arguments::ChoiceArguments;
use crate::commands::error::Error;
use crate::commands::invocation::Invocation;
use crate::session::{self, SessionOptions};

#[derive(Args)]
struct Hosts {
    /// As -H takes them: node1 node[2-4]; for add, node1:4 gives the slots
    #[arg(required = true, value_name = "HOST")]
    hosts: Vec<String>,
    #[command(flatten)]
    choice: ChoiceArguments,
}

/// `None` adds hosts.
pub fn definition(change: Option<HostChange>) -> Command {
    let (name, about) = match change {
        Some(HostChange::Drain) => ("drain", "Start no more jobs on these hosts"),
        Some(HostChange::Resume) => ("resume", "Use hosts again that were drained or set aside"),
        Some(HostChange::Remove) => (
            "remove",
            "Wait for these hosts' jobs, and end their daemons",
        ),
        None => ("add", "Start daemons on more hosts"),
    };
    Hosts::augment_args(Command::new(name).about(about))
}

pub fn run(call: Invocation, change: Option<HostChange>) -> Result<u8, Error> {
    let Some(arguments) = call.parse::<Hosts>(definition(change))? else {
        return Ok(0);
    };
    let list = arguments.hosts.join(",");
    let mut selection = HostSelection::from_list(&list).map_err(crate::cli::Error::from)?;
    selection.normalize(&call.context.local);
    let hosts = selection.hosts();
    if hosts.is_empty() {
        return Err(Error::Unrecognized(call.name, "the names of hosts", list));
    }
    let head = choice::find(&arguments.choice, &call.context)?;
    let Some(change) = change else {
        return add(head, hosts);
    };
    let names = hosts.into_iter().map(|host| host.name).collect();
    control::await_end(control::ask(&head, Request::ChangeHosts(change, names))?)
}

fn add(head: HeadInfo, added: Vec<Host>) -> Result<u8, Error> {
    let connection = remote::connect(&head)?;
    let options = SessionOptions {
        run_name: head.name,
        ..SessionOptions::default()
    };

    Ok(session::run(connection, Request::AddHosts(added), &options))
}
