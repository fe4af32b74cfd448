/* A plain libpmix client that takes the steps of steps.h, and these:
 *
 *     spawn ...                 with the keys of `directive`; prints "spawn: STATUS" on error
 *     connect, disconnect       with the other job: the last child, or else the parent
 *     alone                     from now on, connect by oneself rather than with one's job
 *     parent-alone              what that rank's children must say
 *     fence                     over the rank's job
 *     fence-both                over both jobs, and check a value from each rank of the other
 *     fence-of RANKS            over some ranks, given as digits
 *     group                     construct one of the whole job
 *     within SECONDS            the timeout of the next call
 *     listen CODE               register for an event
 *     hear                      wait for one, and print it
 *     notify CODE RANGE
 *     signal RANK NUMBER        of the other job, if there is one
 *     abort CODE RANKS          likewise; no digits means all of it
 *     publish KEY RANGE PERSISTENCE
 *     lookup KEY, await KEY     print whether it is found, at once or after waiting
 *
 * A call that fails prints its name and status, and the rank goes on. */
#include "pmix_client.h"
#include "steps.h"

static pmix_proc_t own, other;
static uint32_t parent_rank;
static int seconds;
static sem_t done, heard;
static pmix_status_t done_status;
static char news[MOST][64];
static int news_count, news_read;

static void report(const char *call, pmix_status_t status) {
    if (status != PMIX_SUCCESS) {
        printf("%s: %d\n", call, status);
    }
    seconds = 0;
}

#define TIMEOUT INFO(PMIX_TIMEOUT, VALUE(PMIX_INT, integer, seconds))

static pmix_info_t directive(const char *key, char *text) {
    char *name = strndup(text, strcspn(text, "=")), *value = text + strlen(name) + (strchr(text, '=') != NULL);
    pmix_value_t variable = VALUE(PMIX_ENVAR, envar, {name, value, ':'});
    pmix_info_t info = {.value = TEXT(text)};
    if (is(key, "separate")) {
        return (pmix_info_t)INFO("pmix.spchildsep", VALUE(PMIX_BOOL, flag, is(text, "yes")));
    } else if (is(key, "notify")) {
        return (pmix_info_t)INFO(PMIX_NOTIFY_COMPLETION, YES);
    } else if (strncmp(key, "envar.", 6) == 0 && !is(key, "envar.unset")) {
        info.value = variable;
    }
    sprintf(info.key, "pmix.%s", key);
    return info;
}

static char **spawn(char **words) {
    struct app apps[MOST];
    read_apps(&words, apps);
    pmix_info_t infos[MOST + 1] = {TIMEOUT};
    for (int key = 0; key < apps->key_count; key++) {
        infos[key + 1] = directive(apps->keys[key], apps->values[key]);
    }
    pmix_app_t app = {.cmd = apps->argv[0], .argv = apps->argv, .maxprocs = apps->count};
    report("spawn", PMIx_Spawn(infos, apps->key_count + 1, &app, 1, other.nspace));
    return words;
}

static void on_event(size_t id, pmix_status_t code, const pmix_proc_t *source, pmix_info_t info[], size_t count,
                     pmix_info_t results[], size_t result_count, pmix_event_notification_cbfunc_fn_t handled, void *data) {
    char *line = news[news_count++ % MOST];
    line += sprintf(line, "event %d", code);
    for (size_t i = 0; i < count; i++) {
        if (is(info[i].key, PMIX_EVENT_AFFECTED_PROC) && info[i].value.data.proc->rank != PMIX_RANK_WILDCARD) {
            line += sprintf(line, ", rank %u", info[i].value.data.proc->rank);
        } else if (is(info[i].key, PMIX_EXIT_CODE)) {
            line += sprintf(line, ", status %d", info[i].value.data.integer);
        }
    }
    handled(PMIX_EVENT_ACTION_COMPLETE, NULL, 0, NULL, NULL, data);
    sem_post(&heard);
}

static void on_done(pmix_status_t status, void *data) {
    done_status = status;
    sem_post(&done);
}

static void on_registered(pmix_status_t status, size_t id, void *data) { on_done(status, data); }

static void on_answer(pmix_status_t status, pmix_info_t *info, size_t count, void *data, pmix_release_cbfunc_t release,
                      void *release_data) {
    on_done(status, data);
}

static void finish(const char *call) {
    sem_wait(&done);
    report(call, done_status);
}

static size_t ranks_of(pmix_proc_t job, const char *digits, pmix_proc_t procs[MOST]) {
    procs[0] = job;
    for (size_t i = 0; digits[i]; i++) {
        procs[i] = rank_of(job, digits[i] - '0');
    }
    return *digits ? strlen(digits) : 1;
}

