//! Decides when each ControllerReport is built. A round has a time limit, and yields to hand-overs.

mod store;

use std::time::Duration;

use rustc_hash::FxHashMap;
use serde::Serialize;
use tokio::time::Instant;

pub use self::store::ReportStore;
use super::throttle::Throttle;
use crate::{
    api::report::ReportName,
    executor::Victim,
    model::Name,
    policy::{
        ClusterReport, Plan, Snapshot,
        explain::{ApplicationReporter, NamespacePods},
    },
};

/// Rounds take at most a twentieth of the engine's time.
const DUTY_CYCLE_DIVISOR: u32 = 20;
const MIN_ROUND_INTERVAL: Duration = Duration::from_secs(2);
const MAX_ROUND_INTERVAL: Duration = Duration::from_secs(30);
/// A round starts no further namespace after this time.
const ROUND_TIME_LIMIT: Duration = Duration::from_millis(20);
/// A round that is due waits until the cluster has not changed for this long, but at most `MAX_POSTPONEMENT`.
const QUIET_PERIOD: Duration = Duration::from_millis(200);
const MAX_POSTPONEMENT: Duration = Duration::from_secs(2);
/// No report is built while this many wait to be written.
const MAX_BACKLOG: usize = 40;
/// A refresh rebuilds the report of a namespace whose own pods are unchanged. One pod's start can change the positions
/// in every report, so refreshes have lower limits: per namespace, and on the writes for the whole cluster.
const REFRESH_INTERVAL: Duration = Duration::from_secs(10);
const REFRESH_WRITE_INTERVAL: Duration = Duration::from_secs(1);
/// A refresh precedes the namespaces with changed pods only if its report is this much older than theirs.
const REFRESH_PRIORITY_OFFSET: Duration = Duration::from_mins(5);

/// The inputs from which a namespace's report was last built.
struct LastBuild {
    at: Instant,
    generation: u64,
    pod_digest: u64,
}

pub struct Publisher {
    store: ReportStore,
    rounds: Throttle,
    last_builds: FxHashMap<Name, LastBuild>,
    /// Incremented by each change that may alter a plan.
    generation: u64,
    changed_at: Instant,
    due_since: Option<Instant>,
    /// When a postponed refresh may run.
    requeue_at: Option<Instant>,
    next_refresh_at: Instant,
}

fn serialize_data(data: &impl Serialize) -> String {
    serde_json::to_string(data).unwrap_or_default()
}

impl Publisher {
    pub fn new(store: ReportStore) -> Self {
        Self {
            store,
            rounds: Throttle::new(DUTY_CYCLE_DIVISOR, Duration::ZERO, MIN_ROUND_INTERVAL, MAX_ROUND_INTERVAL),
            last_builds: FxHashMap::default(),
            generation: 0,
            changed_at: Instant::now(),
            due_since: None,
            requeue_at: None,
            next_refresh_at: Instant::now(),
        }
    }

    pub fn record_change(&mut self) {
        (self.generation, self.changed_at) = (self.generation + 1, Instant::now());
        self.rounds.request();
    }

    pub fn delay_round(&mut self, duration: Duration) {
        self.rounds.delay(duration);
    }

    pub fn record_eviction(&self, victim: &Victim) {
        let namespace = victim.pod.pod.split('/').next().unwrap_or_default();
        self.store.append_eviction(namespace, victim.build_record());
    }

    /// See [`ReportStore::drain_evictions`].
    pub fn drain_evictions(&self) -> bool {
        self.store.drain_evictions()
    }

    /// Whether [`Self::run_round`] should be called with a current plan.
    pub fn is_round_due(&mut self) -> bool {
        if self.store.take_invalidation() {
            self.last_builds.clear();
            self.rounds.request();
        }
        if self.requeue_at.take_if(|at| *at <= Instant::now()).is_some() {
            self.rounds.request();
        }
        if !self.rounds.is_due() || self.store.count_backlog().is_none_or(|count| count > MAX_BACKLOG / 2) {
            return false;
        }
        let is_quiet = self.changed_at.elapsed() >= QUIET_PERIOD && self.store.writer().count_in_flight() == 0;
        is_quiet || self.due_since.get_or_insert_with(Instant::now).elapsed() >= MAX_POSTPONEMENT
    }

    /// `started_at` is when planning began, so that the duty cycle includes it.
    pub fn run_round(&mut self, snapshot: Snapshot<'_>, plan: &Plan, started_at: Instant) {
        let (Snapshot { cluster, now, .. }, round_time) = (snapshot, Instant::now());
        let cluster_data = serialize_data(&ClusterReport::new(cluster, plan, now));
        self.store.replace_data(ReportName::Cluster, &cluster.options.namespace.as_str().into(), cluster_data);

        let namespaces = NamespacePods::group_by_namespace(snapshot, plan);
        self.last_builds.retain(|namespace, _| namespaces.contains_key(&**namespace));
        self.store.retain_namespaces(|namespace| namespaces.contains_key(namespace));
        // Each with its priority and, for a refresh, its earliest time.
        let mut outdated =
            Vec::from_iter(namespaces.values().filter_map(|pods| match self.last_builds.get(pods.namespace) {
                None => Some((None, None, pods)),
                Some(last) if last.pod_digest != pods.digest => Some((Some(last.at), None, pods)),
                Some(last) if last.generation == self.generation => None,
                Some(last) => Some((Some(last.at + REFRESH_PRIORITY_OFFSET), Some(last.at + REFRESH_INTERVAL), pods)),
            }));
        outdated.sort_unstable_by_key(|(priority, _, pods)| (*priority, pods.namespace));

        let mut capacity = MAX_BACKLOG.saturating_sub(self.store.count_backlog().unwrap_or(MAX_BACKLOG));
        let (mut reporter, mut deadline, mut requeue_at) = (None, None, None::<Instant>);
        for (_, refresh_at, pods) in outdated {
            let earliest = refresh_at.map_or(round_time, |at| at.max(self.next_refresh_at));
            if earliest > round_time || capacity == 0 || deadline.is_some_and(|deadline| Instant::now() >= deadline) {
                requeue_at = Some(requeue_at.map_or(earliest, |at| at.min(earliest)));
                continue;
            }
            let reporter = reporter.get_or_insert_with(|| ApplicationReporter::new(snapshot, plan));
            deadline.get_or_insert_with(|| Instant::now() + ROUND_TIME_LIMIT);
            let data = serialize_data(&reporter.build_report(pods));
            if self.store.replace_data(ReportName::Applications, pods.namespace, data) {
                capacity -= 1;
                if refresh_at.is_some() {
                    let burst_start = round_time.checked_sub(REFRESH_INTERVAL).unwrap_or(round_time);
                    self.next_refresh_at = self.next_refresh_at.max(burst_start) + REFRESH_WRITE_INTERVAL;
                }
            }
            let build = LastBuild { at: round_time, generation: self.generation, pod_digest: pods.digest };
            self.last_builds.insert(pods.namespace.clone(), build);
        }
        if self.last_builds.len() == namespaces.len() {
            self.store.record_all_built();
        }
        (self.requeue_at, self.due_since) = (requeue_at, None);
        self.rounds.record_run(started_at);
    }
}
