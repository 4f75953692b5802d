//! Selects the victims that make a preemptor fit on one node and under its ceilings.

use std::borrow::Cow;

use rustc_hash::FxHashSet;
use smallvec::SmallVec;

use super::{
    context::SearchContext,
    cost::Cheapest,
    ordering::{Victim, VictimOrder},
    request::{PreemptionRequest, PreemptionScope, list_eviction_group},
};
use crate::{
    model::{Interned, Name, NodeId, PodId},
    policy::{
        cache::{HighCostCause, PlannedPhase, PodState},
        decisions::{PreemptionBlocker, PreemptionReason},
        fit::{Shortage, ShortageScope, holds_usable_device, is_charged_twice, list_missing_devices},
        state::PlanState,
    },
};

/// The search budget that removing one more member of a gang costs.
const GANG_MEMBER_SEARCH_COST: usize = 8;

type Shortages = SmallVec<Shortage, 4>;

/// What no set of victims could resolve.
#[derive(Clone, Copy, PartialEq)]
pub enum SelectionFailure {
    Node,
    /// The node had enough capacity, or enough could be freed.
    Ceiling,
}

/// What the preemptor lacks on `node`, followed by what it lacks under its ceilings and user limit.
pub fn list_shortages(state: &PlanState<'_>, request: &PreemptionRequest<'_>, node: NodeId) -> Shortages {
    let capacity = request.constraints.get_capacity(state, node);
    let (requested, mut free) = (request.constraints.request, Cow::Borrowed(&capacity.free));
    // A free device that the preemptor does not select is of no use to it.
    for (resource, amount) in request.constraints.devices.iter().flat_map(|it| list_missing_devices(state, it, node)) {
        free.to_mut()[resource] = free[resource].min(requested[resource] - amount);
    }
    let insufficient = requested.nonzero_resources().filter(|resource| requested[*resource] > free[*resource]);
    let on_node =
        insufficient.map(|resource| Shortage { scope: ShortageScope::Node, resource, used: 0, max: free[resource] });
    on_node.chain(request.list_quota_shortages(state)).collect()
}

/// Selects candidates in [`VictimOrder`] until the preemptor fits, then reprieves those that are not needed.
///
/// `quota_candidates` are the pods on any node whose eviction would free capacity under an exceeded ceiling.
pub fn select_victims_on_node<'a>(
    context: &mut SearchContext<'_, 'a>,
    request: &PreemptionRequest<'a>,
    node: NodeId,
    quota_candidates: &[PodId],
) -> Result<Vec<Victim>, SelectionFailure> {
    let state = &*context.state;
    let shortages = list_shortages(state, request, node);
    let scope = request.get_scope(state, shortages.iter().map(|shortage| shortage.resource));
    if scope.is_empty()
        || (shortages.is_empty() && request.constraints.passes_filters(state, node))
        || request.constraints.devices.is_some_and(|demand| is_charged_twice(state, demand))
    {
        return Err(SelectionFailure::Node);
    }
    let off_node = quota_candidates.iter().copied().filter(|pod| state.node_of(*pod) != node);
    let mut candidates: Vec<PodId> = state.list_pods_on(node).chain(off_node).collect();
    let spent_before = context.budget.spent;
    context.budget.spend(candidates.len());

    let mut selector =
        VictimSelector { context, request, node, scope, groups: Vec::new(), failure: SelectionFailure::Node };
    candidates.retain(|pod| selector.can_select(*pod, &shortages));
    if !selector.could_free_enough(&candidates, &shortages) {
        return Err(SelectionFailure::Node);
    }
    let savepoint = selector.context.state.savepoint();
    let mut found = selector.find_victims(&candidates, Ordering::default(), &shortages);
    if found.is_none() {
        selector.context.state.rollback_to(savepoint);
        found = selector.list_alternative_orderings(&candidates, &shortages).into_iter().find_map(|ordering| {
            if selector.context.exceeds_search_limit(selector.context.budget.spent - spent_before) {
                return None;
            }
            selector.context.state.rollback_to(savepoint);
            selector.find_victims(&candidates, ordering, &shortages)
        });
    }
    let result = found.ok_or(selector.failure).and_then(|victims| match selector.find_hold_blocker(&victims) {
        Some(blocker) => {
            selector.context.record_blocker(blocker);
            Err(SelectionFailure::Node)
        }
        None => Ok(victims),
    });
    selector.context.state.rollback_to(savepoint);
    result
}

/// A deviation from the victim order: one candidate that is selected before or after all others.
#[derive(Clone, Copy, Default)]
struct Ordering {
    first: Option<PodId>,
    last: Option<PodId>,
}

