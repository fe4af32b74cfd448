"""Runs that many MPI tasks of two ranks. executorlib starts each by the mpiexec on PATH."""

import sys

from executorlib import SingleNodeExecutor


def add_ranks(number: int) -> int:
    from mpi4py import MPI

    return MPI.COMM_WORLD.allreduce(number + MPI.COMM_WORLD.rank)


if __name__ == "__main__":
    with SingleNodeExecutor(max_cores=2, resource_dict={"cores": 2}) as executor:
        tasks = [
            executor.submit(add_ranks, number) for number in range(int(sys.argv[1]))
        ]
        print(*(task.result()[0] for task in tasks))
