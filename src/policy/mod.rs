//! Every decision: `build_plan(&Cluster, now) -> Plan`. Pure, synchronous and deterministic.
//!
//! A layer imports only the layers above it in this table. `tests/architecture.rs` enforces that.
//!
//! | Layer | Responsibility |
//! | --- | --- |
//! | `resources` | Resource vectors, ratios and water-filling |
//! | `decisions` | Starts, evictions and pending reasons as data, and their messages |
//! | `devices` | DRA: the devices by node and class, and what each pod holds or needs |
//! | `quota` | The queue tree, partitions, effective settings, guarantees and ceilings |
//! | `cache` | The pod index and queue usage: the only state that survives a cycle |
//! | `metering` | The usage of a past period, for the records and for `usageHalfLife` |
//! | `fair_share` | The ideal allocation of each queue and user |
//! | `state` | `PlanState`: the cluster as the plan would leave it, with savepoints and rollback |
//! | `fit` | The filters that decide whether a pod fits on a node, and the search for free capacity |
//! | `pending` | Pending pods, their limits and the scheduling queue |
//! | `preemption` | Who may evict whom, and the choice of victims |
//! | `scheduler` | One scheduling cycle: recorded holds, pods, gangs, guests and reservations |
//! | `actions` | The steps that are safe to take now: notices, holds, evictions and ungates |
//! | `planner` | The entry points, which run the layers above in order |
//! | `report` | Status, conditions and views of a plan |
//! | `explain` | `evenkeel why` and `evenkeel list` |
//!
//! `admission`, which reviews submissions for the webhook, imports only `resources`, `decisions`, `quota` and `cache`.

mod actions;
mod admission;
mod cache;
mod decisions;
mod devices;
pub mod explain;
mod fair_share;
mod fit;
mod metering;
mod pending;
mod planner;
mod preemption;
mod quota;
mod report;
mod resources;
mod scheduler;
mod state;

pub use actions::{Plan, QueueSummary};
pub use admission::{
    AdmissionDecision, AdmissionSnapshot, AssumedResizes, Denial, Resize, SpareCapacity, Submission, Submitter,
    UngatedAdmissions, fails_on_eviction, is_job_controlled_elsewhere,
};
pub use cache::{Cache, HighCostCause, Snapshot, find_high_cost_cause};
pub use decisions::{
    Eviction, EvictionCause, EvictionCode, EvictionSet, HoldFailure, Limit, PendingCode, PendingEntry, PendingReason,
    Placeholder, PreemptionBlocker, PreemptionReason, Start, Ungate,
};
pub use planner::build_plan;
pub use quota::{FeasibleNodes, MAX_DEPTH, MAX_QUEUES};
pub use report::{
    ApplicationUsage, ClusterReport, Condition, ConditionReason, NodeUsage, Occupancy, PartitionView, PlanReport,
    PodEntry, PodName, QueueEntry, QueueTreeView, QueueView, StartProgress, StartProgressIndex, UserView,
};
pub use resources::{NamedQuantity, is_accelerator_name};
