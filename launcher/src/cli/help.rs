//! `--help`, which fits a screen, and `--help all`.

use clap::{Arg, ArgAction, Command};

use super::words::Tables;

/// The options that most people need.
const COMMON: &[&str] = &[
    "count",
    "npernode",
    "host",
    "hostfile",
    "map_by",
    "bind_to",
    "oversubscribe",
    "gpus_per_proc",
    "export",
    "mca",
    "tag_output",
    "output_filename",
    "timeout",
    "display",
    "report_bindings",
    "verbose",
];

const THE_REST: &str = "Long options also work with one dash. '--help all' shows the rest.";

impl Tables {
    /// Both tables as one command.
    pub(super) fn joined(&self) -> Command {
        let flag = |name, letter, help| {
            let flag = Arg::new(name).long(name).short(letter).help(help);
            flag.action(ArgAction::SetTrue).help_heading("Help")
        };
        let mut joined = self.described.clone().disable_help_flag(true);
        if self.takes_programs() {
            joined = joined.override_usage(format!(
                "{} [OPTIONS] PROGRAM [ARGS] [: [OPTIONS] PROGRAM [ARGS]]...",
                self.described.get_name()
            ));
        }
        let options = self
            .program
            .get_arguments()
            .chain(self.whole.get_arguments());
        joined
            .args(
                options
                    .zip(0..)
                    .map(|(option, order)| option.clone().display_order(order)),
            )
            .arg(flag(
                "help",
                'h',
                "Show the common options; '--help all' shows all",
            ))
            .arg(flag("version", 'V', "Show the version"))
    }

    pub(super) fn help(&self, all: bool) -> String {
        let mut command = self.joined();
        if self.takes_programs() && !all {
            let own = command.get_after_help().map(|text| format!("\n{text}"));
            command = command
                .mut_args(|option| {
                    let is_common = COMMON.contains(&option.get_id().as_str());
                    let option = option.hide(!is_common).help_heading(None);
                    option.visible_alias(None).visible_short_alias(None)
                })
                .help_template("{about}\n\nUsage: {usage}\n\n{options}{after-help}")
                .after_help(THE_REST.to_owned() + &own.unwrap_or_default());
        }
        command.render_help().to_string()
    }

    fn takes_programs(&self) -> bool {
        self.program.get_arguments().next().is_some()
    }
}
