//! Bin-packing: ranks nodes so that whole nodes stay free for large pods.

use std::ops::ControlFlow;

use super::constraints::PodConstraints;
use crate::{
    api::NodePlacement,
    model::{NodeId, NodeSet},
    policy::{
        quota::QueueKey,
        resources::{ResourceId, ResourceVector, find_dominant_resource},
        state::{PlanState, When},
    },
};

/// An accelerator is stranded if the node has less than this fraction of its usual cpu or memory left for it.
const MIN_HOST_SHARE_DIVISOR: i128 = 4;
/// A pod takes the best of this many nodes, the fullest, if it would strand accelerators on each.
const MAX_COMPARED_NODES: usize = 256;

/// Packs one pod by one resource.
#[derive(Clone, Copy)]
pub struct Packing<'a> {
    request: &'a ResourceVector,
    resource: ResourceId,
    is_accelerator: bool,
}

impl<'a> Packing<'a> {
    /// `None` if the choice of the node is left to kube-scheduler.
    pub fn new(state: &PlanState<'_>, constraints: &PodConstraints<'a>, key: QueueKey) -> Option<Self> {
        let (request, resources) = (constraints.request, state.resources());
        let is_accelerator = request.nonzero_resources().any(|resource| resources.is_accelerator(resource));
        let is_packed = match state.settings(key).node_placement {
            NodePlacement::Auto => is_accelerator,
            NodePlacement::BinPack => true,
            NodePlacement::Scheduler => false,
        };
        (is_packed && !constraints.spec.has_node_preferences && constraints.unsupported_constraint.is_none()).then(
            || {
                let (resource, _) = find_dominant_resource(resources, request, state.usage().total(key.partition));
                Self { request, resource, is_accelerator }
            },
        )
    }

    /// Of the `nodes` that have capacity and for which `is_feasible` is true, the one on which the pod strands the least,
    /// then the fullest, then the first.
    pub fn select_node(
        self,
        state: &PlanState<'_>,
        when: When,
        nodes: NodeSet,
        is_feasible: impl Fn(NodeId) -> bool,
    ) -> Option<NodeId> {
        let (mut best, mut compared_count) = (None::<(i64, NodeId)>, 0);
        state.capacities().visit_fullest_first(self.request, when, nodes, self.resource, |node| {
            let stranded = self.count_newly_stranded(state, node);
            if best.is_none_or(|(least, _)| stranded < least) && is_feasible(node) {
                best = Some((stranded, node));
            }
            compared_count += usize::from(best.is_some());
            let is_done = best.is_some_and(|(least, _)| least == 0) || compared_count >= MAX_COMPARED_NODES;
            if is_done { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        });
        best.map(|(_, node)| node)
    }

    fn count_newly_stranded(self, state: &PlanState<'_>, node: NodeId) -> i64 {
        if !self.is_accelerator {
            return 0;
        }
        let (free, size) = (&state.capacities()[node].free, state.snapshot().reclaimable_capacity(node));
        let count_stranded = |placed_count: i64| {
            let get_free = |r: ResourceId| i128::from(free[r].saturating_sub(self.request[r] * placed_count).max(0));
            let count_usable = |r: ResourceId| {
                let supported = get_free(r).saturating_mul(i128::from(size[self.resource]) * MIN_HOST_SHARE_DIVISOR);
                // Division is slow, and most nodes support all of their free accelerators.
                let is_ample = supported >= get_free(self.resource) * i128::from(size[r]);
                if is_ample { i128::MAX } else { supported.checked_div(size[r].into()).unwrap_or(i128::MAX) }
            };
            let usable = count_usable(ResourceId::CPU).min(count_usable(ResourceId::MEMORY));
            get_free(self.resource).saturating_sub(usable).max(0)
        };
        (count_stranded(1) - count_stranded(0)).clamp(0, i64::MAX.into()) as i64
    }
}
