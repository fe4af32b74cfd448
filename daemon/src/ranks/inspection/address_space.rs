//! Another process's memory, and the files that are mapped in it.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::unistd::Pid;
use procfs::FromBufRead;
use procfs::process::{MMPermissions, MMapPath, MemoryMap, MemoryMaps};

use super::object::Object;
use super::tracer::TraceError;

/// What the kernel appends to the path of a file that has been removed or replaced.
const DELETED: &str = " (deleted)";

/// A mapped file's device and inode.
pub(super) type FileId = ((i32, i32), u64);

/// Those that have been read. The ranks of a job share most.
pub(super) type Objects = HashMap<FileId, Arc<Object>>;

pub(super) struct AddressSpace {
    pub pid: Pid,
    pub memory: Arc<File>,
    /// In the order of their addresses.
    mappings: Vec<MemoryMap>,
}

impl AddressSpace {
    pub fn of(pid: Pid) -> Result<Self, TraceError> {
        let open = || {
            let memory = File::open(format!("/proc/{pid}/mem"))?.into();
            let maps = fs::read(format!("/proc/{pid}/maps"))?;
            // procfs refuses them all if one path is not UTF-8.
            let maps = MemoryMaps::from_buf_read(String::from_utf8_lossy(&maps).as_bytes());
            io::Result::Ok(Self {
                pid,
                memory,
                mappings: maps.map_err(io::Error::other)?.0,
            })
        };
        open().map_err(|error| TraceError::of(pid, error))
    }

    pub fn mapping(&self, address: u64) -> Option<&MemoryMap> {
        let at = (self.mappings).partition_point(|it| it.address.1 <= address);
        self.mappings.get(at).filter(|it| it.address.0 <= address)
    }

    pub fn code(&self, address: u64) -> Option<&MemoryMap> {
        (self.mapping(address)).filter(|it| it.perms.contains(MMPermissions::EXECUTE))
    }

    pub fn object_names(&self) -> impl Iterator<Item = String> {
        self.mappings.iter().map(name)
    }

    /// The object whose code is at this address, and the address as its tables know it.
    pub fn locate(&self, address: u64, objects: &mut Objects) -> Option<(Arc<Object>, u64)> {
        let mapping = self.code(address)?;
        let read = || Arc::new(Object::read(name(mapping), self.open(mapping).as_ref()));
        let object = match mapping.pathname {
            MMapPath::Path(_) | MMapPath::Vdso => {
                Arc::clone(objects.entry(file_id(mapping)).or_insert_with(read))
            }
            _ => read(),
        };
        let offset = address - mapping.address.0 + mapping.offset;
        let address = object.address_of(offset).unwrap_or(offset);
        Some((object, address))
    }

    pub fn open(&self, mapping: &MemoryMap) -> Option<File> {
        if mapping.pathname != MMapPath::Vdso {
            return File::open(self.path(mapping)?).ok();
        }
        let (start, end) = mapping.address;
        let image = read(&self.memory, start, (end - start) as usize);
        let mut file = File::from(memfd_create(c"vdso", MFdFlags::MFD_CLOEXEC).ok()?);
        file.write_all(&image).ok().map(|()| file)
    }

    /// A program that has been rebuilt since it started can still be read. A library cannot.
    pub fn path(&self, mapping: &MemoryMap) -> Option<PathBuf> {
        let MMapPath::Path(path) = &mapping.pathname else {
            return None;
        };
        let program = PathBuf::from(format!("/proc/{}/exe", self.pid));
        let is_program = || {
            fs::read_link(&program).is_ok_and(|it| it.to_string_lossy() == path.to_string_lossy())
        };
        (Some(self.within_root(path)).filter(|it| it.is_file()))
            .or_else(|| is_program().then(|| program.clone()))
    }

    /// The process may run in a container.
    pub fn within_root(&self, path: &Path) -> PathBuf {
        let relative = path.strip_prefix("/").unwrap_or(path);
        Path::new(&format!("/proc/{}/root", self.pid)).join(relative)
    }
}

pub(super) fn file_id(mapping: &MemoryMap) -> FileId {
    (mapping.dev, mapping.inode)
}

fn name(mapping: &MemoryMap) -> String {
    match &mapping.pathname {
        MMapPath::Path(path) => {
            let name = path.file_name().unwrap_or_default().to_string_lossy();
            name.trim_end_matches(DELETED).into()
        }
        MMapPath::Vdso => "[vdso]".into(),
        _ => "[anonymous]".into(),
    }
}

/// As many of these bytes as are mapped.
pub(super) fn read(memory: &File, address: u64, length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    let length = memory.read_at(&mut bytes, address).unwrap_or(0);
    bytes.truncate(length);
    bytes
}
