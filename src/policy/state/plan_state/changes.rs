//! Every change to a [`PlanState`], and the undo log that reverts it.
//!
//! Every decision changes a pod's [`PodState`]. [`PlanState::set_pod_state`] does all the accounting for such a change.

use std::rc::Rc;

use smallvec::SmallVec;

use super::PlanState;
use crate::{
    model::{NodeId, PodId, Role},
    policy::{
        cache::{AppId, PlannedPhase, PodCharge, PodState},
        state::{
            assignment::{Assignment, UsageOwner, VictimRecord},
            capacity_views::CapacityReduction,
            node_holds::Reservation,
            topology_counts::{InterPodTerms, Pin},
        },
    },
};

/// A position in the undo log.
#[derive(Clone, Copy)]
pub struct Savepoint {
    pod_changes: usize,
    decisions: usize,
}

/// Reverts one change other than a pod's state. These are rare, so they have a log of their own, which keeps the
/// entries of the pod log small.
pub(super) enum DecisionUndo<'a> {
    Victim(PodId, Option<Box<VictimRecord>>),
    Assignment(PodId, Option<Assignment<'a>>),
    Reservation(NodeId, Option<Reservation>),
    Pin(Pin),
    NodeStart(NodeId),
    OwnerStart(UsageOwner),
}

impl<'a> PlanState<'a> {
    pub fn set_pod_state(&mut self, id: PodId, new: PodState) {
        self.pod_undo_log.push((id, self.pod_states[id]));
        self.apply_pod_state(id, new);
    }

    pub fn set_phase(&mut self, id: PodId, phase: PlannedPhase) {
        self.set_pod_state(id, self.pod_states[id].with_phase(phase));
    }

    /// Places a pod on `node`, with no [`Assignment`]. This is for pods whose start the plan only predicts.
    pub fn assume_pod(&mut self, id: PodId, node: NodeId, is_guest: bool) {
        let app = self.register_app(id, self.partitions().partition_of(node));
        if !self.starts_by_node[node].contains(&id) {
            self.starts_by_node[node].push(id);
            self.decision_undo_log.push(DecisionUndo::NodeStart(node));
        }
        if let Some(app) = app.filter(|_| self.traits(id).role == Role::Driver) {
            self.assumed_drivers.entry(self.usage.leaf_of(app)).or_default().insert(id);
        }
        if (self.phase(id), self.node_of(id)) != (PlannedPhase::Assumed, node) {
            self.volume_bindings.select_volumes(id, node);
        }
        self.set_pod_state(id, PodState { phase: PlannedPhase::Assumed, is_guest, node, app });
    }

    pub fn assign_pod(&mut self, id: PodId, node: NodeId, is_guest: bool, assignment: Assignment<'a>) {
        self.assume_pod(id, node, is_guest);
        self.assignment_count += 1;
        self.set_assignment(id, Assignment { sequence: self.assignment_count, ..assignment });
        if let Some(app) = self.app_of(id).filter(|_| !assignment.is_final || assignment.surge.is_some()) {
            for owner in [UsageOwner::Leaf(self.usage.leaf_of(app)), UsageOwner::User(self.usage[app].user)] {
                Rc::make_mut(self.starts_by_owner.entry(owner).or_default()).push(id);
                self.decision_undo_log.push(DecisionUndo::OwnerStart(owner));
            }
        }
    }

    pub fn finalize_assignment(&mut self, id: PodId) {
        self.set_assignment(id, Assignment { is_final: true, ..self.assignment(id) });
    }

    fn set_assignment(&mut self, id: PodId, assignment: Assignment<'a>) {
        self.decision_undo_log.push(DecisionUndo::Assignment(id, self.assignments.insert(id, assignment)));
    }

    /// Takes a pod off its node: evicts it if it is running, and withdraws its assignment if it is only assumed.
    pub fn remove_pod(&mut self, id: PodId) {
        self.set_phase(
            id,
            if self.phase(id) == PlannedPhase::Assumed { PlannedPhase::Pending } else { PlannedPhase::Evicted },
        );
    }

    pub fn record_victim(&mut self, id: PodId, record: VictimRecord) {
        self.decision_undo_log.push(DecisionUndo::Victim(id, self.victims.insert(id, record).map(Box::new)));
    }

    /// Protects the pods that the affinity or spread constraint of a preemptor on `node` depends on.
    pub fn pin_matching_pods(&mut self, terms: &InterPodTerms, node: NodeId) {
        self.decision_undo_log.extend(self.topology.pin_matching_pods(terms, node).into_iter().map(DecisionUndo::Pin));
    }

    pub fn set_reservation(&mut self, node: NodeId, reservation: Option<Reservation>) {
        self.decision_undo_log.push(DecisionUndo::Reservation(node, self.holds.set_reservation(node, reservation)));
    }

    /// Makes [`Self::capacities`] omit `reduction`. It is not in the undo log: the caller selects the returned value again.
    pub fn select_capacity_view(&mut self, reduction: Option<Rc<CapacityReduction>>) -> Option<Rc<CapacityReduction>> {
        self.capacities.select_view(reduction)
    }

    pub fn savepoint(&self) -> Savepoint {
        Savepoint { pod_changes: self.pod_undo_log.len(), decisions: self.decision_undo_log.len() }
    }

