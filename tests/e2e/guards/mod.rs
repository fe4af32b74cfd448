//! What `docs/security.md` promises: unauthenticated connections disturb no job, and input past a limit is refused.

mod limits;
mod listeners;

/// Caps the memory of what follows. It is a soft limit, so a rank can lift its own.
const MEMORY_CAP: &str = "ulimit -Sd 400000";
