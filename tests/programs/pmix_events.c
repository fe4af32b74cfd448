/* A plain libpmix client that waits for the events which a server raises. */
#include "pmix_client.h"
#include <fcntl.h>

static sem_t arrived;
static pmix_proc_t source, affected;
static pmix_status_t term_status;
static size_t members, samples;
static char name[64];

static void note(size_t id, pmix_status_t code, const pmix_proc_t *from, pmix_info_t info[], size_t count,
                 pmix_info_t results[], size_t result_count, pmix_event_notification_cbfunc_fn_t done, void *data) {
    source = *from;
    for (size_t index = 0; index < count; index++) {
        const char *key = info[index].key;
        const pmix_value_t *value = &info[index].value;
        if (!strcmp(key, PMIX_PSET_NAME) || !strcmp(key, PMIX_GROUP_ID)) {
            snprintf(name, sizeof name, "%s", value->data.string);
        } else if (!strcmp(key, PMIX_PSET_MEMBERS)) {
            members = value->data.darray->size;
        } else if (!strcmp(key, PMIX_JOB_TERM_STATUS)) {
            term_status = value->data.status;
        } else if (!strcmp(key, PMIX_EVENT_AFFECTED_PROC)) {
            affected = *value->data.proc;
        } else if (!strcmp(key, "pmix.proc.res")) {
            samples++;
        }
    }
    done(PMIX_EVENT_ACTION_COMPLETE, NULL, 0, NULL, NULL, data);
    sem_post(&arrived);
}

static void listen_for(pmix_status_t code) { CHECK(PMIx_Register_event_handler(&code, 1, NULL, 0, note, NULL, NULL) >= 0); }

static void process_set(void) {
    listen_for(PMIX_PROCESS_SET_DEFINE);
    sem_wait(&arrived);
    CHECK(strcmp(name, "ocean") == 0 && members == size);
}

/* Rank 0 invites every rank but rank 1. */
static void invitation(void) {
    pmix_proc_t invited[] = {rank_of(me, 0), rank_of(me, 2), rank_of(me, 3)}, group = {"guests", PMIX_RANK_WILDCARD};
    pmix_info_t *results;
    size_t count;
    if (me.rank > 1) {
        listen_for(PMIX_GROUP_INVITED);
        listen_for(PMIX_GROUP_CONSTRUCT_COMPLETE);
    }
    fence(false);
    if (me.rank == 0) {
        OK(PMIx_Group_invite(group.nspace, invited, 3, NULL, 0, &results, &count));
    } else if (me.rank > 1) {
        sem_wait(&arrived);
        OK(PMIx_Group_join_nb(name, &invited[0], PMIX_GROUP_ACCEPT, NULL, 0, NULL, NULL));
        sem_wait(&arrived);
    }
    if (me.rank != 1) {
        OK(PMIx_Fence(&group, 1, NULL, 0));
#if LIBPMIX >= 6
        OK(PMIx_Group_destruct(group.nspace, NULL, 0));
#endif
    }
    fence(false);
}

/* Ranks 0 and 3 lead, and rank 3 adds rank 1. The second round reuses the name. */
static void bootstrap(void) {
    pmix_proc_t added = rank_of(me, 1), group = {"strangers", PMIX_RANK_WILDCARD};
    pmix_info_t *results, directives[] = {
        INFO("pmix.grp.btstrp", VALUE(PMIX_SIZE, size, 2)),
        INFO("pmix.grp.add", VALUE(PMIX_DATA_ARRAY, darray, &(pmix_data_array_t){PMIX_PROC, 1, &added})),
    };
    size_t count, leads = me.rank != 1;
    for (int round = 0; round < 2 && me.rank != 2; round++) {
        OK(PMIx_Group_construct(group.nspace, leads ? &me : NULL, leads, directives, leads + (me.rank == 3), &results, &count));
        members = 0;
        while (count--) {
            if (!strcmp(results[count].key, PMIX_GROUP_MEMBERSHIP)) members = results[count].value.data.darray->size;
        }
        CHECK(members == 3);
        OK(PMIx_Fence(&group, 1, NULL, 0));
        OK(PMIx_Group_destruct(group.nspace, NULL, 0));
    }
    fence(false);
}

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

