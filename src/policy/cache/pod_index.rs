//! Every pod, indexed by node and grouped into classes of equivalent pods.
//!
//! A large cluster's pods do not fit in the CPU cache. A pod is therefore read only when it changes, and a cycle works
//! from the compact lists that are kept here.

use std::{
    collections::{BTreeSet, HashMap},
    hash::BuildHasher,
    num::NonZeroU32,
    time::Duration,
};

use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};
use slab::Slab;
use smallvec::SmallVec;
use typed_index_collections::TiVec;

use super::{eviction_traits::EvictionTraits, tainted_nodes::TaintedNodes};
use crate::{
    model::{
        Cluster, IdSet, Interned, Interner, Labels, Name, NodeId, NodeSet, Pod, PodId, PodIdentity, PodTerm, Pods,
        Revision, SchedulingSpec, Time, define_id,
    },
    policy::{
        devices::{DeviceDemand, Selections},
        quota::{ClusterConfig, NamespaceQueue, PartitionId, QueueId},
        resources::ResourceVector,
    },
};

/// How long a pod stays in [`PodIndex::list_recent_starts`].
const RECENT_START_WINDOW: Duration = Duration::from_mins(10);

/// Marks a pod whose request is in its [`DeviceDemand`].
const DEVICE_REQUEST_INDEX: u32 = u32::MAX;

define_id! {
    /// Identifies a [`PodClass`]. The id of a removed class is reused.
    ClassId
}

/// Identifies an application by the interned id of its name.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct AppKey(u32);

impl AppKey {
    pub fn new(identity: &PodIdentity) -> Self {
        Self(identity.app.id())
    }
}

/// Identifies a gang by the interned id of its name.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct GangKey(NonZeroU32);

impl GangKey {
    fn new(identity: &PodIdentity) -> Option<Self> {
        Some(Self(NonZeroU32::MIN.saturating_add(identity.gang.as_ref()?.name.id())))
    }

    /// The gang that `min-members` makes of an application.
    pub fn from_app(app: AppKey) -> Self {
        Self(NonZeroU32::MIN.saturating_add(app.0))
    }
}

/// A label's key and value. `None` stands for the selectors that require no particular label.
pub type Label<'a> = Option<(&'a str, &'a str)>;

/// A label that every pod matching `term` has.
pub fn find_required_label(term: &PodTerm) -> Label<'_> {
    term.selector.as_ref()?.find_required_label()
}

/// The hashes of the [`Label`]s that the anti-affinity terms of all pods require.
pub struct AntiAffinityLabels(FxHashSet<u64>);

