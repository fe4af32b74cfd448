//! A thread's registers, by their DWARF numbers.

use addr2line::gimli::{Register, Vendor};

pub(super) struct Processor {
    /// For each DWARF number, the word of the kernel's `NT_PRSTATUS` that holds it.
    pub words: &'static [usize],
    pub pc: Register,
    pub sp: Register,
    /// Those that a call leaves as they were, and so are known in outer frames.
    pub preserved: &'static [u16],
    /// Without the signature of pointer authentication.
    pub address_mask: u64,
    pub vendor: Vendor,
}

const X86_64: Processor = Processor {
    words: &[10, 12, 11, 5, 13, 14, 4, 19, 9, 8, 7, 6, 3, 2, 1, 0, 16],
    pc: Register(16),
    sp: Register(7),
    preserved: &[3, 6, 12, 13, 14, 15],
    address_mask: u64::MAX,
    vendor: Vendor::Default,
};

const AARCH64: Processor = Processor {
    words: &[
        0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18, 19, 20, 21, 22, 23, 24,
        25, 26, 27, 28, 29, 30, 31, 32,
    ],
    pc: Register(32),
    sp: Register(31),
    preserved: &[19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 29, 30],
    address_mask: (1 << 48) - 1,
    vendor: Vendor::AArch64,
};

pub(super) const IS_X86_64: bool = cfg!(target_arch = "x86_64");
pub(super) const IS_SUPPORTED: bool = IS_X86_64 || cfg!(target_arch = "aarch64");
pub(super) const PROCESSOR: Processor = if IS_X86_64 { X86_64 } else { AARCH64 };

/// Those that are known. The stack pointer always is.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Registers([Option<u64>; PROCESSOR.words.len()]);

impl Registers {
    pub fn new(pc: u64, sp: u64) -> Self {
        let mut registers = Self([None; PROCESSOR.words.len()]);
        registers.set(PROCESSOR.pc, Some(pc));
        registers.set(PROCESSOR.sp, Some(sp));
        registers
    }

    pub fn from_kernel(words: &[u64]) -> Self {
        Self(std::array::from_fn(|at| Some(words[PROCESSOR.words[at]])))
    }

    pub fn get(&self, register: Register) -> Option<u64> {
        *self.0.get(usize::from(register.0))?
    }

    /// Vector registers are not kept.
    pub fn set(&mut self, register: Register, value: Option<u64>) {
        if let Some(slot) = self.0.get_mut(usize::from(register.0)) {
            *slot = value;
        }
    }

    pub fn pc(&self) -> u64 {
        self.get(PROCESSOR.pc).unwrap_or(0)
    }

    pub fn sp(&self) -> u64 {
        self.get(PROCESSOR.sp).unwrap_or(0)
    }
}
