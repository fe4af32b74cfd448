/* A plain libpmix client that uses names, events, queries, groups, job control and spawn. */
#include "pmix_client.h"
#include <signal.h>

static sem_t arrived;
static pmix_proc_t event_source, event_subject;
static uint32_t event_number;

static void on_event(size_t id, pmix_status_t code, const pmix_proc_t *source, pmix_info_t info[], size_t count,
                     pmix_info_t results[], size_t result_count, pmix_event_notification_cbfunc_fn_t done, void *data) {
    event_source = *source;
    for (size_t i = 0; i < count; i++) {
        if (strcmp(info[i].key, "number") == 0) {
            event_number = info[i].value.data.uint32;
        } else if (strcmp(info[i].key, PMIX_EVENT_AFFECTED_PROC) == 0) {
            event_subject = *info[i].value.data.proc;
        }
    }
    done(PMIX_EVENT_ACTION_COMPLETE, NULL, 0, NULL, NULL, data);
    sem_post(&arrived);
}

static void on_registered(pmix_status_t status, size_t id, void *semaphore) {
    OK(status);
    sem_post(semaphore);
}

static void on_done(pmix_status_t status, void *semaphore) { on_registered(status, 0, semaphore); }

static void listen_for(pmix_status_t code) {
    static sem_t registered;
    static pmix_status_t kept;
    kept = code;
    sem_init(&registered, 0, 0);
    PMIx_Register_event_handler(&kept, 1, NULL, 0, on_event, on_registered, &registered);
    sem_wait(&registered);
}

static void events(void) {
    const pmix_status_t code = PMIX_EXTERNAL_ERR_BASE - 1;
    bool late = me.rank == size - 1;
    if (!late) {
        listen_for(code);
    }
    fence(false);
    if (me.rank == 0) {
        sem_t sent;
        sem_init(&sent, 0, 0);
        OK(PMIx_Notify_event(code, &me, PMIX_RANGE_NAMESPACE, INFOS(INFO("number", NUMBER(7))), on_done, &sent));
        sem_wait(&sent);
    }
    fence(false);
    if (late) {
        listen_for(code);
    }
    if (me.rank != 0) {
        sem_wait(&arrived);
        CHECK(event_source.rank == 0 && event_number == 7);
    }
    fence(false);
}

static void names(void) {
    pmix_pdata_t found = {.key = "service"};
    if (me.rank == 0) {
        OK(PMIx_Publish(INFOS(INFO("service", TEXT("port")))));
        EXPECT(PMIX_ERR_DUPLICATE_KEY, PMIx_Publish(INFOS(INFO("service", TEXT("other")))));
    }
    OK(PMIx_Lookup(&found, 1, INFOS(INFO(PMIX_WAIT, VALUE(PMIX_INT, integer, 0)))));
    CHECK(strcmp(found.value.data.string, "port") == 0);
    CHECK(strcmp(found.proc.nspace, me.nspace) == 0 && found.proc.rank == 0);
    fence(false);
    if (me.rank == 0) {
        OK(PMIx_Unpublish((char *[]){"service", NULL}, NULL, 0));
    }
    fence(false);
    EXPECT(PMIX_ERR_NOT_FOUND, PMIx_Lookup(&(pmix_pdata_t){.key = "service"}, 1, NULL, 0));
}

static pmix_status_t answer_status;
static pmix_value_t answer;

static void on_answer(pmix_status_t status, pmix_info_t *info, size_t count, void *data, pmix_release_cbfunc_t release,
                      void *release_data) {
    answer_status = status;
    if (count > 0) {
        answer = info[0].value;
    }
    sem_post(&arrived);
}

static pmix_status_t query(char *key, pmix_info_t *qualifiers, size_t count) {
    pmix_query_t query = {(char *[]){key, NULL}, qualifiers, count};
    OK(PMIx_Query_info_nb(&query, 1, on_answer, NULL));
    sem_wait(&arrived);
    return answer_status;
}

static void queries(void) {
    fence(false);
    OK(query(PMIX_QUERY_NAMESPACES, NULL, 0));
    CHECK(strcmp(answer.data.string, me.nspace) == 0);
    OK(query(PMIX_QUERY_PROC_TABLE, INFOS(INFO(PMIX_NSPACE, TEXT(me.nspace)))));
    pmix_proc_info_t *row = (pmix_proc_info_t *)answer.data.darray->array + me.rank;
    CHECK(answer.data.darray->size == size && row->pid == getpid());
    CHECK(strcmp(row->hostname, getenv("PMIX_HOSTNAME")) == 0);
    OK(query(PMIX_QUERY_PSET_NAMES, NULL, 0));
    CHECK(strcmp(answer.data.string, "ocean") == 0);
    OK(query(PMIX_QUERY_PSET_MEMBERSHIP, INFOS(INFO(PMIX_PSET_NAME, TEXT("ocean")))));
    CHECK(answer.data.darray->size == size);
    EXPECT(PMIX_ERR_NOT_SUPPORTED, query(PMIX_QUERY_QUEUE_LIST, NULL, 0));
    fence(false);
}

static void unsupported(void) {
    OK(PMIx_Allocation_request_nb(PMIX_ALLOC_NEW, INFOS(INFO(PMIX_ALLOC_NUM_NODES, NUMBER(1))), on_answer, NULL));
    sem_wait(&arrived);
    EXPECT(PMIX_ERR_NOT_SUPPORTED, answer_status);
}

