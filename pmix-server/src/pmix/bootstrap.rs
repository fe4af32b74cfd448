//! Groups whose members do not know each other: some leaders, and those that they add.
//!
//! Each leader publishes whom it brings, under the first free key of the group. Every member looks
//! all of them up, and then enters an ordinary construction.

use super::{Caller, Code, Continuation, Outcome, RequestError};
use crate::wire::{Info, Infos, Kind, Name, Writer};
use crate::{Answer, Call, Persistence, Range, Server, Status, Value, limits};

pub const LEADERS: &str = "pmix.grp.btstrp";
pub const ADDED: &str = "pmix.grp.add";

pub struct Bootstrap {
    group: String,
    directives: Infos,
    /// An added member learns it from the first leader.
    leaders: usize,
    /// The key that a leader has published.
    own_key: Option<String>,
    step: Step,
}

enum Step {
    /// Of this value, as the leader with this index.
    Publish(Value, usize),
    Lookup,
    /// A namespace among these members is being asked for.
    Resolve(Vec<Name>),
}

/// No client can publish a key that begins so.
fn key(group: &str, leader: usize) -> String {
    format!("pmix.grp.{group}.{leader}")
}

impl Server {
    /// An added member gives no names.
    pub(super) fn bootstrap_group(
        &mut self,
        caller: Caller,
        group: String,
        mut names: Vec<Name>,
        mut directives: Infos,
    ) -> Outcome {
        // Afterwards the members read each other's data without waiting for it.
        directives
            .0
            .insert(0, Info::new("pmix.collect", Value::yes()));
        let leaders = match directives.number(LEADERS) {
            Some(leaders @ 1..=limits::LIST_ITEMS) => leaders,
            Some(_) => return Err(Code::BAD_PARAMETER.into()),
            // Leaders that list each other need not all know whom one of them adds.
            None if names
                .iter()
                .any(|name| *name != self.name_of(caller.proc.into())) =>
            {
                return Err(Code::NOT_SUPPORTED.into());
            }
            None => 1,
        };
        let step = if names.is_empty() {
            Step::Lookup
        } else {
            names.extend(
                directives
                    .get(ADDED)
                    .and_then(Value::as_names)
                    .unwrap_or_default(),
            );
            let brought = [
                Info::new(LEADERS, Value::number(Kind::SIZE, leaders as u64)),
                Info::new(ADDED, Value::array(Kind::PROC, &names, Writer::name)),
            ];
            Step::Publish(Value::infos(&brought), 0)
        };
        self.ask_for_members(
            caller,
            Bootstrap {
                group,
                directives,
                leaders,
                own_key: None,
                step,
            },
        );
        Ok(())
    }

    fn ask_for_members(&mut self, caller: Caller, state: Bootstrap) {
        let range = Range::Run;
        let call = match &state.step {
            Step::Publish(brought, index) => Call::Publish {
                entries: vec![(key(&state.group, *index), brought.clone())],
                range,
                persistence: Persistence::Process,
            },
            _ => Call::Lookup {
                keys: (0..state.leaders)
                    .map(|index| key(&state.group, index))
                    .collect(),
                range,
                wait_for: state.leaders as u32,
            },
        };
        // A publication that timed out might still have been made.
        let timeout = state
            .directives
            .timeout()
            .filter(|_| matches!(state.step, Step::Lookup));
        self.call(
            caller,
            call,
            timeout,
            Continuation::Bootstrap(Box::new(state)),
        );
    }

    pub(super) fn resume_bootstrap(
        &mut self,
        caller: Caller,
        mut state: Bootstrap,
        answer: Answer,
    ) {
        match (std::mem::replace(&mut state.step, Step::Lookup), answer) {
            (Step::Publish(brought, index), Answer::Failed(Status::DuplicateKey))
                if index + 1 < state.leaders =>
            {
                state.step = Step::Publish(brought, index + 1);
            }
            (Step::Publish(_, index), Answer::Done) => {
                state.own_key = Some(key(&state.group, index))
            }
            (Step::Lookup, Answer::Found(found)) => {
                let brought = found
                    .iter()
                    .filter_map(|(.., value)| value.as_infos().map(Infos));
                let brought: Vec<_> = brought.collect();
                let stated = brought.iter().filter_map(|it| it.number(LEADERS)).max();
                match stated.filter(|&stated| stated > state.leaders) {
                    Some(leaders) => state.leaders = leaders,
                    None => {
                        let names = brought.iter().filter_map(|it| it.get(ADDED)?.as_names());
                        return self.resolve_members(caller, state, names.flatten().collect());
                    }
                }
            }
            (Step::Resolve(names), Answer::Job(layout)) => {
                self.learn_job(layout);
                return self.resolve_members(caller, state, names);
            }
            (_, answer) => {
                self.withdraw_leader(caller, state.own_key);
                let code = match answer {
                    Answer::Failed(status) => status.into(),
                    _ => Code::ERROR,
                };
                return self.reply_status(caller, code);
            }
        }
        self.ask_for_members(caller, state);
    }

    fn resolve_members(&mut self, caller: Caller, mut state: Bootstrap, names: Vec<Name>) {
        let entered = self.members(caller, &names).and_then(|members| {
            let sorted = members.iter().map(|&member| self.name_of(member)).collect();
            let (group, key) = (state.group.clone(), state.own_key.clone());
            self.enter_group(caller, group, sorted, &state.directives, key)
        });
        match entered {
            Ok(()) => {}
            Err(RequestError::UnknownNamespace(namespace)) => {
                state.step = Step::Resolve(names);
                let next = Continuation::Bootstrap(Box::new(state));
                self.call(caller, Call::JobInfo { namespace }, None, next);
            }
            Err(RequestError::Fail(code) | RequestError::Refuse(code, _)) => {
                self.withdraw_leader(caller, state.own_key);
                self.reply_status(caller, code);
            }
        }
    }

    /// So that the group's name can be used again.
    pub(super) fn withdraw_leader(&mut self, caller: Caller, key: Option<String>) {
        if let Some(key) = key {
            let (keys, range) = (vec![key], Range::Run);
            self.call(
                caller,
                Call::Unpublish { keys, range },
                None,
                Continuation::Nothing,
            );
        }
    }
}
