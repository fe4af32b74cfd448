//! The tables of a program or shared library that say how to unwind and what functions are called.
//!
//! They are copied and not mapped, since a file that is cut short would end the daemon by SIGBUS.

use std::fs::File;
use std::ops::Range;

use client::Layer;
use elf::ElfStream;
use elf::abi::{PT_LOAD, SHT_DYNSYM, SHT_NOBITS, SHT_SYMTAB, STT_FUNC, STT_GNU_IFUNC};
use elf::endian::NativeEndian;
use elf::section::SectionHeader;
use elf::segment::ProgramHeader;
use elf::string_table::StringTable;
use elf::symbol::SymbolTable;

use super::names;
use crate::linkage::parse_elf;

/// A damaged file may give any size.
const LARGEST_SECTION: u64 = 512 << 20;

pub(super) struct Elf<'a>(ElfStream<NativeEndian, &'a File>);

#[derive(Default)]
pub(super) struct Section {
    pub address: u64,
    pub bytes: Vec<u8>,
}

/// The functions of an object, by their addresses in the file.
#[derive(Default)]
pub(super) struct Symbols(Vec<(Range<u64>, String)>);

pub(super) struct Object {
    pub name: String,
    pub layer: Layer,
    pub eh_frame: Section,
    pub eh_frame_hdr: Section,
    /// Only those that begin an MPI call.
    pub mpi_calls: Symbols,
    segments: Vec<ProgramHeader>,
}

impl Object {
    /// Without a readable file, it has only its name.
    pub fn read(name: String, file: Option<&File>) -> Self {
        let mut object = Self {
            layer: names::layer_of(&name),
            name,
            eh_frame: Section::default(),
            eh_frame_hdr: Section::default(),
            mpi_calls: Symbols::default(),
            segments: Vec::new(),
        };
        if let Some(mut elf) = file.and_then(Elf::open) {
            object.segments = elf.0.segments().clone();
            object.eh_frame = elf.section(".eh_frame").unwrap_or_default();
            object.eh_frame_hdr = elf.section(".eh_frame_hdr").unwrap_or_default();
            object.mpi_calls = elf.symbols(names::mpi_call);
        }
        object
    }

    /// The address by which its tables know this byte of the file.
    pub fn address_of(&self, offset: u64) -> Option<u64> {
        let mut loaded = self.segments.iter().filter(|it| it.p_type == PT_LOAD);
        loaded.find_map(|segment| {
            let within = offset.checked_sub(segment.p_offset)?;
            (within < segment.p_filesz).then_some(segment.p_vaddr.wrapping_add(within))
        })
    }
}

impl<'a> Elf<'a> {
    pub fn open(file: &'a File) -> Option<Self> {
        parse_elf(file).map(Self)
    }

    pub fn has_section(&mut self, name: &str) -> bool {
        matches!(self.0.section_header_by_name(name), Ok(Some(_)))
    }

    pub fn section(&mut self, name: &str) -> Option<Section> {
        let header = *self.0.section_header_by_name(name).ok()??;
        Some(Section {
            address: header.sh_addr,
            bytes: self.bytes(&header)?,
        })
    }

    fn bytes(&mut self, header: &SectionHeader) -> Option<Vec<u8>> {
        (header.sh_size <= LARGEST_SECTION && header.sh_type != SHT_NOBITS).then_some(())?;
        Some(self.0.section_data(header).ok()?.0.to_vec())
    }

    /// The functions to which `rename` gives a name.
    pub fn symbols(&mut self, rename: impl Fn(&str) -> Option<String>) -> Symbols {
        let mut tables = || {
            let headers = self.0.section_headers();
            let of_type = |kind| headers.iter().find(|it| it.sh_type == kind);
            let table = *of_type(SHT_SYMTAB).or(of_type(SHT_DYNSYM))?;
            let names = *headers.get(table.sh_link as usize)?;
            Some((self.bytes(&table)?, self.bytes(&names)?))
        };
        let (table, names) = tables().unwrap_or_default();
        let names = StringTable::new(&names);
        let functions = SymbolTable::new(NativeEndian, self.0.ehdr.class, &table)
            .into_iter()
            .filter(|it| matches!(it.st_symtype(), STT_FUNC | STT_GNU_IFUNC) && it.st_size > 0);
        let mut symbols = Vec::from_iter(functions.filter_map(|it| {
            let name = rename(names.get(it.st_name as usize).ok()?)?;
            Some((it.st_value..it.st_value.saturating_add(it.st_size), name))
        }));
        // Among aliases the shortest is the public one, as `read` is beside `__libc_read`.
        symbols.sort_by_key(|(range, name)| (range.start, name.len()));
        symbols.dedup_by_key(|(range, _)| range.start);
        Symbols(symbols)
    }
}

impl Symbols {
    pub fn at(&self, address: u64) -> Option<&str> {
        let after = self.0.partition_point(|(range, _)| range.start <= address);
        let (range, name) = self.0.get(after.checked_sub(1)?)?;
        range.contains(&address).then_some(name)
    }
}
