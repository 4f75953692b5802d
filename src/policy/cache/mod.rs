//! The state before any decision: where pods run, the capacity that they leave, and what each queue uses.
//!
//! A [`Cache`] that is kept across cycles reads only the pods that changed. It stores no decision, and gives the same
//! [`Snapshot`] as a new cache.

mod applications;
mod charges;
mod eviction_policy;
mod eviction_traits;
mod gang;
mod job_gangs;
mod membership;
mod past_usage;
mod pod_index;
mod pod_state;
mod snapshot;
mod tainted_nodes;
mod usage;

pub use applications::{ApplicationLimit, ApplicationLimits};
pub use eviction_policy::EvictionPolicy;
pub use eviction_traits::{EvictionTraits, HighCostCause, MAX_GRACE_PERIOD, SelectorKey, find_high_cost_cause};
pub use gang::{EvictionUnit, Gang, UNKNOWN_TOPOLOGY_TIMEOUT};
pub use job_gangs::{apply_job_status, find_only_job};
pub use membership::{PodAccounting, find_leader};
pub use past_usage::get_queue_entry_name;
pub use pod_index::{AntiAffinityLabels, AppKey, ClassId, GangKey, Label, PodIndex, find_required_label};
pub use pod_state::{PlannedPhase, PodState};
pub use snapshot::{Cache, STUCK_TERMINATING_AFTER, Snapshot, get_awaitable_time, get_stuck_time, is_stuck};
pub use usage::{AppId, DominantShares, PodCharge, QueueUsage, UsageTable, UserId, UserUsage};
