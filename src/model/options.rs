//! Settings outside the Queues: the controller's flags, the limits of the victim search, and the pause.

/// What `evenkeel pause` has stopped.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Pause {
    #[default]
    Off,
    Evictions,
    All,
}

impl Pause {
    /// The ConfigMap that stores the pause. The chart does not render it, so GitOps tools do not revert it.
    pub const CONFIG_MAP: &str = "evenkeel-pause";
    pub const KEY: &str = "pause";
}

/// Bounds on the victim search. They affect how cheap the victims are and when they are found, never whether a victim is permitted.
#[derive(Clone, Copy, Debug)]
pub struct SearchLimits {
    /// The number of pods that a cycle examines in exact searches before it switches to approximate ones. The default
    /// covers a few preemptions on the largest cluster and hundreds on a small one.
    pub exact_budget: usize,
    /// The number of pods that a cycle examines in all searches, for each pod of the cluster, before it defers the searches
    /// of the queues that have used more than their share.
    pub work_per_pod: usize,
    /// The lower bound of that total.
    pub min_work: usize,
    /// The number of pods that one search examines on its nodes before it tries only a sample of the other nodes. It
    /// applies once `exact_budget` is spent.
    pub work_per_search: usize,
    /// The number of nodes that an approximate search examines from the first feasible one.
    pub nodes_to_compare: usize,
    /// The number of pods that a cycle examines before approximate searches take the first feasible node.
    pub comparison_budget: usize,
    /// The number of failed nodes after which an approximate search pre-filters nodes by freeable capacity, and the
    /// number of failures at a ceiling that end it.
    pub max_failed_nodes: usize,
    /// An approximate search tries every node if at most this many remain.
    pub small_node_count: usize,
    /// The number of candidates under an exceeded ceiling that an approximate search considers.
    pub max_quota_candidates: usize,
    /// A candidate list is compacted once a scan has skipped more entries than this.
    pub max_skipped_candidates: usize,
    /// The number of approximate searches that share one ranking of the borrowing queues.
    pub requests_per_ranking: usize,
    /// The number of infeasible node sets that are cached for one kind of request.
    pub max_infeasible_entries: usize,
}

impl Default for SearchLimits {
    fn default() -> Self {
        Self {
            exact_budget: 250_000,
            work_per_pod: 16,
            min_work: 400_000,
            work_per_search: 20_000,
            nodes_to_compare: 4,
            comparison_budget: 500_000,
            max_failed_nodes: 4,
            small_node_count: 32,
            max_quota_candidates: 256,
            max_skipped_candidates: 64,
            requests_per_ranking: 16,
            max_infeasible_entries: 16,
        }
    }
}

#[derive(Clone, Debug)]
pub struct Options {
    pub max_evictions_per_minute: usize,
    pub max_placeholders: usize,
    pub search_limits: SearchLimits,
    /// The schedulers, besides the default one, whose pods are managed.
    pub schedulers: Vec<String>,
    /// Evenkeel's own namespace, whose pods it never manages.
    pub namespace: String,
    /// Added to the planner's clock to evaluate `schedules`, for `--at` and simulations. Set it before a cache is built.
    pub schedule_offset_millis: i64,
}

impl Options {
    /// Whether the pods of `scheduler` are gated and queued. `None` is the default scheduler.
    pub fn manages_scheduler(&self, scheduler: Option<&str>) -> bool {
        scheduler.is_none_or(|name| self.schedulers.iter().any(|known| known == name))
    }

    pub fn describe_stopped_controller(&self) -> String {
        format!(
            "No controller is running in namespace {}, so no gated pod starts and no pod is evicted. If Evenkeel is \
             installed in another namespace, pass --evenkeel-namespace.",
            self.namespace
        )
    }
}

impl Default for Options {
    fn default() -> Self {
        Self {
            max_evictions_per_minute: 1000,
            max_placeholders: 100,
            search_limits: SearchLimits::default(),
            schedulers: Vec::new(),
            namespace: "evenkeel-system".to_owned(),
            schedule_offset_millis: 0,
        }
    }
}
