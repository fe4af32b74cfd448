//! `journal.jsonl`: a JSON line for each run of a batch, and for each attempt at a job.
//!
//! It is a stored format, which `docs/batches.md` describes. Fields and events may be added, and
//! any other change needs a new version and a reader for the old one.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::File;
use std::io::{self, BufRead, Write};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::time::{Duration, Instant, SystemTime};

use serde::{Deserialize, Serialize};

use super::common::{self, Common};
use super::schedule::{Rules, Task};
use crate::session::Outcome;

pub const FILE_NAME: &str = "journal.jsonl";
const VERSION: u32 = 1;
/// What a power failure can take back.
const SYNC_AFTER: Duration = Duration::from_secs(1);

#[derive(Serialize)]
struct Versioned<'a> {
    version: u32,
    #[serde(flatten)]
    record: &'a Record,
}

#[derive(Deserialize)]
struct Version {
    version: u32,
}

#[derive(Serialize, Deserialize)]
#[serde(tag = "event", rename_all = "snake_case")]
pub enum Record {
    Batch(Run),
    Attempt(Attempt),
    #[serde(other)]
    Unknown,
}

#[derive(Serialize, Deserialize)]
pub struct Run {
    time: f64,
    /// The attempts before it still count.
    resumed: bool,
    directory: String,
    options: Vec<String>,
    array: Option<Vec<String>>,
    #[serde(flatten)]
    rules: Rules,
}

#[derive(Serialize, Deserialize)]
pub struct Attempt {
    time: f64,
    line: usize,
    attempt: u32,
    command: Vec<String>,
    status: u8,
    cause: Option<String>,
    hosts: Vec<String>,
    wait: f64,
    wall_time: f64,
    cpu_time: Option<f64>,
    peak_memory: Option<u64>,
}

fn seconds(from: SystemTime, to: SystemTime) -> f64 {
    to.duration_since(from).unwrap_or_default().as_micros() as f64 / 1e6
}

impl Record {
    pub fn batch(common: &Common, rules: Rules, resumed: bool, now: SystemTime) -> Self {
        let all = |words: &Vec<OsString>| words.iter().map(|it| common::encode(it)).collect();
        Self::Batch(Run {
            time: seconds(SystemTime::UNIX_EPOCH, now),
            resumed,
            directory: common::encode(common.directory.as_os_str()),
            options: all(&common.options),
            array: common.array.as_ref().map(all),
            rules,
        })
    }

    pub fn attempt(common: &Common, task: &Task, outcome: &Outcome) -> Self {
        let launched = outcome.launched.unwrap_or(outcome.ended);
        Self::Attempt(Attempt {
            time: seconds(SystemTime::UNIX_EPOCH, outcome.ended),
            line: task.line.number,
            attempt: task.attempts + 1,
            command: common.command(&task.line),
            status: outcome.status,
            cause: outcome.why.clone(),
            hosts: outcome.hosts.clone(),
            wait: seconds(outcome.submitted, launched),
            wall_time: seconds(launched, outcome.ended),
            cpu_time: outcome.usage.map(|it| it.cpu_time.as_micros() as f64 / 1e6),
            peak_memory: outcome.usage.map(|it| it.peak_memory),
        })
    }
}

/// What a journal says of the last batch in its directory.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct History {
    /// Those of its last run.
    pub settings: Option<(Common, Rules)>,
    /// The command of each line whose last attempt succeeded.
    pub succeeded: BTreeMap<usize, Vec<String>>,
    /// The positions of whole lines that cannot be read.
    pub damaged: Vec<usize>,
    /// It begins with the retry of a batch that kept no journal.
    lacks_start: bool,
}

#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("it has format version {0}, and this rankrun reads only version {VERSION}")]
    Version(u32),
    #[error("the line with the batch's options is missing or damaged")]
    NoSettings,
    #[error("it lacks the batch's first run, so nothing says which results are good")]
    NoStart,
}

pub fn read(mut journal: impl BufRead) -> Result<History, ReadError> {
    let (mut history, mut line) = (History::default(), Vec::new());
    for position in 1.. {
        line.clear();
        journal.read_until(b'\n', &mut line)?;
        // A last line without its end was torn by a crash.
        if !line.ends_with(b"\n") {
            break;
        }
        let record = match serde_json::from_slice(&line) {
            Ok(Version { version: VERSION }) => serde_json::from_slice(&line).ok(),
            Ok(Version { version }) => return Err(ReadError::Version(version)),
            Err(_) => None,
        };
        match record {
            Some(Record::Batch(run)) if run.resumed && position == 1 => history.lacks_start = true,
            Some(record) => history.add(record),
            None if line.trim_ascii().is_empty() => {}
            None => history.damaged.push(position),
        }
    }
    let is_blank = history.succeeded.is_empty() && history.damaged.is_empty();
    match history.settings {
        _ if history.lacks_start => Err(ReadError::NoStart),
        None if !is_blank => Err(ReadError::NoSettings),
        _ => Ok(history),
    }
}

