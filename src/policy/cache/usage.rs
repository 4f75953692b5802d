//! What each queue, user and application uses on each partition, beside its quota and fair share.

use std::{cell::Cell, ops::Index, sync::Arc};

use rustc_hash::FxHashMap;
use typed_index_collections::TiVec;

use super::past_usage::{DecayedAmounts, PastUsage};
use crate::{
    model::{Symbol, Time, define_id},
    policy::{
        quota::{ClusterConfig, PartitionId, QueueKey, QueueQuota, QueueTable, QueueTree, compute_quotas},
        resources::{Ratio, ResourceId, ResourceVector},
    },
};

define_id! {
    /// One user in one leaf queue on one partition.
    UserId
}

define_id! {
    /// The part of an application that belongs to one [`UserId`].
    AppId
}

#[derive(Clone, Debug)]
pub struct QueueUsage {
    pub quota: Arc<QueueQuota>,
    pub ideal: ResourceVector,
    /// The requests of running pods that are not victims, and of the pods that the plan starts.
    pub used: ResourceVector,
    /// The part of `used` that kube-scheduler has so far failed to place. It never justifies an eviction.
    unschedulable: ResourceVector,
    /// The requests of pods in [`PlannedPhase::Reserved`](super::PlannedPhase::Reserved).
    reserved: ResourceVector,
    /// The requests of the pods that were pending at the start of the cycle.
    pub pending: ResourceVector,
    /// `guests`, `non_preemptible` and `drivers` are parts of `used`, and are kept for leaves only.
    pub guests: ResourceVector,
    pub non_preemptible: ResourceVector,
    pub drivers: ResourceVector,
    /// The number of starts and victims that the plan has in the queue's subtree.
    pub start_count: i64,
    pub victim_count: i64,
    /// Empty unless the queue is a leaf.
    pub users: Vec<UserId>,
    dominant_shares: Cell<Option<DominantShares>>,
    ordering_shares: Cell<Option<DominantShares>>,
    max_user_share: Cell<Option<Ratio>>,
}

/// A queue's usage in its dominant resource. Victims are taken from the greatest first; the field order is the policy.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct DominantShares {
    pub of_preemption_limit: Ratio,
    pub of_guarantee: Ratio,
    pub of_partition: Ratio,
}

impl DominantShares {
    /// Whether the queue exceeds both its guarantee and its ideal in some resource.
    pub fn is_above_ideal(self) -> bool {
        self.of_preemption_limit > Ratio::ONE
    }
}

impl QueueUsage {
    fn new(quota: QueueQuota, zero: &ResourceVector) -> Self {
        Self {
            quota: Arc::new(quota),
            ideal: zero.clone(),
            used: zero.clone(),
            unschedulable: zero.clone(),
            reserved: zero.clone(),
            pending: zero.clone(),
            guests: zero.clone(),
            non_preemptible: zero.clone(),
            drivers: zero.clone(),
            start_count: 0,
            victim_count: 0,
            users: Vec::new(),
            dominant_shares: Cell::new(None),
            ordering_shares: Cell::new(None),
            max_user_share: Cell::new(None),
        }
    }

    fn invalidate_shares(&self) {
        self.dominant_shares.set(None);
        self.ordering_shares.set(None);
    }

    /// The usage up to which the queue may take capacity from other queues. Without `rebalance`, an ideal above the
    /// guarantee is only what the queue used before this cycle's evictions.
    pub fn get_reclaim_limit(&self, resource: ResourceId) -> i64 {
        if self.quota.settings.rebalance { self.preemption_limit(resource) } else { self.quota.guarantee[resource] }
    }

    /// The usage above which the queue loses pods first.
    pub fn preemption_limit(&self, resource: ResourceId) -> i64 {
        self.ideal[resource].max(self.quota.guarantee[resource])
    }

    pub fn has_guests(&self) -> bool {
        self.guests[ResourceId::PODS] > 0
    }

