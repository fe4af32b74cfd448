//! The files from which Hydra and Intel's launcher take options that nobody typed.

use std::path::{Path, PathBuf};

use client::Dialect;

use super::Context;
use super::foreign::NO_DEFAULT_FILES;

/// Those that exist, weakest first. `typed` has the names of the command line's options.
pub fn find(dialect: Dialect, typed: &[String], context: &Context) -> Vec<PathBuf> {
    let has = |option| typed.iter().any(|it| it == option);
    let under = |variable, path| Some(Path::new(context.variable_os(variable)?).join(path));
    let paths = match dialect {
        _ if context.is_called_rankrun => vec![],
        Dialect::Hydra if !has("configfile") => {
            let named = context.variable_os("HYDRA_CONFIG_FILE").map(PathBuf::from);
            vec![named.or_else(|| under("HOME", ".mpiexec.hydra.conf"))]
        }
        // Intel's also reads ./mpiexec.conf, with which whoever may write there could run a command.
        Dialect::Intel if !has(NO_DEFAULT_FILES) => vec![
            under("I_MPI_ROOT", "intel64/etc/mpiexec.conf"),
            under("HOME", ".mpiexec.conf"),
        ],
        _ => vec![],
    };
    let paths = paths.into_iter().flatten();
    paths.filter(|path| (context.read)(path).is_ok()).collect()
}
