//! Cluster state at the active replica's last report. Ages are computed per scrape, because an idle cluster produces no
//! reports.

use std::{collections::BTreeMap, fmt};

use prometheus_client::{
    collector::Collector,
    encoding::{DescriptorEncoder, EncodeMetric},
    metrics::{MetricType, counter::ConstCounter, gauge::ConstGauge},
};
use rustc_hash::FxHashMap;

use super::eviction_totals::{EvictionTotals, QueueEvictions};
use crate::{
    model::{Cluster, Name, Pause, Time, quantity},
    policy::{Eviction, Plan, QueueTreeView, QueueView},
};

/// The series for pending pods, longest wait, observed evictions and evictions.
const FIXED_SERIES_PER_QUEUE: usize = 4;

/// Reads a queue's amount of the resource with the given index.
type AmountGetter = fn(&QueueView, usize) -> Option<i64>;

const RESOURCE_GAUGES: [(&str, &str, AmountGetter); 5] = [
    ("queue_guarantee", "The capacity that the queue can always reclaim", |view, resource_index| {
        Some(view.guarantee[resource_index])
    }),
    ("queue_ceiling", "The queue's effective ceiling", |view, resource_index| view.ceiling[resource_index]),
    ("queue_ideal", "The queue's fair share under current demand", |view, resource_index| {
        Some(view.ideal[resource_index])
    }),
    ("queue_used", "What the queue's running pods request", |view, resource_index| Some(view.used[resource_index])),
    ("queue_waiting", "What the queue's waiting pods request", |view, resource_index| {
        Some(view.pending[resource_index])
    }),
];

pub struct Snapshot {
    pause: Pause,
    /// The deadline of each held node. `None` is an unreadable hold record, which counts as overdue.
    deadlines: Vec<Option<Time>>,
    pending: BTreeMap<&'static str, usize>,
    observed: usize,
    starved: Vec<(Name, i64)>,
    blocked: Vec<(Name, Name)>,
    tree_view: QueueTreeView,
    queues: Vec<Queue>,
    omitted_count: usize,
    /// What the queues leave of `max_queue_series`.
    pub spare_series_count: usize,
}

struct Queue {
    /// Index in `PartitionView::queues`, which is the same for every partition.
    index: usize,
    name: Name,
    parent: Option<Name>,
    pending_pod_count: i64,
    oldest_pending_created_at: Option<Time>,
    observed: usize,
    evictions: QueueEvictions,
}

impl Queue {
    fn labels(&self) -> [(&'static str, &str); 2] {
        [("queue", &self.name), ("parent", self.parent.as_deref().unwrap_or_default())]
    }
}

/// Lists (partition, resource, amount) wherever the queue has a guarantee, usage or pending requests.
fn list_resource_amounts(
    tree_view: &QueueTreeView,
    index: usize,
    amount: AmountGetter,
) -> impl Iterator<Item = (&str, &str, i64)> {
    tree_view.partitions.iter().flat_map(move |partition_view| {
        let view = &partition_view.queues[index];
        let resources = (0..tree_view.resources.len()).filter(|resource_index| view.is_active_in(*resource_index));
        resources.filter_map(move |resource_index| {
            Some((&*partition_view.name, &*tree_view.resources[resource_index], amount(view, resource_index)?))
        })
    })
}

/// Combines each queue's values with those of its descendants.
fn aggregate_to_ancestors<'a, V: Copy>(
    plan: &'a Plan,
    values: impl Iterator<Item = (&'a Name, V)>,
    combine: fn(V, V) -> V,
) -> FxHashMap<&'a Name, V> {
    let accumulate = |mut sums: FxHashMap<&'a Name, V>, (queue, value): (&'a Name, V)| {
        sums.entry(queue).and_modify(|sum| *sum = combine(*sum, value)).or_insert(value);
        sums
    };
    let own = values.fold(FxHashMap::default(), accumulate).into_iter();
    own.flat_map(|(queue, value)| plan.summary.list_ancestors(queue).map(move |ancestor| (ancestor, value)))
        .fold(FxHashMap::default(), accumulate)
}

