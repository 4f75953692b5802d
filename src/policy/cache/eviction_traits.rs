//! What a victim search reads of a pod, in one cache line. Loading the [`Pod`] instead would take several cache misses.

use std::time::Duration;

use crate::{
    api::hold::StartReason,
    model::{Phase, Pod, Role, Time},
};

/// The longest termination grace period for which a hold waits. A pod with a longer one is non-preemptible.
pub const MAX_GRACE_PERIOD: Duration = Duration::from_mins(10);

/// Why evicting a pod costs more than the pod's own work.
#[derive(Clone, Copy, PartialEq)]
pub enum HighCostCause {
    /// The pod may outlast a hold, in which case its preemptor does not get the capacity.
    LongGracePeriod,
    Leader,
    NotRecreated,
    DoNotDisrupt,
}

/// The interned ids of a pod's namespace and labels, which determine the selectors that match it.
pub type SelectorKey = (u32, u32);

#[derive(Clone, Copy, Default)]
#[repr(align(64))]
pub struct EvictionTraits {
    pub created_at: Time,
    pub started_at: Time,
    pub unsaved_since: Time,
    pub write_backoff_until: Time,
    do_not_disrupt_until: Time,
    tie_breaker: u32,
    pub priority: i32,
    pub selector_key: SelectorKey,
    pub phase: Phase,
    pub start_reason: StartReason,
    pub role: Role,
    /// Whether kube-scheduler would preempt other pods for a pod with this spec.
    pub can_preempt: bool,
    pub has_notice: bool,
    pub has_long_grace_period: bool,
    is_recreated: bool,
}

impl EvictionTraits {
    pub fn new(pod: &Pod) -> Self {
        let do_not_disrupt = pod.identity.do_not_disrupt.filter(|duration| !duration.is_zero());
        // The duration counts from the pod's start.
        let get_expiry = |duration| if pod.is_pending() { Time(i64::MAX) } else { pod.started_at + duration };
        Self {
            created_at: pod.created_at,
            started_at: pod.started_at,
            unsaved_since: pod.get_unsaved_since(),
            write_backoff_until: pod.assumed.write_backoff.until,
            do_not_disrupt_until: do_not_disrupt.map_or(Time(i64::MIN), get_expiry),
            tie_breaker: pod.tie_breaker,
            priority: pod.spec.priority,
            selector_key: (pod.identity.namespace.id(), pod.labels.id()),
            phase: pod.phase,
            start_reason: pod.start_reason,
            role: pod.identity.role,
            can_preempt: pod.spec.can_preempt,
            has_notice: pod.evict_after.is_some(),
            has_long_grace_period: pod.spec.grace_period > MAX_GRACE_PERIOD,
            is_recreated: pod.identity.is_recreated(),
        }
    }

    /// See [`Pod::creation_order`].
    pub fn creation_order(&self) -> (Time, u32) {
        (self.created_at, self.tie_breaker)
    }

    /// Ignores gang cores, which depend on the plan.
    pub fn list_high_cost_causes(&self, now: Time) -> impl Iterator<Item = HighCostCause> + use<> {
        let causes = [
            self.has_long_grace_period.then_some(HighCostCause::LongGracePeriod),
            (self.role != Role::Worker).then_some(HighCostCause::Leader),
            (!self.is_recreated).then_some(HighCostCause::NotRecreated),
            (now < self.do_not_disrupt_until).then_some(HighCostCause::DoNotDisrupt),
        ];
        causes.into_iter().flatten()
    }
}

/// The first of [`EvictionTraits::list_high_cost_causes`].
pub fn find_high_cost_cause(pod: &Pod, now: Time) -> Option<HighCostCause> {
    EvictionTraits::new(pod).list_high_cost_causes(now).next()
}
