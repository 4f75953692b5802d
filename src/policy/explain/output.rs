//! The result of `why`. Field and variant names are the keys and values of its JSON output.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{
    api::status::{QueueStatus, Resources, ScheduleStatus},
    model::{PodLocator, Requests, Time, quantity},
    policy::resources::is_accelerator_name,
};

#[derive(Debug, Serialize)]
pub struct Explanation {
    pub namespace: String,
    pub view: View,
    pub answers: Vec<Answer>,
    /// The number of pods in the smallest groups, which get no answer.
    pub omitted: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub enum View {
    /// The planner was run on the whole cluster.
    Cluster,
    /// The controller's report on the namespace was read.
    Controller,
    /// Only the namespace's objects, and possibly a Queue's status, were readable.
    Namespace,
}

/// Answers are sorted in this order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum State {
    /// The owner's attempt to create pods was denied.
    NotCreated,
    #[default]
    Waiting,
    Starting,
    Evicted,
    Running,
    Terminating,
    Ended,
    Gone,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Answer {
    /// The pods that have the same outcome. The node, times and events are those of the first.
    pub pods: Vec<String>,
    pub state: State,
    pub reason: String,
    pub message: String,
    /// The time of the event from which `message` is taken, if it is.
    pub as_of: Option<Time>,
    pub queue: Option<String>,
    pub partition: Option<String>,
    pub node: Option<String>,
    /// `borrowed` and `evictable` are set for a running pod if they can be determined.
    pub borrowed: Option<bool>,
    pub evictable: Option<bool>,
    /// The expiry of the pod's eviction notice.
    pub notice: Option<Time>,
    pub claimant: Option<Claimant>,
    /// For a pod that Evenkeel evicted: the rule that permitted it.
    pub eviction_reason: Option<String>,
    pub obstacles: Vec<Factor>,
    pub protections: Vec<Factor>,
    #[serde(rename = "place")]
    pub position: Option<Position>,
    /// The position among the queue's running pods on the partition, from the first to be evicted.
    pub victim_order: Option<Span>,
    pub remedies: Vec<String>,
    pub shares: Vec<Share>,
    /// The schedules that determine the numbers in `shares`, now or next.
    pub schedules: Vec<String>,
    pub events: Vec<EventSummary>,
}

impl Answer {
    pub(super) fn new(state: State, reason: &str, message: impl ToString) -> Self {
        Self { state, reason: reason.to_owned(), message: message.to_string(), ..Self::default() }
    }

    /// Sets `shares` and `schedules` from the status of the pod's queue.
    pub(super) fn set_shares(&mut self, status: &QueueStatus, partition: Option<&str>, requests: &Requests) {
        self.shares = Share::list_from_status(status, partition, requests);
        let active =
            self.shares.iter().filter_map(|share| status.partitions.get(&share.partition)?.scheduled_by.as_ref());
        let upcoming = status.schedule.iter().filter(|schedule| schedule.active_index.is_none());
        self.schedules = Vec::from_iter(active.chain(upcoming).map(|ScheduleStatus { queue, active_index, next_change }| {
            match active_index {
                Some(index) => format!("schedules[{index}] of queue {queue} determines its queue's guarantee or ceiling until {next_change}."),
                None => format!("The next schedule of queue {queue} starts at {next_change}."),
            }
        }));
        self.schedules.dedup();
    }

    pub(super) fn with_remedy(self, remedy: &str) -> Self {
        Self { remedies: vec![remedy.to_owned()], ..self }
    }
}

/// The preemptor for which a pod is or was evicted.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Claimant {
    pub queue: String,
    /// `NAMESPACE/NAME`, if the caller can read that pod.
    pub pod: Option<String>,
    /// Lets the caller look up `pod`.
    #[serde(skip)]
    pub locator: Option<PodLocator>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum FactorKind {
    ApplicationLimit,
    BackOff,
    Ceiling,
    Constraint,
    Delay,
    DisablePreemption,
    DisruptionBudget,
    Fragmentation,
    Gang,
    Topology,
    Leader,
    Gate,
    Held,
    InvalidSchedule,
    LeaderLimit,
    LendingDelay,
    MinRuntime,
    NoLeaf,
    NoNodes,
    NodesDown,
    NonPreemptible,
    Notice,
    Observe,
    PastUsage,
    Pause,
    ProtectedQueue,
    Protection,
    RateLimit,
    SuspendedJob,
    Share,
    Terminating,
    Unbound,
    UserLimit,
    Victims,
    #[serde(rename = "Room")]
    FreeCapacity,
    #[serde(rename = "Costly")]
    HighCost,
    #[serde(rename = "Rival")]
    HoldToleratingPod,
    #[serde(rename = "Neighbours")]
    InterPodFilter,
    #[serde(rename = "Settling")]
    LoopPrevention,
    #[serde(rename = "Shape")]
    NoFeasibleNode,
    #[serde(rename = "Scattered")]
    NoVictimSet,
    #[serde(rename = "LostLeaf")]
    Orphaned,
    #[serde(rename = "Refusal")]
    WriteRefused,
}

/// One condition that blocks a pending pod or protects a running one.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Factor {
    pub kind: FactorKind,
    /// The queue, budget, user or node concerned.
    pub name: Option<String>,
    pub message: String,
}

