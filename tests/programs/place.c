/* Prints a line of NAME=VALUE fields, between tabs, that say where and how this rank runs.
 *
 *     place LABEL [STATUS]
 *
 * With STATUS, rank 0 exits with it. */
#define _GNU_SOURCE
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

static const char *const prefixes[] = {
    "OMPI_COMM_WORLD_", "OMPI_UNIVERSE_", "OMPI_NUM_APP_", "PMI_RANK", "PMI_SIZE", "MPI_LOCAL",
    "I_MPI_PIN_INFO", "I_MPI_PIN_MAPPING", "OMP_", "USER_",
};

static void print_cpus(void) {
    cpu_set_t mask;
    struct rlimit virtual;
    CPU_ZERO(&mask);
    /* See virtual_cpus.c. A launcher need not pass its preloaded library on. */
    getrlimit(RLIMIT_LOCKS, &virtual);
    if (virtual.rlim_cur == RLIM_INFINITY) {
        sched_getaffinity(0, sizeof mask, &mask);
    } else {
        memcpy(&mask, &virtual.rlim_cur, sizeof virtual.rlim_cur);
    }
    const char *separator = "\tcpus=";
    for (int cpu = 0; cpu < CPU_SETSIZE; cpu++) {
        if (!CPU_ISSET(cpu, &mask)) continue;
        printf("%s%d", separator, cpu);
        separator = ",";
    }
}

int main(int argc, char **argv) {
    static char line[4096];
    char host[256];
    const char *rank = getenv("OMPI_COMM_WORLD_RANK") ?: getenv("PMI_RANK") ?: "none";

    setvbuf(stdout, line, _IOFBF, sizeof line);
    gethostname(host, sizeof host);
    printf("rank=%s\tprogram=%s\thost=%s\tdirectory=%s", rank, argv[1], host, getcwd(NULL, 0));
    print_cpus();
    for (char **variable = environ; *variable; variable++) {
        for (size_t i = 0; i < sizeof prefixes / sizeof *prefixes; i++) {
            if (!strncmp(*variable, prefixes[i], strlen(prefixes[i]))) printf("\t%s", *variable);
        }
    }
    printf("\n");
    fflush(stdout);
    /* PRRTE often hangs if a rank on another host ends at once. */
    if (getenv("OMPI_COMM_WORLD_RANK") && !getenv("PMI_RANK") && getenv("PRTE_LAUNCHED")) usleep(50000);
    return argc > 2 && !strcmp(rank, "0") ? atoi(argv[2]) : 0;
}
