//! `prte`: starts a head with a daemon on every host, and keeps it until it is told to stop.

use std::fs::File;

use clap::Command;
use client::Sender;
use client::{JobId, Request};
use daemon::Head;

use super::detach::{self, Parent, Role};
use super::lifetime::Watch;
use super::remote;
use crate::cli::arguments::Prte;
use crate::cli::{self, Context, Grammar, Parameters, RunKind, RunPlan};
use crate::commands::error::Error;
use crate::commands::invocation::Invocation;
use crate::commands::reported::Reported;
use crate::commands::singleton::{self, Pipes};
use crate::commands::steps;
use crate::report::Report;
use crate::session::signals::{self, Caught};
use crate::session::{self, Destination, SessionOptions, Verbosity};

pub fn grammar(name: &'static str) -> Grammar<Prte> {
    let about = "Start a DVM on this host, on those named, or in a scheduler's allocation";
    Grammar::without_programs(Command::new(name).about(about))
}

pub fn run(call: Invocation, detaches_by_default: bool) -> Result<u8, Error> {
    let Some(arguments) = call.options(grammar(call.name))? else {
        return Ok(0);
    };
    let mut context = call.context;
    let pipes = adopt_pipes(&arguments)?;
    if let Some(name) = &arguments.singleton {
        return singleton::of_open_mpi(name, &arguments, pipes, &context);
    }
    let watch = Watch::new();
    let mut parent = None;
    if arguments.daemonize || (detaches_by_default && !arguments.foreground) {
        match detach::fork().map_err(Error::system("detach"))? {
            Role::Parent(status) => return Ok(status),
            Role::Child(waiting) => parent = Some(waiting),
        }
        context.pid = std::process::id();
    } else if arguments.set_sid && nix::unistd::setsid().is_err() {
        Report::warning("--set-sid has no effect on the first process of a shell's job")
            .advice("--daemonize")
            .print();
    }
    let (mut run, options) = plan(&arguments, &context)?;
    run.settings.system_server = arguments.system_server;
    let namespace = run.head.run.namespace(JobId::DAEMONS);
    let hosts = Vec::from_iter(run.head.hosts.iter().map(|host| host.name.clone()));
    let links = run.settings.links.clone();
    let mut publication = None;
    let head = Head::start(daemon::Startup::begin()?, run.head, run.settings)?;
    // A request counts only while its connection is open.
    let control = head.connect();
    let mut written = Reported::default();
    let started = start_daemons(&head, control.sender(), &options);
    let announced = (started == 0).then(|| {
        let (uri, control) = (head.pmix_uri(&namespace), control.sender());
        if let Some(watch) = watch {
            let watching = watch.start(control.clone());
            watching.map_err(Error::system("start a thread"))?;
        }
        if expects_remote_clients(&arguments, &hosts, &context) {
            publication =
                remote::publish(&options.run_name, hosts, head.socket()?, links, &context)
                    .inspect_err(|why| {
                        Report::warning(format!(
                            "clients on other hosts cannot reach this DVM: {why}"
                        ))
                        .advice("--local-clients, if none needs to")
                        .print();
                    })
                    .ok();
        }
        announce(&arguments, &head, &uri, pipes, control, &mut written)?;
        let notified = parent.map_or(Ok(()), Parent::notify_ready);
        notified.map_err(Error::system("detach"))
    });
    let ended = match announced {
        Some(Ok(())) => head.wait(),
        _ => head.stop(),
    };
    drop(written);
    drop(publication);
    announced.transpose()?;
    // A head that gives up before it has heard of this client tells its reason only here.
    ended?;
    Ok(started)
}

fn expects_remote_clients(arguments: &Prte, hosts: &[String], context: &Context) -> bool {
    let is_known_elsewhere = arguments.report_uri.is_some()
        || client::AllocationId::of_this_process().is_some()
        || hosts.iter().any(|host| host != context.local.name());
    is_known_elsewhere && !arguments.local_clients
}

/// The descriptors that options name.
fn adopt_pipes(arguments: &Prte) -> Result<Pipes, Error> {
    let adopt = |number: Option<i32>, action| {
        let adopted = number.map(daemon::adopt_descriptor).transpose();
        adopted
            .map(|it| it.map(File::from))
            .map_err(Error::system(action))
    };
    let uri = match &arguments.report_uri {
        Some(Destination::File(path)) => path.to_str().and_then(|text| text.parse().ok()),
        _ => None,
    };
    Ok(Pipes {
        keepalive: adopt(arguments.keepalive, "use the descriptor of --keepalive")?,
        uri: adopt(uri, "use the descriptor of --report-uri")?,
    })
}

fn plan(arguments: &Prte, context: &Context) -> Result<(RunPlan, SessionOptions), cli::Error> {
    let given = &arguments.parameters;
    let parameters = Parameters::gather(&[given], context)?;
    parameters.show_subsystems(context)?;
    let names = (given.mca.iter().step_by(2)).chain(given.pmixmca.iter().step_by(2));
    let misplaced = names
        .filter(|name| parameters.is_for_ranks(name))
        .map(|name| format!("the parameter {name} has no effect here; give it to prun"));
    for warning in parameters.warnings().chain(misplaced) {
        Report::warning(warning).print();
    }
    let mut run = arguments.run.clone();
    run.launch_timeout = run.launch_timeout.or(arguments.timeout);
    let mut requests = [cli::plan_hosts(&arguments.hosts, context)?];
    let kind = RunKind::Persistent;
    let run = cli::plan_run(kind, &run, &mut requests, &parameters, context)?;
    let mut options = SessionOptions {
        run_name: run.head.run.name.clone(),
        ..SessionOptions::default()
    };
    options.trace.state_lines = parameters.shows_states()?;
    if arguments.verbose {
        options.verbosity = Verbosity::Verbose;
    }
    Ok((run, options))
}

/// From its return on, TERM, INT and HUP stop the DVM.
fn start_daemons(head: &Head, control: Sender, options: &SessionOptions) -> u8 {
    let trace = options.trace.is_on();
    let afterwards = move |caught| match caught {
        Caught::End(_) => control.send(Request::Shutdown),
        Caught::Forward(client::Signal::TERM) => control.send(Request::Terminate),
        other => signals::act_by_default(other),
    };
    let request = Request::StartDaemons { trace };
    session::run_then(head.connect(), request, options, afterwards)
}

/// Tells the user that the DVM is ready, and notes each file that it writes for that.
fn announce(
    arguments: &Prte,
    head: &Head,
    uri: &str,
    pipes: Pipes,
    control: Sender,
    written: &mut Reported,
) -> Result<(), Error> {
    // Waits until clients can connect.
    head.socket()?;
    if let Some(destination) = &arguments.run.report_pid {
        written.write(destination, format!("{}\n", std::process::id()))?;
    }
    if let Some(destination) = (arguments.report_uri.as_ref()).filter(|_| pipes.uri.is_none()) {
        written.write_uri(destination, uri, head)?;
    }
    let served = pipes.serve(uri, control, Request::Shutdown);
    served.map_err(Error::system(
        "use the pipes of --keepalive and --report-uri",
    ))?;
    if !arguments.no_ready_msg {
        steps::print("DVM ready\n")?;
    }
    Ok(())
}
