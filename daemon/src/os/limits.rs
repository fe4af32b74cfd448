//! The umask and resource limits that a rank starts with.

#![allow(unsafe_code)]

use std::sync::LazyLock;
use std::{array, ptr};

use nix::errno::Errno;
use nix::libc::{self, rlimit};
use nix::sys::stat::{Mode, umask};
use nix::unistd::Pid;
use state_machine::Limits;

use super::processes::status_field;

/// Linux has this many, numbered from 0.
const RESOURCES: usize = 16;

/// This process's.
pub fn own_limits() -> Limits {
    // Linux before 4.7 tells it only when it is changed. Meanwhile, new files are private.
    let by_changing = || {
        let mask = umask(Mode::S_IRWXG | Mode::S_IRWXO);
        umask(mask);
        mask.bits()
    };
    let listed = status_field(Pid::this(), "Umask:", 8);
    Limits {
        umask: listed.map_or_else(by_changing, |mask| mask as u32),
        soft: (0..RESOURCES)
            .map(|resource| get(resource).rlim_cur)
            .collect(),
    }
}

fn get(resource: usize) -> rlimit {
    let mut limit = rlimit {
        rlim_cur: 0,
        rlim_max: 0,
    };
    // SAFETY: `limit` is valid for the write. nix names resources, and cannot count through them.
    unsafe { libc::prlimit(0, resource as _, ptr::null(), &mut limit) };
    limit
}

/// What a child of the keeper has to change.
pub(crate) struct Changes {
    umask: Mode,
    limits: Vec<(usize, rlimit)>,
}

impl Changes {
    /// Each soft limit goes as far as this node's hard limit allows.
    pub fn to(wanted: &Limits) -> Self {
        static OWN: LazyLock<[rlimit; RESOURCES]> = LazyLock::new(|| array::from_fn(get));
        let limits = (OWN.into_iter().enumerate()).zip(&wanted.soft).filter_map(
            |((resource, own), &soft)| {
                let rlim_cur = soft.min(own.rlim_max);
                (rlim_cur != own.rlim_cur).then_some((resource, rlimit { rlim_cur, ..own }))
            },
        );
        Self {
            umask: Mode::from_bits_truncate(wanted.umask),
            limits: limits.collect(),
        }
    }

    /// It only makes system calls.
    pub fn apply(&self) -> Result<(), Errno> {
        umask(self.umask);
        for (resource, limit) in &self.limits {
            // SAFETY: the kernel only reads the limit.
            Errno::result(unsafe { libc::setrlimit(*resource as _, limit) })?;
        }
        Ok(())
    }
}
