//! Hosts that lack this build of rankrun.

use super::{names, on_nodes};
use crate::harness::{Outcome, Testbed};

/// A copy that differs in a byte of the ELF header that nothing reads.
const OTHER_BUILD: &str =
    r#"cp "$binary" other; printf x | dd of=other bs=1 seek=15 conv=notrunc status=none"#;
const LACKING: &str = r#"account node1 "$PWD/home"; install_as_rankrun node1 /dev/null"#;

#[test]
fn rankrun_is_sent_once_to_a_private_cache_that_nodes_share() {
    needs!(Testbed);
    let set_up = r#"
        for node in 1 2 3 4; do account node$node "$PWD/home"; done
        for node in 1 2 3; do install_as_rankrun node$node /dev/null; done
        install_as_rankrun node4 other"#;
    let script = r#"
        rankrun -H node1,node2,node3,node4 hostname
        rankrun -H node1,node2,node3,node4 --debug-daemons true 2>log
        exits 1 grep sent log; cmp "$binary" home/.cache/rankrun/*
            find home/.cache/rankrun -printf '%y %m\n'"#;
    let outcome = on_nodes(4, script).set_up(OTHER_BUILD).set_up(set_up).run();
    outcome
        .ok()
        .lines(names(4).chain(["d 700".into(), "f 700".into()]));
}

#[test]
fn a_home_that_runs_no_programs_is_no_obstacle() {
    needs!(Testbed);
    on_nodes(1, "rankrun -H node1 hostname")
        .set_up(LACKING)
        .set_up("cluster exec node1 mount -t tmpfs -o noexec tmpfs home")
        .run()
        .ok()
        .lines(names(1));
}

#[test]
fn the_prefix_is_tried_first() {
    needs!(Testbed);
    let script = r#"
        mkdir -p prefix/bin; cp "$binary" prefix/bin
        rankrun -H node1 --prefix "$PWD/prefix" sh -c 'readlink /proc/$PPID/exe'"#;
    on_nodes(1, script)
        .run()
        .ok()
        .stdout_has("/prefix/bin/rankrun");
}

#[test]
fn a_host_needs_no_hwloc() {
    needs!(Testbed);
    let no_hwloc = r#"
        for library in /usr/lib/*/lib{hwloc,udev}.so.*; do
            cluster exec node1 mount --bind /dev/null "$library"
        done"#;
    on_nodes(1, "rankrun -H node1 --bind-to hwthread nproc")
        .set_up(LACKING)
        .set_up(no_hwloc)
        .run()
        .ok()
        .stdout("1\n");
}

#[test]
fn a_copy_that_cannot_run_is_explained_and_not_kept() {
    needs!(Testbed);
    // The launcher's copy asks for a C library that only the launcher finds.
    let script = r#"
        sed '0,/libc\.so\.6/s//libx.so.6/' "$binary" >other; chmod +x other
        ln -s "$(ldd "$binary" | awk '/libc.so/ { print $3 }')" libx.so.6
        LD_LIBRARY_PATH=$PWD ./other -H node1 true || echo $?; find home -type f"#;
    on_nodes(1, script)
        .set_up(r#"account node1 "$PWD/home""#)
        .run()
        .stdout("1\n")
        .stderr_has("libx.so.6")
        .stderr_has("cannot run on this host, though the processor is of the same kind");
}

/// On node1, the copy passes through this `sed` script as it arrives.
fn sent_with_edit(edit: &str, set_up: &str) -> Outcome {
    let editing = r#"
        cp /usr/bin/head .
        printf '#!/bin/sh\n%s/head "$@" | LC_ALL=C sed -f %s/edit\n' "$PWD" "$PWD" >editing
        chmod +x editing; cluster exec node1 mount --bind editing /usr/bin/head"#;
    let script = on_nodes(1, "rankrun -H node1 true").file("edit", edit);
    script.set_up(LACKING).set_up(editing).set_up(set_up).run()
}

#[test]
fn a_host_that_cannot_run_the_copy_blames_its_c_library_or_its_processor() {
    needs!(Testbed);
    sent_with_edit(r"s/GLIBC_2\.17\x00/GLIBC_9.99\x00/", "")
        .status(1)
        .stderr_has("`GLIBC_9.99' not found")
        .stderr_has("its C library, glibc 2.")
        .stderr_has("contrib/build-portable")
        .lacks("processor");

    let other_processor = r"
        printf '#!/bin/sh\necho s390x\n' >uname; chmod +x uname
        cluster exec node1 mount --bind uname /usr/bin/uname";
    // The machine that the ELF header names.
    sent_with_edit(r"1s/^\(.\{18\}\)./\1\x16/", other_processor)
        .status(1)
        .stderr_has("its processor is s390x, and the launcher is built for")
        .lacks("C library");
}

#[test]
fn a_remote_shell_without_stdin_cannot_send_it_and_says_so() {
    needs!(Testbed);
    on_nodes(
        1,
        "rankrun -H node1 --mca plm_rsh_args -n true || echo $?; find home -type f",
    )
    .set_up(LACKING)
    .run()
    .stdout("1\n")
    .stderr_has("could not be sent");
}

#[test]
fn srun_sends_it_too() {
    needs!(Testbed);
    let script = "salloc -Q -N3 rankrun hostname && cmp $binary ~/.cache/rankrun/*";
    on_nodes(3, script)
        .slurm()
        .set_up(OTHER_BUILD)
        .set_up("install_as_rankrun node1 /dev/null; install_as_rankrun node3 other")
        .run()
        .ok()
        .lines(names(3));
}

#[test]
fn what_nobody_has_used_for_a_month_leaves_the_cache() {
    needs!(Testbed);
    let script = r#"rankrun -H node1 true; cd home/.cache/rankrun; own=$(echo *)
        touch -d '40 days ago' "$own" 0.1.0-{old,used} rankrun-secret-old notes
        touch -d '2 days ago' .rankrun-old rankrun-secret-new; touch .rankrun-new
        chmod +x 0.1.0-{old,used} notes; touch -a -d '20 days ago' 0.1.0-used
        cluster exec node1 sh -c 'mount --bind "$0" "$0"; mount -o remount,bind,noatime "$0"' "$PWD"
        rankrun -H node1 true
        [[ $(find "$own" -amin -10) ]] || fail "its use was not recorded"
        ls -A | grep -Fxv -e "$own""#;
    let kept = ["0.1.0-used", "notes", ".rankrun-new", "rankrun-secret-new"];
    on_nodes(1, script).set_up(LACKING).run().ok().lines(kept);
}
