//! `lendingDelay`: capacity that a queue has just freed, and could take back by preemption, is withheld from borrowers.
//!
//! The capacity is withheld on the node where it was freed, because the queue's next pod needs all of it on one node.

mod allocation;
mod lenders;

use std::{
    cell::{Cell, RefCell},
    rc::Rc,
};

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use self::{
    allocation::{Allocation, Entitlement, UnlentCapacity},
    lenders::{FreedCapacity, Lenders, overlaps_beyond_pod_slots},
};
use super::surge::admit_preempting_surge_pod;
use crate::{
    model::{NodeId, PodId, Time},
    policy::{
        quota::{QueueId, QueueKey},
        resources::{ResourceId, ResourceVector},
        state::{CapacityReduction, PlanState},
    },
};

/// A gated pod that is tried on one partition.
#[derive(Clone, Copy)]
pub(super) struct GatedPod {
    pub id: PodId,
    pub is_guest: bool,
    pub is_replacement: bool,
}

/// The capacity that one pod may not use.
#[derive(Clone)]
pub struct WithheldCapacity {
    reduction: Rc<CapacityReduction>,
    /// By node: the earliest end of a delay, and its lender.
    delays: Rc<FxHashMap<NodeId, (Time, QueueId)>>,
    earliest_expiry: Time,
    /// The part that the pod's own leaf has freed.
    pub own_amount: ResourceVector,
}

impl WithheldCapacity {
    /// The earliest end of a delay on `node`, and its lender.
    pub fn find_delay(&self, node: NodeId) -> Option<(Time, QueueId)> {
        self.delays.get(&node).copied()
    }
}

/// Calls `search` while `withheld` is not free in the [`PlanState`] of `context`.
pub fn run_without_capacity<'a, Context: AsMut<PlanState<'a>>, T>(
    context: &mut Context,
    withheld: &Option<WithheldCapacity>,
    search: impl FnOnce(&mut Context) -> T,
) -> T {
    let previous = context.as_mut().select_capacity_view(withheld.as_ref().map(|withheld| withheld.reduction.clone()));
    let result = search(context);
    context.as_mut().select_capacity_view(previous);
    result
}

/// Identifies the borrowers from which the same capacity is withheld.
#[derive(Clone, PartialEq, Eq, Hash)]
struct BorrowerClass {
    /// The partition, and the borrower's leaf if its own unlent capacity must be excluded. Otherwise the root.
    key: QueueKey,
    /// By resource, and then by [`Entitlement`]: the subtree whose lenders could evict the borrower.
    subtrees: SmallVec<[Option<QueueId>; 2], 5>,
    requests_only_pod_slots: bool,
}

struct Cache {
    allocation: Allocation,
    by_class: FxHashMap<BorrowerClass, Option<WithheldCapacity>>,
}

#[derive(Default)]
pub struct LendingDelays<'a> {
    lenders: Lenders<'a>,
    cache: RefCell<Option<Cache>>,
    /// The number of freed capacities that have been examined since the last [`Self::take_work`].
    work: Cell<usize>,
}

impl<'a> LendingDelays<'a> {
    /// `state` must count the pending pods as demand.
    pub(super) fn new(state: &PlanState<'a>) -> Self {
        Self { lenders: Lenders::new(state), ..Self::default() }
    }

    pub fn take_work(&self) -> usize {
        self.work.take()
    }

    /// Whether the `lendingDelay` of another leaf is running on the partition of `key`, even if it withholds nothing.
    pub fn has_other_lender(&self, key: QueueKey) -> bool {
        let mut lenders = self.lenders.by_leaf.range(key.with_queue(QueueId::ROOT)..).map(|(lender, _)| *lender);
        lenders.find(|lender| *lender != key).is_some_and(|lender| lender.partition == key.partition)
    }

