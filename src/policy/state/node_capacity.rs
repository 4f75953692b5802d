//! The free capacity of each node, and an index that finds the nodes with enough of it without scanning the others.

use std::{
    cell::RefCell,
    collections::BTreeSet,
    ops::{ControlFlow, Index},
    rc::Rc,
};

use typed_index_collections::{TiSlice, TiVec};

use crate::{
    model::{NodeId, NodeSet},
    policy::resources::{ResourceId, ResourceVector},
};

/// The index has a threshold for the request of at most this many pending pods.
const MAX_THRESHOLDS: usize = 128;
/// Sorting this many nodes is faster than finding them in a [`SortedIndex`].
const MAX_NODES_WITHOUT_INDEX: usize = 32;

#[derive(Clone, Copy)]
pub enum When {
    Now,
    /// After terminating pods and victims have exited.
    AfterTermination,
}

#[derive(Clone)]
pub struct NodeCapacity {
    /// What is free once every assumed pod has started and every terminating pod and victim has exited.
    pub free: ResourceVector,
    /// The part of `free` that terminating pods and victims still occupy.
    pub terminating: ResourceVector,
}

impl NodeCapacity {
    fn get_free(&self, resource: ResourceId, when: When) -> i64 {
        match when {
            When::Now => self.free[resource].saturating_sub(self.terminating[resource]),
            When::AfterTermination => self.free[resource],
        }
    }

    pub fn can_fit(&self, request: &ResourceVector, when: When) -> bool {
        request.nonzero_resources().all(|resource| request[resource] <= self.get_free(resource, when))
    }
}

/// The nodes, bucketed by their free amount of one resource.
#[derive(Clone)]
struct ThresholdIndex {
    /// In ascending order.
    thresholds: Vec<i64>,
    /// For each threshold, the nodes that have at least that amount.
    nodes_at_least: Vec<NodeSet>,
    /// For each node, the number of thresholds that it reaches.
    bucket_by_node: TiVec<NodeId, usize>,
}

impl ThresholdIndex {
    fn new(mut thresholds: Vec<i64>, amounts: impl ExactSizeIterator<Item = i64>) -> Self {
        thresholds.sort_unstable();
        thresholds.dedup();
        let nodes_at_least = vec![NodeSet::new(amounts.len(), []); thresholds.len()];
        let mut index = Self { thresholds, nodes_at_least, bucket_by_node: TiVec::new() };
        index.bucket_by_node = amounts.map(|amount| index.find_bucket(amount)).collect();
        for (node, bucket) in index.bucket_by_node.iter_enumerated().filter(|(_, bucket)| **bucket > 0) {
            index.nodes_at_least[bucket - 1].insert(node);
        }
        index.nodes_at_least.iter_mut().rev().reduce(|higher, lower| {
            lower.union_with(higher);
            lower
        });
        index
    }

    fn find_bucket(&self, amount: i64) -> usize {
        self.thresholds.partition_point(|threshold| *threshold <= amount)
    }

    fn update_node(&mut self, node: NodeId, amount: i64) {
        let (old, new) = (self.bucket_by_node[node], self.find_bucket(amount));
        self.nodes_at_least[old.min(new)..old.max(new)].iter_mut().for_each(|nodes| nodes.set(node, new > old));
        self.bucket_by_node[node] = new;
    }

    /// Removes from `nodes` those below the highest threshold that does not exceed `amount`.
    fn filter_nodes(&self, nodes: &mut NodeSet, amount: i64) {
        if let Some(sufficient) = self.nodes_at_least[..self.find_bucket(amount)].last() {
            nodes.intersect_with(sufficient);
        }
    }
}

/// The nodes, sorted by their free amount of one resource.
#[derive(Clone)]
struct SortedIndex {
    entries: BTreeSet<(i64, NodeId)>,
    amounts: TiVec<NodeId, i64>,
}

impl SortedIndex {
    fn new(amounts: TiVec<NodeId, i64>) -> Self {
        Self { entries: amounts.iter_enumerated().map(|(node, amount)| (*amount, node)).collect(), amounts }
    }

    fn update_node(&mut self, node: NodeId, amount: i64) {
        let previous = std::mem::replace(&mut self.amounts[node], amount);
        if previous != amount {
            self.entries.remove(&(previous, node));
            self.entries.insert((amount, node));
        }
    }
}

#[derive(Clone)]
struct LazyIndexes {
    /// By resource and [`When`]. Each is built on first use.
    by_resource: TiVec<ResourceId, [Option<ThresholdIndex>; 2]>,
    /// Shared with the caller that is iterating over it, if any.
    sorted: TiVec<ResourceId, Option<Rc<SortedIndex>>>,
    /// The nodes that changed since the last query. Updates are deferred because most changes are rolled back.
    dirty_nodes: NodeSet,
}

#[derive(Clone)]
pub struct NodeCapacities<'a> {
    by_node: TiVec<NodeId, NodeCapacity>,
    sample_requests: Vec<&'a ResourceVector>,
    indexes: RefCell<LazyIndexes>,
}

impl Index<NodeId> for NodeCapacities<'_> {
    type Output = NodeCapacity;

    fn index(&self, node: NodeId) -> &NodeCapacity {
        &self.by_node[node]
    }
}

