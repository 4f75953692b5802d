//! Applies the result of a write to the model: reverts failed assumptions and updates back-offs.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    Executor,
    dry_run_samples::DRY_RUN_TTL,
    event::{Event, EventType, MAX_NAMES_IN_NOTE, ObjectRef},
    victim::Victim,
    write::{FailureKind, Outcome, Patch, PodPatchKind, WriteResult},
};
use crate::{
    api::reasons,
    model::{Cluster, InheritedAnnotation, Name, Time, WriteBackoff},
    text::{join_truncated, pluralize},
};

impl Executor {
    /// Applies `result` to `cluster`, and returns the events that report the applied writes.
    pub fn confirm(&mut self, cluster: &mut Cluster, result: &WriteResult, now: Time) -> Vec<Event> {
        match result {
            WriteResult::Patch(patch, _) => self.in_flight.remove_patch(patch),
            WriteResult::Evict(_) => self.in_flight.remove_write(None),
        }
        match result {
            WriteResult::Patch(patch, outcome) => Vec::from_iter(self.confirm_patch(cluster, patch, *outcome, now)),
            WriteResult::Evict(victims) => {
                victims.iter().for_each(|(victim, outcome)| confirm_eviction(cluster, victim, *outcome, now));
                let evicted = victims.iter().filter(|(_, outcome)| *outcome == Outcome::Applied);
                build_eviction_events(evicted.map(|(victim, _)| victim))
            }
        }
    }

    fn confirm_patch(&mut self, cluster: &mut Cluster, patch: &Patch, outcome: Outcome, now: Time) -> Option<Event> {
        let is_applied = outcome == Outcome::Applied;
        if let Patch::Ungate { pod, .. } | Patch::DryRunUngate { pod, .. } = patch
            && matches!(outcome, Outcome::Failed(FailureKind::Denied | FailureKind::MissingPermission))
            && let Some(id) = cluster.find_pod(pod)
        {
            self.dry_run_samples.record_refusal(&cluster.pods[id], now);
        }
        match patch {
            Patch::Hold { node, resource_version, .. } => {
                let node = cluster.nodes.get_mut(node)?;
                update_backoff(&mut node.write_backoff, outcome, now);
                // If the version has changed, `assumed_hold` belongs to a later patch.
                node.assumed_hold.take_if(|_| !is_applied && node.resource_version == *resource_version);
                None
            }
            Patch::Job { uid, resource_version, .. } => {
                cluster.update_job_backoff(uid, now, |backoff| update_backoff(backoff, outcome, now));
                // After a conflict, the watch is about to deliver the version that replaces the assumption.
                if !is_applied && outcome != Outcome::Failed(FailureKind::Conflict) {
                    cluster.revert_job_change(
                        uid,
                        resource_version,
                        outcome == Outcome::Failed(FailureKind::Unknown),
                        now,
                    );
                }
                None
            }
            Patch::Ungate { pod, .. } => {
                let pod = cluster.find_pod_mut(pod)?;
                update_backoff(&mut pod.assumed.write_backoff, outcome, now);
                if !is_applied {
                    (pod.assumed.ungated, pod.surge) = (false, None);
                    let toleration = PodPatchKind::Toleration { existing_count: pod.tolerated_holds.len() };
                    self.unobserved_patches.remove(&(pod.uid.clone(), toleration));
                }
                None
            }
            Patch::DryRunUngate { pod, change } => {
                self.unobserved_patches.remove(&(pod.uid.clone(), PodPatchKind::DryRunUngate));
                let pod = cluster.find_pod_mut(pod)?;
                if is_applied {
                    pod.assumed.ungate_verified_until = now + DRY_RUN_TTL;
                    self.dry_run_samples.record_acceptance(pod, &change.partition_affinity, now);
                } else {
                    update_backoff(&mut pod.assumed.write_backoff, outcome, now);
                }
                None
            }
            Patch::Nominate { pod, node } => {
                if node.is_none() {
                    self.unobserved_patches.remove(&(pod.uid.clone(), PodPatchKind::NominationRemoval));
                } else if !is_applied {
                    self.unobserved_patches.remove(&(pod.uid.clone(), PodPatchKind::Nomination));
                }
                let pod = cluster.find_pod_mut(pod)?;
                update_backoff(&mut pod.assumed.nomination_backoff, outcome, now);
                pod.assumed.nominated &= is_applied && node.is_some();
                // Clearing a nomination that was only assumed causes no watch event.
                pod.nominated_node.take_if(|_| is_applied && node.is_none());
                None
            }
            Patch::Pod { pod, kind, event, .. } => {
                if !is_applied {
                    self.unobserved_patches.remove(&(pod.uid.clone(), *kind));
                }
                if let Some(pod) = cluster.find_pod_mut(pod) {
                    update_backoff(&mut pod.assumed.write_backoff, outcome, now);
                }
                event.as_deref().filter(|_| is_applied).cloned()
            }
        }
    }
}

fn confirm_eviction(cluster: &mut Cluster, victim: &Victim, outcome: Outcome, now: Time) {
    if outcome == Outcome::Applied {
        if let Some(owner) = &victim.owner {
            cluster.controller_state.add_pending_annotation(owner.uid.clone(), InheritedAnnotation::Replacement, now);
        }
        return;
    }
    // An eviction with an unknown result may have been applied, so it still counts toward the rate limit.
    if outcome != Outcome::Failed(FailureKind::Unknown) {
        cluster.controller_state.retract_eviction(victim.issued_at);
    }
    if let Some(pod) = cluster.find_pod_mut(&victim.pod) {
        pod.assumed.evicted = false;
        update_backoff(&mut pod.assumed.write_backoff, outcome, now);
    }
}

/// Returns a `Preempted` event for each victim, and a `Preempting` event for each preemptor.
fn build_eviction_events<'a>(evicted: impl Iterator<Item = &'a Victim>) -> Vec<Event> {
    let mut events = Vec::new();
    let mut victims_by_preemptor: BTreeMap<&ObjectRef, Vec<&Victim>> = BTreeMap::new();
    for victim in evicted {
        events.push(victim.event.clone());
        victims_by_preemptor.entry(&victim.preemptor).or_default().push(victim);
    }
    for (preemptor, victims) in victims_by_preemptor {
        // The note omits the victims' names, because they can belong to another tenant.
        let queues: BTreeSet<&Name> = victims.iter().map(|victim| &victim.eviction.queue).collect();
        let nodes: BTreeSet<&Name> = victims.iter().map(|victim| &victim.eviction.node).collect();
        let note = format!(
            "Evicted {} of queue {} on node {} to free capacity for this pod.",
            pluralize(victims.len(), "pod"),
            join_truncated(queues.into_iter(), MAX_NAMES_IN_NOTE),
            join_truncated(nodes.into_iter(), MAX_NAMES_IN_NOTE)
        );
        events.push(preemptor.build_event(EventType::Normal, reasons::PREEMPTING, note));
    }
    events
}

fn update_backoff(backoff: &mut WriteBackoff, outcome: Outcome, now: Time) {
    use FailureKind::{Conflict, Denied, DisruptionBudget, MissingPermission, NotFound, Throttled, Unknown};
    match outcome {
        Outcome::Applied => *backoff = WriteBackoff::default(),
        Outcome::Failed(DisruptionBudget | Denied | MissingPermission) => backoff.record_failure(true, now),
        Outcome::Failed(Throttled | Unknown) => backoff.record_failure(false, now),
        Outcome::Skipped | Outcome::Failed(NotFound | Conflict) => {}
    }
}
