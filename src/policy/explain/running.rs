//! Whether a running pod uses borrowed capacity, whether it can be evicted, and what protects it.

use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::json;

use super::output::{Answer, Claimant, Factor, FactorKind, State};
use crate::{
    api::{Mode, status::QueuePartitionStatus},
    model::{DisruptionBudget, Name, Pause, Pod, PodId, PodLocator, Role, Time, quantity},
    policy::{
        cache::{EvictionPolicy, EvictionTraits, EvictionUnit, HighCostCause, find_high_cost_cause},
        decisions::Loss,
        preemption::{Protection, list_protections},
        quota::{EffectiveSettings, QueueId},
        resources::{NamedQuantity, ResourceId, is_accelerator_name},
        state::{DisruptionBudgets, PlanState},
    },
    text::join_truncated,
};

const MAX_LISTED_BUDGETS: usize = 5;
pub const TO_BE_EVICTED: &str = "ToBeEvicted";

/// The facts that decide whether a pod can be evicted, read from the planner's state or, less precisely, from status.
#[derive(Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Preemptibility {
    queue: Name,
    partition: Name,
    /// The queue's usage and guarantee in each resource that the pod requests.
    usage: Vec<(NamedQuantity, i64)>,
    /// Whether `queue` is a parent, whose guarantee covers only the pods of its leaves.
    is_in_no_leaf: bool,
    /// The nearest ancestor that is within its own guarantee. Only queues under it can reclaim the capacity.
    lender: Option<Name>,
    is_guest: bool,
    policy: EvictionPolicy,
    allows_intra_queue_preemption: bool,
    is_in_incomplete_gang: bool,
    /// The number of members that are evicted together with the pod, if that is known.
    gang_core_size: Option<usize>,
    /// The pod's request of its dominant resource, in which lost work is given.
    dominant_request: Option<NamedQuantity>,
    is_paused: bool,
}

/// An eviction that is planned, or that only `mode: Observe` prevents.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PlannedEviction {
    pub is_observed: bool,
    pub message: String,
    pub claimant: Claimant,
    pub locator: PodLocator,
}

impl PlannedEviction {
    pub fn add_to_answer(&self, answer: &mut Answer) {
        answer.claimant = Some(Claimant { locator: Some(self.locator.clone()), ..self.claimant.clone() });
        if self.is_observed {
            answer.message = format!(
                "{} Only mode Observe prevents its eviction. In mode Enforce: {}",
                answer.message, self.message
            );
        } else {
            (answer.reason, answer.evictable) = (TO_BE_EVICTED.to_owned(), Some(true));
            answer.message.clone_from(&self.message);
        }
    }
}

impl Preemptibility {
    pub fn from_state(state: &PlanState<'_>, id: PodId) -> Option<Self> {
        let (key, request) = (state.queue_of(id)?, state.request(id));
        let leaf = &state.usage()[key];
        let find_lender =
            |r| state.tree().path(key.queue).find(|queue| !state.usage()[key.with_queue(*queue)].is_borrowing(r));
        let lender = request.nonzero_resources().filter(|r| leaf.is_borrowing(*r)).map(find_lender).min().flatten();
        let queue = &state.usage()[key.with_queue(state.tree().get_explicit_queue(key.queue))];
        let shown = request.nonzero_resources().filter(|r| *r != ResourceId::PODS || queue.is_borrowing(*r));
        Some(Self {
            queue: state.queue_name(key.queue),
            partition: state.partition_name(key.partition),
            usage: shown
                .map(|r| (state.resources().to_quantity(r, queue.confirmed_usage(r)), queue.quota.guarantee[r]))
                .collect(),
            is_in_no_leaf: state.tree()[key.queue].is_implicit,
            lender: lender.filter(|queue| *queue != QueueId::ROOT).map(|queue| state.queue_name(queue)),
            is_guest: state.pod_state(id).is_guest,
            policy: state.get_eviction_policy(id),
            allows_intra_queue_preemption: state.settings(key).allows_intra_queue_preemption(),
            is_in_incomplete_gang: state.gang_of(id).is_some_and(|gang| gang.is_incomplete() && !gang.is_size_inferred),
            gang_core_size: (state.gang_of(id).filter(|gang| gang.eviction_unit != EvictionUnit::Pod))
                .map(|gang| gang.min_members),
            dominant_request: Some(state.describe_loss(id).requested),
            is_paused: state.cluster().pause != Pause::Off,
        })
    }

