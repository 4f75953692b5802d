//! Converts the steps of a plan into writes, and assumes them in the model.

mod holds;

use std::{cmp::Reverse, collections::hash_map::Entry, time::Duration};

use rustc_hash::FxHashMap;

use super::{
    Executor,
    event::{Event, EventReason, EventType, ObjectRef},
    victim::Victim,
    write::{Patch, PodChange, PodPatchKind, Write},
};
use crate::{
    api::{
        hold::{PodRef, StartReason},
        keys, reasons,
    },
    model::{Cluster, InheritedAnnotation, Name, PodId, Time},
    policy::{Eviction, EvictionSet, HoldFailure, Plan, Start, Ungate},
};

/// The requeue delay after a step was left to a later plan, because too many writes are unconfirmed.
const SATURATED_REQUEUE_DELAY: Duration = Duration::from_millis(100);
/// A patch that has not been observed in the watch after this interval is issued again.
const RESEND_INTERVAL: Duration = Duration::from_secs(5);

/// What the caller must do to execute a plan.
#[derive(Debug, Default)]
pub struct Actions {
    /// In the order in which they should be sent.
    pub writes: Vec<Write>,
    /// The preemptors whose hold has failed, each listed only once across consecutive plans.
    pub hold_failures: Vec<(PodRef, HoldFailure)>,
    /// When to plan again even if nothing changes.
    pub requeue_at: Option<Time>,
}

impl Executor {
    /// Returns the writes for `plan`, which must have been built from `cluster` in its current state.
    pub fn assume(&mut self, cluster: &mut Cluster, plan: &Plan, now: Time) -> Actions {
        self.unobserved_patches.retain(|(uid, _), issued_at| {
            // A duplicate of a patch that is still in flight would only lengthen its namespace's queue.
            if self.in_flight.has_patch_for(uid) {
                *issued_at = now;
            }
            *issued_at + RESEND_INTERVAL > now
        });
        self.reported_failures.retain(|_, listed_at| *listed_at + RESEND_INTERVAL > now);
        self.dry_run_samples.prune_expired(now);

        let mut builder =
            ActionsBuilder { executor: self, cluster, now, actions: Actions::default(), has_deferred_steps: false };
        // The last steps of a hand-over go first, which keeps holds short.
        builder.ungate_pods(plan);
        let (unverified, dry_runs) = builder.find_unverified_preemptors(plan);
        let is_ready = |set: &&EvictionSet| set.is_ready && !set.preemptors.iter().any(|pod| unverified.contains(pod));
        plan.evictions.iter().filter(is_ready).for_each(|set| builder.evict_victims(set));
        builder.write_holds_and_tolerations(plan);
        builder.write_dry_runs(&dry_runs);
        builder.write_nominations(plan);
        builder.write_notices(plan);
        builder.write_annotations(plan);
        builder.restore_job_tracking(plan);
        builder.record_hold_failures(plan);
        // This step changes the projected pods, so the ids in `plan` are not read after it.
        builder.write_job_changes(plan);
        let ActionsBuilder { actions, has_deferred_steps, .. } = builder;

        let oldest = self.unobserved_patches.values().chain(self.reported_failures.values()).min();
        let resend_at = oldest.map(|issued_at| *issued_at + RESEND_INTERVAL);
        let retry_at = has_deferred_steps.then(|| now + SATURATED_REQUEUE_DELAY);
        Actions { requeue_at: [plan.requeue_at, resend_at, retry_at].into_iter().flatten().min(), ..actions }
    }

    /// Records a patch as issued. Returns false if one of the same `kind` is still unobserved.
    fn try_track_patch(&mut self, uid: &Name, kind: PodPatchKind, now: Time) -> bool {
        let Entry::Vacant(entry) = self.unobserved_patches.entry((uid.clone(), kind)) else { return false };
        entry.insert(now);
        true
    }
}

struct ActionsBuilder<'a> {
    executor: &'a mut Executor,
    cluster: &'a mut Cluster,
    now: Time,
    actions: Actions,
    has_deferred_steps: bool,
}