impl Snapshot {
    /// Includes queues in order of depth, and stops before the first that would exceed `max_queue_series`.
    pub fn new(
        cluster: &Cluster,
        plan: &Plan,
        observed: &[Eviction],
        eviction_totals: &mut EvictionTotals,
        max_queue_series: usize,
    ) -> Self {
        let (summary, tree_view) = (&plan.summary, plan.summary.build_tree_view(false));
        eviction_totals.aggregate(summary, &tree_view.resources);
        let created = plan.pending.iter().map(|pending| (&pending.queue, cluster.pods[pending.pod].created_at));
        let oldest_pending_created_at = aggregate_to_ancestors(plan, created, Time::min);
        let observed_counts =
            aggregate_to_ancestors(plan, observed.iter().map(|eviction| (&eviction.queue, 1)), |a, b| a + b);

        let views = tree_view.partitions.first().map_or(&[][..], |partition_view| &partition_view.queues);
        let mut by_depth: Vec<_> = views.iter().enumerate().filter(|(_, view)| !view.is_implicit).collect();
        by_depth.sort_by_key(|(_, view)| view.depth);
        let (queue_count, mut series) = (by_depth.len(), 0);
        let is_within_limit = |(index, _): &(usize, &QueueView)| {
            let amounts =
                RESOURCE_GAUGES.iter().flat_map(|(.., amount)| list_resource_amounts(&tree_view, *index, *amount));
            series += FIXED_SERIES_PER_QUEUE + tree_view.resources.len() + amounts.count();
            series <= max_queue_series
        };
        let queue = |(index, QueueView { name, parent, .. }): (usize, &QueueView)| Queue {
            index,
            name: name.clone(),
            parent: parent.map(|parent| views[parent].name.clone()),
            pending_pod_count: summary.count_pending_pods(name),
            oldest_pending_created_at: oldest_pending_created_at.get(name).copied(),
            observed: observed_counts.get(name).copied().unwrap_or(0),
            evictions: eviction_totals.get_total(name),
        };
        let queues: Vec<Queue> = by_depth.into_iter().take_while(is_within_limit).map(queue).collect();

        let mut pending = BTreeMap::new();
        plan.pending.iter().for_each(|pod| *pending.entry(pod.reason.code().as_str()).or_default() += 1);
        let held = cluster.nodes.values().filter(|node| node.has_hold_metadata);
        Self {
            pause: cluster.pause,
            deadlines: held.map(|node| node.observed_hold.as_ref().map(|hold| hold.deadline)).collect(),
            pending,
            observed: observed.len(),
            starved: summary.list_starved_queues().map(|(queue, pods)| (queue.clone(), pods)).collect(),
            blocked: summary.list_blocking_budgets().map(|(queue, budget)| (queue.clone(), budget.clone())).collect(),
            omitted_count: queue_count - queues.len(),
            spare_series_count: max_queue_series.saturating_sub(series),
            tree_view,
            queues,
        }
    }

    fn encode_cluster(&self, output: &mut FamilyEncoder<'_>, now: Time) -> fmt::Result {
        let overdue = self.deadlines.iter().filter(|deadline| deadline.is_none_or(|deadline| deadline < now));
        for (name, help, value) in [
            ("paused", "1 while evictions are paused, 2 while gating is too", self.pause as usize),
            ("holds", "Nodes that are held", self.deadlines.len()),
            ("overdue_holds", "Nodes that are held past the deadline", overdue.count()),
            ("observed_evictions", "Pods that would be evicted now but for mode Observe", self.observed),
            ("omitted_queues", "Queues that --max-queue-series leaves out", self.omitted_count),
        ] {
            output.encode_gauges(name, help, [([], value as f64)])?;
        }
        let pending = self.pending.iter().map(|(reason, pods)| ([("reason", *reason)], *pods as f64));
        output.encode_gauges("waiting_pods", "Managed pods that cannot be served", pending)?;
        let starved = self.starved.iter().map(|(queue, pods)| ([("queue", &**queue)], *pods as f64));
        output.encode_gauges("starved_pods", "Pending pods that are within their queue's guarantee", starved)?;
        let blocked = self.blocked.iter().map(|(queue, budget)| ([("queue", &**queue), ("budget", &**budget)], 1.0));
        output.encode_gauges(
            "blocked_by_budget",
            "1 for a queue that a disruption budget keeps from its guarantee",
            blocked,
        )
    }

    fn encode_queues(&self, output: &mut FamilyEncoder<'_>, now: Time) -> fmt::Result {
        for (name, help, amount) in RESOURCE_GAUGES {
            let series = self.queues.iter().flat_map(|queue| {
                let [name, parent] = queue.labels();
                list_resource_amounts(&self.tree_view, queue.index, amount).map(move |(partition, resource, amount)| {
                    let labels = [name, parent, ("partition", partition), ("resource", resource)];
                    (labels, quantity::to_units(resource, amount))
                })
            });
            output.encode_gauges(name, help, series)?;
        }

        let map_queues =
            |value: fn(&Queue, Time) -> f64| self.queues.iter().map(move |queue| (queue.labels(), value(queue, now)));
        let pending = map_queues(|queue, _| queue.pending_pod_count as f64);
        output.encode_gauges("queue_waiting_pods", "The queue's pods that have no node", pending)?;
        let oldest_ages =
            map_queues(|queue, now| now.since(queue.oldest_pending_created_at.unwrap_or(now)).as_secs_f64());
        output.encode_gauges(
            "queue_longest_wait_seconds",
            "Age of the queue's oldest pod that cannot be served",
            oldest_ages,
        )?;
        let observed = map_queues(|queue, _| queue.observed as f64);
        output.encode_gauges("queue_observed_evictions", "The queue's pods that only mode Observe spares", observed)?;
        let evicted = map_queues(|queue, _| queue.evictions.pod_count as f64);
        output.encode_series("queue_evictions", "Pods that the queue has lost", MetricType::Counter, evicted)?;

        let lost = self.queues.iter().flat_map(|queue| {
            let ([name, parent], lost) = (queue.labels(), &queue.evictions.resource_seconds);
            self.tree_view.resources.iter().map(move |resource| {
                ([name, parent, ("resource", &**resource)], lost.get(resource).copied().unwrap_or(0.0))
            })
        });
        output.encode_series(
            "queue_lost_work_seconds",
            "Requests times runtime of evicted pods",
            MetricType::Counter,
            lost,
        )
    }
}

