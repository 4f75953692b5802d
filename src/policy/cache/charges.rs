//! Charges running pods to the usage table. If any pod of an application changes, the whole application is recharged.

use std::collections::BTreeSet;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use typed_index_collections::{TiSlice, TiVec};

use super::{
    applications::ApplicationLimits,
    eviction_policy::EvictionPolicy,
    membership::{PodAccounting, find_leader},
    past_usage::PastUsage,
    pod_index::{AppKey, ClassId, DirtySet, PodIndex, PodLifecycle},
    pod_state::{PlannedPhase, PodState},
    usage::{AppId, PodCharge, UsageTable, UserId},
};
use crate::{
    model::{IdSet, Interned, InternedMap, PodId, PodIdentity, Role, Symbol, Time},
    policy::{
        quota::{ClusterConfig, FeasibleNodes, PartitionId, QueueId, QueueKey},
        resources::ResourceVector,
    },
};

/// What one class added to the usage table. It is kept so that it can be subtracted after the class is removed.
struct ClassCharge {
    class: ClassId,
    app: AppId,
    namespace: Symbol,
    request: ResourceVector,
    pod_count: i64,
    is_orphaned: bool,
    is_guest: bool,
    is_driver: bool,
    /// The application as which the pods count towards `maxRunningApplications`.
    counted_app: Option<AppKey>,
}

impl ClassCharge {
    fn get_eviction_policy(&self, usage: &UsageTable) -> EvictionPolicy {
        EvictionPolicy::new(usage, usage.leaf_of(self.app), self.is_guest, self.is_orphaned)
    }
}

pub struct UsageCharges {
    usage: UsageTable,
    application_limits: ApplicationLimits,
    /// Every pod that is not running is [`PlannedPhase::Absent`].
    pod_states: TiVec<PodId, PodState>,
    /// Keyed by pod identity.
    accounting: InternedMap<PodAccounting>,
    /// Sorted, so that a scan reads the arrays of pods in nearly ascending order.
    running_classes: FxHashMap<QueueKey, BTreeSet<ClassId>>,
    /// The number of running orphaned pods, by the leaf to which they are charged meanwhile.
    orphan_counts: FxHashMap<QueueId, i64>,
    /// Includes pending pods.
    orphans: IdSet<PodId>,
    by_app: FxHashMap<AppKey, SmallVec<ClassCharge, 1>>,
    used_by_namespace: FxHashMap<(UserId, Symbol), ResourceVector>,
}

impl UsageCharges {
    pub(super) fn new(config: &ClusterConfig) -> Self {
        let (pod_states, accounting, running_classes, orphan_counts, by_app, used_by_namespace) = Default::default();
        Self {
            usage: UsageTable::new(config),
            application_limits: ApplicationLimits::new(config),
            pod_states,
            accounting,
            running_classes,
            orphan_counts,
            orphans: IdSet::default(),
            by_app,
            used_by_namespace,
        }
    }

    pub fn usage(&self) -> &UsageTable {
        &self.usage
    }

    pub fn application_limits(&self) -> &ApplicationLimits {
        &self.application_limits
    }

    /// A copy of the usage table in which `mode: Observe` protects no pod.
    pub fn build_usage_without_observe_mode(&self) -> UsageTable {
        let mut usage = self.usage.clone();
        for charge in self.by_app.values().flatten() {
            let policy = charge.get_eviction_policy(&self.usage);
            if policy.is_non_preemptible() && !policy.without_observe_mode().is_non_preemptible() {
                usage.add_non_preemptible(charge.app, &charge.request, -charge.pod_count);
            }
        }
        usage
    }

    /// What the running pods of each user request in each namespace.
    pub fn used_by_namespace(&self) -> &FxHashMap<(UserId, Symbol), ResourceVector> {
        &self.used_by_namespace
    }

    pub(super) fn set_past_usage(&mut self, past_usage: PastUsage) {
        self.usage.set_past_usage(past_usage);
    }

    pub fn pod_states(&self) -> &TiSlice<PodId, PodState> {
        &self.pod_states
    }

    /// `None` if the pods of `identity` are unmanaged.
    pub fn get_accounting(&self, identity: &Interned<PodIdentity>) -> Option<&PodAccounting> {
        self.accounting.get(identity)
    }

    pub fn list_running_pods<'c>(&'c self, leaf: QueueKey, index: &'c PodIndex) -> impl Iterator<Item = PodId> + 'c {
        self.running_classes.get(&leaf).into_iter().flatten().flat_map(|id| index.class(*id).pods()).copied()
    }

    pub fn list_running_drivers<'c>(&'c self, leaf: QueueKey, index: &'c PodIndex) -> impl Iterator<Item = PodId> + 'c {
        let classes = self.running_classes.get(&leaf).into_iter().flatten().map(|id| index.class(*id));
        classes.filter(|class| class.identity.role == Role::Driver).flat_map(|class| class.pods()).copied()
    }

    pub fn is_orphaned(&self, pod: PodId) -> bool {
        self.orphans.contains(pod)
    }

    pub fn list_orphan_counts(&self) -> impl Iterator<Item = (QueueId, i64)> {
        self.orphan_counts.iter().map(|(leaf, count)| (*leaf, *count))
    }

