//! End-to-end tests: the real binary, with real MPI libraries, sshd and Slurm.
//!
//! Each module is one topic. `harness` says how to write a test.

#[macro_use]
pub mod harness;

mod mpi;
mod node;
mod processes;
