//! Hosts, allocations, mapping, ranking and binding for rankrun.
