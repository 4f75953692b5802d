//! Finds a node with cheap victims in nearly constant time, for very large plans.
//!
//! It follows a cached victim order, compares only the first few feasible nodes, and remembers infeasible nodes. It may
//! therefore choose a more expensive set than the exact search, or fail until its caches are cleared. It never chooses a
//! victim that the rules forbid.

use std::{cmp::Reverse, ops::ControlFlow, rc::Rc};

use rustc_hash::FxHashMap;

use super::{
    candidates::{
        CandidateFilter, CandidateLists, CandidateSource, list_candidate_leaves, list_starts, rank_borrowing_leaves,
    },
    context::{SearchContext, SearchObstacles},
    node_search::{ExceededQuota, FreeableCapacity, NodeComparison, SearchSpace, VictimSet},
    request::{PreemptionRequest, ScopesByResource},
    victims::SelectionFailure,
};
use crate::{
    model::{NodeId, NodeSet, PodId},
    policy::{
        cache::{AppId, PlannedPhase},
        decisions::PreemptionReason,
        fit::{ConstraintsId, FeasibleSetId, ShortageScope},
        quota::{PartitionId, QueueId, QueueKey},
        resources::{ResourceId, ResourceVector},
        state::PlanState,
    },
};

/// A search that is limited to one in this many nodes tries them in their own order.
const MIN_SPARSENESS: usize = 16;

/// The search budget that checking one pod of a scan costs. Such pods are not adjacent in memory.
const CANDIDATE_CHECK_COST: usize = 3;

/// Requests with equal keys have the same candidates.
#[derive(PartialEq, Eq, Hash)]
struct SearchKey {
    queue: QueueKey,
    reason: PreemptionReason,
    scopes: ScopesByResource,
    feasible_nodes: FeasibleSetId,
    /// `None` if the pod has only resource constraints and is not a nominee.
    constraints: Option<ConstraintsId>,
    is_replacement: bool,
    excludes_high_cost: bool,
    has_withheld_capacity: bool,
    /// Set only for intra-queue preemption.
    priority: Option<i32>,
    /// Set only if the result depends on the preemptor's user or gang.
    app: Option<AppId>,
}

impl SearchKey {
    fn new(state: &PlanState<'_>, request: &PreemptionRequest<'_>, source: CandidateSource) -> Self {
        let constraints = &request.constraints;
        let is_at_user_limit =
            request.list_quota_shortages(state).any(|shortage| shortage.scope == ShortageScope::User);
        let depends_on_app =
            source == CandidateSource::OwnUser || is_at_user_limit || request.reason == PreemptionReason::Deadlock;
        Self {
            queue: request.key,
            reason: request.reason,
            scopes: request.list_scopes(state),
            feasible_nodes: constraints.feasible_id,
            constraints: (!constraints.has_only_resource_constraints() || constraints.nominee.is_some())
                .then_some(constraints.id),
            is_replacement: request.is_replacement,
            excludes_high_cost: request.excludes_high_cost,
            has_withheld_capacity: request.has_withheld_capacity,
            priority: (request.reason == PreemptionReason::IntraQueue || !state.nominees().is_empty())
                .then_some(constraints.spec.priority),
            app: depends_on_app.then_some(request.app),
        }
    }
}

/// Nodes on which no victims were found for `request`. They are assumed to be infeasible for any larger request too.
struct InfeasibleNodes {
    request: ResourceVector,
    nodes: NodeSet,
    obstacles: SearchObstacles,
}

#[derive(Default)]
pub struct ApproximateSearch {
    infeasible: FxHashMap<SearchKey, Vec<InfeasibleNodes>>,
    /// Each partition's borrowing leaves in order, and the number of searches that may still use that order.
    rankings: FxHashMap<PartitionId, (Rc<[QueueId]>, usize)>,
}

/// The progress of one search over the nodes.
struct NodeTrials<'r, 'a> {
    comparison: NodeComparison<'r, 'a>,
    /// Loses each node that turns out to be infeasible.
    feasible: &'r mut NodeSet,
    failure_count: usize,
    ceiling_failure_count: usize,
    /// The nodes that have been tried since the first feasible one, including it.
    compared_count: usize,
}

