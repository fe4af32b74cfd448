/* faulty [RANK [thread]]: that rank reads through a null pointer, on its main thread or another.
 * Without arguments, each rank adds a line to the file "up" and waits for the file "go". */
#include <mpi.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static int rank;

static void *total(void *cells) {
    printf("%d\n", *(volatile int *)cells);
    return NULL;
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    if (argc == 1) {
        FILE *up = fopen("up", "a");
        fputs("\n", up);
        fclose(up);
        while (access("go", F_OK) != 0) usleep(10000);
    } else if (atoi(argv[1]) == rank) {
        pthread_t thread;
        if (argc == 2) total(NULL);
        pthread_create(&thread, NULL, total, NULL);
        pthread_join(thread, NULL);
    }
    MPI_Barrier(MPI_COMM_WORLD);
    MPI_Finalize();
}