    /// The capacity that `pod` may not use in `key`, because the lender's next pod could evict it there. `request` is the
    /// pod's request plus those of the members of its gang that are still to be placed.
    pub(super) fn find_withheld_capacity(
        &self,
        state: &PlanState<'_>,
        pod: GatedPod,
        key: QueueKey,
        request: &ResourceVector,
    ) -> Option<WithheldCapacity> {
        let is_borrower = self.has_other_lender(key)
            && !state.usage()[key].is_guaranteed(request)
            && admit_preempting_surge_pod(state, pod.id, key).is_none();
        // A leaf evicts its own guests, and a victim of `intraQueuePreemption` would be evicted again for each pod of a Job.
        let is_evictable_in_queue = self.lenders.by_leaf.contains_key(&key)
            && (pod.is_guest || (pod.is_replacement && state.settings(key).allows_intra_queue_preemption()));
        if !(is_borrower || is_evictable_in_queue) {
            return None;
        }
        let (mut cache, changed_nodes) = (self.cache.borrow_mut(), state.capacity_views().take_changed_nodes());
        cache.take_if(|cache| cache.allocation.is_stale(state, &changed_nodes));
        let Cache { allocation, by_class } = cache.get_or_insert_with(|| {
            self.work
                .update(|work| work + self.lenders.by_leaf.values().map(|lender| lender.freed.len()).sum::<usize>());
            Cache { allocation: Allocation::new(state, &self.lenders), by_class: FxHashMap::default() }
        });
        let class = is_borrower.then(|| self.classify_borrower(state, allocation, pod, key, request));
        let could_evict = |unlent: &&UnlentCapacity| {
            unlent.lender == key
                && overlaps_beyond_pod_slots(request, &unlent.amount)
                && self.could_evict_in_queue(state, unlent, pod)
        };
        let own =
            if is_evictable_in_queue { allocation.unlent.iter().filter(could_evict).collect() } else { Vec::new() };
        let build = |class: Option<&BorrowerClass>| {
            self.work.update(|work| work + allocation.unlent.len());
            let others = class.into_iter().flat_map(|class| list_reclaimable(state, allocation, class));
            let own = own.iter().map(|unlent| (*unlent, unlent.amount.clone()));
            self.build_withheld_capacity(state, key, others.chain(own))
        };
        let withheld = match class {
            Some(class) if own.is_empty() => {
                by_class.entry(class).or_insert_with_key(|class| build(Some(class))).clone()
            }
            class => build(class.as_ref()),
        }?;
        state.requeue_at(withheld.earliest_expiry);
        Some(withheld)
    }

    fn classify_borrower(
        &self,
        state: &PlanState<'_>,
        allocation: &Allocation,
        pod: GatedPod,
        key: QueueKey,
        request: &ResourceVector,
    ) -> BorrowerClass {
        // A lender can evict the pod if the pod's queues exceed their limit at every level below the common ancestor.
        let find_subtree = |resource: ResourceId, get_limit: &dyn Fn(QueueKey) -> i64| {
            let is_within_limit = |queue: &QueueId| {
                let key = key.with_queue(*queue);
                state.usage()[key].used[resource].saturating_add(request[resource]) <= get_limit(key)
            };
            let subtree = state.tree().path(key.queue).find(is_within_limit).unwrap_or(QueueId::ROOT);
            (request[resource] > 0 && subtree != key.queue).then_some(subtree)
        };
        let subtrees = SmallVec::from_iter(state.resources().ids().map(|resource| {
            let by_guarantee = find_subtree(resource, &|key| state.usage()[key].quota.guarantee[resource]);
            let by_ideal = || find_subtree(resource, &|key| self.lenders.get_preemption_limit(state, key, resource));
            // The ideal does not protect a guest.
            [by_guarantee, if pod.is_guest { by_guarantee } else { by_ideal() }]
        }));
        let is_lender = allocation.totals.get(&key).is_some_and(|total| {
            total.nonzero_resources().any(|resource| subtrees[resource.to_index()] != [None, None])
        });
        BorrowerClass {
            key: if is_lender { key } else { key.with_queue(QueueId::ROOT) },
            subtrees,
            requests_only_pod_slots: request.nonzero_resources().all(|resource| resource == ResourceId::PODS),
        }
    }

