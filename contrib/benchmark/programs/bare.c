/* The floor: bare COUNT none|pipe|terminal PROGRAM [ARGUMENTS] starts the programs, copies what
 * they write to stdout as it comes, and waits. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <poll.h>
#include <pty.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

static int open_stream(const char *kind, int ends[2]) {
    struct termios raw = {0};
    cfmakeraw(&raw);
    return strcmp(kind, "pipe") ? openpty(&ends[0], &ends[1], NULL, &raw, NULL) : pipe(ends);
}

int main(int argc, char **argv) {
    static char buffer[1 << 16];
    int count = atoi(argv[1]), streams = strcmp(argv[2], "none") ? count : 0, status, failed = 0;
    struct pollfd *readers = calloc(count, sizeof *readers);
    for (int child = 0; child < count; child++) {
        int ends[2] = {-1, 1};
        if (streams && open_stream(argv[2], ends)) return 1;
        if (vfork() == 0) {
            dup2(ends[1], 1);
            execvp(argv[3], argv + 3);
            _exit(127);
        }
        if (streams) close(ends[1]);
        readers[child] = (struct pollfd){ends[0], POLLIN};
    }
    for (int open = streams; open > 0 && poll(readers, streams, -1) > 0;) {
        for (struct pollfd *reader = readers; reader < readers + streams; reader++) {
            if (!reader->revents) continue;
            ssize_t got = read(reader->fd, buffer, sizeof buffer);
            if (got > 0) failed |= write(1, buffer, got) != got;
            if (got <= 0) reader->fd = -1, open--;
        }
    }
    while (wait(&status) > 0) failed |= status != 0;
    return failed;
}
