//! Lends the idle capacity of non-exclusive partitions to pods of the default partition.

use crate::{
    model::{NodeId, PodId},
    policy::{
        cache::find_high_cost_cause,
        decisions::PendingReason,
        fit::{Availability, find_node},
        pending::{PendingPods, check_borrowing, find_ceiling_reason, run_without_capacity},
        quota::PartitionId,
        state::{Assignment, PlanState},
    },
};

/// Returns whether the pod was assigned as a guest.
pub fn schedule_guest(state: &mut PlanState<'_>, pending: &PendingPods<'_>, id: PodId) -> bool {
    let Some(node) = find_guest_node(state, pending, id) else { return false };
    pending[id].assign(state, node, Assignment::default());
    true
}

/// Other guests only use capacity, so a pod without a node now can gain one only through inter-pod constraints.
pub fn may_become_guest(state: &mut PlanState<'_>, pending: &PendingPods<'_>, id: PodId) -> bool {
    !pending[id].constraints.has_only_resource_constraints() || find_guest_node(state, pending, id).is_some()
}

/// A guest must be cheap to evict, since it is the first victim when the partition's own pods need the capacity.
fn find_guest_node(state: &mut PlanState<'_>, pending: &PendingPods<'_>, id: PodId) -> Option<NodeId> {
    let pod = &pending[id];
    let eligible = &pod.constraints.eligible_partitions;
    let policy = state.get_eviction_policy_in(pod.id, pod.key.with_partition(PartitionId::DEFAULT), true);
    let is_cheap_to_evict = find_high_cost_cause(state.pod(pod.id), state.now()).is_none()
        && state.gang_of(id).is_none()
        && pod.constraints.spec.resource_claims.is_empty()
        && !policy.is_non_preemptible();
    let lacks_only_capacity = pod.reason.as_deref().is_some_and(PendingReason::is_capacity_shortage);
    if !(pod.is_gated && eligible.contains(PartitionId::DEFAULT) && is_cheap_to_evict && lacks_only_capacity) {
        return None;
    }
    let partitions = state.partitions();
    partitions.ids().filter(|id| partitions[*id].is_non_exclusive && !eligible.contains(*id)).find_map(|partition| {
        let key = pod.key.with_partition(partition);
        let withheld = pending.find_withheld_capacity(state, id, key, pod.constraints.request);
        let (_, node) = run_without_capacity(state, &withheld, |state| {
            find_node(state, &pod.constraints, &partitions[partition].nodes, Availability::Now)
        })?;
        let is_allowed = !state.is_observe_mode(key)
            && find_ceiling_reason(state, pod.id, key).is_none()
            && check_borrowing(state, pod, key).is_ok();
        is_allowed.then_some(node)
    })
}
