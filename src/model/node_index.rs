//! An index of nodes by label, size and taint. It is kept across cycles, because nodes change far less often than pods.

use std::{collections::HashMap, hash::Hash, sync::Arc};

use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use typed_index_collections::TiVec;

use super::{
    InternedMap, Labels, Node, NodeTerm, Operator, Placement, Requests, Requirement, Symbol, Taint,
    ids::{IdSet, define_id},
};

define_id! {
    /// A node's index in the order of node names.
    NodeId
}
pub type NodeSet = IdSet<NodeId>;

/// Pods can select on any label key, so the cache of [`Domains`] needs a bound.
const MAX_CACHED_LABEL_KEYS: usize = 256;

/// The nodes grouped into topology domains by the value of one label.
pub struct Domains {
    /// Each node's domain, identified by the domain's first node. `None` if the node lacks the label.
    pub by_node: TiVec<NodeId, Option<NodeId>>,
    by_value: FxHashMap<Box<str>, NodeId>,
    nodes_by_domain: FxHashMap<NodeId, Vec<NodeId>>,
    pub labelled: NodeSet,
}

impl Domains {
    pub fn list_nodes(&self, domain: NodeId) -> impl Iterator<Item = NodeId> {
        self.nodes_by_domain.get(&domain).into_iter().flatten().copied()
    }
}

pub struct NodeIndex {
    names: Vec<Symbol>,
    labels: TiVec<NodeId, Arc<Labels>>,
    ids: InternedMap<NodeId>,
    pub ready: NodeSet,
    /// The nodes for which [`Node::counts_toward_capacity`] is true.
    pub counted: NodeSet,
    /// Each distinct allocatable size, with the nodes that have it.
    pub by_size: Vec<(Requests, Vec<NodeId>)>,
    /// The nodes that have [`Node::unavailable_devices`], with those.
    pub unavailable_devices: Vec<(NodeId, Requests)>,
    /// Each distinct list of blocking taints, with the nodes that have it.
    pub by_taints: Vec<(Vec<Taint>, Vec<NodeId>)>,
    by_label: Mutex<HashMap<String, Arc<Domains>>>,
}

/// Groups nodes by value. The groups are sorted by their first node, so that the result is deterministic.
fn group_nodes<'n, T: Clone + Eq + Hash + 'n>(values: impl Iterator<Item = &'n T>) -> Vec<(T, Vec<NodeId>)> {
    let mut groups: FxHashMap<&T, Vec<NodeId>> = FxHashMap::default();
    values.enumerate().for_each(|(index, value)| groups.entry(value).or_default().push(index.into()));
    let mut groups: Vec<_> = groups.into_iter().map(|(value, nodes)| (value.clone(), nodes)).collect();
    groups.sort_unstable_by_key(|(_, nodes)| nodes[0]);
    groups
}

impl NodeIndex {
    pub(super) fn new(nodes: &[&Node]) -> Self {
        let mut ids = InternedMap::default();
        nodes.iter().enumerate().for_each(|(index, node)| *ids.entry(&node.name) = Some(index.into()));
        let select = |predicate: fn(&Node) -> bool| {
            NodeSet::new(nodes.len(), (0..nodes.len()).filter(|index| predicate(nodes[*index])).map(NodeId::from))
        };
        Self {
            names: nodes.iter().map(|node| node.name.clone()).collect(),
            labels: nodes.iter().map(|node| node.labels.clone()).collect(),
            ids,
            ready: select(|node| node.ready),
            counted: select(Node::counts_toward_capacity),
            by_size: group_nodes(nodes.iter().map(|node| &node.allocatable)),
            unavailable_devices: (nodes.iter().enumerate())
                .filter(|(_, node)| node.unavailable_devices != Requests::default())
                .map(|(index, node)| (index.into(), node.unavailable_devices.clone()))
                .collect(),
            by_taints: group_nodes(nodes.iter().map(|node| &node.blocking_taints)),
            by_label: Mutex::default(),
        }
    }

