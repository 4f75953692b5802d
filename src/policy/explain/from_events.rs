//! Answers from events and Queue status: for a deleted pod, and for a caller who cannot read the whole cluster.

use super::{
    output::{Answer, Claimant, State},
    pod_history::PodHistory,
    remedies,
    running::{self, Preemptibility},
};
use crate::{
    api::{
        keys,
        reasons::{EVICTION_NOTICE, PREEMPTED},
        status::QueueStatus,
    },
    model::{Cluster, Event, NamespaceData, Phase, Pod, Time},
    policy::{
        cache::EvictionTraits,
        decisions::{PendingCode, PendingReason},
        report::ConditionReason,
        state::DisruptionBudgets,
    },
};

pub struct EventExplainer<'d> {
    data: &'d NamespaceData,
    cluster: Option<&'d Cluster>,
    budgets: DisruptionBudgets<'d>,
    now: Time,
}

fn quote_event(state: State, event: &Event) -> Answer {
    Answer { as_of: Some(event.at), ..Answer::new(state, &event.reason, &event.message) }
}

pub fn explain_creation_failure(event: &Event) -> Answer {
    let remedy = event
        .reason
        .parse()
        .map_or("Its owner retries automatically once the cause is fixed.", remedies::get_general_remedy);
    quote_event(State::NotCreated, event).with_remedy(remedy)
}

pub fn explain_unmanaged(pod: &Pod, cause: &str) -> Answer {
    let build_answer =
        |state| Answer::new(state, "Unmanaged", format!("{cause}, so Evenkeel neither gates nor evicts it."));
    match &pod.node {
        Some(node) => Answer { node: Some(node.to_string()), evictable: Some(false), ..build_answer(State::Running) },
        None if pod.is_gated() => build_answer(State::Waiting).with_remedy(remedies::CHECK_CONTROLLER),
        None => build_answer(State::Waiting).with_remedy(remedies::CHECK_SCHEDULER),
    }
}

impl<'d> EventExplainer<'d> {
    pub fn new(data: &'d NamespaceData, cluster: Option<&'d Cluster>, now: Time) -> Self {
        Self { data, cluster, budgets: DisruptionBudgets::new(&data.budgets), now }
    }

    /// Equal for pods that get the same answer. It ignores messages, whose numbers depend on the time of the event.
    pub fn get_group_key(&self, history: &PodHistory<'d>) -> (State, String) {
        let answer = self.explain_outcome(history);
        let preemptor_queue = answer.claimant.as_ref().map(|preemptor| &preemptor.queue);
        let requests = history.pod.filter(|_| answer.state != State::Evicted).map(|pod| &pod.spec.requests);
        (
            answer.state,
            format!(
                "{} {:?}",
                running::get_group_key(&answer),
                (history.find_queue(self.data), preemptor_queue, requests)
            ),
        )
    }

    pub fn explain_pod(&self, history: &PodHistory<'d>) -> Answer {
        let mut answer = self.explain_outcome(history);
        if let Some(preemptor) = &mut answer.claimant
            && let Some((uid, _)) = history.find_eviction().and_then(|event| event.preemptor.as_ref())
        {
            let cluster_pods = self.cluster.into_iter().flat_map(|cluster| cluster.pods.iter().map(|(_, pod)| pod));
            preemptor.pod = self
                .data
                .pods
                .values()
                .chain(cluster_pods)
                .find(|pod| *pod.uid == **uid)
                .map(|pod| pod.key.to_string());
        }
        let Some(pod) = history.pod.filter(|pod| pod.is_pending() || pod.is_running()) else { return answer };
        if let Some((_, status)) = self.find_queue_status(history) {
            answer.set_shares(status, answer.partition.clone().as_deref(), &pod.spec.requests);
        }
        Answer { queue: history.find_queue(self.data).map(str::to_owned), ..answer }
    }

    fn find_queue_status(&self, history: &PodHistory<'d>) -> Option<(&'d String, &'d QueueStatus)> {
        self.data.statuses.get_key_value(history.find_queue(self.data)?)
    }

    fn explain_outcome(&self, history: &PodHistory<'d>) -> Answer {
        let (state, reason, message) = match (history.pod, history.find_eviction()) {
            (Some(pod), _) if pod.is_pending() => return explain_pending(history, pod),
            (Some(pod), _) if pod.is_running() => return self.explain_running(history, pod),
            (_, Some(event)) => return explain_eviction(event),
            (Some(pod), None) if pod.disrupted => (
                State::Evicted,
                "Unknown",
                "It was evicted through the Eviction API, and no event says that Evenkeel did it. \
                 A drain or a node autoscaler may have.",
            ),
            (Some(pod), None) if pod.phase == Phase::Succeeded => (State::Ended, "Succeeded", "It has finished."),
            (Some(pod), None) if pod.has_ended() => {
                (State::Ended, "Failed", "It has failed, and no event says that it was evicted.")
            }
            (Some(_), None) => {
                (State::Terminating, "Deleted", "It is being deleted, and no event says that it was evicted.")
            }
            (None, None) => (State::Gone, "Deleted", "It no longer exists, and no event says that it was evicted."),
        };
        Answer::new(state, reason, message)
    }

