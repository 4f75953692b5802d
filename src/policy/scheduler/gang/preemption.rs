//! Places a gang by preemption, in the required domain that has the cheapest victims.

use std::rc::Rc;

use crate::{
    model::PodId,
    policy::{
        cache::PlannedPhase,
        decisions::{FitFailure, PendingReason, PreemptionBlocker},
        pending::{Domain, GangRequest, Restriction},
        preemption::{Cheapest, DomainCost, Objective, Victim, VictimSetCost},
        scheduler::{
            cycle::Cycle,
            pod::{AttemptOptions, FreeCapacityFailure, assign_by_preemption, assign_free_capacity},
        },
        state::{PlanState, Savepoint},
    },
};

/// Once the cycle's search budget is spent, the search ends after this many domains, or the first feasible one.
const MAX_DOMAINS_WITHOUT_BUDGET: usize = 16;

/// Sorting this many nodes into domains costs as much search budget as examining one pod.
const NODES_PER_BUDGET_UNIT: usize = 2;

/// The search budget that looking for free capacity for one member costs, in each domain that is tried.
const MEMBER_SEARCH_COST: usize = 16;

/// Why a gang could not be placed.
pub struct Shortfall {
    pub placed_count: usize,
    /// The reason of the first member that could not be placed.
    pub cause: PendingReason,
}

struct Attempt<'r, 'a> {
    request: &'r GangRequest<'a>,
    options: &'r AttemptOptions,
    cannot_preempt: Option<&'r PendingReason>,
}

/// Leaves the state unchanged after a failure.
pub fn place_with_preemption<'a>(
    cycle: &mut Cycle<'_, 'a>,
    request: &GangRequest<'a>,
    options: &AttemptOptions,
    cannot_preempt: Option<&PendingReason>,
) -> Result<(), Shortfall> {
    let attempt = Attempt { request, options, cannot_preempt };
    let by_affinity = request.has_affinity_to_itself().then(|| attempt.place_in_cheapest_domain(cycle, true));
    match (by_affinity, request.find_required_topology()) {
        (Some(Ok(())), _) => Ok(()),
        (_, Some(_)) => attempt.place_in_cheapest_domain(cycle, false),
        (_, None) => attempt.place_in_domain(cycle, None),
    }
}

fn list_new_victims(state: &PlanState<'_>, savepoint: Savepoint) -> Vec<PodId> {
    let changed = state.list_changes_since(savepoint).into_iter();
    let removed = changed.filter(|(pod, previous)| {
        previous.phase == PlannedPhase::Running && state.phase(*pod) == PlannedPhase::Evicted
    });
    let mut victims = Vec::from_iter(removed.map(|(pod, _)| pod));
    victims.sort_unstable();
    victims.dedup();
    victims
}