impl<'a> NodeTrials<'_, 'a> {
    fn try_node(&mut self, context: &mut SearchContext<'_, 'a>, node: NodeId) {
        if let Some(failure) = self.comparison.try_node(context, node) {
            self.failure_count += 1;
            self.ceiling_failure_count += usize::from(failure == SelectionFailure::Ceiling);
            self.feasible.remove(node);
        }
        self.compared_count += usize::from(self.comparison.has_result());
    }

    fn has_compared_enough(&self, context: &SearchContext<'_, '_>) -> bool {
        self.compared_count >= context.get_node_count_to_compare()
    }
}

impl ApproximateSearch {
    pub fn clear_infeasible_nodes(&mut self) {
        self.infeasible.clear();
    }

    pub fn clear_rankings(&mut self) {
        self.rankings.clear();
    }

    pub fn search<'a>(
        &mut self,
        context: &mut SearchContext<'_, 'a>,
        lists: &mut CandidateLists,
        request: &PreemptionRequest<'a>,
    ) -> Option<VictimSet> {
        // Infeasible nodes are shared between users, so they say nothing about what a user's own pods could free.
        let sources: &[_] = match request.reason {
            PreemptionReason::IntraQueue => &[CandidateSource::AnyUser, CandidateSource::OwnUser],
            _ => &[CandidateSource::AnyUser],
        };
        // The first feasible nodes may have only high-cost pods left while later nodes have ordinary ones.
        [true, false].into_iter().find_map(|excludes_high_cost| {
            let request =
                PreemptionRequest { excludes_high_cost, keeps_starts_beside_victims: true, ..request.clone() };
            sources.iter().find_map(|source| self.search_uncached_nodes(context, lists, &request, *source))
        })
    }

    /// Like [`Self::search`], on one given node.
    pub fn search_node<'a>(
        &mut self,
        context: &mut SearchContext<'_, 'a>,
        lists: &mut CandidateLists,
        request: &PreemptionRequest<'a>,
        node: NodeId,
    ) -> Option<VictimSet> {
        let request = &PreemptionRequest { keeps_starts_beside_victims: true, ..request.clone() };
        let mut comparison =
            NodeComparison::new(request, self.list_quota_candidates(context, lists, request, CandidateSource::AnyUser));
        comparison.try_node(context, node);
        comparison.into_best()
    }

    /// Searches the nodes that are not cached as infeasible, and adds the ones that fail to the cache.
    fn search_uncached_nodes<'a>(
        &mut self,
        context: &mut SearchContext<'_, 'a>,
        lists: &mut CandidateLists,
        request: &PreemptionRequest<'a>,
        source: CandidateSource,
    ) -> Option<VictimSet> {
        let (requested, usable) = (request.constraints.request, request.list_usable_nodes(context.state));
        let (key, mut feasible) = (SearchKey::new(context.state, request, source), usable.clone());
        for entry in self.infeasible.get(&key).into_iter().flatten().filter(|entry| requested.can_fit(&entry.request)) {
            feasible.difference_with(&entry.nodes);
            context.add_obstacles(&entry.obstacles);
        }
        let count_before = feasible.len();
        if count_before == 0 {
            return None;
        }
        let found = self.search_nodes(context, lists, request, source, &mut feasible);
        if found.is_none() {
            feasible.clear();
        }
        if feasible.len() < count_before {
            let (entries, nodes) = (self.infeasible.entry(key).or_default(), usable.without(&feasible));
            entries.retain(|entry| !(entry.request.can_fit(requested) && entry.nodes.is_subset(&nodes)));
            if entries.len() >= context.limits().max_infeasible_entries {
                entries.sort_by_cached_key(|entry| Reverse(entry.nodes.len()));
                entries.pop();
            }
            entries.push(InfeasibleNodes { request: requested.clone(), nodes, obstacles: context.obstacles.clone() });
        }
        found
    }

    fn search_nodes<'a>(
        &mut self,
        context: &mut SearchContext<'_, 'a>,
        lists: &mut CandidateLists,
        request: &PreemptionRequest<'a>,
        source: CandidateSource,
        feasible: &mut NodeSet,
    ) -> Option<VictimSet> {
        let quota_candidates = self.list_quota_candidates(context, lists, request, source);
        let space = SearchSpace::new(context.state, request, feasible, &quota_candidates);
        let comparison = NodeComparison::new(request, quota_candidates);
        let mut trials =
            NodeTrials { comparison, feasible, failure_count: 0, ceiling_failure_count: 0, compared_count: 0 };
        match space {
            SearchSpace::FreeNode(node) => trials.try_node(context, node),
            SearchSpace::Restricted(nodes)
                if !trials.comparison.has_quota_candidates() && nodes.len() <= context.limits().small_node_count =>
            {
                nodes.iter().for_each(|node| trials.try_node(context, node));
            }
            // Scanning the candidates for one of a few nodes, such as those of a rack, would visit most of the cluster's pods.
            SearchSpace::Restricted(nodes) | SearchSpace::Unrestricted(nodes)
                if !trials.comparison.has_quota_candidates()
                    && nodes.len() * MIN_SPARSENESS <= context.state.node_index().counted.len() =>
            {
                for node in nodes.iter() {
                    trials.try_node(context, node);
                    if trials.has_compared_enough(context) {
                        break;
                    }
                }
            }
            SearchSpace::Restricted(nodes) | SearchSpace::Unrestricted(nodes) => {
                self.try_nodes_of_candidates(context, lists, request, source, &mut trials, nodes);
            }
        }
        trials.comparison.into_best()
    }

    /// Tries the node of each candidate in victim order, until a few have been compared.
    fn try_nodes_of_candidates<'a>(
        &mut self,
        context: &mut SearchContext<'_, 'a>,
        lists: &mut CandidateLists,
        request: &PreemptionRequest<'a>,
        source: CandidateSource,
        trials: &mut NodeTrials<'_, 'a>,
        mut untried: NodeSet,
    ) {
        let limits = context.limits();
        // Otherwise a node's victims may be on other nodes, or belong to users whose pods are not visited.
        let sees_all_victims = !trials.comparison.has_quota_candidates() && source == CandidateSource::AnyUser;
        let mut freeable = FreeableCapacity::default();
        for &queue in self.list_leaves(context, request, source).iter() {
            if context.is_comparison_budget_spent() && is_barely_above_ideal(context.state, request, queue) {
                context.budget.spend(1);
                continue;
            }
            let flow = scan_leaf(
                context,
                lists,
                request,
                request.key.with_queue(queue),
                source,
                &mut untried,
                |context, candidate, untried| {
                    let needs_filter = sees_all_victims && trials.failure_count >= limits.max_failed_nodes;
                    if !needs_filter
                        || freeable.add_candidate(context.state, candidate, request.constraints.request).is_some()
                    {
                        let node = context.state.node_of(candidate);
                        untried.remove(node);
                        trials.try_node(context, node);
                    }
                    // A failure at a ceiling is likely to repeat on every node.
                    let is_done = trials.has_compared_enough(context)
                        || trials.ceiling_failure_count >= limits.max_failed_nodes.max(1);
                    if is_done { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
                },
            );
            if flow.is_break() {
                return;
            }
        }
    }

    /// The first pods in victim order whose eviction would free capacity under a limit that the preemptor exceeds.
    fn list_quota_candidates<'a>(
        &mut self,
        context: &mut SearchContext<'_, 'a>,
        lists: &mut CandidateLists,
        request: &PreemptionRequest<'a>,
        source: CandidateSource,
    ) -> Vec<PodId> {
        let Some(quota) = ExceededQuota::find(context.state, request) else { return Vec::new() };
        if let Some(allowed) = &request.allowed_victims {
            return allowed.clone();
        }
        let (source, max_count) = match quota.source {
            CandidateSource::OwnUser => (CandidateSource::OwnUser, usize::MAX),
            CandidateSource::AnyUser => (source, context.limits().max_quota_candidates),
        };
        let (mut pods, mut nodes, tree) =
            (Vec::new(), context.state.node_index().counted.clone(), context.state.tree());
        for &queue in
            self.list_leaves(context, request, source).iter().filter(|leaf| tree.is_within(**leaf, quota.top_queue))
        {
            let flow =
                scan_leaf(context, lists, request, request.key.with_queue(queue), source, &mut nodes, |_, pod, _| {
                    pods.push(pod);
                    if pods.len() < max_count { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
                });
            if flow.is_break() {
                break;
            }
        }
        pods
    }

    fn list_leaves(
        &mut self,
        context: &SearchContext<'_, '_>,
        request: &PreemptionRequest<'_>,
        source: CandidateSource,
    ) -> Rc<[QueueId]> {
        list_candidate_leaves(context.state, request, source, || {
            let (ranking, uses_left) = self.rankings.entry(request.key.partition).or_default();
            if *uses_left == 0 {
                *ranking = rank_borrowing_leaves(context.state, request.key.partition);
                *uses_left = context.limits().requests_per_ranking;
            }
            *uses_left = uses_left.saturating_sub(1);
            ranking.clone()
        })
    }
}

