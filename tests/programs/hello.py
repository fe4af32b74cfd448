"""hello.c, on mpi4py."""

from mpi4py import MPI

world = MPI.COMM_WORLD
total = world.allreduce(world.rank + 1)
node = world.Split_type(MPI.COMM_TYPE_SHARED)
print(f"rank {world.rank} of {world.size}, sum {total}, {node.size} on this node")
