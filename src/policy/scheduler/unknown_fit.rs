//! The conditions for ungating a pod that has an unsupported constraint, and so may be bound to any node or to none.

use rustc_hash::FxHashMap;

use crate::{
    model::{NodeId, NodeSet, PodId},
    policy::{
        cache::PlannedPhase,
        decisions::PendingReason,
        fit::{Availability, PodConstraints, find_node, list_reachable_partitions},
        pending::{PendingPod, check_limits},
        preemption::list_protections,
        state::{PlanState, When},
    },
};

#[derive(Default)]
pub struct UnknownFitChecker {
    /// By priority: the nodes that run a protected pod of a lower priority.
    protected_nodes: FxHashMap<i32, NodeSet>,
}

impl UnknownFitChecker {
    /// Fails if kube-scheduler could bind the pod above a limit, or preempt a protected pod for it.
    ///
    /// The pod stays gated in both cases. Node affinity could prevent them too, but cannot be removed after ungating,
    /// and the excluded nodes may be the only ones on which the pod fits.
    pub fn check_ungate(&mut self, state: &mut PlanState<'_>, pod: &PendingPod<'_>) -> Result<(), PendingReason> {
        let constraints = &*pod.constraints;
        let Some(constraint) = constraints.unsupported_constraint.filter(|_| pod.is_gated) else { return Ok(()) };
        let mut reachable_nodes = state.node_index().build_set([]);
        for partition in list_reachable_partitions(state, constraints, pod.key.queue) {
            let nodes = constraints.list_schedulable_in(state, partition);
            if find_node(state, constraints, &nodes, Availability::Now).is_some() {
                check_limits(state, pod, pod.key.with_partition(partition))?;
            }
            reachable_nodes.union_with(&nodes);
        }
        if !constraints.spec.can_preempt {
            return Ok(());
        }
        let priority = constraints.spec.priority;
        let protected = self.protected_nodes.entry(priority).or_insert_with(|| list_protected_nodes(state, priority));
        match protected.intersection(&reachable_nodes).find(|node| could_preempt_on(state, constraints, *node)) {
            Some(node) => Err(PendingReason::SchedulerPreemption { constraint, node: state.node_name(node) }),
            None => Ok(()),
        }
    }
}

fn list_lower_priority_pods(state: &PlanState<'_>, node: NodeId, priority: i32) -> Vec<PodId> {
    state.list_pods_on(node).filter(|pod| state.pod(*pod).spec.priority < priority).collect()
}

/// Leaves `state` unchanged.
fn list_protected_nodes(state: &mut PlanState<'_>, priority: i32) -> NodeSet {
    let mut nodes = state.node_index().build_set([]);
    for node in state.node_index().list_all().into_ids() {
        let savepoint = state.savepoint();
        for pod in list_lower_priority_pods(state, node, priority) {
            if is_protected(state, pod) {
                nodes.insert(node);
                break;
            } else if state.phase(pod) == PlannedPhase::Running {
                // kube-scheduler may take several pods from one node, so each one is debited from its budget.
                state.remove_pod(pod);
            }
        }
        state.rollback_to(savepoint);
    }
    nodes
}

/// A pod of negative priority is meant to be preempted, unless its queue has `disablePreemption`.
fn is_protected(state: &PlanState<'_>, id: PodId) -> bool {
    let (pod, policy) = (state.traits(id), state.get_eviction_policy(id));
    matches!(state.phase(id), PlannedPhase::Running | PlannedPhase::Assumed)
        && (pod.priority >= 0 || policy.disable_preemption)
        && list_protections(pod, policy, || state.find_blocking_budget(id), state.now()).next().is_some()
}

/// Whether the pod may fail a filter on `node` that the removal of lower-priority pods would make it pass.
fn could_preempt_on(state: &PlanState<'_>, constraints: &PodConstraints<'_>, node: NodeId) -> bool {
    let (spec, victims) = (constraints.spec, list_lower_priority_pods(state, node, constraints.spec.priority));
    let mut freeable = state.capacities()[node].free.clone();
    for victim in victims.iter().filter(|victim| state.phase(**victim).occupies_node()) {
        freeable += state.request(*victim);
    }
    let may_conflict_on_volume = |victim: &PodId| {
        let other = &state.pod(*victim).spec;
        (spec.has_inline_disk && other.has_inline_disk)
            || spec.volume_claims.iter().any(|claim| other.volume_claims.contains(claim))
    };
    let fits_now = constraints.fits(state, node) && constraints.has_capacity(state, node, When::Now);
    freeable.can_fit(constraints.request) && (!fits_now || victims.iter().any(may_conflict_on_volume))
}
