//! What the live view shows, and what each key changes. It knows no terminal.

use client::{JobState, NodeState, RankStatus, Status};
use crossterm::event::{KeyCode, KeyEvent, KeyModifiers};

use super::Update;
use super::rows::{self, Grouping, Member, Order};
use crate::report::{status, words};
use crate::usage::summary::{percent, size, spread, spreads};
use crate::usage::{JobUsage, Usage, findings};

const KEYS: &str = "q quit  v ranks/nodes/jobs  n c w m t sort  / filter";

#[derive(Default)]
pub struct View {
    pub usage: Usage,
    latest: Option<Update>,
    findings: Vec<Line>,
    grouping: Grouping,
    order: Order,
    is_reversed: bool,
    filter: String,
    is_typing: bool,
    /// The first row that is shown, and how many fit.
    top: usize,
    page: usize,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Action {
    Quit,
    Suspend,
    NextRun,
}

#[derive(Clone, Copy)]
pub enum Emphasis {
    None,
    Bold,
    Bar,
}

type Line = (Emphasis, String);

impl View {
    pub fn update(&mut self, update: Update) {
        if self.latest.as_ref().is_some_and(|it| it.run != update.run) {
            (self.usage, self.top) = (Usage::default(), 0);
        }
        if let Ok(status) = &update.status {
            let mut known = std::mem::take(&mut self.usage.jobs);
            for job in status.jobs.iter().filter(|job| job.size > 0) {
                let usage = known.remove(&job.job).unwrap_or(JobUsage::new(job.size));
                self.usage.jobs.insert(job.job, usage);
            }
            self.usage.sample(status);
        }
        self.findings.clear();
        for (id, job) in &self.usage.jobs {
            let whose = (self.usage.jobs.len() > 1).then(|| format!("job {id}: "));
            for finding in findings::of(job) {
                let text = whose.clone().unwrap_or_default() + &finding.text;
                let advice = format!("  try: {}", finding.advice);
                (self.findings).extend([(Emphasis::Bold, text), (Emphasis::None, advice)]);
            }
        }
        self.latest = Some(update);
    }

    pub fn press(&mut self, key: KeyEvent) -> Option<Action> {
        let is_control = key.modifiers.contains(KeyModifiers::CONTROL);
        match key.code {
            KeyCode::Char('c') if is_control => return Some(Action::Quit),
            KeyCode::Char('z') if is_control => return Some(Action::Suspend),
            KeyCode::Char(_) if is_control => {}
            KeyCode::Char(letter) if self.is_typing => self.filter.push(letter),
            KeyCode::Backspace if self.is_typing => _ = self.filter.pop(),
            KeyCode::Enter => self.is_typing = false,
            KeyCode::Esc => (self.filter, self.is_typing) = (String::new(), false),
            KeyCode::Char('/') => (self.filter, self.is_typing) = (String::new(), true),
            KeyCode::Char('q') => return Some(Action::Quit),
            KeyCode::Tab => return Some(Action::NextRun),
            KeyCode::Char('v') => {
                self.top = 0;
                self.grouping = match self.grouping {
                    Grouping::Ranks => Grouping::Nodes,
                    Grouping::Nodes => Grouping::Jobs,
                    Grouping::Jobs => Grouping::Ranks,
                }
            }
            KeyCode::Char('n') => self.sort(Order::Number),
            KeyCode::Char('c') => self.sort(Order::Cpu),
            KeyCode::Char('w') => self.sort(Order::Wait),
            KeyCode::Char('m') => self.sort(Order::Memory),
            KeyCode::Char('t') => self.sort(Order::Threads),
            KeyCode::Up => self.top = self.top.saturating_sub(1),
            KeyCode::Down => self.top = self.top.saturating_add(1),
            KeyCode::PageUp => self.top = self.top.saturating_sub(self.page),
            KeyCode::PageDown => self.top = self.top.saturating_add(self.page),
            KeyCode::Home => self.top = 0,
            KeyCode::End => self.top = usize::MAX,
            _ => {}
        }
        None
    }

    fn sort(&mut self, order: Order) {
        self.is_reversed = self.order == order && !self.is_reversed;
        (self.order, self.top) = (order, 0);
    }

