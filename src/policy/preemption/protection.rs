//! What exempts a pod from eviction, however much its queue has borrowed. The planner and `why` share these rules.

use super::{
    ordering::is_high_cost,
    request::{PreemptionRequest, list_eviction_group},
};
use crate::{
    api::hold::StartReason,
    model::{DisruptionBudget, PodId, Time},
    policy::{
        cache::{EvictionPolicy, EvictionTraits, PlannedPhase},
        decisions::{PreemptionBlocker, PreemptionReason},
        quota::QueueKey,
        state::{PlanState, VictimRecord},
    },
};

/// A reason why no preemptor may evict a running pod now.
pub enum Protection<'a> {
    DisablePreemption,
    ObserveMode,
    Orphaned,
    InvalidSchedule,
    MinRuntime { until: Time },
    DisruptionBudget(&'a DisruptionBudget),
}

/// Every protection of `pod`, the most lasting first. `find_budget` is called only if the iterator gets that far.
pub fn list_protections<'a>(
    pod: &EvictionTraits,
    policy: EvictionPolicy,
    find_budget: impl FnOnce() -> Option<&'a DisruptionBudget>,
    now: Time,
) -> impl Iterator<Item = Protection<'a>> {
    let until = pod.started_at + policy.min_runtime.0;
    let by_settings = [
        policy.disable_preemption.then_some(Protection::DisablePreemption),
        policy.is_observe_mode.then_some(Protection::ObserveMode),
        policy.is_orphaned.then_some(Protection::Orphaned),
        policy.has_invalid_schedule.then_some(Protection::InvalidSchedule),
        (!policy.min_runtime.0.is_zero() && until > now).then_some(Protection::MinRuntime { until }),
    ];
    let by_budget = std::iter::once_with(move || find_budget().map(Protection::DisruptionBudget));
    by_settings.into_iter().chain(by_budget).flatten()
}

/// Why one request may not take one pod.
pub enum Exemption {
    /// The reason is internal to the cycle and of no use to an operator.
    Unreported,
    /// `until` is set if time alone ends the exemption.
    Reported { blocker: PreemptionBlocker, until: Option<Time> },
}

/// `None` if `request` may evict or withdraw pod `id`, provided that the sharing rules allow it.
pub fn find_exemption(state: &PlanState<'_>, request: &PreemptionRequest<'_>, id: PodId) -> Option<Exemption> {
    let (pod, Some(key)) = (state.traits(id), state.queue_of(id)) else { return Some(Exemption::Unreported) };
    if state.is_same_gang(request.pod, id)
        || state.topology().is_pinned(id, state.node_of(id), state.phase(id) != PlannedPhase::Assumed)
    {
        return Some(Exemption::Unreported);
    }
    if state.phase(id) == PlannedPhase::Assumed {
        return (!can_withdraw(state, request, id, key)).then_some(Exemption::Unreported);
    }
    let is_allowed = |allowed: &Vec<PodId>| list_eviction_group(state, id).any(|member| allowed.contains(&member));
    if state.phase(id) != PlannedPhase::Running
        || (request.excludes_high_cost && is_high_cost(state, id))
        || !request.allowed_victims.as_ref().is_none_or(is_allowed)
    {
        return Some(Exemption::Unreported);
    }

    let (blocker, until) = match find_protection_blocker(state, id) {
        Some(found) => found,
        None if pod.write_backoff_until > state.now() => {
            (PreemptionBlocker::WriteRefused, Some(pod.write_backoff_until))
        }
        None if could_cause_loop(request, pod) && !predates_schedule_change(state, request, pod, key) => {
            (PreemptionBlocker::LoopPrevention, None)
        }
        None if would_be_preempted_by(state, request, pod) => (PreemptionBlocker::NegativePriority, None),
        None => return None,
    };
    Some(Exemption::Reported { blocker, until })
}

