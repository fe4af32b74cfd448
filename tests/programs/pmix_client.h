/* What the plain libpmix clients share. They are compiled with libpmix 4's headers and linked with
 * any version, so they fill in structures themselves instead of using the library's macros. */
#include <pmix.h>
#include <semaphore.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static pmix_proc_t me, job;
static uint32_t size;

#define CHECK(condition) \
    ((condition) ? (void)0 : (fprintf(stderr, "rank %u, line %d: %s\n", me.rank, __LINE__, #condition), exit(1)))
#define EXPECT(expected, call) expect(expected, call, __LINE__)
#define OK(call) EXPECT(PMIX_SUCCESS, call)

#define VALUE(kind, field, ...) ((pmix_value_t){.type = kind, .data.field = __VA_ARGS__})
#define TEXT(text) VALUE(PMIX_STRING, string, (char *)(text))
#define NUMBER(number) VALUE(PMIX_UINT32, uint32, number)
#define YES VALUE(PMIX_BOOL, flag, true)
#define INFO(name, datum) {.key = name, .value = datum}
/* Stands for an array and its length. */
#define INFOS(...) (pmix_info_t[]){__VA_ARGS__}, sizeof((pmix_info_t[]){__VA_ARGS__}) / sizeof(pmix_info_t)

static inline void expect(pmix_status_t expected, pmix_status_t status, int line) {
    if (status != expected) {
        fprintf(stderr, "rank %u, line %d: status %d, not %d\n", me.rank, line, status, expected);
        exit(1);
    }
}

static inline pmix_proc_t rank_of(pmix_proc_t proc, uint32_t rank) {
    proc.rank = rank;
    return proc;
}

static inline pmix_value_t *get(pmix_proc_t proc, const char *key) {
    pmix_value_t *value = NULL;
    pmix_status_t status = PMIx_Get(&proc, key, NULL, 0, &value);
    if (status != PMIX_SUCCESS) {
        fprintf(stderr, "rank %u: status %d for %s of rank %d\n", me.rank, status, key, (int)proc.rank);
        exit(1);
    }
    return value;
}

static inline void put(pmix_scope_t scope, const char *key, pmix_value_t value) {
    pmix_key_t padded = {0};
    strcpy(padded, key);
    OK(PMIx_Put(scope, padded, &value));
}

static inline void fence(bool collect) {
    OK(PMIx_Fence(&job, 1, INFOS(INFO(PMIX_COLLECT_DATA, VALUE(PMIX_BOOL, flag, collect)))));
}

struct scenario {
    const char *name;
    void (*run)(void);
};

/* Runs the scenario of that name. Each rank prints "passed" if its checks hold. */
static inline int play(const struct scenario *scenario, const char *name) {
    OK(PMIx_Init(&me, NULL, 0));
    job = rank_of(me, PMIX_RANK_WILDCARD);
    size = get(job, PMIX_JOB_SIZE)->data.uint32;
    while (strcmp(scenario->name, name) != 0) {
        CHECK((++scenario)->name);
    }
    scenario->run();
    OK(PMIx_Finalize(NULL, 0));
    puts("passed");
    return 0;
}
