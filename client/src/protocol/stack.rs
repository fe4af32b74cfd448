//! Where a rank is.

use serde::{Deserialize, Serialize};

/// Of the one thread that stands for a rank.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stack {
    /// Not the rank's own, if that is a wrapper script.
    pub pid: u32,
    /// The letter that `ps` shows.
    pub kernel_state: char,
    /// The function in which it waits without being interruptible.
    pub kernel_function: Option<String>,
    /// Innermost first, or why there are none.
    pub frames: Result<Vec<StackFrame>, String>,
    /// What the frames lack.
    pub gap: Option<StackGap>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct StackFrame {
    pub function: Option<String>,
    /// The file's name, without its directory, and the line.
    pub source: Option<(String, u32)>,
    /// The file name of the program or library.
    pub object: String,
    pub layer: Layer,
}

/// Whose code a frame is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Layer {
    /// With every library that is none of the others.
    Program,
    Mpi,
    /// OpenMP's runtime, and the transports under MPI, whose threads spin while they wait.
    Runtime,
    /// The C library, the loader and the kernel's vDSO.
    System,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum StackGap {
    /// The outer frames could not be found, or are too many.
    Callers,
    /// The interpreter's frames stand for the script's, and this is why.
    Python(String),
}
