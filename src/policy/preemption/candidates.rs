//! Where victims can be found: the borrowing leaves, and the pods of each that a request may take.

use std::{cmp::Reverse, rc::Rc};

use rustc_hash::FxHashMap;

use super::{
    context::SearchContext,
    ordering::{is_high_cost, sort_in_eviction_order},
    protection::find_protection_blocker,
    request::{PreemptionRequest, ScopesByResource},
};
use crate::{
    model::{NodeId, PodId},
    policy::{
        cache::{ClassId, PlannedPhase, PodState},
        decisions::{PreemptionBlocker, PreemptionReason},
        quota::{PartitionId, QueueId, QueueKey},
        resources::Ratio,
        state::{PlanState, UsageOwner},
    },
};

/// The leaves that may have to give up capacity for a reclaim, in victim order.
pub fn rank_borrowing_leaves(state: &PlanState<'_>, partition: PartitionId) -> Rc<[QueueId]> {
    let usage = state.usage();
    let mut borrowers = Vec::from_iter(state.tree().list_leaves().filter_map(|queue| {
        let key = QueueKey { partition, queue };
        let (has_guests, shares) = (usage[key].has_guests(), usage.get_dominant_shares(key));
        let is_borrowing = has_guests || shares.of_guarantee >= Ratio::ONE;
        is_borrowing.then(|| (has_guests, shares.is_above_ideal(), usage.get_ordering_shares(key), Reverse(queue)))
    }));
    borrowers.sort_unstable();
    borrowers.into_iter().rev().map(|(.., Reverse(queue))| queue).collect()
}

/// The leaves to search for `request`. `rank` is called only if the order of borrowers matters.
pub fn list_candidate_leaves(
    state: &PlanState<'_>,
    request: &PreemptionRequest<'_>,
    source: CandidateSource,
    rank: impl FnOnce() -> Rc<[QueueId]>,
) -> Rc<[QueueId]> {
    match request.reason {
        _ if source == CandidateSource::OwnUser => [request.key.queue].into(),
        PreemptionReason::IntraQueue => [request.key.queue].into(),
        PreemptionReason::Deadlock => state.tree().list_leaves().collect(),
        PreemptionReason::AboveIdeal | PreemptionReason::AboveGuarantee | PreemptionReason::InProgress => rank(),
    }
}

/// Whose pods a scan visits.
#[derive(Clone, Copy, PartialEq)]
pub enum CandidateSource {
    AnyUser,
    /// Only the pods of the preemptor's own user.
    OwnUser,
}

impl CandidateSource {
    pub fn to_owner(self, state: &PlanState<'_>, request: &PreemptionRequest<'_>, leaf: QueueKey) -> UsageOwner {
        match self {
            Self::AnyUser => UsageOwner::Leaf(leaf),
            Self::OwnUser => UsageOwner::User(state.usage()[request.app].user),
        }
    }
}

/// Decides which pods of one leaf are candidates for one request.
pub struct CandidateFilter<'r, 'a> {
    request: &'r PreemptionRequest<'a>,
    leaf: QueueKey,
    scopes: ScopesByResource,
    /// The sharing rules give the same result for all pods of a class, and those are adjacent in a list.
    last_result: Option<((ClassId, PodState), bool)>,
}

impl<'r, 'a> CandidateFilter<'r, 'a> {
    /// `None` if `leaf` has no candidate.
    pub fn new(state: &PlanState<'_>, request: &'r PreemptionRequest<'a>, leaf: QueueKey) -> Option<Self> {
        let has_guests = state.usage()[leaf].has_guests();
        let may_take_own =
            has_guests || matches!(request.reason, PreemptionReason::IntraQueue | PreemptionReason::Deadlock);
        let is_borrowing = |resource| request.is_leaf_borrowing(state, leaf.queue, resource, has_guests);
        // Most leaves fail this test, which is cheaper than computing the scopes.
        if (leaf == request.key && !may_take_own) || !request.constraints.request.nonzero_resources().any(is_borrowing)
        {
            return None;
        }
        let scopes = request.list_scopes(state);
        scopes.iter().any(|(resource, _)| is_borrowing(*resource)).then_some(Self {
            request,
            leaf,
            scopes,
            last_result: None,
        })
    }

    pub fn is_candidate(&mut self, context: &mut SearchContext<'_, '_>, pod: PodId) -> bool {
        let (state, request) = (&*context.state, self.request);
        if !state.phase(pod).occupies_node() {
            return false;
        }
        let key = (state.pod_index().info(pod).class, state.pod_state(pod).with_node(NodeId::default()));
        self.last_result.take_if(|(cached, _)| *cached != key);
        let evaluate = || {
            state.queue_of(pod) == Some(self.leaf)
                && self.scopes.iter().any(|&(resource, scope)| request.can_preempt(state, scope, pod, resource))
        };
        self.last_result.get_or_insert_with(|| (key, evaluate())).1 && !context.check_exempt(request, pod)
    }
}

