/* Registers paths for removal with the PMIx server, says so, and exits at the end of its input.
 *
 *     register_cleanup FILES TREES      (each a list with commas)
 */
#include <pmix.h>
#include <stdio.h>
#include <stdlib.h>

static void check(pmix_status_t status) {
    if (status == PMIX_SUCCESS || status == PMIX_OPERATION_SUCCEEDED) return;
    fprintf(stderr, "%s\n", PMIx_Error_string(status));
    exit(1);
}

int main(int argc, char **argv) {
    pmix_proc_t self;
    pmix_info_t directives[3] = {0}, *results = NULL;
    size_t count = 0;
    bool yes = true;

    if (argc != 3) return 2;
    check(PMIx_Init(&self, NULL, 0));
    PMIx_Info_load(&directives[0], PMIX_REGISTER_CLEANUP, argv[1], PMIX_STRING);
    PMIx_Info_load(&directives[1], PMIX_REGISTER_CLEANUP_DIR, argv[2], PMIX_STRING);
    PMIx_Info_load(&directives[2], PMIX_CLEANUP_RECURSIVE, &yes, PMIX_BOOL);
    check(PMIx_Job_control(NULL, 0, directives, 3, &results, &count));
    puts("registered");
    while (getchar() != EOF) {}
    check(PMIx_Finalize(NULL, 0));
    return 0;
}
