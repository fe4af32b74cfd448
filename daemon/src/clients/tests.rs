use std::fs::{self, Permissions};
use std::io::{Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use bytes::Bytes;

use tempfile::TempDir;
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};
use tokio::task::LocalSet;

use super::*;
use crate::os::blocking::BlockingTask;
use client::*;

/// The head's side of the socket, in a directory whose path no socket address can hold.
struct Fixture {
    _scratch: TempDir,
    root: PathBuf,
    socket: PathBuf,
    clients: Rc<Clients>,
    inbox: UnboundedReceiver<Event>,
}

async fn with_head(test: impl AsyncFnOnce(Fixture)) {
    let run = async {
        let scratch = TempDir::new().unwrap();
        let root = scratch.path().canonicalize().unwrap().join("r".repeat(200));
        let directory = root.join(client::session_directory::directory_prefix() + "test");
        fs::create_dir_all(&directory).unwrap();
        fs::set_permissions(&directory, Permissions::from_mode(0o700)).unwrap();
        let (events, inbox) = unbounded_channel();
        let clients = Clients::new(Connector::new(events));
        test(Fixture {
            _scratch: scratch,
            root,
            socket: clients.listen(&directory, "a run", true).unwrap(),
            clients,
            inbox,
        })
        .await
    };
    let limit = Duration::from_secs(60);
    let tasks = LocalSet::new();
    let bounded = tokio::time::timeout(limit, tasks.run_until(run));
    bounded.await.unwrap();
}

impl Fixture {
    fn both_kinds(&self) -> [Connection; 2] {
        let remote = Connection::open(&self.socket).unwrap();
        [self.clients.connector.connect(), remote]
    }

    async fn introduce(&mut self, connection: &Connection) -> ClientId {
        let sent = Request::Input(InputKind::Stdin, Bytes::from(vec![7; 1 << 20]));
        connection.sender().send(sent.clone());
        loop {
            if let Event::Client(client, request) = self.inbox.recv().await.unwrap() {
                assert_eq!(request, sent);
                return client;
            }
        }
    }
}

async fn drain(mut connection: Connection) -> Vec<Notice> {
    let notices = move || std::iter::from_fn(|| connection.recv(None).ok()?).collect();
    BlockingTask::start(notices).outcome().await
}

fn heads(root: &Path) -> Vec<HeadInfo> {
    running_heads(Some(root.as_os_str()))
}

#[tokio::test]
async fn notices_arrive_in_order_and_the_last_closes_the_connection() {
    with_head(async |mut head| {
        for mut connection in head.both_kinds() {
            let client = head.introduce(&connection).await;
            assert_eq!(connection.recv(Some(Duration::ZERO)), Ok(None));
            let sent = [Notice::Remark("x".repeat(1 << 20)), Notice::Finished(3)];
            for notice in sent.clone() {
                head.clients.notify(client, notice);
            }
            assert_eq!(drain(connection).await, sent);
        }
    })
    .await;
}

#[tokio::test]
async fn a_renewed_connection_serves_one_client_after_another() {
    with_head(async |mut head| {
        let connection = Connection::open(&head.socket).unwrap();
        let mut clients = Vec::new();
        for status in 0..3 {
            connection.sender().send(Request::Renew);
            let client = head.introduce(&connection).await;
            assert!(!clients.contains(&client));
            clients.push(client);
            head.clients.notify(client, Notice::Finished(status));
            for &finished in &clients {
                head.clients.notify(finished, Notice::Remark("late".into()));
            }
        }
        head.clients.shutdown().await;
        assert_eq!(drain(connection).await, [0, 1, 2].map(Notice::Finished));
    })
    .await;
}

#[tokio::test]
async fn a_dropped_connection_is_reported_though_a_sender_remains() {
    with_head(async |mut head| {
        for connection in head.both_kinds() {
            let client = head.introduce(&connection).await;
            let sender = connection.sender();
            drop(connection);
            sender.send(Request::Shutdown);
            let event = head.inbox.recv().await;
            assert!(matches!(event, Some(Event::ClientGone(gone)) if gone == client));
            assert!(head.inbox.is_empty());
        }
    })
    .await;
}

#[tokio::test]
async fn a_stalled_client_delays_no_other() {
    with_head(async |mut head| {
        let [stalled, lively] = [(); 2].map(|()| Connection::open(&head.socket).unwrap());
        let client = head.introduce(&stalled).await;
        (head.clients).notify(client, Notice::Remark("x".repeat(4 << 20)));
        let client = head.introduce(&lively).await;
        head.clients.notify(client, Notice::Finished(0));
        assert_eq!(drain(lively).await, [Notice::Finished(0)]);
    })
    .await;
}

#[tokio::test]
async fn an_exiting_head_writes_out_what_it_sent() {
    with_head(async |mut head| {
        let connection = Connection::open(&head.socket).unwrap();
        let client = head.introduce(&connection).await;
        head.clients.notify(client, Notice::Queued { ahead: 1 });
        let connector = head.clients.connector.clone();
        head.clients.shutdown().await;
        assert_eq!(drain(connection).await, [Notice::Queued { ahead: 1 }]);
        assert_eq!(connector.connect().recv(None), Err(Disconnected));
    })
    .await;
}

#[tokio::test]
async fn another_build_or_an_oversized_message_is_cut_off() {
    with_head(async |mut head| {
        let other_build = frame::encode(&"x".repeat(handshake::BUILD.len())).unwrap();
        let other_build = [other_build, frame::encode(&Request::Shutdown).unwrap()].concat();
        let oversized = (MESSAGE_LIMIT as u32 + 1).to_be_bytes();
        let oversized = [&handshake::greeting()[..], &oversized].concat();
        for bytes in [&other_build[..], &oversized] {
            let mut stream = rendezvous::dial(&head.socket).unwrap();
            stream.set_nonblocking(false).unwrap();
            stream.write_all(bytes).unwrap();
            let closed = BlockingTask::start(move || stream.read(&mut [0]).unwrap_or(0));
            assert_eq!(closed.outcome().await, 0);
        }
        let event = head.inbox.recv().await;
        assert!(matches!(event, Some(Event::ClientGone(_))), "{event:?}");
    })
    .await;
}

#[tokio::test]
async fn a_head_is_listed_without_its_help_while_it_lives_in_a_private_directory() {
    with_head(async |head| {
        // The head's task cannot run meanwhile, just as if it were stopped.
        let expected = HeadInfo {
            host: None,
            socket: head.socket.clone(),
            pid: std::process::id(),
            name: "a run".into(),
            persistent: true,
            build: handshake::BUILD.clone(),
            allocation: AllocationId::of_this_process(),
        };
        assert_eq!(heads(&head.root), [expected]);

        let directory = head.socket.parent().unwrap();
        fs::set_permissions(directory, Permissions::from_mode(0o777)).unwrap();
        assert_eq!(heads(&head.root), []);
        fs::set_permissions(directory, Permissions::from_mode(0o700)).unwrap();

        head.clients.shutdown().await;
        assert!(head.socket.exists());
        assert_eq!(heads(&head.root), []);
    })
    .await;
}
