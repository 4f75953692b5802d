//! The in-memory cluster, updated one object at a time.

mod pod_updates;

use std::{
    borrow::Borrow,
    cmp::Reverse,
    collections::BTreeMap,
    hash::BuildHasher,
    sync::{Arc, OnceLock},
    time::Duration,
};

use rustc_hash::FxBuildHasher;
use serde_json::Value;

use super::{
    ClaimRequest, ControllerState, CsiDriver, DecayedUsage, DeviceObjects, DisruptionBudget, GangObjects, Interners,
    JobChange, Jobs, Kind, Labels, Name, Node, NodeIndex, Object, Options, Pause, Pod, PodDefaults, PodId, Pods,
    StorageCapacity, StorageClass, Time, TreeVersion, Volume, VolumeClaim, WriteBackoff,
    gangs::{DeferredMembers, Sources},
    jobs::PodStore,
    pod_defaults::{LimitRange, PriorityClass, RuntimeClass},
    wire,
};
use crate::api::{self, PartitionSpec, QueueSpec, ValidationError, hold::PodRef, keys};

/// A Queue or Partition.
#[derive(Clone, Debug)]
pub struct CustomObject<Spec> {
    pub spec: Result<Arc<Spec>, ValidationError>,
    pub uid: Name,
    pub generation: i64,
    pub created_at: Time,
    /// The conditions in its stored status.
    pub conditions: Value,
    pub status_fingerprint: u64,
}

/// Hashes `value` independently of the order of its keys.
pub fn compute_fingerprint(value: &Value) -> u64 {
    FxBuildHasher.hash_one(value)
}

/// Add and remove nodes, Queues, Partitions and namespaces only through [`Self::apply`] and [`Self::remove`]. A direct
/// write to their maps does not invalidate the caches that persist between cycles.
#[derive(Default)]
pub struct Cluster {
    pub options: Options,
    pub pause: Pause,
    pub controller_state: ControllerState,
    pub queues: BTreeMap<Name, CustomObject<QueueSpec>>,
    pub partitions: BTreeMap<Name, CustomObject<PartitionSpec>>,
    pub namespaces: BTreeMap<Name, Labels>,
    pub nodes: BTreeMap<Name, Node>,
    pub pods: Pods,
    pub jobs: Jobs,
    pub disruption_budgets: BTreeMap<Name, DisruptionBudget>,
    pub volume_claims: BTreeMap<Name, VolumeClaim>,
    pub volumes: BTreeMap<Name, Volume>,
    /// By node: each CSI driver's limit on attached volumes.
    pub attachment_limits: BTreeMap<Name, Vec<(String, usize)>>,
    pub csi_drivers: BTreeMap<Name, CsiDriver>,
    pub storage_classes: BTreeMap<Name, StorageClass>,
    pub storage_capacities: BTreeMap<Name, StorageCapacity>,
    pub gang_objects: GangObjects,
    pub devices: DeviceObjects,
    /// The active replica advances it, and every other process reads it from the stored object.
    pub decayed_usage: Arc<DecayedUsage>,
    deferred_members: DeferredMembers,
    configuration_version: u64,
    interners: Interners,
    node_index: OnceLock<Arc<NodeIndex>>,
}

fn replace<V: PartialEq>(map: &mut BTreeMap<Name, V>, key: String, value: V) -> bool {
    let changed = map.get(key.as_str()) != Some(&value);
    map.insert(key.into(), value);
    changed
}

/// Stores a Queue or Partition. Returns whether its spec, UID or generation changed.
fn upsert_custom_object<Spec: PartialEq>(
    map: &mut BTreeMap<Name, CustomObject<Spec>>,
    mut object: wire::Custom,
    parse: fn(&str, &Value) -> Result<Spec, ValidationError>,
    now: Time,
) -> bool {
    let meta = object.metadata;
    let old = map.get(meta.name.as_str());
    let new = CustomObject {
        spec: parse(&meta.name, &object.spec).map(Arc::new),
        uid: meta.uid.into(),
        generation: meta.generation,
        created_at: meta.creation_timestamp.or(old.map(|old| old.created_at)).unwrap_or(now),
        status_fingerprint: compute_fingerprint(&object.status),
        conditions: object.status.get_mut("conditions").map_or_default(Value::take),
    };
    let changed = old.is_none_or(|old| (&old.spec, &old.uid, old.generation) != (&new.spec, &new.uid, new.generation));
    map.insert(meta.name.into(), new);
    changed
}

