//! When a pending pod or gang has been bypassed for long enough to get a reservation.

use std::{cmp::Reverse, time::Duration};

use crate::{
    model::{Name, NodeId, PodId, Time},
    policy::{cache::PlannedPhase, pending::PendingPod, resources::ResourceVector, state::PlanState},
};

/// How long a pod is pending before a node is reserved for it.
const RESERVATION_DELAY: Duration = Duration::from_secs(20);
pub const RESERVATION_DURATION: Duration = Duration::from_mins(10);
/// A pod that started within this time of another's creation may have been scheduled before that one existed.
const START_TIME_TOLERANCE: Duration = Duration::from_secs(5);
/// The number of the latest starts that are checked for having bypassed a pending pod.
const MAX_RECENT_STARTS: usize = 256;

/// The key of the back-off after an expired reservation, which must not delay the owner's preemptions.
pub fn get_backoff_key(state: &PlanState<'_>, id: PodId) -> Name {
    let pod = state.pod(id);
    let gang = pod.identity.gang.as_ref().filter(|_| state.gang_of(id).is_some());
    format!("reservation/{}", gang.map_or(&**pod.owner_key(), |gang| gang.name.as_str())).into()
}

/// A reservation's nomination could keep an assumed pod off its node.
pub fn has_assumed_pod(state: &PlanState<'_>, node: NodeId) -> bool {
    state.list_assumed_on(node).next().is_some()
}

/// Whether both the reservation delay and any back-off of the pod's owner have ended.
pub fn is_reservation_due(state: &PlanState<'_>, pod: PodId, new_backoffs: &[Name]) -> bool {
    let key = get_backoff_key(state, pod);
    if new_backoffs.contains(&key) {
        return false;
    }
    let backoff_expiry = state.cluster().controller_state.get_backoff_expiry(&key, state.now());
    let due_at = backoff_expiry.unwrap_or(state.pod(pod).created_at + RESERVATION_DELAY);
    state.requeue_at(due_at);
    due_at <= state.now()
}

/// The latest managed pods that have started and still run.
pub struct RecentStarts(Vec<PodId>);

impl RecentStarts {
    /// Omits the starts that cannot have bypassed a pod created at `oldest_creation` or later.
    pub fn new(state: &PlanState<'_>, oldest_creation: Time) -> Self {
        let is_relevant = |&(id, started_at): &(PodId, Time)| {
            started_at > oldest_creation + START_TIME_TOLERANCE
                && state.phase(id) == PlannedPhase::Running
                && state.app_of(id).is_some()
        };
        let mut pods: Vec<PodId> =
            state.pod_index().list_recent_starts().filter(is_relevant).map(|(id, _)| id).collect();
        if pods.len() > MAX_RECENT_STARTS {
            pods.select_nth_unstable_by_key(MAX_RECENT_STARTS, |id| {
                Reverse((state.pod(*id).started_at, state.pod(*id).creation_order()))
            });
            pods.truncate(MAX_RECENT_STARTS);
        }
        Self(pods)
    }

    /// Whether a pod whose request `is_smaller` has started on a node that `pod` could use, since `pod` was created.
    pub fn has_bypassed(
        &self,
        state: &PlanState<'_>,
        pod: &PendingPod<'_>,
        is_smaller: impl Fn(&ResourceVector) -> bool,
    ) -> bool {
        let created_at = state.pod(pod.id).created_at;
        self.0.iter().any(|&other| {
            let node = state.node_of(other);
            state.pod(other).started_at > created_at + START_TIME_TOLERANCE
                && pod.constraints.feasible.schedulable.contains(node)
                && state.partitions().partition_of(node) == pod.key.partition
                && !state.is_same_gang(pod.id, other)
                && is_smaller(state.request(other))
        })
    }
}
