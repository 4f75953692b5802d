//! A pod: its own state, and interned values that it shares with other pods.

use std::hash::BuildHasher;

use rustc_hash::FxBuildHasher;

use super::{
    ClaimReference, Interned, Labels, Name, Placement, PodIdentity, PodLocator, SchedulingSpec, Symbol, Time,
    WriteBackoff, intern::Interner, pod_times::estimate_binding_time, wire,
};
use crate::api::{
    hold::{PodRef, StartReason},
    keys,
};

#[derive(Clone, Debug, PartialEq)]
pub struct Pod {
    /// `NAMESPACE/NAME`.
    pub key: Name,
    pub uid: Name,
    pub identity: Interned<PodIdentity>,
    pub spec: Interned<SchedulingSpec>,
    pub labels: Interned<Labels>,
    /// For each of [`SchedulingSpec::resource_claims`], the key of its claim. `None` until the claim is generated.
    pub claim_keys: Box<[Option<Name>]>,
    pub node: Option<Symbol>,
    pub phase: Phase,
    pub created_at: Time,
    /// Orders pods created in the same second, the same way in every process.
    pub tie_breaker: u32,
    /// When it was given its node, if it has one. The time is more precise if the watch showed it at once.
    pub bound_at: Time,
    /// When it began to run on its node.
    pub started_at: Time,
    pub last_checkpoint: Option<Time>,
    /// When its grace period ends, if it is terminating.
    pub deletion_deadline: Option<Time>,
    /// The grace period of its deletion in seconds, which may differ from that of its spec.
    pub deletion_grace_seconds: Option<u32>,
    pub gated: bool,
    pub has_foreign_gate: bool,
    /// Whether kube-scheduler marked the pod `Unschedulable`.
    pub unschedulable: bool,
    /// Whether any client evicted the pod through the Eviction API.
    pub disrupted: bool,
    pub nominated_node: Option<Symbol>,
    /// The holds whose taint it tolerates.
    pub tolerated_holds: Box<[Name]>,
    pub start_reason: StartReason,
    pub is_replacement: bool,
    pub is_successor: bool,
    /// For a surge pod that exceeded a ceiling: the number of old-revision pods running at that time.
    pub surge: Option<u32>,
    /// When the pod's eviction notice period ends.
    pub evict_after: Option<Time>,
    pub is_placeholder: bool,
    /// Set if the pod exists only in the model, and stands for one that its Job or framework has yet to create.
    pub projection: Option<Projection>,
    pub job_tracking: JobTracking,
    /// Whether the watch observed a change of the pod's queue label.
    pub relabelled: bool,
    pub assumed: Assumed,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Phase {
    #[default]
    Pending,
    Unready,
    Ready,
    Succeeded,
    Failed,
}

/// Why a projected pod does not exist.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Projection {
    /// Evenkeel has suspended its Job, or has only just resumed it.
    Queued,
    /// The Job controller delays the replacement of an evicted pod.
    BackedOff,
    /// Its framework creates it only after other members of its gang run.
    Deferred,
}

/// Whether the Job controller would count a pod's failure, which it does only while the pod has its finalizer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum JobTracking {
    None,
    Tracked,
    /// Evenkeel has removed the finalizer in order to evict the pod.
    Removed,
}

impl JobTracking {
    pub fn from_metadata(meta: &wire::Metadata) -> Self {
        if meta.finalizers.iter().any(|finalizer| finalizer == keys::JOB_TRACKING_FINALIZER) {
            Self::Tracked
        } else if meta.annotation(keys::UNTRACKED).is_some() {
            Self::Removed
        } else {
            Self::None
        }
    }
}

/// Writes to a pod that the watch has not observed yet, and the back-off for failed writes.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Assumed {
    pub ungated: bool,
    pub evicted: bool,
    /// Whether a nomination has been issued. kube-scheduler may see it before any later write.
    pub nominated: bool,
    /// Whether the Job controller is about to delete the pod, because Evenkeel has suspended its Job.
    pub deleted: bool,
    pub replacement: bool,
    pub successor: bool,
    pub write_backoff: WriteBackoff,
    /// Separate from `write_backoff`, because a pod can start without a nomination.
    pub nomination_backoff: WriteBackoff,
    /// When the last successful dry run of the pod's ungate expires.
    pub ungate_verified_until: Time,
}

