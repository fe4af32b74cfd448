//! A head and one more daemon, with a job that has a rank on each. Only their state machines are
//! real: whatever they ask of their nodes succeeds at once.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use placement::{CpuSet, HostSelection, LocalNames, Object, Topology};
use state_machine::*;

/// The name that the recorded PMIx conversations use.
pub const RUN: &str = "prterun-head-5";
const CLIENT: ClientId = ClientId(1);
const NODES: [NodeId; 2] = [NodeId::HEAD, NodeId(1)];
/// Time enough for every deadline of a job, with heartbeats in between.
const MOST_TICKS: usize = 64;
/// Longer than the machines hold anything back to bundle it.
const MOMENT: Duration = Duration::from_millis(100);

pub struct Cluster {
    machines: [Machine; 2],
    now: Time,
    events: VecDeque<(NodeId, Event)>,
    running: BTreeSet<(NodeId, ProcId)>,
    /// The number of a frame, and the bytes that arrive in its place.
    forgery: Option<(usize, Vec<u8>)>,
    pub frames: Vec<Vec<u8>>,
    pub status: Option<u8>,
}

pub fn local_names() -> LocalNames {
    LocalNames::new("head".into(), || &[])
}

pub fn topology() -> Arc<Topology> {
    let groups = |size: u32| -> Vec<CpuSet> {
        let group = |index| (index * size..(index + 1) * size).collect();
        (0..8 / size).map(group).collect()
    };
    let levels = [
        (Object::Package, groups(4)),
        (Object::Core, groups(2)),
        (Object::HwThread, groups(1)),
    ];
    Arc::new(Topology::new(levels, Vec::new()))
}

fn job() -> JobSpec {
    let mut app = AppSpec {
        argv: vec!["program".into()],
        ..AppSpec::default()
    };
    app.placement.count = Some(2);
    (app.placement.policy).set_map_by("node".parse().unwrap());
    let options = JobOptions {
        trace: true,
        report_ranks: true,
        ..JobOptions::default()
    };
    JobSpec {
        apps: vec![app],
        options,
        ..JobSpec::default()
    }
}

impl Cluster {
    /// Returns once the ranks run.
    pub fn start(forgery: Option<(usize, Vec<u8>)>) -> Self {
        let run = Run {
            name: RUN.into(),
            nonce: 1,
            width: 2,
            node_timeout: Duration::from_secs(30),
            piece_size: Run::PIECE_SIZE,
        };
        let config = HeadConfig {
            run: run.clone(),
            hosts: HostSelection::from_list("head:4,a:4").unwrap().hosts(),
            local: local_names(),
            launch_mode: LaunchMode::Head,
            launch_deadline: Duration::from_secs(60),
            relay_daemon_logs: true,
            persistent: false,
            in_allocation: false,
            own_daemon: None,
            environment: Default::default(),
        };
        let mut cluster = Self {
            machines: [Machine::head(config), Machine::member(run, NODES[1])],
            now: Time(1 << 50),
            events: VecDeque::new(),
            running: BTreeSet::new(),
            forgery,
            frames: Vec::new(),
            status: None,
        };
        let is_honest = cluster.forgery.is_none();
        cluster.boot(NodeId::HEAD);
        cluster.request(Request::Submit(Box::new(job())));
        assert!(!is_honest || cluster.running.len() == 2, "no ranks to fuzz");
        cluster
    }

    pub fn request(&mut self, request: Request) {
        (self.events).push_back((NodeId::HEAD, Event::Client(CLIENT, request)));
        self.settle();
    }

    /// Tells each node of something that its rank did.
    pub fn on_each_rank(&mut self, event: impl Fn(ProcId) -> LocalEvent) {
        for node in NODES {
            let (job, rank) = (JobId(1), Rank(node.0));
            if self.running.contains(&(node, ProcId { job, rank })) {
                self.tell(node, event(ProcId { job, rank }));
                self.settle();
            }
        }
    }

    /// Lets every rank exit, and time pass until the client has its status.
    pub fn finish(&mut self) {
        for _ in 0..MOST_TICKS {
            for (node, proc) in self.running.clone() {
                self.exit(node, proc, 0);
            }
            self.settle();
            let (None, Some(deadline)) = (self.status, self.next_deadline()) else {
                return;
            };
            self.tick(deadline);
        }
    }

    fn next_deadline(&self) -> Option<Time> {
        self.machines
            .iter()
            .filter_map(Machine::next_deadline)
            .min()
    }

    fn tick(&mut self, deadline: Time) {
        self.now = self.now.max(deadline);
        self.events.extend(NODES.map(|node| (node, Event::Tick)));
        self.handle_events();
    }

    /// Runs until nothing is due within a moment.
    fn settle(&mut self) {
        self.handle_events();
        let soon = self.now + MOMENT;
        while let Some(deadline) = self.next_deadline().filter(|&next| next <= soon) {
            self.tick(deadline);
        }
    }

