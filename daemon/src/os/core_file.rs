//! Where the kernel has put a process's core, by the rules of core(5).

use std::fs;
use std::path::Path;
use std::time::{Duration, SystemTime};

use glob::Pattern;
use nix::unistd::{getgid, getuid};
use state_machine::{CoreFile, Signal};

/// An older file is the core of an earlier crash.
const RECENT: Duration = Duration::from_secs(10);

/// `directory` is the one in which the process started. Looking there may block.
pub(crate) fn find(pid: u32, signal: Signal, directory: &Path) -> Option<CoreFile> {
    let setting = |name| fs::read_to_string(format!("/proc/sys/kernel/{name}")).ok();
    let pattern = setting("core_pattern")?;
    let uses_pid = setting("core_uses_pid").is_some_and(|it| it.trim() != "0");
    Some(locate(pattern.trim_end(), uses_pid, pid, signal, directory))
}

fn locate(pattern: &str, uses_pid: bool, pid: u32, signal: Signal, directory: &Path) -> CoreFile {
    // A program's pipe, or a socket.
    if let Some(command) = pattern.strip_prefix(['|', '@']) {
        return CoreFile::Collector(command.split(' ').next().unwrap_or_default().into());
    }
    let mut name = expand(pattern, pid, signal);
    if uses_pid && !pattern.contains("%p") {
        name += &format!(".{pid}");
    }
    let literal = Pattern::escape(&directory.join(&name).to_string_lossy());
    let found = glob::glob(&literal.replace("[*]", "*"))
        .into_iter()
        .flatten();
    let written =
        |path: std::path::PathBuf| Some((fs::metadata(&path).ok()?.modified().ok()?, path));
    match found.flatten().filter_map(written).max() {
        Some((at, path)) if at + RECENT > SystemTime::now() => {
            CoreFile::Found(path.to_string_lossy().into())
        }
        _ => CoreFile::Named(name),
    }
}

/// What is no longer known of the process, such as its name, becomes `*`.
fn expand(pattern: &str, pid: u32, Signal(signal): Signal) -> String {
    let (mut name, mut characters) = (String::new(), pattern.chars());
    while let Some(character) = characters.next() {
        match (character == '%').then(|| characters.next()) {
            None | Some(Some('%')) => name.push(character),
            Some(Some('p')) => name += &pid.to_string(),
            Some(Some('u')) => name += &getuid().to_string(),
            Some(Some('g')) => name += &getgid().to_string(),
            Some(Some('s')) => name += &signal.to_string(),
            Some(Some(_)) if !name.ends_with('*') => name.push('*'),
            Some(_) => {}
        }
    }
    name
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_core_is_found_by_its_pattern_unless_it_is_old_or_went_to_a_program() {
        let directory = tempfile::Builder::new().prefix("run[1]").tempdir().unwrap();
        let path = |name| directory.path().join(name);
        for name in ["core.7", "solver-7-11-99%", "solver-8-11-99%"] {
            fs::write(path(name), "").unwrap();
        }
        let old = fs::File::create(path("core")).unwrap();
        old.set_modified(SystemTime::UNIX_EPOCH).unwrap();
        let found = |name| CoreFile::Found(path(name).to_string_lossy().into());
        for (pattern, uses_pid, expected) in [
            ("core", true, found("core.7")),
            ("%e%h-%p-%s-%t%%", true, found("solver-7-11-99%")),
            ("core", false, CoreFile::Named("core".into())),
            (
                "/absent/%e.%p",
                false,
                CoreFile::Named("/absent/*.7".into()),
            ),
            (
                "|/bin/keep %P",
                true,
                CoreFile::Collector("/bin/keep".into()),
            ),
        ] {
            let actual = locate(pattern, uses_pid, 7, Signal(11), directory.path());
            assert_eq!(actual, expected, "{pattern}");
        }
    }
}
