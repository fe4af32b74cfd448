//! One rank's life, and whether its ending is a fault.

use crate::{Ending, Fault, JobOptions, OnFailure, Rank, RankState, Signal};

#[derive(Debug)]
pub struct Proc {
    pub rank: Rank,
    pub pid: Option<u32>,
    pub life: Life,
    pub registration: Registration,
    /// Its fault has been reported, or its end was ordered. How it exits says nothing more.
    pub settled: bool,
    pub open_streams: u8,
    /// Whether stdout and stderr have carried anything.
    pub wrote: [bool; 2],
    pub core: Option<Box<crate::CoreFile>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Life {
    Starting,
    Running,
    /// What that means is not decided yet.
    Exited(Ending),
    /// With no ending if it never started or was given up.
    Ended(Option<Ending>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Registration {
    Never,
    Initialized,
    Finalized,
}

impl Proc {
    pub fn new(rank: Rank) -> Self {
        Self {
            rank,
            pid: None,
            life: Life::Starting,
            registration: Registration::Never,
            settled: false,
            open_streams: 0,
            wrote: [false; 2],
            core: None,
        }
    }

    pub fn has_ended(&self) -> bool {
        matches!(self.life, Life::Ended(_))
    }

    pub fn state(&self) -> RankState {
        match (self.life, self.registration) {
            (Life::Starting | Life::Ended(None), _) => RankState::NotStarted,
            (Life::Exited(ending) | Life::Ended(Some(ending)), _) => RankState::Ended(ending),
            (Life::Running, Registration::Never) => RankState::Started,
            (Life::Running, Registration::Initialized) => RankState::Initialized,
            (Life::Running, Registration::Finalized) => RankState::Finalized,
        }
    }

    /// The fault, if any, in ending like this.
    pub fn fault(&self, ending: Ending, options: &JobOptions, stopping: bool) -> Option<Fault> {
        match ending {
            _ if self.settled => None,
            Ending::Signaled {
                signal: Signal::TERM | Signal::KILL,
                ..
            }
            | Ending::Exited(0)
                if stopping =>
            {
                None
            }
            Ending::Signaled {
                signal,
                core_dumped,
                out_of_memory,
            } => Some(Fault::Signaled {
                signal,
                core_dumped,
                out_of_memory,
            }),
            Ending::Exited(0) => {
                let left_early = self.registration == Registration::Initialized;
                (left_early && !options.allow_exit_without_finalize).then_some(Fault::NotFinalized)
            }
            Ending::Exited(_) if options.on_failure == OnFailure::IgnoreExitStatus => None,
            Ending::Exited(code) => Some(Fault::Exited(code)),
        }
    }
}
