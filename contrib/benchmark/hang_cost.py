"""What --hang-after costs a healthy job, in figures that other load changes little.

    python3 hang_cost.py SECONDS rankrun -n 2 --hang-after 60 ./halo all-compute

`halo` is tests/programs/halo.c. Run it without --hang-after too, and compare.
"""

import signal
import subprocess
import sys
import time
from pathlib import Path


def cpu_time(pid: int) -> float:
    """Of all its threads, through the clock that clock_getcpuclockid would give."""
    return time.clock_gettime(~pid << 3 | 2)


def ready_time(pid: int) -> float:
    """How long its main thread has run or waited for a cpu. These ranks never sleep."""
    running, waiting, _ = Path(f"/proc/{pid}/schedstat").read_text().split()
    return (int(running) + int(waiting)) / 1e9


def sample(daemon: int, ranks: list[int]) -> tuple[float, float, list[float]]:
    return time.monotonic(), cpu_time(daemon), [ready_time(pid) for pid in ranks]


def main(seconds: str, *command: str) -> None:
    size = int(command[command.index("-n") + 1])
    with subprocess.Popen(command, stdout=subprocess.PIPE) as job:
        assert job.stdout
        ranks = [int(job.stdout.readline().split()[-1]) for _ in range(size)]
        start, daemon_before, before = sample(job.pid, ranks)
        time.sleep(float(seconds))
        end, daemon_after, after = sample(job.pid, ranks)
        job.send_signal(signal.SIGUSR1)
    wall = end - start
    stopped = max(wall - (last - first) for first, last in zip(before, after))
    print(f"daemon: {(daemon_after - daemon_before) / wall:.3%} of one cpu")
    print(f"the rank stopped longest: {stopped / wall:.3%} of the time")


main(*sys.argv[1:])
