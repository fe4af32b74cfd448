/* An MPI program that takes the steps of steps.h, and these:
 *
 *     spawn ...      by MPI_Comm_spawn or _multiple, with the keys as info; prints "refused" on error
 *     serve NAME     publish a port and accept on it
 *     visit NAME     look the port up and connect to it
 *     leave          disconnect from the job met last
 *     alone          from now on, spawn from MPI_COMM_SELF
 *     describe       print the rank's place in its job, and its host
 *     fence          a barrier over the job
 *     abort CODE
 *     finalize       before a step that exits
 *     settle         a barrier that may fail, so that a rank can die without spoiling its peers' sum
 *     recover        wait for a failure in the job, then shrink it and print its size and a sum
 *     flood RANK     send to that rank until a send fails, and print "refused"
 *     session        make a communicator from a session, and print its size and a sum
 *
 * Two jobs that meet merge, and check a sum over both. A child meets its parent before any step. */
#include "steps.h"
#include <mpi.h>
#ifdef OPEN_MPI
#include <mpi-ext.h>
#endif

static MPI_Comm world, met[MOST];
static int met_count;

static int checked_size(MPI_Comm comm) {
    int size, own, sum;
    MPI_Comm_size(comm, &size);
    MPI_Comm_rank(comm, &own);
    if (MPI_Allreduce(&own, &sum, 1, MPI_INT, MPI_SUM, comm) != MPI_SUCCESS || sum != size * (size - 1) / 2) {
        fprintf(stderr, "no sum over %d ranks\n", size);
        exit(96);
    }
    return size;
}

static void meet(MPI_Comm other, bool is_second) {
    MPI_Comm both;
    MPI_Comm_set_errhandler(other, MPI_ERRORS_ARE_FATAL);
    MPI_Intercomm_merge(other, is_second, &both);
    checked_size(both);
    MPI_Comm_free(&both);
    met[met_count++] = other;
}

static char **spawn(char **words) {
    struct app apps[MOST];
    char *commands[MOST], **arguments[MOST];
    int counts[MOST], count = read_apps(&words, apps), status;
    MPI_Info infos[MOST];
    MPI_Comm children;
    for (int i = 0; i < count; i++) {
        commands[i] = apps[i].argv[0], arguments[i] = apps[i].argv + 1, counts[i] = apps[i].count;
        MPI_Info_create(&infos[i]);
        for (int key = 0; key < apps[i].key_count; key++) {
            MPI_Info_set(infos[i], apps[i].keys[key], apps[i].values[key]);
        }
    }
    MPI_Comm_set_errhandler(world, MPI_ERRORS_RETURN);
    if (count == 1) {
        status = MPI_Comm_spawn(commands[0], arguments[0], counts[0], infos[0], 0, world, &children, MPI_ERRCODES_IGNORE);
    } else {
        status = MPI_Comm_spawn_multiple(count, commands, arguments, counts, infos, 0, world, &children, MPI_ERRCODES_IGNORE);
    }
    MPI_Comm_set_errhandler(world, MPI_ERRORS_ARE_FATAL);
    if (status == MPI_SUCCESS) {
        meet(children, false);
    } else {
        puts("refused");
    }
    for (int i = 0; i < count; i++) {
        MPI_Info_free(&infos[i]);
    }
    return words;
}

static void serve(const char *name) {
    char port[MPI_MAX_PORT_NAME];
    MPI_Comm visitor;
    if (rank == 0) {
        MPI_Open_port(MPI_INFO_NULL, port);
        MPI_Publish_name(name, MPI_INFO_NULL, port);
        puts("serving");
    }
    MPI_Comm_accept(port, MPI_INFO_NULL, 0, world, &visitor);
    meet(visitor, false);
    if (rank == 0) {
        MPI_Unpublish_name(name, MPI_INFO_NULL, port);
        MPI_Close_port(port);
    }
}

static void visit(const char *name) {
    char port[MPI_MAX_PORT_NAME];
    MPI_Comm server;
    if (rank == 0) {
        MPI_Lookup_name(name, MPI_INFO_NULL, port);
    }
    /* Intel MPI reads the port on every rank. */
    MPI_Bcast(port, sizeof port, MPI_CHAR, 0, world);
    MPI_Comm_connect(port, MPI_INFO_NULL, 0, world, &server);
    meet(server, true);
}

static void describe(void) {
    char host[64];
    int size, *app, found;
    gethostname(host, sizeof host);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    MPI_Comm_get_attr(MPI_COMM_WORLD, MPI_APPNUM, &app, &found);
    printf("%d/%d app %d on %s\n", rank, size, found ? *app : -1, host);
}

static void flood(int peer) {
    MPI_Comm_set_errhandler(world, MPI_ERRORS_RETURN);
    while (MPI_Send(NULL, 0, MPI_INT, peer, 0, world) == MPI_SUCCESS) {
    }
    puts("refused");
}

#if OMPI_MAJOR_VERSION >= 5
static void recover(void) {
    MPI_Comm survivors;
    MPI_Comm_set_errhandler(world, MPI_ERRORS_RETURN);
    while (MPI_Barrier(world) == MPI_SUCCESS) {
    }
    MPIX_Comm_revoke(world);
    MPIX_Comm_shrink(world, &survivors);
    world = survivors;
    printf("%d left\n", checked_size(world));
}
#endif

#if OMPI_MAJOR_VERSION >= 5 || MPI_VERSION >= 4
static void session(void) {
    MPI_Session session;
    MPI_Group group;
    MPI_Comm comm;
    MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &session);
    MPI_Group_from_session_pset(session, "mpi://WORLD", &group);
    MPI_Comm_create_from_group(group, "steps", MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &comm);
    printf("session of %d\n", checked_size(comm));
    MPI_Comm_free(&comm);
    MPI_Group_free(&group);
    MPI_Session_finalize(&session);
}
#endif

static char **own_step(const char *name, char **words) {
    if (is(name, "spawn")) {
        return spawn(words);
    } else if (is(name, "serve")) {
        serve(*words++);
    } else if (is(name, "visit")) {
        visit(*words++);
    } else if (is(name, "leave")) {
        MPI_Comm_disconnect(&met[--met_count]);
    } else if (is(name, "alone")) {
        world = MPI_COMM_SELF;
    } else if (is(name, "describe")) {
        describe();
    } else if (is(name, "finalize")) {
        MPI_Finalize();
    } else if (is(name, "fence")) {
        MPI_Barrier(MPI_COMM_WORLD);
    } else if (is(name, "settle")) {
        MPI_Comm_set_errhandler(world, MPI_ERRORS_RETURN);
        MPI_Barrier(world);
    } else if (is(name, "flood")) {
        flood(atoi(*words++));
    } else if (is(name, "abort")) {
        MPI_Abort(MPI_COMM_WORLD, atoi(*words++));
#if OMPI_MAJOR_VERSION >= 5
    } else if (is(name, "recover")) {
        recover();
#endif
#if OMPI_MAJOR_VERSION >= 5 || MPI_VERSION >= 4
    } else if (is(name, "session")) {
        session();
#endif
    } else {
        return NULL;
    }
    return words;
}

int main(int argc, char **argv) {
    MPI_Comm parent;
    MPI_Init(NULL, NULL);
    world = MPI_COMM_WORLD;
    MPI_Comm_rank(world, &rank);
    checked_size(world);
    MPI_Comm_get_parent(&parent);
    if (parent != MPI_COMM_NULL) {
        meet(parent, true);
    }
    take_all_steps(argv);
    return MPI_Finalize();
}
