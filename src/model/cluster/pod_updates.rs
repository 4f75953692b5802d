//! Applies a pod's watch events, and records what the difference from its previous version means.

use std::time::Duration;

use super::Cluster;
use crate::{
    api::hold::StartReason,
    model::{InheritedAnnotation, Node, Phase, Pod, Time, pod_times::StoredEnd, wire},
};

/// A preemptor that fails sooner after starting has wasted its victims' eviction.
const MIN_PREEMPTOR_RUNTIME: Duration = Duration::from_mins(1);

impl Cluster {
    pub(super) fn remove_pod(&mut self, key: &str, now: Time) -> bool {
        let Some(pod) = self.pods.remove(key) else { return false };
        self.record_pod_exit(&pod, None, now);
        self.record_run(&pod, (!pod.has_ended()).then_some(now));
        self.record_daemon_exit(&pod, now);
        self.update_jobs(now, |jobs, store| jobs.remove_pod(&pod, store));
        self.update_deferred_members(now, |members, sources, store| {
            members.update_pod(key, Some(&pod), sources, store)
        });
        true
    }

    pub(super) fn apply_pod(&mut self, pod: wire::Pod, now: Time) -> bool {
        let stored_end = StoredEnd::new(&pod.status);
        let mut pod = Pod::new(pod, &mut self.interners, now);
        let old = self.pods.remove(&pod.key);
        if let Some(old) = old.as_ref().filter(|old| old.uid == pod.uid) {
            pod.assumed = old.assumed;
            pod.assumed.nominated &= pod.nominated_node == old.nominated_node;
        }
        self.update_pod_runs(old.as_ref(), &mut pod, stored_end, now);
        if let Some(old) = old.as_ref().filter(|old| old.uid != pod.uid || old.get_job_uid() != pod.get_job_uid()) {
            self.update_jobs(now, |jobs, store| jobs.remove_pod(old, store));
        }
        let has_projection_changed = self.update_jobs(now, |jobs, store| jobs.observe_pod(&mut pod, store));
        let mut changed = true;
        if let Some(old) = &old {
            if old.uid == pod.uid {
                // The nomination's watch event precedes the ungate's, and lacks the annotations that the ungate adds.
                if pod.gated && pod.assumed.ungated {
                    pod.surge = old.surge;
                }
                self.record_failed_start(old, &pod, now);
                pod.relabelled = old.relabelled || old.identity.queue != pod.identity.queue;
                changed = self.could_affect_plan(old, &pod);
                if old.spec != pod.spec && old.spec.requests != pod.spec.requests {
                    self.controller_state.record_resize(pod.key.clone(), now);
                }
            }
            if old.uid != pod.uid || !pod.is_running() {
                self.record_pod_exit(old, Some(&pod).filter(|new| new.uid == old.uid), now);
            }
            // Another replica wrote the successor annotation that is also pending in this replica.
            if pod.is_successor && !old.is_successor && !pod.assumed.successor {
                self.controller_state
                    .consume_pending_annotation(pod.owner_key().clone(), InheritedAnnotation::Successor);
            }
        }
        if pod.is_running() && !old.as_ref().is_some_and(|old| old.uid == pod.uid && old.node.is_some()) {
            self.controller_state.recent_exits.record_binding(&pod);
        }
        // A finished pod uses no capacity, but a succeeded pod still counts towards its gang's `min_members`.
        let key = pod.key.clone();
        if pod.has_ended() && !(pod.phase == Phase::Succeeded && pod.identity.may_be_in_gang()) {
            changed = old.is_some();
        } else {
            self.pods.insert(pod);
        }
        if changed {
            self.update_deferred_members(now, |members, sources, store| {
                members.update_pod(&key, old.as_ref(), sources, store)
            });
        }
        changed || has_projection_changed
    }

    /// Records what the change from `old` to `pod` means for accounting, and keeps the time of an earlier binding.
    fn update_pod_runs(&mut self, old: Option<&Pod>, pod: &mut Pod, stored_end: StoredEnd, now: Time) {
        let previous = old.filter(|old| old.uid == pod.uid && old.node.is_some());
        match (previous, old) {
            (Some(previous), _) => pod.bound_at = previous.bound_at,
            (None, Some(replaced)) => self.record_run(replaced, (!replaced.has_ended()).then_some(now)),
            (None, None) => {}
        }
        if pod.has_ended() {
            self.record_run(pod, stored_end.estimate_time(previous.is_some_and(|previous| !previous.has_ended()), now));
        } else if previous.is_none() && pod.node.is_some() {
            self.controller_state.pod_runs.record_binding(pod);
        }
    }

