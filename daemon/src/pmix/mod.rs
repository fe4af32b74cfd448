//! The sockets of this node's PMIx server. The protocol itself is in the state machine.

mod connections;
mod listeners;

pub(crate) use self::connections::Connections;
pub(crate) use self::listeners::listen;
