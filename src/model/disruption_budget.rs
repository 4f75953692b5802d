//! A PodDisruptionBudget, as the Eviction API would apply it.

use serde_json::Value;

use super::{Labels, Name, Phase, Pod, Selector, wire};

/// The value of `minAvailable` or `maxUnavailable`.
#[derive(Clone, Copy, Debug, PartialEq)]
enum PodCount {
    Absolute(usize),
    Percent(usize),
}

impl PodCount {
    fn from_json(value: &Value) -> Option<Self> {
        match value.as_str() {
            Some(text) => text.strip_suffix('%')?.parse().ok().map(Self::Percent),
            None => value.as_u64()?.try_into().ok().map(Self::Absolute),
        }
    }

    /// Rounds a percentage up, as the disruption controller does.
    fn resolve(self, expected_count: usize) -> usize {
        match self {
            Self::Absolute(count) => count,
            Self::Percent(percent) => percent.saturating_mul(expected_count).div_ceil(100),
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct DisruptionBudget {
    /// `NAMESPACE/NAME`.
    pub key: Name,
    /// `None` matches no pod.
    pub selector: Option<Selector>,
    /// The number of evictions that the budget currently allows.
    pub disruptions_allowed: i32,
    min_available: Option<PodCount>,
    max_unavailable: Option<PodCount>,
    /// `status.expectedPods`, which includes replicas that have not been created but lags behind new workloads.
    reported_expected_count: usize,
    allows_unhealthy_eviction: bool,
    /// The names of the pods whose eviction is already deducted from `disruptions_allowed`.
    disrupted_pods: Labels,
}

impl DisruptionBudget {
    pub(super) fn new(budget: wire::DisruptionBudget) -> Self {
        let wire::DisruptionBudget { metadata, spec, status } = budget;
        let is_current = status.observed_generation >= metadata.generation;
        Self {
            key: metadata.key().into(),
            selector: spec.selector,
            min_available: PodCount::from_json(&spec.min_available),
            max_unavailable: PodCount::from_json(&spec.max_unavailable),
            reported_expected_count: status.expected_pods.try_into().unwrap_or(0),
            disruptions_allowed: if is_current { status.disruptions_allowed } else { 0 },
            allows_unhealthy_eviction: spec.unhealthy_pod_eviction_policy == "AlwaysAllow"
                || (status.current_healthy >= status.desired_healthy && status.desired_healthy > 0),
            disrupted_pods: status.disrupted_pods,
        }
    }

    /// Whether evicting a pod in `phase`, which the budget must select, decrements `disruptions_allowed`.
    pub fn consumes_disruption(&self, phase: Phase) -> bool {
        phase == Phase::Ready || (phase == Phase::Unready && !self.allows_unhealthy_eviction)
    }

    /// The number of pods that the spec requires to stay available, if the budget selects `pod_count` pods.
    pub fn compute_desired_healthy(&self, pod_count: usize) -> usize {
        let expected_count = pod_count.max(self.reported_expected_count);
        match self.max_unavailable {
            Some(max) => expected_count.saturating_sub(max.resolve(expected_count)),
            None => self.min_available.map_or(0, |min| min.resolve(expected_count)),
        }
    }

    /// Whether the spec requires a pod to stay available at some replica count.
    pub fn may_refuse_eviction(&self) -> bool {
        self.compute_desired_healthy(i32::MAX as usize) > 0
    }

    pub fn depends_on_replica_count(&self) -> bool {
        self.max_unavailable.is_some() || matches!(self.min_available, Some(PodCount::Percent(_)))
    }

    pub fn has_counted(&self, pod: &Pod) -> bool {
        self.disrupted_pods.get(pod.name()).is_some()
    }
}
