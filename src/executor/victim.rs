//! The data that is reported about an eviction, captured while the victim still exists.

use std::time::Duration;

use super::event::{Event, EventType, ObjectRef};
use crate::{
    api::{hold::PodRef, keys, reasons},
    model::{Cluster, EvictionRecord, Name, PodLocator, Requests, Symbol, Time},
    policy::Eviction,
    text::truncate_chars,
};

/// In characters. Tenants choose the names of users and owners, and nothing else limits their length.
const MAX_RECORD_FIELD_LENGTH: usize = 600;

#[derive(Clone, Debug)]
pub struct Victim {
    pub pod: PodRef,
    /// The pod ids in `eviction` may be stale once the model changes.
    pub eviction: Eviction,
    /// When the eviction was counted toward the rate limit.
    pub issued_at: Time,
    /// Whether an earlier write to the pod has failed.
    pub is_retry: bool,
    pub lost_work: VictimUsage,
    /// Unlike `event`, the log message may name a preemptor in another namespace.
    pub log_message: String,
    /// The `Preempted` event.
    pub event: Event,
    pub owner: Option<ObjectRef>,
    pub preemptor: ObjectRef,
    /// The preemptor's `NAMESPACE/NAME`.
    pub preemptor_key: Name,
    preemptor_locator: PodLocator,
    /// `NAMESPACE/APPLICATION`.
    application: Symbol,
}

/// The work that an eviction discards, unless the pod has a checkpoint.
#[derive(Clone, Debug)]
pub struct VictimUsage {
    pub runtime: Duration,
    pub requests: Requests,
}

impl Victim {
    pub(super) fn new(cluster: &Cluster, eviction: &Eviction, now: Time) -> Self {
        let (pod, preemptor) = (&cluster.pods[eviction.pod], &cluster.pods[eviction.preemptor]);
        let owner = pod.identity.owner.as_ref().map(|owner| ObjectRef::from_owner(pod, owner));
        let note = eviction.format_event_note(cluster);
        let mut event = ObjectRef::from_pod(pod).build_event(EventType::Warning, reasons::PREEMPTED, note);
        event.annotations = vec![
            (keys::QUEUE, eviction.queue.to_string()),
            (keys::REASON, eviction.code().as_str().to_owned()),
            (keys::PREEMPTOR_UID, preemptor.uid.to_string()),
            (keys::PREEMPTOR_QUEUE, eviction.preemptor_queue.to_string()),
        ];
        event.annotations.extend(owner.as_ref().map(|owner| (keys::OWNER, format!("{}/{}", owner.kind, owner.name))));
        Self {
            pod: pod.reference(),
            eviction: eviction.clone(),
            issued_at: now,
            is_retry: pod.assumed.write_backoff.has_failures(),
            lost_work: VictimUsage { runtime: now.since(pod.started_at), requests: eviction.requests.clone() },
            log_message: eviction.format_log_message(cluster),
            event,
            owner,
            preemptor: ObjectRef::from_pod(preemptor),
            preemptor_key: preemptor.key.clone(),
            preemptor_locator: preemptor.build_locator(),
            application: pod.identity.app.clone(),
        }
    }

    /// The entry for the history of the victim's namespace. Like `event`, it names no pod of another namespace.
    pub fn build_record(&self) -> EvictionRecord {
        let strip_namespace = |key: &str| key.split_once('/').map_or(key, |(_, name)| name).to_owned();
        let limit_length = |text: &str| truncate_chars(text, MAX_RECORD_FIELD_LENGTH);
        EvictionRecord {
            at: self.issued_at,
            pod: strip_namespace(&self.pod.pod),
            uid: self.pod.uid.to_string(),
            owner: self.owner.as_ref().map(|owner| limit_length(&format!("{}/{}", owner.kind, owner.name))),
            application: limit_length(&strip_namespace(&self.application)),
            user: limit_length(&self.eviction.user),
            queue: self.eviction.queue.to_string(),
            node: self.eviction.node.to_string(),
            reason: self.eviction.code().as_str().to_owned(),
            runtime_seconds: self.lost_work.runtime.as_secs(),
            claimant_queue: self.eviction.preemptor_queue.to_string(),
            claimant: Some(self.preemptor_locator.clone()),
            message: Some(limit_length(&self.event.note)),
        }
    }
}
