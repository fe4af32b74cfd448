/* A plain libpmix client that reads job information and exchanges data. */
#include "pmix_client.h"

static void information(void) {
    char *host = get(me, PMIX_HOSTNAME)->data.string, *nodes;
    CHECK(strcmp(host, getenv("PMIX_HOSTNAME")) == 0);
    CHECK(get(me, PMIX_LOCAL_RANK)->data.uint16 == atoi(getenv("OMPI_COMM_WORLD_LOCAL_RANK")));
    CHECK(get(job, PMIX_LOCAL_SIZE)->data.uint32 == atoi(getenv("OMPI_COMM_WORLD_LOCAL_SIZE")));
    CHECK(get(job, PMIX_UNIV_SIZE)->data.uint32 == atoi(getenv("OMPI_UNIVERSE_SIZE")));
    CHECK(get(me, PMIX_APPNUM)->data.uint32 == 0);
    CHECK(access(get(job, PMIX_NSDIR)->data.string, W_OK) == 0);
    OK(PMIx_Resolve_nodes(me.nspace, &nodes));
    for (uint32_t rank = 0; rank < size; rank++) {
        pmix_proc_t *peers;
        size_t count;
        host = get(rank_of(me, rank), PMIX_HOSTNAME)->data.string;
        CHECK(strstr(nodes, host));
        OK(PMIx_Resolve_peers(host, me.nspace, &peers, &count));
        uint16_t local_rank = get(rank_of(me, rank), PMIX_LOCAL_RANK)->data.uint16;
        CHECK(local_rank < count && peers[local_rank].rank == rank);
    }
}

static void exchange_values(bool fenced, bool collect) {
    static char long_text[100001];
    memset(long_text, 'x', sizeof long_text - 1);
    int64_t numbers[] = {INT64_MIN, -1, me.rank, INT64_MAX};
    put(PMIX_GLOBAL, "rank", NUMBER(me.rank));
    put(PMIX_GLOBAL, "long", TEXT(long_text));
    put(PMIX_GLOBAL, "int", VALUE(PMIX_INT, integer, -70000));
    put(PMIX_GLOBAL, "size", VALUE(PMIX_SIZE, size, SIZE_MAX));
    put(PMIX_GLOBAL, "pid", VALUE(PMIX_PID, pid, 4242));
    put(PMIX_GLOBAL, "double", VALUE(PMIX_DOUBLE, dval, 0.25));
    put(PMIX_GLOBAL, "proc", VALUE(PMIX_PROC, proc, &me));
    put(PMIX_GLOBAL, "bytes", VALUE(PMIX_BYTE_OBJECT, bo, {"a\0b", 3}));
    put(PMIX_GLOBAL, "array", VALUE(PMIX_DATA_ARRAY, darray, &(pmix_data_array_t){PMIX_INT64, 4, numbers}));
    put(PMIX_LOCAL, "near", YES);
    put(PMIX_REMOTE, "far", YES);
    OK(PMIx_Commit());
    if (fenced) {
        fence(collect);
    }
    char *host = get(me, PMIX_HOSTNAME)->data.string;
    for (uint32_t step = 1; step < size; step++) {
        pmix_proc_t peer = rank_of(me, (me.rank + step) % size);
        pmix_value_t *hidden;
        numbers[2] = peer.rank;
        CHECK(get(peer, "rank")->data.uint32 == peer.rank);
        CHECK(strcmp(get(peer, "long")->data.string, long_text) == 0);
        CHECK(get(peer, "int")->data.integer == -70000);
        CHECK(get(peer, "size")->data.size == SIZE_MAX);
        CHECK(get(peer, "pid")->data.pid == 4242);
        CHECK(get(peer, "double")->data.dval == 0.25);
        CHECK(get(peer, "proc")->data.proc->rank == peer.rank);
        CHECK(memcmp(get(peer, "bytes")->data.bo.bytes, "a\0b", 3) == 0);
        CHECK(memcmp(get(peer, "array")->data.darray->array, numbers, sizeof numbers) == 0);
        bool near = strcmp(get(peer, PMIX_HOSTNAME)->data.string, host) == 0;
        CHECK(get(peer, near ? "near" : "far")->data.flag);
        EXPECT(PMIX_ERR_NOT_FOUND, PMIx_Get(&peer, near ? "far" : "near", INFOS(INFO(PMIX_IMMEDIATE, YES)), &hidden));
    }
    fence(false);
}

static void collected(void) { exchange_values(true, true); }
static void fetched(void) { exchange_values(true, false); }
static void unfenced(void) { exchange_values(false, false); }

