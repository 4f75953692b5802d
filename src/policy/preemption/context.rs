//! What every step of a victim search borrows.

use super::{
    protection::{Exemption, find_exemption},
    request::PreemptionRequest,
};
use crate::{
    model::{PodId, SearchLimits},
    policy::{decisions::PreemptionBlocker, pending::PendingPods, state::PlanState},
};

/// Counts the search work of one cycle, in units of pods examined. Once it is exhausted, searches are approximate.
pub struct SearchBudget {
    limit: usize,
    pub spent: usize,
}

impl SearchBudget {
    pub fn new(limits: &SearchLimits) -> Self {
        Self { limit: limits.exact_budget, spent: 0 }
    }

    pub fn is_exhausted(&self) -> bool {
        self.spent >= self.limit
    }

    pub fn spend(&mut self, pod_count: usize) {
        self.spent += pod_count;
    }
}

/// What kept a search from finding victims.
#[derive(Clone, Default)]
pub struct SearchObstacles {
    /// The greatest blocker that the search has met.
    pub blocker: Option<PreemptionBlocker>,
    /// Whether a victim set was rejected for being larger than the whole eviction rate limit.
    pub exceeds_rate_limit: bool,
}

/// A search may change `state`, but rolls it back before it returns.
pub struct SearchContext<'s, 'a> {
    pub state: &'s mut PlanState<'a>,
    pub pending: &'s PendingPods<'a>,
    pub budget: &'s mut SearchBudget,
    pub obstacles: SearchObstacles,
}

impl<'s, 'a> SearchContext<'s, 'a> {
    pub fn new(state: &'s mut PlanState<'a>, pending: &'s PendingPods<'a>, budget: &'s mut SearchBudget) -> Self {
        Self { state, pending, budget, obstacles: SearchObstacles::default() }
    }

    pub fn limits(&self) -> &'a SearchLimits {
        &self.state.cluster().options.search_limits
    }

    pub fn get_node_count_to_compare(&self) -> usize {
        if self.is_comparison_budget_spent() { 1 } else { self.limits().nodes_to_compare.max(1) }
    }

    pub fn is_comparison_budget_spent(&self) -> bool {
        self.budget.spent >= self.limits().comparison_budget
    }

    /// Whether a search that has examined `work` pods must skip some of its remaining trials.
    pub fn exceeds_search_limit(&self, work: usize) -> bool {
        self.budget.is_exhausted() && work > self.limits().work_per_search
    }

    pub fn add_obstacles(&mut self, cached: &SearchObstacles) {
        self.obstacles.exceeds_rate_limit |= cached.exceeds_rate_limit;
        if let Some(blocker) = &cached.blocker {
            self.record_blocker(blocker.clone());
        }
    }

    pub fn record_blocker(&mut self, blocker: PreemptionBlocker) {
        self.obstacles.blocker = self.obstacles.blocker.take().max(Some(blocker));
    }

    /// Whether `pod` is exempt from `request`. Records the blocker, and requests a cycle when the exemption ends.
    pub fn check_exempt(&mut self, request: &PreemptionRequest<'_>, pod: PodId) -> bool {
        let Some(exemption) = find_exemption(self.state, request, pod) else { return false };
        if let Exemption::Reported { blocker, until } = exemption {
            self.record_blocker(blocker);
            if let Some(until) = until {
                self.state.requeue_at(until);
            }
        }
        true
    }
}
