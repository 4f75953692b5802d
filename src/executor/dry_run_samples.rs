//! Lets the accepted dry runs of some replicas of one pod template stand for the other replicas.

use std::time::Duration;

use rustc_hash::FxHashMap;

use crate::model::{Interned, Labels, Pod, PodIdentity, Requirement, SchedulingSpec, Time};

/// How long a successful dry run of an ungate allows evictions.
pub const DRY_RUN_TTL: Duration = Duration::from_secs(30);
/// The number of replicas whose dry runs must all have been accepted.
const SAMPLE_SIZE: usize = 8;
/// Shorter than `DRY_RUN_TTL`, so that a new admission policy stops a burst's evictions soon.
const SAMPLE_TTL: Duration = Duration::from_secs(5);
/// The owners whose pods all come from one template. Other pods can differ in fields that the model lacks, such as images.
const TEMPLATED_OWNERS: [(&str, &str); 2] = [("apps/v1", "ReplicaSet"), ("batch/v1", "Job")];

/// Equal for the pods of one owner that have the same labels and scheduling spec, and whose ungates add the same node affinity.
#[derive(PartialEq, Eq, Hash)]
pub struct TemplateKey(Interned<PodIdentity>, Interned<SchedulingSpec>, Interned<Labels>, Vec<Requirement>);

struct Sample {
    accepted_count: usize,
    expires_at: Time,
}

#[derive(Default)]
pub struct DryRunSamples {
    samples: FxHashMap<TemplateKey, Sample>,
    /// Until when the pods with an identity each need a dry run of their own.
    refusals: FxHashMap<Interned<PodIdentity>, Time>,
}

impl DryRunSamples {
    pub fn prune_expired(&mut self, now: Time) {
        self.samples.retain(|_, sample| now < sample.expires_at);
        self.refusals.retain(|_, expires_at| now < *expires_at);
    }

    /// `None` if `pod` needs a dry run of its own.
    pub fn find_key(&self, pod: &Pod, partition_affinity: &[Requirement]) -> Option<TemplateKey> {
        let Pod { identity, spec, labels, .. } = pod;
        let owner = identity.owner.as_ref()?;
        let is_replica =
            TEMPLATED_OWNERS.contains(&(owner.api_version.as_str(), owner.kind.as_str())) && !identity.may_be_in_gang();
        (is_replica && !pod.assumed.write_backoff.has_failures() && !self.refusals.contains_key(identity))
            .then(|| TemplateKey(identity.clone(), spec.clone(), labels.clone(), partition_affinity.to_vec()))
    }

    /// The number of further dry runs that must be accepted before the other replicas need none.
    pub fn count_missing(&self, key: &TemplateKey) -> usize {
        SAMPLE_SIZE.saturating_sub(self.samples.get(key).map_or(0, |sample| sample.accepted_count))
    }

    pub fn record_acceptance(&mut self, pod: &Pod, partition_affinity: &[Requirement], now: Time) {
        if let Some(key) = self.find_key(pod, partition_affinity) {
            let empty = Sample { accepted_count: 0, expires_at: now + SAMPLE_TTL };
            self.samples.entry(key).or_insert(empty).accepted_count += 1;
        }
    }

    /// Records that the API server refused the ungate of `pod`, or its dry run.
    pub fn record_refusal(&mut self, pod: &Pod, now: Time) {
        self.refusals.insert(pod.identity.clone(), now + DRY_RUN_TTL);
    }
}