    pub fn from_status(queue: &str, partition: &str, entry: &QueuePartitionStatus, is_paused: bool, pod: &Pod) -> Self {
        fn parse_setting<T: DeserializeOwned>(entry: &QueuePartitionStatus, name: &str) -> Option<T> {
            let text = &entry.settings.get(name)?.value;
            serde_json::from_str(text).or_else(|_| serde_json::from_value(json!(text))).ok()
        }
        let settings = EffectiveSettings {
            mode: parse_setting(entry, "mode").unwrap_or(Mode::Enforce),
            disable_preemption: parse_setting(entry, "disablePreemption").unwrap_or_default(),
            intra_queue_preemption: parse_setting(entry, "intraQueuePreemption").unwrap_or_default(),
            min_runtime: parse_setting(entry, "minRuntime").unwrap_or_default(),
            eviction_notice: parse_setting(entry, "evictionNotice").unwrap_or_default(),
            ..EffectiveSettings::default()
        };
        let usage = pod.spec.requests.iter().map(|(resource, _)| {
            let [amount, guarantee] = [&entry.used, &entry.guarantee].map(|amounts| {
                let parsed = amounts.get(&**resource).and_then(|text| quantity::parse(text).ok());
                quantity::to_amount(resource, parsed.unwrap_or(0))
            });
            (NamedQuantity { resource: resource.clone(), amount }, guarantee)
        });
        Self {
            queue: queue.into(),
            partition: partition.into(),
            gang_core_size: Some(pod.identity.get_declared_gang_size() as usize).filter(|size| *size > 1),
            usage: usage.filter(|(used, guarantee)| &*used.resource != "pods" || used.amount > *guarantee).collect(),
            policy: EvictionPolicy::from_settings(&settings),
            allows_intra_queue_preemption: settings.allows_intra_queue_preemption(),
            is_paused,
            ..Self::default()
        }
    }

    pub fn explain(&self, pod: &Pod, budgets: &DisruptionBudgets<'_>, now: Time) -> Answer {
        let Self { queue, partition, .. } = self;
        let mut usage = Vec::from_iter(&self.usage);
        usage.sort_by_key(|(used, _)| !is_accelerator_name(&used.resource));
        let excess = usage.iter().copied().find(|(used, guarantee)| used.amount > *guarantee);
        let is_borrowed = self.is_guest || self.is_in_no_leaf || excess.is_some();
        let is_intra_queue_candidate = self.allows_intra_queue_preemption && pod.identity.role == Role::Worker;
        let traits = EvictionTraits::new(pod);
        let mut protections = Vec::from_iter(
            list_protections(&traits, self.policy, || budgets.find_blocking(&traits, || pod), now)
                .map(|protection| self.describe_protection(&protection, pod, budgets)),
        );
        if self.is_paused {
            protections.push(Factor::new(FactorKind::Pause, "Evictions are paused until `evenkeel resume`."));
        }
        let is_evictable =
            protections.is_empty() && (is_borrowed || is_intra_queue_candidate || self.is_in_incomplete_gang);

        let mut sentences = Vec::new();
        if self.is_guest {
            sentences.push(format!("It is a guest on partition {partition}, for which it is not eligible."));
        }
        let first = usage.first().copied();
        let accelerator = first.filter(|(used, _)| is_accelerator_name(&used.resource));
        let mut shown = Vec::from_iter(
            accelerator
                .into_iter()
                .chain(excess.or(first))
                .map(|(used, guarantee)| format!("{used}, with a guarantee of {}", used.format_amount(*guarantee))),
        );
        shown.dedup();
        if !shown.is_empty() {
            sentences.push(format!("On partition {partition}, queue {queue} uses {}.", shown.join(", and ")));
        }
        if self.is_in_no_leaf {
            sentences.push("That guarantee covers only the leaves under it, and this pod is in none.".to_owned());
        }
        sentences.push(match (is_borrowed, protections.is_empty(), &self.lender) {
            (false, ..) => "While its queue stays within its guarantee, no other queue can evict it.".to_owned(),
            (true, false, _) => "It uses borrowed capacity, but is protected from eviction.".to_owned(),
            (true, true, None) => {
                "It uses borrowed capacity, and may be evicted when another queue reclaims it.".to_owned()
            }
            (true, true, Some(lender)) => {
                format!("It uses borrowed capacity, and may be evicted, but only for a queue under {lender}.")
            }
        });
        if is_evictable {
            let loss = self.dominant_request.clone().map(|requested| Loss::new(requested, pod, now));
            sentences.extend(loss.map(|loss| format!("An eviction now would lose {loss}.")));
            if is_intra_queue_candidate {
                sentences.push("With intraQueuePreemption, it may be evicted for a pod of its own queue.".to_owned());
            }
            if self.is_in_incomplete_gang {
                sentences
                    .push("Its gang is partly running, and may be evicted for an older gang that is too.".to_owned());
            }
            protections.extend(self.list_soft_protections(pod, now));
        }
        let remedy = excess.filter(|_| !self.is_guest && !self.is_in_no_leaf).map(|(used, _)| {
            format!("Nothing would be borrowed if queue {queue} were guaranteed {used}, or shrank to its guarantee.")
        });
        let reason = match (self.is_guest, is_borrowed) {
            (true, _) => "Guest",
            (_, true) => "Borrowed",
            _ => "Guaranteed",
        };
        Answer {
            partition: Some(partition.to_string()),
            node: pod.node.as_ref().map(|node| node.to_string()),
            borrowed: Some(is_borrowed),
            evictable: Some(is_evictable),
            notice: pod.evict_after,
            protections,
            remedies: Vec::from_iter(remedy),
            ..Answer::new(State::Running, reason, sentences.join(" "))
        }
    }

