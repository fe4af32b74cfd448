//! The stacks that `status --stacks` and `--get-stack-traces` show.

use std::path::PathBuf;

use serde_json::Value;

use crate::harness::{Library, Mpi, Outcome, Script, sh};

/// Optimized and with lines, as a user would build it.
#[derive(Clone, Copy, Debug)]
pub struct WithLines(pub Mpi);

impl Library for WithLines {
    const ALL: &[Self] = &[];

    fn prefix(self) -> Option<PathBuf> {
        self.0.prefix()
    }

    fn flags(self) -> Vec<String> {
        [self.0.flags(), vec!["-g".into(), "-O2".into()]].concat()
    }
}

/// As in `main at halo.c:31`, for the last line that has this text.
pub fn frame(function: &str, text: &str) -> String {
    let lines = Vec::from_iter(include_str!("../programs/halo.c").lines());
    let index = lines.iter().rposition(|it| it.contains(text)).unwrap();
    format!("{function} at halo.c:{}", index + 1)
}

/// Prints the stacks once `in_barrier` ranks are in the barrier, and the last in `MPI_Recv`. No
/// debugger can be run meanwhile.
fn stacks_of(command: &str, in_barrier: usize, first: &str) -> Script {
    sh(format!(
        r#"
        mkdir bin; ln -s /bin/false bin/gdb; ln -s /bin/false bin/eu-stack; PATH=$PWD/bin:$PATH
        mpirun --oversubscribe -n {size} {command} >out 2>err & job=$!
        await has_lines {size} out
        {first}
        arrived() {{
            rankrun status --stacks --json >json
            (($(grep -o '"function": *"MPI_Barrier"' json | wc -l) == {in_barrier})) && grep -q MPI_Recv json
        }}
        await arrived
        rankrun status --stacks | sed -En 's/ in lib.*| on .*//; /^stack|^no stack|^  [#(]/p' >stacks
        kill $job; exits 143 wait $job"#,
        size = in_barrier + 1
    ))
}

/// The frames of those ranks, from the MPI call on.
#[track_caller]
fn frames(outcome: &Outcome, ranks: &str) -> Vec<String> {
    let stacks = outcome.ok().file("stacks");
    let heading = format!("stack of {ranks}");
    let lines = stacks.lines().skip_while(|it| *it != heading).skip(1);
    let frames = lines.map_while(|line| Some(line.strip_prefix("  ")?.get(4..)?.to_owned()));
    let frames = Vec::from_iter(frames.skip_while(|it| !it.starts_with("MPI_")));
    outcome.check(!frames.is_empty(), format!("no {heading} in:\n{stacks}"));
    frames
}

fn receiving() -> Vec<String> {
    let exchange = frame("exchange", "MPI_Recv(");
    vec!["MPI_Recv".into(), exchange, frame("main", "else exchange")]
}

#[test]
fn ranks_in_one_call_make_one_group_with_every_mpi() {
    for mpi in Mpi::installed() {
        let outcome = stacks_of("./halo", 3, "").program(WithLines(mpi), "halo");
        let outcome = outcome.run();
        assert_eq!(frames(&outcome, "rank 1"), receiving(), "{mpi:?}");
        let waiting = ["MPI_Barrier".into(), frame("main", "MPI_Barrier(")];
        assert_eq!(frames(&outcome, "ranks 0,2-3"), waiting, "{mpi:?}");
    }
}

#[test]
fn a_stack_passes_a_signal_handler_and_a_realigned_frame() {
    let script = stacks_of("./halo handler", 1, "").program(WithLines(Mpi::OpenMpi4), "halo");
    let mut frames = frames(&script.run(), "rank 1");
    frames.retain(|frame| frame.contains("halo.c"));
    let expected = [
        frame("exchange", "MPI_Recv("),
        frame("exchange_in_handler", "void exchange_in_handler"),
        frame("realigned", "raise("),
        frame("main", "realigned(argc)"),
    ];
    assert_eq!(frames, expected);
}

#[test]
fn the_thread_that_is_in_mpi_stands_for_a_wrapper_script() {
    let script = stacks_of("sh -c './halo thread; exit'", 1, "");
    let outcome = script.program(WithLines(Mpi::Mpich4), "halo").run();
    let caller = frame("exchange_in_thread", "void *exchange_in_thread");
    assert_eq!(frames(&outcome, "rank 1")[2..], [caller]);
}

#[test]
fn lines_come_from_a_separate_file_and_from_a_program_that_was_replaced() {
    let split = "sh -c 'mkdir $$; cd $$; objcopy --only-keep-debug ../halo halo.debug
        objcopy -S --add-gnu-debuglink=halo.debug ../halo halo; exec ./halo'";
    for script in [
        stacks_of(split, 1, ""),
        stacks_of(
            "sh -c 'cp halo old.$$; exec ./old.$$'",
            1,
            "for old in old.*; do rm $old; cp /bin/true $old; done",
        ),
    ] {
        let outcome = script.program(WithLines(Mpi::OpenMpi4), "halo").run();
        assert_eq!(frames(&outcome, "rank 1"), receiving());
        let runs: Value = serde_json::from_str(&outcome.file("json")).unwrap();
        let rank = &runs[0]["jobs"][0]["ranks"][1];
        let outermost = |key: &str| rank[key].as_array().unwrap().last().unwrap();
        assert_eq!(outermost("stack"), "main");
        assert_eq!(outermost("frames")["file"], "halo.c");
    }
}

/// A stop makes `epoll_wait` fail with EINTR, and libffi's frames cannot be passed without one.
#[test]
fn a_rank_that_sleeps_is_not_woken() {
    let waiter = "import ctypes; c = ctypes.CDLL(None); print(flush=True)
print(c.epoll_wait(c.epoll_create1(0), ctypes.create_string_buffer(64), 1, -1), flush=True)";
    let script = r#"
        mpirun -n 1 --hang-after 0.1 /usr/bin/python3 -c "$1" >out 2>err & job=$!
        await has_lines 1 err 'is in epoll_wait'
        rankrun status --stacks
        kill $job; exits 143 wait $job"#;
    let outcome = sh(script).args([waiter]).run();
    assert_eq!(outcome.ok().stdout_has("epoll_wait").file("out"), "\n");
}

#[test]
fn py_spy_gives_a_script_its_frames() {
    needs!(Mpi::OpenMpi5, crate::harness::Python::Wheels);
    let program = "from mpi4py import MPI
def exchange():
    MPI.COMM_WORLD.Recv(bytearray(1), 0)
print('ready', flush=True)
exchange() if MPI.COMM_WORLD.rank else MPI.COMM_WORLD.Barrier()
";
    let python = Mpi::OpenMpi5.prefix().unwrap().join("bin/python");
    let run = |path: &str| {
        let command = format!("env PATH={path} {} halo.py", python.display());
        stacks_of(&command, 1, "").file("halo.py", program).run()
    };
    let spy = crate::harness::Python::Wheels.path().with_file_name("");
    let expected = ["MPI_Recv", "exchange at halo.py:3", "<module> at halo.py:5"];
    assert_eq!(frames(&run(spy.to_str().unwrap()), "rank 1")[..3], expected);
    let without = run("/nowhere").ok().file("stacks");
    assert!(
        without.contains("(no Python frames: py-spy is"),
        "{without}"
    );
}
