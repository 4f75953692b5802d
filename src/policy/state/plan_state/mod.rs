//! The mutable state of one cycle: its construction, and the queries on it.

mod changes;

use std::{
    borrow::Cow,
    cell::{Cell, RefCell},
    rc::Rc,
    sync::Arc,
    time::Duration,
};

use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;
use typed_index_collections::TiVec;

use self::changes::DecisionUndo;
pub use self::changes::Savepoint;
use super::{
    assignment::{Assignment, UsageOwner, VictimRecord},
    capacity_views::CapacityViews,
    disruption_budgets::DisruptionBudgets,
    node_capacity::{NodeCapacities, NodeCapacity},
    node_holds::NodeHolds,
    nominees::Nominees,
    topology_counts::TopologyCounts,
    volume_bindings::VolumeBindings,
};
use crate::{
    api::hold::Victim,
    model::{Cluster, DisruptionBudget, Name, Node, NodeId, NodeIndex, Pod, PodId, Requests, Time},
    policy::{
        cache::{
            AppId, ApplicationLimit, ApplicationLimits, EvictionPolicy, EvictionTraits, Gang, GangKey,
            MAX_GRACE_PERIOD, PlannedPhase, PodAccounting, PodIndex, PodState, Snapshot, UsageTable, UserUsage,
            apply_job_status, get_awaitable_time, get_stuck_time, is_stuck,
        },
        devices::DeviceDemand,
        fair_share,
        quota::{ClusterConfig, EffectiveSettings, PartitionId, Partitions, QueueId, QueueKey, QueueTree},
        resources::{LostWork, ResourceIndex, ResourceVector},
    },
};

pub struct PlanState<'a> {
    snapshot: Snapshot<'a>,
    config: &'a ClusterConfig,
    pod_index: &'a PodIndex,
    nodes: TiVec<NodeId, &'a Node>,
    /// Set for a dry run, which shows what `mode: Observe` prevents.
    ignore_observe_mode: bool,
    nominees: Nominees,
    /// A cache of the mean lost work of each gang's running members.
    mean_gang_losses: RefCell<FxHashMap<GangKey, LostWork>>,

    pod_states: TiVec<PodId, PodState>,
    usage: UsageTable,
    application_limits: ApplicationLimits,
    capacities: CapacityViews<'a>,
    gangs: FxHashMap<GangKey, Gang>,
    disruption_budgets: DisruptionBudgets<'a>,
    topology: TopologyCounts,
    volume_bindings: VolumeBindings<'a>,
    /// The number of victims that count against the rate limit, which excludes those whose notice has not expired.
    due_eviction_count: usize,

    holds: NodeHolds<'a>,
    assignments: FxHashMap<PodId, Assignment<'a>>,
    assignment_count: usize,
    victims: FxHashMap<PodId, VictimRecord>,
    /// These two lists keep a pod whose assignment has been withdrawn, so readers check its phase.
    starts_by_node: TiVec<NodeId, Vec<PodId>>,
    starts_by_owner: FxHashMap<UsageOwner, Rc<Vec<PodId>>>,
    /// Not rolled back, so readers check each pod's phase.
    assumed_drivers: FxHashMap<QueueKey, FxHashSet<PodId>>,

    /// Each pod's previous state.
    pod_undo_log: Vec<(PodId, PodState)>,
    decision_undo_log: Vec<DecisionUndo<'a>>,
    /// Not rolled back: a failed trial may succeed at the time that it recorded.
    requeue_at: Cell<Option<Time>>,
}

impl AsMut<Self> for PlanState<'_> {
    fn as_mut(&mut self) -> &mut Self {
        self
    }
}

