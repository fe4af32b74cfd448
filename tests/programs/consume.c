/* consume THREADS MEBIBYTES SECONDS: spins in so many threads, and takes memory at an even pace.
 * With 0 threads it sleeps. With 0 seconds it takes all at once, and runs until the file `go` exists. */
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

static char *volatile kept;

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

static void *spin(void *unused) {
    for (;;) now();
    return unused;
}

int main(int argc, char **argv) {
    if (argc != 4) return 2;
    int threads = atoi(argv[1]), mebibytes = atoi(argv[2]), taken = 0;
    double seconds = atof(argv[3]), began = now();
    pthread_t thread;

    for (int i = 1; i < threads; i++) pthread_create(&thread, NULL, spin, NULL);
    do {
        double part = seconds > 0 ? (now() - began) / seconds : 1;
        for (; taken < mebibytes && taken < mebibytes * part; taken++) {
            kept = malloc(1 << 20);
            memset(kept, 1, 1 << 20);
        }
        if (threads == 0) usleep(10000);
    } while (seconds > 0 ? now() - began < seconds || taken < mebibytes : access("go", F_OK) != 0);
    return 0;
}
