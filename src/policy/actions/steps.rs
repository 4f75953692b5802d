//! The assumed managed pods, and how far the hand-over of each has progressed.

use std::collections::BTreeMap;

use rustc_hash::{FxHashMap, FxHashSet};
use typed_index_collections::TiVec;

use crate::{
    api::hold::StartReason,
    model::{Name, NodeId, PodId, define_id},
    policy::{
        cache::{GangKey, PlannedPhase},
        fit::{could_take_device, has_free_devices, is_awaiting_detachment},
        pending::PendingPods,
        state::{Assignment, PlanState, When},
    },
};

define_id!(StepId);

pub struct Step<'a> {
    pub pod: PodId,
    pub node: NodeId,
    pub assignment: Assignment<'a>,
    /// The steps of a gang's core proceed together, and are identified by the first. Any other step is its own group.
    pub group: StepId,
    pub victims: Vec<PodId>,
    /// Whether the pods that must leave the node for this one have exited.
    pub is_capacity_free: bool,
    /// Whether the step waits for an eviction notice or the quiet period, during which nothing is written for it.
    pub is_deferred: bool,
    /// The id of the hold that lists the pod.
    pub hold: Option<Name>,
    /// Whether the watches show the hold with the step's victims, an ungated pod's toleration, and no stale nomination.
    pub is_observed: bool,
}

impl Step<'_> {
    pub fn start_reason(&self) -> StartReason {
        match self
            .assignment
            .record
            .filter(|record| self.assignment.eviction_started && record.reason != StartReason::Fits)
        {
            Some(record) => record.reason,
            None if self.victims.is_empty() => StartReason::Fits,
            None if self.assignment.is_guaranteed => StartReason::GuaranteedClaim,
            None => StartReason::Claim,
        }
    }

    /// Whether the step belongs in its node's hold, if there is one.
    pub fn is_active(&self) -> bool {
        !self.is_deferred || self.assignment.record.is_some()
    }
}

pub struct Steps<'a> {
    /// In the order of assignment.
    pub all: TiVec<StepId, Step<'a>>,
    pub by_node: BTreeMap<NodeId, Vec<StepId>>,
}

impl<'a> Steps<'a> {
    pub fn new(state: &PlanState<'a>, pending: &PendingPods<'_>) -> Self {
        let mut victims_by_preemptor: FxHashMap<PodId, Vec<PodId>> = FxHashMap::default();
        for (victim, record) in state.list_victims() {
            debug_assert_eq!(
                state.phase(record.preemptor),
                PlannedPhase::Assumed,
                "the preemptor of a victim has no node"
            );
            victims_by_preemptor.entry(record.preemptor).or_default().push(victim);
        }
        let assumed = pending.iter().filter(|pod| state.phase(pod.id) == PlannedPhase::Assumed);
        let mut assumed = Vec::from_iter(assumed.map(|pod| (pod.id, state.assignment(pod.id))));
        assumed.sort_by_key(|(_, assignment)| assignment.sequence);

        let mut steps = Self { all: TiVec::new(), by_node: BTreeMap::new() };
        let mut gang_groups: FxHashMap<GangKey, StepId> = FxHashMap::default();
        for (pod, assignment) in assumed {
            let (id, node) = (steps.all.next_key(), state.node_of(pod));
            let gang = state.gang_key_of(pod).filter(|_| assignment.is_final);
            let group = gang.map_or(id, |gang| *gang_groups.entry(gang).or_insert(id));
            let mut victims = victims_by_preemptor.remove(&pod).unwrap_or_default();
            victims.sort_by_key(|victim| (state.node_of(*victim) != node, &state.pod(*victim).key));
            let (is_capacity_free, is_deferred, hold, is_observed) = Default::default();
            steps.all.push(Step {
                pod,
                node,
                assignment,
                group,
                victims,
                is_capacity_free,
                is_deferred,
                hold,
                is_observed,
            });
            steps.by_node.entry(node).or_default().push(id);
        }
        steps.mark_free_capacity(state, pending);
        steps.mark_unavailable_devices(state);
        steps
    }