    fn get_freed_capacity(&self, unlent: &UnlentCapacity) -> &FreedCapacity<'a> {
        &self.lenders.by_leaf[&unlent.lender].freed[unlent.freed_index]
    }

    /// Whether the next pod of the application that freed `unlent` would outrank `pod`, which is in the same leaf.
    fn could_evict_in_queue(&self, state: &PlanState<'_>, unlent: &UnlentCapacity, pod: GatedPod) -> bool {
        if pod.is_guest {
            return unlent.entitlement == Entitlement::Guarantee
                || state.settings(unlent.lender).allows_intra_queue_preemption();
        }
        let FreedCapacity { exit, amount, .. } = self.get_freed_capacity(unlent);
        let (usage, priority) = (state.usage(), state.pod(pod.id).spec.priority);
        let stays_smaller = || {
            let mut used = amount.clone();
            let app = self.lenders.by_leaf[&unlent.lender].apps.get(&exit.identity.app.id());
            app.into_iter().for_each(|app| used += &usage[*app].used);
            let total = usage.total(unlent.lender.partition);
            state.app_of(pod.id).is_some_and(|own| used.dominant_share(total) <= usage[own].used.dominant_share(total))
        };
        let wins_by_fairness =
            || exit.spec.priority == priority && state.settings(unlent.lender).has_fair_ordering() && stays_smaller();
        exit.identity.owner.is_some()
            && exit.identity.app != state.pod(pod.id).identity.app
            && (exit.spec.priority > priority || wins_by_fairness())
    }

    /// Returns `None` if `parts`, each an amount of an unlent capacity, is empty.
    fn build_withheld_capacity<'u>(
        &self,
        state: &PlanState<'_>,
        key: QueueKey,
        parts: impl Iterator<Item = (&'u UnlentCapacity, ResourceVector)>,
    ) -> Option<WithheldCapacity> {
        let (mut amounts, mut delays) = (Vec::new(), FxHashMap::<_, (Time, QueueId)>::default());
        let mut own_amount = state.resources().fill_vector(0);
        for (unlent, amount) in parts {
            let FreedCapacity { node, until, .. } = *self.get_freed_capacity(unlent);
            let delay = (until, unlent.lender.queue);
            delays.entry(node).and_modify(|earliest| *earliest = delay.min(*earliest)).or_insert(delay);
            if unlent.lender == key {
                own_amount += &amount;
            }
            amounts.push((node, amount));
        }
        Some(WithheldCapacity {
            earliest_expiry: delays.values().map(|(until, _)| *until).min()?,
            reduction: Rc::new(CapacityReduction { partition: key.partition, amounts }),
            delays: Rc::new(delays),
            own_amount,
        })
    }
}

/// The amount of each unlent capacity of another leaf for which its lender could evict a borrower of `class`.
fn list_reclaimable<'u>(
    state: &PlanState<'_>,
    allocation: &'u Allocation,
    class: &BorrowerClass,
) -> impl Iterator<Item = (&'u UnlentCapacity, ResourceVector)> {
    let is_relevant =
        |unlent: &&UnlentCapacity| unlent.lender.partition == class.key.partition && unlent.lender != class.key;
    allocation.unlent.iter().filter(is_relevant).filter_map(|unlent| {
        let subtrees = class.subtrees.iter().map(|[by_guarantee, by_ideal]| match unlent.entitlement {
            Entitlement::Guarantee => by_guarantee,
            Entitlement::Ideal => by_ideal,
        });
        let amount = ResourceVector::from_iter(subtrees.zip(unlent.amount.as_slice()).map(|(subtree, amount)| {
            if subtree.is_some_and(|subtree| state.tree().is_within(unlent.lender.queue, subtree)) {
                *amount
            } else {
                0
            }
        }));
        let is_needed = |resource| resource != ResourceId::PODS || class.requests_only_pod_slots;
        let is_withheld = amount.nonzero_resources().any(is_needed);
        is_withheld.then_some((unlent, amount))
    })
}
