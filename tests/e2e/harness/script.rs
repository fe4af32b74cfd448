//! Describes a script with its hosts and files, and runs it inside `frame.sh`.

use std::ffi::{OsStr, OsString};
use std::fs::{self, Permissions};
use std::io::{Read, Write};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::thread;

use tempfile::TempDir;

use super::programs::compile;
use super::{GridEngine, Library, Need, Outcome, PROJECT, Testbed};

const BINARY: &str = env!("CARGO_BIN_EXE_rankrun");
const NAMES: [&str; 8] = [
    "rankrun", "mpirun", "mpiexec", "prterun", "orterun", "prte", "prun", "pterm",
];
const SYSTEM_PATH: &str = "/usr/sbin:/usr/bin:/sbin:/bin";

/// A script that writes more than this to a stream finds it closed.
const OUTPUT_LIMIT: u64 = 512 << 20;
/// Seconds for building the hosts and checking them afterwards.
const FRAME_ALLOWANCE: u32 = 180;

#[must_use = "nothing happens until `run`"]
pub struct Script {
    text: String,
    scratch: TempDir,
    arguments: Vec<OsString>,
    variables: Vec<OsString>,
    stdin: Vec<u8>,
    set_up: String,
    seconds: u32,
    /// Options for `contrib/testbed/cluster`. Without any, there is one host.
    testbed: Vec<String>,
    shares_files: bool,
    checks_leftovers: bool,
}

/// A bash script. Its status is that of its last command, the only one that may fail.
pub fn sh(text: impl Into<String>) -> Script {
    let mut scratch = tempfile::Builder::new();
    let scratch = scratch.prefix("test-").tempdir_in("/tmp").unwrap();
    for directory in ["bin", "given", "home"] {
        fs::create_dir(scratch.path().join(directory)).unwrap();
    }
    for name in NAMES {
        symlink(BINARY, scratch.path().join("bin").join(name)).unwrap();
    }
    Script {
        text: text.into(),
        scratch,
        arguments: Vec::new(),
        variables: Vec::new(),
        stdin: Vec::new(),
        set_up: String::new(),
        seconds: 90,
        testbed: Vec::new(),
        shares_files: true,
        checks_leftovers: true,
    }
}