    pub fn rollback_to(&mut self, savepoint: Savepoint) {
        while self.pod_undo_log.len() > savepoint.pod_changes
            && let Some((id, previous)) = self.pod_undo_log.pop()
        {
            self.apply_pod_state(id, previous);
        }
        while self.decision_undo_log.len() > savepoint.decisions
            && let Some(undo) = self.decision_undo_log.pop()
        {
            match undo {
                DecisionUndo::Victim(id, Some(record)) => _ = self.victims.insert(id, *record),
                DecisionUndo::Victim(id, None) => _ = self.victims.remove(&id),
                DecisionUndo::Assignment(id, Some(assignment)) => _ = self.assignments.insert(id, assignment),
                DecisionUndo::Assignment(id, None) => _ = self.assignments.remove(&id),
                DecisionUndo::Reservation(node, previous) => _ = self.holds.set_reservation(node, previous),
                DecisionUndo::Pin(pin) => self.topology.unpin(pin),
                DecisionUndo::NodeStart(node) => _ = self.starts_by_node[node].pop(),
                DecisionUndo::OwnerStart(owner) => {
                    _ = self.starts_by_owner.get_mut(&owner).and_then(|starts| Rc::make_mut(starts).pop())
                }
            }
        }
    }

    /// Each change of a pod's state since `savepoint`, with the state that the pod had before it.
    pub fn list_changes_since(&self, savepoint: Savepoint) -> SmallVec<(PodId, PodState), 4> {
        self.pod_undo_log[savepoint.pod_changes..].into()
    }

    pub(super) fn apply_pod_state(&mut self, id: PodId, new: PodState) {
        self.account_for_shared_claims(id, -1);
        self.account_for_pod(id, self.pod_states[id], -1);
        self.pod_states[id] = new;
        self.account_for_pod(id, new, 1);
        self.account_for_shared_claims(id, 1);
    }

    /// A shared claim is in its payer's request. While only other consumers are on a node, the oldest is charged instead.
    fn account_for_shared_claims(&mut self, id: PodId, sign: i64) {
        let Some(demand) = self.device_demand(id) else { return };
        for claim in &demand.shared_claims {
            let is_payer = |pod: &PodId| {
                let mut claims = self.device_demand(*pod).into_iter().flat_map(|demand| &demand.shared_claims);
                claims.any(|other| other.key == claim.key && other.is_payer)
            };
            let payer = self.cluster().pods.list_claim_consumers(&claim.key).map(|(pod, _)| pod).find(is_payer);
            let payer = payer.map(|pod| self.pod_states[pod]);
            let oldest_user = self.list_claim_users(&claim.key).min_by_key(|pod| self.pod(*pod).creation_order());
            let Some(user) = oldest_user.filter(|_| payer.is_none_or(|payer| !payer.phase.occupies_node())) else {
                continue;
            };
            let PodState { node, app, is_guest, .. } = self.pod_states[user];
            self.capacities.update_node(node, |capacity| capacity.free.add_scaled(&claim.charge, -sign));
            if let Some(payer) = payer.filter(|payer| payer.phase.is_leaving_node()) {
                self.capacities
                    .update_node(payer.node, |capacity| capacity.terminating.add_scaled(&claim.charge, -sign));
            }
            if let Some(app) = app {
                let charge = PodCharge { request: &claim.charge, is_guest, is_driver: false };
                self.usage.add_usage(self.tree(), app, charge, sign);
            }
        }
    }

    /// Adds (`sign` 1) or removes (`sign` -1) everything that follows from a pod being in `state`.
    fn account_for_pod(&mut self, id: PodId, state: PodState, sign: i64) {
        let (request, tree) = (self.request(id), self.tree());
        if state.phase.occupies_node() {
            self.capacities.update_node(state.node, |capacity| capacity.free.add_scaled(request, -sign));
            self.topology.update_counts(id, state.node, state.phase != PlannedPhase::Assumed, sign);
        } else if state.phase.is_leaving_node() {
            self.capacities.update_node(state.node, |capacity| capacity.terminating.add_scaled(request, sign));
        }

        if state.phase == PlannedPhase::Assumed {
            self.volume_bindings.update_counts(id, state.node, sign);
        }

        let Some(app) = state.app else { return };
        if !self.application_limits.is_empty()
            && state.phase.counts_as_application()
            && !self.pod(id).identity.is_ray_submitter
        {
            self.application_limits.add_pods(tree, self.usage.leaf_of(app), self.pod_index.info(id).app, sign);
        }
        match state.phase {
            PlannedPhase::Reserved => self.usage.add_reserved(tree, app, request, sign),
            PlannedPhase::Evicted => {
                self.usage.add_victims(tree, app, sign);
                let cluster = self.cluster();
                self.disruption_budgets.debit(self.traits(id), || &cluster.pods[id], sign);
                if !self.is_awaiting_notice(id) {
                    self.due_eviction_count = self.due_eviction_count.saturating_add_signed(sign as isize);
                }
            }
            PlannedPhase::Assumed => {
                self.usage.add_starts(tree, app, sign);
                if self.pod(id).unschedulable {
                    self.usage.add_unschedulable(tree, app, request, sign);
                }
                self.charge_pod(id, app, state.is_guest, sign);
            }
            PlannedPhase::Running | PlannedPhase::Charged => self.charge_pod(id, app, state.is_guest, sign),
            PlannedPhase::Absent
            | PlannedPhase::Pending
            | PlannedPhase::Terminating
            | PlannedPhase::StuckTerminating => {}
        }
    }

    fn charge_pod(&mut self, id: PodId, app: AppId, is_guest: bool, sign: i64) {
        let (info, is_driver) = (self.pod_index.info(id), self.traits(id).role == Role::Driver);
        self.usage.add_usage(self.tree(), app, PodCharge { request: self.request(id), is_guest, is_driver }, sign);
        if let Some(gang) = info.gang.and_then(|key| self.gangs.get_mut(&key)) {
            gang.placed_count = gang.placed_count.saturating_add_signed(sign as isize);
        }
    }
}
