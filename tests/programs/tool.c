/* A PMIx tool. Its arguments are steps, which it takes in order. The first connects:
 *
 *   any | pid=PID | ns=NAMESPACE | system | file=URI_FILE | named=OWN_NAMESPACE
 *   alone           connects to nobody, and can start a launcher
 *   rank            is a plain client, and its own job is the current one
 *
 *   list            prints the process table of every job
 *   hold            the next job is to wait in its init; hold-exec and hold-app name other places
 *   KEY=VALUE       a directive for the next call, if KEY has a dot. The value is yes, no, a number,
 *                   job (the current one), @RANK of it, or text. A leading ! makes it required
 *   also=N:COMMAND  a program for the next spawn, which takes the directives so far as its own
 *   together        spawns just those
 *   control, halt   PMIx_Job_control with the directives, on the current job or on nobody
 *   ask=KEY         prints the answer to a query, with the directives for qualifiers
 *   get=KEY         prints a value of its own job
 *   log=TEXT        logs a line, as Open MPI does a help message
 *   push=TEXT, close  write a line to the job's input, and end that
 *   push-stdin      lets libpmix write its own input there
 *   target          makes the job that it is to debug the current one
 *   local           prints that job's ranks on this host
 *   fence           waits for the others of its own job
 *   quiet           its output is not to be printed
 *   spawn=N:COMMAND starts N ranks of the command, whose words are separated by commas
 *   launch=COMMAND  starts a launcher as a debugger does, and lets it start its job
 *   nohup           the launcher is to outlive the tool
 *   fork=COMMAND    starts a launcher, and has no word with it
 *   launched, held  wait for that news of a job, which is then the current one
 *   job=NAMESPACE   makes that the current one
 *   pull            prints the job's output from a callback
 *   release, resume let its ranks go on, by an event or by a signal
 *   ended           waits for its end, and prints its status
 *   await=FILE      waits until the file exists
 *   say=TEXT
 */
#include "pmix_client.h"
#include <pmix_tool.h>

enum { LAUNCHED, HELD, ENDED, KINDS };
static const pmix_status_t codes[KINDS] = {PMIX_LAUNCH_COMPLETE, PMIX_READY_FOR_DEBUG, PMIX_EVENT_JOB_END};
static struct {
    sem_t unread;
    int written, read;
    struct news {
        pmix_proc_t job;
        int status;
    } items[64];
} inbox[KINDS];

static pmix_info_t directives[8];
static size_t directive_count;
static bool nohup;
static pmix_app_t programs[4];
static size_t program_count;

static void hear(size_t handler, pmix_status_t code, const pmix_proc_t *source, pmix_info_t infos[], size_t count,
                 pmix_info_t results[], size_t result_count, pmix_event_notification_cbfunc_fn_t done, void *data) {
    int kind = 0;
    while (codes[kind] != code) kind++;
    struct news *news = &inbox[kind].items[inbox[kind].written++ % 64];
    news->job.rank = PMIX_RANK_WILDCARD;
    for (size_t i = 0; i < count; i++) {
        if (!strcmp(infos[i].key, PMIX_EVENT_AFFECTED_PROC)) news->job = *infos[i].value.data.proc;
        if (!strcmp(infos[i].key, PMIX_NSPACE)) strcpy(news->job.nspace, infos[i].value.data.string);
        if (!strcmp(infos[i].key, PMIX_EXIT_CODE)) news->status = infos[i].value.data.integer;
    }
    sem_post(&inbox[kind].unread);
    done(PMIX_EVENT_ACTION_COMPLETE, NULL, 0, NULL, NULL, data);
}

static void listen_for_news(pmix_proc_t *launcher) {
    for (int kind = 0; kind < KINDS; kind++) {
        sem_init(&inbox[kind].unread, 0, 0);
        pmix_info_t about = INFO(PMIX_EVENT_AFFECTED_PROC, VALUE(PMIX_PROC, proc, launcher));
        /* As the MPIR shim does. */
        bool filters = launcher && kind == HELD;
        CHECK(PMIx_Register_event_handler((pmix_status_t *)&codes[kind], 1, filters ? &about : NULL, filters, hear, NULL,
                                          NULL) >= 0);
    }
}

static struct news next(int kind) {
    while (sem_wait(&inbox[kind].unread) != 0) {}
    return inbox[kind].items[inbox[kind].read++ % 64];
}

