//! Finds the DVM that a client means, and writes the URI by which one can be named.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use client::{AllocationId, HeadInfo};
use daemon::SERVER_VERSION;

use super::remote;
use crate::cli::arguments::ChoiceArguments;
use crate::cli::{Context, Parameters};
use crate::commands::error::Error;

/// Nothing announces a DVM that is yet to be started.
const SEARCH_INTERVAL: Duration = Duration::from_millis(20);
/// Stands for `--dvm`, for `mpirun` too.
pub const VARIABLE: &str = "RANKRUN_DVM";
const ROOT_LINE: &str = "tmpdir=";

#[derive(Debug, PartialEq, Eq)]
enum Wanted {
    /// Of the client's allocation, or of none if the client is in none.
    TheOnly,
    Pid(u32),
    /// With the root of its scratch directory, if the URI file names that.
    Named(String, Option<PathBuf>),
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Among {
    Dvms,
    Runs,
}

/// libpmix reads the first two lines. The third leads clients to a DVM that has a scratch root of its own.
pub fn uri_file(uri: &str, socket: &Path) -> String {
    let root = scratch_root(socket).display();
    format!("{uri}\n{SERVER_VERSION}\n{ROOT_LINE}{root}\n")
}

fn scratch_root(socket: &Path) -> &Path {
    socket.ancestors().nth(2).unwrap_or(socket)
}

/// The options with which a later command, in any directory, finds the `head` that `arguments` chose.
pub fn options_for(head: &HeadInfo, arguments: &ChoiceArguments) -> Vec<OsString> {
    if head.host.is_some() {
        return vec!["--namespace".into(), head.name.clone().into()];
    }
    let names = [
        &arguments.dvm_uri,
        &arguments.pid,
        &arguments.namespace,
        &arguments.dvm,
    ];
    let is_named = names.into_iter().flatten().any(|name| name != "search");
    let mut options = Vec::new();
    if is_named || arguments.system_server_only || arguments.system_server_first {
        options.extend(["--pid".into(), head.pid.to_string().into()]);
    }
    if !client::running_heads(None).contains(head) {
        options.extend(["--tmpdir".into(), scratch_root(&head.socket).into()]);
    }
    options
}

pub fn find(arguments: &ChoiceArguments, context: &Context) -> Result<HeadInfo, Error> {
    find_with(arguments, &Parameters::gather(&[], context)?, context)
}

/// A DVM or an `mpirun`.
pub fn find_run(arguments: &ChoiceArguments, context: &Context) -> Result<HeadInfo, Error> {
    let parameters = Parameters::gather(&[], context)?;
    find_among(Among::Runs, arguments, &parameters, context)
}

pub fn find_with(
    arguments: &ChoiceArguments,
    parameters: &Parameters,
    context: &Context,
) -> Result<HeadInfo, Error> {
    find_among(Among::Dvms, arguments, parameters, context)
}

/// A site or user who moves the scratch root by a parameter has done so for `prte` too.
fn find_among(
    among: Among,
    arguments: &ChoiceArguments,
    parameters: &Parameters,
    context: &Context,
) -> Result<HeadInfo, Error> {
    let root = arguments.tmpdir.as_deref().or(parameters.scratch_root());
    let timeout = match (arguments.wait_to_connect, arguments.num_connect_retries) {
        (None, None) => Duration::ZERO,
        (each, times) => each.unwrap_or(Duration::from_secs(1)) * times.unwrap_or(1).into(),
    };
    let began = Instant::now();
    loop {
        match search(among, arguments, root, context) {
            several @ Err(Error::SeveralDvms(_) | Error::SeveralRuns(_)) => return several,
            Err(_) if began.elapsed() < timeout => std::thread::sleep(SEARCH_INTERVAL),
            result => return result,
        }
    }
}

fn search(
    among: Among,
    arguments: &ChoiceArguments,
    root: Option<&Path>,
    context: &Context,
) -> Result<HeadInfo, Error> {
    let wanted = wanted(arguments, context)?;
    let root = match &wanted {
        Wanted::Named(_, Some(root)) => Some(root.as_path()),
        _ => root,
    };
    let mut heads = client::running_heads(root.map(Path::as_os_str));
    heads.retain(|head| head.persistent || among == Among::Runs);
    let kind = if among == Among::Runs { "run" } else { "DVM" };
    let (found, description) = match wanted {
        Wanted::TheOnly if among == Among::Runs => {
            if heads.is_empty() {
                heads = remote::own(context);
            }
            return match heads.len() {
                0 => Err(Error::NoRun),
                1 => Ok(heads.remove(0)),
                _ => Err(Error::SeveralRuns(heads)),
            };
        }
        Wanted::TheOnly => {
            let allocation = AllocationId::of_this_process();
            if heads.iter().all(|head| head.allocation != allocation) {
                heads.extend(remote::own(context));
            }
            return the_only(heads, allocation);
        }
        Wanted::Pid(pid) => (
            at_most_one(&heads, |head| head.pid == pid)?,
            format!("a {kind} with pid {pid}"),
        ),
        Wanted::Named(name, _) => (
            at_most_one(&heads, |head| head.name == name)?
                .or_else(|| remote::named(&name, context)),
            format!("the {kind} {name}"),
        ),
    };
    found.ok_or(Error::DvmGone(description, heads))
}

/// Containers that share a host name and `/tmp` repeat pids, and so names.
fn at_most_one(
    heads: &[HeadInfo],
    is_meant: impl Fn(&HeadInfo) -> bool,
) -> Result<Option<HeadInfo>, Error> {
    let mut found = heads.iter().filter(|head| is_meant(head));
    match (found.next(), found.next()) {
        (Some(head), Some(_)) => Err(Error::SameName(head.name.clone())),
        (first, _) => Ok(first.cloned()),
    }
}

fn the_only(heads: Vec<HeadInfo>, allocation: Option<AllocationId>) -> Result<HeadInfo, Error> {
    let (mut own, others): (Vec<_>, Vec<_>) =
        (heads.into_iter()).partition(|head| head.allocation == allocation);
    match own.len() {
        0 if others.is_empty() => Err(Error::NoDvm),
        0 => Err(Error::ForeignDvms(allocation, others)),
        1 => Ok(own.remove(0)),
        _ => Err(Error::SeveralDvms(own)),
    }
}

fn wanted(arguments: &ChoiceArguments, context: &Context) -> Result<Wanted, Error> {
    let text = |kind, value: &str| match value.strip_prefix("file:") {
        Some(path) => context.named_file(kind, Path::new(path)),
        None => Ok(value.to_owned()),
    };
    let mut uri = arguments.dvm_uri.as_deref();
    let mut pid = arguments.pid.as_deref();
    let mut name = arguments.namespace.as_deref();
    let mut system_only = arguments.system_server_only;
    let mut system_first = arguments.system_server_first;
    let is_chosen = uri.or(pid).or(name).is_some() || system_only || system_first;
    let inherited = context.variable(VARIABLE).filter(|_| !is_chosen);
    if let Some(word) = arguments.dvm.as_deref().or(inherited) {
        match word.split_once(':') {
            Some(("file", _)) => uri = Some(word),
            Some(("uri", value)) => uri = Some(value),
            Some(("pid", value)) => pid = Some(value),
            Some(("ns", value)) => name = Some(value),
            _ if word == "system" => system_only = true,
            _ if word == "system-first" => system_first = true,
            _ if word == "search" => {}
            _ => {
                let expected = "search, system, file:FILE, uri:URI, pid:PID or ns:NAME";
                return Err(Error::Unrecognized(
                    arguments.dvm.as_ref().map_or(VARIABLE, |_| "--dvm"),
                    expected,
                    word.into(),
                ));
            }
        }
    }
    let system = (system_only || system_first).then(daemon::system_server);
    let mut system = system.flatten();
    // One that was started outside any allocation serves them all.
    if let Some(head) = system.take_if(|head| {
        head.allocation.is_some() && head.allocation != AllocationId::of_this_process()
    }) && let Some(owner) = head.allocation.filter(|_| system_only)
    {
        return Err(Error::ForeignSystemServer(owner, head.pid));
    }
    Ok(if let Some(HeadInfo { name, socket, .. }) = system {
        Wanted::Named(name, Some(scratch_root(&socket).into()))
    } else if system_only {
        return Err(Error::NoSystemServer);
    } else if let Some(uri) = uri {
        parse_uri(&text("URI file", uri)?)?
    } else if let Some(pid) = pid {
        let pid = text("pid file", pid)?;
        let bad = |_| Error::Unrecognized("--pid", "a process id", pid.trim().into());
        Wanted::Pid(pid.trim().parse().map_err(bad)?)
    } else if let Some(name) = name {
        Wanted::Named(name.trim_end_matches("@0").to_owned(), None)
    } else {
        Wanted::TheOnly
    })
}

fn parse_uri(text: &str) -> Result<Wanted, Error> {
    let mut lines = text.trim().lines().map(str::trim);
    let uri = lines.next().unwrap_or_default();
    let Some((name, _)) = uri.split_once("@0.0;") else {
        let expected = "a URI such as prte-HOST-PID@0.0;tcp4://127.0.0.1:PORT, or file:FILE";
        return Err(Error::Unrecognized("--dvm-uri", expected, uri.into()));
    };
    let root = lines.find_map(|line| line.strip_prefix(ROOT_LINE));
    Ok(Wanted::Named(name.to_owned(), root.map(PathBuf::from)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_uri_file_names_the_dvm_and_its_scratch_root() {
        let uri = "prte-a.b-7@0.0;tcp4://127.0.0.1:4000";
        let file = uri_file(uri, Path::new("/my tmp/rankrun-x/head.socket"));
        let named = |root: Option<&str>| Wanted::Named("prte-a.b-7".into(), root.map(Into::into));
        assert_eq!(parse_uri(&file).unwrap(), named(Some("/my tmp")));
        assert_eq!(parse_uri(uri).unwrap(), named(None));
        assert!(parse_uri("dvm.uri").is_err());
    }
}
