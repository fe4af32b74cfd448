/* A client of Slurm's libpmi2. Each rank prints "passed" if its checks hold. */
#include <slurm/pmi2.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static int spawned, size, rank, app, found, length;
static char job[PMI2_MAX_VALLEN], value[PMI2_MAX_VALLEN];

#define CHECK(condition) \
    ((condition) ? (void)0 : (fprintf(stderr, "rank %d, line %d: %s\n", rank, __LINE__, #condition), exit(1)))
#define OK(call) CHECK((call) == PMI2_SUCCESS)
#define IS(text) CHECK(strcmp(value, text) == 0)

static char *numbered(const char *format, int number) {
    char *text = malloc(64);
    sprintf(text, format, number);
    return text;
}

static void keys(void) {
    OK(PMI2_KVS_Put(numbered("card%d", rank), numbered("a; b=%d;", rank)));
    OK(PMI2_KVS_Fence());
    for (int peer = 0; peer < size; peer++) {
        OK(PMI2_KVS_Get(peer % 2 ? job : NULL, peer, numbered("card%d", peer), value, sizeof value, &length));
        IS(numbered("a; b=%d;", peer));
    }
    CHECK(PMI2_KVS_Get(job, PMI2_ID_NULL, "absent", value, sizeof value, &length) != PMI2_SUCCESS);

    char right[64];
    int position, ring_size;
    OK(PMIX_Ring(numbered("ring%d", rank), &position, &ring_size, value, right, sizeof right));
    CHECK(position == rank && strcmp(right, numbered("ring%d", (rank + 1) % size)) == 0);
    IS(numbered("ring%d", (rank + size - 1) % size));
}

/* The arguments are the process mapping and the ranks on a node. */
static void attributes(const char *mapping, int local_size) {
    int local[64], leader = rank - rank % local_size;
    OK(PMI2_Info_GetJobAttr("PMI_process_mapping", value, sizeof value, &found));
    IS(mapping);
    OK(PMI2_Info_GetJobAttr("universeSize", value, sizeof value, &found));
    CHECK(found && atoi(value) > 0);
    OK(PMI2_Info_GetJobAttr("absent", value, sizeof value, &found));
    CHECK(!found);
    OK(PMI2_Info_GetNodeAttrIntArray("localRanks", local, 64, &length, &found));
    CHECK(found && length == local_size && local[0] == leader);
    OK(PMI2_Info_GetNodeAttr("segment", value, sizeof value, &found, 0));
    CHECK(!found);
    OK(PMI2_KVS_Fence());
    if (rank == leader) {
        OK(PMI2_Info_PutNodeAttr("segment", numbered("of %d", rank)));
    }
    OK(PMI2_Info_GetNodeAttr("segment", value, sizeof value, &found, 1));
    IS(numbered("of %d", leader));
}

static void names(void) {
    if (rank == 0) {
        OK(PMI2_Nameserv_publish("service", NULL, "port;1"));
    }
    OK(PMI2_KVS_Fence());
    OK(PMI2_Nameserv_lookup("service", NULL, value, sizeof value));
    IS("port;1");
    OK(PMI2_KVS_Fence());
    if (rank == 0) {
        OK(PMI2_Nameserv_unpublish("service", NULL));
        CHECK(PMI2_Nameserv_lookup("service", NULL, value, sizeof value) != PMI2_SUCCESS);
    }
}

static void parent(const char *program) {
    const char *arguments[] = {"child", "x;y"};
    const MPID_Info port = {.key = "port", .value = "tag#0"}, directory = {.key = "wdir", .value = "/"};
    int errors[3];
    OK(PMI2_Job_Spawn(2, (const char *[]){program, program}, (int[]){2, 2}, (const char **[]){arguments, arguments},
                      (int[]){1, 2}, (int[]){0, 1}, (const MPID_Info *[]){NULL, &directory}, 1,
                      (const MPID_Info *[]){&port}, value, sizeof value, errors));
    CHECK(*value && strcmp(value, job) != 0);
}

static void child(const char *argument) {
    CHECK(size == 3 && app == (rank > 0) && strcmp(argument, "x;y") == 0);
    CHECK((strcmp(realpath(".", NULL), "/") == 0) == app);
    OK(PMI2_KVS_Get(job, PMI2_ID_NULL, "port", value, sizeof value, &length));
    IS("tag#0");
}

int main(int argc, char **argv) {
    OK(PMI2_Init(&spawned, &size, &rank, &app));
    OK(PMI2_Job_GetId(job, sizeof job));
    CHECK(spawned == (strcmp(argv[1], "child") == 0));
    if (spawned) {
        child(argv[2]);
    } else if (strcmp(argv[1], "parent") == 0) {
        parent(realpath(argv[0], NULL));
    } else if (strcmp(argv[1], "abort") == 0) {
        OK(PMI2_KVS_Fence());
        if (rank == 1) {
            PMI2_Abort(atoi(argv[2]), "out of ideas");
        }
        CHECK(PMI2_KVS_Fence() != PMI2_SUCCESS);
    } else {
        keys();
        attributes(argv[1], atoi(argv[2]));
        names();
    }
    OK(PMI2_Finalize());
    puts("passed");
    return 0;
}