    fn explain_running(&self, history: &PodHistory<'d>, pod: &Pod) -> Answer {
        if self.data.is_unlabelled {
            return explain_unmanaged(pod, &format!("Namespace {} has no label {}", pod.namespace(), keys::QUEUE));
        }
        let mut by_partition = Vec::new();
        if let Some((queue, status)) = self.find_queue_status(history) {
            let is_paused =
                status.conditions.iter().any(|condition| condition.type_ == ConditionReason::Paused.as_str());
            for (partition, entry) in status.partitions.iter().filter(|(_, entry)| !entry.used.is_empty()) {
                by_partition.push(Preemptibility::from_status(queue, partition, entry, is_paused, pod).explain(
                    pod,
                    &self.budgets,
                    self.now,
                ));
            }
        }
        let mut answer = by_partition.into_iter().reduce(merge_partition_answers).unwrap_or_else(|| {
            let message = "Its Queue's status, which shows whether it uses borrowed capacity, could not be read.";
            let protections = Vec::from_iter(
                self.budgets
                    .find_blocking(&EvictionTraits::new(pod), || pod)
                    .map(|budget| running::describe_budget(budget, pod, &self.budgets)),
            );
            Answer {
                node: pod.node.as_ref().map(|node| node.to_string()),
                notice: pod.evict_after,
                evictable: (!protections.is_empty()).then_some(false),
                protections,
                ..Answer::new(State::Running, "Unknown", message).with_remedy("Ask for permission to get your Queue.")
            }
        });
        if pod.evict_after.is_some() {
            (answer.reason, answer.evictable) = (running::TO_BE_EVICTED.to_owned(), Some(true));
            if let Some(event) = history.find_latest(EVICTION_NOTICE) {
                (answer.message, answer.as_of) = (event.message.clone(), Some(event.at));
            }
        }
        answer
    }
}

/// A tenant cannot read which partition a node is in, so an answer states as fact only what holds on every partition.
fn merge_partition_answers(mut first: Answer, second: Answer) -> Answer {
    first.protections.retain(|factor| second.protections.contains(factor));
    Answer {
        reason: if first.reason == second.reason { second.reason } else { "Unknown".to_owned() },
        message: format!("{} Or, depending on its node: {}", first.message, second.message),
        borrowed: first.borrowed.filter(|_| first.borrowed == second.borrowed),
        evictable: first.evictable.filter(|_| first.evictable == second.evictable),
        partition: None,
        remedies: Vec::new(),
        ..first
    }
}

fn explain_pending(history: &PodHistory<'_>, pod: &Pod) -> Answer {
    // kube-scheduler sees a pod only after it is ungated, so a later FailedScheduling event supersedes Evenkeel's reason.
    let (pending, failed_scheduling) = (history.find_pending_event(), history.find_latest("FailedScheduling"));
    let is_current =
        |at: Time| pod.is_gated() || pod.has_foreign_gate || failed_scheduling.is_none_or(|event| event.at <= at);
    let is_held = !pod.tolerated_holds.is_empty() || (pod.gated && pod.nominated_node.is_some());
    if let Some(pending) = pending.filter(|pending| is_current(pending.0.at)) {
        let remedy = pending.0.reason.parse().map_or(remedies::WAIT_FOR_NOTICE, remedies::get_general_remedy);
        Answer { message: pending.get_message().to_owned(), ..quote_event(State::Waiting, pending.0) }
            .with_remedy(remedy)
    } else if is_held && pending.is_none() && history.find_rejection_after_preemption().is_none() {
        Answer::new(
            State::Starting,
            "Held",
            "A node has been held for it. It starts there once the evicted pods have terminated.",
        )
    } else if pod.has_foreign_gate {
        let code = PendingCode::ForeignGate;
        Answer::new(State::Waiting, code.as_str(), PendingReason::ForeignGate)
            .with_remedy(remedies::get_general_remedy(code))
    } else if pod.is_gated() {
        let state = if pod.is_projected() { "Its Job is suspended" } else { "It has Evenkeel's scheduling gate" };
        let message = format!("{state}, and no event says why. An event is written after three seconds.");
        Answer::new(State::Waiting, "Unknown", message).with_remedy(remedies::CHECK_CONTROLLER)
    } else if let Some(event) = failed_scheduling {
        quote_event(State::Waiting, event)
            .with_remedy("It has no scheduling gate, so kube-scheduler binds it when it fits on a node.")
    } else {
        Answer::new(State::Waiting, "Released", "It has no scheduling gate, so Evenkeel does not delay it.")
            .with_remedy(remedies::CHECK_SCHEDULER)
    }
}

fn explain_eviction(event: &Event) -> Answer {
    let quoted = quote_event(State::Evicted, event);
    if event.is_from_controller {
        let claimant = event.preemptor.as_ref().map(|(_, queue)| Claimant {
            queue: queue.clone(),
            pod: None,
            locator: event.preemptor_locator.clone(),
        });
        let remedy = "A pod within its queue's guarantee is not evicted for another queue. An evictionNotice gives warning, \
                      and minRuntime a minimum run time.";
        return Answer { claimant, queue: event.queue.clone(), eviction_reason: event.cause.clone(), ..quoted }
            .with_remedy(remedy);
    }
    let cause = match &*event.reason {
        PREEMPTED => "kube-scheduler preempted it for a pod of higher priority, whatever its queue",
        "Evicted" => "Its kubelet evicted it",
        _ => "It was evicted for a taint on its node",
    };
    let message = format!("{cause}. Evenkeel was not involved. The event says: {}", event.message);
    Answer { reason: "NotByEvenkeel".to_owned(), message, ..quoted }
}
