//! The entry points of preemption: finds victims with the search that the budget allows, and commits them.

use std::cmp::Reverse;

use rustc_hash::FxHashSet;

use super::{
    approximate_search::ApproximateSearch,
    candidates::CandidateLists,
    context::{SearchBudget, SearchContext, SearchObstacles},
    disproportion::find_delay_expiry,
    exact_search::{search_exact, search_node_exact},
    node_search::VictimSet,
    overshoot::find_cheaper_borrower,
    reprieve::reprieve_victims,
    request::PreemptionRequest,
    victims::list_shortages,
};
use crate::{
    model::{NodeId, PodId},
    policy::{
        cache::PlannedPhase,
        decisions::{PendingReason, PreemptionReason},
        fit::diagnose_fit,
        pending::{PendingPods, check_may_preempt},
        quota::QueueId,
        resources::Ratio,
        state::{Assignment, PlanState, Savepoint, VictimRecord, When},
    },
};

/// The search budget that checking the victims on one more node for a reprieve costs.
const REPRIEVE_NODE_SEARCH_COST: usize = 16;

/// Holds only the search budget and caches. Every decision is recorded in the [`PlanState`].
pub struct PreemptionEvaluator {
    budget: SearchBudget,
    lists: CandidateLists,
    approximate: ApproximateSearch,
    /// See [`reprieve_victims`].
    quota_blocked_victims: FxHashSet<PodId>,
    /// The number of evictions that the rate limit allowed at the start of the cycle.
    remaining_evictions: usize,
    /// Whether a victim set has been rejected for exceeding `remaining_evictions`.
    has_reached_rate_limit: bool,
}

impl PreemptionEvaluator {
    pub fn new(state: &PlanState<'_>) -> Self {
        let cluster = state.cluster();
        let recent_count = cluster.controller_state.list_eviction_expiries(state.now()).count();
        Self {
            budget: SearchBudget::new(&cluster.options.search_limits),
            lists: CandidateLists::default(),
            approximate: ApproximateSearch::default(),
            quota_blocked_victims: FxHashSet::default(),
            remaining_evictions: cluster.options.max_evictions_per_minute.saturating_sub(recent_count),
            has_reached_rate_limit: false,
        }
    }

    pub fn is_budget_exhausted(&self) -> bool {
        self.budget.is_exhausted()
    }

    pub fn get_spent_budget(&self) -> usize {
        self.budget.spent
    }

    pub fn spend_budget(&mut self, pod_count: usize) {
        self.budget.spend(pod_count);
    }

    /// Call after capacity has been returned to nodes.
    pub fn clear_infeasible_nodes(&mut self) {
        self.approximate.clear_infeasible_nodes();
    }

    /// Call after victims have been restored.
    pub fn handle_restored_victims(&mut self) {
        self.approximate.clear_infeasible_nodes();
        self.approximate.clear_rankings();
        self.lists.undo_compactions();
    }

    /// Lets the approximate search see the current victim order.
    pub fn clear_caches(&mut self) {
        if self.budget.is_exhausted() {
            self.approximate.clear_infeasible_nodes();
            self.approximate.clear_rankings();
            self.lists.clear();
        }
    }