static void job_control(pmix_proc_t *targets, size_t count, pmix_info_t *directives, size_t directive_count) {
    OK(PMIx_Job_control_nb(targets, count, directives, directive_count, on_answer, NULL));
    sem_wait(&arrived);
    OK(answer_status);
}

/* The test looks for the text, and for the file being gone. */
static void control(void) {
    char path[64];
    int received;
    sigset_t signals;
    sprintf(path, "/tmp/registered.%u", me.rank);
    CHECK(fclose(fopen(path, "w")) == 0);
    job_control(NULL, 0, INFOS(INFO(PMIX_REGISTER_CLEANUP, TEXT(path))));
    fence(false);
    if (me.rank == 0) {
        OK(PMIx_Log(INFOS(INFO(PMIX_LOG_STDERR, TEXT("logged\n"))), NULL, 0));
        job_control(&job, 1, INFOS(INFO(PMIX_JOB_CTRL_SIGNAL, VALUE(PMIX_INT, integer, SIGUSR1))));
    }
    sigemptyset(&signals);
    sigaddset(&signals, SIGUSR1);
    CHECK(sigwait(&signals, &received) == 0);
}

static void aborted(void) {
    if (me.rank == size - 1) {
        PMIx_Abort(17, "out of ideas", NULL, 0);
    }
    pause();
}

static void meet(pmix_proc_t other) {
    pmix_proc_t both[] = {job, rank_of(other, PMIX_RANK_WILDCARD)};
    put(PMIX_GLOBAL, "job", TEXT(me.nspace));
    OK(PMIx_Commit());
    OK(PMIx_Connect(both, 2, NULL, 0));
    pmix_proc_t last = rank_of(other, get(both[1], PMIX_JOB_SIZE)->data.uint32 - 1);
    CHECK(strcmp(get(last, "job")->data.string, other.nspace) == 0);
    OK(PMIx_Disconnect(both, 2, NULL, 0));
}

static void child(void) {
    CHECK(strcmp(getenv("GIVEN"), "1") == 0 && strcmp(getenv("DIRECTED"), "2") == 0);
    meet(*get(me, PMIX_PARENT_ID)->data.proc);
}

static void parent(void) {
    pmix_proc_t children = {0};
    pmix_app_t app = {
        .cmd = "./pmix_services",
        .argv = (char *[]){"./pmix_services", "child", NULL},
        .env = (char *[]){"GIVEN=1", NULL},
        .maxprocs = 2,
    };
    listen_for(PMIX_EVENT_JOB_END);
    OK(PMIx_Spawn(INFOS(INFO(PMIX_NOTIFY_COMPLETION, YES), INFO(PMIX_SET_ENVAR, VALUE(PMIX_ENVAR, envar, {"DIRECTED", "2", ':'}))),
                  &app, 1, children.nspace));
    meet(children);
    sem_wait(&arrived);
    CHECK(strcmp(event_subject.nspace, children.nspace) == 0);
}

#if LIBPMIX > 3
static void groups(void) {
    pmix_info_t *results, own[] = {INFO("pmix.grp.lclid", VALUE(PMIX_SIZE, size, 100 + me.rank))};
    size_t count, context = 0;
    pmix_proc_t members[size], group = {"team", PMIX_RANK_WILDCARD};
    for (uint32_t rank = 0; rank < size; rank++) {
        members[rank] = rank_of(me, rank);
    }
    pmix_data_array_t array = {PMIX_INFO, 1, own};
    OK(PMIx_Group_construct("team", members, size,
                            INFOS(INFO(PMIX_GROUP_ASSIGN_CONTEXT_ID, YES), INFO("pmix.grp.info", VALUE(PMIX_DATA_ARRAY, darray, &array))),
                            &results, &count));
    for (size_t i = 0; i < count; i++) {
        if (strcmp(results[i].key, PMIX_GROUP_CONTEXT_ID) == 0) {
            context = results[i].value.data.size;
        }
    }
    CHECK(context != 0);
    OK(PMIx_Fence(&group, 1, NULL, 0));
    OK(query(PMIX_QUERY_GROUP_NAMES, NULL, 0));
    CHECK(strcmp(answer.data.string, "team") == 0);
    OK(PMIx_Group_destruct("team", NULL, 0));
    pmix_info_t qualifier = INFO(PMIX_GROUP_CONTEXT_ID, VALUE(PMIX_SIZE, size, context));
    qualifier.flags = PMIX_INFO_QUALIFIER;
    for (uint32_t rank = 0; rank < size; rank++) {
        pmix_value_t *value;
        OK(PMIx_Get(&members[rank], "pmix.grp.lclid", &qualifier, 1, &value));
        CHECK(value->data.size == 100 + rank);
    }
}
#endif

int main(int argc, char **argv) {
    static const struct scenario scenarios[] = {
        {"events", events}, {"names", names}, {"queries", queries}, {"unsupported", unsupported},
        {"control", control}, {"aborted", aborted}, {"parent", parent}, {"child", child},
#if LIBPMIX > 3
        {"groups", groups},
#endif
        {NULL},
    };
    sigset_t signals;
    sigemptyset(&signals);
    sigaddset(&signals, SIGUSR1);
    pthread_sigmask(SIG_BLOCK, &signals, NULL);
    sem_init(&arrived, 0, 0);
    return play(scenarios, argv[1]);
}
