/* Each rank prints "up", and all talk until there is a file "go". So a dead rank is soon missed. */
#include <mpi.h>
#include <stdio.h>
#include <unistd.h>

int main(void) {
    int is_over = 0;

    MPI_Init(NULL, NULL);
    MPI_Barrier(MPI_COMM_WORLD);
    puts("up");
    fflush(stdout);
    while (!is_over) {
        usleep(1000);
        is_over = access("go", F_OK) == 0;
        MPI_Allreduce(MPI_IN_PLACE, &is_over, 1, MPI_INT, MPI_MAX, MPI_COMM_WORLD);
    }
    puts("done");
    return MPI_Finalize();
}
