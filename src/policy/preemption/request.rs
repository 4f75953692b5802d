//! The sharing rules: whom a pending pod may evict, given what the two queues, users and applications use.

use std::rc::Rc;

use smallvec::SmallVec;

use super::ordering::Objective;
use crate::{
    api::IntraQueueOrder,
    model::{NodeSet, PodId, Role},
    policy::{
        cache::{AppId, PlannedPhase},
        decisions::{EvictionCause, PreemptionReason},
        fit::{PodConstraints, Shortage, find_quota_shortages},
        pending::{PendingPod, admit_preempting_surge_pod},
        quota::{QueueId, QueueKey},
        resources::{ResourceId, ResourceVector},
        state::PlanState,
    },
};

/// One pending pod's attempt to preempt on one partition, for one reason.
#[derive(Clone)]
pub struct PreemptionRequest<'a> {
    pub pod: PodId,
    pub constraints: Rc<PodConstraints<'a>>,
    pub key: QueueKey,
    pub app: AppId,
    /// The pod's request plus those of the members of its gang that are still to be placed.
    pub total_request: ResourceVector,
    pub reason: PreemptionReason,
    /// Whether the queue stays within its guarantee with `total_request` added.
    pub is_guaranteed: bool,
    pub is_replacement: bool,
    /// Set for a surge pod of a queue that is otherwise within its guarantee. See [`admit_preempting_surge_pod`].
    pub surge: Option<u32>,
    /// If set, the only running pods that may be evicted.
    pub allowed_victims: Option<Vec<PodId>>,
    /// If set, the only nodes to which the pod may be assigned.
    pub allowed_nodes: Option<Rc<NodeSet>>,
    /// Whether high-cost pods are excluded, which the approximate search tries first.
    pub excludes_high_cost: bool,
    /// Whether every assignment in a queue that has victims is kept, which is cheaper than checking each one.
    pub keeps_starts_beside_victims: bool,
    /// Whether the caller reprieves victims later. A reprieve could use the capacity that a gang's next member needs.
    pub defers_reprieve: bool,
    /// Whether `lendingDelay` hides some free capacity from this request.
    pub has_withheld_capacity: bool,
    /// Whether queues above their ideal are ordered like other borrowers.
    pub ignores_ideal: bool,
}

/// The groups from which a request may take victims, given the resources that it lacks.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct PreemptionScope {
    other_queues: bool,
    own_guests: bool,
    other_users: bool,
    own_user: bool,
}

impl PreemptionScope {
    pub fn is_empty(self) -> bool {
        self == Self::default()
    }
}

pub type ScopesByResource = SmallVec<(ResourceId, PreemptionScope), 4>;

/// The pods that are evicted if `pod` is: itself, and every other placed member if it is part of a gang's core.
pub fn list_eviction_group<'s>(state: &'s PlanState<'_>, pod: PodId) -> impl Iterator<Item = PodId> + 's {
    let members = state.gang_of(pod).filter(|_| state.is_gang_core(pod)).into_iter().flat_map(|gang| &gang.members);
    std::iter::once(pod)
        .chain(members.copied().filter(move |member| *member != pod && state.phase(*member).occupies_node()))
}

impl<'a> PreemptionRequest<'a> {
    /// A request for [`PreemptionReason::AboveIdeal`]. `None` if the pod is unmanaged.
    pub fn new(
        state: &mut PlanState<'_>,
        pod: &PendingPod<'a>,
        key: QueueKey,
        total_request: &ResourceVector,
    ) -> Option<Self> {
        Some(Self {
            pod: pod.id,
            constraints: pod.constraints.clone(),
            key,
            app: state.register_app(pod.id, key.partition)?,
            total_request: total_request.clone(),
            reason: PreemptionReason::AboveIdeal,
            is_guaranteed: state.usage()[key].is_guaranteed(total_request),
            is_replacement: pod.is_replacement,
            surge: admit_preempting_surge_pod(state, pod.id, key),
            allowed_victims: None,
            allowed_nodes: None,
            excludes_high_cost: false,
            keeps_starts_beside_victims: false,
            defers_reprieve: false,
            has_withheld_capacity: false,
            ignores_ideal: false,
        })
    }

    pub fn get_objective(&self) -> Objective {
        match self.reason {
            PreemptionReason::IntraQueue => Objective::Fairness,
            _ if self.ignores_ideal => Objective::LeastLostWorkOfAnyBorrower,
            _ => Objective::LeastLostWork,
        }
    }

    /// The number of pods like the preemptor that `total_request` stands for.
    pub fn count_unplaced_pods(&self) -> i64 {
        let request = self.constraints.request;
        request.nonzero_resources().map(|r| self.total_request[r] / request[r]).min().unwrap_or(1).max(1)
    }

    /// The nodes of the partition on which the pod could run if capacity were freed.
    pub fn list_usable_nodes(&self, state: &PlanState<'_>) -> NodeSet {
        let mut nodes = self.constraints.list_schedulable_in(state, self.key.partition);
        if let Some(allowed) = &self.allowed_nodes {
            nodes.intersect_with(allowed);
        }
        nodes
    }

