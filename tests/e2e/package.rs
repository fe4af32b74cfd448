//! The Debian package, with its manual pages and completions, and what the binary needs to run.

use std::path::Path;

use crate::harness::{Mpi, Need, Script, Testbed, sh};

const BINARY: &str = env!("CARGO_BIN_EXE_rankrun");

/// The example that writes the pages. `cargo test` builds it, unless it is told to build less.
struct Manuals;

impl Need for Manuals {
    fn lack(&self) -> Option<String> {
        let missing = !built().join("examples/manuals").exists();
        missing.then(|| "`cargo build --example manuals` has not been run".into())
    }
}

fn built() -> &'static Path {
    Path::new(BINARY).parent().unwrap()
}

/// The script finds the package unpacked in `root`.
fn with_package(script: &str) -> Script {
    let unpack =
        r#"package=$("$TESTS/../contrib/build-deb" "$BUILT" .) && dpkg -x "$package" root"#;
    sh(format!("{unpack} || fail packing\n{script}"))
        .env("BUILT", built())
        .env("DPKG_DEB_COMPRESSOR_TYPE", "none")
}

/// The script finds the pages and completions of all names in `share`.
fn with_manuals(script: &str) -> Script {
    let write = r#""$BUILT/examples/manuals" share share || fail manuals"#;
    sh(format!("{write}\n{script}"))
        .env("BUILT", built())
        .executable("solver", "")
}

#[test]
fn the_package_runs_jobs_and_takes_no_name_of_an_installed_mpi() {
    needs!(Testbed, Manuals);
    let script = r#"
        dpkg -f "$package" Depends | sed 's/ ([^)]*)//g'
        find root ! -type d ! -path '*rankrun*'
        PATH=$PWD/root/usr/lib/rankrun/bin:/usr/bin
        man -w mpirun | sed "s|$PWD||"
        mpirun -H node1,node2 sh -c 'readlink /proc/$PPID/exe; exec ./hello' | sed "s|$PWD||""#;
    let script = with_package(script).program(Mpi::OpenMpi4, "hello");
    script.nodes(2).run().stderr("").lines([
        "libc6",
        "/root/usr/lib/rankrun/share/man/man1/mpirun.1.gz",
        "/root/usr/bin/rankrun",
        "/root/usr/bin/rankrun",
        "rank 0 of 2, sum 3, 1 on this node",
        "rank 1 of 2, sum 3, 1 on this node",
    ]);
}

#[test]
fn help_names_the_subcommands_on_one_screen() {
    let outcome = sh("rankrun --help").run();
    outcome.ok().stdout_has("doctor, dvm, links, status, trace");
    let mut lines = outcome.stdout.lines();
    let fits = lines.clone().count() < 24 && lines.all(|line| line.len() <= 80);
    outcome.check(fits, "expected it and a prompt to fit 80 by 24");
    sh("mpirun --help").run().ok().lacks("doctor");
}

#[test]
fn each_command_has_a_page_with_its_own_options() {
    needs!(Manuals);
    let script = r#"
        has() { MANWIDTH=200 man --warnings -M share/man "$1" | grep -qe "$2" || echo "$1 lacks $2"; }
        has rankrun --map-by; has rankrun 'rankrun-doctor(1)'; has rankrun-trace --html
        has rankrun-dvm-run 'rankrun dvm run .OPTIONS. PROGRAM'; has rankrun-status --stacks
        has mpirun --map-by; has prte --daemonize; has prun --dvm-uri; has pterm --pid
        has pterm --map-by"#;
    let outcome = with_manuals(script).run();
    outcome.stdout("pterm lacks --map-by\n").stderr("");
}

/// Types each line and a tab into an interactive shell, and waits for its completion.
fn completes(shell: &str) {
    needs!(Manuals);
    let script = r#"
        export XDG_DATA_DIRS=$PWD/share TMUX_TMPDIR=$PWD XDG_RUNTIME_DIR=$PWD TMPDIR=$PWD
        echo 'for f in share/bash-completion/completions/*; do . $f; done' >~/.bashrc
        echo 'fpath=($PWD/share/zsh/site-functions $fpath); autoload compinit; compinit -u' >~/.zshrc
        mkdir -p ~/.local/share/fish/generated_completions
        tmux new-session -d -x 200 "$1"
        shows() { tmux capture-pane -p | tee screen | grep -qe "$1"; }
        trap 'cat screen; tmux kill-server' EXIT
        completes() { tmux send-keys C-u "$1" Tab; await shows "$1$2"; }
        await shows '#'
        completes 'rankrun --oversub' scribe
        completes 'rankrun doct' or
        completes 'rankrun dvm start --daemoni' ze
        completes 'rankrun -n 2 ./sol' ver
        completes 'rankrun ./sol' ver
        completes 'mpirun --tag-o' utput
        completes 'mpirun -n 2 ./sol' ver"#;
    with_manuals(script).args([shell]).run().ok();
}

#[test]
fn bash_completes_options_subcommands_and_programs() {
    completes("bash");
}

#[test]
fn zsh_completes_options_subcommands_and_programs() {
    completes("zsh");
}

#[test]
fn fish_completes_options_subcommands_and_programs() {
    completes("fish");
}
