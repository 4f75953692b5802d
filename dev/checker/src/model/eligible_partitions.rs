//! Determines the partitions that a pod is eligible for.
//!
//! A partition is eligible if one of its nodes could run the pod when empty. That definition does not say whether
//! out-of-service nodes or DaemonSet pods count, so each predicate has a strict form (`certainly_*`) and a permissive
//! form (`may_*`).

use serde_json::Value;

use super::Cluster;
use super::node::{DEFAULT_PARTITION, Node};
use super::pod::Pod;
use super::quantity::ResourceMap;
use crate::json::{as_items, as_text};

impl<'a> Cluster<'a> {
    pub fn may_be_guest(&self, pod: &Pod, partition: &str) -> bool {
        !self.is_certainly_eligible(pod, partition)
    }

    /// Lists the partitions whose queue settings may apply to `pod` while it runs on `partition`.
    pub fn list_settings_partitions(&self, pod: &Pod, partition: &'a str) -> Vec<&'a str> {
        if self.is_certainly_eligible(pod, partition) {
            return vec![partition];
        }
        let all = self.partitions.keys().copied().chain([DEFAULT_PARTITION]);
        let mut eligible: Vec<_> = all
            .filter(|candidate| self.may_fit_partition(pod, candidate) && self.may_request_partition(pod, candidate))
            .collect();
        if !eligible.iter().any(|candidate| self.is_certainly_eligible(pod, candidate)) {
            eligible.extend([partition, DEFAULT_PARTITION]);
        }
        eligible
    }

    pub fn may_request_partition(&self, pod: &Pod, partition: &str) -> bool {
        let Some(label) = self.get_node_label(partition) else { return true };
        let mut requirements = pod.affinity_terms().iter().flat_map(|term| as_items(&term["matchExpressions"]));
        let excludes = |requirement: &Value| requirement["operator"] == "DoesNotExist";
        !self.certainly_fits_partition(pod, DEFAULT_PARTITION)
            || !pod.spec()["nodeSelector"][as_text(&label["key"])].is_null()
            || requirements.any(|requirement| requirement["key"] == label["key"] && !excludes(requirement))
            || self.list_nodes_in(partition).flat_map(Node::list_permanent_taints).any(|taint| pod.tolerates(taint))
    }

    pub fn is_certainly_eligible(&self, pod: &Pod, partition: &str) -> bool {
        self.certainly_fits_partition(pod, partition) && self.certainly_requests_partition(pod, partition)
    }

    fn certainly_requests_partition(&self, pod: &Pod, partition: &str) -> bool {
        let Some(label) = self.get_node_label(partition) else { return true };
        // A toleration of everything says nothing about this partition in particular.
        let names =
            |taint: &Value| pod.list_matching_tolerations(taint).any(|toleration| toleration["key"] == taint["key"]);
        !self.may_fit_partition(pod, DEFAULT_PARTITION)
            || as_items(&label["values"]).contains(&pod.spec()["nodeSelector"][as_text(&label["key"])])
            || self.list_nodes_in(partition).all(|node| node.list_permanent_taints().any(names))
    }

    fn get_node_label(&self, partition: &str) -> Option<&'a Value> {
        self.partitions.get(partition).map(|partition| &partition["spec"]["nodeLabel"])
    }

    fn certainly_fits_partition(&self, pod: &Pod, partition: &str) -> bool {
        self.list_nodes_in(partition).any(|node| {
            let unmanaged = self.list_pods_on(node).filter(|pod| pod.queue.is_none()).map(|pod| &pod.requests);
            node.is_in_service()
                && !node.is_reserved_for_control_plane()
                && node.find_mismatch(pod).is_none()
                && pod.requests.fits_in(&node.allocatable.saturating_sub(&ResourceMap::sum(unmanaged)))
        })
    }

    fn may_fit_partition(&self, pod: &Pod, partition: &str) -> bool {
        let could_host = |node: &Node| {
            node.is_selected_by(pod)
                && node.list_permanent_taints().all(|taint| pod.tolerates(taint))
                && pod.requests.fits_in(&node.allocatable)
        };
        // A partition without nodes may be one that scales from zero.
        self.list_nodes_in(partition).next().is_none() && partition != DEFAULT_PARTITION
            || self.list_nodes_in(partition).any(|node| pod.node() == Some(node.name) || could_host(node))
    }
}