    fn describe_protection(&self, protection: &Protection<'_>, pod: &Pod, budgets: &DisruptionBudgets<'_>) -> Factor {
        let (queue, min_runtime) = (&self.queue, self.policy.min_runtime);
        let (kind, message) = match protection {
            Protection::DisablePreemption => {
                (FactorKind::DisablePreemption, format!("Queue {queue} has disablePreemption."))
            }
            Protection::ObserveMode => (FactorKind::Observe, format!("Queue {queue} is in mode Observe.")),
            Protection::MinRuntime { until } => (
                FactorKind::MinRuntime,
                format!("Queue {queue} has a minRuntime of {min_runtime}, which protects it until {until}."),
            ),
            Protection::InvalidSchedule => {
                (FactorKind::InvalidSchedule, format!("Queue {queue} or an ancestor has an invalid schedule."))
            }
            Protection::Orphaned => {
                return Factor::new(FactorKind::Orphaned, "Its queue label no longer names a leaf.");
            }
            Protection::DisruptionBudget(budget) => return describe_budget(budget, pod, budgets),
        };
        Factor::with_name(kind, queue, message)
    }

    /// What delays an eviction or makes it less likely, without preventing it.
    fn list_soft_protections(&self, pod: &Pod, now: Time) -> impl Iterator<Item = Factor> {
        let notice = self.policy.notice_period;
        let high_cost = find_high_cost_cause(pod, now).map(|cause| match cause {
            HighCostCause::LongGracePeriod => "Its termination grace period is longer than a hold lasts",
            HighCostCause::Leader => "It is its application's leader",
            HighCostCause::NotRecreated => "No owner would recreate it",
            HighCostCause::DoNotDisrupt => "It is marked not to be disrupted",
        });
        let describe_gang = |size| {
            format!("The core of its gang, {size} members, is evicted all at once, so its lost work counts together.")
        };
        let factors = [
            high_cost.map(|cause| {
                Factor::new(FactorKind::HighCost, format!("{cause}, so it is evicted after ordinary pods."))
            }),
            self.gang_core_size.map(|size| Factor::new(FactorKind::Gang, describe_gang(size))),
            (!notice.0.is_zero())
                .then(|| Factor::new(FactorKind::Notice, format!("It gets {notice} of notice first."))),
        ];
        factors.into_iter().flatten()
    }
}

/// `key` is the budget that blocks the eviction of `pod`.
pub fn describe_budget(
    DisruptionBudget { key, .. }: &DisruptionBudget,
    pod: &Pod,
    budgets: &DisruptionBudgets<'_>,
) -> Factor {
    let message = describe_overlapping_budgets(pod, budgets)
        .unwrap_or_else(|| format!("PodDisruptionBudget {key} does not allow its eviction now."));
    Factor::with_name(FactorKind::DisruptionBudget, key, message)
}

/// `None` unless several budgets select `pod`.
pub fn describe_overlapping_budgets(pod: &Pod, budgets: &DisruptionBudgets<'_>) -> Option<String> {
    let selecting = budgets.list_selecting(pod);
    (selecting.len() > 1).then(|| {
        format!(
            "PodDisruptionBudgets {} select the same pod. The Eviction API refuses a pod with more than one budget, \
             whatever they allow.",
            join_truncated(selecting.iter().map(|budget| &budget.key), MAX_LISTED_BUDGETS)
        )
    })
}

/// An answer about a running pod, without the details that differ between pods with the same outcome.
pub fn get_group_key(answer: &Answer) -> String {
    let protections: Vec<_> = answer.protections.iter().map(|factor| (factor.kind, &factor.name)).collect();
    format!("{:?}", (&answer.reason, answer.evictable, answer.notice.is_some(), protections))
}
