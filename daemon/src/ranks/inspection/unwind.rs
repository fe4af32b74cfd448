//! Finds a thread's callers by the call frame information in `.eh_frame`.
//!
//! Nothing is guessed: where the tables end, so does the stack.

use std::sync::Arc;

use addr2line::gimli::{
    BaseAddresses, CfaRule, EhFrame, EhFrameHdr, Encoding, EndianSlice, EvaluationResult, Location,
    NativeEndian, Register, RegisterRule, UnwindContext, UnwindExpression, UnwindSection, Value,
};
use client::Layer;
use nix::unistd::Pid;

use super::address_space::{self, AddressSpace, Objects};
use super::object::Object;
use super::registers::{IS_X86_64, PROCESSOR, Registers};
use super::tracer::{self, TraceError};

const DEEPEST: usize = 256;
/// The inner frames change as soon as the thread runs on, so they are copied while it is stopped.
const COPIED_BYTES: usize = 32 << 10;
/// A function that calls no other may keep variables this far below the stack pointer.
pub(super) const RED_ZONE: u64 = 128;

pub(super) struct Call {
    pub registers: Registers,
    /// Within the instruction that is being executed, which in a caller precedes the `pc`.
    pub address: u64,
    /// With that address as its tables know it.
    pub object: Option<(Arc<Object>, u64)>,
    pub mpi_call: Option<String>,
}

impl Call {
    pub fn layer(&self) -> Layer {
        match &self.object {
            _ if self.mpi_call.is_some() => Layer::Mpi,
            Some((object, _)) => object.layer,
            None => Layer::Program,
        }
    }
}

pub(super) struct Unwound {
    /// Innermost first, and never empty.
    pub calls: Vec<Call>,
    /// The last call is the thread's first.
    pub is_complete: bool,
    /// Only of a thread that was running outside the kernel.
    pub vectors: Option<Vec<u64>>,
}

impl Unwound {
    /// Without a stop, which would end some system calls early with EINTR. Few registers are known
    /// then, so it may not get far. `None` if the thread runs.
    pub fn at_rest(thread: Pid, space: &AddressSpace, objects: &mut Objects) -> Option<Self> {
        let registers = tracer::registers_at_rest(thread)?;
        let memory = Memory::new(space, &registers, copy_stack(&space.memory, &registers));
        let is_unmoved = tracer::registers_at_rest(thread)? == registers;
        is_unmoved.then(|| memory.unwind(registers, objects))
    }

    pub fn stopped(
        thread: Pid,
        space: &AddressSpace,
        objects: &mut Objects,
    ) -> Result<Self, TraceError> {
        let file = Arc::clone(&space.memory);
        let stopped = tracer::stop(thread, move |registers| copy_stack(&file, registers))?;
        let memory = Memory::new(space, &stopped.registers, stopped.read);
        Ok(Self {
            vectors: stopped.vectors,
            ..memory.unwind(stopped.registers, objects)
        })
    }

    /// The index of the outermost frame in MPI, and the name of the call.
    pub fn mpi_call(&self) -> Option<(usize, Option<&str>)> {
        let at = (self.calls.iter()).rposition(|call| call.layer() == Layer::Mpi)?;
        Some((
            at,
            self.calls[..=at]
                .iter()
                .rev()
                .find_map(|it| it.mpi_call.as_deref()),
        ))
    }
}

fn mpi_call_at(location: Option<&(Arc<Object>, u64)>) -> Option<String> {
    let (object, address) = location?;
    object.mpi_calls.at(*address).map(Into::into)
}

fn copy_stack(memory: &std::fs::File, registers: &Registers) -> Vec<u8> {
    address_space::read(memory, registers.sp(), COPIED_BYTES)
}

struct Memory<'a> {
    space: &'a AddressSpace,
    copied_from: u64,
    copy: Vec<u8>,
}

enum Caller {
    /// A signal may interrupt it anywhere, so its `pc` follows no call.
    Interrupted(Registers),
    Calling(Registers),
    None,
}

type Table<'a> = EhFrame<EndianSlice<'a, NativeEndian>>;

impl<'a> Memory<'a> {
    fn new(space: &'a AddressSpace, registers: &Registers, copy: Vec<u8>) -> Self {
        Self {
            space,
            copied_from: registers.sp(),
            copy,
        }
    }

    fn word(&self, address: u64) -> Option<u64> {
        let copied = (address.checked_sub(self.copied_from))
            .and_then(|at| self.copy.get(at as usize..)?.first_chunk().copied());
        let live = || (address_space::read(&self.space.memory, address, 8).try_into()).ok();
        copied.or_else(live).map(u64::from_ne_bytes)
    }

    fn unwind(&self, registers: Registers, objects: &mut Objects) -> Unwound {
        let mut calls = Vec::new();
        let mut next = Some(Caller::Interrupted(registers));
        while calls.len() < DEEPEST {
            let (address, registers) = match next {
                Some(Caller::Interrupted(registers)) => (registers.pc(), registers),
                Some(Caller::Calling(registers)) if self.space.code(registers.pc()).is_some() => {
                    (registers.pc() - 1, registers)
                }
                _ => break,
            };
            let object = self.space.locate(address, objects);
            next = match &object {
                Some((object, address)) => self.caller(object, *address, &registers),
                None => self.caller_of_bad_pointer(&registers),
            };
            calls.push(Call {
                registers,
                address,
                mpi_call: mpi_call_at(object.as_ref()),
                object,
            });
        }
        // Intel's `MPI_Recv`, for one, jumps to another function and leaves no frame.
        if let Some(at) = calls.iter().rposition(|it| it.layer() == Layer::Mpi)
            && calls[at].mpi_call.is_none()
            && let Some(callee) = (calls.get(at + 1)).and_then(|it| self.callee(it.registers.pc()))
        {
            calls[at].mpi_call = mpi_call_at(self.space.locate(callee, objects).as_ref());
        }
        Unwound {
            calls,
            is_complete: matches!(next, Some(Caller::None)),
            vectors: None,
        }
    }

