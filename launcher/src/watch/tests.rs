use crossterm::event::KeyCode;

use super::*;
use crate::usage::tests::{MIB, status};

/// Rank 7777 has been stopped since the first status, and rank 4242 is large.
fn view_of_ten_thousand_ranks() -> View {
    let mut view = View::default();
    for second in [10, 11] {
        let status = status(10_000, second, |rank, seen| match rank {
            7777 => (seen.kernel_state, seen.cpu_time) = ('T', Duration::from_secs(10)),
            4242 => seen.resident_bytes = 900 * MIB,
            _ => {}
        });
        view.update(Update {
            run: "run".into(),
            runs: 1,
            status: Ok(status),
        });
    }
    view
}

/// The lines of a small terminal after these keys, with single spaces.
fn after(view: &mut View, keys: &str) -> Vec<String> {
    for key in keys.chars() {
        let code = match key {
            '\n' => KeyCode::Enter,
            '\x1b' => KeyCode::Esc,
            '$' => KeyCode::End,
            letter => KeyCode::Char(letter),
        };
        assert_eq!(view.press(code.into()), None);
    }
    let lines = view.lines(80, 24);
    assert_eq!(lines.len(), 24);
    assert!(lines.iter().all(|(_, line)| line.len() <= 80));
    let squeezed = |line: &str| Vec::from_iter(line.split_whitespace()).join(" ");
    lines.iter().map(|(_, line)| squeezed(line)).collect()
}

#[test]
fn the_odd_ones_of_ten_thousand_ranks_are_on_the_first_screen_and_a_key_away() {
    let view = &mut view_of_ten_thousand_ranks();
    let first = after(view, "");
    assert_eq!(
        first[1],
        "10000 ranks on 2500 nodes: 1 stopped, 9999 running"
    );
    assert!(first[3].starts_with("CPU use 0% (rank 7777 on node1944) 100%"));
    assert!(first[4].contains("900.0 MiB (rank 4242"), "{first:#?}");
    assert_eq!(
        first[6],
        "0 node0 1000 100% 0% 100.0 MiB 100.0 MiB 1/3 0 running"
    );
    assert!(first[23].starts_with("1-17 of 10000"));

    assert!(after(view, "$")[22].starts_with("9999 node2499"));
    assert!(after(view, "m")[6].starts_with("4242 "));
    assert!(after(view, "cc")[6].starts_with("7777 "));
    assert!(after(view, "v")[6].starts_with("4 node1944 300% 0% 400.0 MiB 4/12 0-3 1 stopped"));
    assert!(after(view, "v")[6].starts_with("1 10000 999900%"));
    let filtered = after(view, "vn/7770-7779\n");
    assert!(filtered[6].starts_with("7770 ") && filtered[23].starts_with("1-10 of 10 "));
    assert!(after(view, "/node1944")[23].starts_with("1-4 of 4 "));
    assert!(after(view, "q")[23].starts_with("0-0 of 0 "));
    assert!(after(view, "\x1b")[23].starts_with("1-17 of 10000"));
}

#[test]
fn any_terminal_is_large_enough_and_a_command_cannot_steer_it() {
    let mut status = status(3, 1, |_, _| {});
    status.jobs[0].command = "é\x1b[2J\n".repeat(50);
    let mut view = View::default();
    view.update(Update {
        run: "run".into(),
        runs: 1,
        status: Ok(status),
    });
    for (width, height) in [(0, 0), (1, 1), (2, 2), (41, 3), (500, 200)] {
        let lines = view.lines(width, height);
        assert_eq!(lines.len(), height.max(1));
        assert!(
            lines
                .iter()
                .all(|(_, line)| !line.contains(char::is_control))
        );
    }
}
