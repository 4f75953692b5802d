//! The event loop that owns the model: it applies changes, plans, executes the plan and reports.

use std::{sync::Arc, time::Duration};

use tokio::{
    sync::mpsc,
    time::{Instant, sleep_until, timeout, timeout_at},
};

use super::{
    accounting::Accountant,
    admission_updater::AdmissionUpdater,
    dispatch::dispatch_write,
    eviction_recorder::EvictionRecorder,
    health::Health,
    message::Message,
    metrics::{HandOverTracker, Metrics},
    placeholders,
    publisher::{Publisher, ReportStore},
    status_reporter::StatusReporter,
    throttle::Throttle,
    writer::Writer,
};
use crate::{
    client::{Backoff, Change, SyncState},
    executor::{Executor, FailureKind, Outcome, Patch, WriteResult},
    leader_election::Leadership,
    model::{Cluster, Kind, Time, TreeVersion},
    policy::{Cache, Plan},
};

/// How often an idle engine checks whether this replica is active.
const LEADERSHIP_POLL_INTERVAL: Duration = Duration::from_millis(100);
/// Limits the messages handled per iteration, so that a burst cannot delay a due cycle.
const MAX_MESSAGES_PER_BATCH: usize = 4096;
/// Reports need a plan, so they are retried after this time while planning is deferred.
const DEFERRED_REPORT_DELAY: Duration = Duration::from_millis(100);
const INITIAL_BACKOFF: Duration = Duration::from_millis(20);
/// How long a stopping engine continues to send queued writes.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(1);

/// What connects the engine to the rest of the process.
pub struct EngineHandles {
    pub messages: mpsc::Receiver<Message>,
    pub report_store: ReportStore,
    pub accountant: Accountant,
    pub admission: AdmissionUpdater,
    pub leadership: Leadership,
    pub health: Arc<Health>,
    pub metrics: Arc<Metrics>,
}

pub struct Engine {
    cluster: Cluster,
    cache: Cache,
    sync_state: SyncState,
    messages: mpsc::Receiver<Message>,
    executor: Executor,
    writer: Writer,
    accountant: Accountant,
    eviction_recorder: EvictionRecorder,
    reporter: StatusReporter,
    publisher: Publisher,
    hand_overs: HandOverTracker,
    leadership: Leadership,
    /// The last leader election term in which a cycle ran.
    term: Option<u64>,
    admission: AdmissionUpdater,
    health: Arc<Health>,
    metrics: Arc<Metrics>,
    cycles: Throttle,
    reports: Throttle,
    requeue_at: Option<Instant>,
    backoff: Backoff,
}

impl Engine {
    pub fn new(mut cluster: Cluster, handles: EngineHandles) -> Self {
        let EngineHandles { messages, report_store, accountant, admission, leadership, health, metrics } = handles;
        Accountant::prepare_cluster(&mut cluster);
        Self {
            cluster,
            cache: Cache::default(),
            sync_state: SyncState::default(),
            messages,
            executor: Executor::default(),
            writer: report_store.writer().clone(),
            publisher: Publisher::new(report_store),
            accountant,
            eviction_recorder: EvictionRecorder::default(),
            reporter: StatusReporter::default(),
            hand_overs: HandOverTracker::default(),
            leadership,
            term: None,
            admission,
            health,
            metrics,
            cycles: Throttle::for_urgent_task(),
            reports: Throttle::for_background_task(Duration::from_secs(1), Duration::from_secs(15)),
            requeue_at: None,
            backoff: Backoff::new(INITIAL_BACKOFF),
        }
    }

    pub async fn run(&mut self) {
        loop {
            let is_leader = self.leadership.is_leader();
            let leader_deadlines = [self.cycles.get_due_time(), self.reports.get_due_time(), self.requeue_at]
                .into_iter()
                .filter(|_| is_leader);
            let due = leader_deadlines.chain([self.admission.get_due_time()]).flatten();
            let next = due
                .filter(|_| self.sync_state.has_synced())
                .fold(Instant::now() + LEADERSHIP_POLL_INTERVAL, Instant::min);
            let first = timeout_at(next, self.messages.recv()).await.ok().flatten();
            first.into_iter().for_each(|message| self.handle_message(message));
            for _ in 0..MAX_MESSAGES_PER_BATCH {
                let Ok(message) = self.messages.try_recv() else { break };
                self.handle_message(message);
            }
            self.accountant.update(&mut self.cluster, &mut self.cache, self.sync_state.has_synced());
            if is_leader && self.reporter.past_usage.is_outdated(&self.cluster, Time::now()) {
                self.reports.request();
            }
            if self.sync_state.has_synced() {
                if self.admission.take_schedule_change() {
                    self.cycles.request();
                }
                self.admission.publish_snapshot_if_due(&mut self.cluster, &mut self.cache);
                self.run_cycle();
            } else if self.sync_state.has_missing_crd() {
                // No replica can ungate pods, and the webhook gates none without a snapshot.
                self.admission.withdraw_snapshot();
            }
            self.health.set_missing_crd(self.sync_state.has_missing_crd());
            self.health.record_heartbeat(self.sync_state.has_synced());
        }
    }

