//! Runs shell scripts against the real binary, each on throwaway hosts of its own.
//!
//! ```text
//! for mpi in Mpi::installed() {
//!     sh("rankrun -n 2 --oversubscribe ./hello").program(mpi, "hello").run().ok();
//! }
//!
//! needs!(Testbed);
//! sh("rankrun -H node1,node2 hostname").nodes(2).run().ok().lines(["node1", "node2"]);
//! ```
//!
//! A script runs under `bash -e`, on a host named `head`, in a directory that holds only the
//! files it was given. It has `rankrun`, `mpirun`, `prun` and the other names on its `PATH`, the
//! functions of `helpers.sh`, an otherwise bare environment, and `$TESTS`, which names `tests/`.
//! Every host has its own network, `/tmp` and `/dev/shm`.
//!
//! A test fails if its script runs out of time, leaves a process or a file on any host, or has a step
//! that fails before the last. Write `exits 137 wait $!` for a step that must fail. `! a` and the `a`
//! of `a && b` never trip `-e`, and a pipeline has the status of its last command. A nested script
//! gets the same checks from `bash $TESTS/e2e/harness/run.sh FILE`.

#[macro_use]
mod needs;
mod outcome;
mod programs;
mod script;
mod tests;

pub use needs::{GridEngine, Need, Testbed};
pub use outcome::Outcome;
pub use programs::{Library, Mpi, Pmi2, Pmix, Python};
pub use script::{Script, rankrun, sh};

/// The root of the repository.
pub const PROJECT: &str = env!("CARGO_MANIFEST_DIR");
