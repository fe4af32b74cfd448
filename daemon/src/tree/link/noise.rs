//! Keys, and the Noise handshakes that secure a transport.
//!
//! Every message is a record: two bytes of length, and that many bytes.

use std::ffi::OsString;
use std::io::{self, Read};
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use snow::params::DHChoice;
use snow::resolvers::{CryptoResolver, DefaultResolver};
use snow::{Builder, HandshakeState, TransportState};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use super::error::{LinkError, SECRET_FILE_VARIABLE, SECRET_VARIABLE};
use super::transport::Transport;

/// Parent and child know each other's public key.
const LINK: &str = "Noise_KK_25519_AESGCM_SHA256";
/// A daemon that someone else started knows the head's public key, and proves the secret.
const CALL: &str = "Noise_NKpsk0_25519_AESGCM_SHA256";
pub const LONGEST_RECORD: usize = u16::MAX as usize;
/// What encryption adds to a record.
pub const TAG: usize = 16;
/// What a caller adds to its first message if it can come back later.
const CAN_WAIT: &[u8] = &[1];
/// The whole answer to such a caller while there is no room for it.
pub const NO_ROOM: &[u8] = &[];
/// Each message of either handshake is a key, perhaps that byte, and a tag.
pub const HANDSHAKE_RECORD: usize = 32 + CAN_WAIT.len() + TAG;
/// The daemon itself must answer a handshake, and it may be starved.
pub const HANDSHAKE_DEADLINE: Duration = Duration::from_secs(45);

#[derive(Clone, Serialize, Deserialize)]
pub struct PrivateKey([u8; 32]);

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct PublicKey([u8; 32]);

impl PrivateKey {
    pub fn random() -> Self {
        Self(random_bytes())
    }

    pub fn public(&self) -> PublicKey {
        let curve = DefaultResolver.resolve_dh(&DHChoice::Curve25519);
        let mut curve = curve.expect("snow is built with this curve");
        curve.set(&self.0);
        PublicKey(curve.pubkey().try_into().expect("its keys have 32 bytes"))
    }
}

fn random_bytes() -> [u8; 32] {
    let mut bytes = [0; 32];
    getrandom::fill(&mut bytes).expect("the kernel has random numbers");
    bytes
}

/// What admits a daemon that someone else started, or a client on another host.
#[derive(Clone, Serialize, Deserialize)]
pub struct Secret([u8; 32]);

impl Secret {
    const LONGEST_FILE: u64 = 64 << 10;

    pub fn random() -> Self {
        Self(random_bytes())
    }

    pub fn random_text() -> String {
        random_bytes().map(|byte| format!("{byte:02x}")).concat()
    }

    /// From either variable, or else from `file`.
    pub fn find(file: Option<&OsString>) -> Result<Self, LinkError> {
        if let Some(text) = std::env::var_os(SECRET_VARIABLE) {
            return Self::from_text(text.as_encoded_bytes(), SECRET_VARIABLE);
        }
        let path = std::env::var_os(SECRET_FILE_VARIABLE).or(file.cloned());
        Self::in_file(&path.ok_or(LinkError::NoSecret)?)
    }

    pub fn in_file(path: &OsString) -> Result<Self, LinkError> {
        let (mut text, source) = (Vec::new(), path.to_string_lossy());
        std::fs::File::open(path)
            .and_then(|file| file.take(Self::LONGEST_FILE).read_to_end(&mut text))
            .map_err(|error| LinkError::UnreadableSecret(source.to_string(), error))?;
        Self::from_text(&text, &source)
    }

    /// What editors put around a line does not count.
    fn from_text(text: &[u8], source: &str) -> Result<Self, LinkError> {
        let text = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text);
        match text.trim_ascii() {
            [] => Err(LinkError::EmptySecret(source.into())),
            text => Ok(Self(Sha256::digest(text).into())),
        }
    }
}

pub struct Handshake {
    state: HandshakeState,
    /// Whether the dialling side can come back later.
    pub can_wait: bool,
}

impl Handshake {
    pub fn parent(run: &PrivateKey, child: &PublicKey) -> Self {
        Self::new(LINK, |noise| {
            let noise = noise.local_private_key(&run.0)?;
            noise.remote_public_key(&child.0)?.build_initiator()
        })
    }

    pub fn child(own: &PrivateKey, run: &PublicKey) -> Self {
        Self::new(LINK, |noise| {
            let noise = noise.local_private_key(&own.0)?;
            noise.remote_public_key(&run.0)?.build_responder()
        })
    }

    pub fn caller(run: &PublicKey, secret: &Secret) -> Self {
        Self::new(CALL, |noise| {
            let noise = noise.remote_public_key(&run.0)?;
            noise.psk(0, &secret.0)?.build_initiator()
        })
    }

    pub fn called(run: &PrivateKey, secret: &Secret) -> Self {
        Self::new(CALL, |noise| {
            let noise = noise.local_private_key(&run.0)?;
            noise.psk(0, &secret.0)?.build_responder()
        })
    }