    pub fn list_running_orphans(&self, index: &PodIndex) -> Vec<PodId> {
        if self.orphan_counts.values().all(|count| *count == 0) {
            return Vec::new();
        }
        let charges = self.by_app.values().flatten().filter(|charge| charge.is_orphaned);
        charges.flat_map(|charge| index.class(charge.class).pods()).copied().collect()
    }

    pub(super) fn update(
        &mut self,
        config: &ClusterConfig,
        index: &PodIndex,
        dirty: &DirtySet,
        totals: TiVec<PartitionId, ResourceVector>,
    ) {
        self.usage.set_totals(config, totals);
        let absent = PodState::new(PlannedPhase::Absent, None);
        self.pod_states.resize(index.id_limit(), absent);
        self.orphans.grow(index.id_limit());
        dirty.pods.iter().for_each(|pod| self.pod_states[*pod] = absent);
        // All old charges are removed first, because a class id may have been reused by another application.
        for app in &dirty.apps {
            for charge in self.by_app.remove(app).into_iter().flatten() {
                self.apply_charge(config, &charge, -1);
                self.usage.reset_creation_time(charge.app);
            }
        }
        let mut apps = Vec::from_iter(dirty.apps.iter().copied());
        // Interned ids roughly follow allocation order, so this order improves memory locality.
        apps.sort_unstable();
        let mut feasible_by_placement = FxHashMap::default();
        apps.into_iter().for_each(|app| self.charge_app(config, index, app, &mut feasible_by_placement));
    }

    fn charge_app(
        &mut self,
        config: &ClusterConfig,
        index: &PodIndex,
        app_key: AppKey,
        feasible_by_placement: &mut FxHashMap<u32, FeasibleNodes>,
    ) {
        let leader = find_leader(index.list_app_classes(app_key).map(|(_, class)| class));
        for (id, class) in index.list_app_classes(app_key) {
            let accounting = self.accounting.entry(&class.identity);
            *accounting =
                class.namespace_queue.map(|queue| PodAccounting::new(&config.tree, queue, &class.identity, leader));
            let is_orphaned = accounting.as_ref().is_some_and(|accounting| accounting.is_orphaned);
            class.pods().iter().for_each(|pod| self.orphans.set(*pod, is_orphaned));
            let PodLifecycle::Running(partition) = class.lifecycle else { continue };
            let mut state = PodState::new(PlannedPhase::Running, None);
            if let Some(PodAccounting { assignment, user, .. }) = accounting {
                let (key, request) = (QueueKey { partition, queue: assignment.leaf }, index.class_request(class));
                let created_at = index.find_earliest_creation(class).unwrap_or(Time(i64::MAX));
                let app = self.usage.register_app(key, user, &class.identity.app, created_at);
                let is_guest = partition != PartitionId::DEFAULT && class.spec.resource_claims.is_empty() && {
                    let placement = &class.spec.placement;
                    let feasible = feasible_by_placement
                        .entry(placement.id())
                        .or_insert_with(|| FeasibleNodes::new(placement, &config.node_index));
                    config.list_eligible_partitions(&class.spec, request, &feasible.tolerated).is_guest_on(partition)
                };
                let charge = ClassCharge {
                    class: id,
                    app,
                    namespace: class.identity.namespace.clone(),
                    request: request.clone(),
                    pod_count: class.pods().len() as i64,
                    is_guest,
                    is_orphaned,
                    is_driver: class.identity.role == Role::Driver,
                    counted_app: (!class.identity.is_ray_submitter).then_some(app_key),
                };
                self.apply_charge(config, &charge, 1);
                self.by_app.entry(app_key).or_default().push(charge);
                state = PodState { is_guest, app: Some(app), ..state };
            }
            for &pod in class.pods() {
                self.pod_states[pod] = state.with_node(index.node_of(pod).unwrap_or_default());
            }
        }
    }

    /// `sign` is 1 to add the charge and -1 to remove it.
    fn apply_charge(&mut self, config: &ClusterConfig, charge: &ClassCharge, sign: i64) {
        let &ClassCharge {
            class,
            app,
            ref namespace,
            ref request,
            pod_count,
            is_guest,
            is_orphaned,
            is_driver,
            counted_app,
        } = charge;
        let (key, count) = (self.usage.leaf_of(app), pod_count * sign);
        self.usage.add_usage(&config.tree, app, PodCharge { request, is_guest, is_driver }, count);
        if charge.get_eviction_policy(&self.usage).is_non_preemptible() {
            self.usage.add_non_preemptible(app, request, count);
        }
        if let Some(counted_app) = counted_app {
            self.application_limits.add_pods(&config.tree, key, counted_app, count);
        }
        let used = self.used_by_namespace.entry((self.usage[app].user, namespace.clone()));
        used.or_insert_with(|| config.resources.fill_vector(0)).add_scaled(request, count);
        if is_orphaned {
            *self.orphan_counts.entry(key.queue).or_default() += count;
        }
        let classes = self.running_classes.entry(key).or_default();
        if sign > 0 {
            classes.insert(class);
        } else {
            classes.remove(&class);
        }
    }
}