impl ActionsBuilder<'_> {
    fn push_write(&mut self, write: Write) {
        match &write {
            Write::Patch(patch) => self.executor.in_flight.add_patch(patch),
            Write::Evict(_) => self.executor.in_flight.add_write(None),
            Write::Annotate { .. } | Write::Event(_) => {}
        }
        self.actions.writes.push(write);
    }

    /// Returns whether a write to `pod` must be left to a later plan. `None` stands for a hold or an eviction set.
    fn defer_if_saturated(&mut self, pod: Option<PodId>) -> bool {
        let is_saturated = !self.executor.in_flight.has_capacity(pod.map(|pod| self.cluster.pods[pod].namespace()));
        self.has_deferred_steps |= is_saturated;
        is_saturated
    }

    fn ungate_pods(&mut self, plan: &Plan) {
        let mut starts: Vec<&Start> = plan.starts.iter().filter(|start| start.ungate.is_some()).collect();
        // Higher priorities go first: kube-scheduler would preempt if a lower-priority pod took their capacity.
        starts.sort_by_key(|start| {
            let priority = self.cluster.pods[start.pod].spec.priority;
            (Reverse(priority), start.ungate.as_ref().map(|ungate| !ungate.nominate))
        });
        starts.into_iter().for_each(|start| self.start_pod(start));

        let hold_ids: FxHashMap<PodId, &Name> =
            plan.starts.iter().filter_map(|start| Some((start.pod, start.tolerate.as_ref()?))).collect();
        for pod in &plan.pods_to_ungate {
            let change = PodChange { tolerate: hold_ids.get(pod).copied().cloned(), ..PodChange::default() };
            self.ungate_pod(*pod, change, None);
        }
    }

    fn start_pod(&mut self, start: &Start) {
        let Some(ungate) = &start.ungate else { return };
        let node = self.cluster.nodes.get(&start.node).map(|node| node.name.clone());
        let node =
            node.filter(|node| ungate.nominate && self.cluster.pods[start.pod].nominated_node.as_ref() != Some(node));
        let change = self.build_ungate_change(start, ungate);
        self.ungate_pod(start.pod, change, node.is_some().then(|| start.node.clone()));

        let pod = &mut self.cluster.pods[start.pod];
        if pod.assumed.ungated {
            pod.nominated_node = node.or(pod.nominated_node.take());
            pod.surge = ungate.surge;
        }
    }

    fn build_ungate_change(&self, start: &Start, ungate: &Ungate) -> PodChange {
        let mut change = PodChange {
            ungate: true,
            tolerate: start.tolerate.clone(),
            partition_affinity: ungate.partition_affinity.clone(),
            queue_label: ungate.leaf.clone(),
            ..PodChange::default()
        };
        if self.cluster.pods[start.pod].start_reason != start.reason {
            change.annotations.push(build_started_annotation(start.reason));
        }
        change.annotations.extend(ungate.no_leaf.then(|| build_flag_annotation(keys::NO_LEAF)));
        change.annotations.extend(ungate.surge.map(|old_count| (keys::SURGE, Some(old_count.to_string()))));
        change
    }

    fn ungate_pod(&mut self, pod: PodId, change: PodChange, nominated_node: Option<Name>) {
        // Gang members are exempt from the in-flight bound, so that a gang is never ungated in part.
        if !self.cluster.pods[pod].identity.may_be_in_gang() && self.defer_if_saturated(Some(pod)) {
            return;
        }
        let pod = &mut self.cluster.pods[pod];
        let toleration = PodPatchKind::Toleration { existing_count: pod.tolerated_holds.len() };
        if pod.assumed.write_backoff.until <= self.now
            && (change.tolerate.is_none() || self.executor.try_track_patch(&pod.uid, toleration, self.now))
        {
            pod.assumed.ungated = true;
            let (pod, change) = (pod.reference(), PodChange { ungate: true, ..change });
            self.push_write(Write::Patch(Patch::Ungate { pod, change, nominated_node }));
        }
    }

    fn evict_victims(&mut self, set: &EvictionSet) {
        // A finalizer that is restored after its removal would make the eviction count against the Job.
        let is_being_tracked = |eviction: &Eviction| {
            let uid = &self.cluster.pods[eviction.pod].uid;
            self.executor.in_flight.has_patch_for(uid)
                && self.executor.unobserved_patches.contains_key(&(uid.clone(), PodPatchKind::JobTracking))
        };
        if set.victims.iter().any(is_being_tracked) {
            self.has_deferred_steps = true;
            return;
        } else if self.defer_if_saturated(None) {
            return;
        }
        let mut victims: Vec<Victim> =
            set.victims.iter().map(|eviction| Victim::new(self.cluster, eviction, self.now)).collect();
        victims.sort_by_key(|victim| !victim.eviction.has_disruption_budget);
        self.push_write(Write::Evict(victims));
        for eviction in &set.victims {
            self.cluster.pods[eviction.pod].assumed.evicted = true;
            self.cluster.controller_state.record_eviction(self.now);
        }
    }

    fn patch_pod(&mut self, pod: PodId, kind: PodPatchKind, change: PodChange, event: Option<Event>) {
        if self.defer_if_saturated(Some(pod)) {
            return;
        }
        let pod = &self.cluster.pods[pod];
        // A refused eviction starts a back-off, during which the pod must not stay without its finalizer.
        let is_due = pod.assumed.write_backoff.until <= self.now || kind == PodPatchKind::JobTracking;
        if is_due && self.executor.try_track_patch(&pod.uid, kind, self.now) {
            let patch = Patch::Pod { pod: pod.reference(), kind, change, event: event.map(Box::new) };
            self.push_write(Write::Patch(patch));
        }
    }

    fn write_notices(&mut self, plan: &Plan) {
        if plan.notices.is_empty() {
            return;
        }
        let evictions: FxHashMap<PodId, &Eviction> =
            plan.list_evictions().map(|eviction| (eviction.pod, eviction)).collect();
        for &(pod, evict_after) in &plan.notices {
            let object = ObjectRef::from_pod(&self.cluster.pods[pod]);
            let (kind, event) = match evict_after.zip(evictions.get(&pod)) {
                Some((evict_after, eviction)) => {
                    let cause = eviction.format_notice(self.cluster);
                    let note = format!(
                        "This pod will be evicted at or after {evict_after}, unless its capacity is no longer needed by then. {cause}"
                    );
                    (
                        PodPatchKind::EvictionNotice,
                        object.build_event(EventType::Warning, reasons::EVICTION_NOTICE, note),
                    )
                }
                None => {
                    let note = "The planned eviction is cancelled: this pod's capacity is no longer needed.";
                    let event = object.build_event(EventType::Normal, EventReason::EvictionNoticeWithdrawn, note);
                    (PodPatchKind::NoticeWithdrawal, event)
                }
            };
            let annotations = vec![(keys::EVICT_AFTER, evict_after.map(|time| time.to_string()))];
            self.patch_pod(pod, kind, PodChange { annotations, ..PodChange::default() }, Some(event));
        }
    }

    fn write_annotations(&mut self, plan: &Plan) {
        let set_flag = |key| PodChange { annotations: vec![build_flag_annotation(key)], ..PodChange::default() };
        for &(pod, annotation) in &plan.inherited_annotations {
            let pod = &mut self.cluster.pods[pod];
            let (key, is_assumed) = match annotation {
                InheritedAnnotation::Replacement => (keys::REPLACEMENT, &mut pod.assumed.replacement),
                InheritedAnnotation::Successor => (keys::SUCCESSOR, &mut pod.assumed.successor),
            };
            *is_assumed = true;
            self.cluster.controller_state.consume_pending_annotation(pod.owner_key().clone(), annotation);
            let write = Write::Annotate { pod: pod.reference(), change: set_flag(key) };
            self.push_write(write);
        }
        for &pod in &plan.pods_to_mark_no_leaf {
            self.patch_pod(pod, PodPatchKind::NoLeafAnnotation, set_flag(keys::NO_LEAF), None);
        }
    }

    fn restore_job_tracking(&mut self, plan: &Plan) {
        for &pod in &plan.pods_to_track {
            self.patch_pod(pod, PodPatchKind::JobTracking, PodChange::from_job_tracking(true), None);
        }
    }

    fn write_job_changes(&mut self, plan: &Plan) {
        for (uid, change) in &plan.job_changes {
            let Some(job) = self.cluster.jobs.get(uid) else { continue };
            if !self.executor.in_flight.has_capacity(Some(job.namespace())) {
                self.has_deferred_steps = true;
                continue;
            }
            let (key, resource_version) = (job.key.clone(), job.resource_version.clone());
            self.push_write(Write::Patch(Patch::Job { key, uid: uid.clone(), resource_version, change: *change }));
            self.cluster.assume_job_change(uid, *change, self.now);
        }
    }

    fn record_hold_failures(&mut self, plan: &Plan) {
        for &(pod, failure) in &plan.hold_failures {
            let pod = &self.cluster.pods[pod];
            // Every plan lists the failure until the node's hold has been rewritten.
            if self.executor.reported_failures.insert(pod.uid.clone(), self.now).is_none() {
                self.actions.hold_failures.push((pod.reference(), failure));
                let object = ObjectRef::from_pod(pod);
                let event = object.build_event(EventType::Warning, EventReason::HandOverFailed, failure.to_string());
                self.push_write(Write::Event(event));
            }
        }
        for owner_key in &plan.backoffs {
            self.cluster.controller_state.start_backoff(owner_key.clone(), self.now);
        }
    }
}

fn build_flag_annotation(key: &'static str) -> (&'static str, Option<String>) {
    (key, Some("true".to_owned()))
}

fn build_started_annotation(reason: StartReason) -> (&'static str, Option<String>) {
    (keys::STARTED, (reason != StartReason::Fits).then(|| reason.as_str().to_owned()))
}
