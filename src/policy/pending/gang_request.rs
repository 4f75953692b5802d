//! The members of a gang that are to be placed together, and the topology domains in which they could be.

use std::{cmp::Reverse, rc::Rc};

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::{
    gang_topology::{build_domain_requirement, get_preferred_topology, get_required_topology, list_occupied_domains},
    pods::PendingPods,
};
use crate::{
    model::{NodeId, NodeSet, PodId, Role},
    policy::{
        cache::PlannedPhase,
        fit::PodConstraints,
        resources::ResourceVector,
        state::{PlanState, When},
    },
};

/// Interchangeable members.
pub struct MemberClass<'a> {
    pub constraints: Rc<PodConstraints<'a>>,
    pub pods: Vec<PodId>,
    /// The nodes that the members could use, within the required domain if placed members have chosen it.
    pub usable: Rc<NodeSet>,
    pub required_topology: Option<&'a str>,
    pub preferred_topology: Option<&'a str>,
}

/// The nodes that each class of a [`GangRequest`] may use.
pub type Restriction = Vec<Rc<NodeSet>>;

/// The nodes that have the same value of each of several topology keys.
pub struct Domain<'a> {
    keys: Rc<[&'a str]>,
    /// Only those that the main class can use. Never empty.
    pub nodes: Vec<NodeId>,
    /// The number of members of the main class that fit in free capacity.
    pub free_slots: usize,
    /// The number of those members that must fit.
    pub required_slots: usize,
}

pub struct GangRequest<'a> {
    /// The most constrained first.
    pub classes: Vec<MemberClass<'a>>,
}

/// The pending members that the core of the gang of `pod` lacks: leaders first, then the oldest that exist.
pub fn list_unplaced_core(state: &PlanState<'_>, pod: PodId) -> Vec<PodId> {
    list_unplaced_core_by(state, pod, |_| ())
}

/// Like [`list_unplaced_core`], but `get_rank` takes precedence over age.
pub fn list_unplaced_core_by<Rank: Ord>(
    state: &PlanState<'_>,
    pod: PodId,
    get_rank: impl Fn(PodId) -> Rank,
) -> Vec<PodId> {
    let Some(gang) = state.gang_of(pod) else { return Vec::new() };
    let mut members =
        Vec::from_iter(gang.members.iter().copied().filter(|id| state.phase(*id) == PlannedPhase::Pending));
    members.sort_by_cached_key(|id| {
        (
            state.pod(*id).identity.role == Role::Worker,
            state.pod(*id).is_deferred_member(),
            get_rank(*id),
            state.pod(*id).creation_order(),
        )
    });
    members.truncate(gang.count_unplaced_core());
    members
}

impl MemberClass<'_> {
    /// An upper bound on the number of members that fit in `capacity`, which is that of one node.
    pub fn count_slots(&self, capacity: &ResourceVector) -> usize {
        let request = self.constraints.request;
        let slots = request.nonzero_resources().map(|r| (capacity[r].max(0) / request[r]) as usize).min().unwrap_or(0);
        if self.constraints.spec.ports.is_empty() { slots } else { slots.min(1) }
    }

    /// Each of `nodes` on which a member fits in free capacity, with the number that do.
    pub fn list_free_slots(&self, state: &PlanState<'_>, nodes: &NodeSet) -> impl Iterator<Item = (NodeId, usize)> {
        let fitting = state.capacities().list_fitting(self.constraints.request, When::AfterTermination, nodes.clone());
        fitting.map(|node| (node, self.count_slots(&state.capacities()[node].free)))
    }

    /// Whether the free capacity of `nodes` could hold `count` members.
    pub fn could_fit(&self, state: &PlanState<'_>, nodes: &NodeSet, count: usize) -> bool {
        let mut sum = 0_usize;
        self.list_free_slots(state, nodes).any(|(_, slots)| {
            sum = sum.saturating_add(slots);
            sum >= count
        })
    }

    /// The keys in one domain of which all members must be. A pod affinity to each other has that effect too.
    fn list_keys(&self, includes_affinity: bool) -> impl Iterator<Item = &'_ str> {
        let affinity =
            (includes_affinity && self.constraints.has_affinity_to_itself()).then_some(&self.constraints.spec.affinity);
        self.required_topology.into_iter().chain(affinity.into_iter().flatten().map(|term| term.topology_key.as_str()))
    }
}

