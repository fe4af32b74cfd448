/* Each OpenSHMEM process puts its number into the next one's memory. */
#include <shmem.h>
#include <stdio.h>

int main(void) {
    shmem_init();
    int self = shmem_my_pe(), size = shmem_n_pes();
    int *received = shmem_malloc(sizeof *received);
    shmem_int_p(received, self, (self + 1) % size);
    shmem_barrier_all();
    printf("%d of %d got %d\n", self, size, *received);
    fflush(stdout);
    shmem_free(received);
    shmem_finalize();
    return 0;
}
