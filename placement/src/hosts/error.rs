//! Why a host list, hostfile, rankfile or allocation cannot be read.

use super::ranges::MAX_NAME;
use crate::{MAX_HOSTS, MAX_RANKS, WordError};

const RANKFILE_EXAMPLE: &str = "a line looks like: rank 0=n1 slot=0-3";

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum HostError {
    #[error("bad host list: {0}")]
    List(#[from] SyntaxError),
    #[error("{file}, line {line}: {cause}")]
    File {
        file: String,
        line: usize,
        cause: SyntaxError,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum SyntaxError {
    #[error("{0:?} is not {1}")]
    Expected(String, &'static str),
    #[error(
        "{0:?} is not a {1} name: it may hold letters, digits, '.', '_' and '-', and starts with neither '-' nor '.'"
    )]
    Name(String, &'static str),
    #[error("{0:?} takes the list past the limit of {MAX_HOSTS} hosts")]
    TooManyHosts(String),
    #[error("a host name has {0} characters; the limit is {MAX_NAME}")]
    LongName(usize),
    #[error("{0:?} lacks a ']'")]
    OpenBracket(String),
    #[error("{0:?} in {1:?} is not a rising range like 01-16")]
    Range(String, String),
    #[error("{0} names no host")]
    NoHost(&'static str),
    #[error("{0} slots are more than max_slots={1}")]
    OverMaxSlots(u32, u32),
    #[error("only a named host can be excluded, not {0:?}")]
    Exclusion(String),
    #[error("the slots of {0} were already given on line {1}")]
    RepeatedSlots(String, usize),
    #[error("{0} was already given with another login or port")]
    RepeatedLogin(String),
    #[error("{0} is given twice")]
    RepeatedKey(String),
    #[error("{0:?} follows the host, but is not a setting like slots=4")]
    NoSetting(String),
    #[error("bad binding: {0}")]
    Binding(#[from] WordError),
    #[error("{0} has no number of slots")]
    NoSlots(String),
    #[error("cannot read {0:?}; {RANKFILE_EXAMPLE}")]
    RankLine(String),
    #[error("the file places no rank; {RANKFILE_EXAMPLE}")]
    NoRank,
    #[error("rank {0} already has a line")]
    RepeatedRank(u32),
    #[error("rank {0} is past the limit of {MAX_RANKS} ranks")]
    LargeRank(u32),
}