/// Construction, and what stays constant during a cycle.
impl<'a> PlanState<'a> {
    pub fn new(snapshot: Snapshot<'a>, ignore_observe_mode: bool) -> Self {
        let (config, pod_index, charges) = (&**snapshot.config(), snapshot.pod_index(), snapshot.charges());
        let nodes: TiVec<NodeId, &Node> = snapshot.cluster.nodes.values().collect();
        let pending_requests = Vec::from_iter(pod_index.list_pending().map(|id| pod_index.request(id)));
        let holds = NodeHolds::new(&nodes);
        let mut state = Self {
            snapshot,
            config,
            pod_index,
            ignore_observe_mode,
            pod_states: charges.pod_states().to_vec(),
            usage: if ignore_observe_mode {
                charges.build_usage_without_observe_mode()
            } else {
                charges.usage().clone()
            },
            application_limits: charges.application_limits().clone(),
            capacities: CapacityViews::new(
                NodeCapacities::new(snapshot.free_capacity(), &config.resources.fill_vector(0), &pending_requests),
                nodes.len(),
            ),
            gangs: snapshot.gangs().clone(),
            disruption_budgets: DisruptionBudgets::new(&snapshot.cluster.disruption_budgets),
            topology: TopologyCounts::default(),
            due_eviction_count: 0,
            volume_bindings: VolumeBindings::default(),
            nominees: Nominees::new(snapshot, &holds),
            holds,
            mean_gang_losses: RefCell::default(),
            assignments: FxHashMap::default(),
            assignment_count: 0,
            victims: FxHashMap::default(),
            starts_by_node: vec![Vec::new(); nodes.len()].into(),
            starts_by_owner: FxHashMap::default(),
            assumed_drivers: FxHashMap::default(),
            pod_undo_log: Vec::new(),
            decision_undo_log: Vec::new(),
            requeue_at: Cell::new(None),
            nodes,
        };
        config.expires_at.into_iter().for_each(|time| state.requeue_at(time));
        // If only some pods of a framework's job have `min-members`, the others must not wait for them in a second gang.
        state.gangs.retain(|_, gang| {
            let annotated = snapshot.gangs().get(&GangKey::from_app(pod_index.info(gang.members[0]).app));
            gang.has_min_members || !annotated.is_some_and(|annotated| annotated.has_min_members)
        });
        state.gangs.values_mut().for_each(|gang| apply_job_status(gang, snapshot.cluster));
        for (id, node) in pod_index.list_terminating() {
            let pod = state.pod(id);
            // Most pods exit long before their deadline, so a hold keeps waiting for a victim that it has evicted.
            let awaitable_at =
                get_awaitable_time(pod).filter(|time| *time > snapshot.now && !state.is_held_victim(pod, node));
            let phase = if is_stuck(pod, snapshot.now) || awaitable_at.is_some() {
                PlannedPhase::StuckTerminating
            } else {
                PlannedPhase::Terminating
            };
            state.apply_pod_state(id, PodState::new(phase, None).with_node(node));
            if let Some(awaitable_at) = awaitable_at {
                state.requeue_at(awaitable_at);
            }
            match get_stuck_time(pod) {
                Some(stuck_at) => state.requeue_at(stuck_at),
                None => state.disruption_budgets.debit_in_flight(pod),
            }
        }
        state
    }

    /// Whether the unexpired hold on `node` lists `pod` as a victim.
    fn is_held_victim(&self, pod: &Pod, node: NodeId) -> bool {
        let hold = self.nodes[node].hold().filter(|hold| hold.deadline > self.now());
        let mut victims = hold.into_iter().flat_map(|hold| &hold.claimants).flat_map(|record| &record.victims);
        victims.any(|victim| victim.pod.uid == pod.uid)
    }

