/* On two ranks: ping_pong ROUNDS prints latency and bandwidth, and
 * ping_pong window puts a value through a one-sided window. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { LARGE = 1 << 20 };
static int rank, peer;

static double seconds_one_way(char *buffer, int bytes, int rounds) {
    double began = 0;
    for (int round = -(rounds / 10 + 1); round < rounds; round++) {
        if (round == 0) began = MPI_Wtime();
        if (rank == 0) MPI_Send(buffer, bytes, MPI_CHAR, peer, 0, MPI_COMM_WORLD);
        MPI_Recv(buffer, bytes, MPI_CHAR, peer, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        if (rank != 0) MPI_Send(buffer, bytes, MPI_CHAR, peer, 0, MPI_COMM_WORLD);
    }
    return (MPI_Wtime() - began) / rounds / 2;
}

static void use_window(void) {
    int value = -1;
    MPI_Win window;
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    if (MPI_Win_create(&value, sizeof value, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &window)) {
        printf("rank %d has no window\n", rank);
        return;
    }
    MPI_Win_fence(0, window);
    MPI_Put(&rank, 1, MPI_INT, peer, 0, 1, MPI_INT, window);
    MPI_Win_fence(0, window);
    MPI_Win_free(&window);
    printf("rank %d got %d\n", rank, value);
}

int main(int argc, char **argv) {
    int size;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    if (argc != 2 || size != 2) MPI_Abort(MPI_COMM_WORLD, 2);
    peer = 1 - rank;
    if (strcmp(argv[1], "window") == 0) {
        use_window();
    } else {
        int rounds = atoi(argv[1]);
        char *buffer = calloc(LARGE, 1);
        double small = seconds_one_way(buffer, 8, rounds);
        double large = seconds_one_way(buffer, LARGE, rounds / 100 + 1);
        if (rank == 0) printf("latency_us %.3f\nmegabytes_per_s %.0f\n", small * 1e6, LARGE / large / 1e6);
        free(buffer);
    }
    return MPI_Finalize();
}
