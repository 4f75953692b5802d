//! Preferred topology: the sets of domains to try, from the fewest that could hold a gang.

use std::{cmp::Reverse, iter::successors, rc::Rc};

use rustc_hash::FxHashMap;

use crate::{
    model::NodeId,
    policy::{
        pending::{GangRequest, Restriction, list_occupied_domains},
        state::PlanState,
    },
};

/// The number of domains that are tried as the last of a set of the smallest size.
const MAX_ALTERNATIVES: usize = 8;

/// Subsets of `outer`, the best first. The domains that have members already are in all of them.
pub fn list_preferred_restrictions(
    state: &PlanState<'_>,
    request: &GangRequest<'_>,
    outer: &Restriction,
) -> Vec<Restriction> {
    let Some(index) = request.find_main_class(|class| class.preferred_topology.is_some()) else { return Vec::new() };
    let main = &request.classes[index];
    let key = main.preferred_topology.unwrap_or_default();
    let (domains, occupied) = (state.node_index().get_domains(key), list_occupied_domains(state, main.pods[0], key));
    let mut slots_by_domain = FxHashMap::<NodeId, usize>::default();
    for (node, slots) in main.list_free_slots(state, &outer[index]) {
        if let Some(domain) = domains.by_node[node] {
            slots_by_domain.entry(domain).and_modify(|sum| *sum = sum.saturating_add(slots)).or_insert(slots);
        }
    }
    let occupied_slots = occupied.iter().filter_map(|domain| slots_by_domain.remove(domain));
    let missing_count = occupied_slots.fold(request.count_similar_members(main), usize::saturating_sub);

    let restrict = |added: Vec<NodeId>| -> Restriction {
        let chosen = occupied.iter().copied().chain(added);
        let nodes = state.node_index().build_set(chosen.flat_map(|domain| domains.list_nodes(domain)));
        let classes = request.classes.iter().zip(outer);
        classes
            .map(
                |(class, outer)| {
                    if class.preferred_topology == Some(key) { Rc::new(&nodes & outer) } else { outer.clone() }
                },
            )
            .collect()
    };
    list_domain_sets(Vec::from_iter(slots_by_domain), missing_count).into_iter().map(restrict).collect()
}

/// Sets of `domains` with at least `count` slots in total. The first consist of the fewest domains: the largest ones,
/// and then the smallest that holds the rest. Wider sets follow, since slots are only an upper bound.
fn list_domain_sets(mut domains: Vec<(NodeId, usize)>, count: usize) -> Vec<Vec<NodeId>> {
    domains.sort_unstable_by_key(|(domain, slots)| (Reverse(*slots), *domain));
    let list_largest = |domain_count: usize| domains[..domain_count].iter().map(|(domain, _)| *domain);
    let (mut full_count, mut rest) = (0, count);
    while let Some((_, slots)) = domains.get(full_count).filter(|(_, slots)| *slots < rest) {
        (full_count, rest) = (full_count + 1, rest - slots);
    }
    let mut last_domains = Vec::from_iter(domains[full_count..].iter().filter(|(_, slots)| *slots >= rest));
    last_domains.sort_by_key(|(_, slots)| *slots);
    let smallest =
        last_domains.iter().take(MAX_ALTERNATIVES).map(|(last, _)| list_largest(full_count).chain([*last]).collect());
    let wider = successors(Some(1), |extra| Some(extra * 2)).map(|extra| full_count + extra);
    let wider = wider.take_while(|size| *size < domains.len()).map(|size| list_largest(size).collect());
    (count == 0).then(Vec::new).into_iter().chain(smallest).chain(wider).collect()
}