impl fmt::Debug for Snapshot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Snapshot").finish_non_exhaustive()
    }
}

impl Collector for Snapshot {
    fn encode(&self, encoder: DescriptorEncoder) -> fmt::Result {
        let (mut output, now) = (FamilyEncoder(encoder), Time::now());
        self.encode_cluster(&mut output, now)?;
        self.encode_queues(&mut output, now)
    }
}

struct FamilyEncoder<'e>(DescriptorEncoder<'e>);

impl FamilyEncoder<'_> {
    fn encode_gauges<'l, const N: usize>(
        &mut self,
        name: &str,
        help: &str,
        series: impl IntoIterator<Item = ([(&'l str, &'l str); N], f64)>,
    ) -> fmt::Result {
        self.encode_series(name, help, MetricType::Gauge, series)
    }

    fn encode_series<'l, const N: usize>(
        &mut self,
        name: &str,
        help: &str,
        kind: MetricType,
        series: impl IntoIterator<Item = ([(&'l str, &'l str); N], f64)>,
    ) -> fmt::Result {
        let mut family = self.0.encode_descriptor(name, help, None, kind)?;
        series.into_iter().try_for_each(|(labels, value)| match kind {
            MetricType::Counter => ConstCounter::new(value).encode(family.encode_family(&labels)?),
            _ => ConstGauge::new(value).encode(family.encode_family(&labels)?),
        })
    }
}

#[cfg(test)]
mod tests {
    use prometheus_client::{encoding::prometheus_text, registry::Registry};
    use serde_json::{Value, json};

    use super::*;
    use crate::{api::keys, model::Kind, policy};

    /// Builds a snapshot at the Unix epoch and encodes it at the current time.
    fn encode_metrics(objects: impl IntoIterator<Item = (Kind, Value)>, max_queue_series: usize) -> String {
        let mut cluster = Cluster::default();
        for (kind, object) in objects {
            cluster.apply(kind.read(object).unwrap(), Time(0));
        }
        let plan = policy::build_plan(&cluster, Time(0));
        let snapshot = Snapshot::new(&cluster, &plan, &[], &mut EvictionTotals::default(), max_queue_series);
        let (mut registry, mut output) = (Registry::default(), String::new());
        registry.register_collector(Box::new(snapshot));
        prometheus_text::encode(&mut output, &registry).unwrap();
        output
    }

    fn get_value(output: &str, name: &str) -> f64 {
        output.lines().find_map(|line| line.strip_prefix(name)?.trim().parse().ok()).unwrap()
    }

    #[test]
    fn hold_becomes_overdue_without_new_snapshot() {
        let held = |name: &str, deadline: &str| {
            let record = json!({"id": "1", "purpose": "HandOver", "deadline": deadline, "claimants": []});
            let metadata = json!({"name": name, "annotations": {keys::HOLD: record.to_string()}});
            let taint = json!({"key": keys::HOLD_TAINT, "value": "1", "effect": "NoSchedule"});
            (Kind::Node, json!({"metadata": metadata, "spec": {"taints": [taint]}}))
        };
        let nodes = [held("late", "2000-01-01T00:00:00Z"), held("early", "9000-01-01T00:00:00Z"), held("broken", "")];
        let output = encode_metrics(nodes, 0);
        assert_eq!((get_value(&output, "holds"), get_value(&output, "overdue_holds")), (3.0, 2.0));
    }

    #[test]
    fn queue_series_stay_within_max_queue_series() {
        let status = json!({
            "allocatable": {"cpu": "1000", "memory": "1000Gi", "pods": "1000"},
            "conditions": [{"type": "Ready", "status": "True"}],
        });
        let node = (Kind::Node, json!({"metadata": {"name": "node"}, "status": status}));
        let queue = |n| json!({"metadata": {"name": format!("q{n}")}, "spec": {"capacity": {"weight": 1}}});
        for (limit, queues) in [(100_000, 1001), (19 * 500, 500), (19 * 500 - 1, 499), (0, 0)] {
            let output = encode_metrics((0..1000).map(|n| (Kind::Queue, queue(n))).chain([node.clone()]), limit);
            assert_eq!(output.lines().filter(|line| line.starts_with("queue_")).count(), 19 * queues);
            assert_eq!(get_value(&output, "omitted_queues"), (1001 - queues) as f64);
        }
    }
}
