//! An encrypted connection between two daemons.
//!
//! A link is a `transport` that `noise` secures and that carries `frames`. One side `dial`s, and
//! the other `listen`s on the chosen `interfaces`.

mod dial;
mod error;
mod frames;
mod interfaces;
mod listen;
mod noise;
mod transport;

pub use dial::{Dialer, look_up};
pub use error::{LinkError, SECRET_FILE_VARIABLE, SECRET_VARIABLE};
pub use frames::exchange;
pub use listen::{Endpoint, Listener};
pub use noise::{Handshake, Link, PrivateKey, PublicKey, Secret};
pub use noise::{LONGEST_RECORD, TAG, read_record, refused, write_record};
pub use transport::{Keepalive, Transport};
