//! The planner's queue tree and usage, indexed for lookup by queue.

use std::ops::Range;

use rustc_hash::FxHashMap;

use crate::{
    model::Name,
    policy::{ApplicationUsage, NodeUsage, Occupancy, QueueTreeView, QueueView},
};

/// A queue is identified by its index in `PartitionView::queues`, which is the same on every partition.
pub struct QueueIndex {
    pub tree_view: QueueTreeView,
    pub applications: Vec<ApplicationUsage>,
    pub nodes: Vec<NodeUsage>,
    index_by_name: FxHashMap<Name, usize>,
}

/// The amounts of one resource for one queue on one partition.
#[derive(Clone, Copy)]
pub struct QueueAmounts {
    pub guarantee: i64,
    pub ceiling: Option<i64>,
    pub ideal: i64,
    pub used: i64,
    pub borrowed: i64,
    pub pending: i64,
}

impl QueueIndex {
    pub fn new(tree_view: QueueTreeView, Occupancy { applications, nodes }: Occupancy) -> Self {
        let queues = &tree_view.partitions[0].queues;
        let explicit_queues = queues.iter().enumerate().filter(|(_, queue)| !queue.is_implicit);
        let index_by_name = explicit_queues.map(|(index, queue)| (queue.name.clone(), index)).collect();
        Self { tree_view, applications, nodes, index_by_name }
    }

    /// The queues of the default partition, for reading the fields that are the same on every partition.
    pub fn queues(&self) -> &[QueueView] {
        &self.tree_view.partitions[0].queues
    }

    pub fn find(&self, queue: &str) -> Option<usize> {
        self.index_by_name.get(queue).copied()
    }

    /// The indexes of `queue` and its descendants.
    pub fn subtree(&self, queue: usize) -> Range<usize> {
        self.queues()[queue].subtree.clone()
    }

    /// The descendants of `queue` at any depth, without implicit leaves.
    pub fn list_descendants(&self, queue: usize) -> impl Iterator<Item = usize> {
        self.subtree(queue).skip(1).filter(move |descendant| !self.queues()[*descendant].is_implicit)
    }

    pub fn children(&self, queue: usize) -> impl Iterator<Item = usize> {
        self.list_descendants(queue).filter(move |descendant| self.queues()[*descendant].parent == Some(queue))
    }

    pub fn get_amounts(&self, queue: usize, partition: usize, resource: usize) -> QueueAmounts {
        let queue_view = &self.tree_view.partitions[partition].queues[queue];
        QueueAmounts {
            guarantee: queue_view.guarantee[resource],
            ceiling: queue_view.ceiling[resource],
            ideal: queue_view.ideal[resource],
            used: queue_view.used[resource],
            borrowed: queue_view.borrowed(resource),
            pending: queue_view.pending[resource],
        }
    }

    /// The resources that `partition` has or that its pending pods request.
    pub fn list_resources(&self, partition: usize) -> impl Iterator<Item = usize> {
        let root = &self.tree_view.partitions[partition].queues[0];
        (0..self.tree_view.resources.len()).filter(move |resource| root.is_active_in(*resource))
    }
}
