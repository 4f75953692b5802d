//! The conditions of Queues and Partitions, and the warnings about faults that involve several objects.

use std::collections::BTreeMap;

use strum::{IntoStaticStr, VariantNames};

use crate::{
    api::ROOT,
    model::{Cluster, Name, Pause},
    policy::{
        actions::QueueSummary,
        quota::{DetachReason, MAX_DEPTH, MAX_QUEUES, Overcommitment, QueueId, QueueKey, QueueQuota},
    },
    text::join_truncated,
};

const READY: &str = "Ready";
const MAX_LISTED_BUDGETS: usize = 5;

/// The variants up to `Overlapping` are reasons of the Ready condition. Each later one is also a condition type.
#[derive(Clone, Copy, Debug, PartialEq, Eq, IntoStaticStr, VariantNames)]
pub enum ConditionReason {
    Active,
    Invalid,
    MissingParent,
    Cycle,
    AncestorNotReady,
    TooDeep,
    TooManyQueues,
    Overlapping,
    Paused,
    InvalidSchedule,
    OverPromised,
    GuaranteeVoided,
    ProtectionOverrides,
    UnknownPartition,
    UnknownResource,
    PodsWithoutLeaf,
    BlockedByBudget,
}

impl ConditionReason {
    pub fn as_str(self) -> &'static str {
        self.into()
    }
}

/// A status condition, without its timestamps.
#[derive(Clone, Debug, PartialEq)]
pub struct Condition {
    pub type_: &'static str,
    pub status: bool,
    pub reason: ConditionReason,
    pub message: String,
}

impl Condition {
    fn new_ready(fault: Option<(ConditionReason, String)>) -> Self {
        let (reason, message) = fault.unwrap_or((ConditionReason::Active, String::new()));
        Self { type_: READY, status: reason == ConditionReason::Active, reason, message }
    }

    pub fn is_warning(&self) -> bool {
        self.reason != ConditionReason::Active
    }
}

fn describe_detached(reason: &DetachReason) -> (ConditionReason, String) {
    let (reason, cause) = match reason {
        DetachReason::Invalid(invalid) => (ConditionReason::Invalid, invalid.to_string()),
        DetachReason::MissingParent(parent) => {
            (ConditionReason::MissingParent, format!("Its parent {parent:?} does not exist"))
        }
        DetachReason::Cycle => (ConditionReason::Cycle, "It is its own ancestor".to_owned()),
        DetachReason::DetachedAncestor(ancestor) => {
            (ConditionReason::AncestorNotReady, format!("Its ancestor {ancestor} is not in the tree"))
        }
        DetachReason::TooDeep => (ConditionReason::TooDeep, format!("The tree may be {MAX_DEPTH} levels deep at most")),
        DetachReason::TooMany => {
            (ConditionReason::TooManyQueues, format!("The tree may have {MAX_QUEUES} queues at most"))
        }
    };
    (reason, format!("{cause}. Its pods are unmanaged: they are neither gated nor evicted, and do not preempt."))
}

impl QueueSummary {
    /// The Ready condition, then every other condition that is true.
    pub fn list_queue_conditions(&self, cluster: &Cluster, name: &str) -> Vec<Condition> {
        let tree = &self.config().tree;
        let ready = Condition::new_ready(tree.detached().get(name).map(describe_detached));
        let faults = tree.find(name).into_iter().flat_map(|queue| self.list_faults(cluster, queue));
        let others =
            faults.map(|(reason, message)| Condition { type_: reason.as_str(), status: true, reason, message });
        std::iter::once(ready).chain(others).collect()
    }

    fn list_faults(&self, cluster: &Cluster, queue: QueueId) -> impl Iterator<Item = (ConditionReason, String)> {
        let (config, counters) = (self.config(), self.counters().get(&queue));
        let find_on_any_partition = |describe: &dyn Fn(&QueueQuota, &Name) -> Option<String>| {
            self.list_keys(queue)
                .find_map(|key| describe(&self.usage()[key].quota, &config.partitions[key.partition].name))
        };
        let paused = match cluster.pause {
            Pause::Off => None,
            Pause::Evictions => Some("Evictions are paused in every queue until `evenkeel resume`.".to_owned()),
            Pause::All => Some("Evictions and gating are paused in every queue until `evenkeel resume`.".to_owned()),
        };
        let overcommitted = self.list_keys(queue).find_map(|key| self.describe_overcommitment(key));
        let voided = find_on_any_partition(&|quota, partition| {
            let ancestor = config.tree.name(quota.voided_by?);
            Some(format!("Its ancestor {ancestor} has no guarantee on partition {partition}, so it has none either."))
        });
        let overridden = find_on_any_partition(&|quota, partition| {
            (quota.settings.intra_queue_preemption && quota.settings.disable_preemption).then(|| {
                format!("On partition {partition}, it inherits both disablePreemption and intraQueuePreemption. disablePreemption takes precedence.")
            })
        });
        let invalid_schedule = config.tree[queue].schedule.error.as_ref().map(|error| {
            format!("{error}. Until it is corrected, the entry is ignored, and the pods of the queue and its descendants are not evicted, do not preempt and do not borrow.")
        });
        let spec = &config.tree[queue].spec;
        let scheduled = spec.schedules.iter().flat_map(|schedule| &schedule.partitions).flat_map(BTreeMap::keys);
        let mut listed_partitions = spec.partitions.iter().flat_map(BTreeMap::keys).chain(scheduled);
        let unknown = listed_partitions.find(|name| config.partitions.find(name).is_none());
        let unknown = unknown.map(|name| format!("It lists partition {name:?}, which does not exist."));
        let orphaned = counters.map(|counters| counters.orphaned_pods).filter(|count| *count > 0).map(|count| {
            format!("{count} running pods have a queue label that no longer names a leaf. They are not evicted until it does.")
        });
        let blocked = counters.filter(|counters| !counters.blocking_budgets.is_empty()).map(|counters| {
            let names = join_truncated(counters.blocking_budgets.iter(), MAX_LISTED_BUDGETS);
            format!("Its pods are pending because PodDisruptionBudget {names} protects pods on borrowed capacity.")
        });
        let messages = [
            (ConditionReason::Paused, paused),
            (ConditionReason::InvalidSchedule, invalid_schedule),
            (ConditionReason::OverPromised, overcommitted),
            (ConditionReason::GuaranteeVoided, voided),
            (ConditionReason::ProtectionOverrides, overridden),
            (ConditionReason::UnknownPartition, unknown),
            (ConditionReason::UnknownResource, self.describe_unknown_resource(queue)),
            (ConditionReason::PodsWithoutLeaf, orphaned),
            (ConditionReason::BlockedByBudget, blocked),
        ];
        messages.into_iter().filter_map(|(reason, message)| Some((reason, message?)))
    }