impl History {
    fn add(&mut self, record: Record) {
        match record {
            Record::Batch(run) => {
                if !run.resumed {
                    *self = Self::default();
                }
                let all = |words: Vec<String>| words.iter().map(|it| common::decode(it)).collect();
                let common = Common {
                    directory: common::decode(&run.directory).into(),
                    options: all(run.options),
                    array: run.array.map(all),
                };
                self.settings = Some((common, run.rules));
            }
            Record::Attempt(it) if it.status == 0 => {
                drop(self.succeeded.insert(it.line, it.command))
            }
            Record::Attempt(it) => drop(self.succeeded.remove(&it.line)),
            Record::Unknown => {}
        }
    }
}

pub struct Journal {
    file: File,
    unsynced_since: Option<Instant>,
}

impl Journal {
    /// Opens it for appending, and cuts off a torn last line.
    pub fn open(path: &Path) -> io::Result<Self> {
        let mut options = File::options();
        let file = options.read(true).append(true).create(true).open(path)?;
        let (length, mut last) = (file.metadata()?.len(), [0]);
        let mut whole = length;
        while whole > 0 && file.read_at(&mut last, whole - 1).map(|_| last != *b"\n")? {
            whole -= 1;
        }
        if whole < length {
            file.set_len(whole)?;
        }
        Ok(Self {
            file,
            unsynced_since: None,
        })
    }

    pub fn append(&mut self, record: &Record) -> io::Result<()> {
        let version = VERSION;
        let mut line = serde_json::to_vec(&Versioned { version, record })?;
        line.push(b'\n');
        self.unsynced_since.get_or_insert_with(Instant::now);
        self.file.write_all(&line)
    }

    /// Syncs it if that is due, and otherwise returns how soon it will be.
    pub fn sync_if_due(&mut self) -> io::Result<Option<Duration>> {
        match (self.unsynced_since).map(|since| SYNC_AFTER.checked_sub(since.elapsed())) {
            Some(None) => self.sync().map(|()| None),
            wait => Ok(wait.flatten()),
        }
    }

    pub fn sync(&mut self) -> io::Result<()> {
        self.unsynced_since = None;
        self.file.sync_data()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const VERSION_1: &str = include_str!("samples/journal-version-1.jsonl");

    fn succeeded(text: &str) -> Vec<usize> {
        let history = read(text.as_bytes()).unwrap();
        history.succeeded.into_keys().collect()
    }

    #[test]
    fn version_1_is_read() {
        let history = read(VERSION_1.as_bytes()).unwrap();
        let (common, rules) = history.settings.unwrap();
        assert_eq!(common.directory, Path::new("/tmp/100% é"));
        assert_eq!(common.options, ["-x", "A=1"]);
        assert_eq!((rules.retries, rules.max_failures), (1, Some(5)));
        let words = |text: &str| Vec::from_iter(text.split(' ').map(String::from));
        let expected = [(1, words("-n 2 echo a")), (2, words("cat input"))];
        assert_eq!(history.succeeded, expected.into());
        assert_eq!(history.damaged, [0; 0]);
    }

    #[test]
    fn a_journal_that_is_cut_anywhere_yields_its_whole_lines() {
        for length in 0..VERSION_1.len() {
            let whole = VERSION_1[..length].rfind('\n').map_or(0, |at| at + 1);
            let cut = read(&VERSION_1.as_bytes()[..length]).unwrap();
            assert_eq!(cut, read(&VERSION_1.as_bytes()[..whole]).unwrap());
        }
    }

    #[test]
    fn a_batch_that_starts_afresh_owes_nothing_to_the_one_before() {
        let first = VERSION_1.lines().next().unwrap();
        assert_eq!(succeeded(&format!("{VERSION_1}{first}\n")), [0; 0]);
    }

    #[test]
    fn additions_are_passed_over_and_damage_and_a_later_version_are_not() {
        let added = VERSION_1.replace("\"status\"", "\"new\":1,\"status\"");
        let added = added + "{\"version\":1,\"event\":\"new\"}\n";
        assert_eq!(succeeded(&added), [1, 2]);
        let damaged = read(format!("{added}\0\0\n").as_bytes()).unwrap().damaged;
        assert_eq!(damaged, [added.lines().count() + 1]);
        let later = read(format!("{VERSION_1}{{\"version\":2}}\n").as_bytes());
        assert!(matches!(later, Err(ReadError::Version(2))));
        assert!(matches!(read(&b"x\n"[..]), Err(ReadError::NoSettings)));
    }
}
