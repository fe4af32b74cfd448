//! How much a client may send. `docs/pmix.md` lists these.

/// libpmix 6 puts its command line in the handshake; its own server has the same limit.
pub const HANDSHAKE_BYTES: usize = 128 << 10;
/// A commit holds its global keys twice.
pub const MESSAGE_BYTES: usize = 64 << 20;
/// Per rank and scope. libpmix 6 refuses a reply of over 32 MiB.
pub const COMMITTED_BYTES: usize = 30 << 20;
/// What a stored key costs beside its text, so that many small ones reach the limit too.
pub const BYTES_PER_KEY: usize = 64;
pub const NESTING: usize = 32;
/// Directives, keys, arguments or programs in one list.
pub const LIST_ITEMS: usize = 1 << 18;
pub const LISTED_PROCS: usize = 1 << 21;
pub const QUERY_KEYS: usize = 256;
pub const OPEN_CALLS: usize = 1 << 16;
pub const EVENT_CODES: usize = 1 << 12;
/// Of one client, counting those that it has cancelled.
pub const MONITORS: usize = 1 << 12;
pub const INVITED_GROUPS: usize = 1 << 12;
pub const CACHED_EVENTS: usize = 64;
pub const CACHED_EVENT_BYTES: usize = 64 << 10;
/// Output that waits for a tool to ask for it.
pub const KEPT_OUTPUT_BYTES: usize = 1 << 20;
pub const PULLS: usize = 1 << 12;
/// A PMI-1 line, or all the lines of a spawn.
pub const PMI1_COMMAND_BYTES: usize = 1 << 20;
