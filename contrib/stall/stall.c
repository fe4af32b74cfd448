/* Preloaded, it pauses a thread before some of its system calls, as a busy machine may.
 *
 * One call in ONE_IN waits for up to LONGEST_MS. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <stdatomic.h>
#include <stdint.h>
#include <time.h>

#define CALLS(each) \
    each(read) each(write) each(writev) each(send) each(recv) each(sendmsg) each(recvmsg) each(poll) \
    each(epoll_wait) each(waitpid) each(connect) each(accept4) each(kill) each(execve) each(execvp)

enum { MS = 1000000, SECOND = 1000 * MS };

static int64_t born;
static _Atomic int64_t spent;

static int64_t now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * SECOND + time.tv_nsec;
}

static void stall(void) {
    /* A forked child would repeat a generator's numbers. */
    uint64_t chance = now() * 0x9E3779B97F4A7C15u >> 16;
    if ((chance >> 28) % ONE_IN) return;
    int64_t pause = (1 + chance % LONGEST_MS) * MS;
    /* So that a process of many calls still ends in time. */
    if (spent + pause > 3LL * LONGEST_MS * MS + (now() - born) / 8) return;
    spent += pause;
    struct timespec left = {pause / SECOND, pause % SECOND};
    while (clock_nanosleep(CLOCK_MONOTONIC, 0, &left, &left) == EINTR) {}
}

/* All these calls take their arguments in registers, so one signature serves. */
#define WRAP(name)                                                         \
    static long (*real_##name)(long, long, long, long);                    \
    long stalled_##name(long a, long b, long c, long d) __asm__(#name);    \
    long stalled_##name(long a, long b, long c, long d) {                  \
        if (!real_##name) real_##name = dlsym(RTLD_NEXT, #name);           \
        stall();                                                           \
        return real_##name(a, b, c, d);                                    \
    }
CALLS(WRAP)

/* A lookup takes a lock, which is not safe after a fork. */
__attribute__((constructor)) static void begin(void) {
    born = now();
#define LOOK_UP(name) real_##name = dlsym(RTLD_NEXT, #name);
    CALLS(LOOK_UP)
}