    pub fn snapshot(&self) -> Snapshot<'a> {
        self.snapshot
    }

    pub fn cluster(&self) -> &'a Cluster {
        self.snapshot.cluster
    }

    pub fn now(&self) -> Time {
        self.snapshot.now
    }

    pub fn config(&self) -> &'a ClusterConfig {
        self.config
    }

    pub fn tree(&self) -> &'a QueueTree {
        &self.config.tree
    }

    pub fn partitions(&self) -> &'a Partitions {
        &self.config.partitions
    }

    pub fn resources(&self) -> &'a ResourceIndex {
        &self.config.resources
    }

    pub fn node_index(&self) -> &'a NodeIndex {
        &self.config.node_index
    }

    pub fn pod_index(&self) -> &'a PodIndex {
        self.pod_index
    }

    pub fn nominees(&self) -> &Nominees {
        &self.nominees
    }

    pub(super) fn mean_gang_losses(&self) -> &RefCell<FxHashMap<GangKey, LostWork>> {
        &self.mean_gang_losses
    }

    pub fn node(&self, id: NodeId) -> &'a Node {
        self.nodes[id]
    }

    pub fn node_name(&self, id: NodeId) -> Name {
        self.nodes[id].name.as_str().into()
    }

    pub fn queue_name(&self, queue: QueueId) -> Name {
        self.tree().name(queue).clone()
    }

    pub fn partition_name(&self, partition: PartitionId) -> Name {
        self.partitions()[partition].name.clone()
    }

    pub fn pod(&self, id: PodId) -> &'a Pod {
        &self.snapshot.cluster.pods[id]
    }

    pub fn traits(&self, id: PodId) -> &'a EvictionTraits {
        self.pod_index.traits(id)
    }

    pub fn request(&self, id: PodId) -> &'a ResourceVector {
        self.pod_index.request(id)
    }

    /// `None` if the pod uses no devices.
    pub fn device_demand(&self, id: PodId) -> Option<&'a DeviceDemand> {
        self.pod_index.device_demand(id).map(|demand| &**demand)
    }

    /// [`Self::request`] by name, including the resources that no node offers.
    pub fn named_requests(&self, id: PodId) -> &'a Requests {
        self.device_demand(id).map_or(&self.pod(id).spec.requests, |demand| &demand.requests)
    }

    /// [`Self::request`] plus the claims that the pod shares and another pod is charged for.
    pub fn held_resources(&self, id: PodId) -> &'a ResourceVector {
        self.device_demand(id).map_or_else(|| self.request(id), |demand| &demand.held)
    }

    /// `None` if the pod is unmanaged.
    pub fn accounting(&self, id: PodId) -> Option<&'a PodAccounting> {
        self.snapshot.charges().get_accounting(&self.pod(id).identity)
    }

    pub fn is_nominated_to(&self, id: PodId, node: NodeId) -> bool {
        self.pod(id).nominated_node.as_ref() == Some(&self.node(node).name)
    }

    /// Includes a nomination that has been issued and not observed yet.
    pub fn may_be_nominated_to(&self, id: PodId, node: NodeId) -> bool {
        self.pod(id).assumed.nominated || self.is_nominated_to(id, node)
    }

    pub fn is_orphaned(&self, id: PodId) -> bool {
        self.snapshot.charges().is_orphaned(id)
    }

    pub fn settings(&self, key: QueueKey) -> &EffectiveSettings {
        &self.usage[key].quota.settings
    }

    pub fn is_observe_mode(&self, key: QueueKey) -> bool {
        !self.ignore_observe_mode && self.settings(key).is_observe_mode()
    }

    /// The policy that would apply to pod `id` if it ran in `key`.
    pub fn get_eviction_policy_in(&self, id: PodId, key: QueueKey, is_guest: bool) -> EvictionPolicy {
        let policy = EvictionPolicy::new(&self.usage, key, is_guest, self.is_orphaned(id));
        if self.ignore_observe_mode { policy.without_observe_mode() } else { policy }
    }

    /// The pods that ran in a leaf at the start of the cycle.
    pub fn list_initially_running(&self, leaf: QueueKey) -> impl Iterator<Item = PodId> + use<'a> {
        self.snapshot.charges().list_running_pods(leaf, self.pod_index)
    }

    /// Whether a hold's victim has been evicted. One that exited while no replica was watching is assumed to have been.
    pub fn was_evicted(&self, victim: &Victim) -> bool {
        self.cluster().find_pod(&victim.pod).is_none_or(|pod| !self.pod(pod).is_running())
            && !self.cluster().controller_state.exited_without_eviction(&victim.pod.uid)
    }

    /// The longest termination grace period of `pods`, up to [`MAX_GRACE_PERIOD`].
    pub fn get_shutdown_time(&self, pods: impl Iterator<Item = PodId>) -> Duration {
        pods.map(|pod| self.pod(pod).spec.grace_period).max().unwrap_or_default().min(MAX_GRACE_PERIOD)
    }
}

