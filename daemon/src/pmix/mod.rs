//! The sockets and rendezvous files of this node's PMIx server. The protocol itself is in the state machine.

mod connections;
mod listeners;
mod parent;
mod rendezvous;

pub(crate) use self::connections::Connections;
pub(crate) use self::listeners::listen;
pub(crate) use self::parent::connect_to_parent;
pub(crate) use self::rendezvous::publish;
pub use self::rendezvous::system_server;
