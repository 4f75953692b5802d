//! Accessors for the fields of a Pod object.

use std::fmt;

use serde_json::Value;

use super::quantity::ResourceMap;
use super::requests::{compute_requests, is_sidecar};
use super::time::parse_timestamp;
use crate::json::{self, as_items, as_text, find_condition};

/// The key of the queue label, and the name of Evenkeel's scheduling gate.
pub const QUEUE_KEY: &str = "evenkeel.dev/queue";

/// A pod with a longer termination grace period is non-preemptible.
const MAX_GRACE_PERIOD_SECONDS: i64 = 600;

const APPLICATION_LABELS: [&str; 6] = [
    "evenkeel.dev/app",
    "spark-app-selector",
    "ray.io/cluster",
    "jobset.sigs.k8s.io/jobset-name",
    "training.kubeflow.org/job-name",
    "workflows.argoproj.io/workflow",
];

const LEADER_LABELS: [(&str, &str); 4] = [
    ("evenkeel.dev/role", "leader"),
    ("spark-role", "driver"),
    ("ray.io/node-type", "head"),
    ("training.kubeflow.org/job-role", "master"),
];

/// A namespace and a name within it.
pub type Key<'a> = (&'a str, &'a str);

pub struct Pod<'a> {
    pub object: &'a Value,
    pub requests: ResourceMap,
    key: Key<'a>,
    node: Option<&'a str>,
    /// The queue that the pod is charged to, or `None` if the pod is unmanaged.
    pub queue: Option<&'a str>,
}

impl<'a> Pod<'a> {
    pub fn from_json(object: &'a Value) -> Self {
        let key = (json::get_namespace(object), json::get_name(object));
        let mut pod = Self { object, requests: compute_requests(object), key, node: None, queue: None };
        pod.node = pod.spec()["nodeName"].as_str().filter(|name| !name.is_empty() && !pod.is_finished());
        pod
    }