impl AntiAffinityLabels {
    /// False only if no term selects a pod that has `labels`.
    pub fn may_select(&self, labels: &Labels) -> bool {
        let mut labels = labels.iter().map(Some).chain([None]);
        !self.0.is_empty() && labels.any(|label: Label<'_>| self.0.contains(&FxBuildHasher.hash_one(label)))
    }
}

fn hash_anti_affinity_labels(spec: &SchedulingSpec) -> impl Iterator<Item = u64> {
    spec.anti_affinity.iter().map(|term| FxBuildHasher.hash_one(find_required_label(term)))
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum PodLifecycle {
    /// The pod is pending, or its node has been deleted.
    Unplaced,
    Running(PartitionId),
    Terminating,
    Succeeded,
}

/// The interned ids of an identity, a scheduling spec and a device demand, and a lifecycle stage.
type ClassKey = (u32, u32, Option<u32>, PodLifecycle);

/// Pods with the same identity, scheduling spec, device demand and lifecycle stage.
pub struct PodClass {
    pub identity: Interned<PodIdentity>,
    pub spec: Interned<SchedulingSpec>,
    pub devices: Option<Interned<DeviceDemand>>,
    pub lifecycle: PodLifecycle,
    /// The queue that the namespace's label names. `None` if the pods are unmanaged.
    pub namespace_queue: Option<QueueId>,
    pods: SmallVec<PodId, 4>,
}

impl PodClass {
    pub fn pods(&self) -> &[PodId] {
        &self.pods
    }

    /// Whether the pods are managed, and running or pending.
    fn is_active_and_managed(&self) -> bool {
        self.namespace_queue.is_some() && matches!(self.lifecycle, PodLifecycle::Unplaced | PodLifecycle::Running(_))
    }

    fn key(&self) -> ClassKey {
        (self.identity.id(), self.spec.id(), self.devices.as_ref().map(Interned::id), self.lifecycle)
    }
}

/// What inner loops read of a pod, so that they need not load the [`Pod`].
#[derive(Clone, Copy, Default)]
pub struct PodInfo {
    pub class: ClassId,
    /// The index of the pod's request in [`PodIndex::requests`], or [`DEVICE_REQUEST_INDEX`].
    request_index: u32,
    pub labels_id: u32,
    pub app: AppKey,
    pub gang: Option<GangKey>,
}

#[derive(Clone, Copy)]
struct PodLocation {
    index_in_class: u32,
    node: Option<NodeId>,
}

/// The pods that an update changed, and their nodes, applications and gangs.
pub struct DirtySet {
    pub pods: Vec<PodId>,
    pub nodes: NodeSet,
    pub apps: FxHashSet<AppKey>,
    pub gangs: FxHashSet<GangKey>,
}

#[derive(Default)]
pub struct PodIndex {
    revision: Revision,
    infos: TiVec<PodId, PodInfo>,
    traits: TiVec<PodId, EvictionTraits>,
    locations: TiVec<PodId, Option<PodLocation>>,
    /// Indexed by the interned id of a scheduling spec.
    requests: Vec<ResourceVector>,
    /// The running and terminating pods of each node.
    by_node: TiVec<NodeId, Vec<(PodId, ClassId)>>,
    classes: Slab<PodClass>,
    class_ids: FxHashMap<ClassKey, ClassId>,
    by_app: FxHashMap<AppKey, FxHashSet<ClassId>>,
    by_gang: FxHashMap<GangKey, FxHashSet<ClassId>>,
    /// `by_namespace`, `by_anti_affinity_label` and `with_volumes` omit succeeded pods.
    by_namespace: HashMap<Name, FxHashSet<ClassId>>,
    /// Keyed by the hash of the [`Label`] that an anti-affinity term of the class requires.
    by_anti_affinity_label: FxHashMap<u64, FxHashSet<ClassId>>,
    with_volumes: FxHashSet<ClassId>,
    pending: IdSet<PodId>,
    /// Only the terminating pods that are on a node.
    terminating: IdSet<PodId>,
    /// These two have only running pods.
    with_notice: BTreeSet<PodId>,
    with_negative_priority: BTreeSet<PodId>,
    recent_starts: FxHashMap<PodId, Time>,
    tainted_nodes: TaintedNodes,
    device_demands: Interner<DeviceDemand>,
    device_selections: Selections,
}

impl PodIndex {
    pub(super) fn new(config: &ClusterConfig) -> Self {
        Self {
            by_node: vec![Vec::new(); config.allocatable.len()].into(),
            tainted_nodes: TaintedNodes::new(config),
            ..Self::default()
        }
    }

    /// Reindexes each pod that was modified since the last call.
    pub(super) fn update(&mut self, cluster: &Cluster, config: &ClusterConfig, now: Time) -> DirtySet {
        let pods = &cluster.pods;
        self.infos.resize(pods.id_limit(), PodInfo::default());
        self.traits.resize(pods.id_limit(), EvictionTraits::default());
        self.locations.resize(pods.id_limit(), None);
        for set in [&mut self.pending, &mut self.terminating] {
            set.grow(pods.id_limit());
        }
        let (apps, gangs) = Default::default();
        let mut dirty = DirtySet { pods: Vec::new(), nodes: config.node_index.build_set([]), apps, gangs };
        for id in self.list_outdated_pods(pods) {
            dirty.pods.push(id);
            self.remove_pod(id, &mut dirty);
            if let Some(pod) = pods.get(id) {
                let devices =
                    DeviceDemand::new(cluster, id, &config.devices, &config.resources, &mut self.device_selections);
                let devices = devices.map(|demand| self.device_demands.intern(demand));
                self.add_pod(id, pod, devices, config, now, &mut dirty);
            }
        }
        self.recent_starts.retain(|_, started_at| *started_at > now - RECENT_START_WINDOW);
        dirty
    }

    /// The modified pods, and those that share a claim with one, since another of them may now be charged for it.
    fn list_outdated_pods(&mut self, pods: &Pods) -> Vec<PodId> {
        let revision = std::mem::replace(&mut self.revision, pods.revision());
        let mut ids = Vec::from_iter(pods.list_modified_since(revision));
        let mut claims = BTreeSet::new();
        for &id in &ids {
            let previous = self.locations[id].and_then(|_| self.device_demand(id));
            claims.extend(previous.into_iter().flat_map(|demand| &demand.shared_claims).map(|claim| &claim.key));
            claims.extend(pods.get(id).into_iter().flat_map(Pod::list_claim_keys));
        }
        if !claims.is_empty() {
            ids.extend(claims.into_iter().flat_map(|key| pods.list_claim_consumers(key)).map(|(id, _)| id));
            ids.sort_unstable();
            ids.dedup();
        }
        ids
    }

    pub fn id_limit(&self) -> usize {
        self.infos.len()
    }

    pub fn info(&self, pod: PodId) -> &PodInfo {
        &self.infos[pod]
    }

    pub fn traits(&self, pod: PodId) -> &EvictionTraits {
        &self.traits[pod]
    }

    pub fn request(&self, pod: PodId) -> &ResourceVector {
        let info = &self.infos[pod];
        self.requests.get(info.request_index as usize).unwrap_or_else(|| self.class_request(self.class(info.class)))
    }

    /// `None` if the pod uses no devices.
    pub fn device_demand(&self, pod: PodId) -> Option<&Interned<DeviceDemand>> {
        let info = &self.infos[pod];
        if info.request_index == DEVICE_REQUEST_INDEX { self.class(info.class).devices.as_ref() } else { None }
    }

    pub fn node_of(&self, pod: PodId) -> Option<NodeId> {
        self.locations[pod]?.node
    }

    pub fn class(&self, id: ClassId) -> &PodClass {
        &self.classes[id.into()]
    }

    pub fn class_count(&self) -> usize {
        self.classes.len()
    }

    pub fn class_request<'i>(&'i self, class: &'i PodClass) -> &'i ResourceVector {
        class.devices.as_ref().map_or(&self.requests[class.spec.id() as usize], |demand| &demand.request)
    }

    pub fn find_earliest_creation(&self, class: &PodClass) -> Option<Time> {
        class.pods.iter().map(|pod| self.traits[*pod].created_at).min()
    }

    pub fn list_classes(&self) -> impl Iterator<Item = &PodClass> {
        self.classes.iter().map(|(_, class)| class)
    }

    pub fn list_classes_on(&self, node: NodeId) -> impl Iterator<Item = (PodId, &PodClass)> {
        self.by_node[node].iter().map(|&(pod, class)| (pod, self.class(class)))
    }

    pub fn list_pods_on(&self, node: NodeId) -> impl Iterator<Item = PodId> {
        self.by_node[node].iter().map(|(pod, _)| *pod)
    }

    pub fn list_app_classes(&self, app: AppKey) -> impl Iterator<Item = (ClassId, &PodClass)> + Clone {
        self.by_app.get(&app).into_iter().flatten().map(|id| (*id, self.class(*id)))
    }

    pub fn list_gangs(&self) -> impl Iterator<Item = GangKey> {
        self.by_gang.keys().copied()
    }

    pub fn list_gang_classes(&self, gang: GangKey) -> impl Iterator<Item = &PodClass> {
        self.by_gang.get(&gang).into_iter().flatten().map(|id| self.class(*id))
    }

    pub fn list_namespaces(&self) -> impl Iterator<Item = &str> {
        self.by_namespace.keys().map(|name| &**name)
    }

    pub fn list_namespace_pods<'i>(&'i self, namespace: &str) -> impl Iterator<Item = PodId> + use<'i> {
        self.by_namespace.get(namespace).into_iter().flatten().flat_map(|id| self.class(*id).pods()).copied()
    }

