//! The shell scripts that start a daemon on another host, and how they are quoted.
//!
//! A script is one line, without `'` of its own, so that it reads well once it is quoted for
//! whatever shell the login has.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::Path;

use nix::sys::signal::Signal;
use nix::sys::utsname::uname;

use crate::cache::CACHE;
use crate::tree::arguments::{BUILD, MISSING};
use crate::{DAEMON_FLAG, StartSettings};

/// Begins the lines on which a task of srun names its host, and gives its daemon's status.
pub const TASK_HOST: &str = "rankrun-host ";
pub const TASK_STATUS: &str = "rankrun-status ";

/// It stands for srun's `--external-launcher`, which Slurm before 23.11 would reject as an option.
/// The ranks must not inherit it, or their own srun would obey it.
pub const EXTERNAL_LAUNCHER: &str = "SLURM_EXTERNAL_LAUNCHER";

pub enum Script {
    /// Every login shell reads it alike, which saves starting another.
    ForAnyShell(OsString),
    ForSh(OsString),
}

impl Script {
    /// Runs the first of these that exists: the prefix's rankrun, `program`, a cached copy.
    pub fn installed(settings: &StartSettings, program: &OsStr, arguments: &str) -> Self {
        if let Some(agent) = &settings.launch_agent {
            return Self::ForSh(format!("{agent} {arguments}").into());
        }
        let paths = prefixed(settings).into_iter().chain([program.into()]);
        // No quoting of a line break suits both sh and tcsh. The cache serves instead.
        let paths = paths.filter(|path| !path.as_bytes().contains(&b'\n'));
        let cached = format!("~/{CACHE}/{}", *BUILD).into();
        let mut text = OsString::new();
        for path in paths.map(|path| join(&[path])).chain([cached]) {
            text.extend([OsStr::new("[ -x "), &path, " ] && exec ".as_ref(), &path]);
            text.push(format!(" {arguments}; "));
        }
        text.push(format!("exit {MISSING}"));
        Self::ForAnyShell(text)
    }