/* The last rank beats once, and then falls silent. */
static void heartbeat(void) {
    listen_for(PMIX_MONITOR_HEARTBEAT_ALERT);
    fence(false);
    double start = now();
    if (me.rank == size - 1) {
        pmix_info_t monitor = INFO(PMIX_MONITOR_HEARTBEAT, YES), beat = INFO(PMIX_SEND_HEARTBEAT, YES), *results;
        size_t count;
        OK(PMIx_Process_monitor(&monitor, PMIX_MONITOR_HEARTBEAT_ALERT,
                                INFOS(INFO(PMIX_MONITOR_HEARTBEAT_TIME, NUMBER(1))), &results, &count));
        PMIx_Process_monitor_nb(&beat, PMIX_SUCCESS, NULL, 0, NULL, NULL);
    }
    sem_wait(&arrived);
    CHECK(source.rank == size - 1);
    /* Without the beat, the first period would have raised it. */
    CHECK(me.rank != size - 1 || now() - start > 1.5);
    fence(false);
}

/* The last rank makes a file, and never writes to it. */
static void stalled_file(void) {
    listen_for(PMIX_MONITOR_FILE_ALERT);
    fence(false);
    double start = now();
    if (me.rank == size - 1) {
        pmix_info_t monitor = INFO(PMIX_MONITOR_FILE, TEXT(me.nspace)), *results;
        size_t count;
        OK(PMIx_Process_monitor(&monitor, PMIX_MONITOR_FILE_ALERT,
                                INFOS(INFO(PMIX_MONITOR_FILE_SIZE, YES), INFO(PMIX_MONITOR_FILE_CHECK_TIME, NUMBER(1))),
                                &results, &count));
        CHECK(close(creat(me.nspace, 0600)) == 0);
    }
    sem_wait(&arrived);
    CHECK(source.rank == size - 1);
    /* The first look has nothing to compare with. */
    CHECK(me.rank != size - 1 || now() - start > 1.5);
    fence(false);
}

#define ARRAY(kind, count, ...) VALUE(PMIX_DATA_ARRAY, darray, &(pmix_data_array_t){kind, count, __VA_ARGS__})

static pmix_value_t *figure(pmix_info_t sample, const char *key) {
    pmix_info_t *infos = sample.value.data.darray->array;
    for (size_t index = 0; index < sample.value.data.darray->size; index++) {
        if (!strcmp(infos[index].key, key)) return &infos[index].value;
    }
    return NULL;
}

