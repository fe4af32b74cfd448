//! The keeper: a small process that spawns and reaps ranks, and cleans up if the daemon dies.

pub(crate) struct Keeper;

impl Keeper {
    /// Call it before any thread starts.
    pub(crate) fn fork() -> std::io::Result<Self> {
        Ok(Self)
    }
}
