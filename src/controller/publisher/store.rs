//! Writes ControllerReports one at a time, at a bounded rate, and only if their data has changed.

use std::{collections::BTreeMap, hash::BuildHasher, sync::Arc, time::Duration};

use anyhow::{Context, Result};
use kube::{Client, ResourceExt, api::ListParams};
use parking_lot::Mutex;
use rustc_hash::FxBuildHasher;
use serde_json::json;
use tokio::time::{Instant, sleep};

use crate::{
    api::{
        keys,
        report::{ControllerReport, ControllerReportSpec, FORMAT_VERSION, ReportName},
    },
    client::{self, Request},
    controller::writer::Writer,
    executor::{FailureKind, Outcome},
    leader_election::Leadership,
    model::{EvictionHistory, EvictionRecord, Name, Time, compute_backoff},
};

/// The shortest time between two writes, and the interval at which an idle store looks for updates.
const WRITE_INTERVAL: Duration = Duration::from_millis(100);
const MAX_BYTES_PER_SECOND: f64 = 512.0 * 1024.0;
/// The evictions of a namespace within this time share one write.
const EVICTION_BATCH_DELAY: Duration = Duration::from_secs(1);
/// Per namespace. More than a history holds.
const MAX_QUEUED_RECORDS: usize = 2048;
const INITIAL_BACKOFF: Duration = Duration::from_secs(1);
const MAX_BACKOFF: Duration = Duration::from_mins(5);
/// A periodic list of metadata finds the reports that another client has deleted.
const RESYNC_INTERVAL: Duration = Duration::from_mins(5);
const RESYNC_RETRY_INTERVAL: Duration = Duration::from_secs(10);

type ReportKey = (ReportName, Name);

enum Update {
    Replace(String),
    Delete,
    AppendEvictions(Vec<EvictionRecord>),
}

struct QueuedUpdate {
    update: Update,
    due_at: Instant,
    failure_count: u32,
}

#[derive(Default)]
struct State {
    /// The term in which the stored reports were listed. `None` while they cannot be.
    synced_term: Option<u64>,
    /// The digest that each report other than `evictions` has once `queued` is written.
    digests: BTreeMap<ReportKey, String>,
    queued: BTreeMap<ReportKey, QueuedUpdate>,
    /// Whether a list has changed `digests`, so that every report must be built again.
    is_invalidated: bool,
    /// Whether every report has been built in `synced_term`.
    is_built: bool,
    /// Whether those reports have also been sent. Until then, a stored report may predate an outage.
    is_complete: bool,
    /// Whether a stopping controller is writing its last eviction records.
    is_draining: bool,
    is_writing: bool,
}

/// Clones share one state.
#[derive(Clone)]
pub struct ReportStore {
    state: Arc<Mutex<State>>,
    client: Client,
    writer: Writer,
    leadership: Leadership,
    own_namespace: String,
}

fn compute_digest(data: &str) -> String {
    format!("{:x}", FxBuildHasher.hash_one((FORMAT_VERSION, data)))
}

impl State {
    /// A later update supersedes an earlier one, except that eviction records accumulate.
    fn queue_update(&mut self, key: ReportKey, mut update: Update, due_at: Instant, failure_count: u32) {
        match (self.queued.get_mut(&key).map(|queued| &mut queued.update), &mut update) {
            (Some(Update::AppendEvictions(records)), Update::AppendEvictions(added)) => {
                records.append(added);
                records.drain(..records.len().saturating_sub(MAX_QUEUED_RECORDS));
            }
            (Some(queued), _) if failure_count == 0 => *queued = update,
            // The update that failed is older than the queued one.
            (Some(_), _) => {}
            (None, _) => _ = self.queued.insert(key, QueuedUpdate { update, due_at, failure_count }),
        }
    }

    /// Returns `is_complete`. A report that cannot be written does not count, so one namespace cannot delay it.
    fn update_completion(&mut self) -> bool {
        if self.is_built && !self.is_complete {
            self.is_complete = self.queued.values().all(|queued| queued.failure_count > 0);
        }
        self.is_complete
    }

