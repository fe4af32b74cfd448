//! Ranks, grouped by the call that they are in and the program's frames above it.

use client::{JobStatus, Layer, RankState, RankStatus, Stack, StackFrame, StackGap};

use super::{who, words};

/// Those of templates fill whole screens.
const LONGEST_NAME: usize = 120;

/// What ranks must share to be shown together. Those that sort first are the likeliest culprits.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Position<'a> {
    condition: Condition<'a>,
    frames: Result<Vec<&'a StackFrame>, &'a str>,
    gap: Option<&'a StackGap>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Condition<'a> {
    Stopped,
    InKernel(Option<&'a str>),
    Normal,
}

pub(super) fn stack(rank: &RankStatus) -> Option<&Stack> {
    rank.inspection.as_ref()?.stack.as_ref()
}

fn position(stack: &Stack) -> Position<'_> {
    Position {
        condition: match stack.kernel_state {
            'T' | 't' => Condition::Stopped,
            'D' => Condition::InKernel(stack.kernel_function.as_deref()),
            _ => Condition::Normal,
        },
        frames: (stack.frames.as_deref().map(from_call)).map_err(String::as_str),
        gap: stack.gap.as_ref(),
    }
}

/// Without what is inside the library's call, where a rank that waits is never at one place.
fn from_call(frames: &[StackFrame]) -> Vec<&StackFrame> {
    let own = match frames.iter().rposition(|it| it.layer == Layer::Mpi) {
        Some(outermost) => outermost + 1,
        None => (frames.iter().position(|it| it.layer == Layer::Program)).unwrap_or(0),
    };
    let (inside, outside) = frames.split_at(own);
    let is_call = |it: &&StackFrame| {
        it.function
            .as_ref()
            .is_some_and(|it| it.starts_with("MPI_"))
    };
    let call = inside.iter().rfind(is_call).or(inside.last());
    call.into_iter().chain(outside).collect()
}

/// The odd ones first.
fn groups(job: &JobStatus) -> Vec<(Position<'_>, Vec<&RankStatus>)> {
    let position_of = |rank| stack(rank).map(position);
    let groups = words::grouped(&job.ranks, |rank| position_of(*rank)).into_iter();
    let mut groups = Vec::from_iter(groups.filter_map(|it| Some((position_of(it[0])?, it))));
    groups.sort_by_key(|(position, ranks)| {
        let is_in_mpi = position
            .frames
            .iter()
            .flatten()
            .any(|it| it.layer == Layer::Mpi);
        (
            position.condition == Condition::Normal,
            ranks.len(),
            is_in_mpi,
        )
    });
    groups
}

/// Each distinct stack once.
pub fn stacks(job: &JobStatus) -> Vec<String> {
    first_stacks(job, usize::MAX)
}

pub(super) fn first_stacks(job: &JobStatus, count: usize) -> Vec<String> {
    let mut lines = Vec::new();
    for (position, ranks) in groups(job).into_iter().take(count) {
        let who = match condition(&position.condition) {
            Some(condition) => format!("{}, {condition}", who(&ranks)),
            None => who(&ranks),
        };
        let frames = match position.frames {
            Ok(frames) => whole_stack(&ranks).unwrap_or(frames),
            Err(why) => {
                lines.push(format!("no stack of {who}: {why}"));
                continue;
            }
        };
        lines.push(format!("stack of {who}:"));
        lines.extend(frame_lines(frames, position.gap));
    }
    lines
}

/// What is inside the call, too, if the ranks all rest at one place in it.
fn whole_stack<'a>(ranks: &[&'a RankStatus]) -> Option<Vec<&'a StackFrame>> {
    let first = stack(ranks[0])?;
    let rests_alike = |it: &Stack| it.kernel_state != 'R' && it.frames == first.frames;
    let frames = first.frames.as_ref().ok()?;
    (ranks
        .iter()
        .all(|rank| stack(rank).is_some_and(rests_alike)))
    .then(|| frames.iter().collect())
}

