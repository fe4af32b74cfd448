/* halo [WAY]: rank 1 waits for a message that never comes, or does what WAY says. The others wait
   in a barrier. The ways that make progress go on until SIGUSR1, and then all ranks end well. */
#include <mpi.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

static volatile sig_atomic_t told;
static volatile double sum;
static int message, rank;

static void tell(int signal) { told = signal; }

__attribute__((noinline)) int exchange(void) {
    return !MPI_Recv(&message, 1, MPI_INT, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
}

static void *exchange_in_thread(void *unused) { return exchange() ? unused : &message; }

static void exchange_in_handler(int signal) { told = exchange() + signal; }

/* An array of unknown size beside an aligned one makes its frame a DWARF expression. */
__attribute__((noinline)) void realigned(int size) {
    volatile char aligned[64] __attribute__((aligned(64))), unsized[size];
    aligned[0] = unsized[0] = 0;
    raise(SIGUSR2);
    told = aligned[0] + unsized[0];
}

static void *compute(void *unused) {
    for (long step = 1; !told; step++) sum += 1.0 / step;
    return unused;
}

static void *spin(void *unused) {
    while (!told) continue;
    return unused;
}

static void in_thread(void *(*function)(void *)) {
    pthread_t thread;
    pthread_create(&thread, NULL, function, NULL);
    pthread_join(thread, NULL);
}

/* It has no counter, so each round looks like the last. */
static void communicate(void) {
    static int mine, any;
    while (!any) {
        mine = told;
        MPI_Allreduce(&mine, &any, 1, MPI_INT, MPI_MAX, MPI_COMM_WORLD);
    }
}

static void poll_in_vain(void) {
    while (!message) MPI_Iprobe(0, 0, MPI_COMM_WORLD, &message, MPI_STATUS_IGNORE);
}

static void await_child(char *program) {
    MPI_Comm family;
    MPI_Comm_get_parent(&family);
    if (family != MPI_COMM_NULL) compute(NULL);
    else MPI_Comm_spawn(program, (char *[]){"child-computes", NULL}, 1, MPI_INFO_NULL, 0,
                        MPI_COMM_WORLD, &family, MPI_ERRCODES_IGNORE);
    MPI_Comm_disconnect(&family);
}

#define WAY(name) (argc > 1 && strcmp(argv[1], name) == 0)

int main(int argc, char **argv) {
    int level;
    signal(SIGUSR1, tell);
    signal(SIGUSR2, exchange_in_handler);
    MPI_Init_thread(&argc, &argv, MPI_THREAD_SERIALIZED, &level);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Barrier(MPI_COMM_WORLD);
    printf("rank %d is process %d\n", rank, getpid());
    fflush(stdout);
    if (WAY("all-compute")) compute(NULL);
    else if (WAY("communicate")) communicate();
    else if (WAY("child-computes")) await_child(argv[0]);
    else if (WAY("spin")) in_thread(spin);
    else if (rank != 1) sum = 0;
    else if (WAY("one-computes")) compute(NULL);
    else if (WAY("thread-computes")) in_thread(compute);
    else if (WAY("thread")) in_thread(exchange_in_thread);
    else if (WAY("handler")) realigned(argc);
    else if (WAY("poll")) poll_in_vain();
    else if (WAY("vfork")) { if (vfork() == 0) _exit(pause()); }
    else exchange();
    MPI_Barrier(MPI_COMM_WORLD);
    return MPI_Finalize();
}