/// Pods that are selected or reprieved together, with their previous states.
struct VictimGroup {
    pods: SmallVec<(PodId, PodState), 1>,
    is_gang_core: bool,
}

struct VictimSelector<'c, 's, 'a> {
    context: &'c mut SearchContext<'s, 'a>,
    request: &'c PreemptionRequest<'a>,
    node: NodeId,
    scope: PreemptionScope,
    groups: Vec<VictimGroup>,
    failure: SelectionFailure,
}

impl<'a> VictimSelector<'_, '_, 'a> {
    fn state(&self) -> &PlanState<'a> {
        self.context.state
    }

    fn list_shortages(&self) -> Shortages {
        list_shortages(self.state(), self.request, self.node)
    }

    fn preemptor_fits(&self) -> bool {
        self.list_shortages().is_empty() && self.request.constraints.passes_filters(self.state(), self.node)
    }

    /// Whether `pod` counts toward the limit of `shortage`.
    fn is_in_scope(&self, pod: PodId, shortage: &Shortage) -> bool {
        let (pod_state, usage) = (self.state().pod_state(pod), self.state().usage());
        let Some(app) = pod_state.app.filter(|_| pod_state.phase.occupies_node()) else { return false };
        match shortage.scope {
            ShortageScope::Node => {
                pod_state.node == self.node
                    && (self.request.constraints.devices)
                        .is_none_or(|demand| holds_usable_device(self.state(), demand, pod, shortage.resource))
            }
            ShortageScope::Queue(queue) => self.state().tree().is_within(usage.leaf_of(app).queue, queue),
            ShortageScope::User => usage[app].user == usage[self.request.app].user,
        }
    }

    /// Whether selecting `pod` reduces one of `shortages` and is permitted.
    fn can_select(&mut self, pod: PodId, shortages: &[Shortage]) -> bool {
        let is_reduced = |shortage: &Shortage| {
            self.is_in_scope(pod, shortage)
                && self.request.can_preempt(self.state(), self.scope, pod, shortage.resource)
        };
        shortages.iter().any(is_reduced) && !self.context.check_exempt(self.request, pod)
    }

    /// An upper bound that rejects most nodes without a trial. Any member of a gang's core may be evicted with another member.
    fn could_free_enough(&self, candidates: &[PodId], shortages: &[Shortage]) -> bool {
        let state = self.state();
        shortages.iter().filter(|shortage| shortage.scope == ShortageScope::Node).all(|shortage| {
            let single =
                candidates.iter().copied().filter(|pod| state.node_of(*pod) == self.node && !state.is_gang_core(*pod));
            let cores = state
                .list_pods_on(self.node)
                .filter(|pod| state.phase(*pod).occupies_node() && state.is_gang_core(*pod));
            let freeable = single.chain(cores).map(|pod| state.held_resources(pod)[shortage.resource]);
            freeable.fold(shortage.max, i64::saturating_add) >= self.request.constraints.request[shortage.resource]
        })
    }

    /// The victim order can exhaust a queue's borrowed amount on small pods, where a large pod selected last would have
    /// been enough. It can also resolve the only shortage for which a pod may be selected that holds another insufficient
    /// resource too. So each equivalence class of candidates on the node is tried last, and then first.
    fn list_alternative_orderings(&self, candidates: &[PodId], shortages: &[Shortage]) -> Vec<Ordering> {
        let state = self.state();
        let mut pods = Vec::from_iter(candidates.iter().copied().filter(|pod| state.node_of(*pod) == self.node));
        pods.sort_by_cached_key(|pod| VictimOrder::new(state, *pod, self.request.get_objective()));
        let mut classes = FxHashSet::default();
        pods.retain(|pod| {
            let devices = state.pod_index().device_demand(*pod).map(Interned::id);
            classes.insert((
                state.pod(*pod).spec.id(),
                devices,
                state.app_of(*pod),
                state.phase(*pod) == PlannedPhase::Running,
            ))
        });
        let as_last = pods.iter().map(|pod| Ordering { first: None, last: Some(*pod) });
        let as_first =
            pods.iter().filter(|_| shortages.len() > 1).map(|pod| Ordering { first: Some(*pod), last: None });
        as_last.chain(as_first).collect()
    }

    /// A cached check that avoids trying a gang's members one by one for every request and node.
    fn find_budget_too_small_for_gang(&self, pod: PodId) -> Option<Name> {
        let state = self.state();
        let initial_states = state.snapshot().charges().pod_states();
        let running =
            state.gang_of(pod)?.members.iter().filter(|member| initial_states[**member].phase == PlannedPhase::Running);
        let budget = state
            .disruption_budgets()
            .find_too_small_for_gang(state.gang_key_of(pod)?, running.map(|member| state.pod(*member)))?;
        Some(budget.key.clone())
    }

    /// Removes `pod` and its eviction group. Returns false, with no change, if a member of the group is exempt.
    fn remove_group(&mut self, pod: PodId) -> bool {
        let (savepoint, is_gang_core) = (self.state().savepoint(), self.state().is_gang_core(pod));
        if is_gang_core && let Some(budget) = self.find_budget_too_small_for_gang(pod) {
            self.context.record_blocker(PreemptionBlocker::DisruptionBudget(budget));
            return false;
        }
        let mut group = VictimGroup { pods: SmallVec::new(), is_gang_core };
        for member in list_eviction_group(self.state(), pod).collect::<SmallVec<PodId, 1>>() {
            if member != pod {
                if !self.request.can_evict_gang_member(self.state(), member)
                    || self.context.check_exempt(self.request, member)
                {
                    self.context.state.rollback_to(savepoint);
                    return false;
                }
                self.context.budget.spend(GANG_MEMBER_SEARCH_COST);
            }
            group.pods.push((member, self.state().pod_state(member)));
            self.context.state.remove_pod(member);
        }
        if is_gang_core {
            // Surplus members that were selected earlier can no longer be reprieved without the core.
            let is_same_gang = |earlier: &mut VictimGroup| self.context.state.is_same_gang(pod, earlier.pods[0].0);
            group.pods.extend(self.groups.extract_if(.., is_same_gang).flat_map(|earlier| earlier.pods));
        }
        self.groups.push(group);
        true
    }

    fn list_shortages_without(&mut self, pod: PodId) -> Shortages {
        let savepoint = self.state().savepoint();
        self.context.state.remove_pod(pod);
        let shortages = self.list_shortages();
        self.context.state.rollback_to(savepoint);
        shortages
    }

    /// Selects the pods whose host port or anti-affinity conflicts with the preemptor, except `deferred`.
    fn remove_conflicting_pods(&mut self, deferred: Option<PodId>, shortages: &[Shortage]) -> bool {
        let (state, constraints) = (self.state(), &self.request.constraints);
        if constraints.has_only_resource_constraints() {
            return true;
        }
        let mut pods = Vec::from_iter(state.list_pods_on(self.node));
        pods.extend(state.topology().list_anti_affinity_candidates(constraints.get_terms(state, self.node), self.node));
        let examined_count = pods.len();
        pods.retain(|pod| {
            Some(*pod) != deferred
                && state.phase(*pod).occupies_node()
                && constraints.conflicts_with(state, self.node, *pod)
        });
        pods.sort_by_cached_key(|pod| VictimOrder::new(state, *pod, self.request.get_objective()));
        self.context.budget.spend(examined_count);
        for pod in pods {
            if !self.state().phase(pod).occupies_node() {
                continue;
            }
            let is_permitted = self.can_select(pod, shortages)
                || (self.request.can_preempt_for_conflict(self.state(), pod)
                    && !self.context.check_exempt(self.request, pod));
            if !is_permitted || !self.remove_group(pod) {
                return false;
            }
        }
        true
    }

    /// The index of the first permitted candidate in the current victim order.
    fn find_next_victim(&mut self, candidates: &[PodId], shortages: &[Shortage]) -> Option<usize> {
        let mut cheapest = Cheapest::default();
        for (index, &pod) in candidates.iter().enumerate() {
            let mut order = VictimOrder::new(self.state(), pod, self.request.get_objective());
            order.loss = order.loss.scale(self.get_coverage(pod, shortages).recip());
            if cheapest.could_select(&order, &index) && self.can_select(pod, shortages) {
                cheapest.offer(order, index, ());
            }
        }
        cheapest.into_selected().map(|(index, ())| index)
    }

    /// The sum of the fractions of `shortages` that evicting `pod` resolves. Its loss counts in relation to that, since
    /// small pods lose little each, but many are needed.
    fn get_coverage(&self, pod: PodId, shortages: &[Shortage]) -> f64 {
        let state = self.state();
        let pod_count = match state.is_gang_core(pod) {
            true => state.list_pods_on(state.node_of(pod)).filter(|other| state.is_same_gang(pod, *other)).count(),
            false => 1,
        };
        let get_fraction = |&Shortage { resource, used, max, .. }: &Shortage| {
            let missing = used.saturating_add(self.request.constraints.request[resource]).saturating_sub(max);
            (state.held_resources(pod)[resource] as f64 * pod_count as f64 / missing.max(1) as f64).min(1.0)
        };
        shortages.iter().map(get_fraction).sum()
    }

    /// Selects victims until the preemptor fits. The order is recomputed after each, because shares change.
    fn try_order(&mut self, candidates: &[PodId], Ordering { first, last }: Ordering, initial: &[Shortage]) -> bool {
        self.groups.clear();
        if first.is_some_and(|first| !self.remove_group(first)) || !self.remove_conflicting_pods(last, initial) {
            return false;
        }
        let mut candidates = Vec::from_iter(candidates.iter().copied().filter(|pod| Some(*pod) != last));
        loop {
            let mut shortages = self.list_shortages();
            if let Some(last) = last.filter(|last| self.state().phase(*last).occupies_node()) {
                let remaining = self.list_shortages_without(last);
                if remaining.is_empty() {
                    return self.can_select(last, &shortages) && self.remove_group(last) && self.preemptor_fits();
                }
                shortages = remaining;
            }
            match shortages.first().map(|shortage| shortage.scope) {
                None => return self.preemptor_fits(),
                // The node comes first, because its victims may also free capacity under a ceiling.
                Some(ShortageScope::Node) => shortages.retain(|shortage| shortage.scope == ShortageScope::Node),
                Some(_) => self.failure = SelectionFailure::Ceiling,
            }
            self.context.budget.spend(candidates.len());
            let Some(index) = self.find_next_victim(&candidates, &shortages) else { return false };
            let (savepoint, group_count) = (self.state().savepoint(), self.groups.len());
            // A victim is skipped if selecting it would make `last` ineligible.
            if self.remove_group(candidates.swap_remove(index))
                && let Some(last) = last.filter(|_| self.groups.len() > group_count)
                && !self.can_select(last, &self.list_shortages())
            {
                self.context.state.rollback_to(savepoint);
                self.groups.pop();
            }
        }
    }

    /// A minimal victim set in `ordering`, unless it is larger than the whole eviction rate limit.
    fn find_victims(
        &mut self,
        candidates: &[PodId],
        ordering: Ordering,
        shortages: &[Shortage],
    ) -> Option<Vec<Victim>> {
        let victims = self.try_order(candidates, ordering, shortages).then(|| self.reprieve_unneeded_groups())?;
        let evicted_count =
            victims.iter().filter(|victim| self.state().phase(victim.pod) == PlannedPhase::Evicted).count();
        let exceeds_rate_limit = evicted_count > self.state().cluster().options.max_evictions_per_minute;
        self.context.obstacles.exceeds_rate_limit |= exceeds_rate_limit;
        (!exceeds_rate_limit).then_some(victims)
    }

    /// Restores, from the most expensive, every group without which the preemptor still fits. Returns the others.
    fn reprieve_unneeded_groups(&mut self) -> Vec<Victim> {
        let mut groups = std::mem::take(&mut self.groups);
        if groups.len() > 1 {
            groups.sort_by_key(|group| {
                let (pod, previous) = group.pods[0];
                let cause = self.state().traits(pod).list_high_cost_causes(self.state().now()).next();
                (
                    previous.phase == PlannedPhase::Running,
                    cause == Some(HighCostCause::LongGracePeriod),
                    group.is_gang_core || cause.is_some(),
                )
            });
            for index in (0..groups.len()).rev() {
                let savepoint = self.state().savepoint();
                groups[index].pods.iter().for_each(|&(pod, previous)| self.context.state.set_pod_state(pod, previous));
                if self.preemptor_fits() {
                    groups.remove(index);
                } else {
                    self.context.state.rollback_to(savepoint);
                }
            }
        }
        groups
            .iter()
            .flat_map(|group| group.pods.iter().map(|&(pod, _)| Victim { pod, is_gang_core: group.is_gang_core }))
            .collect()
    }

    /// What would prevent a hold from keeping the freed capacity for the preemptor until it is bound.
    fn find_hold_blocker(&self, victims: &[Victim]) -> Option<PreemptionBlocker> {
        let (state, request, node) = (self.state(), self.request, self.node);
        let evicted = victims.iter().map(|victim| victim.pod).filter(|pod| state.phase(*pod) == PlannedPhase::Evicted);
        if state.node(node).write_backoff.until > state.now() {
            return Some(PreemptionBlocker::WriteRefused);
        }
        if request.reason != PreemptionReason::InProgress
            && !state.holds().can_join(node, state.now() + state.get_shutdown_time(evicted))
        {
            return Some(PreemptionBlocker::NodeHeld);
        }
        let has_competing_pod =
            self.context.pending.list_hold_tolerating_pods(node).iter().any(|(other, constraints)| {
                // It does not matter which of a workload's equivalent pods gets the capacity.
                let is_equivalent = constraints.id == request.constraints.id
                    && state.pod(*other).identity == state.pod(request.pod).identity;
                !is_equivalent && state.phase(*other) != PlannedPhase::Assumed && constraints.fits(state, node)
            });
        has_competing_pod.then_some(PreemptionBlocker::HoldToleratingPod)
    }
}