/// Interners for the values that pods share.
#[derive(Default)]
pub struct Interners {
    pub(super) symbols: Interner<Box<str>>,
    labels: Interner<Labels>,
    placements: Interner<Placement>,
    specs: Interner<SchedulingSpec>,
    pub(super) identities: Interner<PodIdentity>,
}

impl Pod {
    pub fn new(mut pod: wire::Pod, interners: &mut Interners, now: Time) -> Self {
        let (holds, tolerations): (Vec<_>, Vec<_>) =
            pod.spec.tolerations.drain(..).partition(|toleration| toleration.is_for_hold());
        let placement = interners.placements.intern(Placement {
            selector: std::mem::take(&mut pod.spec.node_selector),
            terms: pod.spec.affinity.node_affinity.required.take().map(|required| required.node_selector_terms),
            tolerations,
        });
        let scheduling_spec = interners.specs.intern(SchedulingSpec::new(&pod, placement));
        let identity = interners.identities.intern(PodIdentity::new(&pod, &mut interners.symbols));

        let claim_keys = ClaimReference::list_claim_keys(&pod);

        let wire::Pod { metadata: meta, spec, status } = pod;
        let key: Name = meta.key().into();
        let created = meta.creation_timestamp.unwrap_or(now);
        let mut node = |name: &str| (!name.is_empty()).then(|| interners.symbols.intern(name.into()));
        // A manifest that has not been applied yet would be gated as it is created.
        let is_manifest = meta.uid.is_empty() && status.phase.is_empty() && spec.node_name.is_empty();
        Self {
            uid: if meta.uid.is_empty() { key.clone() } else { (*meta.uid).into() },
            tie_breaker: Self::compute_tie_breaker(&key),
            key,
            node: node(&spec.node_name),
            nominated_node: node(&status.nominated_node_name),
            phase: match status.phase.as_str() {
                "Succeeded" => Phase::Succeeded,
                "Failed" => Phase::Failed,
                "Pending" => Phase::Pending,
                _ if spec.node_name.is_empty() => Phase::Pending,
                _ if status.phase.is_empty() || wire::is_condition_true(&status.conditions, "Ready") => Phase::Ready,
                _ => Phase::Unready,
            },
            created_at: created,
            bound_at: if spec.node_name.is_empty() {
                Time::default()
            } else {
                estimate_binding_time(&status, created, now)
            },
            started_at: status.start_time.0.unwrap_or(created),
            last_checkpoint: meta.annotation(keys::LAST_CHECKPOINT).and_then(|time| time.trim().parse().ok()),
            deletion_deadline: meta.deletion_timestamp.as_ref().map(|deadline| deadline.0.unwrap_or(created)),
            deletion_grace_seconds: meta
                .deletion_grace_period_seconds
                .map(|seconds| seconds.clamp(0, u32::MAX.into()) as u32),
            gated: spec.scheduling_gates.iter().any(|gate| gate.name == keys::GATE)
                || (is_manifest && scheduling_spec.scheduler.is_none()),
            has_foreign_gate: spec.scheduling_gates.iter().any(|gate| gate.name != keys::GATE),
            unschedulable: wire::find_condition(&status.conditions, "PodScheduled")
                .is_some_and(|c| c.reason == "Unschedulable"),
            disrupted: wire::find_condition(&status.conditions, "DisruptionTarget")
                .is_some_and(|c| c.reason == "EvictionByEvictionAPI"),
            tolerated_holds: holds.into_iter().map(|toleration| toleration.value.into()).collect(),
            start_reason: match meta.annotation(keys::STARTED) {
                Some("Claim") => StartReason::Claim,
                Some("GuaranteedClaim") => StartReason::GuaranteedClaim,
                _ => StartReason::Fits,
            },
            is_replacement: meta.annotation(keys::REPLACEMENT) == Some("true"),
            is_successor: meta.annotation(keys::SUCCESSOR) == Some("true"),
            surge: meta.annotation(keys::SURGE).and_then(|count| count.parse().ok()),
            evict_after: meta.annotation(keys::EVICT_AFTER).and_then(|time| time.parse().ok()),
            relabelled: false,
            projection: None,
            job_tracking: JobTracking::from_metadata(&meta),
            is_placeholder: meta.labels.get(keys::PLACEHOLDER).is_some() && scheduling_spec.scheduler.is_some(),
            labels: interners.labels.intern(meta.labels),
            spec: scheduling_spec,
            identity,
            claim_keys,
            assumed: Assumed::default(),
        }
    }