    /// Covers inactive schedules too, so that a misspelt name is reported before its window opens.
    fn describe_unknown_resource(&self, queue: QueueId) -> Option<String> {
        let (config, spec) = (self.config(), &self.config().tree[queue].spec);
        // A partition without nodes may be waiting for an autoscaler.
        let mut partitions = config.partitions.ids().filter(|partition| !self.usage().total(*partition).is_zero());
        let in_schedule = partitions.find_map(|partition| {
            let (name, total) = (&config.partitions[partition].name, self.usage().total(partition));
            let capacities = spec.schedules.iter().filter_map(|schedule| schedule.get_capacity(name));
            let mut resources = capacities.flat_map(|capacity| capacity.resources.keys());
            let resource =
                resources.find(|resource| config.resources.find(resource).is_none_or(|id| total[id] == 0))?;
            Some(format!("A schedule guarantees {resource:?} on partition {name}, where no node has that resource."))
        });
        in_schedule.or_else(|| {
            let mut limited = spec.settings.user_max_resources.iter().flat_map(|limits| limits.keys());
            let resource = limited.find(|resource| config.resources.find(resource).is_none())?;
            Some(format!("userMaxResources limits {resource:?}, which no node has."))
        })
    }

    fn describe_overcommitment(&self, key: QueueKey) -> Option<String> {
        let (config, usage) = (self.config(), self.usage());
        let Overcommitment { resource, configured_sum, parent_guarantee } = usage[key].quota.overcommitment?;
        let configured = config.resources.to_quantity(resource, configured_sum);
        let allocatable = config.sum_allocatable(key.partition, resource);
        let unavailable = allocatable.saturating_sub(usage.total(key.partition)[resource]);
        let mut message = format!(
            "On partition {}, the guarantees of this queue and its siblings sum to {configured}, but their parent has {}, so all are scaled down.",
            config.partitions[key.partition].name,
            configured.format_amount(parent_guarantee)
        );
        if unavailable > 0 {
            let [unavailable, allocatable] = [unavailable, allocatable].map(|amount| configured.format_amount(amount));
            message += &format!(
                " Unmanaged pods and unavailable nodes account for {unavailable} of the partition's {allocatable}."
            );
        }
        Some(message)
    }

    /// Ready, which is a Partition's only condition.
    pub fn get_partition_condition(&self, cluster: &Cluster, name: &str) -> Condition {
        let partitions = &self.config().partitions;
        let Some(id) = partitions.find(name) else {
            let invalid = cluster.partitions.get(name).and_then(|object| object.spec.as_ref().err());
            return Condition::new_ready(invalid.map(|invalid| (ConditionReason::Invalid, invalid.to_string())));
        };
        Condition::new_ready(partitions[id].overlap.as_ref().map(|(older, node_count)| {
            let message =
                format!("{node_count} of the nodes that it selects stay in an older Partition, such as {older}.");
            (ConditionReason::Overlapping, message)
        }))
    }

    /// The namespaces whose label names no queue in the tree, with the label's value.
    pub fn list_namespaces_with_missing_queue<'c>(
        &self,
        cluster: &'c Cluster,
    ) -> impl Iterator<Item = (&'c Name, &'c str)> {
        let labelled = cluster.namespaces.keys().filter_map(|name| Some((name, cluster.get_namespace_queue(name)?)));
        labelled.filter(|(_, queue)| self.config().tree.find(queue).is_none())
    }

    /// One line for each fault of a Queue, a Partition or a namespace.
    pub fn list_warnings(&self, cluster: &Cluster) -> Vec<String> {
        let mut warnings = Vec::new();
        for name in self.config().tree.list_names() {
            // Every queue has the Paused condition, so it is reported for the root alone.
            let is_shown = |condition: &Condition| {
                condition.is_warning() && (condition.reason != ConditionReason::Paused || &*name == ROOT)
            };
            let conditions = self.list_queue_conditions(cluster, &name).into_iter().filter(is_shown);
            warnings.extend(conditions.map(|condition| format!("Queue {name}: {}", condition.message)));
        }
        for name in cluster.partitions.keys() {
            let condition = self.get_partition_condition(cluster, name);
            if condition.is_warning() {
                warnings.push(format!("Partition {name}: {}", condition.message));
            }
        }
        for (namespace, queue) in self.list_namespaces_with_missing_queue(cluster) {
            warnings.push(format!(
                "Namespace {namespace}: its queue {queue:?} is not in the tree, so its pods are unmanaged."
            ));
        }
        warnings
    }
}
