/* spawn COUNT: spawns a child, hears from it and disconnects, that many times in turn. */
#include <mpi.h>
#include <stdlib.h>

int main(int argc, char **argv) {
    MPI_Comm other;
    int word = 0;
    MPI_Init(&argc, &argv);
    MPI_Comm_get_parent(&other);
    if (other != MPI_COMM_NULL) {
        MPI_Send(&word, 1, MPI_INT, 0, 0, other);
        MPI_Comm_disconnect(&other);
        return MPI_Finalize();
    }
    for (int left = atoi(argv[1]); left > 0; left--) {
        MPI_Comm_spawn(argv[0], MPI_ARGV_NULL, 1, MPI_INFO_NULL, 0, MPI_COMM_SELF, &other, MPI_ERRCODES_IGNORE);
        MPI_Recv(&word, 1, MPI_INT, 0, 0, other, MPI_STATUS_IGNORE);
        MPI_Comm_disconnect(&other);
    }
    return MPI_Finalize();
}
