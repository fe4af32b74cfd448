//! Copies of the topology that spare each rank its own discovery.
//!
//! A rank maps the one copy if its hwloc has our ABI and the address is free, and else parses the
//! XML. It can do without either, so a copy that cannot be made is left out.

use std::ffi::{c_int, c_ulong, c_void};
use std::fs::File;
use std::io::Write;
use std::os::fd::AsRawFd;
use std::path::Path;

use bytes::Bytes;
use hwlocality::Topology as Hwloc;
use hwlocality::topology::export::xml::XMLExportFlags;
use state_machine::{SharedTopology, TopologyCopies};

impl super::Discovery {
    pub fn copy_into(&self, directory: &Path) -> Option<TopologyCopies> {
        let topology = &self.loaded;
        let xml = xml_of(topology)?;
        Some(TopologyCopies {
            memory: Some(topology.root_object().total_memory()),
            xml,
            mapped: write_mappable(topology, &directory.join("topology.map")),
        })
    }
}

pub(super) fn xml_of(topology: &Hwloc) -> Option<Bytes> {
    // Ranks would take a made-up topology for their machine's.
    if !topology.is_this_system() {
        return None;
    }
    let xml = topology.export_xml(XMLExportFlags::empty()).ok()?;
    Some(Bytes::copy_from_slice(xml.as_raw().to_bytes()))
}

// hwlocality does not wrap hwloc/shmem.h.
#[allow(unsafe_code)]
unsafe extern "C" {
    fn hwloc_shmem_topology_get_length(
        topology: *mut c_void,
        length: *mut usize,
        flags: c_ulong,
    ) -> c_int;
    fn hwloc_shmem_topology_write(
        topology: *mut c_void,
        descriptor: c_int,
        offset: u64,
        address: *mut c_void,
        length: usize,
        flags: c_ulong,
    ) -> c_int;
}

#[allow(unsafe_code)]
fn write_mappable(topology: &Hwloc, path: &Path) -> Option<SharedTopology> {
    const { assert!(size_of::<Hwloc>() == size_of::<*mut c_void>()) };
    // SAFETY: in the pinned hwlocality, a topology's one field is hwloc's handle, which fills it.
    let handle: *mut c_void = unsafe { std::mem::transmute_copy(topology) };
    let mut size = 0;
    // SAFETY: the handle is live while `topology` is borrowed, and the call only copies from it.
    if unsafe { hwloc_shmem_topology_get_length(handle, &mut size, 0) } != 0 {
        return None;
    }
    let mut file = File::create_new(path).ok()?;
    // On a full disk, a store through the mapping would raise SIGBUS. Unlike `fallocate`, a write
    // only reserves the blocks, so a short run never touches the disk.
    file.write_all(&vec![0; size]).ok()?;
    let address = quiet_address();
    let at = address as *mut c_void;
    // SAFETY: as above; the caches that it refreshes are fresh in a topology that was never edited.
    // hwloc gives the address to mmap as a hint, and fails if it gets another.
    let status = unsafe { hwloc_shmem_topology_write(handle, file.as_raw_fd(), 0, at, size, 0) };
    (status == 0).then(|| SharedTopology {
        file: path.into(),
        address: address as u64,
        size: size as u64,
    })
}

/// Halfway up to the stack, a process has neither its heap nor its libraries.
fn quiet_address() -> usize {
    const ALIGNMENT: usize = 64 << 20;
    let on_stack = 0u8;
    (&raw const on_stack).addr() / 2 / ALIGNMENT * ALIGNMENT
}
