/* The last rank prints each key of a file that it finds: about its job, itself, a neighbour and
 * rank 0. A line is `SUBJECT KEY=TYPE VALUE`. */
#include "pmix_client.h"

static void print(const char *subject, const char *key, const pmix_value_t *value) {
    printf("%s %s=type%d ", subject, key, value->type);
    switch (value->type) {
    case PMIX_BOOL: printf("%d\n", value->data.flag); break;
    case PMIX_UINT16: printf("%u\n", value->data.uint16); break;
    case PMIX_UINT32:
    case PMIX_PROC_RANK: printf("%u\n", value->data.uint32); break;
    case PMIX_UINT64: printf("%lu\n", value->data.uint64); break;
    case PMIX_DATA_ARRAY: printf("%zu of type%d\n", value->data.darray->size, value->data.darray->type); break;
    case PMIX_STRING: {
        const char *text = value->data.string ? value->data.string : "(null)";
        printf("%.*s\n", (int)strcspn(text, "\n"), text);
        break;
    }
    default: puts("");
    }
}

int main(int argc, char **argv) {
    OK(PMIx_Init(&me, NULL, 0));
    job = rank_of(me, PMIX_RANK_WILDCARD);
    size = get(job, PMIX_JOB_SIZE)->data.uint32;
    const char *subjects[] = {"job", "self", "neighbour", size > 2 ? "far" : "neighbour"};
    pmix_proc_t procs[] = {job, me, rank_of(me, me.rank - 1), rank_of(me, 0)};
    FILE *keys = fopen(argv[1], "r");
    pmix_key_t key;
    fence(false);
    while (me.rank == size - 1 && fscanf(keys, "%511s", key) == 1) {
        for (int index = 0; index < 4; index++) {
            pmix_value_t *value;
            if (PMIx_Get(&procs[index], key, INFOS(INFO(PMIX_IMMEDIATE, YES)), &value) == PMIX_SUCCESS) {
                print(subjects[index], key, value);
            }
        }
    }
    fence(false);
    OK(PMIx_Finalize(NULL, 0));
    return 0;
}
