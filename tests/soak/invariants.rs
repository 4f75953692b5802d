//! Checks a [`History`] against Evenkeel's invariants.

use std::{collections::BTreeSet, fmt};

use crate::{
    history::{History, NEVER, Pod, RecordedPreemption, Seconds},
    rates::Strictness,
    system_pods::SYSTEM_NAMESPACE,
    trace::Miss,
    waste::find_previous_occupant,
};

/// The maximum time for a write to reach a watcher, or for an in-flight eviction to be applied, on a loaded machine.
const PROPAGATION_DELAY: Seconds = 5.0;
/// How long Kubernetes may still count a stopped pod towards its budget. Its watches resume slowly after a restart.
const BUDGET_PROPAGATION_DELAY: Seconds = 20.0;
/// The time that a preemptor has to be bound after its hold ends, since it may be assigned to another node.
const BIND_TIMEOUT: Seconds = 10.0;

#[derive(Debug, PartialEq)]
pub enum Violation {
    ProtectedVictim(String),
    BudgetOverrun(String),
    ImproperRemoval(String),
    EvictionWithoutHold(String),
    RemainingArtifact(String),
    NoFinalList,
    SchedulerPreemption(String),
    TooManyFailedHandOvers,
    TooManyWastedEvictions,
}

#[derive(Default)]
pub struct InvariantReport {
    pub violations: Vec<Violation>,
    /// Every miss, including those that are within the limit of their rate.
    pub misses: Vec<Miss>,
    pod_count: usize,
    eviction_count: usize,
    budgeted_count: usize,
    rejected_count: usize,
    pub wasted_eviction_count: usize,
    scheduler_preemption_count: usize,
    completed_count: usize,
    gang_count: usize,
    /// Hand-overs that failed because the preemptor stopped or the node was disrupted.
    pub exempt_count: usize,
    pub failed_count: usize,
}

impl InvariantReport {
    pub fn from_history(history: &History, strictness: Strictness) -> Self {
        let mut report =
            Self { pod_count: history.pods.len(), rejected_count: history.rejected_eviction_count, ..Self::default() };
        let mut evictions = Vec::new();
        for victim in history.pods.values().filter(|pod| pod.evicted_at < NEVER) {
            report.check_eviction(history, victim);
            match find_preemption_for_victim(history, victim) {
                Some(index) => evictions.push((victim, index)),
                None => report.add_pod_violation(Violation::EvictionWithoutHold, victim),
            }
        }
        let hand_overs: BTreeSet<usize> = evictions.iter().map(|(_, index)| *index).collect();
        let evicting: Vec<&RecordedPreemption> = hand_overs.iter().map(|index| &history.preemptions[*index]).collect();
        evicting.iter().for_each(|preemption| report.check_hand_over(history, preemption, &evicting));
        for (victim, index) in evictions {
            report.check_waste(history, victim, &history.pods[&history.preemptions[index].preemptor], &evicting);
        }
        for pod in history.pods.values().filter(|pod| pod.is_preempted_by_scheduler) {
            report.check_scheduler_preemption(history, pod);
        }

        if strictness.has_too_many_failed_hand_overs(report.failed_count, report.count_checked_hand_overs()) {
            report.violations.push(Violation::TooManyFailedHandOvers);
        }
        if strictness.has_too_many_wasted_evictions(report.wasted_eviction_count, report.eviction_count) {
            report.violations.push(Violation::TooManyWastedEvictions);
        }
        for name in &history.improper_removals {
            report.add_object_violation(Violation::ImproperRemoval(name.clone()), name);
        }
        for (name, state) in history.remaining_artifacts.values().flatten() {
            report.add_object_violation(Violation::RemainingArtifact(format!("{name} is {state}")), name);
        }
        report.violations.extend((history.remaining_artifacts.len() < 2).then_some(Violation::NoFinalList));
        report
    }

    pub fn count_checked_hand_overs(&self) -> usize {
        self.completed_count + self.failed_count
    }

    fn add_pod_violation(&mut self, build_violation: fn(String) -> Violation, pod: &Pod) {
        let violation = build_violation(pod.name.clone());
        self.misses.push(Miss::from_pod(format!("{violation:?}"), pod, PROPAGATION_DELAY));
        self.violations.push(violation);
    }

    /// Adds a violation whose trace is the whole history of the pod or node `name`.
    fn add_object_violation(&mut self, violation: Violation, name: &str) {
        let description = format!("{violation:?}");
        self.misses.push(Miss { description, subjects: vec![name.into()], from: 0.0, until: NEVER });
        self.violations.push(violation);
    }

    fn check_scheduler_preemption(&mut self, history: &History, victim: &Pod) {
        if victim.namespace == SYSTEM_NAMESPACE {
            return;
        }
        self.scheduler_preemption_count += 1;
        let violation = Violation::SchedulerPreemption(victim.name.clone());
        let mut miss = Miss::from_pod(format!("{violation:?}"), victim, PROPAGATION_DELAY);
        // The deletion does not name the preemptor. A hold on any node may have excluded it from free capacity.
        let active =
            history.preemptions.iter().filter(|hold| hold.started_at <= miss.until && miss.from <= hold.ended_at);
        miss.subjects.extend(active.map(|hold| hold.node.clone()));
        self.misses.push(miss);
        self.violations.push(violation);
    }

    fn check_waste(&mut self, history: &History, victim: &Pod, preemptor: &Pod, evicting: &[&RecordedPreemption]) {
        let Some(previous) = find_previous_occupant(history, victim, preemptor, evicting) else { return };
        self.wasted_eviction_count += 1;
        let (node, run_duration) = (&victim.node, victim.evicted_at - victim.bound_at);
        self.misses.push(Miss {
            description: format!(
                "wasted eviction of {} for {}, {run_duration:.1} s after it started on the capacity of {} on {node}",
                victim.name, preemptor.name, previous.name
            ),
            subjects: [&victim.name, &preemptor.name, &previous.name, node].map(String::clone).into(),
            from: previous.stopped_at.min(victim.bound_at),
            until: victim.evicted_at,
        });
    }

