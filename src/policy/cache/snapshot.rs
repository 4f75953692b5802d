//! The incremental update of the cache, and the read-only view of it that a cycle starts from.

use std::{sync::Arc, time::Duration};

use rustc_hash::{FxHashMap, FxHashSet};
use typed_index_collections::{TiSlice, TiVec};

use super::{
    charges::UsageCharges,
    eviction_traits::MAX_GRACE_PERIOD,
    gang::Gang,
    past_usage::PastUsage,
    pod_index::{GangKey, PodIndex, PodLifecycle},
};
use crate::{
    model::{Cluster, NodeId, NodeSet, Pod, Time},
    policy::{
        quota::{ClusterConfig, PartitionId, QueueId, QueueKey},
        resources::{ResourceVector, UNLIMITED},
    },
};

/// A pod that is still terminating this long after its grace period is no longer expected to free its capacity.
pub const STUCK_TERMINATING_AFTER: Duration = Duration::from_secs(30);

/// The time from which a new hold would outlast a terminating pod's grace period. Until then its capacity is not free.
///
/// Unlike a stuck pod, it stays in the partition's total, so that its grace period reduces no queue's guarantee.
pub fn get_awaitable_time(pod: &Pod) -> Option<Time> {
    // The API server's clock sets the deadline, so the deadline alone does not prove that the grace period is long.
    let grace_period =
        pod.deletion_grace_seconds.map_or(pod.spec.grace_period, |seconds| Duration::from_secs(seconds.into()));
    pod.deletion_deadline.filter(|_| grace_period > MAX_GRACE_PERIOD).map(|deadline| deadline - MAX_GRACE_PERIOD)
}

/// The time from which a terminating pod counts as stuck.
pub fn get_stuck_time(pod: &Pod) -> Option<Time> {
    pod.deletion_deadline.map(|deadline| deadline + STUCK_TERMINATING_AFTER)
}

pub fn is_stuck(pod: &Pod, now: Time) -> bool {
    get_stuck_time(pod).is_some_and(|stuck_at| stuck_at <= now)
}

#[derive(Default)]
pub struct Cache(Option<CacheData>);

struct CacheData {
    config: Arc<ClusterConfig>,
    pod_index: PodIndex,
    free: TiVec<NodeId, ResourceVector>,
    reclaimable: TiVec<NodeId, ResourceVector>,
    counted_nodes: NodeSet,
    charges: UsageCharges,
    gangs: FxHashMap<GangKey, Gang>,
    gang_objects_revision: u64,
    updated_at: Time,
}

/// A cluster at one moment, with its indexes and usage.
#[derive(Clone, Copy)]
pub struct Snapshot<'a> {
    pub cluster: &'a Cluster,
    pub now: Time,
    data: &'a CacheData,
}

impl<'a> Snapshot<'a> {
    pub(in crate::policy) fn config(self) -> &'a Arc<ClusterConfig> {
        &self.data.config
    }

    pub(in crate::policy) fn pod_index(self) -> &'a PodIndex {
        &self.data.pod_index
    }

    pub(in crate::policy) fn charges(self) -> &'a UsageCharges {
        &self.data.charges
    }

    pub(in crate::policy) fn gangs(self) -> &'a FxHashMap<GangKey, Gang> {
        &self.data.gangs
    }

    /// Each node's allocatable capacity minus the requests of its pods that are not terminating.
    pub(in crate::policy) fn free_capacity(self) -> &'a TiSlice<NodeId, ResourceVector> {
        &self.data.free
    }

    /// Whether the node's capacity is part of its partition's total.
    pub(in crate::policy) fn is_node_counted(self, node: NodeId) -> bool {
        self.data.counted_nodes.contains(node)
    }

    /// A node's allocatable capacity minus the requests of its stuck pods, and of unmanaged pods unless their priority
    /// is negative.
    pub(in crate::policy) fn reclaimable_capacity(self, node: NodeId) -> &'a ResourceVector {
        &self.data.reclaimable[node]
    }
}

impl Cache {
    /// When an entry of a Queue's `schedules` next starts or ends, as of the last snapshot.
    pub fn get_next_schedule_change(&self) -> Option<Time> {
        self.0.as_ref()?.config.expires_at
    }

    pub fn update_snapshot<'a>(&'a mut self, cluster: &'a Cluster, now: Time) -> Snapshot<'a> {
        self.0.take_if(|data| !data.can_update(cluster, now));
        let data = self.0.get_or_insert_with(|| CacheData::new(ClusterConfig::new(cluster, now), now));
        data.update(cluster, now);
        Snapshot { cluster, now, data }
    }
}

impl CacheData {
    fn new(config: ClusterConfig, now: Time) -> Self {
        Self {
            pod_index: PodIndex::new(&config),
            free: config.allocatable.clone(),
            reclaimable: config.allocatable.clone(),
            counted_nodes: config.node_index.counted.clone(),
            charges: UsageCharges::new(&config),
            gangs: FxHashMap::default(),
            gang_objects_revision: 0,
            config: Arc::new(config),
            updated_at: now,
        }
    }

