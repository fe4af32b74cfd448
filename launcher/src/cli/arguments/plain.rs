//! The job options that only set a field of [`JobOptions`]. One row gives the option `--NAME`, its
//! help, the parameter `rankrun_NAME` and the variable `RANKRUN_NAME`.

use std::time::Duration;

use clap::{Arg, ArgAction, ArgMatches, Args, Command, FromArgMatches};
use client::JobOptions;

use crate::cli::values::{
    BadValue, count, duration, on_hang, pmi, positive_duration, signal_at, stdout, switch, umask,
};

#[derive(Debug)]
pub struct PlainOption {
    pub name: &'static str,
    /// `None` for a switch.
    value: Option<&'static str>,
    heading: &'static str,
    help: &'static str,
    pub set: fn(&mut JobOptions, &str) -> Result<(), BadValue>,
}

const ENVIRONMENT: &str = "Environment";
const STREAMS: &str = "Input and output";
const LIMITS: &str = "Limits and failures";
const HOLD_TIME: Duration = Duration::from_secs(300);

pub static PLAIN_OPTIONS: &[PlainOption] = &[
    PlainOption {
        name: "node-limits",
        value: None,
        heading: ENVIRONMENT,
        help: "Leave ranks their node's umask and ulimits, in place of this shell's",
        set: |job, text| switch(text).map(|on| drop(job.limits.take_if(|_| on))),
    },
    PlainOption {
        name: "umask",
        value: Some("OCTAL"),
        heading: ENVIRONMENT,
        help: "Give ranks this umask",
        set: |job, text| umask(text).map(|mask| job.limits.get_or_insert_default().umask = mask),
    },
    PlainOption {
        name: "torch",
        value: None,
        heading: ENVIRONMENT,
        help: "Set RANK, WORLD_SIZE, MASTER_ADDR and the rest for torch.distributed",
        set: |job, text| switch(text).map(|on| job.torch = on),
    },
    PlainOption {
        name: "pmi",
        value: Some("auto|pmix"),
        heading: ENVIRONMENT,
        help: "Offer ranks PMIx and PMI-1 (auto), or only PMIx (pmix)",
        set: |job, text| pmi(text).map(|on| job.pmi1 = on),
    },
    PlainOption {
        name: "full-probe",
        value: None,
        heading: ENVIRONMENT,
        help: "Let the MPI library probe for hardware that no node has",
        set: |job, text| switch(text).map(|on| job.skip_probes = !on),
    },
    PlainOption {
        name: "stdout",
        value: Some("terminal|pipe"),
        heading: STREAMS,
        help: "Give ranks a terminal (the default) or a pipe as their stdout",
        set: |job, text| stdout(text).map(|kind| job.stdout = kind),
    },
    PlainOption {
        name: "stuck-after",
        value: Some("TIME"),
        heading: LIMITS,
        help: "Say who is missing when start-up has waited this long [default: 30]",
        set: |job, text| positive_duration(text).map(|time| job.stuck_after = time),
    },
    PlainOption {
        name: "hang-after",
        value: Some("TIME"),
        heading: LIMITS,
        help: "Say where the ranks are when the job has made no progress for this long",
        set: |job, text| positive_duration(text).map(|time| job.hang_after = Some(time)),
    },
    PlainOption {
        name: "on-hang",
        value: Some("report|end|restart"),
        heading: LIMITS,
        help: "After that report, let the job run on (the default), end it or restart it",
        set: |job, text| on_hang(text).map(|what| job.on_hang = Some(what)),
    },
    PlainOption {
        name: "max-restarts",
        value: Some("N"),
        heading: LIMITS,
        help: "Start the whole job again after a failure, up to N times",
        set: |job, text| count(text).map(|most| job.restarts.most = most),
    },
    PlainOption {
        name: "warn-before",
        value: Some("SIGNAL@TIME"),
        heading: LIMITS,
        help: "Signal the ranks this long before the allocation or --timeout ends",
        set: |job, text| signal_at(text).map(|warning| job.warn_before = Some(warning)),
    },
    PlainOption {
        name: "grace",
        value: Some("TIME"),
        heading: LIMITS,
        help: "Time from TERM to KILL when you end the job [default: 10]",
        set: |job, text| duration(text).map(|time| job.grace = time),
    },
    PlainOption {
        name: "failure-grace",
        value: Some("TIME"),
        heading: LIMITS,
        help: "Time from TERM to KILL after a rank has failed [default: 1]",
        set: |job, text| duration(text).map(|time| job.failure_grace = time),
    },
    PlainOption {
        name: "hold-on-crash",
        value: None,
        heading: LIMITS,
        help: "Keep a rank that crashes for 'rankrun attach', and print its stack",
        set: |job, text| switch(text).map(|on| job.hold_on_crash = on.then_some(HOLD_TIME)),
    },
    PlainOption {
        name: "hold-time",
        value: Some("TIME"),
        heading: LIMITS,
        help: "The same, for this long [default: 300]",
        set: |job, text| duration(text).map(|time| job.hold_on_crash = Some(time)),
    },
    PlainOption {
        name: "linger",
        value: Some("TIME"),
        heading: LIMITS,
        help: "Time that the ranks' background children may hold their output [default: 5]",
        set: |job, text| duration(text).map(|time| job.linger = time),
    },
    PlainOption {
        name: "kill-background",
        value: None,
        heading: LIMITS,
        help: "Kill what the ranks left running, even after a success",
        set: |job, text| switch(text).map(|on| job.kill_background = on),
    },
];

/// What was typed for each of [`PLAIN_OPTIONS`].
#[derive(Clone, Debug, Default)]
pub struct PlainArguments(pub Vec<Option<String>>);

impl Args for PlainArguments {
    fn augment_args(command: Command) -> Command {
        command.args(PLAIN_OPTIONS.iter().map(|option| {
            let check = |text: &str| {
                (option.set)(&mut JobOptions::default(), text).map(|()| text.to_owned())
            };
            let arg = Arg::new(option.name)
                .long(option.name)
                .help(option.help)
                .help_heading(option.heading);
            match option.value {
                Some(name) => arg.value_name(name),
                None => arg
                    .action(ArgAction::Set)
                    .num_args(0)
                    .default_missing_value("1"),
            }
            .value_parser(check)
        }))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl FromArgMatches for PlainArguments {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        Ok(Self(
            PLAIN_OPTIONS
                .iter()
                .map(|option| matches.get_one(option.name).cloned())
                .collect(),
        ))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|new| *self = new)
    }
}