    /// Whether replacing `old` by `new` leaves the index unchanged.
    pub(super) fn is_equivalent(old: &Node, new: &Node) -> bool {
        (&old.labels, &old.allocatable, &old.blocking_taints) == (&new.labels, &new.allocatable, &new.blocking_taints)
            && old.unavailable_devices == new.unavailable_devices
            && (old.ready, old.counts_toward_capacity()) == (new.ready, new.counts_toward_capacity())
    }

    pub fn find(&self, name: &Symbol) -> Option<NodeId> {
        self.ids.get(name).copied()
    }

    pub fn find_by_name(&self, name: &str) -> Option<NodeId> {
        self.names.binary_search_by(|known| known.as_str().cmp(name)).ok().map(NodeId::from)
    }

    pub fn build_set(&self, members: impl IntoIterator<Item = NodeId>) -> NodeSet {
        NodeSet::new(self.names.len(), members)
    }

    pub fn list_all(&self) -> NodeSet {
        let mut set = self.build_set([]);
        set.invert();
        set
    }

    pub fn get_domains(&self, key: &str) -> Arc<Domains> {
        if let Some(cached) = self.by_label.lock().get(key) {
            return cached.clone();
        }
        let mut groups: FxHashMap<&str, Vec<NodeId>> = FxHashMap::default();
        let by_node = (self.labels.iter_enumerated())
            .map(|(id, labels)| {
                let group = groups.entry(labels.get(key)?).or_default();
                group.push(id);
                Some(group[0])
            })
            .collect();
        let labelled = self.build_set(groups.values().flatten().copied());
        let by_value = groups.iter().map(|(value, nodes)| ((*value).into(), nodes[0])).collect();
        let nodes_by_domain = groups.into_values().map(|nodes| (nodes[0], nodes)).collect();
        let mut cache = self.by_label.lock();
        if cache.len() >= MAX_CACHED_LABEL_KEYS {
            cache.clear();
        }
        cache
            .entry(key.to_owned())
            .or_insert(Arc::new(Domains { by_node, by_value, nodes_by_domain, labelled }))
            .clone()
    }

    pub fn match_requirement(&self, requirement: &Requirement) -> NodeSet {
        let domains = self.get_domains(&requirement.key);
        let listed = requirement.values.iter().filter_map(|value| domains.by_value.get(value.as_str()));
        let mut set = match requirement.operator {
            Operator::In | Operator::NotIn => self.build_set(listed.flat_map(|domain| domains.list_nodes(*domain))),
            Operator::Exists | Operator::DoesNotExist => domains.labelled.clone(),
            _ => {
                let accepted = domains.by_value.iter().filter(|(value, _)| requirement.accepts(Some(value)));
                self.build_set(accepted.flat_map(|(_, domain)| domains.list_nodes(*domain)))
            }
        };
        if requirement.accepts(None) {
            set.invert();
        }
        set
    }

    /// The nodes that match at least one of `terms`.
    pub fn match_terms(&self, terms: &[NodeTerm]) -> NodeSet {
        let mut any = self.build_set([]);
        for term in terms.iter().filter(|term| !term.is_empty()) {
            let mut all = self.list_all();
            for requirement in &term.match_expressions {
                all.intersect_with(&self.match_requirement(requirement));
            }
            for on_name in &term.match_fields {
                let named = self.build_set(on_name.values.iter().filter_map(|name| self.find_by_name(name)));
                if on_name.accepts(None) { all.difference_with(&named) } else { all.intersect_with(&named) }
            }
            any.union_with(&all);
        }
        any
    }

    /// The nodes that match a pod's node selector and required node affinity.
    pub fn match_placement(&self, placement: &Placement) -> NodeSet {
        let mut set = match &placement.terms {
            Some(terms) => self.match_terms(terms),
            None => self.list_all(),
        };
        for (key, value) in placement.selector.iter() {
            set.intersect_with(&self.match_requirement(&Requirement::new(key, Operator::In, value)));
        }
        set
    }

    /// The nodes that have a blocking taint for which `predicate` is true.
    pub fn match_taints(&self, predicate: impl Fn(&Taint) -> bool) -> NodeSet {
        let groups = self.by_taints.iter().filter(|(taints, _)| taints.iter().any(&predicate));
        self.build_set(groups.flat_map(|(_, nodes)| nodes).copied())
    }
}
