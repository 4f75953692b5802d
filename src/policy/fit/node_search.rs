//! Finds a node on which a pod fits without any eviction.

use super::{constraints::PodConstraints, packing::Packing};
use crate::{
    model::{NodeId, NodeSet},
    policy::state::{PlanState, When},
};

/// How a node's free capacity can be obtained. Earlier variants are preferred.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Availability {
    Now,
    /// After terminating pods have exited.
    AfterTermination,
    /// By joining the node's hand-over.
    Held,
    /// By cancelling the node's reservation.
    Reserved,
}

/// `None` if the pod does not fit on `node` without an eviction.
pub fn get_availability(state: &PlanState<'_>, constraints: &PodConstraints<'_>, node: NodeId) -> Option<Availability> {
    if !constraints.fits(state, node) {
        None
    } else if state.holds().held_nodes().contains(node) {
        state.holds().can_join(node, state.now()).then_some(Availability::Held)
    } else if state.holds().reservations().contains_key(&node) {
        Some(Availability::Reserved)
    } else if constraints.has_capacity(state, node, When::Now) {
        Some(Availability::Now)
    } else {
        Some(Availability::AfterTermination)
    }
}

/// The first of the `allowed` nodes with the best availability, if that is no worse than `worst`.
pub fn find_node(
    state: &PlanState<'_>,
    constraints: &PodConstraints<'_>,
    allowed: &NodeSet,
    worst: Availability,
) -> Option<(Availability, NodeId)> {
    find_packed_node(state, constraints, allowed, worst, None)
}

/// Like [`find_node`], but `packing` chooses among the nodes with the best availability.
pub fn find_packed_node(
    state: &PlanState<'_>,
    constraints: &PodConstraints<'_>,
    allowed: &NodeSet,
    worst: Availability,
    packing: Option<Packing<'_>>,
) -> Option<(Availability, NodeId)> {
    let list_fitting = |when, nodes| state.capacities().list_fitting(constraints.request, when, nodes);
    let (usable, held) = (&constraints.feasible.schedulable & allowed, state.holds().held_nodes());
    list_fitting(When::AfterTermination, usable.clone()).next()?;
    let find_first = |availability| {
        let (when, nodes) = match availability {
            Availability::Now => (When::Now, usable.clone().without(held)),
            Availability::AfterTermination => (When::AfterTermination, usable.clone().without(held)),
            Availability::Held => (When::AfterTermination, &usable & held),
            Availability::Reserved => (
                When::AfterTermination,
                &usable & &state.node_index().build_set(state.holds().reservations().keys().copied()),
            ),
        };
        let is_available = |node| get_availability(state, constraints, node) == Some(availability);
        let node = match packing {
            Some(packing) => packing.select_node(state, when, nodes, is_available)?,
            None => list_fitting(when, nodes).find(|node| is_available(*node))?,
        };
        Some((availability, node))
    };
    let by_preference = [Availability::Now, Availability::AfterTermination, Availability::Held, Availability::Reserved];
    by_preference.into_iter().take_while(|availability| *availability <= worst).find_map(find_first)
}

/// A node outside `excluded` to which kube-scheduler could bind the pod now, in an eligible partition if possible.
pub fn find_node_for_ungated_pod(
    state: &PlanState<'_>,
    constraints: &PodConstraints<'_>,
    excluded: &NodeSet,
) -> Option<NodeId> {
    let eligible = &constraints.eligible_partitions;
    let mut partitions =
        eligible.iter().chain(state.partitions().ids().filter(|partition| !eligible.contains(*partition)));
    partitions.find_map(|partition| {
        let allowed = state.partitions()[partition].nodes.clone().without(excluded);
        Some(find_node(state, constraints, &allowed, Availability::Now)?.1)
    })
}
