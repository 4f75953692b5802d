//! Bounds the search work of one cycle, and divides it between the leaves.
//!
//! Until the cycle's budget is spent, any pod may search. After that, the leaves with pending pods share a further quarter
//! of it equally, so one tenant's backlog delays no other queue. A last quarter is for a sample of each leaf's remaining
//! pods, which changes over time, so a pod behind its own queue's backlog is not starved either.

use rustc_hash::FxHashMap;

use crate::{
    model::PodId,
    policy::{pending::PendingPods, preemption::is_sampled, quota::QueueKey, state::PlanState},
};

#[derive(Default)]
struct LeafWork {
    pending_count: usize,
    search_count: usize,
    spent: usize,
}

pub struct WorkLimit {
    budget: usize,
    by_leaf: FxHashMap<QueueKey, LeafWork>,
    searched_leaf_count: usize,
    spent: usize,
}

#[derive(Clone, Copy, PartialEq)]
pub enum SearchPermit {
    Granted,
    /// The reason of a failure is not reported, since it would change again with the next sample.
    Sampled,
    Denied,
}

impl WorkLimit {
    pub fn new(state: &PlanState<'_>, pending: &PendingPods<'_>) -> Self {
        let mut by_leaf = FxHashMap::<_, LeafWork>::default();
        pending.iter().for_each(|pod| by_leaf.entry(pod.key).or_default().pending_count += 1);
        let (cluster, limits) = (state.cluster(), &state.cluster().options.search_limits);
        Self {
            budget: limits.min_work.max(cluster.pods.len() * limits.work_per_pod),
            by_leaf,
            searched_leaf_count: 0,
            spent: 0,
        }
    }

    /// Whether `pod`, which is demand in `key`, may search for victims.
    pub fn get_permit(&self, state: &PlanState<'_>, pod: PodId, key: QueueKey) -> SearchPermit {
        let Some(leaf) = self.by_leaf.get(&key).filter(|_| self.spent > self.budget) else {
            return SearchPermit::Granted;
        };
        // One search can cost more than a share, so the shares alone would not bound the sum.
        let share = (self.budget / 4 / self.by_leaf.len()).max(1);
        if leaf.spent <= share && self.spent <= self.budget * 3 / 2 {
            return SearchPermit::Granted;
        }
        // The first search of a leaf can cost as much as all its others, which reuse its result.
        let (search_count, spent) =
            if leaf.spent > 0 { (leaf.search_count, leaf.spent) } else { (self.searched_leaf_count, self.spent) };
        // The expected cost of the sample is `share`.
        let sample_size = share as f64 * search_count as f64 / spent as f64;
        let is_sampled = is_sampled(state, state.pod(pod).name(), sample_size / leaf.pending_count as f64);
        if is_sampled { SearchPermit::Sampled } else { SearchPermit::Denied }
    }

    pub fn record_work(&mut self, key: QueueKey, work: usize) {
        if work > 0 {
            let leaf = self.by_leaf.entry(key).or_default();
            self.searched_leaf_count += usize::from(leaf.spent == 0);
            (leaf.search_count, leaf.spent, self.spent) = (leaf.search_count + 1, leaf.spent + work, self.spent + work);
        }
    }
}