    /// The function in a shared library that the instruction before this address has called.
    fn callee(&self, return_address: u64) -> Option<u64> {
        let code = |address, length| address_space::read(&self.space.memory, address, length);
        let target = |end: u64, offset| end.wrapping_add_signed(i32::from_le_bytes(offset).into());
        let stub = match code(return_address.checked_sub(6).filter(|_| IS_X86_64)?, 6)[..] {
            // call *offset(%rip)
            [0xff, 0x15, a, b, c, d] => return self.word(target(return_address, [a, b, c, d])),
            [_, 0xe8, a, b, c, d] => target(return_address, [a, b, c, d]),
            _ => return None,
        };
        // jmp *offset(%rip), perhaps after endbr64 and bnd
        let bytes = code(stub, 11);
        let mut jumps = bytes.windows(6).zip(6..);
        let (jump, end) = jumps.find(|(bytes, _)| bytes.starts_with(&[0xff, 0x25]))?;
        self.word(target(stub + end, *jump.last_chunk()?))
    }

    /// Where there is no code nothing has run, so all is as the call left it.
    fn caller_of_bad_pointer(&self, registers: &Registers) -> Option<Caller> {
        let mut caller = registers.clone();
        if IS_X86_64 {
            caller.set(PROCESSOR.pc, self.word(registers.sp()));
            caller.set(PROCESSOR.sp, registers.sp().checked_add(8));
        } else {
            caller.set(PROCESSOR.pc, registers.get(Register(30)));
        }
        Some(Caller::Calling(caller))
    }

    fn caller(&self, object: &Object, address: u64, registers: &Registers) -> Option<Caller> {
        let bases = BaseAddresses::default()
            .set_eh_frame(object.eh_frame.address)
            .set_eh_frame_hdr(object.eh_frame_hdr.address);
        let mut table = EhFrame::new(&object.eh_frame.bytes, NativeEndian);
        table.set_vendor(PROCESSOR.vendor);
        let index = EhFrameHdr::new(&object.eh_frame_hdr.bytes, NativeEndian).parse(&bases, 8);
        let entry = match index.as_ref().ok().and_then(|index| index.table()) {
            Some(index) => index.fde_for_address(&table, &bases, address, Table::cie_from_offset),
            None => table.fde_for_address(&bases, address, Table::cie_from_offset),
        };
        let (entry, mut context) = (entry.ok()?, UnwindContext::new());
        let row = (entry.unwind_info_for_address(&table, &bases, &mut context, address)).ok()?;
        let encoding = entry.cie().encoding();
        let evaluate =
            |expression, cfa| self.evaluate(expression, &table, encoding, registers, cfa);
        let cfa = match row.cfa() {
            &CfaRule::RegisterAndOffset { register, offset } => {
                registers.get(register)?.wrapping_add_signed(offset)
            }
            CfaRule::Expression(expression) => evaluate(expression, None)?,
        };
        let mut caller = Registers::new(0, cfa);
        for register in PROCESSOR.preserved.iter().copied().map(Register) {
            caller.set(register, registers.get(register));
        }
        for (register, rule) in row.registers() {
            let value = match rule {
                RegisterRule::SameValue => registers.get(*register),
                RegisterRule::Offset(offset) => self.word(cfa.wrapping_add_signed(*offset)),
                RegisterRule::ValOffset(offset) => Some(cfa.wrapping_add_signed(*offset)),
                RegisterRule::Register(other) => registers.get(*other),
                RegisterRule::Expression(it) => self.word(evaluate(it, Some(cfa))?),
                RegisterRule::ValExpression(it) => evaluate(it, Some(cfa)),
                _ => None,
            };
            caller.set(*register, value);
        }
        let column = entry.cie().return_address_register();
        if row.register(column) == Some(RegisterRule::Undefined) {
            return Some(Caller::None);
        }
        caller.set(
            PROCESSOR.pc,
            Some(caller.get(column)? & PROCESSOR.address_mask),
        );
        match entry.is_signal_trampoline() {
            true => Some(Caller::Interrupted(caller)),
            false => (caller != *registers).then_some(Caller::Calling(caller)),
        }
    }

    /// Signal frames need expressions, and so do functions that align their stack for vectors.
    fn evaluate(
        &self,
        expression: &UnwindExpression<usize>,
        table: &Table,
        encoding: Encoding,
        registers: &Registers,
        cfa: Option<u64>,
    ) -> Option<u64> {
        let mut evaluation = expression.get(table).ok()?.evaluation(encoding);
        evaluation.set_max_iterations(1000);
        cfa.into_iter()
            .for_each(|it| evaluation.set_initial_value(it));
        let mut state = evaluation.evaluate();
        loop {
            state = match state.ok()? {
                EvaluationResult::Complete => break,
                EvaluationResult::RequiresRegister { register, .. } => {
                    evaluation.resume_with_register(Value::Generic(registers.get(register)?))
                }
                EvaluationResult::RequiresMemory {
                    address, size: 8, ..
                } => evaluation.resume_with_memory(Value::Generic(self.word(address)?)),
                _ => return None,
            };
        }
        match evaluation.as_result().first()?.location {
            Location::Address { address } => Some(address),
            _ => None,
        }
    }
}