/* Rank 0 measures the last rank, which holds 64 MiB, and then that rank's host. */
static void usage(void) {
    char host[256];
    gethostname(host, sizeof host);
    if (me.rank == size - 1) memset(malloc(64 << 20), 1, 64 << 20);
    put(PMIX_GLOBAL, "pid", NUMBER(getpid()));
    put(PMIX_GLOBAL, "host", TEXT(host));
    OK(PMIx_Commit());
    fence(true);
    if (me.rank == 0) {
        const pmix_status_t update = -114;
        pmix_proc_t last = rank_of(me, size - 1);
        char *far = get(last, "host")->data.string, *loopback = "lo", *absent = "absent";
        pmix_info_t procs = INFO("pmix.monitor.presuse", ARRAY(PMIX_PROC, 0, NULL)), *found;
        pmix_info_t there = INFO("pmix.monitor.tgtnode", ARRAY(PMIX_STRING, 1, &far));
        size_t count;
        listen_for(update);
        OK(PMIx_Process_monitor(&procs, update,
                                INFOS(INFO("pmix.monitor.tgtproc", ARRAY(PMIX_PROC, 1, &last)),
                                      INFO("pmix.monitor.resrate", NUMBER(1))),
                                &found, &count));
        CHECK(count == 1 && figure(*found, PMIX_PROCID)->data.proc->rank == last.rank);
        CHECK(figure(*found, PMIX_PROC_PID)->data.pid == get(last, "pid")->data.uint32);
        CHECK(strcmp(figure(*found, PMIX_HOSTNAME)->data.string, far) == 0);
        float resident = figure(*found, "pmix.proc.rss")->data.fval, share = figure(*found, "pmix.proc.pss")->data.fval;
        CHECK(resident > 60 && resident < 200 && share > 60 && share < 200);
        sem_wait(&arrived);
        CHECK(samples >= 1);
        OK(PMIx_Process_monitor(&(pmix_info_t)INFO(PMIX_MONITOR_CANCEL, TEXT(NULL)), update, NULL, 0, &found, &count));

        OK(PMIx_Process_monitor(&procs, update, NULL, 0, &found, &count));
        CHECK(count == get(job, PMIX_LOCAL_SIZE)->data.uint32);
        OK(PMIx_Process_monitor(&procs, update, INFOS(INFO("pmix.monitor.tgtproc", ARRAY(PMIX_PROC, 1, &job))), &found, &count));
        CHECK(count == size);

        pmix_info_t node = INFO("pmix.monitor.ndresuse", ARRAY(PMIX_INFO, 1, &(pmix_info_t)INFO("pmix.node.mtot", YES)));
        OK(PMIx_Process_monitor(&node, update, &there, 1, &found, &count));
        CHECK(count == 1 && !strcmp(figure(*found, PMIX_HOSTNAME)->data.string, far) && !figure(*found, "pmix.node.la"));
        long megabytes = sysconf(_SC_PHYS_PAGES) * getpagesize() >> 20;
        CHECK(labs((long)figure(*found, "pmix.node.mtot")->data.fval - megabytes) <= 1);

        pmix_info_t networks = INFO("pmix.monitor.netresuse", ARRAY(PMIX_INFO, 0, NULL));
        OK(PMIx_Process_monitor(&networks, update, INFOS(there, INFO("pmix.monitor.tgtnets", ARRAY(PMIX_STRING, 1, &loopback))),
                                &found, &count));
        CHECK(count == 1 && figure(*found, "pmix.net.sntb")->data.uint64 > 0);

        EXPECT(PMIX_ERR_NOT_FOUND,
               PMIx_Process_monitor(&node, update, INFOS(INFO("pmix.monitor.tgtnode", ARRAY(PMIX_STRING, 1, &absent))),
                                    &found, &count));
        EXPECT(PMIX_ERR_NOT_SUPPORTED,
               PMIx_Process_monitor(&(pmix_info_t)INFO("pmix.monitor.other", YES), update, NULL, 0, &found, &count));
    }
    fence(false);
}

/* It does not ask to be told. */
static void child_end(void) {
    char *argv[] = {"sh", "-c", "exit 3", NULL};
    pmix_app_t app = {.cmd = "sh", .argv = argv, .maxprocs = 1};
    pmix_nspace_t child;
    listen_for(PMIX_EVENT_JOB_END);
    OK(PMIx_Spawn(INFOS(INFO("pmix.spchildsep", YES)), &app, 1, child));
    sem_wait(&arrived);
    CHECK(strcmp(source.nspace, child) == 0 && source.rank == 0);
    CHECK(strcmp(affected.nspace, child) == 0 && term_status == 3);
}

int main(int argc, char **argv) {
    static const struct scenario scenarios[] = {
        {"process_set", process_set}, {"invitation", invitation}, {"heartbeat", heartbeat},
        {"child_end", child_end}, {"bootstrap", bootstrap}, {"stalled_file", stalled_file},
        {"usage", usage}, {NULL},
    };
    sem_init(&arrived, 0, 0);
    /* A singleton's library knows no job size. */
    if (!getenv("PMIX_NAMESPACE")) {
        OK(PMIx_Init(&me, NULL, 0));
        child_end();
        OK(PMIx_Finalize(NULL, 0));
        return puts("passed") == EOF;
    }
    return play(scenarios, argv[1]);
}
