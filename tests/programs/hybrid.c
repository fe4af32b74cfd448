/* Each rank says how many OpenMP threads it has, and on how many different cpus they run. */
#define _GNU_SOURCE
#include <mpi.h>
#include <sched.h>
#include <stdio.h>
#include <unistd.h>

int main(int argc, char **argv) {
    int provided, rank, threads = 0;
    char host[64];
    cpu_set_t cpus;

    MPI_Init_thread(&argc, &argv, MPI_THREAD_FUNNELED, &provided);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    gethostname(host, sizeof host);
    CPU_ZERO(&cpus);
#pragma omp parallel
#pragma omp critical
    {
        threads++;
        CPU_SET(sched_getcpu(), &cpus);
    }
    printf("rank %d on %s: %d threads on %d cpus\n", rank, host, threads, CPU_COUNT(&cpus));
    MPI_Finalize();
    return 0;
}