    /// A whole screen. The table keeps half of it, however much there is to say above.
    pub fn lines(&mut self, width: usize, height: usize) -> Vec<Line> {
        let (mut lines, mut members) = (Vec::new(), Vec::new());
        let status = self.latest.as_ref().map(|it| (&it.run, &it.status));
        match status {
            None => lines.push((Emphasis::Bold, "waiting for an answer".to_owned())),
            Some((run, Err(why))) => lines.push((Emphasis::Bold, format!("{run}: {why}"))),
            Some((_, Ok(status))) => {
                for job in &status.jobs {
                    members.extend(job.ranks.iter().map(|it| Member::new(job, it, &self.usage)));
                }
                lines = overview(status, &members);
                lines.extend(self.findings.iter().cloned());
            }
        }
        lines.truncate(height.div_ceil(2));
        members.retain(|it| matches(it.rank, &self.filter));
        let mut rows = rows::rows(members, self.grouping, self.order);
        if self.is_reversed {
            rows.reverse();
        }
        self.page = height.saturating_sub(lines.len() + 2);
        self.top = self.top.min(rows.len().saturating_sub(self.page));
        let shown = &rows[self.top..rows.len().min(self.top + self.page)];
        let table = rows::render(shown, self.grouping, self.usage.jobs.len() > 1);
        let emphases = [Emphasis::Bar].into_iter();
        let emphases = emphases.chain(std::iter::repeat(Emphasis::None));
        lines.extend(emphases.zip(table.lines().map(str::to_owned)));
        lines.resize(height.saturating_sub(1), (Emphasis::None, String::new()));
        lines.push((Emphasis::Bar, self.footer(shown.len(), rows.len())));
        for (_, line) in &mut lines {
            *line = words::printable(line).chars().take(width).collect();
        }
        lines
    }

    fn footer(&self, shown: usize, all: usize) -> String {
        let place = format!("{}-{} of {all}", all.min(self.top + 1), self.top + shown);
        let runs = self.latest.as_ref().map_or(1, |it| it.runs);
        let next = if runs > 1 { "  Tab next run" } else { "" };
        match (self.is_typing, self.filter.as_str()) {
            (true, filter) => format!("{place}  show a host, or ranks as in 0-63: {filter}"),
            (false, "") => format!("{place}  {KEYS}{next}"),
            (false, filter) => format!("{place} that match {filter}  Esc all  {KEYS}{next}"),
        }
    }
}

fn matches(rank: &RankStatus, filter: &str) -> bool {
    let (first, last) = filter.split_once('-').unwrap_or((filter, filter));
    match (first.parse(), last.parse()) {
        (Ok(first), Ok(last)) => (first..=last).contains(&rank.rank.0),
        _ => rank.host.contains(filter),
    }
}

fn overview(status: &Status, members: &[Member]) -> Vec<Line> {
    let mut lines = vec![(Emphasis::Bold, format!("{}: {}", status.run, jobs(status)))];
    for state in [NodeState::Lost, NodeState::Unresponsive] {
        let nodes = status.nodes.iter().filter(|node| node.state == state);
        let hosts = words::list(nodes.map(|node| &node.host));
        let line = format!("{}: {hosts}", status::node_state(state));
        lines.extend((!hosts.is_empty()).then_some((Emphasis::Bold, line)));
    }
    if members.is_empty() {
        return lines;
    }
    let ranks = words::count(members.len(), "rank");
    let nodes = words::count(words::grouped(members, |it| &it.rank.host).len(), "node");
    let states = rows::states(members);
    lines.push((Emphasis::None, format!("{ranks} on {nodes}: {states}")));
    let only_job = Some(members[0].job.job).filter(|_| status.jobs.len() == 1);
    let name = |Member { job, rank, .. }: &Member| {
        let job = words::of_job(job.job, only_job);
        format!("rank {}{job} on {}", rank.rank, rank.host)
    };
    let of = |title, figure, show| {
        let value = |it: &Member<'_>| rows::total(&[*it], figure);
        let values = members.iter().filter_map(|it| Some((value(it)?, *it)));
        spread(title, values.collect(), show, name)
    };
    let table = spreads([
        of("CPU use", Order::Cpu, percent),
        of("memory", Order::Memory, size),
    ]);
    lines.extend(table.lines().map(|line| (Emphasis::None, line.to_owned())));
    lines
}

fn jobs(status: &Status) -> String {
    match &status.jobs[..] {
        [] => "no jobs".to_owned(),
        [job] => {
            let launched = job.launched.filter(|_| job.state == JobState::Running);
            let time = launched.map(|at| format!(" for {}", words::duration(status.at.since(at))));
            let (state, time) = (status::job_state(job.state), time.unwrap_or_default());
            format!("job {}, {state}{time}: {}", job.job, job.command)
        }
        jobs => {
            let groups = words::grouped(jobs, |job| status::job_state(job.state));
            words::list(groups.iter().map(|same| {
                let state = status::job_state(same[0].state);
                format!("{} {state}", words::count(same.len(), "job"))
            }))
        }
    }
}
