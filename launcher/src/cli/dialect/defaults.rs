//! All that depends on the dialect, in one table.

use client::{Dialect, Stdout};
use placement::{DefaultSlots, Object};

#[derive(Clone, Copy, Debug)]
pub struct Defaults {
    pub hosts: HostDefaults,
    pub binding: Binding,
    pub stdout: Stdout,
    /// What `--version` and `-h` say that rankrun replaces. Tools find their options by these words,
    /// so each names only its own launcher.
    pub replaces: &'static str,
}

/// What decides the number of ranks and their hosts.
#[derive(Clone, Copy, Debug, Default)]
pub struct HostDefaults {
    /// Any number of ranks may run.
    pub oversubscribe: bool,
    /// Ranks go round the hosts, and a host with no count takes so many a turn. `-map-by` then only
    /// orders a host's bindings. With `None`, each host is filled before the next.
    pub turn: Option<DefaultSlots>,
    /// A bare name, except in `-machinefile`, stands for all the host's slots and not for one rank.
    /// `I_MPI_PERHOST` is read, and `-machinefile` overrules it and `-ppn`.
    pub whole_hosts: bool,
    /// `MPI_UNIVERSE_SIZE`, by which programs spawn, is the number of slots. Otherwise it is not set.
    pub universe_is_slots: bool,
}

/// How ranks are bound if no option says.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Binding {
    /// As the mapping implies.
    Mapped,
    /// As `HYDRA_BINDING` says, or not at all.
    Unbound,
    /// As the `I_MPI_PIN` variables say, or each to its share of the host.
    Domains,
}

pub const fn of(dialect: Dialect) -> Defaults {
    match dialect {
        Dialect::OpenMpi => Defaults {
            hosts: HostDefaults {
                oversubscribe: false,
                turn: None,
                whole_hosts: false,
                universe_is_slots: true,
            },
            binding: Binding::Mapped,
            stdout: Stdout::Terminal,
            replaces: "mpirun (Open MPI) 5.0.0 and 4.1",
        },
        Dialect::Hydra => Defaults {
            hosts: HostDefaults {
                oversubscribe: true,
                turn: Some(DefaultSlots::Count(1)),
                whole_hosts: false,
                universe_is_slots: false,
            },
            binding: Binding::Unbound,
            stdout: Stdout::Pipe,
            replaces: "HYDRA, the launcher of MPICH 5.0 and 4",
        },
        Dialect::Intel => Defaults {
            hosts: HostDefaults {
                oversubscribe: true,
                turn: Some(DefaultSlots::Each(Object::Core)),
                whole_hosts: true,
                universe_is_slots: false,
            },
            binding: Binding::Domains,
            stdout: Stdout::Pipe,
            replaces: "the launcher of the Intel(R) MPI Library for Linux* OS, Version 2021",
        },
    }
}
