/* latecomer RANK SECONDS: that rank sleeps before MPI_Init. With SECONDS 0 it waits for a file "go". */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* Tests look for this name in stacks. */
__attribute__((noinline)) void dawdle(int seconds) {
    sleep(seconds);
    while (seconds == 0 && access("go", F_OK) != 0) usleep(100000);
}

int main(int argc, char **argv) {
    const char *rank = getenv("PMIX_RANK");
    if (argc == 3 && rank && strcmp(rank, argv[1]) == 0) dawdle(atoi(argv[2]));
    MPI_Init(&argc, &argv);
    printf("through\n");
    return MPI_Finalize();
}
