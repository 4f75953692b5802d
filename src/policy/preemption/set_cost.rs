//! The order of victim sets, and the pruning bounds that depend on it.
//!
//! The smallest value is chosen. In every struct here, the field order is the policy.

use super::{
    cost::Cost,
    ordering::{AgeOrder, FairnessOrder, Objective, ShareOrder, Victim, VictimOrder},
};
use crate::{
    model::Role,
    policy::{
        quota::{PartitionId, QueueKey},
        resources::{LostWork, Ratio},
        state::PlanState,
    },
};

pub type VictimSetCost = Cost<SetRank, SetTie>;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct SetRank {
    severity: Severity,
    has_no_notice: bool,
    highest_victim: Option<FairnessOrder>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Severity {
    has_evictions: bool,
    long_grace_period_count: usize,
    high_cost_count: usize,
    /// The partition share of the applications that lose a high-cost leader or core.
    broken_app_share: Ratio,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct SetTie {
    gang_core_count: usize,
    highest_victim: Option<ShareOrder>,
    /// The partition share of the evicted pods.
    evicted_share: Ratio,
    oldest_victim: Option<AgeOrder>,
    withdrawal_count: usize,
}

/// The cost of a gang's victims in one topology domain. Such sets differ so much in size that the amount that is evicted
/// counts for more than whose it is.
pub type DomainCost = Cost<Severity, (Ratio, SetRank, SetTie)>;

impl VictimSetCost {
    /// `state` must be as it is before any of `victims` is removed.
    pub fn new(state: &PlanState<'_>, partition: PartitionId, victims: &[Victim], objective: Objective) -> Self {
        let (mut broken, mut evicted) = (state.resources().fill_vector(0), state.resources().fill_vector(0));
        let mut broken_apps = Vec::new();
        let (mut rank, mut tie) = (SetRank { has_no_notice: true, ..SetRank::default() }, SetTie::default());
        for &Victim { pod, is_gang_core } in victims {
            let order = VictimOrder::new(state, pod, objective);
            if !order.rank.is_running {
                tie.withdrawal_count += 1;
                continue;
            }
            let is_high_cost = objective.is_high_cost(state, pod, is_gang_core);
            rank.severity.has_evictions = true;
            rank.severity.long_grace_period_count += usize::from(order.rank.has_long_grace_period);
            rank.severity.high_cost_count += usize::from(is_high_cost);
            rank.has_no_notice &= order.rank.has_no_notice;
            rank.highest_victim = rank.highest_victim.max(Some(order.rank.fairness));
            tie.gang_core_count += usize::from(is_gang_core);
            tie.highest_victim = tie.highest_victim.max(Some(order.tie.share));
            tie.oldest_victim = tie.oldest_victim.max(Some(order.tie.age));
            evicted += state.request(pod);
            let breaks_app = is_high_cost && (is_gang_core || state.traits(pod).role != Role::Worker);
            if let Some(app) = state.app_of(pod).filter(|app| breaks_app && !broken_apps.contains(app)) {
                broken_apps.push(app);
                broken += &state.usage()[app].used;
            }
        }
        let total = state.usage().total(partition);
        (rank.severity.broken_app_share, tie.evicted_share) =
            (broken.dominant_share(total), evicted.dominant_share(total));
        let counted = victims.iter().filter(|_| objective != Objective::Fairness);
        Self { rank, loss: counted.map(|victim| state.get_lost_work(victim.pod)).sum(), tie }
    }

    pub fn to_domain_cost(self) -> DomainCost {
        Cost { rank: self.rank.severity, loss: self.loss, tie: (self.tie.evicted_share, self.rank, self.tie) }
    }

    /// Whether every set that evicts from `leaf`, or from a leaf with smaller dominant shares, costs more.
    pub fn is_cheaper_than_any_eviction_from(&self, state: &PlanState<'_>, leaf: QueueKey) -> bool {
        let is_lower = |own: FairnessOrder| {
            (own.is_not_guest, own.is_within_ideal) < (true, !state.usage().get_dominant_shares(leaf).is_above_ideal())
        };
        // Guests and pods with a notice come first regardless of their leaf's shares.
        let shares_decide = || !state.usage()[leaf].has_guests() && state.pod_index().pods_with_notice().is_empty();
        let is_ordinary = self.rank.severity.high_cost_count == 0;
        self.rank.highest_victim.is_none_or(|own| is_ordinary && is_lower(own) && shares_decide())
    }

    /// Whether no set is cheaper that contains a pod with `order` and that loses at least `min_loss`.
    pub fn is_cheaper_than_any_set_with(&self, state: &PlanState<'_>, order: &VictimOrder, min_loss: LostWork) -> bool {
        let severity = Severity {
            has_evictions: order.rank.is_running,
            long_grace_period_count: order.rank.has_long_grace_period.into(),
            high_cost_count: order.rank.is_high_cost.into(),
            broken_app_share: Ratio::default(),
        };
        let has_no_notice = state.pod_index().pods_with_notice().is_empty();
        let min_rank =
            SetRank { severity, has_no_notice, highest_victim: order.rank.is_running.then_some(order.rank.fairness) };
        // The margin absorbs the rounding of `min_loss`.
        let wins_tie = || {
            self.loss.scale(0.99) <= min_loss
                && self.tie.gang_core_count == 0
                && self.tie.highest_victim.is_some_and(|own| own.queue < order.tie.share.queue)
        };
        order.rank.is_running
            && (self.rank < min_rank || (self.rank == min_rank && (self.loss.is_clearly_below(min_loss) || wins_tie())))
    }
}