    /// The usage that decides whether the queue borrows.
    pub fn confirmed_usage(&self, resource: ResourceId) -> i64 {
        self.used[resource].saturating_sub(self.unschedulable[resource])
    }

    pub fn is_borrowing(&self, resource: ResourceId) -> bool {
        self.confirmed_usage(resource) > self.quota.guarantee[resource]
    }

    /// The usage that counts against ceilings.
    pub fn committed_usage(&self, resource: ResourceId) -> i64 {
        self.used[resource].saturating_add(self.reserved[resource])
    }

    /// Whether the queue stays within its guarantee in every resource of `request`. The `pods` resource is checked only
    /// if nothing else is requested.
    pub fn is_guaranteed(&self, request: &ResourceVector) -> bool {
        let is_within = |r: ResourceId| self.committed_usage(r).saturating_add(request[r]) <= self.quota.guarantee[r];
        let requests_only_pods = request.nonzero_resources().all(|r| r == ResourceId::PODS);
        request.nonzero_resources().filter(|r| *r != ResourceId::PODS || requests_only_pods).all(is_within)
    }

    pub fn user_limit(&self, resource: ResourceId) -> i64 {
        self.quota.get_user_limit(resource)
    }
}

#[derive(Clone, Debug)]
pub struct UserUsage {
    pub name: Symbol,
    pub key: QueueKey,
    pub used: ResourceVector,
    /// The requests of pods in [`PlannedPhase::Reserved`](super::PlannedPhase::Reserved).
    reserved: ResourceVector,
    /// A part of `used`.
    pub drivers: ResourceVector,
    pub pending: ResourceVector,
    /// Computed only for the users of a leaf that has a pending pod.
    pub share: ResourceVector,
    pub weight: (u64, u64),
    dominant_share: Cell<Option<Ratio>>,
}

impl UserUsage {
    /// The usage that counts against the user limit.
    pub fn committed_usage(&self, resource: ResourceId) -> i64 {
        self.used[resource].saturating_add(self.reserved[resource])
    }

    /// Whether the user has a running or pending pod, given a usage of `used`.
    pub fn is_active_with(&self, used: &ResourceVector) -> bool {
        !used.is_zero() || !self.pending.is_zero()
    }
}

#[derive(Clone, Debug)]
pub struct AppUsage {
    pub user: UserId,
    pub used: ResourceVector,
    /// The creation time of the application's oldest pod.
    pub created_at: Time,
    dominant_share: Cell<Option<Ratio>>,
}

/// What one pod adds to its leaf queue.
#[derive(Clone, Copy)]
pub struct PodCharge<'a> {
    pub request: &'a ResourceVector,
    pub is_guest: bool,
    /// Whether the pod is a leader that creates its own workers.
    pub is_driver: bool,
}

/// Entries are read through `Index` and changed only through methods, which invalidate the cached dominant shares.
#[derive(Clone, Debug)]
pub struct UsageTable {
    queues: QueueTable<QueueUsage>,
    totals: TiVec<PartitionId, ResourceVector>,
    users: TiVec<UserId, UserUsage>,
    apps: TiVec<AppId, AppUsage>,
    /// Separate from `apps`, so that it fits in the CPU cache.
    leaves: TiVec<AppId, QueueKey>,
    user_ids: FxHashMap<(QueueKey, u32), UserId>,
    app_ids: FxHashMap<(UserId, u32), AppId>,
    zero: ResourceVector,
    past_usage: Option<PastUsage>,
}

impl Index<QueueKey> for UsageTable {
    type Output = QueueUsage;

    fn index(&self, key: QueueKey) -> &QueueUsage {
        &self.queues[key]
    }
}

impl Index<UserId> for UsageTable {
    type Output = UserUsage;

    fn index(&self, user: UserId) -> &UserUsage {
        &self.users[user]
    }
}

impl Index<AppId> for UsageTable {
    type Output = AppUsage;

    fn index(&self, app: AppId) -> &AppUsage {
        &self.apps[app]
    }
}