pub fn frame_lines<'a>(
    frames: impl IntoIterator<Item = &'a StackFrame>,
    gap: Option<&StackGap>,
) -> Vec<String> {
    let numbered = frames.into_iter().enumerate();
    let lines = numbered.map(|(depth, it)| format!("  #{depth:<2} {}", frame(it)));
    let gap = gap.map(|gap| match gap {
        StackGap::Callers => "  (its further callers are not known)".to_owned(),
        StackGap::Python(why) => format!("  (no Python frames: {why})"),
    });
    lines.chain(gap).collect()
}

fn frame(frame: &StackFrame) -> String {
    let function = frame.function.as_deref().unwrap_or("??");
    let function = match function.char_indices().nth(LONGEST_NAME) {
        Some((at, _)) => format!("{}...", &function[..at]),
        None => function.to_owned(),
    };
    match &frame.source {
        Some((file, line)) => format!("{function} at {file}:{line}"),
        None => format!("{function} in {}", frame.object),
    }
}

fn condition(condition: &Condition) -> Option<String> {
    Some(match condition {
        Condition::Stopped => "stopped".into(),
        Condition::InKernel(None) => "stuck in the kernel".into(),
        Condition::InKernel(Some(function)) => format!("stuck in the kernel ({function})"),
        Condition::Normal => return None,
    })
}

/// A line for each group, as in `rank 1 on node2 is in MPI_Recv, from exchange at halo.c:9`.
pub(super) fn places(job: &JobStatus, count: usize) -> Vec<String> {
    let groups = groups(job);
    let mut lines = Vec::new();
    for (index, (position, ranks)) in groups.iter().enumerate().take(count) {
        let is_rest = index > 0 && index + 1 == groups.len() && ranks.len() > 1;
        let verb = if ranks.len() == 1 { "is" } else { "are" };
        let place = match &position.frames {
            Ok(frames) => place(frames),
            Err(_) => "at an unknown place".into(),
        };
        let state = condition(&position.condition).map_or(String::new(), |it| it + ", ");
        lines.push(format!(
            "{} {verb} {state}{place}",
            subject(ranks, !is_rest)
        ));
    }
    let rest = Vec::from_iter(groups.iter().skip(count).flat_map(|it| it.1.clone()));
    if !rest.is_empty() {
        lines.push(format!("{}: elsewhere", subject(&rest, false)));
    }
    // Those that are left may be waiting for them.
    let has_ended = |rank: &&RankStatus| matches!(rank.state, RankState::Ended(_));
    let ended = Vec::from_iter(job.ranks.iter().filter(has_ended));
    if !ended.is_empty() {
        let verb = if ended.len() == 1 { "has" } else { "have" };
        lines.push(format!("{} {verb} ended", subject(&ended, true)));
    }
    lines
}

fn subject(ranks: &[&RankStatus], with_hosts: bool) -> String {
    let numbers = words::ranks(ranks.iter().map(|it| it.rank));
    let hosts = words::hosts(ranks.iter().map(|it| it.host.as_str()));
    match with_hosts {
        true => format!("{numbers} on {hosts}"),
        false => numbers,
    }
}

/// The innermost call, and the nearest caller whose line is known.
fn place(frames: &[&StackFrame]) -> String {
    let Some((call, callers)) = frames.split_first() else {
        return "at an unknown place".into();
    };
    if call.source.is_some() {
        return format!("in {}", frame(call));
    }
    let caller = (callers.iter().find(|it| it.source.is_some()))
        .or(callers.iter().find(|it| it.function.is_some()))
        .or(callers.first());
    let name = call.function.as_ref().unwrap_or(&call.object);
    match caller {
        Some(caller) => format!("in {name}, from {}", frame(caller)),
        None => format!("in {name}"),
    }
}

/// Whether some rank's frames have no line at all. A script's would not come from a compiler.
pub(super) fn lack_lines(job: &JobStatus) -> bool {
    let stacks = job.ranks.iter().filter_map(stack);
    let compiled = stacks.filter(|it| !matches!(it.gap, Some(StackGap::Python(_))));
    (compiled.flat_map(|it| &it.frames)).any(|frames| frames.iter().all(|it| it.source.is_none()))
}
