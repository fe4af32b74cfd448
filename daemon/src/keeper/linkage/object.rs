//! What the headers of a program or shared library tell the dynamic loader.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{BufRead, BufReader, Seek, SeekFrom};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use elf::ElfStream;
use elf::abi::{DT_NEEDED, DT_RPATH, DT_RUNPATH, SHT_DYNAMIC};
use elf::endian::NativeEndian;
use elf::file::Class;

pub(super) struct Object {
    pub path: PathBuf,
    /// The loader passes over libraries of another.
    pub architecture: (Class, u16),
    pub needed: Vec<String>,
    /// Serves the libraries that it loads as well, and comes before `LD_LIBRARY_PATH`.
    pub rpath: Option<String>,
    pub runpath: Option<String>,
    /// The kernel follows the links to a program, while the loader takes a library's path as it is.
    is_library: bool,
}

impl Object {
    /// `None` unless it is a readable ELF file.
    pub fn open(path: &Path) -> Option<Self> {
        // Opening a FIFO could wait for ever.
        let file = path.is_file().then(|| File::open(path).ok())??;
        let mut elf = ElfStream::<NativeEndian, _>::open_stream(&file).ok()?;
        let mut object = Self {
            path: path.into(),
            architecture: (elf.ehdr.class, elf.ehdr.e_machine),
            needed: Vec::new(),
            rpath: None,
            runpath: None,
            is_library: false,
        };
        let sections = elf.section_headers();
        let Some(dynamic) = sections
            .iter()
            .find(|section| section.sh_type == SHT_DYNAMIC)
        else {
            return Some(object);
        };
        let strings = sections.get(dynamic.sh_link as usize)?.sh_offset;
        for entry in elf.dynamic().ok()?? {
            let tag = entry.d_tag;
            let string = || string_at(&file, strings.checked_add(entry.d_val())?);
            match tag {
                DT_NEEDED => object.needed.push(string()?),
                DT_RPATH => object.rpath = Some(string()?),
                DT_RUNPATH => object.runpath = Some(string()?),
                _ => {}
            }
        }
        object.rpath = object.rpath.filter(|_| object.runpath.is_none());
        Some(object)
    }

    pub fn open_library(path: &Path) -> Option<Self> {
        Some(Self {
            is_library: true,
            ..Self::open(path)?
        })
    }

    /// What `$ORIGIN` stands for.
    pub fn origin(&self) -> Option<PathBuf> {
        match self.is_library {
            true => self.path.parent().map(PathBuf::from),
            false => fs::canonicalize(&self.path)
                .ok()?
                .parent()
                .map(PathBuf::from),
        }
    }

    /// The directories of its `rpath` or `runpath`.
    pub fn directories(&self, list: &Option<String>) -> Vec<PathBuf> {
        let expanded = |directory: &str| {
            let rest = directory
                .strip_prefix("$ORIGIN")
                .or(directory.strip_prefix("${ORIGIN}"));
            match rest.and_then(|rest| Some((self.origin()?, rest))) {
                Some((origin, rest)) => {
                    OsStr::from_bytes(&[origin.as_os_str().as_bytes(), rest.as_bytes()].concat())
                        .into()
                }
                None => PathBuf::from(directory),
            }
        };
        list.iter()
            .flat_map(|list| list.split_terminator(':'))
            .map(expanded)
            .collect()
    }

    pub fn section(&self, name: &str) -> Option<Vec<u8>> {
        let mut elf =
            ElfStream::<NativeEndian, _>::open_stream(File::open(&self.path).ok()?).ok()?;
        let header = *elf.section_header_by_name(name).ok()??;
        Some(elf.section_data(&header).ok()?.0.to_vec())
    }

    /// Whether it calls a function that starts a thread, as its constructors then could.
    pub fn may_start_threads(&self) -> bool {
        let launch_mode = ["pthread_create", "thrd_create", "_M_start_thread"];
        self.section(".dynstr")
            .is_none_or(|symbols| launch_mode.iter().any(|name| has(&symbols, name)))
    }
}

pub(super) fn has(bytes: &[u8], text: &str) -> bool {
    memchr::memmem::find(bytes, text.as_bytes()).is_some()
}

/// A C++ library's table of strings runs to megabytes, so only the one is read.
fn string_at(mut file: &File, offset: u64) -> Option<String> {
    file.seek(SeekFrom::Start(offset)).ok()?;
    String::from_utf8(BufReader::with_capacity(256, file).split(0).next()?.ok()?).ok()
}
