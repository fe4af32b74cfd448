//! Starts an MPI library in this process, to learn what it is and what it chooses.

#![allow(unsafe_code)]

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::{io, mem, ptr};

use nix::libc;

/// Twice MPICH's `MPI_MAX_LIBRARY_VERSION_STRING`, which is the largest.
const LONGEST_VERSION: usize = 16 << 10;

/// The functions that have one signature in every MPI. The library is never closed.
pub struct LoadedMpi {
    version: unsafe extern "C" fn(*mut c_char, *mut c_int) -> c_int,
    init: unsafe extern "C" fn(*mut c_void, *mut c_void) -> c_int,
    finalize: unsafe extern "C" fn() -> c_int,
}

impl LoadedMpi {
    /// The error is the loader's. Call it only in a process that has no other work.
    #[allow(clippy::missing_transmute_annotations)]
    pub fn open(path: &Path) -> io::Result<Self> {
        let path = CString::new(path.as_os_str().as_bytes())?;
        let checked = |found: *mut c_void| match found.is_null() {
            // SAFETY: a call of the loader has just failed on this thread, so there is a message.
            true => Err(io::Error::other(
                unsafe { CStr::from_ptr(libc::dlerror()) }.to_string_lossy(),
            )),
            false => Ok(found),
        };
        // SAFETY: the library is the one that the user's program loads, and the standard fixes the
        // signatures of these functions.
        unsafe {
            let library = checked(libc::dlopen(
                path.as_ptr(),
                libc::RTLD_LAZY | libc::RTLD_GLOBAL,
            ))?;
            let function = |name: &CStr| checked(libc::dlsym(library, name.as_ptr()));
            Ok(Self {
                version: mem::transmute(function(c"MPI_Get_library_version")?),
                init: mem::transmute(function(c"MPI_Init")?),
                finalize: mem::transmute(function(c"MPI_Finalize")?),
            })
        }
    }

    pub fn version(&self) -> String {
        let (mut text, mut length) = (vec![0_u8; LONGEST_VERSION], 0);
        // SAFETY: the buffer is long enough, and the call is allowed before `MPI_Init`.
        unsafe { (self.version)(text.as_mut_ptr().cast(), &raw mut length) };
        let text = CStr::from_bytes_until_nul(&text).unwrap_or_default();
        text.to_string_lossy().into()
    }

    /// Whether both succeed. Most libraries abort instead of saying no.
    pub fn init_and_finalize(self) -> bool {
        // SAFETY: `MPI_Init` takes null for its arguments, and `self` allows no second call.
        unsafe { (self.init)(ptr::null_mut(), ptr::null_mut()) == 0 && (self.finalize)() == 0 }
    }
}