impl<'a> GangRequest<'a> {
    /// `members` are pending pods of one gang, and at least one.
    pub fn new(state: &PlanState<'a>, pending: &PendingPods<'a>, members: &[PodId]) -> Self {
        let (mut classes, mut indexes) = (Vec::<MemberClass<'a>>::new(), FxHashMap::default());
        for &pod in members {
            let constraints = &pending[pod].constraints;
            let (required_topology, preferred_topology) =
                (get_required_topology(state, pod), get_preferred_topology(state, pod));
            let class_key = (constraints.id, pending[pod].key, required_topology, preferred_topology);
            let index = *indexes.entry(class_key).or_insert_with(|| {
                let mut usable = state.node_index().build_set([]);
                (constraints.eligible_partitions.iter())
                    .for_each(|partition| usable.union_with(&constraints.list_schedulable_in(state, partition)));
                if let Some(key) = required_topology {
                    let domain = list_occupied_domains(state, pod, key).first().copied();
                    usable.intersect_with(
                        &state.node_index().match_requirement(&build_domain_requirement(state, key, domain)),
                    );
                }
                classes.push(MemberClass {
                    constraints: constraints.clone(),
                    pods: Vec::new(),
                    usable: Rc::new(usable),
                    required_topology,
                    preferred_topology,
                });
                classes.len() - 1
            });
            classes[index].pods.push(pod);
        }
        // Flexible members would take the only nodes of the others, and small ones would fragment what large ones need.
        classes.sort_by_cached_key(|class| {
            let (constraints, total) = (&class.constraints, state.usage().total(pending[class.pods[0]].key.partition));
            let mut shared_claims = constraints.devices.into_iter().flat_map(|demand| &demand.shared_claims);
            let follows_other_pods = (!constraints.spec.affinity.is_empty() && !constraints.has_affinity_to_itself())
                || shared_claims.any(|claim| !claim.is_payer);
            (follows_other_pods, class.usable.len(), Reverse(constraints.request.dominant_share(total)))
        });
        Self { classes }
    }

    pub fn list_members(&self) -> impl Iterator<Item = PodId> {
        self.classes.iter().flat_map(|class| &class.pods).copied()
    }

    pub fn sum_requests(&self, state: &PlanState<'_>) -> ResourceVector {
        state.resources().sum_vectors(self.list_members().map(|pod| state.request(pod)))
    }

    pub fn find_required_topology(&self) -> Option<&'a str> {
        self.classes.iter().find_map(|class| class.required_topology)
    }

    pub fn has_affinity_to_itself(&self) -> bool {
        self.classes.iter().any(|class| class.constraints.has_affinity_to_itself())
    }

    /// Of the classes for which `predicate` is true, the index of the one with the most members.
    pub fn find_main_class(&self, predicate: impl Fn(&MemberClass<'a>) -> bool) -> Option<usize> {
        let candidates = self.classes.iter().enumerate().filter(|(_, class)| predicate(class));
        candidates.min_by_key(|(_, class)| Reverse((class.pods.len(), class.usable.len()))).map(|(index, _)| index)
    }

    /// The number of members that each take at least one slot of `class` in its domain. Members that differ only in a
    /// volume, for example, are in different classes.
    pub fn count_similar_members(&self, class: &MemberClass<'_>) -> usize {
        let is_similar = |other: &&MemberClass<'_>| {
            let (own, others) = (&class.constraints, &other.constraints);
            (own.request, &own.spec.ports, &own.spec.affinity)
                == (others.request, &others.spec.ports, &others.spec.affinity)
                && (class.required_topology, class.preferred_topology)
                    == (other.required_topology, other.preferred_topology)
                && own.has_affinity_to_itself() == others.has_affinity_to_itself()
                && other.usable.is_subset(&class.usable)
        };
        self.classes.iter().filter(is_similar).map(|other| other.pods.len()).sum()
    }

