/* The floor for a launcher that keeps rankrun's promises: least PROGRAM [ARGUMENTS] forks a keeper,
 * loads the topology, and has the keeper run the program on a core, with a terminal and a scratch
 * directory. It parses nothing, serves no PMIx and links to no other node. */
#define _GNU_SOURCE
#include <hwloc.h>
#include <pty.h>
#include <sched.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

/* hwloc is linked in without udev, as in rankrun. */
#define ABSENT(name) void *udev_##name(void) { return NULL; }
ABSENT(new) ABSENT(unref) ABSENT(device_new_from_subsystem_sysname) ABSENT(device_get_property_value) ABSENT(device_unref)

static int keep(int orders, char **argv) {
    char scratch[] = "/tmp/least-XXXXXX";
    int cpu, ends[2], status;
    cpu_set_t cpus = {0};
    if (!mkdtemp(scratch) || openpty(&ends[0], &ends[1], NULL, NULL, NULL)) return 1;
    if (read(orders, &cpu, sizeof cpu) != sizeof cpu) return 1;
    CPU_SET(cpu, &cpus);
    if (vfork() == 0) {
        sched_setaffinity(0, sizeof cpus, &cpus);
        dup2(ends[1], 1);
        execvp(argv[0], argv);
        _exit(127);
    }
    return wait(&status) < 0 || status || rmdir(scratch);
}

int main(int argc, char **argv) {
    int orders[2], status;
    hwloc_topology_t topology;
    if (argc < 2 || pipe(orders)) return 1;
    if (fork() == 0) _exit(close(orders[1]) || keep(orders[0], argv + 1));
    setenv("HWLOC_PLUGINS_PATH", "", 1);
    hwloc_topology_init(&topology);
    hwloc_topology_set_components(topology, HWLOC_TOPOLOGY_COMPONENTS_FLAG_BLACKLIST, "x86");
    if (hwloc_topology_load(topology)) return 1;
    int cpu = hwloc_bitmap_first(hwloc_get_obj_by_type(topology, HWLOC_OBJ_CORE, 0)->cpuset);
    return write(orders[1], &cpu, sizeof cpu) < 0 || wait(&status) < 0 || status;
}
