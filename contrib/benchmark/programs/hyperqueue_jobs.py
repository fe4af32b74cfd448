"""DIRECTORY: serves HyperQueue there, with one worker. DIRECTORY COUNT: runs `true` that often."""

import signal
import sys
from pathlib import Path

from hyperqueue import Client, Job, LocalCluster
from hyperqueue.cluster import WorkerConfig

directory = Path(sys.argv[1]).absolute()
if len(sys.argv) == 2:
    with LocalCluster(directory, WorkerConfig()):
        signal.pause()
else:
    client, job = Client(directory), Job()
    for _ in range(int(sys.argv[2])):
        job.program(["true"], stdout=None, stderr=None)
    client.wait_for_jobs([client.submit(job)])
