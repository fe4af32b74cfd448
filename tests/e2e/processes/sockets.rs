//! Who may connect to the PMIx server, and what a connection may hold up.

use super::{AS_NOBODY, Root};
use crate::harness::{Mpi, sh};

/// Dials the job's server without a word, and says whether the server hung up within `$1` seconds.
const DIAL: &str = r#"#!/bin/bash
exec 3<>"/dev/tcp/127.0.0.1/${PMIX_SERVER_URI41##*:}"
read -r -t "$1" -u 3 2>/dev/null
if (($? > 128)); then echo kept; else echo dropped; fi"#;

#[test]
fn another_user_is_refused_with_and_without_socket_diagnostics() {
    needs!(Root);
    for wrapper in ["", "./deny EPERM"] {
        let ranks = format!("./dial 0.3; {AS_NOBODY} ./dial 20");
        sh(format!("{wrapper} rankrun -n 1 sh -c '{ranks}'"))
            .set_up("chmod a+rx .. .")
            .executable("dial", DIAL)
            .plain_program("deny")
            .run()
            .ok()
            .stdout("kept\ndropped\n");
    }
}

#[test]
fn connections_that_never_speak_do_not_crowd_out_the_ranks() {
    let rank = r#"#!/bin/bash
        for _ in {1..100}; do exec {held}<>"/dev/tcp/127.0.0.1/${PMIX_SERVER_URI41##*:}"; done
        exec ./hello"#;
    sh("ulimit -n 200; rankrun -n 3 --oversubscribe ./rank")
        .executable("rank", rank)
        .program(Mpi::OpenMpi4, "hello")
        .run()
        .ok()
        .stdout_has("rank 2 of 3, sum 6");
}