    fn handle_events(&mut self) {
        while let Some((node, event)) = self.events.pop_front() {
            self.machines[node.0 as usize].handle(self.now, event);
            while let Some(effect) = self.machines[node.0 as usize].poll() {
                match effect {
                    Effect::Local(effect) => self.act_locally(node, effect),
                    Effect::Tree(effect) => self.act_on_tree(node, effect),
                    Effect::Notify(_, Notice::Finished(status)) => self.status = Some(status),
                    Effect::Notify(..) | Effect::AskTimeLeft | Effect::Exit(_) => {}
                }
            }
        }
    }

    fn tell(&mut self, node: NodeId, event: LocalEvent) {
        self.events.push_back((node, Event::Local(event)));
    }

    fn boot(&mut self, node: NodeId) {
        let here = NodeInfo {
            hostname: "host".into(),
            pid: 2,
            uid: 1000,
            environment: Default::default(),
            topology: topology(),
            hardware: Hardware::default(),
            endpoints: Endpoints::default(),
        };
        self.tell(node, LocalEvent::Ready(Box::new(here)));
    }

    fn exit(&mut self, node: NodeId, proc: ProcId, status: u8) {
        if self.running.remove(&(node, proc)) {
            self.tell(
                node,
                LocalEvent::Exited(proc, Ending::Exited(status), Default::default()),
            );
            self.tell(node, LocalEvent::OutputEnded(proc, Channel::Stdout));
            self.tell(node, LocalEvent::OutputEnded(proc, Channel::Stderr));
        }
    }

    fn act_locally(&mut self, node: NodeId, effect: LocalEffect) {
        match effect {
            LocalEffect::Prepare(job, Preparation { bindings, .. }) => {
                let located = |cpus: Option<CpuSet>| Some((cpus?, "SK0".into()));
                let prepared = Prepared {
                    bindings: bindings.into_iter().map(located).collect(),
                    ..Prepared::default()
                };
                self.tell(node, LocalEvent::Prepared(job, Ok(prepared)));
            }
            LocalEffect::Spawn(batch) => {
                for RankStart { rank, .. } in batch.ranks {
                    let job = batch.job;
                    self.running.insert((node, ProcId { job, rank }));
                    self.tell(node, LocalEvent::Started(ProcId { job, rank }, 3));
                }
            }
            LocalEffect::Signal(job, ranks, Signal::TERM | Signal::KILL)
            | LocalEffect::Relay(job, ranks, Signal::TERM) => {
                for rank in ranks {
                    self.exit(node, ProcId { job, rank }, 143);
                }
            }
            LocalEffect::Release(job, _) => {
                (self.running).retain(|&(on, proc)| (on, proc.job) != (node, job));
                self.tell(node, LocalEvent::Released(job));
            }
            LocalEffect::ReadFile(task, _) => {
                self.tell(node, LocalEvent::FileRead(task, Ok("a\n".into())));
            }
            LocalEffect::Inspect { task, pids, .. } => {
                let gone = pids.iter().map(|_| None).collect();
                self.tell(node, LocalEvent::Inspected(task, gone));
            }
            _ => {}
        }
    }

    fn act_on_tree(&mut self, from: NodeId, effect: TreeEffect) {
        let mut tell = |node, event| self.events.push_back((node, Event::Tree(event)));
        match effect {
            TreeEffect::Start(daemons) => {
                for (node, _) in daemons {
                    let news = match NODES.contains(&node) {
                        true => LaunchEvent::Announced(Contact(Default::default())),
                        false => LaunchEvent::NotRun("no such host".into()),
                    };
                    let launched = LaunchEvent::Launched("ssh".into());
                    tell(from, TreeEvent::Starter(node, launched));
                    tell(from, TreeEvent::Starter(node, news));
                }
            }
            TreeEffect::Adopt(state_machine::NewChild { node, adoption, .. })
                if [from, node] == NODES =>
            {
                tell(from, TreeEvent::ChildLinked(node));
                tell(node, TreeEvent::ParentLinked(from, adoption));
                self.boot(node);
            }
            TreeEffect::Send(to, frame) if NODES.contains(&to) => {
                let sent = postcard::to_stdvec(&frame).unwrap();
                let forged = (self.forgery).take_if(|(number, _)| *number == self.frames.len());
                let arrived = forged.as_ref().map_or(&sent, |(_, bytes)| bytes);
                match postcard::from_bytes(arrived) {
                    Ok(frame) => tell(to, TreeEvent::Frame(from, frame)),
                    Err(error) => tell(to, TreeEvent::LinkLost(from, error.to_string())),
                }
                self.frames.push(sent);
            }
            _ => {}
        }
    }
}
