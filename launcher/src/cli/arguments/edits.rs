//! Options that change a variable of one program, whatever value it has on the rank's node.

use std::ffi::OsString;

use clap::Args;

#[derive(Clone, Debug, Default, Args)]
#[group(skip)]
#[command(next_help_heading = "Environment")]
pub struct EditArguments {
    /// Put VALUE before a variable's value; NAME[;] names another separator than ':'
    #[arg(long, num_args = 2, value_names = ["NAME", "VALUE"], allow_hyphen_values = true)]
    pub prepend_env: Vec<OsString>,
    /// Put VALUE after it likewise
    #[arg(long, num_args = 2, value_names = ["NAME", "VALUE"], allow_hyphen_values = true)]
    pub append_env: Vec<OsString>,
    /// Keep NAME or PREFIX* from the ranks
    #[arg(long, value_name = "NAMES", value_delimiter = ',')]
    pub unset_env: Vec<OsString>,
    /// As --unset-env, and never for the later programs
    #[arg(long, value_name = "NAMES", value_delimiter = ',')]
    pub envexcl: Vec<OsString>,
}

impl EditArguments {
    /// As with `-x`, the first program's reach the later ones.
    pub fn take_from_first(&mut self, first: &mut Self) {
        self.prepend_env.append(&mut first.prepend_env);
        self.append_env.append(&mut first.append_env);
        self.unset_env.append(&mut first.unset_env);
    }
}