impl TreeVersion {
    /// Returns `last` if the queue hierarchy of `cluster` is unchanged, and otherwise a version that starts at `now`.
    pub fn from_cluster(last: Option<Self>, cluster: &Cluster, now: Time) -> Self {
        let queues =
            cluster.queues.values().map(|queue| (&queue.uid, queue.spec.as_ref().ok().map(|spec| &spec.parent)));
        let hash = FxBuildHasher.hash_one(Vec::from_iter(cluster.queues.keys().zip(queues)));
        last.filter(|last| last.hash == hash).unwrap_or(Self { hash, since: now })
    }
}

impl Cluster {
    pub fn new(options: Options) -> Self {
        Self { options, ..Self::default() }
    }

    pub fn find_pod_id(&self, key: &str) -> Option<PodId> {
        self.pods.find_id(key)
    }

    /// Finds `pod` by key and UID, so that a pod recreated under the same name does not match.
    pub fn find_pod(&self, pod: &PodRef) -> Option<PodId> {
        let found = self.find_pod_id(&pod.pod).filter(|id| self.pods[*id].uid == pod.uid);
        found.or_else(|| self.jobs.find_replacing_pod(pod, &self.pods))
    }

    pub fn find_pod_mut(&mut self, pod: &PodRef) -> Option<&mut Pod> {
        self.find_pod(pod).map(|id| &mut self.pods[id])
    }

    pub fn node_index(&self) -> &Arc<NodeIndex> {
        self.node_index.get_or_init(|| Arc::new(NodeIndex::new(&Vec::from_iter(self.nodes.values()))))
    }

    /// A counter that increments whenever a Queue, a Partition or a namespace's queue label changes.
    pub fn configuration_version(&self) -> u64 {
        self.configuration_version
    }

    /// The queue that a namespace's label names.
    pub fn get_namespace_queue(&self, namespace: &str) -> Option<&str> {
        self.namespaces.get(namespace)?.get(keys::QUEUE).filter(|_| namespace != self.options.namespace)
    }

    /// The class that `request` names, or else the default class that Kubernetes assigns: the newest, then by name.
    pub fn find_storage_class(&self, request: &ClaimRequest) -> Option<(&Name, &StorageClass)> {
        match &request.class {
            Some(name) => self.storage_classes.get_key_value(name),
            None => (self.storage_classes.iter().filter(|(_, class)| class.is_default))
                .min_by_key(|(_, class)| Reverse(class.created_at)),
        }
    }

