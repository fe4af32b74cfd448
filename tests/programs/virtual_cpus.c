/* Preloaded, it lets a launcher bind ranks to up to 63 cpus that the machine lacks.
 *
 * The mask is kept in RLIMIT_LOCKS, which children inherit as they do a mask, and which Linux ignores. */
#define _GNU_SOURCE
#include <errno.h>
#include <sched.h>
#include <string.h>
#include <sys/resource.h>

int sched_setaffinity(pid_t pid, size_t size, const cpu_set_t *mask) {
    struct rlimit limit;
    if (prlimit(pid, RLIMIT_LOCKS, NULL, &limit)) return -1;
    memcpy(&limit.rlim_cur, mask, sizeof limit.rlim_cur);
    /* The hard limit is the mask of all cpus. */
    limit.rlim_cur &= limit.rlim_max;
    if (!limit.rlim_cur) {
        errno = EINVAL;
        return -1;
    }
    return prlimit(pid, RLIMIT_LOCKS, &limit, NULL);
}

int sched_getaffinity(pid_t pid, size_t size, cpu_set_t *mask) {
    struct rlimit limit;
    if (prlimit(pid, RLIMIT_LOCKS, NULL, &limit)) return -1;
    memset(mask, 0, size);
    memcpy(mask, &limit.rlim_cur, sizeof limit.rlim_cur);
    return 0;
}
