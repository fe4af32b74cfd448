"""Sums squares on a pool of mpi4py.futures, and names the hosts of its workers."""

import socket

from mpi4py.futures import MPIPoolExecutor, get_comm_workers


def square(number: int) -> int:
    return number * number


def hosts_of_workers(_: int) -> list[str]:
    return sorted(get_comm_workers().allgather(socket.gethostname()))


if __name__ == "__main__":
    with MPIPoolExecutor() as pool:
        hosts, *_ = pool.map(hosts_of_workers, range(pool.num_workers))
        print(sum(pool.map(square, range(100))), *hosts)