    /// The class by whose slots the domains of [`Self::list_domains`] are measured.
    pub fn get_domain_class(&self, includes_affinity: bool) -> Option<&MemberClass<'a>> {
        Some(&self.classes[self.find_main_class(|class| class.list_keys(includes_affinity).next().is_some())?])
    }

    /// Every domain that the members could be restricted to, in the order of node names. With `needs_free_slot`, only
    /// the nodes on which a member fits now are considered.
    pub fn list_domains(
        &self,
        state: &PlanState<'_>,
        includes_affinity: bool,
        needs_free_slot: bool,
    ) -> Vec<Domain<'_>> {
        let Some(main) = self.get_domain_class(includes_affinity) else { return Vec::new() };
        let mut keys = Vec::from_iter(self.classes.iter().flat_map(|class| class.list_keys(includes_affinity)));
        keys.sort_unstable();
        keys.dedup();
        // The key of another class divides the main class's domain into parts, none of which need hold all its members.
        let is_divided = keys.iter().any(|key| main.list_keys(includes_affinity).all(|own| own != *key));
        let required_slots = if is_divided { 0 } else { self.count_similar_members(main) };
        let (by_key, keys) =
            (Vec::from_iter(keys.iter().map(|key| state.node_index().get_domains(key))), Rc::<[_]>::from(keys));
        let mut domains = FxHashMap::<SmallVec<Option<NodeId>, 2>, Domain<'_>>::default();
        let mut add_node = |node: NodeId, slots: usize| {
            let new_domain = || Domain { keys: keys.clone(), nodes: Vec::new(), free_slots: 0, required_slots };
            let domain =
                domains.entry(by_key.iter().map(|each| each.by_node[node]).collect()).or_insert_with(new_domain);
            domain.nodes.push(node);
            domain.free_slots = domain.free_slots.saturating_add(slots);
        };
        if needs_free_slot {
            main.list_free_slots(state, &main.usable).for_each(|(node, slots)| add_node(node, slots));
        } else {
            main.usable.iter().for_each(|node| add_node(node, main.count_slots(&state.capacities()[node].free)));
        }
        let mut domains = Vec::from_iter(domains);
        domains.sort_unstable_by(|(first, _), (second, _)| first.cmp(second));
        domains.into_iter().map(|(_, domain)| domain).collect()
    }

    /// The domains that would hold the gang if every managed pod left them, starting with the one that has the most
    /// free slots. If there is none, the closest of the others.
    pub fn rank_reclaimable_domains(&self, state: &PlanState<'_>, includes_affinity: bool) -> Vec<Domain<'_>> {
        let Some(main) = self.get_domain_class(includes_affinity) else { return Vec::new() };
        let mut domains = self.list_domains(state, includes_affinity, false);
        domains.sort_by_key(|domain| (Reverse(domain.free_slots), domain.nodes.len()));
        let is_large_enough =
            |domain: &Domain<'_>| main.count_reclaimable_slots(state, domain) >= domain.required_slots;
        let (large, mut small): (Vec<_>, Vec<_>) = domains.into_iter().partition(is_large_enough);
        small.truncate(1);
        if large.is_empty() { small } else { large }
    }

    /// Restricts each class to `domain`, as far as the class has its keys. `None` adds no restriction.
    pub fn restrict_to(&self, state: &PlanState<'_>, domain: Option<&Domain<'_>>) -> Restriction {
        let restrict = |class: &MemberClass<'_>| {
            let mut nodes = class.usable.clone();
            for key in class.list_keys(true) {
                if let Some(domain) = domain.filter(|domain| domain.keys.contains(&key)) {
                    let requirement = build_domain_requirement(state, key, Some(domain.nodes[0]));
                    Rc::make_mut(&mut nodes).intersect_with(&state.node_index().match_requirement(&requirement));
                }
            }
            nodes
        };
        self.classes.iter().map(restrict).collect()
    }
}

impl MemberClass<'_> {
    /// The number of members that `domain` would hold if every managed pod left it.
    pub fn count_reclaimable_slots(&self, state: &PlanState<'_>, domain: &Domain<'_>) -> usize {
        let slots = domain.nodes.iter().map(|node| self.count_slots(state.snapshot().reclaimable_capacity(*node)));
        slots.fold(0, usize::saturating_add)
    }
}
