/* exchange [BYTES]: each rank puts a value, fences, and gets every rank's. */
#include "../../../tests/programs/pmix_client.h"

static size_t bytes = 64;

static void exchange(void) {
    pmix_byte_object_t card = {calloc(bytes, 1), bytes};
    memcpy(card.bytes, &me.rank, sizeof me.rank);
    put(PMIX_GLOBAL, "card", VALUE(PMIX_BYTE_OBJECT, bo, card));
    OK(PMIx_Commit());
    fence(true);
    for (uint32_t rank = 0; rank < size; rank++) {
        pmix_byte_object_t theirs = get(rank_of(me, rank), "card")->data.bo;
        CHECK(theirs.size == bytes && !memcmp(theirs.bytes, &rank, sizeof rank));
    }
    fence(false);
}

int main(int argc, char **argv) {
    if (argc > 1) bytes = atol(argv[1]);
    return play((struct scenario[]){{"exchange", exchange}, {0}}, "exchange");
}