    /// Adds or replaces `object`. Returns whether the change could affect a plan.
    pub fn apply(&mut self, object: Object, now: Time) -> bool {
        let key = object.key();
        match object {
            Object::Queue(queue) => {
                let changed = upsert_custom_object(&mut self.queues, *queue, api::parse_queue, now);
                self.record_reconfiguration(changed, now)
            }
            Object::Partition(partition) => {
                let changed = upsert_custom_object(&mut self.partitions, *partition, api::parse_partition, now);
                self.record_reconfiguration(changed, now)
            }
            Object::Namespace(namespace) => {
                let labels = namespace.metadata.labels;
                let old = self.namespaces.get(key.as_str());
                let queue_changed = old.and_then(|old| old.get(keys::QUEUE)) != labels.get(keys::QUEUE);
                match old {
                    Some(_) => _ = self.record_reconfiguration(queue_changed, now),
                    // A new namespace has no pods yet, so evictions need not wait for it.
                    None => self.configuration_version += u64::from(queue_changed),
                }
                replace(&mut self.namespaces, key, labels)
            }
            Object::Node(node) => self.apply_node(key, *node),
            Object::Pod(pod) => self.apply_pod(*pod, now),
            Object::DisruptionBudget(budget) => {
                replace(&mut self.disruption_budgets, key, DisruptionBudget::new(*budget))
            }
            Object::VolumeClaim(claim) => replace(&mut self.volume_claims, key, VolumeClaim::new(*claim)),
            Object::Volume(volume) => replace(&mut self.volumes, key, Volume::new(*volume)),
            Object::CsiNode(node) => {
                let limits = node.spec.drivers.into_iter().filter_map(|d| Some((d.name, d.allocatable.count?)));
                replace(&mut self.attachment_limits, key, limits.collect())
            }
            Object::CsiDriver(driver) => {
                replace(&mut self.csi_drivers, key, CsiDriver { publishes_capacity: driver.spec.storage_capacity })
            }
            Object::StorageClass(class) => replace(&mut self.storage_classes, key, StorageClass::new(*class)),
            Object::StorageCapacity(capacity) => {
                replace(&mut self.storage_capacities, key, StorageCapacity::new(*capacity))
            }
            Object::PriorityClass(class) => self.update_pod_defaults(None, now, |defaults| {
                replace(&mut defaults.priority_classes, key, PriorityClass::new(*class))
            }),
            Object::RuntimeClass(class) => self.update_pod_defaults(None, now, |defaults| {
                replace(&mut defaults.runtime_classes, key, RuntimeClass::new(*class))
            }),
            Object::LimitRange(range) => self.update_pod_defaults(Some(&key), now, |defaults| {
                replace(&mut defaults.limit_ranges, key.clone(), LimitRange::new(*range))
            }),
            Object::Job(job) => self.update_jobs(now, |jobs, store| jobs.apply(*job, store)),
            Object::PauseConfigMap(map) if key == Pause::CONFIG_MAP => {
                self.set_pause(if map.data.get(Pause::KEY) == Some("all") { Pause::All } else { Pause::Evictions })
            }
            Object::PauseConfigMap(_) => false,
            Object::DecayedUsage(object) => key == DecayedUsage::NAME && self.apply_decayed_usage(&object),
            Object::DeviceClass(_)
            | Object::ResourceSlice(_)
            | Object::DeviceTaintRule(_)
            | Object::ResourceClaimTemplate(_)
            | Object::ResourceClaim(_) => self.set_device_object(object.kind(), &key, Some(object)),
            Object::GangObject(kind, object) => {
                let changed = self.gang_objects.apply(kind, &object);
                self.record_gang_object_change(changed, &key, now)
            }
        }
    }

    /// Removes an object. Returns whether it existed.
    pub fn remove(&mut self, kind: Kind, key: &str, now: Time) -> bool {
        match kind {
            Kind::Queue => {
                let found = self.queues.remove(key).is_some();
                self.record_reconfiguration(found, now)
            }
            Kind::Partition => {
                let found = self.partitions.remove(key).is_some();
                self.record_reconfiguration(found, now)
            }
            Kind::Namespace => {
                self.configuration_version += u64::from(self.get_namespace_queue(key).is_some());
                self.namespaces.remove(key).is_some()
            }
            Kind::Node => {
                self.node_index.take();
                self.nodes.remove(key).is_some()
            }
            Kind::Pod => self.remove_pod(key, now),
            Kind::DisruptionBudget => self.disruption_budgets.remove(key).is_some(),
            Kind::VolumeClaim => self.volume_claims.remove(key).is_some(),
            Kind::Volume => self.volumes.remove(key).is_some(),
            Kind::CsiNode => self.attachment_limits.remove(key).is_some(),
            Kind::CsiDriver => self.csi_drivers.remove(key).is_some(),
            Kind::StorageClass => self.storage_classes.remove(key).is_some(),
            Kind::StorageCapacity => self.storage_capacities.remove(key).is_some(),
            Kind::PriorityClass => {
                self.update_pod_defaults(None, now, |defaults| defaults.priority_classes.remove(key).is_some())
            }
            Kind::RuntimeClass => {
                self.update_pod_defaults(None, now, |defaults| defaults.runtime_classes.remove(key).is_some())
            }
            Kind::LimitRange => {
                self.update_pod_defaults(Some(key), now, |defaults| defaults.limit_ranges.remove(key).is_some())
            }
            Kind::Job => self.update_jobs(now, |jobs, store| jobs.remove(key, store)),
            Kind::DecayedUsage => {
                key == DecayedUsage::NAME && !std::mem::take(&mut self.decayed_usage).queues.is_empty()
            }
            Kind::PauseConfigMap => key == Pause::CONFIG_MAP && self.set_pause(Pause::Off),
            Kind::DeviceClass
            | Kind::ResourceSlice
            | Kind::DeviceTaintRule
            | Kind::ResourceClaimTemplate
            | Kind::ResourceClaim => self.set_device_object(kind, key, None),
            Kind::GangObject(kind) => {
                let found = self.gang_objects.remove(kind, key);
                self.record_gang_object_change(found, key, now)
            }
        }
    }