    pub(super) fn compute_tie_breaker(key: &str) -> u32 {
        (FxBuildHasher.hash_one(key) >> 16) as u32
    }

    /// A copy of a gated pod without the writes that scheduling has made to it.
    pub(super) fn clone_without_scheduling_state(&self) -> Self {
        Self {
            nominated_node: None,
            is_replacement: false,
            is_successor: false,
            assumed: Assumed::default(),
            ..self.clone()
        }
    }

    pub fn is_deferred_member(&self) -> bool {
        self.projection == Some(Projection::Deferred)
    }

    pub fn is_projected(&self) -> bool {
        self.projection.is_some()
    }

    /// The UID of the pod's owner, if that is a `batch/v1` Job.
    pub fn get_job_uid(&self) -> Option<&Name> {
        let owner = self.identity.owner.as_ref()?;
        (owner.kind.as_str() == "Job" && owner.api_version.as_str() == "batch/v1").then_some(&owner.uid)
    }

    pub fn namespace(&self) -> &str {
        &self.identity.namespace
    }

    pub fn name(&self) -> &str {
        &self.key[self.namespace().len() + 1..]
    }

    pub fn list_claim_keys(&self) -> impl Iterator<Item = &Name> {
        self.claim_keys.iter().flatten()
    }

    pub fn reference(&self) -> PodRef {
        PodRef { pod: self.key.clone(), uid: self.uid.clone() }
    }

    pub fn build_locator(&self) -> PodLocator {
        PodLocator { namespace: self.namespace().to_owned(), uid: self.uid.to_string() }
    }

    /// Returns a sort key that orders older pods first.
    pub fn creation_order(&self) -> (Time, u32) {
        (self.created_at, self.tie_breaker)
    }

    /// Whether the pod comes from a file and has no UID.
    pub fn is_manifest(&self) -> bool {
        self.uid == self.key
    }

    pub fn is_gated(&self) -> bool {
        self.gated && !self.assumed.ungated
    }

    /// The time from which the pod's work is not saved.
    pub fn get_unsaved_since(&self) -> Time {
        self.last_checkpoint.map_or(self.started_at, |checkpoint| checkpoint.max(self.started_at))
    }

    pub fn is_terminating(&self) -> bool {
        self.deletion_deadline.is_some() || self.assumed.evicted || self.assumed.deleted
    }

    pub fn has_ended(&self) -> bool {
        matches!(self.phase, Phase::Succeeded | Phase::Failed)
    }

    pub fn is_pending(&self) -> bool {
        self.node.is_none() && !self.has_ended() && !self.is_terminating()
    }

    pub fn is_running(&self) -> bool {
        self.node.is_some() && !self.has_ended() && !self.is_terminating()
    }

    /// Returns the key for back-offs and pending annotations: the owner's UID, so that sibling pods share them.
    pub fn owner_key(&self) -> &Name {
        self.identity.owner.as_ref().map_or(&self.uid, |owner| &owner.uid)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn parses_a_pod_with_invalid_unvalidated_fields() {
        let container_status =
            json!({"name": "main", "resources": {"requests": {"cpu": "-1"}}, "allocatedResources": {"cpu": "-1"}});
        let pod = json!({
            "metadata": {"name": "odd", "deletionTimestamp": "292277026596-12-04T15:30:07Z"},
            "status": {"startTime": "9999-12-31T23:59:59Z", "containerStatuses": [container_status]},
        });
        assert!(Pod::new(serde_json::from_value(pod).unwrap(), &mut Interners::default(), Time(0)).is_terminating());
    }
}
