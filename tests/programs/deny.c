/* Runs a command as a container or an old kernel would: with newer system calls and socket
 * diagnostics denied.
 *
 *     deny EPERM|ENOSYS COMMAND...
 */
#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stddef.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <linux/netlink.h>
#include <unistd.h>

#define LOAD(field) BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, field))
#define UNLESS(value, skip) BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, value, 0, skip)
#define FAIL(error) BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | (error))
#define DENY(call, error) UNLESS(call, 1), FAIL(error)

int main(int argc, char **argv) {
    if (argc < 3) return 2;
    int error = strcmp(argv[1], "EPERM") == 0 ? EPERM : ENOSYS;
    struct sock_filter rules[] = {
        LOAD(nr),
        /* With any other error, the C library can start no thread. */
        DENY(SYS_clone3, ENOSYS),
        DENY(SYS_close_range, error),
        DENY(SYS_pidfd_open, error),
        DENY(SYS_pidfd_send_signal, error),
        /* As under systemd's SystemCallFilter=@system-service. */
        UNLESS(SYS_pidfd_getfd, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS),
        DENY(SYS_openat2, error),
        UNLESS(SYS_socket, 5),
        LOAD(args[0]),
        UNLESS(AF_NETLINK, 3),
        LOAD(args[2]),
        DENY(NETLINK_SOCK_DIAG, error),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    struct sock_fprog filter = {sizeof rules / sizeof *rules, rules};
    if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) || prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter)) {
        perror("deny");
        return 2;
    }
    execvp(argv[2], argv + 2);
    perror(argv[2]);
    return 2;
}
