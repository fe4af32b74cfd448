//! What a process and its descendants use, as `/proc` tells it.
//!
//! A rank may be a wrapper script, so its children's figures count as its own. Reading can wait
//! for a lock that the process holds: do it in a `BlockingTask`.

use std::time::Duration;

use nix::unistd::Pid;
use placement::CpuSet;
use procfs::process::{Process, Task};
use procfs::{Current, Uptime};

use super::processes::{affinity, status_field};

/// Times and counts include the threads that have ended and the children that were waited for.
#[derive(Clone, Debug, Default)]
pub(crate) struct ProcessUsage {
    /// Since the process started.
    pub age: Duration,
    pub cpu_time: Duration,
    pub resident_bytes: u64,
    /// The highest peak of one process, or `resident_bytes` if that is more.
    pub peak_bytes: u64,
    pub virtual_bytes: u64,
    /// Through `read` and `write`, so on pipes and some sockets too.
    pub transferred: IoBytes,
    /// To and from storage. A write counts when it reaches the page cache.
    pub storage: IoBytes,
    /// The live ones. The process's main thread is first, and parents precede their children.
    pub threads: Vec<ThreadUsage>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct IoBytes {
    pub read: u64,
    pub written: u64,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct ThreadUsage {
    pub process: Pid,
    pub id: Pid,
    /// The letter that `ps` shows, such as `R`, `S`, `D` or `T`.
    pub state: char,
    /// The cpu on which it ran last.
    pub cpu: u32,
    /// This and the next are zero on a kernel without scheduler statistics.
    pub cpu_time: Duration,
    /// How long it has been ready to run, and had no cpu.
    pub run_queue_wait: Duration,
}

impl ProcessUsage {
    /// `None` if the process has gone.
    pub fn of(pid: u32) -> Option<Self> {
        let mut usage = Self::default();
        let mut unread = vec![pid];
        while let Some(pid) = unread.pop() {
            usage.add_process(pid, &mut unread);
        }
        usage.peak_bytes = usage.peak_bytes.max(usage.resident_bytes);
        (!usage.threads.is_empty()).then_some(usage)
    }

    /// The main thread's. A wrapper sleeps while its child runs or is stopped, and then has the child's.
    pub fn state(&self) -> char {
        let main_threads = self.threads.iter().filter(|it| it.id == it.process);
        let mut states = main_threads.map(|it| it.state);
        let telling = states.find(|state| !matches!(state, 'S' | 'Z'));
        telling.unwrap_or(self.threads[0].state)
    }

    /// Where its threads may run. OpenMP may bind each by itself, and a wrapper that only waits
    /// may have bound its child, so those that have hardly run are left out.
    pub fn cpus(&self) -> CpuSet {
        let most = self.threads.iter().map(|it| it.cpu_time).max();
        let counts = |it: &&ThreadUsage| it.is_busy() || Some(it.cpu_time * 100) >= most;
        let threads = self.threads.iter().filter(counts);
        let masks = Vec::from_iter(threads.filter_map(|it| affinity(it.id)));
        masks.iter().collect()
    }

    /// A parent is read before its children, so one that is reaped meanwhile never counts twice.
    fn add_process(&mut self, pid: u32, children: &mut Vec<u32>) -> Option<()> {
        let process = Process::new(pid.try_into().ok()?).ok()?;
        let stat = process.stat().ok()?;
        let ticks = (stat.utime + stat.stime).saturating_add_signed(stat.cutime + stat.cstime);
        let time = |ticks| Duration::from_millis(ticks * 1000 / procfs::ticks_per_second());
        if self.threads.is_empty() {
            let uptime = Uptime::current().ok()?.uptime_duration();
            self.age = uptime.saturating_sub(time(stat.starttime));
        }
        self.cpu_time += time(ticks);
        self.resident_bytes += stat.rss * procfs::page_size();
        self.virtual_bytes += stat.vsize;
        // procfs refuses the whole of `status` if the program's name is not UTF-8.
        let peak = status_field(Pid::from_raw(process.pid), "VmHWM:", 10);
        self.peak_bytes = self.peak_bytes.max(peak.unwrap_or(0) * 1024);
        // A setuid program keeps these to itself.
        if let Ok(io) = process.io() {
            self.transferred.read += io.rchar;
            self.transferred.written += io.wchar;
            self.storage.read += io.read_bytes;
            self.storage.written += io.write_bytes;
        }
        for task in process.tasks().ok()?.flatten() {
            self.threads.extend(ThreadUsage::of(&task));
            children.extend(task.children().unwrap_or_default());
        }
        Some(())
    }
}

impl ThreadUsage {
    /// It runs, or waits for a cpu.
    pub fn is_busy(&self) -> bool {
        self.state == 'R'
    }

    fn of(task: &Task) -> Option<Self> {
        let stat = task.stat().ok()?;
        let times = task.schedstat().ok();
        let (running, waiting) = times.map_or((0, 0), |it| (it.sum_exec_runtime, it.run_delay));
        Some(Self {
            process: Pid::from_raw(task.pid),
            id: Pid::from_raw(task.tid),
            state: stat.state,
            cpu: stat.processor.unwrap_or(0) as u32,
            cpu_time: Duration::from_nanos(running),
            run_queue_wait: Duration::from_nanos(waiting),
        })
    }
}

#[cfg(test)]
mod tests {
    use std::io::{BufRead, BufReader};
    use std::process::{Command, Stdio};

    use nix::sys::signal::{Signal, kill};

    use super::*;

    #[test]
    fn a_wrapper_is_charged_with_what_its_child_holds_and_has_written() {
        let child = r#"printf '\377) x' >/proc/$$/comm; held=$(printf %8000000s); echo; read _"#;
        let mut wrapper = Command::new("sh")
            .args(["-c", r#"bash -c "$0"; exit"#, child])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let mut output = BufReader::new(wrapper.stdout.take().unwrap());
        output.read_line(&mut String::new()).unwrap();

        let usage = ProcessUsage::of(wrapper.id()).unwrap();
        let [first, second] = usage.threads[..] else {
            panic!("{usage:?}");
        };
        assert_eq!(first.id.as_raw() as u32, wrapper.id());
        assert_ne!(second.process, first.process);
        assert!(usage.resident_bytes > 8_000_000, "{usage:?}");
        assert!(usage.peak_bytes >= usage.resident_bytes, "{usage:?}");
        assert!(usage.transferred.written > 8_000_000, "{usage:?}");

        kill(second.process, Signal::SIGSTOP).unwrap();
        while ProcessUsage::of(wrapper.id()).unwrap().threads[1].state != 'T' {
            std::thread::yield_now();
        }
        let state = ProcessUsage::of(wrapper.id()).unwrap().state();
        kill(second.process, Signal::SIGCONT).unwrap();
        // The wrapper may have been woken by the stop.
        assert_ne!(state, 'S');

        wrapper.wait().unwrap();
        assert!(ProcessUsage::of(wrapper.id()).is_none());
    }
}
