//! The job, process and daemon-tree logic of rankrun, without I/O or a clock.