    pub fn key(&self) -> Key<'a> {
        self.key
    }

    pub fn namespace(&self) -> &'a str {
        self.key.0
    }

    pub fn spec(&self) -> &'a Value {
        &self.object["spec"]
    }

    pub fn labels(&self) -> &'a Value {
        &self.object["metadata"]["labels"]
    }

    pub fn phase(&self) -> &'a str {
        as_text(&self.object["status"]["phase"])
    }

    pub fn priority(&self) -> i64 {
        self.spec()["priority"].as_i64().unwrap_or(0)
    }

    /// Whether this pod has a negative priority, and kube-scheduler would preempt it for `other`.
    pub fn is_preemptible_by_scheduler(&self, other: &Pod) -> bool {
        self.priority() < other.priority().min(0) && other.spec()["preemptionPolicy"] != "Never"
    }

    pub fn is_finished(&self) -> bool {
        matches!(self.phase(), "Succeeded" | "Failed")
    }

    pub fn is_terminating(&self) -> bool {
        !self.object["metadata"]["deletionTimestamp"].is_null()
    }

    pub fn has_long_grace_period(&self) -> bool {
        self.spec()["terminationGracePeriodSeconds"].as_i64().is_some_and(|seconds| seconds > MAX_GRACE_PERIOD_SECONDS)
    }

    /// Whether the pod may still be terminating when a hold that is created at `now` stops waiting.
    pub fn outlasts_hold(&self, now: i64) -> bool {
        let deletion_grace = self.object["metadata"]["deletionGracePeriodSeconds"].as_i64();
        deletion_grace.map_or(self.has_long_grace_period(), |seconds| seconds > MAX_GRACE_PERIOD_SECONDS)
            && parse_timestamp(&self.object["metadata"]["deletionTimestamp"])
                .is_some_and(|deadline| deadline > now + MAX_GRACE_PERIOD_SECONDS)
    }

    pub fn is_ready(&self) -> bool {
        find_condition(self.object, "Ready")["status"] == "True"
    }

    /// The node that the pod occupies. A finished pod occupies none.
    pub fn node(&self) -> Option<&'a str> {
        self.node
    }

    pub fn is_pending(&self) -> bool {
        self.node().is_none()
            && !self.is_finished()
            && !self.is_terminating()
            && as_items(&self.spec()["schedulingGates"]).iter().all(|gate| gate["name"] == QUEUE_KEY)
    }

    pub fn is_gated(&self) -> bool {
        as_items(&self.spec()["schedulingGates"]).iter().any(|gate| gate["name"] == QUEUE_KEY)
    }

    /// The `nominatedNodeName` of a pending pod.
    pub fn nominated_node(&self) -> Option<&'a str> {
        self.object["status"]["nominatedNodeName"].as_str().filter(|name| !name.is_empty() && self.is_pending())
    }

    /// The earliest timestamp that can count as the pod's start time.
    pub fn running_since(&self) -> Option<i64> {
        let timestamps =
            [&self.object["status"]["startTime"], &find_condition(self.object, "PodScheduled")["lastTransitionTime"]];
        timestamps.into_iter().filter_map(parse_timestamp).min().or_else(|| self.created())
    }

    pub fn created(&self) -> Option<i64> {
        parse_timestamp(&self.object["metadata"]["creationTimestamp"])
    }

    /// The kind and name of the pod's controlling owner.
    pub fn owner(&self) -> Option<(&'a str, &'a str)> {
        let owner =
            as_items(&self.object["metadata"]["ownerReferences"]).iter().find(|owner| owner["controller"] == true)?;
        Some((as_text(&owner["kind"]), as_text(&owner["name"])))
    }

    pub fn is_daemon_or_mirror(&self) -> bool {
        matches!(self.owner(), Some(("DaemonSet", _)))
            || !self.object["metadata"]["annotations"]["kubernetes.io/config.mirror"].is_null()
    }

    pub fn application(&self) -> Key<'a> {
        let labelled = APPLICATION_LABELS.iter().find_map(|key| self.labels()[key].as_str());
        (self.namespace(), labelled.or(self.owner().map(|(_, name)| name)).unwrap_or(json::get_name(self.object)))
    }

    pub fn is_leader(&self) -> bool {
        LEADER_LABELS.iter().any(|(key, value)| self.labels()[key] == *value)
    }

    pub fn min_members(&self) -> Option<usize> {
        as_text(&self.object["metadata"]["annotations"]["evenkeel.dev/min-members"]).parse().ok()
    }

    /// Whether both pods are members of the same gang.
    pub fn shares_gang(&self, other: &Pod) -> bool {
        self.min_members().is_some() && other.min_members().is_some() && self.application() == other.application()
    }

    /// Returns the annotation `evenkeel.dev/{name}`, or an empty string.
    pub fn get_annotation(&self, name: &str) -> &'a str {
        as_text(&self.object["metadata"]["annotations"][format!("evenkeel.dev/{name}")])
    }

    /// Whether the scheduler has reported that the pending pod fits no node.
    pub fn is_unschedulable(&self) -> bool {
        self.is_pending() && find_condition(self.object, "PodScheduled")["reason"] == "Unschedulable"
    }

    /// The terms of the pod's required node affinity, of which one must match.
    pub fn affinity_terms(&self) -> &'a [Value] {
        let required = &self.spec()["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"];
        as_items(&required["nodeSelectorTerms"])
    }

    pub fn list_matching_tolerations(&self, taint: &Value) -> impl Iterator<Item = &'a Value> {
        as_items(&self.spec()["tolerations"]).iter().filter(move |toleration| {
            let covers = |field| as_text(&toleration[field]).is_empty() || toleration[field] == taint[field];
            covers("key")
                && covers("effect")
                && (toleration["operator"] == "Exists" || as_text(&toleration["value"]) == as_text(&taint["value"]))
        })
    }

    pub fn tolerates(&self, taint: &Value) -> bool {
        self.list_matching_tolerations(taint).next().is_some()
    }

    /// Whether `self` and `other` are different pods with conflicting host ports.
    pub fn has_port_conflict(&self, other: &Pod) -> bool {
        self.key() != other.key()
            && self.host_ports().any(|own| other.host_ports().any(|other_port| own.conflicts_with(&other_port)))
    }

    fn host_ports(&self) -> impl Iterator<Item = HostPort<'a>> {
        let spec = self.spec();
        let sidecars = as_items(&spec["initContainers"]).iter().filter(|container| is_sidecar(container));
        let ports =
            as_items(&spec["containers"]).iter().chain(sidecars).flat_map(|container| as_items(&container["ports"]));
        ports.filter_map(move |port| {
            let implied = port["containerPort"].as_u64().filter(|_| spec["hostNetwork"] == true);
            Some(HostPort {
                number: port["hostPort"].as_u64().filter(|number| *number > 0).or(implied)?,
                protocol: port["protocol"].as_str().unwrap_or("TCP"),
                address: port["hostIP"].as_str().filter(|address| !matches!(*address, "" | "0.0.0.0")),
            })
        })
    }
}

impl fmt::Display for Pod<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.namespace(), json::get_name(self.object))
    }
}

struct HostPort<'a> {
    number: u64,
    protocol: &'a str,
    /// `None` means all addresses.
    address: Option<&'a str>,
}

impl HostPort<'_> {
    fn conflicts_with(&self, other: &HostPort) -> bool {
        (self.number, self.protocol) == (other.number, other.protocol)
            && self.address.zip(other.address).is_none_or(|(own, other_port)| own == other_port)
    }
}