    pub fn list_classes_with_volumes(&self) -> impl Iterator<Item = &PodClass> {
        self.with_volumes.iter().map(|id| self.class(*id))
    }

    /// The pods without a node, except placeholders.
    pub fn list_pending(&self) -> impl Iterator<Item = PodId> {
        self.pending.iter()
    }

    pub fn list_terminating(&self) -> impl Iterator<Item = (PodId, NodeId)> {
        self.terminating.iter().filter_map(|pod| Some((pod, self.node_of(pod)?)))
    }

    /// The running pods that have an eviction notice.
    pub fn pods_with_notice(&self) -> &BTreeSet<PodId> {
        &self.with_notice
    }

    /// The running pods that started within [`RECENT_START_WINDOW`], with their start times, in no particular order.
    pub fn list_recent_starts(&self) -> impl Iterator<Item = (PodId, Time)> {
        self.recent_starts.iter().map(|(pod, started_at)| (*pod, *started_at))
    }

    /// The tainted nodes of the default partition that no running or pending managed pod tolerates.
    pub fn list_untolerated_nodes(&self) -> impl Iterator<Item = NodeId> {
        self.tainted_nodes.list_untolerated()
    }

    pub fn has_negative_priority_pods(&self) -> bool {
        !self.with_negative_priority.is_empty()
    }

