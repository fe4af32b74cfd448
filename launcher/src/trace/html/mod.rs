//! One self-contained page that draws a timeline.
//!
//! The data goes in as JSON, and the page's script only ever shows it as text or on a canvas.

use serde::Serialize;

use super::analysis::Analysis;
use super::timeline::{Moment, Phase, Track};

#[derive(Serialize)]
struct Page<'a> {
    title: String,
    cause: String,
    report: String,
    end: Moment,
    phases: Vec<&'static str>,
    /// Phase, start, end, and where.
    path: Vec<(usize, Moment, Moment, String)>,
    jobs: Vec<Row<'a>>,
    nodes: Vec<Row<'a>>,
    ranks: Vec<Row<'a>>,
}

#[derive(Serialize)]
struct Row<'a> {
    name: String,
    host: &'a str,
    /// Where rows share a pixel, the one that was ready last is drawn.
    ready: Moment,
    /// Phase, start and end of one slice after another.
    slices: Vec<u64>,
    /// Start, CPU use and memory of one level after another.
    levels: Vec<u64>,
    failure: Option<(Moment, &'static str)>,
}

impl<'a> Row<'a> {
    fn new(name: String, host: &'a str, track: &Track) -> Self {
        let slices = track.slices.iter();
        Self {
            name,
            host,
            ready: track.ready(),
            slices: slices
                .flat_map(|it| [it.phase as u64, it.start, it.end])
                .collect(),
            levels: (track.levels.iter())
                .flat_map(|it| [it.start, it.cpu_percent, it.resident_bytes])
                .collect(),
            failure: track.failure.map(|(at, failure)| (at, failure.name())),
        }
    }
}

pub fn page(analysis: &Analysis) -> String {
    let data = serde_json::json!(data(analysis)).to_string();
    format!(
        include_str!("page.html"),
        style = include_str!("page.css"),
        // Nothing else in JSON can end a script element, or begin a comment in one.
        data = data.replace('<', "\\u003c"),
        script = include_str!("page.js"),
    )
}

fn data<'a>(analysis: &Analysis<'a>) -> Page<'a> {
    let timeline = analysis.timeline;
    let ranks = timeline.jobs.iter().flat_map(|(&id, job)| {
        let ranks = job.ranks.iter();
        ranks.map(move |(&rank, it)| {
            Row::new(
                timeline.rank_name(id, rank),
                timeline.host(it.node),
                &it.track,
            )
        })
    });
    let jobs = timeline.jobs.iter();
    let nodes = timeline
        .nodes
        .values()
        .filter(|it| !it.track.slices.is_empty());
    let path = analysis.path.iter();
    Page {
        title: analysis.title(),
        cause: analysis.cause(),
        report: analysis.report(),
        end: timeline.end(),
        phases: Phase::ALL.iter().map(|phase| phase.name()).collect(),
        path: path
            .map(|it| (it.phase as usize, it.start, it.end, analysis.name(it.actor)))
            .collect(),
        jobs: jobs
            .map(|(id, job)| Row::new(format!("job {id}"), "", &job.track))
            .collect(),
        nodes: nodes
            .map(|it| Row::new(it.host.clone(), "", &it.track))
            .collect(),
        ranks: ranks.collect(),
    }
}