    /// Tries each of `reasons` in order, and commits the first victim set that is found.
    pub fn try_preempt<'a>(
        &mut self,
        state: &mut PlanState<'a>,
        pending: &PendingPods<'a>,
        mut request: PreemptionRequest<'a>,
        reasons: impl Iterator<Item = PreemptionReason>,
    ) -> Result<(), PendingReason> {
        let partition = state.partition_name(request.key.partition);
        if state.partitions()[request.key.partition].node_count == 0 {
            return Err(PendingReason::NoNodes { partition });
        }
        if let Some(constraint) = request.constraints.unsupported_constraint {
            return Err(PendingReason::UnsupportedConstraint(constraint));
        }
        let mut viable_reasons = Vec::new();
        for reason in reasons {
            request.reason = reason;
            if is_viable(state, &request) {
                viable_reasons.push(reason);
            }
        }
        if !viable_reasons.is_empty() {
            check_may_preempt(state, &pending[request.pod], request.key)?;
            // Searching on would only tell whether the pod has another reason too.
            if self.budget.is_exhausted()
                && self.has_reached_rate_limit
                && state.due_eviction_count() >= self.remaining_evictions
            {
                return Err(PendingReason::RateLimited {
                    per_minute: state.cluster().options.max_evictions_per_minute,
                });
            }
        }

        let mut context = SearchContext::new(state, pending, &mut self.budget);
        for &reason in &viable_reasons {
            request.reason = reason;
            let found = match context.budget.is_exhausted() {
                false => search_exact(&mut context, &mut self.lists, &request),
                true => self.approximate.search(&mut context, &mut self.lists, &request),
            };
            if let Some(mut set) = found {
                if reason == PreemptionReason::AboveIdeal
                    && viable_reasons.contains(&PreemptionReason::AboveGuarantee)
                    && let Some(cheaper) = find_cheaper_borrower(&mut context, &mut self.lists, &request, &set)
                {
                    (request, set) = cheaper;
                }
                if let Some(until) = find_delay_expiry(state, &request, &set) {
                    state.requeue_at(until);
                    return Err(PendingReason::DisproportionateLoss { until });
                }
                return self.commit_preemption(state, pending, &request, &set, Assignment::default());
            }
        }
        let SearchObstacles { blocker, exceeds_rate_limit } = context.obstacles;
        if exceeds_rate_limit {
            return Err(PendingReason::RateLimited { per_minute: state.cluster().options.max_evictions_per_minute });
        }
        let above_share = if viable_reasons.contains(&PreemptionReason::AboveIdeal) {
            None
        } else {
            find_exceeded_share(state, &request)
        };
        Err(above_share.unwrap_or_else(|| {
            let failure = diagnose_fit(state, &request.constraints, &request.list_usable_nodes(state));
            PendingReason::NoVictims { partition, failure, blocker }
        }))
    }

    /// Finds victims on the node of a recorded hold. Leaves `state` unchanged.
    pub fn find_victims_on_node<'a>(
        &mut self,
        state: &mut PlanState<'a>,
        pending: &PendingPods<'a>,
        request: &PreemptionRequest<'a>,
        node: NodeId,
    ) -> Option<VictimSet> {
        let mut context = SearchContext::new(state, pending, &mut self.budget);
        match context.budget.is_exhausted() {
            false => search_node_exact(&mut context, &mut self.lists, request, node),
            true => self.approximate.search_node(&mut context, &mut self.lists, request, node),
        }
    }

    /// Removes the victims and assigns the preemptor to their node, unless that would exceed the eviction rate limit.
    pub fn commit_preemption<'a>(
        &mut self,
        state: &mut PlanState<'a>,
        pending: &PendingPods<'a>,
        request: &PreemptionRequest<'a>,
        set: &VictimSet,
        assignment: Assignment<'a>,
    ) -> Result<(), PendingReason> {
        let pods = || set.victims.iter().map(|victim| victim.pod);
        let (evicted, withdrawn): (Vec<PodId>, Vec<PodId>) =
            pods().partition(|pod| state.phase(*pod) == PlannedPhase::Running);
        self.check_rate_limit(state, &evicted).inspect_err(|_| self.has_reached_rate_limit = true)?;

        let shortages = list_shortages(state, request, set.node);
        for &pod in &evicted {
            let cause = request.build_cause(state, pod, shortages.iter().map(|shortage| shortage.resource));
            state.record_victim(pod, VictimRecord { preemptor: request.pod, cause, must_evict: false });
        }
        let savepoint = state.savepoint();
        pods().for_each(|pod| state.remove_pod(pod));
        let assignment = Assignment {
            is_final: assignment.is_final || !evicted.is_empty(),
            is_guaranteed: state.usage()[request.key].is_guaranteed(&request.total_request),
            surge: request.surge,
            needs_hold: withdrawn.iter().any(|pod| !pending[*pod].is_gated),
            ..assignment
        };
        pending[request.pod].assign(state, set.node, assignment);
        state.pin_matching_pods(request.constraints.get_terms(state, set.node), set.node);

        if !request.defers_reprieve {
            self.reprieve_after_changes(state, pending, savepoint);
        }
        Ok(())
    }

    /// Restores the victims that have become unnecessary because of the pods removed since `savepoint`.
    pub fn reprieve_after_changes(
        &mut self,
        state: &mut PlanState<'_>,
        pending: &PendingPods<'_>,
        savepoint: Savepoint,
    ) {
        let removed =
            state.list_changes_since(savepoint).into_iter().filter(|(_, previous)| previous.phase.occupies_node());
        let mut changed_nodes = Vec::from_iter(removed.map(|(_, previous)| previous.node));
        changed_nodes.sort_unstable();
        changed_nodes.dedup();
        if !changed_nodes.is_empty() {
            let member_count = reprieve_victims(state, pending, &changed_nodes, &mut self.quota_blocked_victims);
            // A gang's eviction changes many nodes, each of which may have the victims of other gangs.
            self.budget.spend(member_count + (changed_nodes.len() - 1) * REPRIEVE_NODE_SEARCH_COST);
        }
    }

    /// Evicts `members`, the rest of a gang's core of which some pods have been evicted, unless they are exempt.
    pub fn evict_remaining_core<'a>(
        &mut self,
        state: &mut PlanState<'a>,
        pending: &PendingPods<'a>,
        request: &PreemptionRequest<'a>,
        members: &[PodId],
    ) {
        let request =
            PreemptionRequest { reason: PreemptionReason::InProgress, allowed_victims: None, ..request.clone() };
        let mut context = SearchContext::new(state, pending, &mut self.budget);
        for &member in members {
            let cause = request.build_cause(context.state, member, request.constraints.request.nonzero_resources());
            if context.state.phase(member) == PlannedPhase::Running && !context.check_exempt(&request, member) {
                context.state.remove_pod(member);
            }
            context.state.record_victim(member, VictimRecord { preemptor: request.pod, cause, must_evict: true });
        }
    }

    /// A set that only has to wait for the limit is kept, since a smaller set could destroy more work.
    fn check_rate_limit(&self, state: &PlanState<'_>, evicted: &[PodId]) -> Result<(), PendingReason> {
        let (cluster, due_count) =
            (state.cluster(), evicted.iter().filter(|pod| !state.is_awaiting_notice(**pod)).count());
        let per_minute = cluster.options.max_evictions_per_minute;
        if due_count == 0 || state.due_eviction_count() + due_count <= self.remaining_evictions {
            return Ok(());
        }
        if let Some(expiry) = cluster.controller_state.list_eviction_expiries(state.now()).next() {
            state.requeue_at(expiry);
        }
        Err(PendingReason::RateLimited { per_minute })
    }
}

