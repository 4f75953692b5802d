//! Keeps current what the webhook reads: the admission snapshot, and the capacity for pods that get no gate.

use std::{sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::{sync::watch, time::Instant};

use super::throttle::Throttle;
use crate::{
    api::keys,
    client::Change,
    model::{Cluster, Kind, Object, Pod, Time},
    policy::{AdmissionSnapshot, Cache, Snapshot, SpareCapacity, UngatedAdmissions},
};

pub struct AdmissionUpdater {
    snapshot_sender: watch::Sender<Option<Arc<AdmissionSnapshot>>>,
    ungated_admissions: Arc<Mutex<UngatedAdmissions>>,
    /// The snapshot is rebuilt promptly after a configuration change, and less often after node or pod changes.
    config_updates: Throttle,
    workload_updates: Throttle,
    /// When a schedule outdates the snapshot. It is compared with the wall clock, which may be stepped.
    next_schedule_change: Option<Time>,
}

impl AdmissionUpdater {
    pub fn new(
        snapshot_sender: watch::Sender<Option<Arc<AdmissionSnapshot>>>,
        ungated_admissions: Arc<Mutex<UngatedAdmissions>>,
    ) -> Self {
        Self {
            snapshot_sender,
            ungated_admissions,
            config_updates: Throttle::for_urgent_task(),
            // The webhook waits only about a second for a Spark executor's driver to appear in the snapshot.
            workload_updates: Throttle::for_background_task(Duration::from_millis(250), Duration::from_secs(1)),
            next_schedule_change: None,
        }
    }

    pub fn get_due_time(&self) -> Option<Instant> {
        [&self.config_updates, &self.workload_updates].into_iter().filter_map(Throttle::get_due_time).min()
    }

    /// Call before `change` is applied to `cluster`. If this replica `may_be_admitting` pods without a gate, returns the
    /// key of a new gated pod, which a standby may have reviewed.
    pub fn inspect_change(&self, cluster: &Cluster, change: &Change, may_be_admitting: bool) -> Option<String> {
        match change {
            Change::Applied(object @ Object::Pod(pod)) => {
                if let Some(id) = pod.metadata.annotation(keys::ADMISSION) {
                    self.ungated_admissions.lock().remove(id);
                }
                let key = (may_be_admitting && !pod.spec.scheduling_gates.is_empty()).then(|| object.key());
                key.filter(|key| cluster.find_pod_id(key).is_none())
            }
            Change::Applied(Object::Job(job)) if job.spec.suspend => {
                self.gate_all_pods();
                None
            }
            _ => None,
        }
    }

    /// Call after an object of `kind` has changed in a way that could affect a plan.
    pub fn record_change(&mut self, kind: Kind, has_synced: bool) {
        let is_configuration = matches!(kind, Kind::Queue | Kind::Partition | Kind::Namespace | Kind::PauseConfigMap);
        if is_configuration || kind == Kind::Node || !has_synced {
            self.gate_all_pods();
        }
        if is_configuration { &mut self.config_updates } else { &mut self.workload_updates }.request();
    }

    pub fn record_gated_pod(&self, pod: &Pod, now: Time) {
        self.ungated_admissions.lock().record_gated_pod(pod, now);
    }

    pub fn record_unknown_demand(&self, now: Time) {
        self.ungated_admissions.lock().record_unknown_demand(now);
    }

    /// Applies until the next [`Self::update_spare_capacity`].
    pub fn gate_all_pods(&self) {
        self.ungated_admissions.lock().invalidate();
    }

    /// See [`UngatedAdmissions::update`].
    #[must_use]
    pub fn update_spare_capacity(&self, snapshot: Snapshot<'_>) -> Option<Time> {
        let spare = SpareCapacity::new(snapshot);
        self.ungated_admissions.lock().update(spare, snapshot.now)
    }

    /// Returns whether a schedule has taken effect or ended since the last call, and requests a snapshot if so.
    pub fn take_schedule_change(&mut self) -> bool {
        let has_changed = self.next_schedule_change.take_if(|time| *time <= Time::now()).is_some();
        if has_changed {
            self.config_updates.request();
        }
        has_changed
    }

    /// Also drops what has expired from `cluster`, because a standby runs no cycles.
    pub fn publish_snapshot_if_due(&mut self, cluster: &mut Cluster, cache: &mut Cache) {
        if self.config_updates.is_due() || self.workload_updates.is_due() {
            let (started_at, now) = (Instant::now(), Time::now());
            self.snapshot_sender
                .send_replace(Some(Arc::new(AdmissionSnapshot::new(cache.update_snapshot(cluster, now)))));
            self.next_schedule_change = cache.get_next_schedule_change();
            cluster.controller_state.prune_expired(now);
            cluster.refresh_jobs(now);
            self.config_updates.record_run(started_at);
            self.workload_updates.record_run(started_at);
        }
    }

    pub fn withdraw_snapshot(&self) {
        self.snapshot_sender.send_replace(None);
    }
}