    /// Takes rankrun from stdin, tries it, caches it and runs it. `ln` publishes the whole file or
    /// nothing, and never replaces one that a node with the same home runs. Where the home is no
    /// place for programs, it runs from a temporary file that is already unlinked.
    pub fn sent(size: u64, arguments: &str) -> Self {
        let build = &*BUILD;
        let steps = [
            r#"fail() { rm -f "$t"; echo "rankrun: $1" >&2; exit 1; }"#,
            r#"new() { t=$(mktemp "$1/.rankrun-XXXXXX") && chmod 700 "$t" && [ -x "$t" ] || { rm -f "$t"; false; }; }"#,
            &format!(r#"t=; d=~/{CACHE}; c="$d/{build}""#),
            r#"{ (umask 077; mkdir -p "$d") && new "$d"; } 2>/dev/null || { c=; new "${TMPDIR:-/tmp}"; } || fail "neither $d nor ${TMPDIR:-/tmp} can hold a program""#,
            r#"trap "fail interrupted" HUP INT TERM PIPE"#,
            &format!(r#"head -c {size} >"$t" && sync "$t" || fail "cannot write $t""#),
            &format!(
                r#"[ $(wc -c <"$t") -eq {size} ] || fail "rankrun could not be sent, as the remote shell did not pass it on stdin; install it on this host, or use --prefix""#
            ),
            &format!(
                r#"e=$("$t" {DAEMON_FLAG} {build} 2>&1) || {{ {}; }}"#,
                why_it_cannot_run()
            ),
            &format!(
                r#"[ "$c" ] && {{ ln "$t" "$c" 2>/dev/null; cmp -s "$t" "$c" || mv -f "$t" "$c"; }} && rm -f "$t" && exec "$c" {arguments}"#
            ),
            &format!(r#"exec 9<"$t"; rm -f "$t"; exec /proc/self/fd/9 {arguments}"#),
        ];
        Self::ForSh(steps.join("; ").into())
    }

    /// Wraps it for srun, which tells neither a task's host nor its end. All goes to stdout, to
    /// keep its order. Slurm kills what a task leaves behind, so a relay makes the task last until
    /// the keeper has cleaned up after a dead daemon. The shell's own is cheaper than `cat`.
    ///
    /// With cgroups, Slurm signals only the task. The shell passes each signal on to its process
    /// group, in which all but the daemon ignore it.
    pub fn for_task(self) -> Self {
        let (Self::ForAnyShell(inner) | Self::ForSh(inner)) = self;
        let signals = all_signals();
        let mut text = OsString::from(format!(
            r#"echo {TASK_HOST}$SLURMD_NODENAME; unset {EXTERNAL_LAUNCHER}; all="{signals}"; trap "" $all; exec 3<&0; {{ ("#
        ));
        text.push(inner);
        text.push(format!(
            r#") <&3 3<&-; echo {TASK_STATUS}$?; }} 2>&1 | while IFS= read -r line; do printf "%s\n" "$line"; done & pass() {{ trap "" $1; kill -$1 0; trap "pass $1" $1; }}; for s in $all; do trap "pass $s" $s; done; until wait; do :; done"#
        ));
        Self::ForSh(text)
    }

    /// Wraps it for Grid Engine, which kills the whole batch job if a task dies of a signal. This
    /// shell exits instead, and ends the daemon once it reads a line.
    pub fn for_qrsh(self) -> Self {
        let (Self::ForAnyShell(inner) | Self::ForSh(inner)) = self;
        let mut text = OsString::from(format!(r#"trap "" {}; exec 3<&0; ("#, all_signals()));
        text.push(inner);
        text.push(r#") 3<&- & d=$!; { read -r line <&3 && kill $d && sleep 2 && kill -9 $d; } >/dev/null 2>&1 & wait $d; s=$?; kill -9 $! 2>/dev/null; exit $s"#);
        Self::ForSh(text)
    }

    pub fn words(self) -> [OsString; 3] {
        let (Self::ForAnyShell(text) | Self::ForSh(text)) = self;
        ["/bin/sh".into(), "-c".into(), text]
    }

    /// As one line for a login shell.
    pub fn line(self) -> OsString {
        match self {
            Self::ForAnyShell(text) => text,
            Self::ForSh(_) => ["exec ".into(), join(&self.words())].into_iter().collect(),
        }
    }
}

fn all_signals() -> String {
    Vec::from_iter(crate::signal_numbers().map(|number| number.to_string())).join(" ")
}

/// Steps that `fail` with the cause. `$e` is what the copy, its loader or the shell has said.
fn why_it_cannot_run() -> String {
    let own = uname().expect("it fails only for a bad pointer");
    let own = own.machine().display();
    let steps = [
        r#"s=$?; [ -z "$e" ] || printf "%s\n" "$e" | head -n 3 >&2"#,
        r#"no="the rankrun that was sent cannot run on this host""#,
        &format!(
            r#"[ $(uname -m) = {own} ] || fail "$no: its processor is $(uname -m), and the launcher is built for {own}; use hosts of one kind""#
        ),
        &format!(
            r#"[ $s -ne {} ] || fail "$no: its processor lacks an instruction; build rankrun without target-cpu""#,
            128 + Signal::SIGILL as i32
        ),
        r#"l=$(getconf GNU_LIBC_VERSION 2>/dev/null) || fail "$no: its C library is not glibc""#,
        r#"case $e in *GLIBC_*) fail "$no: its C library, $l, is too old; the rankrun of contrib/build-portable needs only glibc 2.28";; esac"#,
        r#"fail "$no, though the processor is of the same kind; it ended with status $s""#,
    ];
    steps.join("; ")
}

pub fn prefixed(settings: &StartSettings) -> Option<OsString> {
    let prefix = Path::new(settings.prefix.as_ref()?);
    Some(prefix.join("bin/rankrun").into())
}

/// Quotes words alike for sh, bash, zsh, tcsh and fish.
pub fn join(words: &[OsString]) -> OsString {
    let words: Vec<Vec<u8>> = words.iter().map(|word| quote(word.as_bytes())).collect();
    OsString::from_vec(words.join(&b' '))
}

fn quote(word: &[u8]) -> Vec<u8> {
    let is_plain = |byte: &u8| byte.is_ascii_alphanumeric() || b"/._-,:@=".contains(byte);
    // zsh expands a leading `=`.
    if word.first().is_some_and(|first| *first != b'=') && word.iter().all(is_plain) {
        return word.into();
    }
    let mut quoted = vec![b'\''];
    for &byte in word {
        match byte {
            // Within quotes, tcsh still expands `!`, and fish `\`.
            b'\'' | b'!' | b'\\' => quoted.extend([b'\'', b'\\', byte, b'\'']),
            _ => quoted.push(byte),
        }
    }
    quoted.push(b'\'');
    quoted
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::*;

    #[test]
    fn any_word_passes_unchanged_through_every_shell() {
        let odd = b"=/a b/it's/!x/$HOME/`id`/\\n/\"*?[a]{b,c}~#;&|<>()\t\xc3\xa9";
        for word in [&odd[..], b"=ls"] {
            let line = join(&[
                "printf".into(),
                "%s".into(),
                OsString::from_vec(word.into()),
            ]);
            for shell in ["sh", "bash", "zsh", "tcsh"] {
                let run = Command::new(shell).arg("-c").arg(&line).output();
                let output = run.unwrap_or_else(|error| panic!("{shell}: {error}"));
                assert_eq!(output.stdout, word, "{shell}: {output:?}");
            }
        }
    }

    #[test]
    fn every_shell_runs_a_program_at_any_path_or_says_that_it_is_missing() {
        let home = tempfile::tempdir().unwrap();
        let name = b"a b it's !x $HOME `id` \\n \"*?[a]{b,c}~#;&|<>()\t\xc3\xa9";
        let program = home.path().join(OsStr::from_bytes(name));
        std::os::unix::fs::symlink("/bin/echo", &program).unwrap();
        let script = |path: &Path| Script::installed(&Default::default(), path.as_ref(), "ran");
        for shell in ["sh", "bash", "zsh", "tcsh", "fish"] {
            let run = |script: Script| {
                let mut login = Command::new(shell);
                let output = login.arg("-c").arg(script.line()).env("HOME", home.path());
                let output = output.output().unwrap_or_else(|it| panic!("{shell}: {it}"));
                (output.status.code(), String::from_utf8(output.stdout))
            };
            assert_eq!(
                run(script(&program)),
                (Some(0), Ok("ran\n".into())),
                "{shell}"
            );
            let missing = (Some(MISSING.into()), Ok(String::new()));
            assert_eq!(run(script(&program.join("gone"))), missing, "{shell}");
            let wrapped = run(script(&program).for_task()).1.unwrap();
            assert!(
                wrapped.ends_with("\nran\nrankrun-status 0\n"),
                "{shell}: {wrapped}"
            );
        }
    }

    #[test]
    fn a_path_with_a_line_break_is_left_to_the_cache() {
        let script = Script::installed(&StartSettings::default(), "/a\nb".as_ref(), "--daemon");
        assert!(!script.line().as_bytes().contains(&b'\n'));
    }

    #[test]
    fn the_prefix_comes_before_the_launchers_own_path() {
        let settings = StartSettings {
            prefix: Some("/opt/r".into()),
            ..StartSettings::default()
        };
        let line = Script::installed(&settings, "/bin/own".as_ref(), "--daemon").line();
        let start =
            "[ -x /opt/r/bin/rankrun ] && exec /opt/r/bin/rankrun --daemon; [ -x /bin/own ]";
        assert!(line.as_bytes().starts_with(start.as_bytes()), "{line:?}");
    }
}