    /// The capacity that is free already goes to the earliest steps on each node.
    fn mark_free_capacity(&mut self, state: &PlanState<'_>, pending: &PendingPods<'_>) {
        for (&node, ids) in &self.by_node {
            let mut capacity = state.capacities()[node].clone();
            ids.iter().for_each(|id| capacity.free += state.request(self.all[*id].pod));
            let is_nominated = |pod: &PodId| state.may_be_nominated_to(*pod, node);
            let mut later_nominees = Vec::from_iter(ids.iter().map(|id| self.all[*id].pod).filter(is_nominated));
            for &id in ids {
                let step = &mut self.all[id];
                let constraints = &pending[step.pod].constraints;
                later_nominees.retain(|pod| *pod != step.pod);
                let still_conflicts =
                    |other| state.phase(other).is_leaving_node() && constraints.conflicts_with(state, node, other);
                let mut available = capacity.clone();
                // kube-scheduler also counts the later steps' nominations, although their victims may still be running.
                let competing =
                    later_nominees.iter().filter(|pod| state.pod(**pod).spec.priority >= constraints.spec.priority);
                for pod in constraints.list_nominees(state, node).iter().chain(competing) {
                    available.free -= state.request(*pod);
                }
                step.is_capacity_free = step.victims.is_empty()
                    && (step.assignment.relies_on_scheduler_preemption
                        || available.can_fit(constraints.request, When::Now))
                    && (constraints.has_only_resource_constraints()
                        || !(state.list_pods_on(node).any(still_conflicts)
                            || is_awaiting_detachment(state, constraints.spec, node)));
                capacity.free -= constraints.request;
            }
        }
    }

    /// A pod waits until its devices are deallocated, which happens after their pods have exited.
    ///
    /// kube-scheduler takes the first devices that match, so a pod also waits for the pods with narrower selectors whose
    /// devices it could take. Groups wait in one total order, so that two gangs never wait for each other.
    fn mark_unavailable_devices(&mut self, state: &PlanState<'_>) {
        let mut ranks: FxHashMap<StepId, usize> = FxHashMap::default();
        for step in &self.all {
            for need in state.device_demand(step.pod).into_iter().flat_map(|demand| &demand.needs) {
                let rank = ranks.entry(step.group).or_insert(usize::MAX);
                *rank = need.selection.devices.len().min(*rank);
            }
        }
        let get_order = |step: &Step<'_>| (ranks.get(&step.group), step.group);
        for (&node, ids) in self.by_node.iter().filter(|_| !ranks.is_empty()) {
            for (position, &id) in ids.iter().enumerate() {
                let step = &self.all[id];
                let Some(demand) = state.device_demand(step.pod) else { continue };
                let has_precedence = |other: &Step<'_>| {
                    let is_expected_to_bind = other.assignment.record.is_some() || !state.pod(other.pod).unschedulable;
                    is_expected_to_bind
                        && get_order(other) < get_order(step)
                        && could_take_device(state, step.pod, other.pod)
                };
                let is_later = |pod| ids[position..].iter().any(|id| self.all[*id].pod == pod);
                let is_available = has_free_devices(state, demand, node, is_later)
                    && !ids.iter().any(|other| has_precedence(&self.all[*other]));
                self.all[id].is_capacity_free &= is_available;
            }
        }
    }

    pub fn list_on_node(&self, node: NodeId) -> impl Iterator<Item = &Step<'a>> {
        self.by_node.get(&node).into_iter().flatten().map(|id| &self.all[*id])
    }

    /// The groups in which `predicate` is true for some step.
    pub fn find_groups(&self, predicate: impl Fn(&Step<'a>) -> bool) -> FxHashSet<StepId> {
        self.all.iter().filter(|step| predicate(step)).map(|step| step.group).collect()
    }
}
