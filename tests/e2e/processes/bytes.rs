//! Paths, variables and arguments that are not UTF-8.

use crate::harness::{Mpi, Pmix, Script, Testbed, sh};

/// `$odd` is a directory with such a name. It must be empty again at the end.
fn with_odd(script: &str) -> Script {
    let make = r#"odd=$PWD/$'caf\xe9'; mkdir -p "$odd""#;
    sh(format!("{make}\n{script}\nrmdir \"$odd\""))
}

#[test]
fn the_session_directory_may_have_any_name() {
    let script = r#"is_there='[[ $PMIX_SERVER_TMPDIR == "$0"/* ]] && exec ./hello'
        TMPDIR=$odd rankrun -n 1 bash -c "$is_there" "$odd"
        rankrun --tmpdir "$odd" -n 1 bash -c "$is_there" "$odd"
        export TMPDIR=$odd
        prte --daemonize --no-ready-msg; prun -n 1 ./hello; rankrun status; pterm"#;
    for mpi in [Mpi::OpenMpi4, Mpi::Mpich4] {
        let outcome = with_odd(script).program(mpi, "hello").run();
        outcome.ok().stderr("");
    }
}

const SURROUNDINGS: &str = r#"cp /bin/bash "$odd/"$'b\xff'; cd "$odd"
    check='[[ $PWD == "$0" && $HOME == "$0" && $VALUE == "$0" ]]'
    HOME=$odd VALUE=$odd PATH=$odd:$PATH env $'N\xff=1' rankrun $hosts -x HOME -x VALUE -x PATH \
        -n 1 $'b\xff' -c "$check" "$odd"
    cd ..; rankrun $hosts -n 1 --wdir "$odd" --path "$odd" -x HOME="$odd" -x VALUE="$odd" \
        $'b\xff' -c "$check" "$odd"
    exits 127 rankrun $hosts -n 1 "$odd/missing"
    rm "$odd"/b*"#;

#[test]
fn programs_arguments_variables_and_directories_arrive_unchanged() {
    with_odd(SURROUNDINGS).run().ok();
}

#[test]
fn so_they_do_on_another_node() {
    needs!(Testbed);
    let script = format!(
        r#"hosts="-H node1"; {SURROUNDINGS}
        rankrun -H node1 --tmpdir "$odd" bash -c '[[ $PMIX_SERVER_TMPDIR == "$0"/* ]]' "$odd""#
    );
    with_odd(&script).nodes(1).run().ok();
}

#[test]
fn a_registered_path_may_have_any_name() {
    let script = r#"mkdir "$odd/tree"; touch "$odd/file"
        rankrun -n 1 ./register_cleanup "$odd/file" "$odd/tree""#;
    with_odd(script)
        .program(Pmix::V4, "register_cleanup")
        .run()
        .ok();
}