    /// Sends queued writes and their events for up to `DRAIN_TIMEOUT`, and returns once no request is outstanding.
    pub async fn shutdown(&mut self) {
        self.admission.gate_all_pods();
        self.writer.begin_drain();
        let drain = async {
            loop {
                let is_idle = self.writer.count_in_flight() == 0;
                while let Ok(message) = self.messages.try_recv() {
                    self.handle_message(message);
                }
                self.flush_eviction_summaries();
                let has_eviction_records = self.publisher.drain_evictions();
                let is_done = is_idle && self.writer.count_queued_reports() == 0 && !has_eviction_records;
                sleep_until(Instant::now() + Duration::from_millis(50)).await;
                if is_done {
                    break;
                }
            }
        };
        drop(timeout(DRAIN_TIMEOUT, drain).await);
        self.writer.close().await;
    }

    fn handle_message(&mut self, message: Message) {
        match message {
            Message::Change(change) => self.handle_change(change, Time::now()),
            Message::WriteResult(result) => self.handle_write_result(&result, Time::now()),
        }
    }

    fn handle_change(&mut self, change: Change, now: Time) {
        if self.sync_state.has_synced() {
            self.metrics.record_change(&self.cluster, &change);
        }
        let may_be_admitting = self.sync_state.has_synced() && self.leadership.is_leader();
        let gated_pod_key = self.admission.inspect_change(&self.cluster, &change, may_be_admitting);
        let reconfigured = self.cluster.controller_state.reconfigured_at;
        let Some(kind) = self.sync_state.apply(&mut self.cluster, change, now) else { return };
        if let Some(id) = gated_pod_key.and_then(|key| self.cluster.find_pod_id(&key)) {
            self.admission.record_gated_pod(&self.cluster.pods[id], now);
        }
        if kind == Kind::PauseConfigMap
            || reconfigured != self.cluster.controller_state.reconfigured_at
            || !self.sync_state.has_synced()
        {
            self.writer.cancel_queued_evictions();
        }
        self.admission.record_change(kind, self.sync_state.has_synced());
        self.cycles.request();
    }

    fn handle_write_result(&mut self, result: &WriteResult, now: Time) {
        match result {
            WriteResult::Patch(Patch::Ungate { pod, .. }, Outcome::Applied) => {
                self.metrics.ungated_pods.inc();
                if let Some(pod) = self.cluster.find_pod(pod) {
                    self.metrics.pending_duration.observe(now.since(self.cluster.pods[pod].created_at).as_secs_f64());
                }
            }
            WriteResult::Patch(..) => {}
            WriteResult::Evict(victims) => {
                for (victim, _) in victims.iter().filter(|(_, outcome)| *outcome == Outcome::Applied) {
                    self.eviction_recorder.record_eviction(victim);
                    self.metrics.record_eviction(victim);
                    self.publisher.record_eviction(victim);
                }
            }
        }
        for event in self.executor.confirm(&mut self.cluster, result, now) {
            self.writer.queue_event(event);
        }
        if result.requires_new_plan() {
            self.cycles.request();
        }
        let is_namespaced = !matches!(result, WriteResult::Patch(Patch::Hold { .. }, _));
        result.list_outcomes().into_iter().for_each(|outcome| self.update_backoff(outcome, is_namespaced));
    }

