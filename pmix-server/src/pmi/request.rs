//! What PMI-1 and PMI-2 clients ask and are told, apart from how either version spells it.

use bytes::Bytes;

use crate::{Rank, Spawn, Status};

pub enum Request {
    /// A line of PMI-1 in both versions.
    Init(Option<Version>),
    Finalize,
    /// The rank's place in its job, of which each version's replies show a part.
    Describe,
    Put {
        key: Bytes,
        value: Bytes,
    },
    Get {
        namespace: Option<String>,
        key: Bytes,
    },
    PutNodeAttribute {
        key: Bytes,
        value: Bytes,
    },
    GetNodeAttribute {
        key: Bytes,
        wait: bool,
    },
    GetJobAttribute(Bytes),
    Barrier(Group, Option<i32>),
    /// Slurm's `PMIX_Ring`: each rank learns this value of the ranks before and after it.
    Ring(Bytes),
    Abort {
        code: i32,
        message: String,
        whole_job: bool,
    },
    Publish {
        service: String,
        port: Bytes,
    },
    Unpublish(String),
    Lookup(String),
    Spawn(Box<Spawn>),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Version {
    V1_1,
    V1_2,
    V2_0,
}

/// Who takes part in a barrier.
pub enum Group {
    Job,
    Node,
    Ranks(Vec<Rank>),
}

pub enum Response {
    Done,
    Initialized(Version),
    Description(Description),
    Value(Bytes),
    /// The key has no value, which PMI-2 does not count as an error.
    Absent,
    BarrierDone(Option<i32>),
    Ring {
        position: Rank,
        left: Bytes,
        right: Bytes,
    },
    Port(Bytes),
    /// The new job's namespace.
    Spawned(String),
}

pub struct Description {
    pub namespace: String,
    pub rank: Rank,
    pub size: u32,
    pub app: usize,
    pub universe: i64,
    /// The namespace of the job that spawned this one through PMI.
    pub spawner: Option<Bytes>,
}

#[derive(Clone, Copy)]
pub enum Failure {
    Malformed,
    NotSupported,
    TooLong,
    TooMuchData,
    NoSuchService,
    Call(Status),
}

impl Failure {
    /// Without spaces, which PMI-1 cannot carry.
    pub fn text(self) -> String {
        match self {
            Self::Malformed => "malformed_request".into(),
            Self::NotSupported => "not_supported".into(),
            Self::TooLong => "key_or_value_too_long".into(),
            Self::TooMuchData => "too_much_data".into(),
            Self::NoSuchService => "service_not_found".into(),
            Self::Call(status) => format!("{status:?}"),
        }
    }
}

pub type Outcome<T = Response> = Result<T, Failure>;