/* Rank 0 reads every rank but the last, which then overwrites its value. */
static void overwritten(void) {
    pmix_proc_t last = rank_of(me, size - 1);
    put(PMIX_GLOBAL, "round", NUMBER(1));
    put(PMIX_GLOBAL, "btl.test.1.0", YES);
    OK(PMIx_Commit());
    fence(true);
    for (uint32_t rank = 1; me.rank == 0 && rank < last.rank; rank++) {
        CHECK(get(rank_of(me, rank), "btl.test.1.0")->data.flag);
        CHECK(get(rank_of(me, rank), "round")->data.uint32 == 1);
    }
    fence(false);
    if (me.rank == last.rank) {
        put(PMIX_GLOBAL, "round", NUMBER(2));
        OK(PMIx_Commit());
    }
    fence(false);
    CHECK(get(last, "round")->data.uint32 == 2);
    fence(false);
}

static void refreshed(void) {
    pmix_proc_t peer = rank_of(me, (me.rank + size - 1) % size);
    for (uint32_t round = 1; round <= 2; round++) {
        pmix_value_t *value;
        put(PMIX_GLOBAL, "round", NUMBER(round));
        OK(PMIx_Commit());
        fence(false);
        OK(PMIx_Get(&peer, "round", INFOS(INFO(PMIX_GET_REFRESH_CACHE, YES)), &value));
        CHECK(value->data.uint32 == round);
        fence(false);
    }
}

static void subset(void) {
    pmix_proc_t pair[] = {me, rank_of(me, size - 1 - me.rank)};
    put(PMIX_GLOBAL, "rank", NUMBER(me.rank));
    OK(PMIx_Commit());
    OK(PMIx_Fence(pair, 2, INFOS(INFO(PMIX_COLLECT_DATA, YES))));
    CHECK(get(pair[1], "rank")->data.uint32 == pair[1].rank);
    fence(false);
}

/* Data that does not compress, and takes several pieces on every node. */
static void large(void) {
    static long words[40000];
    for (uint32_t round = 0; round < 2; round++) {
        const char *key = round ? "second" : "first";
        srandom(1 + 2 * me.rank + round);
        for (size_t index = 0; index < sizeof words / sizeof *words; index++) words[index] = random() << 32 | random();
        put(PMIX_GLOBAL, key, VALUE(PMIX_BYTE_OBJECT, bo, {(char *)words, sizeof words}));
        OK(PMIx_Commit());
        fence(true);
        for (uint32_t rank = 0; rank < size; rank++) {
            pmix_proc_t peer = rank_of(me, rank);
            pmix_value_t *value;
            OK(PMIx_Get(&peer, key, INFOS(INFO(PMIX_IMMEDIATE, YES)), &value));
            CHECK(value->data.bo.size == sizeof words);
            srandom(1 + 2 * rank + round);
            for (size_t index = 0; index < sizeof words / sizeof *words; index++)
                CHECK(((long *)value->data.bo.bytes)[index] == (random() << 32 | random()));
        }
    }
    fence(false);
}

/* Each round adds a key, and reads the peer's new one and one that it never asked for. */
static void many_keys(void) {
    pmix_proc_t peer = rank_of(me, (me.rank + 1) % size);
    for (uint32_t round = 0; round < 30; round++) {
        char keys[2][16];
        for (int index = 0; index < 2; index++) {
            sprintf(keys[index], "key%u.%d", round, index);
            put(PMIX_GLOBAL, keys[index], NUMBER(round + me.rank));
        }
        OK(PMIx_Commit());
        fence(true);
        for (int index = 0; index < 2; index++) CHECK(get(peer, keys[index])->data.uint32 == round + peer.rank);
    }
    CHECK(get(peer, "key0.1")->data.uint32 == peer.rank);
    fence(false);
}

static void timeout(void) {
    if (me.rank == 0) {
        pmix_proc_t pair[] = {me, rank_of(me, size - 1)};
        EXPECT(PMIX_ERR_TIMEOUT, PMIx_Fence(pair, 2, INFOS(INFO(PMIX_TIMEOUT, VALUE(PMIX_INT, integer, 1)))));
    }
    fence(false);
}

/* Runs another copy under this rank's name while this one is connected. */
static void twin(void) {
    CHECK(system("./pmix_data information 2>/dev/null") != 0);
    fence(false);
}

int main(int argc, char **argv) {
    static const struct scenario scenarios[] = {
        {"information", information}, {"collected", collected}, {"fetched", fetched},
        {"unfenced", unfenced}, {"overwritten", overwritten}, {"refreshed", refreshed},
        {"subset", subset}, {"timeout", timeout}, {"twin", twin},
        {"large", large}, {"many_keys", many_keys}, {NULL},
    };
    return play(scenarios, argv[1]);
}
