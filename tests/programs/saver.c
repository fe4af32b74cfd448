/* A rank that saves its work on any signal: saver SECONDS [STATUS]. It notes what happens in the file `log`. */
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

int main(int count, char **words) {
    FILE *log = fopen("log", "a");
    setlinebuf(log);
    sigset_t signals;
    sigfillset(&signals);
    sigdelset(&signals, SIGCONT);
    sigprocmask(SIG_BLOCK, &signals, NULL);
    fprintf(log, "up\n");
    fprintf(log, "got %d\n", sigwaitinfo(&signals, NULL));
    for (int tenths = 10 * atoi(words[1]); tenths > 0; tenths--) {
        int again = sigtimedwait(&signals, NULL, &(struct timespec){0, 100000000});
        if (again > 0) fprintf(log, "got %d again\n", again);
        /* More than a pipe holds, so that output which nobody takes would stop it. */
        printf("%9999s\n", "saving");
    }
    fprintf(log, "saved\n");
    return count > 2 ? atoi(words[2]) : 0;
}
