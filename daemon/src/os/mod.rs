//! Small wrappers of the kernel and the runtime. They know nothing of jobs.

pub(crate) mod blocking;
pub(crate) mod clock;
pub(crate) mod core_file;
pub(crate) mod fcntl;
pub(crate) mod kill_on_exit;
pub(crate) mod limits;
pub(crate) mod memory;
pub(crate) mod processes;
pub(crate) mod ptrace;
pub(crate) mod readiness;
pub(crate) mod samples;
pub(crate) mod signals;
pub(crate) mod socket;
pub(crate) mod tcp_table;
pub(crate) mod this_process;
pub(crate) mod tracer;
pub(crate) mod unauthenticated;
pub(crate) mod usage;