impl<'a> Attempt<'_, 'a> {
    /// After a failure, returns that of the domain in which the most members were placed.
    fn place_in_cheapest_domain(&self, cycle: &mut Cycle<'_, 'a>, includes_affinity: bool) -> Result<(), Shortfall> {
        let domains = self.request.rank_reclaimable_domains(cycle.state, includes_affinity);
        cycle
            .preemption
            .spend_budget(domains.iter().map(|domain| domain.nodes.len()).sum::<usize>() / NODES_PER_BUDGET_UNIT);
        if domains.len() <= 1 {
            return self.place_in_domain(cycle, domains.first());
        }
        let (savepoint, mut feasible, mut closest) = (cycle.state.savepoint(), Cheapest::default(), None::<Shortfall>);
        for (index, domain) in domains.iter().enumerate() {
            if cycle.preemption.is_budget_exhausted() && (index >= MAX_DOMAINS_WITHOUT_BUDGET || !feasible.is_empty()) {
                break;
            }
            match self.place_in_domain(cycle, Some(domain)) {
                Ok(()) => feasible.offer(self.measure_and_roll_back(cycle, savepoint), index, ()),
                Err(shortfall) => {
                    let is_final = !self.may_differ_by_domain(cycle, &shortfall.cause);
                    closest =
                        closest.filter(|closest| closest.placed_count >= shortfall.placed_count).or(Some(shortfall));
                    if is_final {
                        break;
                    }
                }
            }
        }
        match (feasible.into_selected(), closest) {
            (None, Some(shortfall)) => Err(shortfall),
            (cheapest, _) => self.place_in_domain(cycle, Some(&domains[cheapest.map_or(0, |(index, ())| index)])),
        }
    }

    fn measure_and_roll_back(&self, cycle: &mut Cycle<'_, 'a>, savepoint: Savepoint) -> DomainCost {
        let state = &*cycle.state;
        let to_victim = |pod| Victim { pod, is_gang_core: state.is_whole_gang_evicted(pod) };
        let victims = Vec::from_iter(list_new_victims(state, savepoint).into_iter().map(to_victim));
        let partition = state.partitions().partition_of(state.node_of(self.request.classes[0].pods[0]));
        cycle.rollback_trial(savepoint);
        VictimSetCost::new(cycle.state, partition, &victims, Objective::LeastLostWork).to_domain_cost()
    }

    /// False if the gang has no right to preempt, whichever nodes it is given.
    fn may_differ_by_domain(&self, cycle: &Cycle<'_, 'a>, cause: &PendingReason) -> bool {
        let depends_on_victims = matches!(cause, PendingReason::NoVictims { .. } | PendingReason::RateLimited { .. });
        let has_other_rights = self.request.classes.iter().any(|class| {
            let settings = cycle.state.settings(cycle.pending[class.pods[0]].key);
            settings.allows_intra_queue_preemption() || class.constraints.eligible_partitions.as_slice().len() > 1
        });
        let is_limited = matches!(cause, PendingReason::Limit { .. } | PendingReason::LendingDelay { .. });
        self.cannot_preempt.is_none() && (depends_on_victims || has_other_rights || is_limited)
    }

    fn place_in_domain(&self, cycle: &mut Cycle<'_, 'a>, domain: Option<&Domain<'_>>) -> Result<(), Shortfall> {
        let (savepoint, restriction) = (cycle.state.savepoint(), self.request.restrict_to(cycle.state, domain));
        let Err(cause) = self.place_members(cycle, &restriction, true) else { return Ok(()) };
        let state = &*cycle.state;
        let placed_count =
            self.request.list_members().next().and_then(|pod| state.gang_of(pod)).map_or(0, |gang| gang.placed_count);
        let assumed = self.request.list_members().filter(|pod| state.phase(*pod) == PlannedPhase::Assumed);
        let (used_nodes, held) =
            (state.node_index().build_set(assumed.map(|pod| state.node_of(pod))), state.holds().held_nodes());

        let mut retries = Vec::new();
        // A hold that one member joined may expire before the victims of another member have exited.
        if used_nodes.intersection(held).next().is_some() {
            retries.push((restriction.iter().map(|nodes| Rc::new((**nodes).clone().without(held))).collect(), true));
        }
        // A flexible member may have taken the free capacity on the only nodes of another.
        if !used_nodes.is_empty() && self.request.classes.len() > 1 && self.may_differ_by_domain(cycle, &cause) {
            retries.push((restriction, false));
        }
        cycle.rollback_trial(savepoint);
        for (restriction, is_free_first) in retries {
            if self.place_members(cycle, &restriction, is_free_first).is_ok() {
                return Ok(());
            }
            cycle.rollback_trial(savepoint);
        }
        Err(Shortfall { placed_count, cause })
    }

    /// With `is_free_first`, every member that fits in free capacity is placed before any preempts.
    fn place_members(
        &self,
        cycle: &mut Cycle<'_, 'a>,
        restriction: &Restriction,
        is_free_first: bool,
    ) -> Result<(), PendingReason> {
        let savepoint = cycle.state.savepoint();
        let get_options =
            |class: usize| AttemptOptions { allowed_nodes: Some(restriction[class].clone()), ..*self.options };
        let classes = self.request.classes.iter().enumerate();
        let mut unplaced =
            Vec::from_iter(classes.flat_map(|(index, class)| class.pods.iter().map(move |pod| (*pod, index))));
        cycle.preemption.spend_budget(unplaced.len() * MEMBER_SEARCH_COST);
        unplaced
            .retain(|(pod, class)| !is_free_first || assign_free_capacity(cycle, *pod, &get_options(*class)).is_err());
        // The right to preempt is checked for all unplaced members, or one large victim could let the gang exceed its share.
        let mut total_request =
            cycle.state.resources().sum_vectors(unplaced.iter().map(|(pod, _)| cycle.state.request(*pod)));
        for (member, class) in unplaced {
            let options = get_options(class);
            if let Err(failure) = assign_free_capacity(cycle, member, &options) {
                if let FreeCapacityFailure::Blocked(reason @ PendingReason::SchedulerPreemption { .. }) = failure {
                    return Err(reason);
                } else if let Some(reason) = self.cannot_preempt {
                    return Err(reason.clone());
                }
                assign_by_preemption(cycle, member, &total_request, failure, &options)?;
            }
            total_request -= cycle.state.request(member);
        }
        self.request.list_members().for_each(|member| cycle.state.finalize_assignment(member));
        cycle.preemption.reprieve_after_changes(cycle.state, cycle.pending, savepoint);

        // A hold that one member joins must outlast the victims of all members.
        let state = &*cycle.state;
        let free_at = state.now() + state.get_shutdown_time(list_new_victims(state, savepoint).into_iter());
        match self.request.list_members().find(|member| !state.holds().can_join(state.node_of(*member), free_at)) {
            Some(member) => Err(PendingReason::NoVictims {
                partition: state.partition_name(cycle.pending[member].key.partition),
                failure: FitFailure::Unavailable,
                blocker: Some(PreemptionBlocker::NodeHeld),
            }),
            None => Ok(()),
        }
    }
}
