//! Decides which pods get a `nominatedNodeName`, and when it is cleared. It costs a write, so it is set only if
//! kube-scheduler needs it.

use rustc_hash::{FxHashMap, FxHashSet};

use super::{
    competitors::{list_preemptors, would_nomination_block_system_pod},
    holds::DesiredHolds,
    steps::{Step, Steps},
};
use crate::{
    model::{Name, NodeId, Pause, PodId},
    policy::{
        cache::PlannedPhase,
        fit::{ConstraintsId, Packing},
        pending::{PendingPods, get_binding_backoff_expiry},
        state::{PlanState, When},
    },
};

/// Returns the nominations to set on the gated pods of `holds`, and the stale ones to clear.
///
/// kube-scheduler counts a stale nomination against its node, so the steps on that node wait until it is gone.
pub fn plan_nominations(
    state: &PlanState<'_>,
    pending: &PendingPods<'_>,
    holds: &DesiredHolds,
    steps: &mut Steps<'_>,
) -> Vec<(PodId, Option<Name>)> {
    let mut desired: FxHashMap<PodId, Option<NodeId>> = FxHashMap::default();
    for (&node, hold) in holds {
        for pod in
            list_preemptors(state, hold).filter(|pod| state.pod(*pod).is_gated() && !state.pod(*pod).is_projected())
        {
            let would_block = would_nomination_block_system_pod(state, pending, steps, node, pod)
                || would_nomination_block_start(state, steps, node, pod);
            desired.insert(pod, (!would_block).then_some(node));
        }
    }
    let (mut changes, mut blocked_nodes, mut blocked_pods) = (Vec::new(), FxHashSet::default(), FxHashSet::default());
    for id in state.pod_index().list_pending() {
        let pod = state.pod(id);
        let current = pod.nominated_node.as_ref().and_then(|name| state.node_index().find(name));
        let node = match desired.get(&id) {
            Some(&node) => node,
            None if pod.nominated_node.is_some() && is_nomination_stale(state, pending, id, current) => None,
            None => continue,
        };
        if node.map_or(pod.nominated_node.is_none(), |node| current == Some(node)) {
            continue;
        }
        state.requeue_at(pod.assumed.nomination_backoff.until);
        changes.push((id, node.map(|node| state.node_name(node))));
        if pod.nominated_node.is_some() && !pod.assumed.nomination_backoff.has_failures() {
            blocked_nodes.extend(current);
            blocked_pods.insert(id);
        }
    }
    for step in &mut steps.all {
        step.is_observed &= !blocked_nodes.contains(&step.node) && !blocked_pods.contains(&step.pod);
    }
    changes.sort_by_key(|(pod, _)| &state.pod(*pod).key);
    changes
}

/// Whether a new nomination of `pod`, whose capacity is not free yet, would be counted against a pod that is about to be
/// bound on `node`. kube-scheduler would reject that pod and clear its nomination.
fn would_nomination_block_start(state: &PlanState<'_>, steps: &Steps<'_>, node: NodeId, pod: PodId) -> bool {
    let is_free =
        |is_own: bool| steps.list_on_node(node).any(|step| (step.pod == pod) == is_own && step.is_capacity_free);
    !state.may_be_nominated_to(pod, node) && !is_free(true) && is_free(false)
}

/// Whether pod `id` has a nomination for `node` that the controller set and the plan no longer supports.
fn is_nomination_stale(state: &PlanState<'_>, pending: &PendingPods<'_>, id: PodId, node: Option<NodeId>) -> bool {
    let pod = state.pod(id);
    let is_planned = state.phase(id) == PlannedPhase::Assumed && Some(state.node_of(id)) == node;
    // kube-scheduler never nominates a gated pod.
    if pod.is_gated() {
        return !is_planned;
    }
    if pending.get(id).is_none() {
        return false;
    }
    // kube-scheduler maintains the nomination of a pod for which it could preempt on the node.
    let has_lower_priority_pod =
        |node| state.list_pods_on(node).any(|other| state.pod(other).spec.priority < pod.spec.priority);
    let could_preempt = pod.spec.can_preempt && node.is_some_and(has_lower_priority_pod);
    get_binding_backoff_expiry(state, id).is_some()
        || (!could_preempt && (state.cluster().pause == Pause::All || (pod.unschedulable && !is_planned)))
}

