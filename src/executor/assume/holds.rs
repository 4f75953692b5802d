//! The writes that precede the evictions of a hand-over: holds, tolerations, nominations and dry runs.

use rustc_hash::{FxHashMap, FxHashSet};

use super::{ActionsBuilder, build_started_annotation};
use crate::{
    api::hold::{Hold, Purpose},
    executor::write::{HoldChange, Patch, PodChange, PodPatchKind, Write},
    model::{Name, Node, Pod, PodId},
    policy::{Plan, Start, Ungate},
};

/// A namespace with this many unconfirmed writes begins no hand-over on another node.
const HAND_OVER_WINDOW: usize = 128;

fn lists_preemptor(hold: &Hold, pod: &Pod) -> bool {
    hold.claimants.iter().any(|preemptor| preemptor.pod.uid == pod.uid)
}

impl ActionsBuilder<'_> {
    /// Issues each hold directly before its tolerations, so that the first hand-overs do not wait for all holds.
    pub(super) fn write_holds_and_tolerations(&mut self, plan: &Plan) {
        let mut starts_by_node: FxHashMap<&Name, Vec<&Start>> = FxHashMap::default();
        // A gated pod receives its toleration with its ungate.
        for start in plan.starts.iter().filter(|start| start.tolerate.is_some() && !self.cluster.pods[start.pod].gated)
        {
            starts_by_node.entry(&start.node).or_default().push(start);
        }
        let mut new_preemptor_counts = FxHashMap::default();
        // Hand-overs begin in the order in which their first preemptors were assigned.
        let ranks: FxHashMap<&Name, usize> =
            plan.starts.iter().enumerate().rev().map(|(rank, start)| (&start.node, rank)).collect();
        let mut holds = Vec::from_iter(&plan.holds);
        holds.sort_by_cached_key(|(node, _)| ranks.get(node));
        for (node, hold) in holds {
            if hold.as_ref().is_none_or(|hold| self.try_begin_hand_over(node, hold, &mut new_preemptor_counts)) {
                self.write_hold(node, hold.as_ref());
            }
            starts_by_node.remove(node).into_iter().flatten().for_each(|start| self.write_toleration(start));
        }
        starts_by_node.into_values().flatten().for_each(|start| self.write_toleration(start));
    }

    /// Returns false if `hold` is new and must wait for the unconfirmed writes of its preemptors' namespaces. Otherwise a
    /// burst would hold all of its nodes from the start, and write each hold again for every preemptor that joins it.
    ///
    /// `new_preemptor_counts` has, by namespace, the preemptors of the holds that this plan has begun.
    fn try_begin_hand_over(
        &mut self,
        node: &Name,
        hold: &Hold,
        new_preemptor_counts: &mut FxHashMap<u32, usize>,
    ) -> bool {
        let (cluster, in_flight) = (&*self.cluster, &self.executor.in_flight);
        if hold.purpose != Purpose::HandOver || cluster.nodes.get(node).is_none_or(|node| node.hold().is_some()) {
            return true;
        }
        let preemptors =
            || hold.claimants.iter().filter_map(|entry| Some(&cluster.pods[cluster.find_pod(&entry.pod)?]));
        let may_begin = preemptors().any(|pod| {
            let new_count = new_preemptor_counts.get(&pod.identity.namespace.id()).copied().unwrap_or(0);
            // A gang holds all of its nodes or none.
            pod.identity.may_be_in_gang()
                || in_flight.count_writes(Some(pod.namespace())) + new_count < HAND_OVER_WINDOW
        });
        for pod in preemptors().filter(|_| may_begin) {
            *new_preemptor_counts.entry(pod.identity.namespace.id()).or_default() += 1;
        }
        self.has_deferred_steps |= !may_begin;
        may_begin
    }

    fn write_hold(&mut self, name: &Name, hold: Option<&Hold>) {
        if self.defer_if_saturated(None) {
            return;
        }
        let Some(node) = self.cluster.nodes.get_mut(name) else { return };
        // Each patch needs the `resourceVersion` that the previous one produces, so only one is in flight per node.
        if node.assumed_hold.is_some() || node.write_backoff.until > self.now {
            return;
        }
        node.assumed_hold = Some(hold.cloned());
        let change = hold.cloned().map_or(HoldChange::Lift, HoldChange::Set);
        let patch = Patch::Hold { node: name.clone(), resource_version: node.resource_version.clone(), change };
        self.push_write(Write::Patch(patch));
    }

    fn write_toleration(&mut self, start: &Start) {
        // A toleration cannot be removed, so it requires an issued hold that lists the pod. After a failed write to
        // the node, the hold must also have been observed.
        let pod = &self.cluster.pods[start.pod];
        let hold_id = (self.cluster.nodes.get(&start.node))
            .and_then(|node| if node.write_backoff.has_failures() { node.observed_hold.as_ref() } else { node.hold() })
            .filter(|hold| lists_preemptor(hold, pod))
            .map(|hold| &hold.id);
        if let Some(id) = start.tolerate.as_ref().filter(|id| hold_id == Some(id)) {
            let annotations = vec![build_started_annotation(start.reason)];
            let change = PodChange { tolerate: Some(id.clone()), annotations, ..PodChange::default() };
            let kind = PodPatchKind::Toleration { existing_count: pod.tolerated_holds.len() };
            self.patch_pod(start.pod, kind, change, None);
        }
    }

    /// Whether the latest hold that was issued for `node` lists `pod`. Until then, the next plan may choose another node.
    fn is_held_for(&self, node: &Name, pod: PodId) -> bool {
        let hold = self.cluster.nodes.get(node).and_then(Node::hold);
        hold.is_some_and(|hold| lists_preemptor(hold, &self.cluster.pods[pod]))
    }

    /// Returns the pods that still await a nomination or a dry run, and those of their starts that await a dry run.
    pub(super) fn find_unverified_preemptors<'p>(
        &self,
        plan: &'p Plan,
    ) -> (FxHashSet<PodId>, Vec<(&'p Start, &'p Ungate)>) {
        let (pods, samples) = (&self.cluster.pods, &self.executor.dry_run_samples);
        let needs_dry_run = |(start, ungate): &(&Start, &Ungate)| {
            let key = samples.find_key(&pods[start.pod], &ungate.partition_affinity);
            pods[start.pod].assumed.ungate_verified_until <= self.now
                && key.is_none_or(|key| samples.count_missing(&key) > 0)
        };
        let starts = plan.starts.iter().filter_map(|start| Some((start, start.dry_run.as_ref()?)));
        let dry_runs = Vec::from_iter(starts.filter(needs_dry_run));
        // If a nomination is refused, the hold's taint replaces it.
        let nominated = plan.nominations.iter().map(|(pod, _)| *pod);
        let nominated = nominated.filter(|pod| !pods[*pod].assumed.nomination_backoff.has_failures());
        (nominated.chain(dry_runs.iter().map(|(start, _)| start.pod)).collect(), dry_runs)
    }

    pub(super) fn write_dry_runs(&mut self, dry_runs: &[(&Start, &Ungate)]) {
        let mut missing_counts = FxHashMap::default();
        for &(start, ungate) in dry_runs {
            if !self.is_held_for(&start.node, start.pod) {
                continue;
            }
            let (pod, samples) = (&self.cluster.pods[start.pod], &self.executor.dry_run_samples);
            if let Some(key) = samples.find_key(pod, &ungate.partition_affinity) {
                let missing_count = missing_counts.entry(key).or_insert_with_key(|key| samples.count_missing(key));
                let Some(remaining_count) = missing_count.checked_sub(1) else { continue };
                *missing_count = remaining_count;
            }
            let pod = pod.reference();
            if !self.defer_if_saturated(Some(start.pod))
                && self.executor.try_track_patch(&pod.uid, PodPatchKind::DryRunUngate, self.now)
            {
                let patch = Patch::DryRunUngate { pod, change: self.build_ungate_change(start, ungate) };
                self.push_write(Write::Patch(patch));
            }
        }
    }

    pub(super) fn write_nominations(&mut self, plan: &Plan) {
        // A nomination that the plan no longer lists has been observed, so the next one need not wait.
        let listed = plan.nominations.iter().filter(|(_, node)| node.is_some());
        let listed: FxHashSet<&Name> = listed.map(|(pod, _)| &self.cluster.pods[*pod].uid).collect();
        self.executor
            .unobserved_patches
            .retain(|(uid, kind), _| *kind != PodPatchKind::Nomination || listed.contains(uid));
        for (id, planned_node) in &plan.nominations {
            // While the new node's hold is deferred, an old nomination must not keep blocking its node.
            let node = planned_node.clone().filter(|node| self.is_held_for(node, *id));
            if (node.is_none() && self.cluster.pods[*id].nominated_node.is_none()) || self.defer_if_saturated(Some(*id))
            {
                continue;
            }
            let pod = &mut self.cluster.pods[*id];
            let kind = if node.is_some() { PodPatchKind::Nomination } else { PodPatchKind::NominationRemoval };
            // An ungate includes its own nomination.
            if (node.is_none() || pod.is_gated())
                && pod.assumed.nomination_backoff.until <= self.now
                && self.executor.try_track_patch(&pod.uid, kind, self.now)
            {
                pod.assumed.nominated |= node.is_some();
                let patch = Patch::Nominate { pod: pod.reference(), node };
                self.push_write(Write::Patch(patch));
            }
        }
    }
}
