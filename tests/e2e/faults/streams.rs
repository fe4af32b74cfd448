//! Readers that stall or leave, and much input, with ranks on other nodes.

use super::{Starter, everywhere};
use crate::harness::Testbed;

#[test]
fn a_stalled_reader_costs_no_daemon_memory_and_a_closed_one_ends_the_job() {
    needs!(Testbed);
    let script = r#"
        mkfifo out; exec 3<>out
        start "${launcher[@]}" --tree-width 1 --stdout pipe bash -c 'echo $$ >>pids; exec yes' >out 2>err 3<&-
        job=$!
        await has_lines 3 pids
        written() { for pid in $(<pids); do grep wchar "/proc/$pid/io"; done; }
        is_held() { local before=$(written); sleep 0.3; [[ $before == "$(written)" ]]; }
        await is_held
        for pid in $job $(pgrep -x rankrun); do
            awk '/^VmHWM/ { peak = $2 } /^RssFile/ && peak - $2 > 24000 { print peak - $2 }' /proc/$pid/status
        done
        head -1 <&3; exec 3<&-
        wait $job || echo $?; cat err"#;
    for outcome in everywhere(script) {
        outcome.stdout("y\n141\n");
    }
}

#[test]
fn all_of_200_mb_of_input_reaches_a_rank_on_another_node() {
    needs!(Testbed);
    let script = r#"
        input() { yes "$(seq 1000)" | head -c 200M; }
        [[ $(input | run --stdin 2 cksum | grep -v ' 0$') == "$(input | cksum)" ]]"#;
    Starter::Ssh.script(script).run().ok();
}
