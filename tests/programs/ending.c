/* Rank 1 ends as `ending HOW NUMBER` says, while the others wait for it in a barrier. */
#include <mpi.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>

int main(int argc, char **argv) {
    int rank;

    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    const char *how = rank == 1 ? argv[1] : "";
    int number = atoi(argv[2]);
    MPI_Barrier(MPI_COMM_WORLD);
    if (!strcmp(how, "abort")) MPI_Abort(MPI_COMM_WORLD, number);
    if (!strcmp(how, "exit")) exit(number);
    if (!strcmp(how, "signal")) raise(number);
    MPI_Barrier(MPI_COMM_WORLD);
    MPI_Finalize();
    return strcmp(how, "finalize") ? 0 : number;
}