    /// Whether an incremental update gives the same result as a rebuild, in bounded memory.
    fn can_update(&self, cluster: &Cluster, now: Time) -> bool {
        let usage = self.charges.usage();
        // Sums saturate, so subtracting from a saturated sum would leave too little.
        let has_overflowed =
            |partition| usage[QueueKey { partition, queue: QueueId::ROOT }].used.as_slice().contains(&UNLIMITED);
        // The usage table never removes the entries of applications that have ended.
        let has_many_stale_apps = usage.app_count() > 2 * self.pod_index.class_count() + 64;
        self.config.is_current(cluster, now)
            && self.updated_at <= now
            && !has_many_stale_apps
            && !self.config.partitions.ids().any(has_overflowed)
    }

    fn update(&mut self, cluster: &Cluster, now: Time) {
        self.updated_at = now;
        let mut dirty = self.pod_index.update(cluster, &self.config, now);
        let stuck = self.pod_index.list_terminating().filter(|(pod, _)| is_stuck(&cluster.pods[*pod], now));
        dirty.nodes.extend(stuck.map(|(_, node)| node));
        dirty.nodes.iter().for_each(|node| self.update_node_capacity(node, cluster));
        self.counted_nodes.clone_from(&self.config.node_index.counted);
        self.pod_index.list_untolerated_nodes().for_each(|node| self.counted_nodes.remove(node));
        self.charges.update(&self.config, &self.pod_index, &dirty, self.compute_totals());
        self.charges.set_past_usage(PastUsage {
            config: self.config.clone(),
            averages: cluster.decayed_usage.clone(),
            now,
        });
        self.update_gangs(cluster, dirty.gangs);
    }

    fn update_gangs(&mut self, cluster: &Cluster, mut dirty: FxHashSet<GangKey>) {
        let objects = &cluster.gang_objects;
        if std::mem::replace(&mut self.gang_objects_revision, objects.revision()) != objects.revision() {
            dirty.extend(self.pod_index.list_gangs());
        }
        for key in dirty {
            match Gang::new(self.pod_index.list_gang_classes(key), objects) {
                Some(gang) => _ = self.gangs.insert(key, gang),
                None => _ = self.gangs.remove(&key),
            }
        }
    }

    fn update_node_capacity(&mut self, node: NodeId, cluster: &Cluster) {
        let (free, reclaimable) = (&mut self.free[node], &mut self.reclaimable[node]);
        free.clone_from(&self.config.allocatable[node]);
        reclaimable.clone_from(free);
        for (pod, class) in self.pod_index.list_classes_on(node) {
            let request = self.pod_index.class_request(class);
            // A device stays in the total while its driver restarts, since the pod that uses it keeps running.
            if let Some(demand) = class.devices.as_ref().filter(|_| class.lifecycle != PodLifecycle::Terminating) {
                *free += &demand.unpublished;
                *reclaimable += &demand.unpublished;
            }
            let is_unreclaimable = if class.lifecycle == PodLifecycle::Terminating {
                is_stuck(&cluster.pods[pod], self.updated_at)
            } else {
                *free -= request;
                class.namespace_queue.is_none() && class.spec.priority >= 0
            };
            if is_unreclaimable {
                *reclaimable -= request;
            }
        }
    }

    /// The capacity that queues share on each partition. A node that does not count toward capacity contributes only
    /// the requests of its managed pods, so that cordoning it puts no queue above its guarantee.
    fn compute_totals(&self) -> TiVec<PartitionId, ResourceVector> {
        let ClusterConfig { resources, node_index, partitions, .. } = &*self.config;
        let mut totals = TiVec::from(vec![resources.fill_vector(0); partitions.count()]);
        let mut ordinary = self.counted_nodes.clone();
        // Devices stay in the total while their plugin restarts, since the pods that use them keep running.
        for (node, devices) in
            node_index.unavailable_devices.iter().filter(|(node, _)| self.counted_nodes.contains(*node))
        {
            // A DRA driver may have replaced the plugin.
            let unless_offered = |amount, allocatable| if allocatable > 0 { 0 } else { amount };
            let unavailable = resources.to_vector(devices).zip_with(&self.config.allocatable[*node], unless_offered);
            let capacity = resources.sum_vectors([&self.reclaimable[*node], &unavailable]);
            totals[partitions.partition_of(*node)].add_positive(&capacity);
            ordinary.remove(*node);
        }
        for node in ordinary.iter() {
            totals[partitions.partition_of(node)].add_positive(&self.reclaimable[node]);
        }
        let uncounted = node_index.list_all().without(&self.counted_nodes);
        for (_, class) in uncounted.iter().flat_map(|node| self.pod_index.list_classes_on(node)) {
            if let (PodLifecycle::Running(partition), Some(_)) = (class.lifecycle, class.namespace_queue) {
                totals[partition] += self.pod_index.class_request(class);
            }
        }
        totals
    }
}