/// The state as the plan so far would leave it.
impl<'a> PlanState<'a> {
    pub fn pod_state(&self, id: PodId) -> PodState {
        self.pod_states[id]
    }

    pub fn phase(&self, id: PodId) -> PlannedPhase {
        self.pod_states[id].phase
    }

    pub fn node_of(&self, id: PodId) -> NodeId {
        self.pod_states[id].node
    }

    pub fn app_of(&self, id: PodId) -> Option<AppId> {
        self.pod_states[id].app
    }

    /// The leaf and partition to which a pod is charged, or in which it is demand.
    pub fn queue_of(&self, id: PodId) -> Option<QueueKey> {
        Some(self.usage.leaf_of(self.app_of(id)?))
    }

    pub fn usage(&self) -> &UsageTable {
        &self.usage
    }

    /// The `maxRunningApplications` that starting pod `id` in `key` would exceed.
    pub fn find_exceeded_application_limit(&self, id: PodId, key: QueueKey) -> Option<&ApplicationLimit> {
        let limit = self.application_limits.find_exceeded(self.tree(), key, Some(self.pod_index.info(id).app));
        limit.filter(|_| !self.pod(id).identity.is_ray_submitter)
    }

    /// The usage in `key` of the user of pod `id`, if that user has an entry there.
    pub fn find_user_usage(&self, id: PodId, key: QueueKey) -> Option<&UserUsage> {
        self.usage.find_user(key, &self.accounting(id)?.user)
    }

