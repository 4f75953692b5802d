//! The data of the report `cluster`: the controller's own state, and the part of `tree` that no Queue's status has.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::queue_tree::{QueueTreeView, QueueView};
use crate::{
    api::{
        report::{MAX_DATA_SIZE, measure_json},
        status::{QueuePartitionStatus, QueueStatus, Resources},
    },
    model::{Cluster, Name, PublishedState, Time, quantity},
    policy::{actions::Plan, decisions::PendingReason, planner::build_plan},
};

#[derive(Clone, Serialize, Deserialize)]
pub struct ClusterReport {
    pub state: PublishedState,
    /// `None` if it would exceed `MAX_DATA_SIZE`.
    pub tree: Option<TreeSupplement>,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct TreeSupplement {
    resources: Vec<Name>,
    partitions: BTreeMap<Name, PartitionSupplement>,
    pub unplaceable_pods: BTreeMap<Name, usize>,
    pub warnings: Vec<String>,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct PartitionSupplement {
    node_count: usize,
    /// The root need not have a Queue object.
    root: QueueAmounts,
    /// By parent: the implicit leaves that have pods.
    implicit_leaves: BTreeMap<Name, QueueAmounts>,
}

/// The numbers of a [`QueueView`].
#[derive(Clone, Serialize, Deserialize)]
struct QueueAmounts {
    guarantee: Vec<i64>,
    ceiling: Vec<Option<i64>>,
    ideal: Vec<i64>,
    used: Vec<i64>,
    pending: Vec<i64>,
}

impl QueueAmounts {
    fn from_view(QueueView { guarantee, ceiling, ideal, used, pending, .. }: QueueView) -> Self {
        Self { guarantee, ceiling, ideal, used, pending }
    }

    fn from_status(entry: &QueuePartitionStatus, resources: &[Name]) -> Self {
        let [guarantee, ideal, used, pending] = [&entry.guarantee, &entry.ideal, &entry.used, &entry.waiting]
            .map(|amounts| parse_amounts(amounts, resources).map(Option::unwrap_or_default).collect());
        Self { guarantee, ceiling: parse_amounts(&entry.ceiling, resources).collect(), ideal, used, pending }
    }

    fn has_length(&self, length: usize) -> bool {
        let Self { guarantee, ceiling, ideal, used, pending } = self;
        ceiling.len() == length && [guarantee, ideal, used, pending].iter().all(|amounts| amounts.len() == length)
    }
}

fn parse_amounts(amounts: &Resources, resources: &[Name]) -> impl Iterator<Item = Option<i64>> {
    resources.iter().map(|name| Some(quantity::to_amount(name, quantity::parse(amounts.get(&**name)?).ok()?)))
}

impl Plan {
    /// By queue: the number of pending pods with no eligible partition. No partition counts them as demand.
    pub fn count_unplaceable_pods(&self) -> BTreeMap<Name, usize> {
        let mut counts = BTreeMap::new();
        for entry in self.pending.iter().filter(|entry| matches!(*entry.reason, PendingReason::NoEligiblePartition(_)))
        {
            *counts.entry(entry.queue.clone()).or_default() += 1;
        }
        counts
    }
}

impl ClusterReport {
    pub fn new(cluster: &Cluster, plan: &Plan, now: Time) -> Self {
        let QueueTreeView { resources, partitions } = plan.summary.build_tree_view(false);
        let partitions = partitions.into_iter().filter_map(|partition| {
            let mut queues = partition.queues.into_iter();
            let root = QueueAmounts::from_view(queues.next()?);
            let implicit_leaves = queues
                .filter(|queue| queue.is_implicit && queue.is_active_in(QueueTreeView::PODS))
                .map(|queue| (queue.name.clone(), QueueAmounts::from_view(queue)))
                .collect();
            Some((partition.name, PartitionSupplement { node_count: partition.node_count, root, implicit_leaves }))
        });
        let tree = TreeSupplement {
            resources,
            partitions: partitions.collect(),
            unplaceable_pods: plan.count_unplaceable_pods(),
            warnings: plan.summary.list_warnings(cluster),
        };
        let mut report = Self { state: PublishedState::new(cluster, now), tree: Some(tree) };
        if measure_json(&report) > MAX_DATA_SIZE {
            report.tree = None;
        }
        report
    }
}

impl TreeSupplement {
    /// Builds the tree without nodes or pods. `cluster` needs only the Queues and Partitions.
    ///
    /// Returns `None` if the controller has yet to write the status of a Queue's generation, or to report a Partition.
    pub fn build_tree_view(
        &self,
        cluster: &Cluster,
        statuses: &BTreeMap<String, QueueStatus>,
        now: Time,
    ) -> Option<QueueTreeView> {
        let mut view = build_plan(cluster, now).summary.build_tree_view(false);
        if view.partitions.len() != self.partitions.len() || self.resources.len() <= QueueTreeView::PODS {
            return None;
        }
        view.resources.clone_from(&self.resources);
        let find_current_status = |name: &str| {
            let (status, generation) = (statuses.get(name)?, cluster.queues.get(name)?.generation);
            (status.conditions.first()?.observed_generation == Some(generation)).then_some(status)
        };
        let idle = QueueAmounts::from_status(&QueuePartitionStatus::default(), &self.resources);
        for partition in &mut view.partitions {
            let supplement = self.partitions.get(&partition.name)?;
            partition.node_count = supplement.node_count;
            for queue in &mut partition.queues {
                let has_half_life = queue.past_usage.take().is_some();
                let amounts = if queue.parent.is_none() {
                    supplement.root.clone()
                } else if queue.is_implicit {
                    supplement.implicit_leaves.get(&queue.name).unwrap_or(&idle).clone()
                } else {
                    let entry = find_current_status(&queue.name)?.partitions.get(&*partition.name)?;
                    let past_usage = parse_amounts(&entry.past_usage, &self.resources).map(Option::unwrap_or_default);
                    queue.past_usage = has_half_life.then(|| past_usage.collect());
                    QueueAmounts::from_status(entry, &self.resources)
                };
                if !amounts.has_length(self.resources.len()) {
                    return None;
                }
                QueueAmounts {
                    guarantee: queue.guarantee,
                    ceiling: queue.ceiling,
                    ideal: queue.ideal,
                    used: queue.used,
                    pending: queue.pending,
                } = amounts;
            }
        }
        Some(view)
    }
}