fn get_or_compute<T: Copy>(cell: &Cell<Option<T>>, compute: impl FnOnce() -> T) -> T {
    let value = cell.get().unwrap_or_else(compute);
    cell.set(Some(value));
    value
}

impl UsageTable {
    /// A table without entries. [`Self::set_totals`] creates them.
    pub(super) fn new(config: &ClusterConfig) -> Self {
        let (totals, users, apps, leaves, user_ids, app_ids) = Default::default();
        Self {
            queues: QueueTable::new(0, []),
            totals,
            users,
            apps,
            leaves,
            user_ids,
            app_ids,
            zero: config.resources.fill_vector(0),
            past_usage: None,
        }
    }

    /// Recomputes the quotas of each partition whose total changed.
    ///
    /// It does not invalidate cached dominant shares. Call it only on the table in the cache, which never computes them.
    pub(super) fn set_totals(&mut self, config: &ClusterConfig, totals: TiVec<PartitionId, ResourceVector>) {
        let compute = |id| compute_quotas(&config.tree, &config.partitions[id].name, &totals[id], &config.resources);
        if self.totals.is_empty() {
            let entries = config.partitions.ids().flat_map(compute).map(|quota| QueueUsage::new(quota, &self.zero));
            self.queues = QueueTable::new(config.tree.queue_count(), entries);
        } else {
            for partition in config.partitions.ids().filter(|id| self.totals[*id] != totals[*id]) {
                for (queue, quota) in compute(partition).into_iter_enumerated() {
                    self.queues[QueueKey { partition, queue }].quota = Arc::new(quota);
                }
            }
        }
        self.totals = totals;
    }

    /// Like [`Self::set_totals`], only for the table in the cache.
    pub(super) fn set_past_usage(&mut self, past_usage: PastUsage) {
        self.past_usage = Some(past_usage);
    }

    pub fn total(&self, partition: PartitionId) -> &ResourceVector {
        &self.totals[partition]
    }

    pub fn queues(&self) -> &QueueTable<QueueUsage> {
        &self.queues
    }

    pub fn users(&self) -> impl Iterator<Item = &UserUsage> {
        self.users.iter()
    }

    pub fn app_count(&self) -> usize {
        self.apps.len()
    }

    pub fn find_user(&self, key: QueueKey, user: &Symbol) -> Option<&UserUsage> {
        self.user_ids.get(&(key, user.id())).map(|id| &self.users[*id])
    }

    pub fn leaf_of(&self, app: AppId) -> QueueKey {
        self.leaves[app]
    }

    pub fn user_of(&self, app: AppId) -> &UserUsage {
        &self.users[self.apps[app].user]
    }

    /// Returns the entry of `user`'s part of `app` in a leaf, creating it if needed, and lowers its creation time.
    pub fn register_app(&mut self, key: QueueKey, user: &Symbol, app: &Symbol, created_at: Time) -> AppId {
        let zero = &self.zero;
        let user_id = *self.user_ids.entry((key, user.id())).or_insert_with(|| {
            let id = self.users.push_and_get_key(UserUsage {
                name: user.clone(),
                key,
                used: zero.clone(),
                reserved: zero.clone(),
                drivers: zero.clone(),
                pending: zero.clone(),
                share: zero.clone(),
                weight: self.queues[key].quota.settings.get_user_weight(user).fraction(),
                dominant_share: Cell::new(None),
            });
            self.queues[key].users.push(id);
            id
        });
        let id = *self.app_ids.entry((user_id, app.id())).or_insert_with(|| {
            let entry = AppUsage { user: user_id, used: zero.clone(), created_at, dominant_share: Cell::new(None) };
            self.leaves.push(key);
            self.apps.push_and_get_key(entry)
        });
        self.apps[id].created_at = created_at.min(self.apps[id].created_at);
        id
    }

    /// Lets the next [`Self::register_app`] set the creation time, for an application that may have lost its oldest pod.
    pub(super) fn reset_creation_time(&mut self, app: AppId) {
        self.apps[app].created_at = Time(i64::MAX);
    }