/// The pods of `owner` whose assignment could be withdrawn, the latest first.
pub fn list_starts(state: &PlanState<'_>, owner: UsageOwner) -> impl Iterator<Item = PodId> + use<> {
    let starts = state.get_starts(owner).cloned();
    starts.into_iter().flat_map(|starts| (0..starts.len()).rev().map(move |index| starts[index]))
}

/// The pods of a leaf or a user that were running at the start of the cycle.
#[derive(Default)]
pub struct CandidateList {
    ordinary: Vec<PodId>,
    /// Empty until the list is sorted.
    high_cost: Vec<PodId>,
    is_sorted: bool,
    pub is_wholly_compacted: bool,
    /// The greatest blocker of the protected pods that have been removed.
    pub blocker: Option<PreemptionBlocker>,
    /// `ordinary` and `high_cost` before the first compaction.
    uncompacted: Option<[Vec<PodId>; 2]>,
}

impl CandidateList {
    pub fn iter(&self, excludes_high_cost: bool) -> impl Iterator<Item = PodId> {
        self.ordinary.iter().chain(if excludes_high_cost { &[] } else { &self.high_cost[..] }).copied()
    }

    /// Among the first `count` pods, removes victims and protected pods, and moves the members of gangs that have shrunk to
    /// their core behind the ordinary pods.
    pub fn compact(&mut self, state: &PlanState<'_>, count: usize) {
        self.uncompacted.get_or_insert_with(|| [self.ordinary.clone(), self.high_cost.clone()]);
        self.is_wholly_compacted |= count >= self.count_pods();
        let ordinary_count = count.min(self.ordinary.len());
        let high_cost_count = (count - ordinary_count).min(self.high_cost.len());
        let mut is_removed = |pod: &mut PodId| {
            let is_evicted = state.phase(*pod) == PlannedPhase::Evicted;
            let Some((blocker, until)) = find_protection_blocker(state, *pod).filter(|_| !is_evicted) else {
                return is_evicted;
            };
            until.into_iter().for_each(|until| state.requeue_at(until));
            self.blocker = self.blocker.take().max(Some(blocker));
            true
        };
        self.high_cost.extract_if(..high_cost_count, &mut is_removed).for_each(drop);
        let mut kept = Vec::from(&self.ordinary[..ordinary_count]);
        kept.extract_if(.., is_removed).for_each(drop);
        self.high_cost.extend(kept.extract_if(.., |pod| is_high_cost(state, *pod)));
        self.ordinary.splice(..ordinary_count, kept);
    }

    pub fn count_pods(&self) -> usize {
        self.ordinary.len() + self.high_cost.len()
    }
}

/// A cache of candidate lists, each built on first use.
#[derive(Default)]
pub struct CandidateLists(FxHashMap<UsageOwner, CandidateList>);

impl CandidateLists {
    pub fn clear(&mut self) {
        self.0.clear();
    }

    /// Call after victims have been restored, which also returns disruptions to their budgets.
    pub fn undo_compactions(&mut self) {
        for list in self.0.values_mut() {
            if let Some([ordinary, high_cost]) = list.uncompacted.take() {
                (list.ordinary, list.high_cost, list.blocker) = (ordinary, high_cost, None);
                list.is_wholly_compacted = false;
            }
        }
    }

    /// The list of `leaf`, in any order.
    pub fn get_unsorted(&mut self, state: &PlanState<'_>, leaf: QueueKey) -> &mut CandidateList {
        let build =
            || CandidateList { ordinary: state.list_initially_running(leaf).collect(), ..CandidateList::default() };
        self.0.entry(UsageOwner::Leaf(leaf)).or_insert_with(build)
    }

    /// The list of `owner`, which is `leaf` or one of its users, in the eviction order at the time of the first call.
    pub fn get_sorted(&mut self, state: &PlanState<'_>, leaf: QueueKey, owner: UsageOwner) -> &mut CandidateList {
        let list = self.get_unsorted(state, leaf);
        if !list.is_sorted {
            list.is_sorted = true;
            sort_in_eviction_order(state, leaf, &mut list.ordinary);
            let sorted = list.ordinary.clone();
            list.high_cost.extend(list.ordinary.extract_if(.., |pod| is_high_cost(state, *pod)));
            for (pod, app) in sorted.into_iter().filter_map(|pod| Some((pod, state.app_of(pod)?))) {
                let list = self.0.entry(UsageOwner::User(state.usage()[app].user)).or_default();
                if is_high_cost(state, pod) { &mut list.high_cost } else { &mut list.ordinary }.push(pod);
            }
        }
        self.0.entry(owner).or_default()
    }
}
