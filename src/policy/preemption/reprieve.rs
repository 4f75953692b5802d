//! Reprieves the victims of earlier preemptions that a later preemption has made unnecessary.

use std::cmp::Reverse;

use rustc_hash::FxHashSet;

use super::ordering::{Objective, VictimOrder};
use crate::{
    model::{NodeId, PodId},
    policy::{
        cache::PlannedPhase,
        fit::{ShortageScope, can_attach_volumes, can_restore_devices, find_quota_shortages, get_restored_request},
        pending::PendingPods,
        state::PlanState,
    },
};

/// Restores each victim on `changed_nodes` that fits on its node again, the most expensive first.
///
/// `quota_blocked` collects the victims that a ceiling has kept evicted, since a change on any node can free them. No pod
/// is removed from it, so it stays valid after a rollback. Returns the number of gang members that were examined.
pub fn reprieve_victims(
    state: &mut PlanState<'_>,
    pending: &PendingPods<'_>,
    changed_nodes: &[NodeId],
    quota_blocked: &mut FxHashSet<PodId>,
) -> usize {
    let on_changed_nodes = changed_nodes.iter().flat_map(|node| state.list_pods_on(*node));
    let mut victims: Vec<PodId> = on_changed_nodes.chain(quota_blocked.iter().copied()).collect();
    victims.retain(|pod| state.phase(*pod) == PlannedPhase::Evicted);
    victims.sort_by_cached_key(|pod| (Reverse(VictimOrder::new(state, *pod, Objective::LeastLostWork)), *pod));
    victims.dedup();
    // A reprieve only uses capacity, so a gang that cannot be restored once cannot be later.
    let (mut tried_gangs, mut member_count) = (FxHashSet::default(), 0);
    for pod in victims {
        let whole_gang = state.gang_of(pod).filter(|gang| gang.is_evicted_whole());
        if whole_gang.is_some() && !tried_gangs.insert(state.gang_key_of(pod)) {
            continue;
        }
        let mut group = whole_gang.map_or_else(|| vec![pod], |gang| gang.members.clone());
        member_count += whole_gang.map_or(0, |gang| gang.members.len());
        group.retain(|member| state.phase(*member) == PlannedPhase::Evicted);
        let savepoint = state.savepoint();
        for member in group {
            if let Err(obstacle) = check_reprieve(state, pending, member) {
                if obstacle == Obstacle::Quota {
                    quota_blocked.insert(member);
                }
                state.rollback_to(savepoint);
                break;
            }
            state.set_phase(member, PlannedPhase::Running);
        }
    }
    member_count
}

#[derive(PartialEq)]
enum Obstacle {
    Node,
    Quota,
}

fn check_reprieve(state: &PlanState<'_>, pending: &PendingPods<'_>, pod: PodId) -> Result<(), Obstacle> {
    let (node, request) = (state.node_of(pod), &get_restored_request(state, pod));
    let (Some(app), Some(key)) = (state.app_of(pod), state.queue_of(pod)) else { return Err(Obstacle::Node) };
    // Only the nominees that count against a pod assumed on the node can prevent a reprieve.
    let nominees = state.list_nominees(node, i32::MAX, None);
    if state.victim_record(pod).is_some_and(|record| record.must_evict)
        || !state.get_capacity_without(node, &nominees).free.can_fit(request)
        || !can_restore_devices(state, pod)
    {
        return Err(Obstacle::Node);
    }
    // A limit that the victim already exceeded is no reason to evict it, unless a start depends on the eviction.
    let has_starts = |scope| {
        let queue = if let ShortageScope::Queue(queue) = scope { queue } else { key.queue };
        state.usage()[key.with_queue(queue)].start_count > 0
    };
    if find_quota_shortages(state, app, request).any(|shortage| has_starts(shortage.scope)) {
        return Err(Obstacle::Quota);
    }
    let conflicts = |other: PodId| {
        state.phase(other) == PlannedPhase::Assumed
            && pending
                .get(other)
                .is_some_and(|entry| entry.constraints.conflicts_with(state, state.node_of(other), pod))
    };
    let has_conflict = state.list_pods_on(node).chain(state.topology().list_anti_affine_pods(pod)).any(conflicts);
    if has_conflict || !can_attach_volumes(state, &state.pod(pod).spec, node, &nominees) {
        Err(Obstacle::Node)
    } else {
        Ok(())
    }
}
