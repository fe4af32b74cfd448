/* Spawns two copies of itself twice, and adds up their ranks. `singleton HOW [HOST]` says how it ends:
 * "well", "child-aborts", "parent-aborts", "parent-dies", or "children-stay". */
#include <mpi.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#define ENDS(how) (!strcmp(argv[1], how))

int main(int argc, char **argv) {
    MPI_Comm family;
    int rank, sum = 0;
    char host[256];
    setvbuf(stdout, NULL, _IOLBF, 0);
    gethostname(host, sizeof host);
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_get_parent(&family);
    int is_child = family != MPI_COMM_NULL;
    if (is_child) {
        int share = rank + 1;
        if (ENDS("child-aborts") && rank == 1) {
            /* A parent that is still connecting would fail by itself, with the library's status. */
            while (access("spawned", F_OK)) usleep(1000);
            MPI_Abort(MPI_COMM_WORLD, 7);
        }
        MPI_Allreduce(&share, &sum, 1, MPI_INT, MPI_SUM, family);
        MPI_Comm_disconnect(&family);
    }
    for (int round = 0; !is_child && round < (ENDS("well") ? 2 : 1); round++) {
        MPI_Info info;
        MPI_Info_create(&info);
        if (argc > 2) MPI_Info_set(info, "host", argv[2]);
        MPI_Comm_spawn(argv[0], argv + 1, 2, info, 0, MPI_COMM_SELF, &family, MPI_ERRCODES_IGNORE);
        if (ENDS("child-aborts")) {
            fclose(fopen("spawned", "w"));
            MPI_Recv(&sum, 1, MPI_INT, 1, 0, family, MPI_STATUS_IGNORE);
        }
        if (ENDS("parent-aborts")) MPI_Abort(MPI_COMM_WORLD, 9);
        if (ENDS("parent-dies")) raise(SIGKILL);
        MPI_Allreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, family);
        printf("sum %d\n", sum);
        MPI_Comm_disconnect(&family);
    }
    MPI_Finalize();
    if (is_child) printf("child %d on %s\n", rank, host);
    if (is_child && ENDS("children-stay")) {
        sleep(2);
        puts("saved");
    }
    return 0;
}
