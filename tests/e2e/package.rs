//! The portable binary, its wheel, and its Debian package with the manual pages and completions.

use std::path::Path;

use crate::harness::{Mpi, Need, Python, Script, Testbed, sh};
use crate::hosts::{greetings, on_nodes};

const BINARY: &str = env!("CARGO_BIN_EXE_rankrun");

/// The example that writes the pages. `cargo test` builds it, unless it is told to build less.
struct Manuals;

impl Need for Manuals {
    fn lack(&self) -> Option<String> {
        let missing = !built().join("examples/manuals").exists();
        missing.then(|| "`cargo build --example manuals` has not been run".into())
    }
}

struct Portable;

impl Need for Portable {
    fn lack(&self) -> Option<String> {
        let missing = !built().join("portable/rankrun").exists();
        missing.then(|| "`contrib/build-portable dev` has not been run".into())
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

/// The script's `rankrun` is the portable one, and is loaded by glibc 2.28 with that one's libraries.
fn on_old_glibc(nodes: u32, script: &str) -> Script {
    let install = r#"
        mkdir old; cp "$BUILT"/../portable/glibc-2.28/*/sysroot/lib64/* old
        patchelf --set-interpreter "$PWD"/old/ld-2.28.so --output loaded "$BUILT/portable/rankrun"
        patchelf --force-rpath --set-rpath "$PWD/old" --output old/rankrun loaded
        PATH=$PWD/old:$PATH"#;
    on_nodes(nodes, &format!("{install}\n{script}")).env("BUILT", built())
}

#[test]
fn the_portable_binary_runs_jobs_on_glibc_2_28() {
    needs!(Testbed, Portable);
    let script = r#"
        # As it is, and unlike the usual build.
        old/ld-2.28.so --library-path old "$BUILT/portable/rankrun" --version >/dev/null
        exits 1 old/ld-2.28.so --library-path old "$binary" --version 2>refusal
        grep -q 'GLIBC_.* not found' refusal
        rankrun -H head,node1 sh -c 'grep -o "/.*\.so.*" /proc/$PPID/maps >maps.$PMIX_RANK; ./hello'
        grep -q /old/libc.so.6 maps.0; grep -q /old/libc.so.6 maps.1
        exits 1 grep -v /old/ maps.0 maps.1"#;
    let script = on_old_glibc(1, script).program(Mpi::OpenMpi4, "hello");
    script.run().ok().lines(greetings(2));
}

#[test]
fn the_portable_binary_finds_users_and_hosts_by_nss() {
    needs!(Testbed, Portable);
    // Only the address that the module gives leads to the node.
    let set_up = r#"
        printf 'passwd: site files\nhosts: files site\n' >nsswitch.conf
        mount --bind nsswitch.conf /etc/nsswitch.conf
        nft 'add table ip site; add chain ip site wall { type filter hook output priority -200; };
            add rule ip site wall ip daddr 10.77.0.1 tcp dport != 22 ct state new drop;
            add chain ip site nat { type nat hook output priority -100; };
            add rule ip site nat ip daddr 10.99.0.1 dnat to 10.77.0.1'
        ip route add 10.99.0.1 dev eth0"#;
    let script = r#"
        cp site_directory old/libnss_site.so.2
        start env -u HOME SITE_HOME="$PWD/ldap" rankrun --launcher manual -H node1 true >out
        await has_lines 1 out "$PWD/ldap/.cache/rankrun/"
        kill $!; exits 143 wait $!
        rankrun --mca plm_rsh_args -oHostName=node1 --mca oob_base_verbose 5 -H behind-nat hostname"#;
    let script = on_old_glibc(1, script).shared_library("site_directory");
    let outcome = script.set_up(set_up).run();
    outcome.ok().stdout("node1\n");
    outcome.stderr_has("linked to 10.99.0.1:");
}

#[test]
fn the_wheel_goes_beside_those_of_an_mpi_and_leaves_no_trace() {
    needs!(Portable, Python::Wheels);
    let script = r#"
        wheel=$("$TESTS/../contrib/build-wheel" "$BUILT" .)
        cp -a "${1%/bin/python}" venv; PATH=$PWD/venv/bin:/usr/bin
        programs() { md5sum venv/bin/*; }; programs >before
        python -Bm pip install --quiet --no-index "$wheel"
        programs | diff before - | awk '/^[<>]/ { print $1, $3 }'
        rankrun -n 2 --oversubscribe python -m mpi4py.bench helloworld
        python -Bm pip uninstall --quiet --yes rankrun; programs | diff before -"#;
    let script = sh(script).env("BUILT", built());
    script.args([Python::Wheels.path()]).run().ok().lines([
        "> venv/bin/rankrun",
        "Hello, World! I am process 0 of 2 on head.",
        "Hello, World! I am process 1 of 2 on head.",
    ]);
}

#[test]
fn the_package_runs_jobs_and_takes_no_name_of_an_installed_mpi() {
    needs!(Testbed, Manuals, Portable);
    let script = r#"
        dpkg -f "$package" Depends
        objdump -p root/usr/bin/rankrun | grep -o 'GLIBC_.*' | sort -V | tail -1
        find root ! -type d ! -path '*rankrun*'
        PATH=$PWD/root/usr/lib/rankrun/bin:/usr/bin
        man -w mpirun | sed "s|$PWD||"
        mpirun -H node1,node2 sh -c 'readlink /proc/$PPID/exe; exec ./hello' | sed "s|$PWD||""#;
    let script = with_package(script).program(Mpi::OpenMpi4, "hello");
    script.nodes(2).run().stderr("").lines([
        "libc6 (>= 2.28)",
        "GLIBC_2.28",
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