static pmix_value_t query(char *key, char *nspace) {
    pmix_info_t qualifier = INFO(PMIX_NSPACE, TEXT(nspace)), *results;
    pmix_query_t query = {.keys = (char *[]){key, NULL}, .qualifiers = nspace ? &qualifier : NULL, .nqual = !!nspace};
    size_t count;
    OK(PMIx_Query_info(&query, 1, &results, &count));
    CHECK(count == 1);
    return results->value;
}

static void list(void) {
    char *names = query(PMIX_QUERY_NAMESPACES, NULL).data.string;
    for (char *name; names && *names && (name = strsep(&names, ","));) {
        pmix_data_array_t *table = query(PMIX_QUERY_PROC_TABLE, name).data.darray;
        for (pmix_proc_info_t *row = table->array; row < (pmix_proc_info_t *)table->array + table->size; row++) {
            printf("job %s rank %u on %s: %s %d\n", strchr(row->proc.nspace, '@'), row->proc.rank, row->hostname,
                   row->executable_name, row->pid);
        }
    }
}

static pmix_app_t program(char *command, int count) {
    pmix_app_t app = {.argv = calloc(64, sizeof(char *)), .maxprocs = count, .cwd = getcwd(NULL, 0)};
    for (int i = 0; command; i++) app.argv[i] = strdup(strsep(&command, ","));
    app.cmd = strdup(app.argv[0]);
    return app;
}

static void spawn(pmix_app_t app, pmix_info_t *infos, size_t count) {
    if (app.cmd) programs[program_count++] = app;
    pmix_proc_t child = job;
    pmix_status_t status = PMIx_Spawn(count ? infos : NULL, count, programs, program_count, child.nspace);
    if (status == PMIX_SUCCESS) job = child;
    else printf("not spawned: %d\n", status);
    directive_count = program_count = 0;
}

static void also(pmix_app_t app) {
    /* libpmix 5 takes a list without a count for one that has an end mark. */
    app.info = directive_count ? memcpy(malloc(sizeof directives), directives, sizeof directives) : NULL;
    app.ninfo = directive_count;
    programs[program_count++] = app;
    directive_count = 0;
}

static void direct(const char *key, char *text) {
    pmix_info_t info = {.flags = *key == '!' ? PMIX_INFO_REQD : 0, .value = TEXT(text)};
    strcpy(info.key, key + (*key == '!'));
    if (!strcmp(text, "yes") || !strcmp(text, "no")) {
        info.value = VALUE(PMIX_BOOL, flag, *text == 'y');
    } else if (!text[strspn(text, "0123456789")]) {
        info.value = VALUE(PMIX_UINT16, uint16, atoi(text));
    } else if (!strcmp(text, "job") || *text == '@') {
        info.value = VALUE(PMIX_PROC, proc, malloc(sizeof job));
        *info.value.data.proc = *text == '@' ? rank_of(job, atoi(text + 1)) : job;
    }
    directives[directive_count++] = info;
}

static void print(const pmix_value_t *value) {
    if (value->type == PMIX_STRING) printf(" %s", value->data.string);
    else if (value->type == PMIX_UINT16) printf(" %u", value->data.uint16);
    else if (value->type != PMIX_DATA_ARRAY) printf(" %u", value->data.uint32);
    else for (size_t i = 0; i < value->data.darray->size; i++) print(&((pmix_info_t *)value->data.darray->array)[i].value);
}

static void answer(const char *key, const pmix_value_t *value) {
    printf("%s:", key);
    print(value);
    puts("");
}

static void ask(char *key) {
    pmix_query_t query = {.keys = (char *[]){key, NULL}, .qualifiers = directive_count ? directives : NULL, .nqual = directive_count};
    pmix_info_t *results;
    size_t count;
    pmix_status_t status = PMIx_Query_info(&query, 1, &results, &count);
    if (status == PMIX_SUCCESS) answer(key, &results->value);
    else printf("not answered: %d\n", status);
    directive_count = 0;
}

static void log_help(char *text) {
    char line[256];
    snprintf(line, sizeof line, "%s\n", text);
    OK(PMIx_Log(INFOS(INFO(PMIX_LOG_STDOUT, TEXT(line))),
                INFOS(INFO("pmix.log.agg", YES), INFO("pmix.log.key", TEXT("help")), INFO("pmix.log.val", TEXT(text)))));
}

static void list_local(void) {
    pmix_data_array_t *table = query(PMIX_QUERY_LOCAL_PROC_TABLE, job.nspace).data.darray;
    for (pmix_proc_info_t *row = table->array; row < (pmix_proc_info_t *)table->array + table->size; row++) {
        printf("daemon %u has rank %u on %s\n", me.rank, row->proc.rank, row->hostname);
    }
}

static sem_t called_back;

