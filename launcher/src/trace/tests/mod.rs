//! Logs made up to order, taken through the formats and the analysis.

mod causes;
mod formats;

use client::{
    Activity, DaemonStep, Entry, JobId, JobStep, NodeId, Notice, ProcId, ProcStep, Rank, Span,
    Step, StopReason, Time,
};

use super::analysis::Analysis;
use super::timeline::Timeline;
use super::{EventLog, state_lines};

const RUN: &str = "prterun-login-77";
const JOB: JobId = JobId(1);
const EPOCH: u64 = 1_800_000_000_000_000;
const NODES: u32 = 4;

/// A job on four remote nodes whose clocks differ by hours. Delays are in milliseconds.
#[derive(Clone, Copy)]
struct Scenario {
    ranks: u32,
    /// Of node 2.
    lookup: u64,
    /// Of node 3.
    login: u64,
    /// Node 4 is started by node 3, this long before the head has node 3's report.
    chained: Option<u64>,
    /// Of rank 5.
    before_init: u64,
    /// As in MPICH, where a node's ranks meet in shared memory before their first fence.
    neighbours_wait: bool,
    work: u64,
    /// The job is ended this long after its launch.
    timeout: Option<u64>,
}

impl Default for Scenario {
    fn default() -> Self {
        Self {
            ranks: 8,
            lookup: 1,
            login: 100,
            chained: None,
            before_init: 20,
            neighbours_wait: false,
            work: 10,
            timeout: None,
        }
    }
}

fn clock_offset(node: NodeId) -> i64 {
    [0, 3_600_000_000, -7_200_000_000, 5, 0][node.0 as usize]
}

fn time(node: NodeId, milliseconds: u64) -> Time {
    Time((EPOCH + milliseconds * 1000).strict_add_signed(clock_offset(node)))
}

#[derive(Default)]
struct Script(Vec<Entry>);

impl Script {
    fn log(&mut self, node: NodeId, at: u64, step: Step) {
        self.0.push(Entry {
            at: time(node, at),
            node,
            step,
            file: "head.rs".into(),
            line: 1,
        });
    }

    fn job(&mut self, at: u64, step: JobStep) {
        self.log(NodeId::HEAD, at, Step::Job(JOB, step));
    }

    fn span(&mut self, node: NodeId, from: u64, to: u64, activity: Activity) {
        let began = time(node, from);
        self.log(node, to, Step::Span(Span { activity, began }));
    }

    /// Returns when it reported.
    fn daemon(&mut self, node: NodeId, turn: u64, lookup: u64, login: u64) -> u64 {
        let (launched, announced) = (turn + lookup, turn + lookup + login);
        self.span(NodeId::HEAD, turn, launched, Activity::NameLookup(node));
        self.span(node, announced - 1, announced + 4, Activity::Topology);
        self.span(
            NodeId::HEAD,
            announced,
            announced + 2,
            Activity::Connect(node),
        );
        for (at, step) in [
            (launched, DaemonStep::Launched),
            (announced, DaemonStep::Announced),
            (announced + 5, DaemonStep::Reported),
        ] {
            self.log(NodeId::HEAD, at, Step::Daemon(node, step));
        }
        announced + 5
    }
}

impl Scenario {
    fn daemons(self, script: &mut Script) -> u64 {
        for node in 1..=NODES {
            script.log(
                NodeId::HEAD,
                0,
                Step::Daemon(NodeId(node), DaemonStep::Wanted),
            );
        }
        let first = script.daemon(NodeId(1), 0, 1, 100);
        let second = script.daemon(NodeId(2), 0, self.lookup, 100);
        let third = script.daemon(NodeId(3), 0, 1, self.login);
        let turn = self.chained.map_or(0, |lead| third - lead);
        let fourth = script.daemon(NodeId(4), turn, 1, 100);
        first.max(second).max(third).max(fourth)
    }

    fn entries(self) -> Vec<Entry> {
        let mut script = Script::default();
        script.job(0, JobStep::Submitted);
        let ready = self.daemons(&mut script);
        let launch = ready + 1;
        let registered = launch + 3 + self.before_init.max(20);
        let fence = registered + 12;
        let exit = fence + self.work;
        let stop = self.timeout.map(|timeout| launch + timeout);
        let in_time = |at: u64| stop.is_none_or(|stop| at < stop);
        for rank in 0..self.ranks {
            let init = launch + 3 + if rank == 5 { self.before_init } else { 20 };
            let waits = self.neighbours_wait && rank != 5 && rank % NODES == 5 % NODES;
            let entry = if waits { registered + 11 } else { init + 10 };
            let mut steps = vec![
                (launch + 1, ProcStep::Assigned),
                (launch + 3, ProcStep::Running),
                (init, ProcStep::Initialized),
                (entry, ProcStep::FenceEntered),
                (fence, ProcStep::FenceLeft),
                (exit, ProcStep::Finalized),
                (exit + 1, ProcStep::Reaped),
                (exit + 2, ProcStep::OutputEnded),
                (exit + 2, ProcStep::Ended),
            ];
            steps.retain(|(at, _)| in_time(*at));
            let killed = [ProcStep::OutputEnded, ProcStep::Reaped, ProcStep::Killed];
            steps.extend(stop.iter().flat_map(|stop| killed.map(|it| (stop + 1, it))));
            let proc = ProcId {
                job: JOB,
                rank: Rank(rank),
            };
            for (at, step) in steps {
                script.log(NodeId(1 + rank % NODES), at, Step::Proc(proc, step));
            }
        }
        let steps = [
            (ready, JobStep::DaemonsReported),
            (ready, JobStep::Mapping),
            (launch, JobStep::Mapped),
            (launch, JobStep::LaunchSent),
            (launch + 4, JobStep::Running),
            (registered + 1, JobStep::Registered),
        ];
        for (at, step) in steps.into_iter().filter(|(at, _)| in_time(*at)) {
            script.job(at, step);
        }
        if let Some(stop) = stop {
            script.job(stop, JobStep::Stopping(StopReason::Killed));
        }
        let end = stop.unwrap_or(exit) + 3;
        script.job(end, JobStep::Ended);
        script.job(end + 1, JobStep::Notified);
        script.0
    }

    /// Each node's entries in one batch, the head's first.
    fn notices(self) -> Vec<Notice> {
        let mut entries = self.entries();
        entries.sort_by_key(|entry| (entry.node, entry.at));
        let names = (0..=NODES).map(NodeId).map(|node| Notice::Node {
            node,
            host: format!("node{}", node.0),
            pid: std::process::id() + node.0,
            clock_offset: clock_offset(node),
        });
        let batches = entries.chunk_by(|a, b| a.node == b.node);
        names
            .chain(batches.map(|it| Notice::Log(it.to_vec())))
            .collect()
    }

    fn timeline(self) -> Timeline {
        let mut log = EventLog::new(RUN);
        self.notices().iter().for_each(|notice| log.note(notice));
        log.into()
    }

    fn state_lines(self) -> String {
        let mut printer = state_lines::Printer::new(RUN);
        let notices = self.notices().into_iter().chain([Notice::Finished(0)]);
        notices.map(|notice| printer.lines(&notice)).collect()
    }
}

fn cause(timeline: &Timeline) -> String {
    Analysis::of(timeline, None).unwrap().cause()
}

#[track_caller]
fn assert_begins(text: &str, start: &str) {
    assert!(text.starts_with(start), "{text}");
}
