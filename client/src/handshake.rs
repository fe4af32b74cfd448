//! A client's first message is its build. Postcard does not describe itself, so both ends must be one.

use std::fs::File;
use std::io::Read;
use std::sync::LazyLock;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD as BASE64, Engine};
use bytes::Bytes;
use sha2::{Digest, Sha256};

use crate::frame;

/// This program, even after its file was replaced or removed.
pub const OWN_EXECUTABLE: &str = "/proc/self/exe";

/// Tells this build from all others. The linker puts its hash of the whole program in the first
/// page, with the size of every segment.
pub static BUILD: LazyLock<String> = LazyLock::new(|| {
    let mut page = Vec::with_capacity(4096);
    // Without /proc, the version alone tells builds apart.
    let _ = File::open(OWN_EXECUTABLE).and_then(|file| file.take(4096).read_to_end(&mut page));
    let hash = BASE64.encode(&Sha256::digest(page)[..9]);
    format!("{}-{hash}", env!("CARGO_PKG_VERSION"))
});

pub fn greeting() -> Bytes {
    frame::encode(&*BUILD).expect("a string can be serialized")
}