    fn new<'keys>(
        pattern: &str,
        build: impl FnOnce(Builder<'keys>) -> Result<HandshakeState, snow::Error>,
    ) -> Self {
        let state = pattern.parse().map(Builder::new).and_then(build);
        Self {
            state: state.expect("the pattern is supported, and has its keys"),
            can_wait: false,
        }
    }

    /// Runs the dialling side.
    pub async fn initiate(&mut self, transport: &mut Transport) -> io::Result<()> {
        write_record(&mut transport.writer, &self.write()?).await?;
        match &read_record(&mut transport.reader, HANDSHAKE_RECORD).await?[..] {
            NO_ROOM if self.can_wait => Err(io::ErrorKind::ResourceBusy.into()),
            answer => self.read(answer),
        }
    }

    /// Runs the listening side, and returns its answer.
    pub fn respond(&mut self, record: &[u8]) -> io::Result<Vec<u8>> {
        self.read(record)?;
        self.write()
    }

    pub fn read(&mut self, record: &[u8]) -> io::Result<()> {
        let read = self.state.read_message(record, &mut [0; CAN_WAIT.len()]);
        self.can_wait |= read.map_err(refused)? > 0;
        Ok(())
    }

    pub fn write(&mut self) -> io::Result<Vec<u8>> {
        let mut record = vec![0; HANDSHAKE_RECORD];
        let payload = if self.can_wait { CAN_WAIT } else { &[] };
        let length = self.state.write_message(payload, &mut record);
        record.truncate(length.map_err(refused)?);
        Ok(record)
    }

    /// Once both messages have passed, it names this handshake on both sides.
    pub fn name(&self) -> Vec<u8> {
        self.state.get_handshake_hash().to_vec()
    }

    pub fn secure(self, transport: Transport) -> io::Result<Link> {
        let cipher = self.state.into_transport_mode().map_err(refused)?;
        Ok(Link { transport, cipher })
    }
}

pub struct Link {
    pub transport: Transport,
    pub cipher: TransportState,
}

impl Link {
    /// Sends a message that fits a record.
    pub async fn send(&mut self, message: &impl Serialize) -> io::Result<()> {
        let plain = postcard::to_stdvec(message).map_err(io::Error::other)?;
        let mut record = vec![0; plain.len() + TAG];
        let sealed = self.cipher.write_message(&plain, &mut record);
        sealed.map_err(|_| io::Error::other("the run's settings take more than 64 KiB"))?;
        write_record(&mut self.transport.writer, &record).await
    }

    pub async fn receive<T: DeserializeOwned>(&mut self) -> io::Result<T> {
        let record = read_record(&mut self.transport.reader, LONGEST_RECORD).await?;
        let mut plain = vec![0; record.len()];
        let opened = self.cipher.read_message(&record, &mut plain);
        postcard::from_bytes(&plain[..opened.map_err(refused)?]).map_err(refused)
    }
}

pub fn refused<E>(_cause: E) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, "not a message of this run")
}

/// Reads nothing beyond the record.
pub async fn read_record(
    reader: &mut (impl AsyncRead + Unpin),
    longest: usize,
) -> io::Result<Vec<u8>> {
    let length = usize::from(reader.read_u16().await?);
    if length > longest {
        return Err(refused(length));
    }
    let mut record = vec![0; length];
    reader.read_exact(&mut record).await?;
    Ok(record)
}

pub async fn write_record(writer: &mut (impl AsyncWrite + Unpin), record: &[u8]) -> io::Result<()> {
    let length = u16::try_from(record.len()).map_err(refused)?;
    let bytes = [&length.to_be_bytes(), record].concat();
    writer.write_all(&bytes).await
}

#[cfg(test)]
mod tests {
    use super::*;

    fn admits(mut initiator: Handshake, mut responder: Handshake) -> bool {
        let answer = responder.respond(&initiator.write().unwrap());
        answer.is_ok_and(|answer| initiator.read(&answer).is_ok())
    }

    #[test]
    fn only_the_run_adopts_and_only_the_daemon_it_means() {
        let [run, child, other] = [(); 3].map(|()| PrivateKey::random());
        let adopts = |parent, meant: &PrivateKey| {
            let listening = Handshake::child(&child, &run.public());
            admits(Handshake::parent(parent, &meant.public()), listening)
        };
        assert!(adopts(&run, &child));
        assert!(!adopts(&other, &child));
        assert!(!adopts(&run, &other));
    }

    #[test]
    fn a_secret_admits_however_an_editor_saved_it() {
        let run = PrivateKey::random();
        let call = |text: &str| {
            let [given, known] =
                [text, "sesame"].map(|text| Secret::from_text(text.as_bytes(), ""));
            admits(
                Handshake::caller(&run.public(), &given.unwrap()),
                Handshake::called(&run, &known.unwrap()),
            )
        };
        assert!(call("\u{feff}sesame \r\n\n"));
        assert!(!call("barley"));
        assert!(Secret::from_text(b" \n", "").is_err());
    }
}