    fn check_eviction(&mut self, history: &History, victim: &Pod) {
        let timestamp = victim.evicted_at;
        self.eviction_count += 1;
        let edits = history.protection.get(&victim.namespace).map_or(&[][..], Vec::as_slice);
        let last_propagated_index =
            edits.iter().rposition(|(written_at, _)| *written_at <= timestamp - PROPAGATION_DELAY).unwrap_or(0);
        let mut applicable_edits =
            edits[last_propagated_index..].iter().filter(|(written_at, _)| *written_at <= timestamp).peekable();
        if applicable_edits.peek().is_some() && applicable_edits.all(|(_, protected)| *protected) {
            self.add_pod_violation(Violation::ProtectedVictim, victim);
        }

        let budget = history.budgets.get(&(victim.namespace.clone(), victim.app.clone()));
        let Some(budget) = budget.filter(|budget| timestamp < budget.deleted_at) else { return };
        self.budgeted_count += 1;
        let covered = history.pods.values().filter(|pod| pod.namespace == victim.namespace && pod.app == victim.app);
        let counted_until = |pod: &Pod| pod.evicted_at.min(pod.stopped_at + BUDGET_PROPAGATION_DELAY);
        let remaining = covered.filter(|pod| pod.ready_at <= timestamp && timestamp < counted_until(pod)).count();
        // Evicting an unready pod does not consume the budget. The extra second allows for the kubelet's status write.
        if remaining < budget.min_available && victim.ready_at + 1.0 <= timestamp {
            self.add_pod_violation(Violation::BudgetOverrun, victim);
        }
    }

    fn check_hand_over(
        &mut self,
        history: &History,
        preemption: &RecordedPreemption,
        evicting: &[&RecordedPreemption],
    ) {
        let preemptor = &history.pods[&preemption.preemptor];
        let had_to_evict_again = evicting
            .iter()
            .any(|next| next.preemptor == preemption.preemptor && next.started_at > preemption.started_at);
        if preemptor.bound_at < NEVER && preemptor.bound_at <= preemption.ended_at + BIND_TIMEOUT && !had_to_evict_again
        {
            self.completed_count += 1;
            self.gang_count += usize::from(preemptor.is_gang_member);
            return;
        }
        // A disruption of any gang member exempts the whole gang.
        let is_related = |other: &&RecordedPreemption| {
            let pod = history.pods.get(&other.preemptor);
            let is_same_gang = preemptor.is_gang_member && pod.is_some_and(|pod| pod.app == preemptor.app);
            (other.preemptor == preemption.preemptor || is_same_gang)
                && other.started_at <= preemption.ended_at
                && preemption.started_at < other.ended_at
        };
        let is_during_hold = |timestamp: &Seconds| {
            preemption.started_at <= *timestamp && *timestamp <= preemption.ended_at && *timestamp < NEVER
        };
        let was_disrupted = |other: &RecordedPreemption| {
            is_during_hold(&history.pods[&other.preemptor].stopped_at)
                || history
                    .node_disruptions
                    .get(&other.node)
                    .is_some_and(|disruptions| disruptions.iter().any(is_during_hold))
        };
        if history.preemptions.iter().filter(is_related).any(was_disrupted) {
            self.exempt_count += 1;
        } else {
            let RecordedPreemption { node, started_at, ended_at, .. } = preemption;
            let (name, hold_duration, bind_delay) =
                (&preemptor.name, ended_at - started_at, preemptor.bound_at - started_at);
            self.failed_count += 1;
            self.misses.push(Miss {
                description: format!(
                    "failed hand-over to {name} on {node}: held for {hold_duration:.1} s, bound after {bind_delay:.1} s"
                ),
                subjects: vec![name.clone(), node.clone()],
                from: *started_at,
                until: ended_at + BIND_TIMEOUT,
            });
        }
    }
}

/// Returns the index of the last preemption that listed `victim`, if it was active at the eviction. Falls back to one
/// observed just after the eviction, whose own audit event may have been lost.
fn find_preemption_for_victim(history: &History, victim: &Pod) -> Option<usize> {
    let before = victim.victim_records.iter().rfind(|(timestamp, _)| *timestamp <= victim.evicted_at);
    let active = before
        .filter(|(_, preemption)| victim.evicted_at <= history.preemptions[*preemption].ended_at + PROPAGATION_DELAY);
    let just_after = || {
        victim
            .victim_records
            .iter()
            .find(|(timestamp, _)| (victim.evicted_at..victim.evicted_at + PROPAGATION_DELAY).contains(timestamp))
    };
    active.or_else(just_after).map(|(_, preemption)| *preemption)
}

impl fmt::Display for InvariantReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { pod_count, eviction_count, budgeted_count, rejected_count, wasted_eviction_count, .. } = self;
        writeln!(f, "pods: {pod_count}, of which kube-scheduler preempted {}", self.scheduler_preemption_count)?;
        write!(f, "evictions: {eviction_count} ({budgeted_count} under a budget, {wasted_eviction_count} wasted), ")?;
        writeln!(f, "and {rejected_count} rejected")?;
        let Self { completed_count, gang_count, exempt_count, failed_count, .. } = self;
        write!(f, "hand-overs: {completed_count} completed ({gang_count} for gangs), {exempt_count} exempt, ")?;
        write!(f, "{failed_count} failed")?;
        self.misses.iter().try_for_each(|miss| write!(f, "\n  {}", miss.description))
    }
}
