//! A cleaner removes the run's files from `/tmp` while it runs.

use crate::harness::{Mpi, Script, Testbed, sh};
use crate::processes::{AS_NOBODY, Root};

/// A DVM that has run an MPI job, with the names of its daemon's files in `before`.
fn in_dvm(options: &str, script: &str) -> Script {
    let start = r#"prun -n 1 ./hello >/dev/null; run=$(prun -n 1 printenv PMIX_SERVER_TMPDIR)
        files() { find "$run" -maxdepth 1 ! -type d -printf '%y %s %f\n' | sort; }
        is_restored() { files 2>/dev/null | cmp -s - before; }
        files >before; grep -q topology.map before"#;
    let script = format!("prte --daemonize --no-ready-msg {options}\n{start}\n{script}");
    sh(script).program(Mpi::OpenMpi4, "hello")
}

#[test]
fn a_dvm_is_found_and_stopped_after_its_directory_is_removed() {
    let script = r#"for _ in 1 2 3; do rm -r "$run"; await is_restored; prun -n 1 ./hello; done
        exits 1 flock -n "$run" true
        rm -r "$run"; pterm --wait-to-connect 60 >/dev/null"#;
    let outcome = in_dvm("", script).run();
    outcome
        .ok()
        .lines(["rank 0 of 1, sum 1, 1 on this node"; 3]);
}

#[test]
fn each_file_comes_back_by_itself() {
    let script = r#"link=$(echo /tmp/pmix.sys.*)
        for file in $(cut -d' ' -f3 before); do rm "$run/$file"; await is_restored; done
        rm $link; for each in $link; do await test -e "$each"; done
        mv "$run" moved; await is_restored
        prun -n 1 ./hello; pterm"#;
    in_dvm("--system-server", script).run().ok();
}

#[test]
fn a_running_job_gets_its_directory_back() {
    let script = r#"rankrun -n 1 bash -ec '
        rmdir "$OMPI_FILE_LOCATION"; await test -d "$OMPI_FILE_LOCATION"
        rm -r "$PMIX_SERVER_TMPDIR"; await test -d "$OMPI_FILE_LOCATION"
        rankrun status'"#;
    sh(script).run().ok().stdout_has("bash");
}

#[test]
fn a_worker_runs_jobs_after_its_directory_is_removed() {
    needs!(Testbed);
    let script = r#"prun -H node1:2 -n 2 --bind-to none ./hello >/dev/null
        cluster exec node1 sh -c 'rm -r /tmp/rankrun-* /dev/shm/rankrun-*'
        prun -H node1:2 -n 2 --bind-to none ./hello
        cluster exec node1 sh -c 'cd /tmp/rankrun-*; ls pmix topology.* locked-* /dev/shm/rankrun-*'
        pterm"#;
    let outcome = in_dvm("-H head:1,node1:2", script).nodes(1).run();
    outcome.ok().stdout_has("rank 1 of 2, sum 3");
}

#[test]
fn nothing_goes_into_a_directory_that_another_user_has_put_in_its_place() {
    needs!(Root);
    let script = format!(
        r#"start rankrun dvm start --foreground --report-pid pid >/dev/null; head=$!
        await prun -n 1 true 2>/dev/null; run=$(prun -n 1 printenv PMIX_SERVER_TMPDIR)
        kill -STOP $head; await in_state T $head
        mv "$run" /tmp/rankrun-0-moved; {AS_NOBODY} mkdir "$run"; kill -CONT $head
        exits 1 prun -n 1 true
        pterm; wait $head; rmdir "$run"; rm -r /tmp/rankrun-0-moved"#
    );
    sh(script)
        .run()
        .ok()
        .stderr_has("another user has taken its place");
}