    /// The key of every object of a kind.
    pub fn list_keys(&self, kind: Kind) -> Vec<Name> {
        fn collect_keys<K: Borrow<Name>>(keys: impl Iterator<Item = K>) -> Vec<Name> {
            keys.map(|key| key.borrow().clone()).collect()
        }
        match kind {
            Kind::Queue => collect_keys(self.queues.keys()),
            Kind::Partition => collect_keys(self.partitions.keys()),
            Kind::Namespace => collect_keys(self.namespaces.keys()),
            Kind::Node => collect_keys(self.nodes.keys()),
            Kind::Pod => collect_keys(self.pods.keys()),
            Kind::DisruptionBudget => collect_keys(self.disruption_budgets.keys()),
            Kind::VolumeClaim => collect_keys(self.volume_claims.keys()),
            Kind::Volume => collect_keys(self.volumes.keys()),
            Kind::CsiNode => collect_keys(self.attachment_limits.keys()),
            Kind::CsiDriver => collect_keys(self.csi_drivers.keys()),
            Kind::StorageClass => collect_keys(self.storage_classes.keys()),
            Kind::StorageCapacity => collect_keys(self.storage_capacities.keys()),
            Kind::PriorityClass => collect_keys(self.jobs.defaults.priority_classes.keys()),
            Kind::RuntimeClass => collect_keys(self.jobs.defaults.runtime_classes.keys()),
            Kind::LimitRange => collect_keys(self.jobs.defaults.limit_ranges.keys()),
            Kind::Job => collect_keys(self.jobs.keys()),
            Kind::PauseConfigMap => vec![Pause::CONFIG_MAP.into()],
            // A list must not remove averages that have yet to be stored.
            Kind::DecayedUsage => Vec::new(),
            Kind::DeviceClass
            | Kind::ResourceSlice
            | Kind::DeviceTaintRule
            | Kind::ResourceClaimTemplate
            | Kind::ResourceClaim => self.devices.list_keys(kind),
            Kind::GangObject(kind) => collect_keys(self.gang_objects.list_keys(kind)),
        }
    }

    /// Applies the timeouts of projected pods. Call it before planning if time has passed since the last change.
    pub fn refresh_jobs(&mut self, now: Time) {
        self.update_jobs(now, Jobs::refresh);
    }

    /// Assumes `change` until the watch shows a newer version of the Job `uid`.
    pub fn assume_job_change(&mut self, uid: &Name, change: JobChange, now: Time) {
        self.update_jobs(now, |jobs, store| jobs.assume_change(uid, change, store));
    }

    /// Reverts the assumed write to `resource_version` of the Job `uid`, which failed or `may_be_applied`.
    pub fn revert_job_change(&mut self, uid: &Name, resource_version: &str, may_be_applied: bool, now: Time) {
        self.update_jobs(now, |jobs, store| jobs.revert_change(uid, resource_version, may_be_applied, store));
    }

    pub fn update_job_backoff(&mut self, uid: &Name, now: Time, update: impl FnOnce(&mut WriteBackoff)) {
        self.update_jobs(now, |jobs, store| jobs.update_job(uid, store, |job| update(&mut job.write_backoff)));
    }

