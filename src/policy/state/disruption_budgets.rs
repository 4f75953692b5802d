//! PodDisruptionBudgets, debited by every victim of the plan.

use std::{cell::RefCell, collections::BTreeMap};

use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use typed_index_collections::TiVec;

use crate::{
    model::{DisruptionBudget, Name, Phase, Pod, define_id},
    policy::cache::{EvictionTraits, GangKey, Label, SelectorKey},
};

define_id!(BudgetId);
type BudgetIds = SmallVec<BudgetId, 2>;

pub struct DisruptionBudgets<'a> {
    budgets: TiVec<BudgetId, &'a DisruptionBudget>,
    remaining_disruptions: TiVec<BudgetId, i64>,
    /// By namespace and by a label that the selector requires.
    by_label: FxHashMap<(&'a str, Label<'a>), BudgetIds>,
    /// A cache of [`Self::list_selecting_ids`].
    matching: RefCell<FxHashMap<SelectorKey, BudgetIds>>,
    /// A cache of [`Self::find_too_small_for_gang`].
    too_small: RefCell<FxHashMap<GangKey, Option<BudgetId>>>,
}

impl<'a> DisruptionBudgets<'a> {
    pub fn new(budgets: &'a BTreeMap<Name, DisruptionBudget>) -> Self {
        let budgets: TiVec<BudgetId, _> = budgets.values().collect();
        let mut by_label = FxHashMap::<_, BudgetIds>::default();
        for (id, budget) in budgets.iter_enumerated() {
            let label = budget.selector.as_ref().and_then(|selector| selector.find_required_label());
            by_label.entry((budget.key.split('/').next().unwrap_or_default(), label)).or_default().push(id);
        }
        let remaining_disruptions = budgets.iter().map(|budget| budget.disruptions_allowed.into()).collect();
        Self { budgets, remaining_disruptions, by_label, matching: RefCell::default(), too_small: RefCell::default() }
    }

    /// The Eviction API ignores budgets for a pod in phase Pending.
    fn list_matching<'p>(&self, traits: &EvictionTraits, get_pod: impl FnOnce() -> &'p Pod) -> BudgetIds {
        if traits.phase == Phase::Pending { BudgetIds::new() } else { self.list_selecting_ids(traits, get_pod) }
    }

    /// The budgets that will apply to `pod` once it runs.
    pub fn list_selecting(&self, pod: &Pod) -> SmallVec<&'a DisruptionBudget, 2> {
        self.list_selecting_ids(&EvictionTraits::new(pod), || pod).into_iter().map(|id| self.budgets[id]).collect()
    }

    /// Here and below, `get_pod` returns the pod of `traits`. It is called only on a cache miss.
    fn list_selecting_ids<'p>(&self, traits: &EvictionTraits, get_pod: impl FnOnce() -> &'p Pod) -> BudgetIds {
        if self.budgets.is_empty() {
            return BudgetIds::new();
        }
        let compute = || {
            let pod = get_pod();
            let labels = pod.labels.iter().map(Some).chain([None]);
            let indexed = labels.filter_map(|label| self.by_label.get(&(pod.namespace(), label))).flatten().copied();
            let mut ids: BudgetIds = indexed
                .filter(|id| self.budgets[*id].selector.as_ref().is_some_and(|selector| selector.matches(&pod.labels)))
                .collect();
            ids.sort_unstable();
            ids
        };
        self.matching.borrow_mut().entry(traits.selector_key).or_insert_with(compute).clone()
    }

    fn list_debited<'p>(&self, traits: &EvictionTraits, get_pod: impl FnOnce() -> &'p Pod) -> BudgetIds {
        let mut ids = self.list_matching(traits, get_pod);
        ids.retain(|id| self.budgets[*id].consumes_disruption(traits.phase));
        ids
    }

    pub fn has_matching(&self, pod: &Pod) -> bool {
        !self.list_matching(&EvictionTraits::new(pod), || pod).is_empty()
    }

    /// The budget that would refuse the eviction of a pod. The API server refuses any pod that two budgets match.
    pub fn find_blocking<'p>(
        &self,
        traits: &EvictionTraits,
        get_pod: impl FnOnce() -> &'p Pod,
    ) -> Option<&'a DisruptionBudget> {
        match self.list_matching(traits, get_pod)[..] {
            [] => None,
            [only] => Some(self.budgets[only])
                .filter(|budget| self.remaining_disruptions[only] <= 0 && budget.consumes_disruption(traits.phase)),
            [first, ..] => Some(self.budgets[first]),
        }
    }

    /// A budget that allows fewer disruptions than evicting all of `running` would take, even with no other victim.
    pub fn find_too_small_for_gang<'p>(
        &self,
        gang: GangKey,
        running: impl Iterator<Item = &'p Pod>,
    ) -> Option<&'a DisruptionBudget> {
        let compute = || {
            let mut debits: FxHashMap<BudgetId, i64> = FxHashMap::default();
            running.flat_map(|pod| self.list_debited(&EvictionTraits::new(pod), || pod)).find(|id| {
                let debit = debits.entry(*id).or_default();
                *debit += 1;
                *debit > self.budgets[*id].disruptions_allowed.into()
            })
        };
        self.too_small.borrow_mut().entry(gang).or_insert_with(compute).map(|id| self.budgets[id])
    }

    /// A negative `count` reverts a debit.
    pub(super) fn debit<'p>(&mut self, traits: &EvictionTraits, get_pod: impl FnOnce() -> &'p Pod, count: i64) {
        for id in self.list_debited(traits, get_pod) {
            self.remaining_disruptions[id] -= count;
        }
    }

    /// Debits an eviction that has been sent, unless the budget's status already includes it.
    pub(super) fn debit_in_flight(&mut self, pod: &Pod) {
        let traits = EvictionTraits::new(pod);
        if !self.list_matching(&traits, || pod).iter().any(|id| self.budgets[*id].has_counted(pod)) {
            self.debit(&traits, || pod, 1);
        }
    }
}