    /// Applies `update` to the leaf of `app` and to each of its ancestors.
    fn update_path(&mut self, tree: &QueueTree, app: AppId, update: impl Fn(&mut QueueUsage)) {
        let leaf = self.leaves[app];
        for queue in tree.path(leaf.queue) {
            let usage = &mut self.queues[leaf.with_queue(queue)];
            usage.invalidate_shares();
            update(usage);
        }
    }

    /// Charges `count` pods to `app`, its user and its queues. A negative `count` removes them, here and below.
    pub fn add_usage(&mut self, tree: &QueueTree, app: AppId, charge: PodCharge<'_>, count: i64) {
        let entry = &mut self.apps[app];
        entry.used.add_scaled(charge.request, count);
        entry.dominant_share.set(None);
        let user = &mut self.users[entry.user];
        user.used.add_scaled(charge.request, count);
        user.dominant_share.set(None);
        self.queues[user.key].max_user_share.set(None);
        if charge.is_guest {
            self.queues[user.key].guests.add_scaled(charge.request, count);
        }
        if charge.is_driver {
            user.drivers.add_scaled(charge.request, count);
            self.queues[user.key].drivers.add_scaled(charge.request, count);
        }
        self.update_path(tree, app, |usage| usage.used.add_scaled(charge.request, count));
    }

    pub fn add_non_preemptible(&mut self, app: AppId, request: &ResourceVector, count: i64) {
        let leaf = self.leaves[app];
        self.queues[leaf].non_preemptible.add_scaled(request, count);
    }

    pub fn add_reserved(&mut self, tree: &QueueTree, app: AppId, request: &ResourceVector, count: i64) {
        self.users[self.apps[app].user].reserved.add_scaled(request, count);
        self.update_path(tree, app, |usage| usage.reserved.add_scaled(request, count));
    }

    pub fn add_unschedulable(&mut self, tree: &QueueTree, app: AppId, request: &ResourceVector, count: i64) {
        self.update_path(tree, app, |usage| usage.unschedulable.add_scaled(request, count));
    }

    pub fn add_starts(&mut self, tree: &QueueTree, app: AppId, count: i64) {
        self.update_path(tree, app, |usage| usage.start_count += count);
    }

    pub fn add_victims(&mut self, tree: &QueueTree, app: AppId, count: i64) {
        self.update_path(tree, app, |usage| usage.victim_count += count);
    }

    pub fn add_pending(&mut self, tree: &QueueTree, app: AppId, request: &ResourceVector) {
        self.users[self.apps[app].user].pending += request;
        self.update_path(tree, app, |usage| usage.pending += request);
    }

    pub fn set_ideal(&mut self, key: QueueKey, resource: ResourceId, amount: i64) {
        self.queues[key].invalidate_shares();
        self.queues[key].ideal[resource] = amount;
    }

    pub fn set_user_share(&mut self, user: UserId, share: ResourceVector) {
        self.users[user].share = share;
    }

    pub fn get_dominant_shares(&self, key: QueueKey) -> DominantShares {
        let QueueUsage { used, ideal, quota, dominant_shares, .. } = &self[key];
        get_or_compute(dominant_shares, || DominantShares {
            of_preemption_limit: used.dominant_share(&ideal.zip_with(&quota.guarantee, i64::max)),
            of_guarantee: used.dominant_share(&quota.guarantee),
            of_partition: used.dominant_share(&self.totals[key.partition]),
        })
    }

    /// The decayed usage of queue `key` or of its `user`, who now uses `used`. `None` without a `usageHalfLife`.
    pub fn compute_past_usage(
        &self,
        key: QueueKey,
        user: Option<&str>,
        used: &ResourceVector,
    ) -> Option<DecayedAmounts> {
        let half_life = self[key].quota.settings.get_usage_half_life()?;
        Some(self.past_usage.as_ref()?.compute_amounts(key, user, used, half_life))
    }