/// Decides which pods are nominated as they are ungated.
pub struct NominationPolicy<'s, 'a> {
    state: &'s PlanState<'a>,
    pending: &'s PendingPods<'a>,
    step_count: usize,
    /// Each held node, with the highest priority that its nominations exclude. `None` if one is not observed yet.
    protected_priorities: Vec<(NodeId, Option<i32>)>,
    equivalent_step_counts: FxHashMap<ConstraintsId, usize>,
    /// Cache of the method of the same name.
    could_lose_capacity: FxHashMap<ConstraintsId, bool>,
}

impl<'s, 'a> NominationPolicy<'s, 'a> {
    pub fn new(
        state: &'s PlanState<'a>,
        pending: &'s PendingPods<'a>,
        holds: &DesiredHolds,
        steps: &Steps<'_>,
    ) -> Self {
        let mut equivalent_step_counts = FxHashMap::default();
        steps
            .all
            .iter()
            .for_each(|step| *equivalent_step_counts.entry(pending[step.pod].constraints.id).or_default() += 1);
        let protected_priorities = holds.iter().map(|(&node, hold)| {
            let get_priority = |pod| state.is_nominated_to(pod, node).then_some(state.pod(pod).spec.priority);
            (node, list_preemptors(state, hold).map(get_priority).min().flatten())
        });
        // A member that does not exist yet has no nomination to keep its capacity.
        let deferred = steps.all.iter().filter(|step| state.pod(step.pod).is_deferred_member());
        Self {
            state,
            pending,
            step_count: steps.all.len(),
            protected_priorities: protected_priorities.chain(deferred.map(|step| (step.node, None))).collect(),
            equivalent_step_counts,
            could_lose_capacity: FxHashMap::default(),
        }
    }

    pub fn needs_nomination(&mut self, step: &Step<'_>) -> bool {
        let pod = self.state.pod(step.pod);
        self.pending[step.pod].constraints.unsupported_constraint.is_none()
            && (step.hold.is_some()
                || self.state.pod_state(step.pod).is_guest
                || self.state.gang_of(step.pod).is_some()
                // On another node the pod could bind a volume that the plan has selected for another pod.
                || !self.pending[step.pod].constraints.volumes.unbound_claims.is_empty()
                || self.state.device_demand(step.pod).is_some_and(|demand| !demand.shared_claims.is_empty())
                || self.state.cluster().controller_state.has_failed_nodes(pod.owner_key())
                || self.is_packed(step)
                || self.could_take_held_capacity(step)
                || self.could_take_unlent_capacity(step)
                || self.could_lose_capacity(step))
    }

    fn is_packed(&self, step: &Step<'_>) -> bool {
        let constraints = &self.pending[step.pod].constraints;
        self.state.queue_of(step.pod).and_then(|key| Packing::new(self.state, constraints, key)).is_some()
    }

    fn could_take_held_capacity(&self, step: &Step<'_>) -> bool {
        let (priority, constraints) = (self.state.pod(step.pod).spec.priority, &self.pending[step.pod].constraints);
        // A nomination reserves no devices.
        let ignores_nominations = |protected| Some(priority) > protected || constraints.devices.is_some();
        self.protected_priorities
            .iter()
            .any(|&(node, protected)| ignores_nominations(protected) && constraints.feasible.schedulable.contains(node))
    }

    /// kube-scheduler prefers the emptiest node, which is often the one whose capacity `lendingDelay` withholds, or
    /// on which a lender's next pod exits between this plan and the binding.
    fn could_take_unlent_capacity(&self, step: &Step<'_>) -> bool {
        self.state.queue_of(step.pod).is_some_and(|key| {
            let mut resources = self.state.request(step.pod).nonzero_resources();
            resources.any(|resource| self.state.usage()[key].is_borrowing(resource))
                && self.pending.lending_delays().has_other_lender(key)
        })
    }

    /// Equivalent pods can swap nodes, but each start of another kind can make one node unusable for this pod.
    fn could_lose_capacity(&mut self, step: &Step<'_>) -> bool {
        let (state, constraints) = (self.state, &self.pending[step.pod].constraints);
        *self.could_lose_capacity.entry(constraints.id).or_insert_with(|| {
            let other_count = self.step_count - self.equivalent_step_counts[&constraints.id];
            let usable = constraints.list_schedulable_in(state, state.partitions().partition_of(step.node));
            other_count > 0
                && state
                    .capacities()
                    .list_fitting(constraints.request, When::Now, usable)
                    .nth(other_count - 1)
                    .is_none()
        })
    }
}
