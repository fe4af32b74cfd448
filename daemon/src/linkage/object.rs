//! What the headers of a program or shared library tell the dynamic loader.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{BufRead, BufReader, Read, Seek, SeekFrom};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use elf::ElfStream;
use elf::abi::{
    DT_NEEDED, DT_RPATH, DT_RUNPATH, DT_SONAME, EI_NIDENT, PN_XNUM, SHN_XINDEX, SHT_DYNAMIC,
};
use elf::endian::NativeEndian;
use elf::file::{Class, FileHeader, parse_ident};
use elf::string_table::StringTable;
use elf::symbol::SymbolTable;

/// A damaged file may give any size, and a failure to allocate it would abort the daemon.
const LARGEST_SECTION: u64 = 64 << 20;
const LARGEST_TABLE: u64 = 64 << 10;
const LONGEST_STRING: u64 = 32 << 10;

pub(super) struct Object {
    pub path: PathBuf,
    /// The loader passes over libraries of another.
    pub architecture: (Class, u16),
    pub soname: Option<String>,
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
        let mut elf = parse(&file)?;
        let mut object = Self {
            path: path.into(),
            architecture: (elf.ehdr.class, elf.ehdr.e_machine),
            soname: None,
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
        (dynamic.sh_size <= LARGEST_TABLE).then_some(())?;
        let strings = sections.get(dynamic.sh_link as usize)?.sh_offset;
        for entry in elf.dynamic().ok()?? {
            let tag = entry.d_tag;
            let string = || string_at(&file, strings.checked_add(entry.d_val())?);
            match tag {
                DT_NEEDED => object.needed.push(string()?),
                DT_SONAME => object.soname = Some(string()?),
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
        let file = File::open(&self.path).ok()?;
        let mut elf = parse(&file)?;
        let header = *elf.section_header_by_name(name).ok()??;
        (header.sh_size <= LARGEST_SECTION).then_some(())?;
        Some(elf.section_data(&header).ok()?.0.to_vec())
    }

    /// The text of a `const char[]` that it exports.
    pub fn constant(&self, name: &str) -> Option<String> {
        let (symbols, names) = (self.section(".dynsym")?, self.section(".dynstr")?);
        let names = StringTable::new(&names);
        let symbol = SymbolTable::new(NativeEndian, self.architecture.0, &symbols)
            .into_iter()
            .find(|symbol| {
                names
                    .get(symbol.st_name as usize)
                    .is_ok_and(|it| it == name)
            })?;
        let file = File::open(&self.path).ok()?;
        let section = *(parse(&file)?.section_headers()).get(usize::from(symbol.st_shndx))?;
        let within = symbol.st_value.checked_sub(section.sh_addr)?;
        string_at(&file, section.sh_offset.checked_add(within)?)
    }

    /// Whether it calls a function that starts a thread, as its constructors then could.
    pub fn may_start_threads(&self) -> bool {
        let starters = ["pthread_create", "thrd_create", "_M_start_thread"];
        self.section(".dynstr")
            .is_none_or(|symbols| starters.iter().any(|name| has(&symbols, name)))
    }
}

/// Refuses a file for whose tables the parser would allocate without bound.
pub(crate) fn parse(file: &File) -> Option<ElfStream<NativeEndian, &File>> {
    let mut start = [0; 64];
    file.read_exact_at(&mut start, 0).ok()?;
    let (ident, tail) = start.split_at(EI_NIDENT);
    let header = FileHeader::<NativeEndian>::parse_tail(parse_ident(ident).ok()?, tail).ok()?;
    // These values say that the real count is elsewhere, and has more than 16 bits.
    if header.e_phnum == PN_XNUM || (header.e_shnum == 0 && header.e_shoff != 0) {
        return None;
    }
    let elf = ElfStream::open_stream(file).ok()?;
    let names = elf.section_headers().get(usize::from(header.e_shstrndx));
    let is_bounded = header.e_shnum == 0 || names?.sh_size <= LARGEST_SECTION;
    (is_bounded && header.e_shstrndx != SHN_XINDEX).then_some(elf)
}

pub(super) fn has(bytes: &[u8], text: &str) -> bool {
    memchr::memmem::find(bytes, text.as_bytes()).is_some()
}

/// A C++ library's table of strings runs to megabytes, so only the one is read.
fn string_at(mut file: &File, offset: u64) -> Option<String> {
    file.seek(SeekFrom::Start(offset)).ok()?;
    let reader = BufReader::with_capacity(256, file.take(LONGEST_STRING));
    String::from_utf8(reader.split(0).next()?.ok()?).ok()
}

#[cfg(test)]
pub(super) mod tests {
    use proptest::prelude::*;

    use super::*;

    /// The file with some bytes changed near either end, where its tables are.
    pub fn damaged(path: &str) -> impl Strategy<Value = Vec<u8>> + use<> {
        let whole = fs::read(path).unwrap();
        let places = prop_oneof![0..80_usize, whole.len() - 2048..whole.len()];
        prop::collection::vec((places, any::<u8>()), 1..40).prop_map(move |changes| {
            let mut bytes = whole.clone();
            changes.into_iter().for_each(|(at, byte)| bytes[at] = byte);
            bytes
        })
    }

    proptest! {
        #[test]
        fn a_damaged_program_causes_no_panic_however_large(bytes in damaged("/bin/true")) {
            let file = tempfile::NamedTempFile::new().unwrap();
            fs::write(&file, bytes).unwrap();
            file.as_file().set_len(1 << 40).unwrap();
            Object::open(file.path()).map(|object| (object.may_start_threads(), object.constant("stdout")));
        }
    }
}