    /// The running pods of negative priority.
    pub fn list_negative_priority_pods(&self) -> impl Iterator<Item = PodId> {
        self.with_negative_priority.iter().copied()
    }

    pub fn collect_anti_affinity_labels(&self) -> AntiAffinityLabels {
        AntiAffinityLabels(self.by_anti_affinity_label.keys().copied().collect())
    }

    pub fn has_anti_affinity(&self) -> bool {
        !self.by_anti_affinity_label.is_empty()
    }

    /// Each anti-affinity term that requires `label`, with a class that has the term.
    pub fn list_anti_affinity_terms(&self, label: Label<'_>) -> impl Iterator<Item = (&PodTerm, &PodClass)> {
        let ids = self.by_anti_affinity_label.get(&FxBuildHasher.hash_one(label)).into_iter().flatten();
        let classes = ids.map(|id| self.class(*id));
        let terms = classes.flat_map(|class| class.spec.anti_affinity.iter().map(move |term| (term, class)));
        terms.filter(move |(term, _)| find_required_label(term) == label)
    }

    fn add_pod(
        &mut self,
        id: PodId,
        pod: &Pod,
        devices: Option<Interned<DeviceDemand>>,
        config: &ClusterConfig,
        now: Time,
        dirty: &mut DirtySet,
    ) {
        let node = pod.node.as_ref().filter(|_| !pod.has_ended()).and_then(|name| config.node_index.find(name));
        let lifecycle = match node {
            _ if pod.has_ended() => PodLifecycle::Succeeded,
            _ if pod.is_terminating() => PodLifecycle::Terminating,
            Some(node) => PodLifecycle::Running(config.partitions.partition_of(node)),
            None => PodLifecycle::Unplaced,
        };
        let request_index = if devices.is_some() { DEVICE_REQUEST_INDEX } else { pod.spec.id() };
        let key = (pod.identity.id(), pod.spec.id(), devices.as_ref().map(Interned::id), lifecycle);
        let existing = self.class_ids.get(&key).copied();
        let class = existing.unwrap_or_else(|| self.add_class(pod, devices, lifecycle, config));
        let members = &mut self.classes[class.into()].pods;
        self.locations[id] = Some(PodLocation { index_in_class: members.len() as u32, node });
        members.push(id);
        let (app, gang) = (AppKey::new(&pod.identity), GangKey::new(&pod.identity));
        self.infos[id] = PodInfo { class, request_index, labels_id: pod.labels.id(), app, gang };
        self.traits[id] = EvictionTraits::new(pod);
        dirty.apps.insert(app);
        dirty.gangs.extend(gang);

        let is_running = matches!(lifecycle, PodLifecycle::Running(_));
        self.pending.set(id, pod.is_pending() && !pod.is_placeholder);
        self.terminating.set(id, node.is_some() && !is_running);
        if is_running && pod.evict_after.is_some() {
            self.with_notice.insert(id);
        }
        if is_running && pod.spec.priority < 0 {
            self.with_negative_priority.insert(id);
        }
        if is_running && pod.started_at > now - RECENT_START_WINDOW {
            self.recent_starts.insert(id, pod.started_at);
        }
        if let Some(node) = node {
            self.by_node[node].push((id, class));
            dirty.nodes.insert(node);
        }
    }

