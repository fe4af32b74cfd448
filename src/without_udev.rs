//! Stands in for libudev when hwloc is linked in, so that a host need not have it.
//!
//! hwloc asks udev only for the names of disks. Given no context, it reads them from udev's files
//! itself, and calls none of the other functions.

#![allow(unsafe_code)]

use std::ffi::c_void;

// SAFETY: libudev is not linked, so nothing else has this name.
#[unsafe(no_mangle)]
extern "C" fn udev_new() -> *mut c_void {
    std::ptr::null_mut()
}

macro_rules! never_called {
    ($($name:ident),*) => {$(
        // SAFETY: as above.
        #[unsafe(no_mangle)]
        extern "C" fn $name() {
            unreachable!()
        }
    )*};
}

never_called!(
    udev_unref,
    udev_device_new_from_subsystem_sysname,
    udev_device_get_property_value,
    udev_device_unref
);
