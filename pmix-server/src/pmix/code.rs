//! The numbers of PMIx statuses and events.

use serde::{Deserialize, Serialize};

use crate::Status;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Code(pub i32);

impl Code {
    pub const SUCCESS: Self = Self(0);
    pub const ERROR: Self = Self(-1);
    pub const DEBUGGER_RELEASE: Self = Self(-3);
    pub const PROC_ABORTED: Self = Self(-7);
    pub const UNPACK_FAILURE: Self = Self(-20);
    pub const BAD_PARAMETER: Self = Self(-27);
    pub const OUT_OF_RESOURCE: Self = Self(-29);
    pub const NOT_FOUND: Self = Self(-46);
    pub const NOT_SUPPORTED: Self = Self(-47);
    pub const PARTIAL_SUCCESS: Self = Self(-52);
    pub const PROCESS_SET_DEFINED: Self = Self(-55);
    pub const READY_FOR_DEBUGGER: Self = Self(-58);
    pub const JOB_ENDED: Self = Self(-145);
    pub const GROUP_COMPLETE: Self = Self(-166);
    pub const INPUT_COMPLETE: Self = Self(-173);
    pub const LAUNCH_COMPLETE: Self = Self(-174);
    pub const PROC_ENDED_UNFINALIZED: Self = Self(-200);
    pub const PROC_SIGNALED: Self = Self(-402);
    /// Stands for the handlers that take every event.
    pub const ANY_EVENT: Self = Self(i32::MIN);
}

impl From<Status> for Code {
    fn from(status: Status) -> Self {
        match status {
            Status::BadParameter => Self::BAD_PARAMETER,
            Status::DuplicateKey => Self(-53),
            Status::FailedToMap => Self(-179),
            Status::FailedToStart => Self(-181),
            Status::MemberGone => Self::PROC_ENDED_UNFINALIZED,
            Status::NoPermission => Self(-23),
            Status::NotFound => Self::NOT_FOUND,
            Status::NotSupported => Self::NOT_SUPPORTED,
            Status::OutOfResource => Self::OUT_OF_RESOURCE,
            Status::Timeout => Self(-24),
        }
    }
}
