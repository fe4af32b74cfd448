//! `--torch` gives ranks what torchrun gives its workers.

use crate::harness::{Testbed, sh};

#[test]
fn ranks_get_their_numbers_and_one_meeting_point() {
    needs!(Testbed);
    let script = r#"mpirun --torch -H node1:2,node2 sh -c 'echo $MASTER_PORT $TORCHELASTIC_RUN_ID >&2
        echo $RANK $ROLE_RANK $LOCAL_RANK $GROUP_RANK of $WORLD_SIZE $LOCAL_WORLD_SIZE $GROUP_WORLD_SIZE \
            $MASTER_ADDR ${OMP_NUM_THREADS-unset}'"#;
    let outcome = sh(script).nodes(2).run();
    outcome.ok().lines([
        "0 0 0 0 of 3 2 2 10.77.0.1 1",
        "1 1 1 0 of 3 2 2 10.77.0.1 1",
        "2 2 0 1 of 3 1 2 10.77.0.1 unset",
    ]);
    let meeting = Vec::from_iter(outcome.stderr.lines());
    assert_eq!(meeting, [meeting[0]; 3]);
    let (port, run) = meeting[0].split_once(' ').unwrap();
    assert!(port.parse::<u16>().is_ok() && !run.is_empty());
}

#[test]
fn the_users_own_settings_win() {
    let script = r#"MASTER_ADDR=there OMP_NUM_THREADS=3 mpirun --torch -x MASTER_PORT=7 -n 2 \
        sh -c 'echo $MASTER_ADDR $MASTER_PORT $OMP_NUM_THREADS'"#;
    sh(script).run().ok().lines(["there 7 3"; 2]);
}

#[test]
fn the_address_is_reachable_where_the_host_is_an_alias_or_the_launchers_own() {
    needs!(Testbed);
    let script = r#"show() { mpirun --torch "$@" printenv MASTER_ADDR | uniq; }
        show --mca plm_rsh_agent ./alias -H first,node2; show -H localhost,node1; show -H node1:2"#;
    let alias = "#!/bin/bash\nexec ssh \"${1/first/node1}\" \"${@:2}\"";
    let outcome = sh(script).executable("alias", alias).nodes(2).run();
    outcome.ok().stdout("10.77.0.1\n10.77.0.254\n127.0.0.1\n");
}

#[test]
fn a_rank_has_its_share_of_the_cores() {
    let script = r#"cpus() { mpirun --torch "$@" env -u OMP_NUM_THREADS nproc | uniq; }
        (($(cpus -n 1) == $(nproc))); (($(cpus -n 2) < $(nproc))); cpus -n 1 --bind-to hwthread"#;
    sh(script).run().ok().stdout("1\n");
}