    fn remove_pod(&mut self, id: PodId, dirty: &mut DirtySet) {
        let Some(PodLocation { index_in_class, node }) = self.locations[id].take() else { return };
        let PodInfo { class, app, gang, .. } = self.infos[id];
        dirty.apps.insert(app);
        dirty.gangs.extend(gang);
        for set in [&mut self.pending, &mut self.terminating] {
            set.remove(id);
        }
        self.with_notice.remove(&id);
        self.with_negative_priority.remove(&id);
        self.recent_starts.remove(&id);
        if let Some(node) = node {
            self.by_node[node].retain(|(other, _)| *other != id);
            dirty.nodes.insert(node);
        }
        let members = &mut self.classes[class.into()].pods;
        members.swap_remove(index_in_class as usize);
        if let Some(moved) = members.get(index_in_class as usize).and_then(|moved| self.locations[*moved].as_mut()) {
            moved.index_in_class = index_in_class;
        } else if members.is_empty() {
            self.remove_class(class);
        }
    }

    fn add_class(
        &mut self,
        pod: &Pod,
        devices: Option<Interned<DeviceDemand>>,
        lifecycle: PodLifecycle,
        config: &ClusterConfig,
    ) -> ClassId {
        let namespace_queue = match config.resolve_namespace(pod.namespace()) {
            NamespaceQueue::Found(queue) if !pod.identity.is_node_owned => Some(queue),
            _ => None,
        };
        let (identity, spec) = (pod.identity.clone(), pod.spec.clone());
        let class = PodClass { identity, spec, devices, lifecycle, namespace_queue, pods: SmallVec::new() };
        if class.is_active_and_managed() {
            self.tainted_nodes.count_class(&class.spec.placement, 1);
        }
        let id = *self.class_ids.entry(class.key()).or_insert(self.classes.insert(class).into());
        self.by_app.entry(AppKey::new(&pod.identity)).or_default().insert(id);
        if let Some(gang) = GangKey::new(&pod.identity) {
            self.by_gang.entry(gang).or_default().insert(id);
        }
        if lifecycle != PodLifecycle::Succeeded {
            self.by_namespace.entry(pod.namespace().into()).or_default().insert(id);
            for label in hash_anti_affinity_labels(&pod.spec) {
                self.by_anti_affinity_label.entry(label).or_default().insert(id);
            }
            if !pod.spec.volume_claims.is_empty() {
                self.with_volumes.insert(id);
            }
        }
        // The class keeps the spec interned, so the id is not reused while this entry is read.
        let spec_id = pod.spec.id() as usize;
        self.requests.resize(self.requests.len().max(spec_id + 1), ResourceVector::default());
        self.requests[spec_id] = config.resources.to_vector(&pod.spec.requests);
        id
    }

    fn remove_class(&mut self, id: ClassId) {
        let class = self.classes.remove(id.into());
        let (app, namespace) = (AppKey::new(&class.identity), class.identity.namespace.as_str());
        self.class_ids.remove(&class.key());
        if class.is_active_and_managed() {
            self.tainted_nodes.count_class(&class.spec.placement, -1);
        }
        self.with_volumes.remove(&id);
        let becomes_empty = |classes: &mut FxHashSet<ClassId>| classes.remove(&id) && classes.is_empty();
        if self.by_app.get_mut(&app).is_some_and(becomes_empty) {
            self.by_app.remove(&app);
        }
        if let Some(gang) = GangKey::new(&class.identity)
            && self.by_gang.get_mut(&gang).is_some_and(becomes_empty)
        {
            self.by_gang.remove(&gang);
        }
        if self.by_namespace.get_mut(namespace).is_some_and(becomes_empty) {
            self.by_namespace.remove(namespace);
        }
        for label in hash_anti_affinity_labels(&class.spec) {
            if self.by_anti_affinity_label.get_mut(&label).is_some_and(becomes_empty) {
                self.by_anti_affinity_label.remove(&label);
            }
        }
    }
}