static void fence_both(pmix_proc_t both[2]) {
    put(PMIX_GLOBAL, "job", TEXT(me.nspace));
    OK(PMIx_Commit());
    OK(PMIx_Fence(both, 2, INFOS(INFO(PMIX_COLLECT_DATA, YES))));
    for (uint32_t peer = 0; peer < get(other, PMIX_JOB_SIZE)->data.uint32; peer++) {
        CHECK(is(get(rank_of(other, peer), "job")->data.string, other.nspace));
    }
}

static void look_up(const char *key, bool waits) {
    pmix_pdata_t found = {0};
    pmix_info_t infos[] = {TIMEOUT, INFO(PMIX_WAIT, VALUE(PMIX_INT, integer, 0))};
    strcpy(found.key, key);
    pmix_status_t status = PMIx_Lookup(&found, 1, infos, 1 + waits);
    if (status == PMIX_SUCCESS) {
        printf("%s: %s\n", key, found.value.data.string);
    }
    report(key, status);
}

static void publish(char **words) {
    pmix_info_t infos[] = {
        {.value = TEXT("found")},
        INFO(PMIX_RANGE, VALUE(PMIX_DATA_RANGE, range, atoi(words[1]))),
        INFO(PMIX_PERSISTENCE, VALUE(PMIX_PERSIST, persist, atoi(words[2]))),
    };
    strcpy(infos->key, words[0]);
    report("publish", PMIx_Publish(infos, 3));
}

static char **own_step(const char *name, char **words) {
    pmix_proc_t both[] = {own, other}, target = *other.nspace ? other : job, procs[MOST];
    if (is(name, "spawn")) {
        return spawn(words);
    } else if (is(name, "alone")) {
        own = me;
    } else if (is(name, "parent-alone")) {
        other.rank = parent_rank;
    } else if (is(name, "connect")) {
        report(name, PMIx_Connect(both, 2, INFOS(TIMEOUT)));
    } else if (is(name, "disconnect")) {
        report(name, PMIx_Disconnect(both, 2, INFOS(TIMEOUT)));
    } else if (is(name, "fence")) {
        report(name, PMIx_Fence(&job, 1, INFOS(TIMEOUT)));
    } else if (is(name, "fence-both")) {
        fence_both(both);
    } else if (is(name, "fence-of")) {
        report(name, PMIx_Fence(procs, ranks_of(job, *words++, procs), INFOS(TIMEOUT)));
#if LIBPMIX > 3
    } else if (is(name, "group")) {
        pmix_info_t *results;
        size_t count;
        report(name, PMIx_Group_construct("team", &job, 1, INFOS(TIMEOUT), &results, &count));
#endif
    } else if (is(name, "within")) {
        seconds = atoi(*words++);
    } else if (is(name, "listen")) {
        pmix_status_t code = atoi(*words++);
        PMIx_Register_event_handler(&code, 1, NULL, 0, on_event, on_registered, NULL);
        finish(name);
    } else if (is(name, "hear")) {
        sem_wait(&heard);
        puts(news[news_read++ % MOST]);
    } else if (is(name, "notify")) {
        OK(PMIx_Notify_event(atoi(words[0]), &me, atoi(words[1]), NULL, 0, on_done, NULL));
        finish(name);
        words += 2;
    } else if (is(name, "signal")) {
        pmix_info_t number = INFO(PMIX_JOB_CTRL_SIGNAL, VALUE(PMIX_INT, integer, atoi(words[1])));
        OK(PMIx_Job_control_nb(procs, ranks_of(target, words[0], procs), &number, 1, on_answer, NULL));
        finish(name);
        words += 2;
    } else if (is(name, "abort")) {
        report(name, PMIx_Abort(atoi(words[0]), "enough", procs, ranks_of(target, words[1], procs)));
        words += 2;
    } else if (is(name, "publish")) {
        publish(words);
        words += 3;
    } else if (is(name, "lookup") || is(name, "await")) {
        look_up(*words++, is(name, "await"));
    } else {
        return NULL;
    }
    return words;
}

int main(int argc, char **argv) {
    pmix_value_t *parent;
    sem_init(&done, 0, 0);
    sem_init(&heard, 0, 0);
    OK(PMIx_Init(&me, NULL, 0));
    rank = me.rank;
    own = job = rank_of(me, PMIX_RANK_WILDCARD);
    if (PMIx_Get(&me, PMIX_PARENT_ID, INFOS(INFO(PMIX_OPTIONAL, YES)), &parent) == PMIX_SUCCESS) {
        other = *parent->data.proc;
    }
    parent_rank = other.rank;
    other.rank = PMIX_RANK_WILDCARD;
    take_all_steps(argv);
    PMIx_Finalize(NULL, 0);
    return 0;
}
