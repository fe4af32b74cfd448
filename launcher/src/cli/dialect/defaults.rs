//! All that depends on the dialect, in one table.

use client::{Dialect, Stdout};

#[derive(Clone, Copy, Debug)]
pub struct Defaults {
    pub hosts: HostDefaults,
    pub stdout: Stdout,
    /// `MPI_UNIVERSE_SIZE` is the number of slots. Otherwise it is not set.
    pub universe_is_slots: bool,
    /// What `--version` and `-h` say that rankrun replaces. Tools find their options by these words,
    /// so each names only its own launcher.
    pub replaces: &'static str,
}

/// What decides the number of ranks and their hosts.
#[derive(Clone, Copy, Debug)]
pub struct HostDefaults {
    /// Any number of ranks may run, and they are bound only if asked.
    pub oversubscribe: bool,
}

pub const fn of(dialect: Dialect) -> Defaults {
    match dialect {
        Dialect::OpenMpi => Defaults {
            hosts: HostDefaults {
                oversubscribe: false,
            },
            stdout: Stdout::Terminal,
            universe_is_slots: true,
            replaces: "mpirun (Open MPI) 5.0.0 and 4.1",
        },
        Dialect::Hydra => Defaults {
            hosts: HostDefaults {
                oversubscribe: true,
            },
            stdout: Stdout::Pipe,
            universe_is_slots: false,
            replaces: "HYDRA, the launcher of MPICH 5.0 and 4",
        },
        Dialect::Intel => Defaults {
            hosts: HostDefaults {
                oversubscribe: true,
            },
            stdout: Stdout::Pipe,
            universe_is_slots: false,
            replaces: "the launcher of the Intel(R) MPI Library for Linux* OS, Version 2021",
        },
    }
}
