/* An MPI program that prints the node as MPICH sees it, its own binding, and whether that came from XML. */
#include <hwloc.h>
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

static void print_cpus(const char *type, unsigned index, const char *name, hwloc_const_cpuset_t cpus) {
    char list[4096] = "";
    if (cpus) hwloc_bitmap_list_snprintf(list, sizeof list, cpus);
    printf("%s %u %s %s\n", type, index, name ? name : "-", list);
}

static void print_tree(hwloc_topology_t topology, hwloc_obj_t object) {
    /* Only hwloc's plugins know a PCI device's name. */
    const char *name = object->type == HWLOC_OBJ_OS_DEVICE ? object->name : NULL;
    print_cpus(hwloc_obj_type_string(object->type), object->logical_index, name, object->cpuset);
    for (hwloc_obj_t child = NULL; (child = hwloc_get_next_child(topology, object, child));) print_tree(topology, child);
}

int main(int argc, char **argv) {
    hwloc_topology_t topology;
    hwloc_cpuset_t binding = hwloc_bitmap_alloc();

    MPI_Init(&argc, &argv);
    hwloc_topology_init(&topology);
    hwloc_topology_set_io_types_filter(topology, HWLOC_TYPE_FILTER_KEEP_ALL);
    if (hwloc_topology_load(topology) || hwloc_get_cpubind(topology, binding, HWLOC_CPUBIND_PROCESS)) return 1;
    print_tree(topology, hwloc_get_root_obj(topology));
    print_cpus("Binding", hwloc_topology_is_thissystem(topology), NULL, binding);
    if (getenv("HWLOC_XMLFILE")) puts("XML");
    return MPI_Finalize();
}
