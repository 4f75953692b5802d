//! Eviction notices, and the steps that must wait for a notice or for the quiet period.

use rustc_hash::FxHashMap;

use super::steps::Steps;
use crate::{
    model::{NodeId, PodId, Time},
    policy::{
        cache::PlannedPhase, decisions::PendingReason, pending::PendingPods, resources::ResourceVector,
        state::PlanState,
    },
};

/// Returns the notices to give or withdraw, and defers each step that has a victim whose notice has not expired.
pub fn plan_notices(
    state: &PlanState<'_>,
    pending: &PendingPods<'_>,
    steps: &mut Steps<'_>,
    is_quiet: bool,
) -> Vec<(PodId, Option<Time>)> {
    let (now, mut notices) = (state.now(), Vec::new());
    for step in &mut steps.all {
        step.is_deferred = is_quiet && !step.victims.is_empty() && !step.assignment.eviction_started;
        for &victim in &step.victims {
            let period = state.get_eviction_policy(victim).notice_period.0;
            if period.is_zero() {
                continue;
            }
            // A notice that expires later than a new one would is replaced, so a pod cannot extend its own.
            let latest = (now + period).rounded_up();
            let existing = state.pod(victim).evict_after.filter(|expiry| *expiry <= latest);
            if existing.is_none() && !is_quiet {
                notices.push((victim, Some(latest)));
            }
            step.is_deferred |= existing.is_none_or(|expiry| expiry > now);
            state.requeue_at(existing.unwrap_or(latest));
        }
    }
    // A preemptor that only waits for the rate limit still needs its victims, so their notices stay.
    let has_recent_evictions =
        state.due_eviction_count() > 0 || state.cluster().controller_state.list_eviction_expiries(now).next().is_some();
    let is_rate_limited = has_recent_evictions
        && pending.iter().any(|pod| {
            matches!(pod.reason.as_deref(), Some(PendingReason::RateLimited { .. } | PendingReason::SearchDeferred))
        });
    if !is_quiet && !is_rate_limited {
        let unneeded = state
            .pod_index()
            .pods_with_notice()
            .iter()
            .copied()
            .filter(|pod| state.phase(*pod) != PlannedPhase::Evicted);
        notices.extend(unneeded.map(|pod| (pod, None)));
    }
    notices
}

/// Defers the rest of a deferred step's gang, and each step that needs the capacity of a deferred step's victims.
pub fn defer_dependent_steps(state: &PlanState<'_>, steps: &mut Steps<'_>) {
    let mut deferred_count = 0;
    loop {
        let groups = steps.find_groups(|step| step.is_deferred);
        if groups.len() == std::mem::replace(&mut deferred_count, groups.len()) {
            return;
        }
        // The free capacity of each affected node if the deferred steps did not happen.
        let mut free: FxHashMap<NodeId, ResourceVector> = FxHashMap::default();
        for step in steps.all.iter_mut().filter(|step| groups.contains(&step.group)) {
            step.is_deferred = true;
            for (pod, sign) in step.victims.iter().map(|victim| (*victim, -1)).chain([(step.pod, 1)]) {
                let node = state.node_of(pod);
                free.entry(node)
                    .or_insert_with(|| state.capacities()[node].free.clone())
                    .add_scaled(state.request(pod), sign);
            }
        }
        for step in steps.all.iter_mut().filter(|step| !step.is_capacity_free && !step.assignment.eviction_started) {
            let is_overcommitted =
                |free: &ResourceVector| state.request(step.pod).nonzero_resources().any(|resource| free[resource] < 0);
            step.is_deferred |= free.get(&step.node).is_some_and(is_overcommitted);
        }
    }
}