    fn record_run(&mut self, pod: &Pod, ended_at: Option<Time>) {
        let Some(ended_at) = ended_at else { return };
        // Only the replica that sent an eviction has assumed it. The others see it in the hold.
        let hold = pod.node.as_ref().and_then(|node| self.nodes.get(node.as_str())?.hold());
        let mut victims = hold.into_iter().flat_map(|hold| &hold.claimants).flat_map(|claimant| &claimant.victims);
        let is_victim = pod.disrupted && (pod.assumed.evicted || victims.any(|victim| victim.pod.uid == pod.uid));
        self.controller_state.pod_runs.record_run(pod, ended_at, is_victim);
    }

    fn could_affect_plan(&self, old: &Pod, new: &Pod) -> bool {
        // Readiness matters only to a budget, and a later start time only makes a pod less evictable.
        let prefix = &new.key[..=new.namespace().len()];
        let mut budgets =
            self.disruption_budgets.range::<str, _>((std::ops::Bound::Included(prefix), std::ops::Bound::Unbounded));
        let has_budgets = budgets.next().is_some_and(|(key, _)| key.starts_with(prefix));
        let phase = if has_budgets || new.has_ended() { old.phase } else { new.phase };
        Pod { phase, started_at: new.started_at, ..old.clone() } != *new
    }

    /// Records when `pod` frees its capacity, unless the controller evicted it.
    fn record_freed_capacity(&mut self, pod: &Pod, latest: Option<&Pod>, now: Time) {
        let deadline = latest.filter(|latest| !latest.has_ended()).and_then(|latest| latest.deletion_deadline);
        let freed_at = deadline.map_or(now, |deadline| deadline.max(now));
        // Only the replica that sent an eviction has assumed it. The others see the condition and the hold.
        let is_node_held =
            pod.node.as_ref().and_then(|node| self.nodes.get(node.as_str())).is_some_and(|node| node.hold().is_some());
        let is_victim = is_node_held && latest.unwrap_or(pod).disrupted;
        if pod.is_running() && !pod.identity.is_node_owned && !is_victim {
            self.controller_state.recent_exits.record_exit(pod, freed_at);
        } else if pod.is_terminating() && !pod.has_ended() {
            self.controller_state.recent_exits.update_exit(pod, freed_at);
        }
    }

    /// Backs off the owner of a preemptor that the kubelet rejected, or that failed within `MIN_PREEMPTOR_RUNTIME`.
    fn record_failed_start(&mut self, old: &Pod, new: &Pod, now: Time) {
        let has_failed = new.phase == Phase::Failed && !old.has_ended() && !new.is_terminating();
        let is_early = old.phase == Phase::Pending || now < old.started_at + MIN_PREEMPTOR_RUNTIME;
        if has_failed
            && is_early
            && new.start_reason != StartReason::Fits
            && let Some(node) = &new.node
        {
            self.controller_state.record_failed_start(new.owner_key().clone(), node.as_str().into(), now);
        }
    }

    fn record_daemon_exit(&mut self, pod: &Pod, now: Time) {
        if let Some(node) = pod.node.as_ref().filter(|_| pod.identity.is_node_owned) {
            self.controller_state.record_daemon_exit(node.as_str().into(), now);
        }
    }

    /// Records the exit of a previously running `pod`, unless the controller evicted it.
    fn record_pod_exit(&mut self, pod: &Pod, latest: Option<&Pod>, now: Time) {
        self.record_freed_capacity(pod, latest, now);
        let Some(node) = pod.node.as_ref().filter(|_| pod.is_running() && !pod.identity.is_node_owned) else {
            return;
        };
        let (node, latest) = (self.nodes.get(&***node), latest.unwrap_or(pod));
        if let Some(owner) = &pod.identity.owner
            && node.is_none_or(Node::is_draining)
            && latest.phase != Phase::Succeeded
        {
            self.controller_state.add_pending_annotation(owner.uid.clone(), InheritedAnnotation::Successor, now);
        }
        let may_be_victim = pod.identity.may_be_in_gang() || node.is_some_and(|node| node.hold().is_some());
        if may_be_victim && !latest.disrupted {
            self.controller_state.record_non_evicted_exit(pod.uid.clone(), now);
        }
    }
}
