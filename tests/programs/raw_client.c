/* raw_client PATH|HOST:PORT COUNT KEPT <BYTES
 *
 * Opens COUNT connections to a listener of the run under test, and writes the bytes on each. It says
 * "shed" once no more than KEPT are still open, and exits when none is. */
#define _GNU_SOURCE
#include <netdb.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/un.h>
#include <unistd.h>

static int dial(const struct sockaddr *address, socklen_t length) {
    int connection = socket(address->sa_family, SOCK_STREAM, 0);
    if (connection < 0 || connect(connection, address, length) != 0) {
        perror("raw_client");
        exit(1);
    }
    return connection;
}

int main(int argc, char **argv) {
    static char bytes[65536];
    size_t size = fread(bytes, 1, sizeof bytes, stdin);
    int count = atoi(argv[2]), kept = atoi(argv[3]);

    struct sockaddr_un path = {.sun_family = AF_UNIX};
    struct addrinfo by_path = {.ai_addr = (void *)&path, .ai_addrlen = sizeof path}, *target = &by_path;
    char *port = argv[1];
    if (argv[1][0] == '/') {
        strncpy(path.sun_path, argv[1], sizeof path.sun_path - 1);
    } else {
        char *host = strsep(&port, ":");
        if (getaddrinfo(host, port, NULL, &target) != 0) return 2;
    }

    struct pollfd *connections = calloc(count, sizeof *connections);
    for (int index = 0; index < count; index++) {
        connections[index] = (struct pollfd){dial(target->ai_addr, target->ai_addrlen), POLLRDHUP};
        send(connections[index].fd, bytes, size, MSG_NOSIGNAL | MSG_DONTWAIT);
    }
    while (count > 0 && poll(connections, count, -1) > 0) {
        for (int index = count - 1; index >= 0; index--) {
            if (!connections[index].revents) continue;
            close(connections[index].fd);
            connections[index] = connections[--count];
            if (count == kept) dprintf(STDOUT_FILENO, "shed\n");
        }
    }
    return count > 0;
}
