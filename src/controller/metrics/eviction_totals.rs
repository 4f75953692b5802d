//! Per-queue totals of evicted pods and lost work since this replica started.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use crate::{
    executor::VictimUsage,
    model::{Name, quantity},
    policy::QueueSummary,
};

#[derive(Clone, Debug, Default)]
pub struct QueueEvictions {
    pub pod_count: u64,
    /// By resource: the request multiplied by the runtime in seconds.
    pub resource_seconds: BTreeMap<Name, f64>,
}

#[derive(Default)]
pub struct EvictionTotals {
    /// Evictions since the last `aggregate`, each with the victim's queue.
    recent: Vec<(Name, VictimUsage)>,
    /// Totals by queue, including its descendants.
    totals: FxHashMap<Name, QueueEvictions>,
}

impl EvictionTotals {
    pub fn record(&mut self, queue: &Name, work: &VictimUsage) {
        self.recent.push((queue.clone(), work.clone()));
    }

    /// Adds recent evictions to their queues and ancestors, and removes the totals of deleted queues.
    pub fn aggregate(&mut self, summary: &QueueSummary, node_resources: &[Name]) {
        self.totals.retain(|queue, _| summary.list_ancestors(queue).next().is_some());
        for (queue, work) in self.recent.drain(..) {
            for queue in summary.list_ancestors(&queue) {
                let total = self.totals.entry(queue.clone()).or_default();
                total.pod_count += 1;
                // Pods can request arbitrary resource names, so only `node_resources` become label values.
                for resource in node_resources {
                    let amount =
                        work.requests.iter().find(|(name, _)| *name == resource).map_or(0, |(_, amount)| amount);
                    *total.resource_seconds.entry(resource.clone()).or_default() +=
                        quantity::to_units(resource, amount) * work.runtime.as_secs_f64();
                }
            }
        }
    }

    pub fn get_total(&self, queue: &str) -> QueueEvictions {
        self.totals.get(queue).cloned().unwrap_or_default()
    }
}