    /// The shares by which queues above their guarantee are ordered: of past usage if the queue has a `usageHalfLife`.
    /// They never decide who may evict.
    pub fn get_ordering_shares(&self, key: QueueKey) -> DominantShares {
        let QueueUsage { used, ideal, quota, ordering_shares, .. } = &self[key];
        get_or_compute(ordering_shares, || {
            let current = self.get_dominant_shares(key);
            let Some(past) = self.compute_past_usage(key, None, used) else { return current };
            // A queue that uses a resource of which it has no share stays last, as it is without a half-life.
            let compute_share =
                |current, whole| if current == Ratio::MAX { current } else { past.compute_dominant_share(whole) };
            let preemption_limit = ideal.zip_with(&quota.guarantee, i64::max);
            DominantShares {
                of_preemption_limit: compute_share(current.of_preemption_limit, &preemption_limit),
                of_guarantee: compute_share(current.of_guarantee, &quota.guarantee),
                of_partition: past.compute_dominant_share(&self.totals[key.partition]),
            }
        })
    }

    /// Like [`Self::get_ordering_shares`], for starting. A queue that may preempt up to its ideal goes before those that
    /// past usage favors, since it would otherwise evict the pods that they start.
    pub fn get_start_ordering_shares(&self, key: QueueKey) -> DominantShares {
        let settings = &self[key].quota.settings;
        let may_preempt = || settings.rebalance && self.get_dominant_shares(key).of_preemption_limit < Ratio::ONE;
        match self.get_ordering_shares(key) {
            shares if settings.get_usage_half_life().is_some() && may_preempt() => {
                DominantShares { of_guarantee: Ratio::default(), ..shares }
            }
            shares => shares,
        }
    }

    /// The value by which a leaf orders its users: the dominant share of the partition, in current or past usage,
    /// divided by the user's weight. It is zero unless the leaf has `ordering: Fair`.
    pub fn get_user_ordering_share(&self, user: UserId) -> Ratio {
        let UserUsage { used, dominant_share, .. } = &self.users[user];
        get_or_compute(dominant_share, || self.compute_user_ordering_share(user, used))
    }

    /// The ordering share that `user` would have at a usage of `used`.
    pub fn compute_user_ordering_share(&self, user: UserId, used: &ResourceVector) -> Ratio {
        let UserUsage { name, key, weight, .. } = &self.users[user];
        match self.compute_past_usage(*key, Some(name), used) {
            Some(past) if self[*key].quota.settings.has_fair_ordering() => {
                past.compute_dominant_share(&self.totals[key.partition]).divide_by(*weight)
            }
            _ => self.compute_ordering_share(*key, used, *weight),
        }
    }

    /// The [`Self::get_user_ordering_share`] of the heaviest user who has a pod running in `leaf`.
    pub fn get_max_user_ordering_share(&self, leaf: QueueKey) -> Ratio {
        let QueueUsage { users, max_user_share, .. } = &self[leaf];
        get_or_compute(max_user_share, || {
            let running = users.iter().filter(|user| !self[**user].used.is_zero());
            running.map(|user| self.get_user_ordering_share(*user)).max().unwrap_or_default()
        })
    }

    /// Like [`Self::get_user_ordering_share`], for the applications of one user.
    pub fn get_app_ordering_share(&self, app: AppId) -> Ratio {
        let AppUsage { used, dominant_share, .. } = &self.apps[app];
        get_or_compute(dominant_share, || self.compute_ordering_share(self.leaves[app], used, (1, 1)))
    }

    /// The ordering share of a current usage of `used` in leaf `key`.
    pub fn compute_ordering_share(&self, key: QueueKey, used: &ResourceVector, weight: (u64, u64)) -> Ratio {
        if self[key].quota.settings.has_fair_ordering() {
            used.dominant_share(&self.totals[key.partition]).divide_by(weight)
        } else {
            Ratio::default()
        }
    }
}