/// What exempts the running pod `id` from every request, and the time at which that ends, if it does.
pub fn find_protection_blocker(state: &PlanState<'_>, id: PodId) -> Option<(PreemptionBlocker, Option<Time>)> {
    let policy = state.get_eviction_policy(id);
    Some(match list_protections(state.traits(id), policy, || state.find_blocking_budget(id), state.now()).next()? {
        Protection::DisablePreemption
        | Protection::ObserveMode
        | Protection::Orphaned
        | Protection::InvalidSchedule => {
            (PreemptionBlocker::Protected { queue: state.queue_name(state.queue_of(id)?.queue) }, None)
        }
        Protection::MinRuntime { until } => (PreemptionBlocker::MinRuntime, Some(until)),
        Protection::DisruptionBudget(budget) => (PreemptionBlocker::DisruptionBudget(budget.key.clone()), None),
    })
}

/// A replacement must not evict a pod that started by preempting, or two queues could evict each other for ever. The
/// exception is a replacement within its guarantee against a pod that was not within its own, which cannot repeat.
fn could_cause_loop(request: &PreemptionRequest<'_>, victim: &EvictionTraits) -> bool {
    let has_stronger_right = request.is_guaranteed && victim.start_reason != StartReason::GuaranteedClaim;
    victim.start_reason != StartReason::Fits
        && request.is_replacement
        && !has_stronger_right
        && request.reason != PreemptionReason::InProgress
}

/// Whether `victim`, which runs in `key`, may have preempted under guarantees that a schedule has changed since. Evicting
/// it cannot repeat, because its replacement is younger than the change.
fn predates_schedule_change(
    state: &PlanState<'_>,
    request: &PreemptionRequest<'_>,
    victim: &EvictionTraits,
    key: QueueKey,
) -> bool {
    [key, request.key].iter().any(|key| state.config().rescheduled_at[key.queue] > Some(victim.created_at))
}

/// Whether kube-scheduler would preempt the preemptor for the replacement of `victim`, which would repeat for ever.
fn would_be_preempted_by(state: &PlanState<'_>, request: &PreemptionRequest<'_>, victim: &EvictionTraits) -> bool {
    request.constraints.spec.priority < victim.priority.min(0)
        && victim.can_preempt
        && !state.settings(request.key).disable_preemption
}

/// Whether the assignment of `start`, made earlier in this cycle in `key`, may be withdrawn.
fn can_withdraw(state: &PlanState<'_>, request: &PreemptionRequest<'_>, start: PodId, key: QueueKey) -> bool {
    let justifies_victims = |queue| {
        let key = key.with_queue(queue);
        state.usage()[key].victim_count > 0
            && (request.keeps_starts_beside_victims || victims_depend_on_start(state, start, key))
    };
    let mut queues = state.tree().path_below_common_ancestor(key.queue, request.key.queue).chain([key.queue]);
    !(state.assignment(start).is_final
        || (state.gang_of(start).is_some() && !state.pod(start).is_deferred_member())
        || state.is_observe_mode(key)
        || queues.any(justifies_victims))
}

/// Whether queue `key` has victims of other queues' preemptors only because `start` put it above its guarantee.
/// Withdrawing that start would leave those evictions without a justification.
fn victims_depend_on_start(state: &PlanState<'_>, start: PodId, key: QueueKey) -> bool {
    let usage = &state.usage()[key];
    let is_in_subtree = |pod| {
        state
            .queue_of(pod)
            .is_some_and(|own| own.partition == key.partition && state.tree().is_within(own.queue, key.queue))
    };
    let victims = state.list_victims().filter(|(victim, _)| is_in_subtree(*victim));
    // The victims of the set under trial have no record yet, so their justification is unknown.
    if (victims.clone().count() as i64) < usage.victim_count {
        return true;
    }
    let mut external = victims.filter(|(_, record)| !is_in_subtree(record.preemptor)).peekable();
    let borrows_without_start = |(victim, record): (PodId, &VictimRecord)| {
        state.resources().find(&record.cause.requested.resource).is_some_and(|r| {
            let without_start = usage.confirmed_usage(r).saturating_sub(state.request(start)[r]);
            without_start.saturating_add(state.request(victim)[r]) > usage.quota.guarantee[r]
        })
    };
    external.peek().is_some() && !external.any(borrows_without_start)
}
