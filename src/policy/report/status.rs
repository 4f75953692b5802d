//! The status of Queues and Partitions.

use std::{cmp::Reverse, collections::BTreeMap};

use serde_json::{Value, json};

use super::conditions::{Condition, ConditionReason};
use crate::{
    api::status::{
        EffectiveSetting, PartitionStatus, QueuePartitionStatus, QueueStatus, Resources, ScheduleStatus, Summary,
        UserStatus,
    },
    model::{Cluster, Name, quantity},
    policy::{
        actions::QueueSummary,
        cache::UserUsage,
        quota::{QueueId, QueueKey},
        resources::{ResourceId, ResourceVector, UNLIMITED, is_primary_resource},
    },
    text::truncate_chars,
};

const MAX_LISTED_USERS: usize = 10;
/// In characters. User names and settings come from users, and a status must stay small.
const MAX_VALUE_LENGTH: usize = 200;

impl QueueSummary {
    /// The root and the Queues in depth-first order, followed by the detached ones.
    pub fn list_queue_names(&self) -> Vec<Name> {
        self.config().tree.list_names()
    }

    /// `queue`, then each of its ancestors. Empty if the queue is not in the tree.
    pub fn list_ancestors<'s>(&'s self, queue: &str) -> impl Iterator<Item = &'s Name> + use<'s> {
        let tree = &self.config().tree;
        tree.find(queue).into_iter().flat_map(|queue| tree.path(queue)).map(|queue| tree.name(queue))
    }

    /// Includes the queue's descendants.
    pub fn count_pending_pods(&self, queue: &str) -> i64 {
        let counters = self.config().tree.find(queue).and_then(|queue| self.counters().get(&queue));
        counters.map_or(0, |counters| counters.pending_pods)
    }

    /// Each leaf that has starved pods, with their number.
    pub fn list_starved_queues(&self) -> impl Iterator<Item = (&Name, i64)> {
        let all =
            self.counters().iter().map(|(queue, counters)| (self.config().tree.name(*queue), counters.starved_pods));
        all.filter(|(_, pod_count)| *pod_count > 0)
    }

    /// Each leaf that a PodDisruptionBudget keeps from preempting, with the first such budget.
    pub fn list_blocking_budgets(&self) -> impl Iterator<Item = (&Name, &Name)> {
        self.counters()
            .iter()
            .filter_map(|(queue, counters)| Some((self.config().tree.name(*queue), counters.blocking_budgets.first()?)))
    }

    /// Returns the conditions separately, because their timestamps depend on the stored status.
    pub fn build_queue_status(
        &self,
        cluster: &Cluster,
        name: &str,
        with_settings: bool,
    ) -> (QueueStatus, Vec<Condition>) {
        let conditions = self.list_queue_conditions(cluster, name);
        let warning = conditions.iter().find(|condition| condition.is_warning());
        let status = warning.map_or(ConditionReason::Active, |condition| condition.reason).as_str().to_owned();
        let config = self.config();
        let Some(queue) = config.tree.find(name) else {
            return (
                QueueStatus { summary: Summary { status, ..Summary::default() }, ..QueueStatus::default() },
                conditions,
            );
        };
        let used = config.resources.sum_vectors(self.list_keys(queue).map(|key| self.get_used(key)));
        let guarantee =
            config.resources.sum_vectors(self.list_keys(queue).map(|key| &self.usage()[key].quota.guarantee));
        let summary = Summary {
            parent: config.tree[queue].parent.map_or_default(|parent| config.tree.name(parent).to_string()),
            guarantee: self.format_primary_resources(&guarantee),
            used: self.format_primary_resources(&used),
            running_pods: used[ResourceId::PODS] / 1000,
            waiting_pods: self.count_pending_pods(name),
            status,
        };
        let build_entry = |key: QueueKey| {
            (config.partitions[key.partition].name.to_string(), self.build_partition_entry(key, with_settings))
        };
        (
            QueueStatus {
                conditions: Vec::new(),
                summary,
                partitions: self.list_keys(queue).map(build_entry).collect(),
                schedule: self.build_schedule_status(queue),
            },
            conditions,
        )
    }

    /// `None` if no entry of the queue's `schedules` applies now or later.
    pub(super) fn build_schedule_status(&self, queue: QueueId) -> Option<ScheduleStatus> {
        let queue = &self.config().tree[queue];
        Some(ScheduleStatus {
            next_change: queue.schedule.next_change?.to_string(),
            queue: queue.name.to_string(),
            active_index: queue.schedule.active_index.map(|index| index as i64),
        })
    }

    /// Leaves `conditions` empty, like [`Self::build_queue_status`].
    pub fn build_partition_status(&self, name: &str) -> PartitionStatus {
        self.config().partitions.find(name).map_or_default(|partition| PartitionStatus {
            conditions: Vec::new(),
            nodes: self.config().partitions[partition].node_count as i64,
            total: self.format_nonzero(self.usage().total(partition)),
            used: self.format_nonzero(self.get_used(QueueKey { partition, queue: QueueId::ROOT })),
        })
    }

    /// The users of a leaf who have a running or pending pod, with their usage and share, the largest first.
    pub(super) fn list_active_users(&self, key: QueueKey) -> Vec<(&UserUsage, &ResourceVector, ResourceVector)> {
        let (usage, total) = (self.usage(), self.usage().total(key.partition));
        let mut users =
            Vec::from_iter(self.list_users(key).into_iter().map(|user| (&usage[user.id], user.used, user.share)));
        users.sort_by_cached_key(|(user, used, _)| (Reverse(used.dominant_share(total)), user.name.as_str()));
        users
    }

    fn format_amounts(&self, amounts: &ResourceVector, is_shown: impl Fn(ResourceId) -> bool) -> Vec<(String, String)> {
        let resources = &self.config().resources;
        let format = |id| (resources.name(id).to_string(), quantity::format_amount(resources.name(id), amounts[id]));
        resources.ids().filter(|id| is_shown(*id)).map(format).collect()
    }

    fn format_nonzero(&self, amounts: &ResourceVector) -> Resources {
        self.format_amounts(amounts, |id| amounts[id] > 0).into_iter().collect()
    }

    /// Such as `cpu=4,memory=8Gi,gpu=1`, for a column of `kubectl get`.
    fn format_primary_resources(&self, amounts: &ResourceVector) -> String {
        let shown = self
            .format_amounts(amounts, |id| amounts[id] > 0 && is_primary_resource(id, self.config().resources.name(id)));
        let parts = Vec::from_iter(
            shown.iter().map(|(name, amount)| format!("{}={amount}", name.rsplit('/').next().unwrap_or(name))),
        );
        if parts.is_empty() { "0".to_owned() } else { parts.join(",") }
    }

    fn build_partition_entry(&self, key: QueueKey, with_settings: bool) -> QueuePartitionStatus {
        let (usage, ceiling) = (&self.usage()[key], &self.usage()[key].quota.effective_ceiling);
        let users =
            self.list_active_users(key).into_iter().take(MAX_LISTED_USERS).map(|(user, used, share)| UserStatus {
                name: truncate_chars(&user.name, MAX_VALUE_LENGTH),
                used: self.format_nonzero(used),
                share: self.format_nonzero(&share),
                past_usage: Resources::new(),
            });
        QueuePartitionStatus {
            guarantee: self.format_nonzero(&usage.quota.guarantee),
            ceiling: self.format_amounts(ceiling, |id| ceiling[id] != UNLIMITED).into_iter().collect(),
            ideal: self.format_nonzero(&usage.ideal),
            used: self.format_nonzero(self.get_used(key)),
            waiting: self.format_nonzero(&usage.pending),
            scheduled_by: usage.quota.scheduled_by.and_then(|queue| self.build_schedule_status(queue)),
            settings: if with_settings { self.describe_settings(key) } else { BTreeMap::new() },
            users: users.collect(),
            // The controller adds it at a limited rate.
            past_usage: Resources::new(),
        }
    }

    /// Each effective setting, with the queue and partition entry from which it is inherited.
    fn describe_settings(&self, key: QueueKey) -> BTreeMap<String, EffectiveSetting> {
        let (tree, partition) = (&self.config().tree, &self.config().partitions[key.partition].name);
        let sources = Vec::from_iter(tree.path(key.queue).map(|queue| &tree[queue]).flat_map(|queue| {
            let on_partition = queue
                .spec
                .get_partition_entry(partition)
                .map(|entry| (format!("{}/{partition}", queue.name), json!(entry.settings)));
            on_partition.into_iter().chain([(queue.name.to_string(), json!(queue.spec.settings))])
        }));
        let Value::Object(effective) = json!(self.usage()[key].quota.settings) else { return BTreeMap::new() };
        let describe = |(name, value): (String, Value)| {
            let source = sources.iter().find(|(_, settings)| settings.get(&name).is_some());
            let from = source.map_or("(default)", |(from, _)| from).to_owned();
            let value = value
                .as_str()
                .map_or_else(|| value.to_string(), str::to_owned)
                .chars()
                .take(MAX_VALUE_LENGTH)
                .collect();
            (name, EffectiveSetting { value, from })
        };
        effective.into_iter().filter(|(_, value)| !value.is_null()).map(describe).collect()
    }
}
