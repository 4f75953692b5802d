//! The Queue resource.

use std::collections::BTreeMap;

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{
    Capacity, DEFAULT_PARTITION, MAX_PARTITIONS, MaxCapacity, Schedule, Settings, capacity::select_for_partition,
    messages, schedule::MAX_SCHEDULES, status::QueueStatus,
};

fn build_preemption_rule() -> Value {
    json!([{
        "rule": "!(has(self.disablePreemption) && self.disablePreemption && has(self.intraQueuePreemption) && self.intraQueuePreemption)",
        "fieldPath": ".intraQueuePreemption",
        "message": messages::PROTECTED_AND_PREEMPTING,
    }])
}

/// The queue's guaranteed capacity, maximum capacity, and scheduling and preemption settings.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(group = "evenkeel.dev", version = "v1alpha1", kind = "Queue", status = "QueueStatus", category = "evenkeel")]
#[kube(doc = "A team's share of the cluster. Queues form a tree under the implicit queue named root.")]
#[kube(printcolumn = r#"{"name":"Parent","type":"string","jsonPath":".status.summary.parent"}"#)]
#[kube(printcolumn = r#"{"name":"Guarantee","type":"string","jsonPath":".status.summary.guarantee"}"#)]
#[kube(printcolumn = r#"{"name":"Used","type":"string","jsonPath":".status.summary.used"}"#)]
#[kube(printcolumn = r#"{"name":"Running","type":"integer","jsonPath":".status.summary.runningPods"}"#)]
#[kube(printcolumn = r#"{"name":"Waiting","type":"integer","jsonPath":".status.summary.waitingPods"}"#)]
#[kube(printcolumn = r#"{"name":"Status","type":"string","jsonPath":".status.summary.status"}"#)]
#[kube(printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = build_preemption_rule()))]
pub struct QueueSpec {
    /// The name of the parent queue, whose capacity this queue shares with its siblings. Default root.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 63))]
    pub parent: Option<String>,
    /// The guaranteed capacity (guarantee) on the default partition. Without it the queue can only borrow idle
    /// capacity.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub capacity: Option<Capacity>,
    /// The maximum capacity (ceiling). percent applies to every partition, and resources only to the default partition.
    /// Default: unlimited, except that a leaf queue with disablePreemption is limited to its guarantee.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_capacity: Option<MaxCapacity>,
    /// Among sibling queues, one with a higher priority is scheduled first and loses borrowed capacity last. Default 0.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = i32::MIN, max = i32::MAX))]
    pub priority: Option<i32>,
    /// The capacity, maxCapacity and settings per partition, keyed by Partition name. On a partition that is not
    /// listed, the queue has no guarantee but may borrow.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(extend("maxProperties" = MAX_PARTITIONS))]
    pub partitions: Option<BTreeMap<String, QueueOnPartition>>,
    /// The maximum number of applications that run at once in the queue and its descendants, on all partitions together.
    /// Further applications stay pending. Default: unlimited. Not inherited.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(max = i32::MAX), extend("format" = "int32"))]
    pub max_running_applications: Option<u32>,
    /// Capacities that apply for a time: from start to end, or for duration from each match of cron. The first entry that
    /// applies replaces the fields that it sets. Not inherited.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = MAX_SCHEDULES))]
    pub schedules: Vec<Schedule>,
    #[serde(flatten)]
    pub settings: Settings,
    /// Unrecognized fields, kept so that validation can name them.
    #[serde(flatten, skip_serializing)]
    #[schemars(skip)]
    pub unknown: BTreeMap<String, Value>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = build_preemption_rule()))]
pub struct QueueOnPartition {
    /// The guaranteed capacity on this partition.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub capacity: Option<Capacity>,
    /// The maximum capacity on this partition. Resources that it does not limit use spec.maxCapacity.percent.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_capacity: Option<MaxCapacity>,
    /// The maximum number of applications that run at once on this partition, in the queue and its descendants.
    /// spec.maxRunningApplications applies too. Not inherited.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(max = i32::MAX), extend("format" = "int32"))]
    pub max_running_applications: Option<u32>,
    #[serde(flatten)]
    pub settings: Settings,
    #[serde(flatten, skip_serializing)]
    #[schemars(skip)]
    pub unknown: BTreeMap<String, Value>,
}

impl QueueSpec {
    pub fn get_partition_entry(&self, partition: &str) -> Option<&QueueOnPartition> {
        self.partitions.as_ref()?.get(partition)
    }

    pub fn get_capacity(&self, partition: &str) -> Option<&Capacity> {
        let specific = self.get_partition_entry(partition).and_then(|entry| entry.capacity.as_ref());
        select_for_partition(specific, &self.capacity, partition)
    }

    /// Returns the `maxCapacity` set specifically for `partition`, ignoring a queue-wide percent that also applies to
    /// it.
    pub fn get_explicit_max_capacity(&self, partition: &str) -> Option<&MaxCapacity> {
        let specific = self.get_partition_entry(partition).and_then(|entry| entry.max_capacity.as_ref());
        let specific = select_for_partition(specific, &self.max_capacity, partition);
        specific.filter(|max| max.percent.is_some() || !max.resources.is_empty())
    }

    /// Returns a copy in which the fields that `schedule` sets are replaced.
    pub fn with_schedule(&self, schedule: &Schedule) -> Self {
        let mut spec = self.clone();
        // The queue's entry for the default partition would otherwise override the scheduled top-level fields.
        if let Some(entry) = spec.partitions.as_mut().and_then(|entries| entries.get_mut(DEFAULT_PARTITION)) {
            entry.capacity.take_if(|_| schedule.capacity.is_some());
            entry.max_capacity.take_if(|_| schedule.max_capacity.is_some());
        }
        spec.capacity = schedule.capacity.clone().or(spec.capacity);
        spec.max_capacity = schedule.max_capacity.clone().or(spec.max_capacity);
        for (name, scheduled) in schedule.partitions.iter().flatten() {
            let entry = spec.partitions.get_or_insert_default().entry(name.clone()).or_default();
            entry.capacity = scheduled.capacity.clone().or(entry.capacity.take());
            entry.max_capacity = scheduled.max_capacity.clone().or(entry.max_capacity.take());
        }
        spec
    }
}