/// `rankrun` with exactly these arguments.
pub fn rankrun(arguments: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Script {
    sh(r#"rankrun "$@""#).args(arguments)
}

impl Script {
    /// The script's `$1`, `$2` and so on.
    pub fn args(mut self, arguments: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        let arguments = arguments.into_iter().map(|word| word.as_ref().into());
        self.arguments.extend(arguments);
        self
    }

    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        let mut variable = OsString::from(format!("{name}="));
        variable.push(value);
        self.variables.push(variable);
        self
    }

    /// Sent through a pipe. Without it, the pipe is empty.
    pub fn stdin(mut self, bytes: impl AsRef<[u8]>) -> Self {
        self.stdin = bytes.as_ref().into();
        self
    }

    pub fn file(self, name: &str, contents: impl AsRef<[u8]>) -> Self {
        fs::write(self.given(name), contents).unwrap();
        self
    }

    /// A file that can be run. It needs its own `#!` line.
    pub fn executable(self, name: &str, contents: impl AsRef<[u8]>) -> Self {
        let path = self.given(name);
        fs::write(&path, contents).unwrap();
        fs::set_permissions(path, Permissions::from_mode(0o755)).unwrap();
        self
    }

    /// `tests/programs/NAME.c` as `./NAME`, built on an MPI or on libpmix.
    pub fn program(self, library: impl Library, name: &str) -> Self {
        assert_eq!(library.lack(), None, "guard the test with `needs!`");
        self.built(name, &library.flags())
    }

    /// `tests/programs/NAME.c` as `./NAME`, built on libc alone.
    pub fn plain_program(self, name: &str) -> Self {
        self.built(name, &[])
    }

    /// `tests/programs/NAME.c` as `./NAME`, for `LD_PRELOAD`.
    pub fn shared_library(self, name: &str) -> Self {
        self.built(name, &["-shared".into(), "-fPIC".into()])
    }

    /// Runs on the test bed, where `head` reaches `node1` to `nodeN` by ssh.
    pub fn nodes(mut self, count: u32) -> Self {
        self.testbed.extend(["--nodes".into(), count.to_string()]);
        self
    }

    /// Runs on the test bed with Slurm, which gives each node 4 cpus and pins no task.
    pub fn slurm(mut self) -> Self {
        self.testbed.push("--slurm".into());
        self
    }

    /// Like `slurm`, but with this machine's cpus, to which tasks are pinned.
    pub fn slurm_affinity(mut self) -> Self {
        self.testbed.push("--slurm-affinity".into());
        self
    }

    /// Runs on the test bed with Grid Engine, whose parallel environment `mpi` has 2 slots a node.
    pub fn grid_engine(mut self) -> Self {
        let files = GridEngine::files().display().to_string();
        self.testbed.extend(["--grid-engine".into(), files]);
        self
    }

    /// The nodes do not see the script's directory.
    pub fn unshared_files(mut self) -> Self {
        self.shares_files = false;
        self
    }

    /// Steps that only root may take, such as mounts. They run first, under `bash -e`, and what they
    /// make is no leftover.
    pub fn set_up(mut self, text: &str) -> Self {
        self.set_up += &format!("{text}\n");
        self
    }

    pub fn timeout(mut self, seconds: u32) -> Self {
        self.seconds = seconds;
        self
    }

    pub fn allow_leftovers(mut self) -> Self {
        self.checks_leftovers = false;
        self
    }

    #[track_caller]
    pub fn run(self) -> Outcome {
        let (outcome, complaint) = self.run_unjudged();
        outcome.check(complaint.is_empty(), complaint);
        outcome
    }

    /// Also returns the failed steps, and what the frame found wrong.
    pub(super) fn run_unjudged(self) -> (Outcome, String) {
        let path = |name| self.scratch.path().join(name);
        fs::write(path("script"), &self.text).unwrap();
        fs::write(path("set-up"), &self.set_up).unwrap();
        let mut frame = self.command().spawn().unwrap();
        let (mut stdin, stdout, stderr) = (
            frame.stdin.take().unwrap(),
            frame.stdout.take().unwrap(),
            frame.stderr.take().unwrap(),
        );
        let bytes = &self.stdin;
        let (stdout, stderr) = thread::scope(|scope| {
            scope.spawn(move || stdin.write_all(bytes));
            let stderr = scope.spawn(|| read(stderr));
            (read(stdout), stderr.join().unwrap())
        });
        let ended = frame.wait().unwrap();
        let note = |name| fs::read_to_string(path(name)).unwrap_or_default();
        let mut complaint = note("failures");
        if !ended.success() {
            complaint += &format!("the frame ended with {ended}\n{}", note("complaint"));
        }
        let status = note("status").trim().parse().unwrap_or(-1);
        let script = format!("{}\narguments: {:?}", self.text.trim(), self.arguments);
        let outcome = Outcome::new(script, self.scratch, status, stdout, &stderr);
        (outcome, complaint)
    }

    fn command(&self) -> Command {
        // Each link of this chain dies with the one before, and the hosts die with the last.
        let limit = (self.seconds + FRAME_ALLOWANCE).to_string();
        let mut command = Command::new("setpriv");
        command.args(["--pdeathsig=KILL", "timeout", "--foreground", "-sKILL"]);
        command.args([&limit, "setpriv", "--pdeathsig=KILL"]);
        if self.testbed.is_empty() {
            command.args(["unshare", "--net", "--uts", "--ipc", "--pid"]);
            command.args(["--mount-proc", "--kill-child"]);
            command.args(Testbed.lack().map(|_| "--map-root-user"));
        } else {
            assert_eq!(Testbed.lack(), None, "guard the test with `needs!`");
            command.arg(format!("{PROJECT}/contrib/testbed/cluster"));
            command.args(&self.testbed).arg("--");
        }
        let scratch = self.scratch.path();
        command.arg("bash");
        command.arg(format!("{PROJECT}/tests/e2e/harness/frame.sh"));
        command.args(&self.variables).arg("bash");
        command.arg(format!("{PROJECT}/tests/e2e/harness/run.sh"));
        command.arg(scratch.join("script")).args(&self.arguments);
        command.current_dir("/").env_clear();
        command.env("PATH", SYSTEM_PATH).env("frame_binary", BINARY);
        command.env("frame_home", std::env::home_dir().unwrap());
        command.env("frame_project", PROJECT);
        command.env("frame_scratch", scratch);
        command.env("frame_seconds", self.seconds.to_string());
        command.env("frame_shares_files", self.shares_files.to_string());
        command.env("frame_checks_leftovers", self.checks_leftovers.to_string());
        command.stdin(Stdio::piped());
        command.stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    fn built(self, name: &str, flags: &[String]) -> Self {
        let file_name = Path::new(name).file_name().unwrap();
        symlink(compile(name, flags), self.given(file_name)).unwrap();
        self
    }

    /// The frame copies these files. If this process wrote a program in its final place, a fork on
    /// another thread could still hold it open for writing when the script runs it.
    fn given(&self, name: impl AsRef<Path>) -> PathBuf {
        let path = self.scratch.path().join("given").join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        path
    }
}

fn read(stream: impl Read) -> Vec<u8> {
    let mut bytes = Vec::new();
    stream.take(OUTPUT_LIMIT).read_to_end(&mut bytes).unwrap();
    bytes
}
