//! Renders a `PlanReport` or a `Difference` as text tables.

use std::collections::BTreeMap;

use super::difference::{AmountChange, Difference, NamespaceChange, ShareChange};
use crate::{
    cli::terminal::format_table,
    model::Name,
    policy::{PlanReport, PodEntry, PodName, QueueEntry},
};

const OBSERVED_TITLE: &str = "Evictions that mode: Observe prevents";

pub fn render_report(report: &PlanReport, wide: bool) -> String {
    let mut sections =
        vec![if wide { render_partition_table(&report.queues) } else { render_summary_table(&report.queues) }];
    sections.extend(render_pod_tables([
        ("Evictions", &report.evictions),
        (OBSERVED_TITLE, &report.observed),
        ("Starts", &report.starts),
        ("Pending", &report.waiting),
    ]));
    let (evictions, starts, pending) = (report.evictions.len(), report.starts.len(), report.waiting.len());
    sections.push(format!("{evictions} to evict, {starts} to start, {pending} still pending."));
    sections.join("\n\n")
}

pub fn render_difference(difference: &Difference, wide: bool) -> String {
    let row = |ShareChange { queue, partition, change, guarantee, ceiling }: &ShareChange| {
        let [guarantee, ceiling] = [guarantee, ceiling].map(|amount_changes| format_changes(amount_changes, wide));
        [queue.to_string(), partition.to_string(), (*change).to_owned(), guarantee, ceiling]
    };
    let mut sections = vec![if difference.shares.is_empty() {
        "No guarantee or ceiling changes.".to_owned()
    } else {
        format_table(["QUEUE", "PARTITION", "CHANGE", "GUARANTEE", "CEILING"], difference.shares.iter().map(row))
    }];
    if !difference.namespaces.is_empty() {
        let row = |NamespaceChange { name, before, after }: &NamespaceChange| {
            [name.to_string(), format_change(before, after, "unmanaged")]
        };
        sections.push(format_table(["NAMESPACE", "QUEUE"], difference.namespaces.iter().map(row)));
    }
    sections.extend(render_pod_tables([
        ("Evictions that the files cause", &difference.caused),
        ("Evictions that happen anyway", &difference.unaffected),
        ("Evictions that the files prevent", &difference.prevented),
        (OBSERVED_TITLE, &difference.observed),
        ("Starts that the files allow", &difference.starts),
        ("Starts that the files prevent", &difference.pending),
    ]));
    let (caused, unaffected, prevented) =
        (difference.caused.len(), difference.unaffected.len(), difference.prevented.len());
    sections.push(format!(
        "{caused} to evict because of the files, {unaffected} to evict anyway, {prevented} no longer to evict."
    ));
    sections.join("\n\n")
}

fn render_summary_table(queues: &[QueueEntry]) -> String {
    let row = |QueueEntry { name, summary, .. }: &QueueEntry| {
        let (running, pending) = (summary.running_pods.to_string(), summary.waiting_pods.to_string());
        [name.clone(), summary.parent.clone(), summary.guarantee.clone(), summary.used.clone(), running, pending]
    };
    format_table(["QUEUE", "PARENT", "GUARANTEE", "USED", "RUNNING", "WAITING"], queues.iter().map(row))
}

fn render_partition_table(queues: &[QueueEntry]) -> String {
    let rows = queues.iter().flat_map(|queue| {
        queue.partitions.iter().map(|(partition, status)| {
            let amounts = [&status.guarantee, &status.ceiling, &status.ideal, &status.used, &status.waiting];
            let [guarantee, ceiling, ideal, used, pending] = amounts.map(|amounts| {
                amounts.iter().map(|(name, amount)| format!("{name}={amount}")).collect::<Vec<_>>().join(",")
            });
            let (name, parent) = (queue.name.clone(), queue.summary.parent.clone());
            [name, parent, partition.clone(), guarantee, ceiling, ideal, used, pending]
        })
    });
    format_table(["QUEUE", "PARENT", "PARTITION", "GUARANTEE", "CEILING", "IDEAL", "USED", "WAITING"], rows)
}

/// Renders a titled table for each non-empty list.
fn render_pod_tables<'a>(
    lists: impl IntoIterator<Item = (&'a str, &'a Vec<PodEntry>)>,
) -> impl Iterator<Item = String> {
    lists.into_iter().filter(|(_, entries)| !entries.is_empty()).map(|(title, entries)| {
        format!(
            "{title}\n{}",
            format_table(["POD", "QUEUE", "NODE", "REASON", "MESSAGE"], entries.iter().map(build_pod_row))
        )
    })
}

fn build_pod_row(entry: &PodEntry) -> [String; 5] {
    let PodName { namespace, name } = &entry.pod;
    let node = entry.node.clone().unwrap_or_default();
    [format!("{namespace}/{name}"), entry.queue.clone(), node, entry.reason.to_owned(), entry.message.clone()]
}

/// Unless `wide` is set, omits secondary resources such as ephemeral storage when a primary resource also changed.
fn format_changes(amount_changes: &BTreeMap<Name, AmountChange>, wide: bool) -> String {
    let primary_only = !wide && amount_changes.values().any(|change| change.is_primary);
    let shown = amount_changes.iter().filter(|(_, change)| change.is_primary || !primary_only);
    let parts =
        shown.map(|(resource, change)| format!("{resource} {}", format_change(&change.before, &change.after, "none")));
    parts.collect::<Vec<_>>().join(", ")
}

fn format_change(before: &Option<String>, after: &Option<String>, absent: &str) -> String {
    format!("{} → {}", before.as_deref().unwrap_or(absent), after.as_deref().unwrap_or(absent))
}
