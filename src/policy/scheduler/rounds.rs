//! Takes pods from the scheduling queue until none can be placed, and retries those that a later change could help.

use std::rc::Rc;

use super::{
    cycle::Cycle,
    gang::{schedule_gang, schedule_surplus_member},
    guest::{may_become_guest, schedule_guest},
    pod::{DeadlockPolicy, schedule_pod},
    work_limit::SearchPermit,
};
use crate::{
    model::PodId,
    policy::{
        cache::PlannedPhase,
        decisions::PendingReason,
        pending::{SchedulingQueue, has_topology},
    },
};

/// The search budget that retrying one batch costs.
const RETRY_SEARCH_COST: usize = 8;

#[derive(Clone, Copy)]
enum Round {
    EligiblePartitions(DeadlockPolicy),
    Guests,
}

enum Attempt {
    Scheduled,
    Failed(PendingReason),
    /// The pod keeps the reason from an earlier round.
    Skipped,
}

pub fn run_rounds(cycle: &mut Cycle<'_, '_>, may_deadlock: bool) {
    let mut queue = SchedulingQueue::new(cycle.state, cycle.pending);
    let ordinary = Round::EligiblePartitions(DeadlockPolicy::Wait);
    let mut has_stale_failures = run_round(cycle, &mut queue, ordinary);
    while has_stale_failures && !cycle.preemption.is_budget_exhausted() {
        cycle.preemption.spend_budget(queue.requeue_stale(cycle.state) * RETRY_SEARCH_COST);
        has_stale_failures = run_round(cycle, &mut queue, ordinary);
    }
    if has_stale_failures {
        // An approximate search can fail on cached results, so all pods get one more round. The next cycle does the rest.
        cycle.preemption.clear_caches();
        queue.requeue_all(cycle.state);
        run_round(cycle, &mut queue, ordinary);
    }
    if may_deadlock {
        // This round comes late, so that a gang that can complete itself without it has done so.
        queue.requeue_all(cycle.state);
        run_round(cycle, &mut queue, Round::EligiblePartitions(DeadlockPolicy::EvictYoungerGang));
    }
    let partitions = cycle.state.partitions();
    if partitions.ids().any(|partition| partitions[partition].is_non_exclusive) {
        queue.requeue_matching(cycle.state, |state, pod| may_become_guest(state, cycle.pending, pod));
        run_round(cycle, &mut queue, Round::Guests);
    }
}

/// Tries pods until every remaining one has failed. Returns whether a pod was placed after another had failed.
fn run_round(cycle: &mut Cycle<'_, '_>, queue: &mut SchedulingQueue, round: Round) -> bool {
    let mut has_stale_failures = false;
    while let Some((batch, pod)) = queue.peek() {
        let (savepoint, is_gang) = (cycle.state.savepoint(), cycle.state.needs_gang_placement(pod));
        let reason = match attempt_pod(cycle, pod, round) {
            Attempt::Failed(reason) => Some(Rc::new(reason)),
            Attempt::Skipped => None,
            Attempt::Scheduled => {
                let changes = cycle.state.list_changes_since(savepoint);
                let surplus_members = queue.pop(cycle.state, batch, is_gang);
                for &(changed, previous) in &changes {
                    for app in [previous.app, cycle.state.app_of(changed)].into_iter().flatten() {
                        queue.update_keys(cycle.state, app);
                    }
                }
                for requeued in
                    cycle.pending.record_withdrawals(cycle.state, &changes).into_iter().chain(surplus_members)
                {
                    queue.push(cycle.state, requeued);
                }
                let may_help_others = changes.iter().any(|(_, previous)| previous.phase.occupies_node())
                    || !cycle.pending[pod].constraints.has_only_resource_constraints()
                    || cycle.state.topology().is_counted(pod);
                if may_help_others && !cycle.preemption.is_budget_exhausted() {
                    cycle.preemption.spend_budget(queue.requeue_all(cycle.state) * RETRY_SEARCH_COST);
                }
                // Any start can put its queue above its guarantee, and so give a failed preemptor a candidate.
                has_stale_failures |= queue.has_unschedulable();
                continue;
            }
        };
        cycle.state.rollback_to(savepoint);
        for pod in queue.mark_unschedulable(cycle.state, batch).filter(|_| reason.is_some()) {
            cycle.pending.set_reason(pod, reason.clone());
        }
    }
    has_stale_failures
}

/// After a failure, the caller rolls back whatever has changed.
fn attempt_pod(cycle: &mut Cycle<'_, '_>, pod: PodId, round: Round) -> Attempt {
    let result = match round {
        Round::Guests if schedule_guest(cycle.state, cycle.pending, pod) => Ok(()),
        Round::Guests => return Attempt::Skipped,
        // The pod was placed with its gang, from another batch.
        _ if cycle.state.phase(pod) == PlannedPhase::Assumed => Ok(()),
        Round::EligiblePartitions(policy) => schedule_within_work_limit(cycle, pod, policy),
    };
    result.map_or_else(Attempt::Failed, |()| Attempt::Scheduled)
}

fn schedule_within_work_limit(
    cycle: &mut Cycle<'_, '_>,
    pod: PodId,
    policy: DeadlockPolicy,
) -> Result<(), PendingReason> {
    let (key, spent_before) = (cycle.pending[pod].key, cycle.preemption.get_spent_budget());
    let permit = cycle.work_limit.get_permit(cycle.state, pod, key);
    cycle.is_search_deferred = permit == SearchPermit::Denied;
    let result = schedule_after_leader(cycle, pod, policy);
    cycle.is_search_deferred = false;
    // A denied permit does not prevent this work, so counting it would only use up the other leaves' shares.
    let lending_work = cycle.pending.lending_delays().take_work();
    if permit != SearchPermit::Denied {
        cycle.preemption.spend_budget(lending_work);
    }
    let work = cycle.preemption.get_spent_budget() - spent_before;
    cycle.work_limit.record_work(key, work);
    result.map_err(
        |reason| if permit == SearchPermit::Sampled && work > 0 { PendingReason::SearchDeferred } else { reason },
    )
}

/// A gated worker is scheduled only after its leader, or in one gang with it.
fn schedule_after_leader(cycle: &mut Cycle<'_, '_>, pod: PodId, policy: DeadlockPolicy) -> Result<(), PendingReason> {
    let (state, is_gang) = (&*cycle.state, cycle.state.needs_gang_placement(pod));
    let leader = (cycle.pending.leaders().find_leader(state, pod))
        .filter(|leader| cycle.pending[pod].is_gated && !(is_gang && state.is_same_gang(pod, *leader)));
    if let Some(leader) = leader.filter(|leader| state.phase(*leader) != PlannedPhase::Assumed) {
        return Err(PendingReason::LeaderPending { leader: state.pod(leader).name().into() });
    }
    if is_gang {
        schedule_gang(cycle, pod, policy)?;
    } else if has_topology(state, pod) {
        schedule_surplus_member(cycle, pod, policy)?;
    } else {
        schedule_pod(cycle, pod, policy)?;
    }
    // Withdrawing the leader's assignment would waste the worker's evictions.
    if let Some(leader) = leader.filter(|_| cycle.state.assignment(pod).is_final) {
        cycle.state.finalize_assignment(leader);
    }
    Ok(())
}
