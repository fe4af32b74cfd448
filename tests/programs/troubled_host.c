/* For LD_PRELOAD. Looking up $SLOW_NAME takes 3 s, and the wall clock of $SKEWED_HOST is an hour ahead. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <netdb.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

static int is_named(const char *variable, const char *name) {
    const char *wanted = getenv(variable);
    return wanted && name && strcmp(wanted, name) == 0;
}

int getaddrinfo(const char *name, const char *service, const struct addrinfo *hints, struct addrinfo **found) {
    __typeof__(&getaddrinfo) real = dlsym(RTLD_NEXT, "getaddrinfo");
    if (is_named("SLOW_NAME", name) && !(hints && hints->ai_flags & AI_NUMERICHOST)) sleep(3);
    return real(name, service, hints, found);
}

int clock_gettime(clockid_t clock, struct timespec *time) {
    __typeof__(&clock_gettime) real = dlsym(RTLD_NEXT, "clock_gettime");
    char host[256] = "";
    int status = real(clock, time);
    if (clock == CLOCK_REALTIME && gethostname(host, sizeof host - 1) == 0 && is_named("SKEWED_HOST", host))
        time->tv_sec += 3600;
    return status;
}
