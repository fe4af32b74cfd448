//! The messages between a client and the head, and all that they carry.

mod attachment;
mod environment;
mod failure;
mod ids;
mod job;
mod log;
mod messages;
mod queueing;
mod restarts;
mod stack;
mod status;

pub use attachment::*;
pub use environment::*;
pub use failure::*;
pub use ids::*;
pub use job::*;
pub use log::*;
pub use messages::*;
pub use queueing::*;
pub use restarts::*;
pub use stack::*;
pub use status::*;