impl Factor {
    pub(super) fn new(kind: FactorKind, message: impl ToString) -> Self {
        Self { kind, name: None, message: message.to_string() }
    }

    pub(super) fn with_name(kind: FactorKind, name: &str, message: impl ToString) -> Self {
        Self { name: Some(name.to_owned()), ..Self::new(kind, message) }
    }
}

/// The position in the scheduling order, among the pods that stay pending.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Position {
    pub queue: Span,
    pub partition: Span,
}

impl Position {
    pub(super) fn merge(self, other: Self) -> Self {
        Self { queue: self.queue.merge(other.queue), partition: self.partition.merge(other.partition) }
    }
}

/// The one-based positions of a group's first and last pod in a list of length `of`.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Span {
    pub first: usize,
    pub last: usize,
    pub of: usize,
}

impl Span {
    pub(super) fn from_rank(rank: usize, of: usize) -> Self {
        Self { first: rank, last: rank, of }
    }

    /// The smallest span that contains both.
    pub(super) fn merge(self, other: Self) -> Self {
        Self { first: self.first.min(other.first), last: self.last.max(other.last), of: self.of }
    }

    /// `None` if `predicate` is true for no item.
    pub(super) fn find<T>(items: impl Iterator<Item = T>, predicate: impl Fn(T) -> bool) -> Option<Self> {
        let (mut found, mut count) = (None, 0);
        for item in items {
            count += 1;
            if predicate(item) {
                found = Some((found.map_or(count, |(first, _)| first), count));
            }
        }
        found.map(|(first, last)| Self { first, last, of: count })
    }
}

impl fmt::Display for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { first, last, of } = self;
        if first == last { write!(f, "{first} of {of}") } else { write!(f, "{first} to {last} of {of}") }
    }
}

/// The usage and quota of a pod's queue in one resource that the pod requests.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Share {
    pub partition: String,
    pub resource: String,
    pub request: String,
    pub used: String,
    pub guarantee: String,
    pub ceiling: Option<String>,
    pub waiting: String,
}

impl Share {
    /// The shares on `partition` or, if that is unknown, on each partition where the queue has a guarantee or pods.
    fn list_from_status(status: &QueueStatus, partition: Option<&str>, requests: &Requests) -> Vec<Self> {
        let mut shares = Vec::new();
        for (name, entry) in &status.partitions {
            let is_active = [&entry.guarantee, &entry.used, &entry.waiting].iter().any(|amounts| !amounts.is_empty());
            if !partition.map_or(is_active, |partition| partition == name) {
                continue;
            }
            for (resource, request) in
                requests.iter().filter(|(name, _)| name.as_ref() != "pods" || requests.iter().count() == 1)
            {
                let get_amount = |amounts: &Resources| amounts.get(&**resource).map_or("0", String::as_str).to_owned();
                shares.push(Self {
                    partition: name.clone(),
                    resource: resource.to_string(),
                    request: quantity::format_amount(resource, request),
                    used: get_amount(&entry.used),
                    guarantee: get_amount(&entry.guarantee),
                    ceiling: entry.ceiling.get(&**resource).cloned(),
                    waiting: get_amount(&entry.waiting),
                });
            }
        }
        shares.sort_by_key(|share| (share.partition.clone(), !is_accelerator_name(&share.resource)));
        shares
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct EventSummary {
    pub at: Time,
    pub reason: String,
    pub message: String,
}
