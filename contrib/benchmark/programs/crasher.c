/* A worker for torchrun or --torch: crasher DEATHS LOG. Once all ranks are up, rank 0 kills itself,
 * until it has done so that often. The log gets the time of each start and death. */
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

static void note(FILE *log, const char *what) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    fprintf(log, "%s %ld.%09ld\n", what, now.tv_sec, now.tv_nsec);
    fflush(log);
}

static int count(FILE *log, char initial) {
    char line[80];
    int found = 0;
    for (rewind(log); fgets(line, sizeof line, log);) found += line[0] == initial;
    return found;
}

int main(int argc, char **argv) {
    FILE *log = fopen(argv[2], "a+");
    note(log, "up");
    int deaths = count(log, 'd');
    if (deaths == atoi(argv[1])) return 0;
    if (atoi(getenv("RANK")) > 0) pause();
    /* An uneven time, so that the death falls anywhere between two of a launcher's polls. */
    srand(deaths);
    do usleep(200000 + rand() % 100000);
    while (count(log, 'u') < (deaths + 1) * atoi(getenv("WORLD_SIZE")));
    note(log, "died");
    raise(SIGKILL);
}