static void check_call(pmix_status_t status, void *data) {
    if (status != PMIX_SUCCESS) printf("not done: %d\n", status);
    sem_post(&called_back);
}

static void check_control(pmix_status_t status, pmix_info_t *results, size_t count, void *data,
                          pmix_release_cbfunc_t release, void *release_data) {
    check_call(status, data);
}

static void await_callback(pmix_status_t status) {
    if (status == PMIX_OPERATION_SUCCEEDED) return;
    OK(status);
    while (sem_wait(&called_back) != 0) {}
}

static void control(pmix_proc_t *target) {
    await_callback(PMIx_Job_control_nb(target, !!target, directives, directive_count, check_control, NULL));
    directive_count = 0;
}

static void push(const char *text, const char *end) {
    pmix_byte_object_t line = {.bytes = malloc(strlen(text) + 2)};
    line.size = sprintf(line.bytes, "%s%s", text, end);
    await_callback(PMIx_IOF_push(&job, 1, &line, NULL, 0, check_call, NULL));
}

static void push_stdin(void) {
    static pmix_info_t directive = INFO(PMIX_IOF_PUSH_STDIN, YES);
    await_callback(PMIx_IOF_push(&job, 1, NULL, &directive, 1, check_call, NULL));
}

static void ignore(pmix_status_t status, void *data) {}

static void release(pmix_proc_t target) {
    static pmix_proc_t targets[8];
    static pmix_info_t infos[8][2];
    static int used;
    targets[used] = target;
    infos[used][0] = (pmix_info_t)INFO(PMIX_EVENT_CUSTOM_RANGE, VALUE(PMIX_PROC, proc, &targets[used]));
    infos[used][1] = (pmix_info_t)INFO(PMIX_EVENT_NON_DEFAULT, YES);
    OK(PMIx_Notify_event(PMIX_DEBUGGER_RELEASE, &me, PMIX_RANGE_CUSTOM, infos[used++], 2, ignore, NULL));
}

static void launch(char *command) {
    pmix_app_t app = program(command, 1);
    pmix_value_t *uri;
    if (PMIx_Get(&me, "pmix.mysrvr.uri", NULL, 0, &uri) != PMIX_SUCCESS) uri = get(me, PMIX_SERVER_URI);
    app.env = calloc(2, sizeof(char *));
    sprintf(app.env[0] = malloc(512), "PMIX_LAUNCHER_RNDZ_URI=%s", uri->data.string);
    pmix_data_array_t array = {.type = PMIX_INFO, .size = directive_count, .array = directives};
    pmix_info_t infos[] = {INFO(PMIX_NOHUP, VALUE(PMIX_BOOL, flag, nohup)),
                           INFO(PMIX_LAUNCH_DIRECTIVES, VALUE(PMIX_DATA_ARRAY, darray, &array))};
    spawn(app, infos, 1 + (directive_count > 0));
    pmix_proc_t launcher = rank_of(job, 0);
    OK(PMIx_tool_set_server(&launcher, INFOS(INFO(PMIX_WAIT_FOR_CONNECTION, YES),
                                             INFO(PMIX_TIMEOUT, VALUE(PMIX_INT, integer, 60)))));
    listen_for_news(&launcher);
    release(launcher);
}

static void show(size_t handler, pmix_iof_channel_t channel, pmix_proc_t *source, pmix_byte_object_t *text,
                 pmix_info_t infos[], size_t count) {
    const char *stream = channel == PMIX_FWD_STDOUT_CHANNEL ? "stdout" : "stderr";
    printf("%s of rank %u: %.*s", stream, source->rank, (int)text->size, text->bytes);
}

static void pulling(pmix_status_t status, size_t handler, void *registered) {
    OK(status);
    sem_post(registered);
}

static void pull(void) {
    static sem_t registered;
    sem_init(&registered, 0, 0);
    OK(PMIx_IOF_pull(&job, 1, NULL, 0, PMIX_FWD_STDOUT_CHANNEL | PMIX_FWD_STDERR_CHANNEL, show, pulling, &registered));
    while (sem_wait(&registered) != 0) {}
}