    fn update_jobs<T>(&mut self, now: Time, update: impl FnOnce(&mut Jobs, &mut PodStore<'_>) -> T) -> T {
        update(&mut self.jobs, &mut PodStore { pods: &mut self.pods, interners: &mut self.interners, now })
    }

    fn update_deferred_members(
        &mut self,
        now: Time,
        update: impl FnOnce(&mut DeferredMembers, Sources<'_>, &mut PodStore<'_>),
    ) {
        let sources = Sources { objects: &self.gang_objects, defaults: self.jobs.pod_defaults() };
        update(
            &mut self.deferred_members,
            sources,
            &mut PodStore { pods: &mut self.pods, interners: &mut self.interners, now },
        );
    }

    fn record_gang_object_change(&mut self, changed: bool, key: &str, now: Time) -> bool {
        if changed {
            self.update_deferred_members(now, |members, sources, store| members.update_object(key, sources, store));
        }
        changed
    }

    /// `namespaced_key` is the key of the changed object, if that has a namespace.
    fn update_pod_defaults(
        &mut self,
        namespaced_key: Option<&str>,
        now: Time,
        update: impl FnOnce(&mut PodDefaults) -> bool,
    ) -> bool {
        let changed = update(Arc::make_mut(&mut self.jobs.defaults));
        if changed {
            let namespace = namespaced_key.and_then(|key| key.split('/').next());
            self.update_jobs(now, |jobs, store| jobs.rebuild_projections(namespace, store));
        }
        changed
    }

    /// Records whether the optional `kind` can be listed and watched. Returns whether that could affect a plan.
    pub fn set_kind_available(&mut self, kind: Kind, is_available: bool) -> bool {
        self.gang_objects.set_listed(kind, is_available);
        self.devices.set_available(kind, is_available)
    }

    /// A pod's request depends on its claims, so a change of a claim counts as a write to its consumers.
    fn set_device_object(&mut self, kind: Kind, key: &str, object: Option<Object>) -> bool {
        let Some(reserved_for) = self.devices.set_object(kind, key, object) else { return false };
        let consumers = self.pods.list_claim_consumers(key).map(|(id, _)| id);
        for id in Vec::from_iter(reserved_for.iter().filter_map(|pod| self.find_pod(pod)).chain(consumers)) {
            self.pods.record_write(id);
        }
        true
    }

    /// Ignores an object that is older than the averages in memory.
    fn apply_decayed_usage(&mut self, object: &wire::Custom) -> bool {
        let stored = DecayedUsage::decode(object, self.decayed_usage.accounted_until).unwrap_or_else(|error| {
            tracing::warn!(error = format!("{error:#}"), "the DecayedUsage cannot be read, and is ignored");
            None
        });
        stored.map(|stored| self.decayed_usage = Arc::new(stored)).is_some()
    }

    fn set_pause(&mut self, pause: Pause) -> bool {
        std::mem::replace(&mut self.pause, pause) != pause
    }

    fn record_reconfiguration(&mut self, changed: bool, now: Time) -> bool {
        if changed {
            self.controller_state.reconfigured_at = Some(now);
            self.configuration_version += 1;
            self.controller_state.recent_exits.set_retention(self.find_max_lending_delay());
        }
        changed
    }

    fn find_max_lending_delay(&self) -> Duration {
        let specs = self.queues.values().filter_map(|queue| queue.spec.as_ref().ok());
        let settings = specs.flat_map(|spec| {
            spec.partitions.iter().flatten().map(|(_, entry)| &entry.settings).chain([&spec.settings])
        });
        let delays = settings.filter_map(|settings| Some(settings.lending_delay?.0));
        delays.fold(api::Settings::DEFAULT_LENDING_DELAY.0, Duration::max)
    }

    fn apply_node(&mut self, key: String, node: wire::Node) -> bool {
        let mut node = Node::new(node, self.interners.symbols.intern(key.as_str().into()));
        if !self.nodes.get(key.as_str()).is_some_and(|old| NodeIndex::is_equivalent(old, &node)) {
            self.node_index.take();
        }
        if let Some(old) = self.nodes.get_mut(key.as_str()) {
            // Node writes are conditional on `resourceVersion`, so a newer version either includes the assumed write or
            // makes it fail with a conflict.
            if old.resource_version == node.resource_version {
                node.assumed_hold = old.assumed_hold.clone();
            }
            node.write_backoff = old.write_backoff;
            // A kubelet heartbeat changes only `resourceVersion`, which must not count as a change.
            old.resource_version = node.resource_version.clone();
        }
        replace(&mut self.nodes, key, node)
    }
}
