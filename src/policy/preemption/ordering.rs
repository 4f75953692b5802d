//! The order of victims.
//!
//! The smallest value is chosen. In every struct here, the field order is the policy.

use std::{cmp::Reverse, hash::Hash};

use rustc_hash::FxHashMap;

use super::cost::Cost;
use crate::{
    model::{PodId, Time},
    policy::{
        cache::{AppId, DominantShares, HighCostCause, PlannedPhase},
        quota::QueueKey,
        resources::{LostWork, Ratio, ResourceVector},
        state::PlanState,
    },
};

pub type VictimOrder = Cost<VictimRank, VictimTie>;

/// Whether lost work takes part in an order.
#[derive(Clone, Copy, PartialEq)]
pub enum Objective {
    LeastLostWork,
    /// Likewise, but a queue above its ideal does not go before other borrowers.
    LeastLostWorkOfAnyBorrower,
    /// Inside a queue, where fairness is the purpose of the eviction. A gang's core is then high-cost.
    Fairness,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct VictimRank {
    /// Withdrawing an assignment destroys no work, so it comes before any eviction.
    pub is_running: bool,
    pub has_long_grace_period: bool,
    pub is_high_cost: bool,
    /// A pod with an eviction notice has been preparing to stop.
    pub has_no_notice: bool,
    pub fairness: FairnessOrder,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct VictimTie {
    pub is_gang_core: bool,
    pub share: ShareOrder,
    pub age: AgeOrder,
}

/// The part of fairness that takes precedence over lost work.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct FairnessOrder {
    pub is_not_guest: bool,
    pub is_within_ideal: bool,
    /// How far the user's share is below that of the heaviest user of the same queue.
    user_deficit: Ratio,
    priority: i32,
}

/// The queue, user and application with the largest share first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct ShareOrder {
    pub queue: Reverse<DominantShares>,
    user: Reverse<Ratio>,
    app: Reverse<Ratio>,
}

/// The youngest application first, then its youngest pod.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct AgeOrder {
    app: Reverse<Time>,
    pod: Reverse<(Time, u32)>,
}

#[derive(Clone, Copy)]
pub struct Victim {
    pub pod: PodId,
    /// Whether the pod is taken as part of its gang's core.
    pub is_gang_core: bool,
}

impl Objective {
    /// Whether pod `id` goes after all ordinary pods. A leader in a gang's core loses no more than the core does.
    pub fn is_high_cost(self, state: &PlanState<'_>, id: PodId, is_gang_core: bool) -> bool {
        let mut causes = state.traits(id).list_high_cost_causes(state.now());
        state.phase(id) != PlannedPhase::Assumed
            && ((is_gang_core && self == Self::Fairness)
                || causes.any(|cause| !is_gang_core || cause != HighCostCause::Leader))
    }
}

/// Whether the approximate search tries the pod only after all others. That includes a gang's core, whose trial is slow.
pub fn is_high_cost(state: &PlanState<'_>, id: PodId) -> bool {
    Objective::Fairness.is_high_cost(state, id, state.is_gang_core(id))
}

impl VictimOrder {
    pub fn new(state: &PlanState<'_>, id: PodId, objective: Objective) -> Self {
        let (pod, pod_state, usage) = (state.traits(id), state.pod_state(id), state.usage());
        let Some(app) = pod_state.app else { return Self::default() };
        let (is_running, leaf) = (pod_state.phase != PlannedPhase::Assumed, usage.leaf_of(app));
        let (queue, user) = (usage.get_dominant_shares(leaf), usage.get_user_ordering_share(usage[app].user));
        let is_gang_core = is_running && state.is_gang_core(id);
        Self {
            rank: VictimRank {
                is_running,
                has_long_grace_period: is_running && pod.has_long_grace_period,
                is_high_cost: objective.is_high_cost(state, id, is_gang_core),
                has_no_notice: !pod.has_notice,
                fairness: FairnessOrder {
                    is_not_guest: !pod_state.is_guest,
                    is_within_ideal: objective != Objective::LeastLostWorkOfAnyBorrower && !queue.is_above_ideal(),
                    user_deficit: usage.get_max_user_ordering_share(leaf).saturating_sub(user),
                    priority: pod.priority,
                },
            },
            loss: if objective != Objective::Fairness { state.get_group_lost_work(id) } else { LostWork::default() },
            tie: VictimTie {
                is_gang_core,
                share: ShareOrder {
                    queue: Reverse(usage.get_ordering_shares(leaf)),
                    user: Reverse(user),
                    app: Reverse(usage.get_app_ordering_share(app)),
                },
                age: AgeOrder { app: Reverse(usage[app].created_at), pod: Reverse(pod.creation_order()) },
            },
        }
    }
}

/// Sorts a leaf's `pods` into the order in which they would be evicted one by one, given that each eviction lowers the
/// share of its application and user.
pub fn sort_in_eviction_order(state: &PlanState<'_>, leaf: QueueKey, pods: &mut [PodId]) {
    let usage = state.usage();
    let mut ordered: Vec<(VictimOrder, PodId)> =
        pods.iter().map(|pod| (VictimOrder::new(state, *pod, Objective::LeastLostWork), *pod)).collect();
    if state.settings(leaf).has_fair_ordering() {
        replay_evictions(
            state,
            &mut ordered,
            |app| (app, &usage[app].used),
            |order, _, remaining| {
                order.tie.share.app = Reverse(usage.compute_ordering_share(leaf, remaining, (1, 1)));
            },
        );
        replay_evictions(
            state,
            &mut ordered,
            |app| (usage[app].user, &usage.user_of(app).used),
            |order, user, remaining| {
                let share = usage.compute_user_ordering_share(user, remaining);
                order.rank.fairness.user_deficit = usage.get_max_user_ordering_share(leaf).saturating_sub(share);
                order.tie.share.user = Reverse(share);
            },
        );
    }
    ordered.sort_unstable();
    pods.iter_mut().zip(ordered).for_each(|(slot, (_, pod))| *slot = pod);
}

/// Visits the running pods in their current order, and calls `update` with what each pod's group would still use.
fn replay_evictions<'u, Group: Copy + Eq + Hash>(
    state: &PlanState<'_>,
    ordered: &mut [(VictimOrder, PodId)],
    get_group: impl Fn(AppId) -> (Group, &'u ResourceVector),
    update: impl Fn(&mut VictimOrder, Group, &ResourceVector),
) {
    ordered.sort_unstable();
    let mut remaining: FxHashMap<Group, ResourceVector> = FxHashMap::default();
    for (order, pod) in ordered.iter_mut().filter(|(_, pod)| state.phase(*pod) == PlannedPhase::Running) {
        let Some((group, used)) = state.app_of(*pod).map(&get_group) else { continue };
        let remaining = remaining.entry(group).or_insert_with(|| used.clone());
        update(order, group, remaining);
        *remaining -= state.request(*pod);
    }
}