    /// Delays the next cycle after a failed write, and records the outcome for the health checks.
    fn update_backoff(&mut self, outcome: Outcome, is_namespaced: bool) {
        match outcome {
            Outcome::Applied => {
                self.backoff.reset();
                self.health.record_write(true);
                return;
            }
            Outcome::Skipped | Outcome::Failed(FailureKind::DisruptionBudget) => return,
            // The cache is behind, and needs only the initial delay to catch up.
            Outcome::Failed(FailureKind::NotFound | FailureKind::Conflict) => self.backoff.reset(),
            // One namespace can cause these failures, so only the pod's own back-off applies.
            Outcome::Failed(FailureKind::Denied | FailureKind::Throttled | FailureKind::Unknown) if is_namespaced => {
                return;
            }
            Outcome::Failed(FailureKind::Denied) => {}
            Outcome::Failed(FailureKind::MissingPermission | FailureKind::Throttled | FailureKind::Unknown) => {
                self.health.record_write(false)
            }
        }
        self.cycles.delay(self.backoff.next_delay());
    }

    /// Sends the writes of `plan`, and returns when to plan again even if nothing changes.
    fn execute_plan(&mut self, plan: &Plan, now: Time) -> Option<Time> {
        let actions = self.executor.assume(&mut self.cluster, plan, now);
        for write in actions.writes {
            dispatch_write(&self.cluster, write, &self.writer);
        }
        for (preemptor, failure) in actions.hold_failures {
            tracing::warn!(claimant = &*preemptor.pod, reason = failure.code(), "a hand-over failed");
            self.metrics.hand_overs.increment(failure.code());
        }
        actions.requeue_at
    }

    fn flush_eviction_summaries(&mut self) {
        for event in self.eviction_recorder.drain_events(&self.cluster) {
            self.writer.queue_event(event);
        }
    }

    fn run_cycle(&mut self) {
        if !self.leadership.is_leader() {
            return self.admission.gate_all_pods();
        }
        let (started_at, now) = (Instant::now(), Time::now());
        if self.term.replace(self.leadership.term()) != self.term {
            // The cache may not show the previous active replica's writes yet.
            self.cluster.controller_state.reconfigured_at = Some(now);
            self.admission.record_unknown_demand(now);
            self.hand_overs = HandOverTracker::default();
            self.cycles.request();
        }
        if self.requeue_at.take_if(|requeue_at| *requeue_at <= started_at).is_some() {
            self.cycles.request();
        }
        if self.reporter.has_expiring_events(now) {
            self.reports.request();
        }
        let is_report_due = self.reports.is_due();
        let has_changes = self.cycles.get_due_time().is_some();
        if has_changes {
            self.publisher.record_change();
        }
        let is_publication_due = self.publisher.is_round_due();
        if !self.cycles.is_due() && !is_report_due && !is_publication_due {
            return;
        }
        self.cluster.refresh_jobs(now);
        self.cluster.controller_state.tree_version =
            Some(TreeVersion::from_cluster(self.leadership.tree_version(), &self.cluster, now));
        self.leadership.set_tree_version(self.cluster.controller_state.tree_version);
        let snapshot = self.cache.update_snapshot(&self.cluster, now);
        if let Some(deferred_until) = self.admission.update_spare_capacity(snapshot) {
            self.requeue_at = Some(started_at + deferred_until.since(now));
            self.cycles.record_run(started_at);
            self.publisher.delay_round(DEFERRED_REPORT_DELAY);
            return self.reports.delay(DEFERRED_REPORT_DELAY);
        }
        let plan = snapshot.build_plan();
        self.metrics.plan_duration.observe(started_at.elapsed().as_secs_f64());
        self.requeue_at = self.execute_plan(&plan, now).map(|requeue_at| started_at + requeue_at.since(now));
        self.hand_overs.update(&self.cluster, &plan, &self.metrics, now);
        self.cycles.record_run(started_at);
        self.cycles.delay(self.writer.estimate_queue_delay());

        if is_publication_due {
            self.publisher.run_round(self.cache.update_snapshot(&self.cluster, now), &plan, started_at);
        }
        let mut has_backlog = has_changes;
        if is_report_due {
            let (started_at, writer) = (Instant::now(), &self.writer);
            if writer.count_queued_reports() == 0 {
                placeholders::reconcile_placeholders(&self.cluster, &plan, writer);
            } else {
                has_backlog = true;
            }
            has_backlog |=
                self.reporter.report(self.cache.update_snapshot(&self.cluster, now), &plan, writer, &self.metrics);
            self.flush_eviction_summaries();
            self.reports.record_run(started_at);
        }
        if has_backlog || !self.eviction_recorder.is_empty() {
            self.reports.request();
        }
    }
}
