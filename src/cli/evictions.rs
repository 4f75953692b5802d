//! `evenkeel evictions`: the pods that the controller evicted in the last 30 days.

use std::{cmp::Reverse, time::Duration};

use anyhow::{Context, Result, bail};
use serde::Serialize;

use super::{
    output::OutputArgs,
    published::{Published, warn_if_truncated},
    runtime::block_on,
    scope::{Namespaced, ScopeArgs, describe_scope},
    terminal::{format_columns, warn},
};
use crate::{
    api::report::ReportName,
    client::{self, KubeconfigArgs, is_not_found},
    model::{EvictionHistory, EvictionRecord, Time},
    text::format_duration,
};

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    scope: ScopeArgs,
    #[command(flatten)]
    output: OutputArgs,
    #[command(flatten)]
    access: KubeconfigArgs,
}

#[derive(Serialize)]
struct Listing {
    /// The newest first.
    evictions: Vec<Namespaced<EvictionRecord>>,
}

pub fn run(arguments: Arguments) -> Result<()> {
    let (namespace, histories) = block_on(read_histories(&arguments))?;
    let (now, mut evictions) = (Time::now(), Vec::new());
    for Published { namespace, data: mut history, .. } in histories {
        history.prune_expired(now);
        warn_if_truncated(&namespace, &history);
        history.records.retain(|record| arguments.scope.includes_user(&record.user));
        evictions.extend(history.records.into_iter().map(|record| Namespaced {
            namespace: namespace.clone(),
            item: EvictionRecord { message: Some(record.format_message()), ..record },
        }));
    }
    evictions.sort_by_key(|entry| Reverse(entry.item.at));
    let listing = Listing { evictions };
    arguments.output.print(&listing, |wide| render_table(&listing, namespace.as_deref(), wide, now))
}

async fn read_histories(
    Arguments { scope, access, .. }: &Arguments,
) -> Result<(Option<String>, Vec<Published<EvictionHistory>>)> {
    let (namespace, client) = (scope.resolve(access).await?, client::connect(access).await?);
    let scope = describe_scope(namespace.as_deref());
    let reports = match Published::list(&client, ReportName::Evictions, namespace.as_deref()).await {
        Err(error) if is_not_found(&error) => {
            bail!("this cluster has no ControllerReport resource; install or upgrade Evenkeel's chart")
        }
        result => result.with_context(|| format!("cannot list the evictions of {scope}"))?,
    };
    // Otherwise a mistyped name would look like a namespace without evictions.
    if let Some(name) = namespace.as_deref().filter(|_| reports.is_empty())
        && client::get_report(&client, ReportName::Applications, name).await?.is_none()
    {
        warn(format_args!("the controller has published nothing in {scope}; check that it is assigned to a queue"));
    }
    Ok((namespace, reports))
}

fn render_table(listing: &Listing, namespace: Option<&str>, wide: bool, now: Time) -> String {
    if listing.evictions.is_empty() {
        let retention = format_duration(EvictionHistory::RETENTION);
        return format!("No eviction in {} in the last {retention}.", describe_scope(namespace));
    }
    let columns = [
        ("NAMESPACE", namespace.is_none()),
        ("EVICTED", true),
        ("POD", true),
        ("APPLICATION", true),
        ("USER", true),
        ("QUEUE", wide),
        ("NODE", wide),
        ("RAN FOR", true),
        ("REASON", true),
        ("FOR QUEUE", true),
        ("MESSAGE", wide),
    ];
    let rows = listing.evictions.iter().map(|Namespaced { namespace, item }| {
        [
            namespace.clone(),
            if wide {
                item.at.rounded_up().to_string()
            } else {
                format!("{} ago", format_duration(now.since(item.at)))
            },
            item.pod.clone(),
            item.application.clone(),
            item.user.clone(),
            item.queue.clone(),
            item.node.clone(),
            format_duration(Duration::from_secs(item.runtime_seconds)),
            item.reason.clone(),
            item.claimant_queue.clone(),
            item.format_message(),
        ]
    });
    format_columns(columns, rows)
}