    /// The ceilings and the user limit that victims must make up for. A surge pod may exceed them.
    pub fn list_quota_shortages<'s>(&'s self, state: &'s PlanState<'_>) -> impl Iterator<Item = Shortage> + 's {
        let is_limited = self.surge.is_none();
        find_quota_shortages(state, self.app, self.constraints.request).filter(move |_| is_limited)
    }

    /// The scope for a pod that lacks all of `lacking`. The pod must be entitled to each of them.
    pub fn get_scope(
        &self,
        state: &PlanState<'_>,
        lacking: impl Iterator<Item = ResourceId> + Clone,
    ) -> PreemptionScope {
        let (queue, user) = (&state.usage()[self.key], state.usage().user_of(self.app));
        let fits =
            |used: i64, resource: ResourceId, limit: i64| used.saturating_add(self.total_request[resource]) <= limit;
        let get_limit = |r| {
            if self.reason == PreemptionReason::AboveIdeal {
                queue.preemption_limit(r)
            } else {
                queue.quota.guarantee[r]
            }
        };
        match self.reason {
            PreemptionReason::AboveIdeal | PreemptionReason::AboveGuarantee => PreemptionScope {
                other_queues: self.surge.is_some()
                    || lacking.clone().all(|r| fits(queue.used[r], r, get_limit(r).min(queue.get_reclaim_limit(r)))),
                own_guests: lacking.clone().all(|r| {
                    // Above the guarantee, replacing one of the queue's own pods by another is intra-queue preemption.
                    let limit = if queue.quota.settings.allows_intra_queue_preemption() {
                        get_limit(r)
                    } else {
                        queue.quota.guarantee[r]
                    };
                    queue.guests[r] > 0 && fits(queue.used[r] - queue.guests[r], r, limit)
                }),
                ..PreemptionScope::default()
            },
            PreemptionReason::IntraQueue if queue.quota.settings.allows_intra_queue_preemption() => PreemptionScope {
                other_users: lacking.clone().all(|r| fits(user.used[r], r, user.share[r])),
                own_user: true,
                ..PreemptionScope::default()
            },
            PreemptionReason::IntraQueue => PreemptionScope::default(),
            PreemptionReason::Deadlock if state.gang_of(self.pod).is_none_or(|gang| gang.stalled_order.is_none()) => {
                PreemptionScope::default()
            }
            PreemptionReason::Deadlock | PreemptionReason::InProgress => {
                PreemptionScope { other_queues: true, own_guests: true, other_users: true, own_user: true }
            }
        }
    }

    /// The scope if each requested resource alone were lacking, omitting the empty ones.
    pub fn list_scopes(&self, state: &PlanState<'_>) -> ScopesByResource {
        let scopes = self
            .constraints
            .request
            .nonzero_resources()
            .map(|resource| (resource, self.get_scope(state, [resource].into_iter())));
        scopes.filter(|(_, scope)| !scope.is_empty()).collect()
    }

    /// The part of the pod's request that it may not preempt for, and that must therefore be free already.
    pub fn get_non_preempting_request(&self, state: &PlanState<'_>) -> ResourceVector {
        let mut request = self.constraints.request.clone();
        self.list_scopes(state).into_iter().for_each(|(resource, _)| request[resource] = 0);
        request
    }

    /// Whether `leaf` and each of its ancestors below the common ancestor with the preemptor borrow `resource`.
    pub fn is_leaf_borrowing(
        &self,
        state: &PlanState<'_>,
        leaf: QueueId,
        resource: ResourceId,
        is_guest: bool,
    ) -> bool {
        // The ideal does not protect a guest, which runs on a partition that it is not eligible for.
        let is_above_ideal = self.reason == PreemptionReason::AboveIdeal && !is_guest;
        self.reason == PreemptionReason::Deadlock
            || state.tree().path_below_common_ancestor(leaf, self.key.queue).all(|queue| {
                let usage = &state.usage()[self.key.with_queue(queue)];
                if is_above_ideal {
                    usage.confirmed_usage(resource) > usage.preemption_limit(resource)
                } else {
                    usage.is_borrowing(resource)
                }
            })
    }

    /// Whether the sharing rules let the pod take `resource` from `victim`. Every search and `why` use this one rule.
    pub fn can_preempt(
        &self,
        state: &PlanState<'_>,
        scope: PreemptionScope,
        victim: PodId,
        resource: ResourceId,
    ) -> bool {
        let Some(key) = state.queue_of(victim).filter(|_| state.held_resources(victim)[resource] > 0) else {
            return false;
        };
        let is_guest = state.pod_state(victim).is_guest;
        match self.reason {
            PreemptionReason::InProgress => true,
            PreemptionReason::Deadlock => {
                let victim_order =
                    state.gang_of(victim).filter(|gang| gang.is_incomplete()).and_then(|gang| gang.stalled_order);
                !scope.is_empty() && victim_order > state.gang_of(self.pod).and_then(|gang| gang.stalled_order)
            }
            PreemptionReason::IntraQueue => {
                key == self.key && self.can_preempt_in_queue(state, scope, victim, resource)
            }
            _ if key == self.key => is_guest && scope.own_guests,
            _ => scope.other_queues && self.is_leaf_borrowing(state, key.queue, resource, is_guest),
        }
    }

    /// A requested resource that the sharing rules would let the pod take from `victim`, if it lacked only that.
    fn find_preemptible_resource(&self, state: &PlanState<'_>, victim: PodId) -> Option<ResourceId> {
        let mut scopes = self.list_scopes(state).into_iter();
        scopes.find(|&(resource, scope)| self.can_preempt(state, scope, victim, resource)).map(|(resource, _)| resource)
    }

    /// Whether `victim` may be evicted for its host port or anti-affinity alone. Only a pod within its guarantee may do
    /// that, and only to a borrower.
    pub fn can_preempt_for_conflict(&self, state: &PlanState<'_>, victim: PodId) -> bool {
        (self.reason == PreemptionReason::InProgress || (self.is_guaranteed && self.reason.is_reclaim()))
            && self.find_preemptible_resource(state, victim).is_some()
    }

    /// Whether `member` may be evicted as part of another victim's gang. A pod of the preemptor's own queue may not,
    /// unless the request could evict there anyway.
    pub fn can_evict_gang_member(&self, state: &PlanState<'_>, member: PodId) -> bool {
        state.queue_of(member).is_some_and(|key| match self.reason {
            PreemptionReason::Deadlock | PreemptionReason::InProgress => true,
            PreemptionReason::IntraQueue => {
                key.queue == self.key.queue && state.settings(key).allows_intra_queue_preemption()
            }
            _ => key.queue != self.key.queue || state.pod_state(member).is_guest,
        })
    }

    /// Another user loses a pod only while staying at or above their share, or by priority under `PriorityFirst`. The
    /// same user loses one of lower priority or, with fair ordering, one of an application that stays at least as large.
    fn can_preempt_in_queue(
        &self,
        state: &PlanState<'_>,
        scope: PreemptionScope,
        victim: PodId,
        resource: ResourceId,
    ) -> bool {
        let (usage, settings, Some(app)) = (state.usage(), state.settings(self.key), state.app_of(victim)) else {
            return false;
        };
        let mut evicted = state.resources().fill_vector(0);
        for pod in list_eviction_group(state, victim) {
            if state.traits(pod).role != Role::Worker && state.phase(pod) == PlannedPhase::Running {
                return false;
            }
            evicted += state.held_resources(pod);
        }
        let (own_priority, victim_priority) = (self.constraints.spec.priority, state.traits(victim).priority);
        if usage[app].user != usage[self.app].user {
            let user = usage.user_of(app);
            let wins_by_priority =
                settings.intra_queue_order == IntraQueueOrder::PriorityFirst && victim_priority < own_priority;
            return scope.other_users
                && (wins_by_priority || user.used[resource] - evicted[resource] >= user.share[resource]);
        }
        let stays_as_large = || {
            let total = usage.total(self.key.partition);
            let victim_after = usage[app].used.zip_with(&evicted, i64::saturating_sub);
            let own_after = usage[self.app].used.zip_with(&self.total_request, i64::saturating_add);
            victim_after.dominant_share(total) >= own_after.dominant_share(total)
        };
        let wins_by_fairness =
            || victim_priority == own_priority && settings.has_fair_ordering() && app != self.app && stays_as_large();
        scope.own_user && (victim_priority < own_priority || wins_by_fairness())
    }

    /// The numbers that justify evicting `victim`, in the first of `lacking` for which the rules allow it.
    pub fn build_cause(
        &self,
        state: &PlanState<'_>,
        victim: PodId,
        lacking: impl Iterator<Item = ResourceId> + Clone,
    ) -> EvictionCause {
        let (usage, scope) = (state.usage(), self.get_scope(state, lacking.clone()));
        let decisive = lacking.clone().find(|resource| self.can_preempt(state, scope, victim, *resource));
        let decisive = decisive.or_else(|| self.find_preemptible_resource(state, victim));
        let resource = decisive.or(lacking.chain(self.total_request.nonzero_resources()).next()).unwrap_or_default();
        let (victim_user, own_user) =
            (usage.user_of(state.app_of(victim).unwrap_or(self.app)), usage.user_of(self.app));
        let (victim_queue, own_queue) = (&usage[victim_user.key], &usage[own_user.key]);
        let [victim_used, victim_share, preemptor_used, preemptor_share] = match self.reason {
            PreemptionReason::IntraQueue => [&victim_user.used, &victim_user.share, &own_user.used, &own_user.share]
                .map(|amounts| amounts[resource]),
            _ => [
                victim_queue.used[resource],
                victim_queue.quota.guarantee[resource],
                own_queue.used[resource],
                own_queue.preemption_limit(resource),
            ],
        };
        let requested = state.resources().to_quantity(resource, self.constraints.request[resource]);
        EvictionCause { reason: self.reason, requested, victim_used, victim_share, preemptor_used, preemptor_share }
    }
}
