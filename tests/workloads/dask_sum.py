"""Sums squares on dask-mpi: rank 0 schedules, rank 1 runs this script, and the others work."""

import socket

from dask_mpi import initialize
from distributed import Client

initialize(interface="eth0", dashboard=False)
with Client() as client:
    client.wait_for_workers(2)
    squares = client.map(lambda number: number * number, range(100))
    hosts = sorted(client.run(socket.gethostname).values())
    print(client.submit(sum, squares).result(), *hosts)