    pub fn capacities(&self) -> &NodeCapacities<'a> {
        self.capacities.selected()
    }

    pub fn capacity_views(&self) -> &CapacityViews<'a> {
        &self.capacities
    }

    pub fn disruption_budgets(&self) -> &DisruptionBudgets<'a> {
        &self.disruption_budgets
    }

    /// The budget that would refuse the eviction of pod `id` after those of the plan's victims.
    pub fn find_blocking_budget(&self, id: PodId) -> Option<&'a DisruptionBudget> {
        self.disruption_budgets.find_blocking(self.traits(id), || self.pod(id))
    }

    pub fn topology(&self) -> &TopologyCounts {
        &self.topology
    }

    pub fn volume_bindings(&self) -> &VolumeBindings<'a> {
        &self.volume_bindings
    }

    pub fn holds(&self) -> &NodeHolds<'a> {
        &self.holds
    }

    pub fn due_eviction_count(&self) -> usize {
        self.due_eviction_count
    }

    pub fn gangs(&self) -> &FxHashMap<GangKey, Gang> {
        &self.gangs
    }

    pub fn gang_of(&self, id: PodId) -> Option<&Gang> {
        self.gangs.get(&self.pod_index.info(id).gang?)
    }

    /// `None` if the pod is in no gang.
    pub fn gang_key_of(&self, id: PodId) -> Option<GangKey> {
        self.pod_index.info(id).gang.filter(|key| self.gangs.contains_key(key))
    }

    pub fn is_same_gang(&self, pod: PodId, other: PodId) -> bool {
        self.gang_key_of(pod).is_some_and(|key| self.pod_index.info(other).gang == Some(key))
    }

    /// Whether the pod can be evicted only together with the rest of its gang.
    pub fn is_gang_core(&self, id: PodId) -> bool {
        self.gang_of(id).is_some_and(Gang::is_at_core_size)
            && (self.phase(id) == PlannedPhase::Running || !self.pod(id).is_deferred_member())
    }

    /// Whether the pod can start only together with other members of its gang.
    pub fn needs_gang_placement(&self, id: PodId) -> bool {
        self.gang_of(id).is_some_and(|gang| gang.count_unplaced_core() > 0)
    }

    /// Whether the plan leaves no member of the pod's gang placed.
    pub fn is_whole_gang_evicted(&self, id: PodId) -> bool {
        self.gang_of(id).is_some_and(Gang::is_evicted_whole)
    }

    /// The default policy if the pod is unmanaged.
    pub fn get_eviction_policy(&self, id: PodId) -> EvictionPolicy {
        self.queue_of(id).map_or_default(|key| self.get_eviction_policy_in(id, key, self.pod_states[id].is_guest))
    }

    /// Whether the pod's queue requires an eviction notice that has not been given or has not expired.
    pub fn is_awaiting_notice(&self, id: PodId) -> bool {
        !self.get_eviction_policy(id).notice_period.0.is_zero()
            && self.pod(id).evict_after.is_none_or(|expiry| expiry > self.now())
    }

    /// The request of pod `id` times the members that its gang's core lacks: a gang borrows if its whole core does.
    pub fn get_unplaced_request(&self, id: PodId) -> ResourceVector {
        let member_count = self.gang_of(id).map_or(1, |gang| gang.count_unplaced_core().max(1));
        self.request(id).map(|amount| amount.saturating_mul(member_count as i64))
    }

    /// The pods that run on `node`, are leaving it or are assumed on it.
    pub fn list_pods_on(&self, node: NodeId) -> impl Iterator<Item = PodId> {
        self.pod_index.list_pods_on(node).chain(self.list_assumed_on(node))
    }

    pub fn list_assumed_on(&self, node: NodeId) -> impl Iterator<Item = PodId> {
        let is_assumed_here = move |id: &PodId| self.phase(*id) == PlannedPhase::Assumed && self.node_of(*id) == node;
        self.starts_by_node[node].iter().copied().filter(is_assumed_here)
    }

    /// The consumers of ResourceClaim `key` that are on a node after the plan has been carried out.
    pub fn list_claim_users(&self, key: &str) -> impl Iterator<Item = PodId> {
        self.cluster().pods.list_claim_consumers(key).map(|(id, _)| id).filter(|id| self.phase(*id).occupies_node())
    }

    /// The drivers of `leaf` that are running or assumed, in no particular order.
    pub fn list_drivers(&self, leaf: QueueKey) -> impl Iterator<Item = PodId> {
        let assumed = self.assumed_drivers.get(&leaf).into_iter().flatten().copied();
        let drivers = self.snapshot.charges().list_running_drivers(leaf, self.pod_index).chain(assumed);
        drivers.filter(move |pod| self.phase(*pod).occupies_node() && self.queue_of(*pod) == Some(leaf))
    }

    /// The pods nominated to `node` and not yet assumed that count against a pod of `priority`, other than `except`.
    ///
    /// kube-scheduler counts those of equal or higher priority. The lowest priority assumed on `node` applies too,
    /// because that pod must still fit if it is bound last.
    pub fn list_nominees(&self, node: NodeId, priority: i32, except: Option<PodId>) -> SmallVec<PodId, 2> {
        let nominees = self.nominees.list_on_node(node);
        if nominees.is_empty() {
            return SmallVec::new();
        }
        let is_assumed = |pod: &PodId| self.phase(*pod) == PlannedPhase::Assumed;
        let get_priority = |pod: PodId| self.pod(pod).spec.priority;
        let min_priority = self.list_assumed_on(node).map(get_priority).fold(priority, i32::min);
        let is_counted = |pod: &PodId| Some(*pod) != except && !is_assumed(pod) && get_priority(*pod) >= min_priority;
        nominees.iter().copied().filter(is_counted).collect()
    }

    /// The capacity of `node` minus the requests of `nominees`.
    pub fn get_capacity_without(&self, node: NodeId, nominees: &[PodId]) -> Cow<'_, NodeCapacity> {
        let mut capacity = Cow::Borrowed(&self.capacities()[node]);
        nominees.iter().for_each(|pod| capacity.to_mut().free -= self.request(*pod));
        capacity
    }

    /// The pods of `owner` that were assigned revocably or as surge pods, in order of assignment.
    pub fn get_starts(&self, owner: UsageOwner) -> Option<&Rc<Vec<PodId>>> {
        self.starts_by_owner.get(&owner)
    }

    /// Meaningful while the pod is [`PlannedPhase::Assumed`].
    pub fn assignment(&self, id: PodId) -> Assignment<'a> {
        self.assignments.get(&id).copied().unwrap_or_default()
    }

    pub fn victim_record(&self, id: PodId) -> Option<&VictimRecord> {
        self.victims.get(&id)
    }

    /// The committed victims, in no particular order.
    pub fn list_victims(&self) -> impl Iterator<Item = (PodId, &VictimRecord)> + Clone {
        self.victims.iter().map(|(id, record)| (*id, record)).filter(|(id, _)| self.phase(*id) == PlannedPhase::Evicted)
    }

    /// Requests another cycle at `time`, unless that has passed.
    pub fn requeue_at(&self, time: Time) {
        if time > self.now() {
            self.requeue_at.set(Some(self.requeue_at.get().map_or(time, |earlier| earlier.min(time))));
        }
    }

    pub fn requeue_time(&self) -> Option<Time> {
        self.requeue_at.get()
    }

    pub fn into_usage(self) -> (Arc<ClusterConfig>, UsageTable) {
        (self.snapshot.config().clone(), self.usage)
    }
}

