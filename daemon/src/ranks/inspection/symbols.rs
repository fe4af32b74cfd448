//! Gives calls their functions, files and lines.

use std::collections::HashMap;
use std::ffi::{CStr, OsStr};
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use addr2line::Loader;
use client::{Layer, StackFrame};
use procfs::process::{MMapPath, MemoryMap};

use super::address_space::{AddressSpace, FileId, file_id};
use super::names::demangled;
use super::object::{Elf, Symbols};
use super::unwind::Call;

/// It maps files and may hold much memory, so it lasts for one request.
#[derive(Default)]
pub(super) struct Symbolizer(HashMap<FileId, DebugInfo>);

#[derive(Default)]
struct DebugInfo {
    symbols: Symbols,
    dwarf: Option<Loader>,
}

impl Symbolizer {
    /// The call's frame, after those that were inlined into it.
    pub fn frames(&mut self, call: &Call, space: &AddressSpace) -> Vec<StackFrame> {
        let mut frame = StackFrame {
            function: call.mpi_call.clone(),
            source: None,
            object: "no code".into(),
            layer: call.layer(),
        };
        let Some(((object, address), mapping)) = call.object.as_ref().zip(space.code(call.address))
        else {
            return vec![frame];
        };
        frame.object.clone_from(&object.name);
        if frame.function.is_some() {
            return vec![frame];
        }
        let read = || DebugInfo::read(mapping, object.layer, space).unwrap_or_default();
        let info = self.0.entry(file_id(mapping)).or_insert_with(read);
        let symbol = info.symbols.at(*address);
        frame.function = symbol.map(demangled);
        let mut frames = Vec::new();
        let mut inlined = (info.dwarf.as_ref()).and_then(|it| it.find_frames(*address).ok());
        while let Some(found) = inlined.as_mut().and_then(|it| it.next().ok()?) {
            let function = (found.function).and_then(|it| Some(demangled(&it.raw_name().ok()?)));
            frames.push(StackFrame {
                function: function.or(frame.function.clone()),
                source: (found.location).and_then(|it| Some((file_name(it.file?), it.line?))),
                ..frame.clone()
            });
        }
        if frames.is_empty() {
            frames.push(frame);
        }
        frames
    }
}

pub(super) fn file_name(path: &str) -> String {
    path.rsplit('/').next().unwrap_or(path).into()
}

impl DebugInfo {
    /// Lines within MPI and the C library would take long to read, and tell a user little.
    fn read(mapping: &MemoryMap, layer: Layer, space: &AddressSpace) -> Option<Self> {
        let file = space.open(mapping)?;
        let mut elf = Elf::open(&file)?;
        let dwarf = match layer {
            Layer::Program if elf.has_section(".debug_info") => space.path(mapping),
            Layer::Program => separate_file(&mut elf, mapping, space),
            _ => None,
        };
        Some(Self {
            symbols: elf.symbols(|name| Some(name.split('@').next()?.into())),
            dwarf: dwarf.and_then(|path| Loader::new(path).ok()),
        })
    }
}

/// Where a distribution's package or `objcopy` has put what was stripped.
fn separate_file(elf: &mut Elf, mapping: &MemoryMap, space: &AddressSpace) -> Option<PathBuf> {
    let id = build_id(elf)?;
    let digits = String::from_iter(id.iter().map(|byte| format!("{byte:02x}")));
    let (directory, name) = digits.split_at_checked(2)?;
    let mut paths = vec![format!("/usr/lib/debug/.build-id/{directory}/{name}.debug").into()];
    if let (MMapPath::Path(own), Some(link)) = (&mapping.pathname, elf.section(".gnu_debuglink")) {
        let name = OsStr::from_bytes(CStr::from_bytes_until_nul(&link.bytes).ok()?.to_bytes());
        paths.push(own.with_file_name(name));
        paths.push(own.with_file_name(".debug").join(name));
    }
    // That of another build would give wrong lines.
    let id_of = |path: &Path| build_id(&mut Elf::open(&File::open(path).ok()?)?);
    let mut paths = paths.iter().map(|path: &PathBuf| space.within_root(path));
    paths.find(|path| path.is_file() && id_of(path).as_ref() == Some(&id))
}

fn build_id(elf: &mut Elf) -> Option<Vec<u8>> {
    const NOTE_HEADER: usize = 16;
    let note = elf.section(".note.gnu.build-id")?;
    note.bytes.get(NOTE_HEADER..).map(Vec::from)
}