    fn take_due_update(&mut self) -> Option<(ReportKey, QueuedUpdate)> {
        let is_due = |(name, _): &ReportKey, queued: &QueuedUpdate| match self.is_draining {
            true => *name == ReportName::Evictions && queued.failure_count == 0,
            false => queued.due_at <= Instant::now(),
        };
        // Eviction records go first, because only they are lost in a crash.
        let due = self.queued.iter().filter(|(key, queued)| is_due(key, queued));
        let (key, _) = due.min_by_key(|((name, _), queued)| (*name != ReportName::Evictions, queued.due_at))?;
        self.is_writing = true;
        self.queued.remove_entry(&key.clone())
    }
}

impl ReportStore {
    pub fn new(client: Client, writer: Writer, leadership: Leadership, own_namespace: String) -> Self {
        Self { state: Arc::default(), client, writer, leadership, own_namespace }
    }

    pub fn writer(&self) -> &Writer {
        &self.writer
    }

    /// The number of updates that await their first attempt, or `None` while reports cannot be written.
    pub fn count_backlog(&self) -> Option<usize> {
        let state = self.state.lock();
        (state.synced_term == Some(self.leadership.term()))
            .then(|| state.queued.values().filter(|queued| queued.failure_count == 0).count())
    }

    /// Returns whether every report must be built again, and resets that flag.
    pub fn take_invalidation(&self) -> bool {
        std::mem::take(&mut self.state.lock().is_invalidated)
    }

    pub fn record_all_built(&self) {
        self.state.lock().is_built = true;
    }

    /// Queues a write of `data`, unless the report has it already. Returns whether it did.
    pub fn replace_data(&self, name: ReportName, namespace: &Name, data: String) -> bool {
        let (key, digest, mut state) = ((name, namespace.clone()), compute_digest(&data), self.state.lock());
        let has_changed = state.digests.insert(key.clone(), digest.clone()) != Some(digest);
        if has_changed {
            state.queue_update(key, Update::Replace(data), Instant::now(), 0);
        }
        has_changed
    }

    /// Deletes the report `applications` of each namespace for which `is_managed` is false.
    pub fn retain_namespaces(&self, is_managed: impl Fn(&str) -> bool) {
        let mut state = self.state.lock();
        let is_obsolete =
            |(name, namespace): &ReportKey, _: &mut String| *name == ReportName::Applications && !is_managed(namespace);
        for (key, _) in Vec::from_iter(state.digests.extract_if(.., is_obsolete)) {
            state.queue_update(key, Update::Delete, Instant::now(), 0);
        }
    }

    pub fn append_eviction(&self, namespace: &str, record: EvictionRecord) {
        let (key, update) = ((ReportName::Evictions, namespace.into()), Update::AppendEvictions(vec![record]));
        self.state.lock().queue_update(key, update, Instant::now() + EVICTION_BATCH_DELAY, 0);
    }

    /// Lifts the rate limit for eviction records and stops all other writes. Returns whether any record is unwritten.
    pub fn drain_evictions(&self) -> bool {
        let mut state = self.state.lock();
        state.is_draining = true;
        state.synced_term.is_some()
            && (state.is_writing || state.queued.keys().any(|(name, _)| *name == ReportName::Evictions))
    }

    pub async fn run(self) {
        let (mut resync_at, mut attempted_term, mut was_failing) = (Instant::now(), None, false);
        let mut lacks_permission = false;
        loop {
            if !self.leadership.is_leader() {
                self.leadership.set_publishing(false);
                sleep(WRITE_INTERVAL).await;
                continue;
            }
            let term = self.leadership.term();
            if attempted_term.replace(term) != Some(term) || resync_at <= Instant::now() {
                let result = self.resync(term).await;
                if let (Err(error), false) = (&result, was_failing) {
                    tracing::warn!("`evenkeel list` and `evenkeel evictions` get no data: {error:#}");
                }
                was_failing = result.is_err();
                self.state.lock().synced_term = result.is_ok().then_some(term);
                resync_at = Instant::now() + if was_failing { RESYNC_RETRY_INTERVAL } else { RESYNC_INTERVAL };
            }
            self.leadership.set_publishing(!was_failing && !lacks_permission && self.state.lock().update_completion());
            let due = if was_failing { None } else { self.state.lock().take_due_update() };
            let Some((key, QueuedUpdate { update, failure_count, .. })) = due else {
                sleep(WRITE_INTERVAL).await;
                continue;
            };
            let (outcome, size) = self.write_update(&key, &update).await;
            lacks_permission = outcome == Outcome::Failed(FailureKind::MissingPermission);
            let is_draining = {
                let mut state = self.state.lock();
                match outcome {
                    Outcome::Applied => {}
                    // The namespace or the CRD has been deleted.
                    Outcome::Failed(FailureKind::NotFound) => {
                        resync_at = resync_at.min(Instant::now() + RESYNC_RETRY_INTERVAL);
                    }
                    Outcome::Skipped | Outcome::Failed(_) => {
                        let due_at = Instant::now() + compute_backoff(INITIAL_BACKOFF, MAX_BACKOFF, failure_count);
                        state.queue_update(key, update, due_at, failure_count.saturating_add(1));
                    }
                }
                state.is_writing = false;
                state.is_draining
            };
            if !is_draining {
                sleep(WRITE_INTERVAL.max(Duration::from_secs_f64(size as f64 / MAX_BYTES_PER_SECOND))).await;
            }
        }
    }