/// The inputs of a cycle that depend on its pending pods. They are set before the first savepoint.
impl<'a> PlanState<'a> {
    pub fn set_volume_bindings(&mut self, bindings: VolumeBindings<'a>) {
        self.volume_bindings = bindings;
    }

    pub fn set_topology(&mut self, topology: TopologyCounts) {
        self.topology = topology;
    }

    pub fn set_gang_stalled(&mut self, key: GangKey, order: Option<(Time, u32)>) {
        self.gangs.entry(key).and_modify(|gang| gang.stalled_order = order);
    }

    /// Counts `pending` as demand, and computes the ideals of all queues and the shares of the users of `leaves`.
    pub fn compute_fair_shares(&mut self, pending: impl Iterator<Item = PodId>, leaves: impl Iterator<Item = QueueId>) {
        let ClusterConfig { tree, partitions, resources, .. } = self.config;
        for id in pending {
            if let PodState { phase: PlannedPhase::Pending, app: Some(app), .. } = self.pod_states[id] {
                self.usage.add_pending(tree, app, self.pod_index.request(id));
            }
        }
        partitions
            .ids()
            .for_each(|partition| fair_share::update_queue_ideals(&mut self.usage, tree, partition, resources));
        for queue in leaves {
            partitions
                .ids()
                .for_each(|partition| fair_share::update_user_shares(&mut self.usage, QueueKey { partition, queue }));
        }
    }

    /// A managed pod's usage entry on `partition`. A new entry is empty, so it need not be rolled back.
    pub fn register_app(&mut self, id: PodId, partition: PartitionId) -> Option<AppId> {
        if self.queue_of(id).is_some_and(|key| key.partition == partition) {
            return self.app_of(id);
        }
        let (pod, accounting) = (self.pod(id), self.accounting(id)?);
        let key = QueueKey { partition, queue: accounting.assignment.leaf };
        Some(self.usage.register_app(key, &accounting.user, &pod.identity.app, pod.created_at))
    }
}
