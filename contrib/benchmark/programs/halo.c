/* halo STEPS [BYTES]: each step swaps a halo with both neighbours, and sums a number over all ranks. */
#include <mpi.h>
#include <stdlib.h>

int main(int argc, char **argv) {
    int rank, size, steps = atoi(argv[1]), bytes = argc > 2 ? atoi(argv[2]) : 1024;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    int left = (rank + size - 1) % size, right = (rank + 1) % size;
    char *edge = calloc(bytes, 1), *halo = malloc(bytes);
    for (int step = 0; step < steps; step++) {
        int one = 1, sum;
        MPI_Sendrecv(edge, bytes, MPI_BYTE, right, 0, halo, bytes, MPI_BYTE, left, 0,
                     MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        MPI_Sendrecv(edge, bytes, MPI_BYTE, left, 1, halo, bytes, MPI_BYTE, right, 1,
                     MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        MPI_Allreduce(&one, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
        if (sum != size)
            MPI_Abort(MPI_COMM_WORLD, 1);
    }
    return MPI_Finalize();
}