    /// Replaces the known digests with those of the stored reports.
    async fn resync(&self, term: u64) -> Result<()> {
        let reports = client::list_metadata::<ControllerReport>(&self.client, &ListParams::default()).await;
        let mut digests =
            BTreeMap::from_iter(reports.context("cannot list controllerreports")?.into_iter().filter_map(|report| {
                let name = report.name?.parse().ok().filter(|name| *name != ReportName::Evictions)?;
                let digest = report.annotations.and_then(|mut annotations| annotations.remove(keys::DIGEST));
                Some(((name, Name::from(report.namespace?)), digest.unwrap_or_default()))
            }));
        let state = &mut *self.state.lock();
        if state.synced_term != Some(term) {
            state.queued.retain(|(name, _), _| *name == ReportName::Evictions);
            (state.is_invalidated, state.is_built, state.is_complete) = (true, false, false);
        }
        digests.retain(|key, _| !state.queued.contains_key(key));
        digests.extend(state.queued.keys().filter_map(|key| Some((key.clone(), state.digests.get(key)?.clone()))));
        state.is_invalidated |= digests != state.digests;
        state.digests = digests;
        Ok(())
    }

    /// Returns the outcome, and the number of bytes of data that were sent.
    async fn write_update(&self, key @ (name, namespace): &ReportKey, update: &Update) -> (Outcome, usize) {
        let stored = match update {
            Update::Replace(data) => return self.apply_report(key, data.clone(), None).await,
            _ => match client::get_report(&self.client, *name, namespace).await {
                Ok(stored) => stored,
                Err(error) => {
                    tracing::warn!(namespace = &**namespace, "cannot read the report {}: {error}", name.as_str());
                    return (Outcome::Failed(FailureKind::Unknown), 0);
                }
            },
        };
        let Update::AppendEvictions(records) = update else {
            let Some(uid) = stored.and_then(|report| report.uid()) else { return (Outcome::Applied, 0) };
            return (self.writer.send_report(Request::delete(name.build_path(namespace), &uid)).await, 0);
        };
        let history = stored.as_ref().map_or_else(|| Ok(EvictionHistory::default()), |report| report.spec.parse_data());
        let mut history = history.unwrap_or_else(|error| {
            tracing::warn!(namespace = &**namespace, "replacing the report evictions, which cannot be read: {error}");
            EvictionHistory::default()
        });
        history.append_records(records, Time::now());
        let data = serde_json::to_string(&history).unwrap_or_default();
        self.apply_report(key, data, stored.and_then(|report| report.resource_version())).await
    }

    /// With a `resource_version`, the write fails if the report has changed since.
    async fn apply_report(
        &self,
        (name, namespace): &ReportKey,
        data: String,
        resource_version: Option<String>,
    ) -> (Outcome, usize) {
        let (size, digest, controller_namespace) = (data.len(), compute_digest(&data), self.own_namespace.clone());
        let spec = ControllerReportSpec {
            format_version: FORMAT_VERSION,
            controller_namespace,
            updated_at: Time::now(),
            data,
        };
        let mut report = ControllerReport::new(name.as_str(), spec);
        report.metadata.resource_version = resource_version;
        report.annotations_mut().insert(keys::DIGEST.to_owned(), digest);
        (self.writer.send_report(Request::apply(&name.build_path(namespace), json!(report))).await, size)
    }
}
