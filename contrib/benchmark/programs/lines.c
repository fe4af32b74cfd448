/* lines MEGABYTES: writes that much in lines of 64 bytes, 64 KiB at a time. */
#include <stdlib.h>
#include <unistd.h>

int main(int argc, char **argv) {
    static char block[1 << 16];
    for (size_t at = 0; at < sizeof block; at++) block[at] = at % 64 == 63 ? '\n' : 'a' + at % 26;
    for (long blocks = atol(argv[1]) * 16; blocks > 0; blocks--) {
        if (write(1, block, sizeof block) != sizeof block) return 1;
    }
    return 0;
}
