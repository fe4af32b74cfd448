"""DIRECTORY: serves HyperQueue there, with one worker. DIRECTORY COUNT: runs `true` that often."""

import os
import signal
import sys
from pathlib import Path

from hyperqueue import Client, Job, LocalCluster
from hyperqueue.cluster import WorkerConfig

directory = os.path.abspath(sys.argv[1])
fifo = Path(f"{directory}.done")
if len(sys.argv) == 2:
    os.mkfifo(fifo)
    with LocalCluster(directory, WorkerConfig()):
        signal.pause()
else:
    client, job = Client(directory), Job()
    for _ in range(int(sys.argv[2]) - 1):
        job.program(["true"], stdout=None, stderr=None)
    # The client's own wait looks only once a second.
    job.program(["tee", str(fifo)], stdout=None, stderr=None, priority=-1)
    submitted = client.submit(job)
    fifo.read_bytes()
    sys.exit(len(client.get_failed_tasks(submitted)) > 0)