/// Whether the request may preempt for some resource, and every other one is free on some node and under every limit.
fn is_viable(state: &PlanState<'_>, request: &PreemptionRequest<'_>) -> bool {
    let (requested, non_preempting) = (request.constraints.request, request.get_non_preempting_request(state));
    non_preempting != *requested
        && request.list_quota_shortages(state).all(|shortage| non_preempting[shortage.resource] == 0)
        && state
            .capacities()
            .list_fitting(&non_preempting, When::AfterTermination, request.list_usable_nodes(state))
            .next()
            .is_some()
}

/// Of the resources in which the queue would exceed its preemption limit, describes the partition's scarcest.
fn find_exceeded_share(state: &PlanState<'_>, request: &PreemptionRequest<'_>) -> Option<PendingReason> {
    let (queue, root) = (&state.usage()[request.key], &state.usage()[request.key.with_queue(QueueId::ROOT)]);
    let requested = &request.total_request;
    let exceeded = requested
        .nonzero_resources()
        .filter(|r| queue.used[*r].saturating_add(requested[*r]) > queue.get_reclaim_limit(*r));
    let resource = exceeded.max_by_key(|r| {
        (Ratio::new(root.used[*r].saturating_add(requested[*r]), root.quota.guarantee[*r]), Reverse(*r))
    })?;
    Some(PendingReason::AboveShare {
        queue: state.queue_name(request.key.queue),
        is_in_no_leaf: state.tree()[request.key.queue].is_implicit,
        partition: state.partition_name(request.key.partition),
        requested: state.resources().to_quantity(resource, requested[resource]),
        used: queue.used[resource],
        guarantee: queue.quota.guarantee[resource],
        share: queue.get_reclaim_limit(resource),
    })
}
