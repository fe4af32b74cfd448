/* Linked to an MPI that it never starts. Prints the Open MPI parameters that it is asked for. */
#include <stdio.h>
#include <stdlib.h>

int MPI_Finalized(int *flag);

int main(int argc, char **argv) {
    for (int index = 1; index < argc; index++) {
        char variable[100];
        snprintf(variable, sizeof variable, "OMPI_MCA_%s", argv[index]);
        const char *value = getenv(variable);
        printf("%s%s%s\n", argv[index], value ? "=" : " is unset", value ? value : "");
    }
    int finalized;
    return argc > 1 ? 0 : MPI_Finalized(&finalized);
}