/// Whether `leaf` exceeds its ideal by less than the request, so that most of its nodes would fail. The search among
/// the queues above their guarantee, which follows for a guaranteed request, still covers the leaf.
fn is_barely_above_ideal(state: &PlanState<'_>, request: &PreemptionRequest<'_>, leaf: QueueId) -> bool {
    let (usage, requested) = (&state.usage()[request.key.with_queue(leaf)], request.constraints.request);
    let is_enough = |r| usage.confirmed_usage(r).saturating_sub(usage.preemption_limit(r)) >= requested[r];
    request.reason == PreemptionReason::AboveIdeal
        && request.is_guaranteed
        && !usage.has_guests()
        && !requested.nonzero_resources().filter(|resource| *resource != ResourceId::PODS).any(is_enough)
}

/// Calls `visit` with each candidate of `leaf` that is on one of `nodes`, in the cached victim order.
fn scan_leaf<'s, 'a>(
    context: &mut SearchContext<'s, 'a>,
    lists: &mut CandidateLists,
    request: &PreemptionRequest<'a>,
    leaf: QueueKey,
    source: CandidateSource,
    nodes: &mut NodeSet,
    mut visit: impl FnMut(&mut SearchContext<'s, 'a>, PodId, &mut NodeSet) -> ControlFlow<()>,
) -> ControlFlow<()> {
    context.budget.spend(1);
    let Some(mut filter) = CandidateFilter::new(context.state, request, leaf) else { return ControlFlow::Continue(()) };
    let owner = source.to_owner(context.state, request, leaf);
    let list = lists.get_sorted(context.state, leaf, owner);
    let (mut skipped_count, mut visited_count) = (0, 0);
    let flow = list_starts(context.state, owner).chain(list.iter(request.excludes_high_cost)).try_for_each(|pod| {
        let state = &*context.state;
        visited_count += 1;
        skipped_count += usize::from(
            state.phase(pod) == PlannedPhase::Evicted || (request.excludes_high_cost && state.is_gang_core(pod)),
        );
        if !nodes.contains(state.node_of(pod)) {
            return ControlFlow::Continue(());
        }
        context.budget.spend(CANDIDATE_CHECK_COST);
        if filter.is_candidate(context, pod) { visit(context, pod, nodes) } else { ControlFlow::Continue(()) }
    });
    context.budget.spend(visited_count / 2);
    if let Some(blocker) = &list.blocker {
        context.record_blocker(blocker.clone());
    }
    // After a full scan, which other queues' requests would repeat, the list may consist of protected pods.
    let compacted_count = match flow.is_continue() && !list.is_wholly_compacted {
        true => Some(list.count_pods()),
        false => (skipped_count > context.limits().max_skipped_candidates).then_some(visited_count),
    };
    if let Some(count) = compacted_count {
        context.budget.spend(count);
        list.compact(context.state, count);
    }
    flow
}
