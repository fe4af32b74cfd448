//! End-to-end tests: the real binary, with real MPI libraries, sshd and Slurm.
//!
//! Each module is one topic. `harness` says how to write a test.

#[macro_use]
pub mod harness;

mod command_lines;
mod comparison;
mod doctor;
mod dvm;
mod families;
mod fault_tolerance;
mod faults;
mod guards;
mod hangs;
mod hosts;
mod input;
mod load;
mod manual;
mod mpi;
mod node;
mod options;
mod output;
mod package;
mod placement;
mod pmix;
mod probes;
mod processes;
mod restarts;
mod signals;
mod singleton;
mod spawn;
mod stacks;
mod steps;
mod stuck;
mod tools;
mod trace;
mod usage;
mod watch;
mod workloads;