impl<'a> NodeCapacities<'a> {
    /// Any request can be queried. Those that resemble `expected_requests` are answered fastest.
    pub(super) fn new(
        free: &TiSlice<NodeId, ResourceVector>,
        zero: &ResourceVector,
        expected_requests: &[&'a ResourceVector],
    ) -> Self {
        let by_resource = zero.as_slice().iter().map(|_| [None, None]).collect();
        let sorted = zero.as_slice().iter().map(|_| None).collect();
        Self {
            by_node: free.iter().map(|free| NodeCapacity { free: free.clone(), terminating: zero.clone() }).collect(),
            sample_requests: expected_requests
                .iter()
                .step_by(expected_requests.len() / MAX_THRESHOLDS + 1)
                .copied()
                .collect(),
            indexes: RefCell::new(LazyIndexes { by_resource, sorted, dirty_nodes: NodeSet::new(free.len(), []) }),
        }
    }

    pub(super) fn get_mut(&mut self, node: NodeId) -> &mut NodeCapacity {
        self.indexes.get_mut().dirty_nodes.insert(node);
        &mut self.by_node[node]
    }

    /// The members of `nodes` that have enough free capacity for `request`, in ascending order.
    pub fn list_fitting(&self, request: &ResourceVector, when: When, nodes: NodeSet) -> impl Iterator<Item = NodeId> {
        self.prefilter_nodes(request, when, nodes).into_ids().filter(move |node| self[*node].can_fit(request, when))
    }

    /// Calls `visit` with the nodes of [`Self::list_fitting`], by ascending free amount of `resource`, until it breaks.
    pub fn visit_fullest_first(
        &self,
        request: &ResourceVector,
        when: When,
        nodes: NodeSet,
        resource: ResourceId,
        mut visit: impl FnMut(NodeId) -> ControlFlow<()>,
    ) {
        let nodes = self.prefilter_nodes(request, when, nodes);
        let visit_entry = |&(_, node): &(i64, NodeId)| {
            if nodes.contains(node) && self[node].can_fit(request, when) {
                visit(node)
            } else {
                ControlFlow::Continue(())
            }
        };
        if nodes.len() <= MAX_NODES_WITHOUT_INDEX {
            let mut entries = Vec::from_iter(nodes.iter().map(|node| (self[node].free[resource], node)));
            entries.sort_unstable();
            _ = entries.iter().try_for_each(visit_entry);
        } else {
            let build = || Rc::new(SortedIndex::new(self.by_node.iter().map(|node| node.free[resource]).collect()));
            let index = self.indexes.borrow_mut().sorted[resource].get_or_insert_with(build).clone();
            let min_amount = if request[resource] > 0 { request[resource] } else { i64::MIN };
            _ = index.entries.range((min_amount, NodeId::default())..).try_for_each(visit_entry);
        }
    }

    /// Updates the indexes, and removes from `nodes` most of those that lack capacity for `request`.
    fn prefilter_nodes(&self, request: &ResourceVector, when: When, mut nodes: NodeSet) -> NodeSet {
        let LazyIndexes { by_resource, sorted, dirty_nodes } = &mut *self.indexes.borrow_mut();
        for node in dirty_nodes.iter() {
            for (resource, pair) in by_resource.iter_mut_enumerated() {
                for (index, when) in pair.iter_mut().zip([When::Now, When::AfterTermination]) {
                    if let Some(index) = index {
                        index.update_node(node, self[node].get_free(resource, when));
                    }
                }
                if let Some(index) = &mut sorted[resource] {
                    Rc::make_mut(index).update_node(node, self[node].free[resource]);
                }
            }
        }
        dirty_nodes.clear();
        for resource in request.nonzero_resources() {
            let index = by_resource[resource][when as usize].get_or_insert_with(|| {
                let thresholds = self.sample_requests.iter().map(|request| request[resource]).collect();
                ThresholdIndex::new(thresholds, self.by_node.iter().map(|capacity| capacity.get_free(resource, when)))
            });
            index.filter_nodes(&mut nodes, request[resource]);
        }
        nodes
    }
}

#[cfg(test)]
mod tests {
    use fastrand::Rng;

    use super::*;

    #[test]
    fn the_index_agrees_with_a_linear_scan() {
        for seed in 0..50 {
            let mut rng = Rng::with_seed(seed);
            let (node_count, request_count) = (rng.usize(1..200), rng.usize(..300));
            let mut draw = || ResourceVector::from_iter([rng.i64(-2..12), rng.i64(-100..1000), rng.i64(..)]);
            let free: TiVec<NodeId, _> = (0..node_count).map(|_| draw()).collect();
            let requests: Vec<_> = (0..request_count).map(|_| draw()).collect();
            let mut capacities =
                NodeCapacities::new(&free, &ResourceVector::from_iter([0; 3]), &Vec::from_iter(&requests));
            for step in 0..200 {
                let request = requests.get(step * 2).cloned().unwrap_or_else(&mut draw);
                let when = if step % 3 == 0 { When::Now } else { When::AfterTermination };
                let nodes =
                    NodeSet::new(node_count, (0..node_count).filter(|node| (node + step) % 5 > 0).map(NodeId::from));
                let mut expected =
                    Vec::from_iter(nodes.iter().filter(|node| capacities[*node].can_fit(&request, when)));
                let actual = Vec::from_iter(capacities.list_fitting(&request, when, nodes.clone()));
                assert_eq!(actual, expected, "seed {seed}, step {step}");
                let (resource, mut visited) = (ResourceId::from(step % 2), Vec::new());
                capacities.visit_fullest_first(&request, when, nodes, resource, |node| {
                    visited.push(node);
                    ControlFlow::Continue(())
                });
                expected.sort_by_key(|node| capacities[*node].free[resource]);
                assert_eq!(visited, expected, "seed {seed}, step {step}");
                *capacities.get_mut((step * 7 % node_count).into()) =
                    NodeCapacity { free: draw(), terminating: draw().map(|amount| amount.max(0)) };
            }
        }
    }
}