static pmix_status_t connect_by(const char *way, char *value) {
#define INIT(...) PMIx_tool_init(&me, INFOS(__VA_ARGS__))
    if (!strcmp(way, "pid")) return INIT(INFO(PMIX_SERVER_PIDINFO, VALUE(PMIX_PID, pid, atoi(value))));
    if (!strcmp(way, "ns")) return INIT(INFO(PMIX_SERVER_NSPACE, TEXT(value)));
    if (!strcmp(way, "system")) return INIT(INFO(PMIX_CONNECT_TO_SYSTEM, YES));
    if (!strcmp(way, "file")) return INIT(INFO(PMIX_TOOL_ATTACHMENT_FILE, TEXT(value)));
    if (!strcmp(way, "named")) {
        return INIT(INFO(PMIX_TOOL_NSPACE, TEXT(value)), INFO(PMIX_TOOL_RANK, VALUE(PMIX_PROC_RANK, rank, 0)));
    }
    if (!strcmp(way, "rank")) {
        OK(PMIx_Init(&me, NULL, 0));
        job = rank_of(me, PMIX_RANK_WILDCARD);
        return PMIX_SUCCESS;
    }
    if (!strcmp(way, "alone")) {
        return INIT(INFO(PMIX_TOOL_DO_NOT_CONNECT, YES), INFO(PMIX_LAUNCHER, YES), INFO(PMIX_IOF_LOCAL_OUTPUT, YES));
    }
    return PMIx_tool_init(&me, NULL, 0);
}

static void take(const char *step, char *value) {
#define DIRECT(key, datum) directives[directive_count++] = (pmix_info_t)INFO(key, datum)
#define IS(name) (!strcmp(step, name))
    if (IS("list")) list();
    else if (strchr(step, '.')) direct(step, value);
    else if (IS("also")) also(program(strchr(value, ':') + 1, atoi(value)));
    else if (IS("together")) spawn((pmix_app_t){0}, NULL, 0);
    else if (IS("control")) control(&job);
    else if (IS("halt")) control(NULL);
    else if (IS("ask")) ask(value);
    else if (IS("get")) answer(value, get(rank_of(me, PMIX_RANK_WILDCARD), value));
    else if (IS("log")) log_help(value);
    else if (IS("push")) push(value, "\n");
    else if (IS("close")) push("", "");
    else if (IS("push-stdin")) push_stdin();
    else if (IS("target")) job = *get(rank_of(me, PMIX_RANK_WILDCARD), PMIX_DEBUG_TARGET)->data.proc;
    else if (IS("local")) list_local();
    else if (IS("fence")) OK(PMIx_Fence(NULL, 0, NULL, 0));
    else if (IS("hold")) DIRECT(PMIX_DEBUG_STOP_IN_INIT, YES);
    else if (IS("hold-exec")) DIRECT(PMIX_DEBUG_STOP_ON_EXEC, YES);
    else if (IS("hold-app")) DIRECT(PMIX_DEBUG_STOP_IN_APP, YES);
    else if (IS("nohup")) nohup = true;
    else if (IS("quiet")) {
        DIRECT(PMIX_FWD_STDOUT, VALUE(PMIX_BOOL, flag, false));
        DIRECT(PMIX_FWD_STDERR, VALUE(PMIX_BOOL, flag, false));
    } else if (IS("spawn")) spawn(program(strchr(value, ':') + 1, atoi(value)), directives, directive_count);
    else if (IS("launch")) launch(value);
    else if (IS("fork")) spawn(program(value, 1), NULL, 0);
    else if (IS("launched")) job = next(LAUNCHED).job;
    else if (IS("held")) job = next(HELD).job;
    else if (IS("job")) strcpy(job.nspace, value);
    else if (IS("pull")) pull();
    else if (IS("release")) release(job);
    else if (IS("resume")) {
        pmix_info_t *results = NULL;
        size_t count = 0;
        OK(PMIx_Job_control(&job, 1, INFOS(INFO(PMIX_JOB_CTRL_RESUME, YES)), &results, &count));
    } else if (IS("ended")) {
        struct news news;
        do news = next(ENDED);
        while (strcmp(news.job.nspace, job.nspace) != 0);
        printf("ended with %d\n", news.status);
    } else if (IS("await")) {
        while (access(value, F_OK) != 0) usleep(10000);
    } else {
        CHECK(IS("say"));
        puts(value);
    }
}

int main(int argc, char **argv) {
    setvbuf(stdout, NULL, _IOLBF, 0);
    sem_init(&called_back, 0, 0);
    job.rank = PMIX_RANK_WILDCARD;
    for (int i = 1; i < argc; i++) {
        char *value = strdup(argv[i]), *step = strsep(&value, "=");
        if (i > 1) {
            take(step, value);
        } else if (connect_by(step, value) != PMIX_SUCCESS) {
            puts("no server");
            return 2;
        } else if (!IS("alone")) {
            listen_for_news(NULL);
        }
    }
    OK(strcmp(argv[1], "rank") ? PMIx_tool_finalize() : PMIx_Finalize(NULL, 0));
    return 0;
}
