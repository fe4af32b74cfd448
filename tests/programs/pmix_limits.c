/* Goes past one of the server's limits. Unless that ends the job, it checks that it is still served. */
#include "pmix_client.h"

static void committed(void) {
    size_t bytes = 30 << 20;
    char *noise = malloc(bytes);
    for (size_t index = 0; index < bytes / sizeof(int); index++) ((int *)noise)[index] = random();
    put(PMIX_REMOTE, "large", VALUE(PMIX_BYTE_OBJECT, bo, {noise, bytes}));
    PMIx_Commit();
    pause();
}

static void nesting(void) {
    enum { DEPTH = 17 };
    pmix_info_t levels[DEPTH + 1] = {INFO("core", YES)};
    pmix_data_array_t arrays[DEPTH];
    for (int level = 0; level < DEPTH; level++) {
        arrays[level] = (pmix_data_array_t){PMIX_INFO, 1, &levels[level]};
        levels[level + 1] = (pmix_info_t)INFO("shell", VALUE(PMIX_DATA_ARRAY, darray, &arrays[level]));
    }
    EXPECT(PMIX_ERR_OUT_OF_RESOURCE, PMIx_Publish(&levels[DEPTH], 1));
}

static char **keys(size_t count) {
    char **list = calloc(count + 1, sizeof *list);
    while (count--) list[count] = "key";
    return list;
}

static void lists(void) {
    EXPECT(PMIX_ERR_OUT_OF_RESOURCE, PMIx_Unpublish(keys(262145), NULL, 0));

    pmix_info_t *results;
    size_t found, count = 2097153;
    pmix_query_t query = {.keys = keys(257)};
    EXPECT(PMIX_ERR_OUT_OF_RESOURCE, PMIx_Query_info(&query, 1, &results, &found));

    pmix_info_t signal = INFO(PMIX_JOB_CTRL_SIGNAL, VALUE(PMIX_INT, integer, 0));
    pmix_proc_t *targets = calloc(count, sizeof *targets);
    EXPECT(PMIX_ERR_OUT_OF_RESOURCE, PMIx_Job_control(targets, count, &signal, 1, &results, &found));
}

static sem_t refused;

static void looked_up(pmix_status_t status, pmix_pdata_t *data, size_t count, void *unused) {
    if (status == PMIX_ERR_OUT_OF_RESOURCE) sem_post(&refused);
}

static void unanswered(void) {
    pmix_info_t wait = INFO(PMIX_WAIT, VALUE(PMIX_INT, integer, 1));
    char **never = keys(1);
    sem_init(&refused, 0, 0);
    for (int index = 0; index < 65537; index++) OK(PMIx_Lookup_nb(never, &wait, 1, looked_up, NULL));
    sem_wait(&refused);
}

static char *megabyte(void) {
    char *text = calloc(1 << 20, 1);
    for (size_t index = 0; index < (1 << 20) - 1; index++) text[index] = index % 100 ? 'a' + random() % 26 : '\n';
    return text;
}

/* It leaves a file once it has logged more than rankrun may hold. */
static void logging(void) {
    char *text = megabyte();
    for (int count = 0; count < 200; count++) {
        OK(PMIx_Log(INFOS(INFO(PMIX_LOG_STDOUT, TEXT(text))), NULL, 0));
        if (count == 5 || count == 50) fclose(fopen(count == 5 ? "began" : "flooded", "w"));
    }
}

static void publishing(void) {
    pmix_info_t name = INFO("", VALUE(PMIX_BYTE_OBJECT, bo, {megabyte(), 1 << 20}));
    pmix_status_t status = PMIX_SUCCESS;
    for (int count = 0; count < 300 && status == PMIX_SUCCESS; count++) {
        sprintf(name.key, "name%d", count);
        status = PMIx_Publish(&name, 1);
    }
    EXPECT(PMIX_ERR_OUT_OF_RESOURCE, status);
}

/* Few lookups that are never answered, each of them large. */
static void waiting(void) {
    pmix_info_t wait = INFO(PMIX_WAIT, VALUE(PMIX_INT, integer, 1));
    char **never = keys(2000), key[500] = {0};
    memset(key, 'k', sizeof key - 1);
    for (int index = 0; index < 2000; index++) never[index] = key;
    sem_init(&refused, 0, 0);
    for (int index = 0; index < 80; index++) OK(PMIx_Lookup_nb(never, &wait, 1, looked_up, NULL));
    sem_wait(&refused);
}

int main(int argc, char **argv) {
    static const struct scenario scenarios[] = {
        {"committed", committed}, {"nesting", nesting}, {"lists", lists}, {"unanswered", unanswered},
        {"logging", logging}, {"publishing", publishing}, {"waiting", waiting}, {NULL},
    };
    return play(scenarios, argv[1]);
}
