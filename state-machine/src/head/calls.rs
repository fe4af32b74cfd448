//! Routes a rank's call to the part that answers it.

use pmix_server::{Answer, Call, Member, Status};

use super::Head;
use super::context::{Owner, Timer};
use super::jobs::SLOW_LOOKUP;
use super::name_server::Caller;
use super::samples::sampled_nodes;
use crate::tree::Requester;
use crate::{Fault, ProcId, Request, Signal};

impl Head {
    /// Each call is answered exactly once. `None` if a part has taken that on.
    pub(super) fn call(
        &mut self,
        requester: Requester,
        from: ProcId,
        call: Call,
    ) -> Option<Answer> {
        let (jobs, clients, cx) = (&mut self.jobs, &mut self.clients, &mut self.cx);
        let caller = Caller {
            proc: from,
            node: requester.node,
        };
        let is_tool = clients.is_tool(from.job);
        Some(match call {
            Call::Abort {
                code,
                message,
                targets,
            } => jobs.abort(
                from,
                is_tool,
                &targets,
                &Fault::Aborted { code, message },
                cx,
            ),
            Call::Signal { targets, signal } => {
                jobs.signal(from, is_tool, &targets, Signal(signal), cx)
            }
            Call::Log { channel, text, key } => {
                if let Some(job) = jobs.get_mut(from.job)
                    && job.is_new_message(key)
                {
                    clients.message(job, requester, from, channel, text, cx);
                    return None;
                }
                Answer::Done
            }
            Call::DirectModex(request) => {
                self.collectives
                    .direct_modex(requester, request, jobs, &self.daemons, cx)?
            }
            Call::JobInfo { namespace } => jobs.job_info(&namespace, requester.node),
            Call::Publish {
                entries,
                range,
                persistence,
            } => {
                let answer = self.names.publish(caller, entries, range, persistence);
                for (requester, answer) in self.names.take_satisfied() {
                    cx.answer(requester, answer);
                }
                answer
            }
            Call::Lookup {
                keys,
                range,
                wait_for,
            } => {
                cx.timers
                    .set(Timer::Lookup(requester), cx.now + SLOW_LOOKUP);
                self.names
                    .look_up(requester, caller, keys, range, wait_for)?
            }
            Call::Unpublish { keys, range } => self.names.unpublish(from, &keys, range),
            Call::Notify { event, jobs: ids } => {
                let members: Vec<_> = ids.into_iter().map(Member::all_of).collect();
                let nodes = (!members.is_empty()).then(|| jobs.live_nodes(&members));
                self.daemons.deliver_event(event, requester.node, nodes, cx)
            }
            Call::PullOutput(ids) => clients.pull_output(from.job, ids),
            Call::PushInput {
                targets,
                bytes,
                is_last,
            } => jobs.push_input((requester, from), is_tool, &targets, (bytes, is_last), cx)?,
            Call::Sample(resource, wanted) => {
                let (pool, daemons) = (&self.pool, &self.daemons);
                match sampled_nodes(requester, (&resource, wanted), jobs, pool, daemons) {
                    Ok(nodes) => self.samplings.open(requester, resource, nodes, cx),
                    Err(refusal) => return Some(refusal),
                }
                return None;
            }
            Call::Hosts => Answer::Hosts(self.pool.slots()),
            Call::Shutdown => {
                cx.answer(requester, Answer::Done);
                clients.request(Owner::External(from.job), Request::Shutdown, jobs, cx);
                return None;
            }
            Call::ReleaseLaunch => clients.release_launch(cx),
            Call::ProcessTable { procs_of } => {
                jobs.process_table(procs_of, |id| !clients.is_tool(id))
            }
            // Nodes handle these themselves, or report them in another form.
            Call::Cleanup(_)
            | Call::Devices { .. }
            | Call::Sleep
            | Call::Enter { .. }
            | Call::Spawn(_) => Answer::Failed(Status::NotSupported),
        })
    }
}
