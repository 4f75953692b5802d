//! Requests that modify nodes, pods and Jobs. Each has a precondition, so it cannot apply to a recreated pod or to a
//! changed node or Job.

use k8s_openapi::{
    api::policy::v1::Eviction,
    apimachinery::pkg::apis::meta::v1::{DeleteOptions, ObjectMeta, Preconditions},
};
use serde_json::{Map, Value, json};

use super::write::Request;
pub use crate::executor::PodChange;
use crate::{
    api::{
        Suspension,
        hold::{Hold, PodRef},
        keys,
    },
    model::{JobChange, Node, Pod, Taint, Toleration},
};

/// Returns the namespace and the name.
fn split_key(key: &str) -> (&str, &str) {
    key.split_once('/').unwrap_or(("default", key))
}

/// Writes `hold`, or removes the hold if `None`. Fails with a conflict if the node has changed since it was read.
pub fn build_hold_patch(node: &Node, hold: Option<&Hold>) -> Request {
    let hold_taint = hold.and_then(Taint::from_hold);
    let taints: Vec<_> = node.taints.iter().chain(&hold_taint).collect();
    let keep_node = keys::KEEP_NODE.into_iter().zip(node.has_foreign_keep_annotation);
    let added: Vec<_> = keep_node.filter_map(|(key, is_foreign)| (!is_foreign).then_some(key)).collect();

    let mut annotations = json!({
        keys::HOLD: hold.map(|hold| json!(hold).to_string()),
        keys::HOLD_ADDED: (hold.is_some() && !added.is_empty()).then(|| added.join(",")),
    });
    for key in added {
        annotations[key] = json!(hold.map(|_| "true"));
    }
    let metadata = json!({"resourceVersion": node.resource_version, "annotations": annotations});
    let patch = json!({"metadata": metadata, "spec": {"taints": taints}});
    Request::merge_patch(format!("/api/v1/nodes/{}", node.name), patch)
}

pub fn build_pod_patch(pod: &Pod, change: &PodChange) -> Request {
    let placement = &pod.spec.placement;
    let mut patch = json!({"metadata": {"uid": pod.uid}});
    if change.ungate {
        patch["spec"]["schedulingGates"] = json!([{"$patch": "delete", "name": keys::GATE}]);
    }
    if let Some(id) = change.tolerate.as_ref().filter(|id| !pod.tolerated_holds.contains(id)) {
        // Tolerations have no merge key, so the list is replaced whole.
        let hold_tolerations = pod.tolerated_holds.iter().chain([id]).map(|id| Toleration::for_hold(id));
        let tolerations: Vec<_> = placement.tolerations.iter().cloned().chain(hold_tolerations).collect();
        patch["spec"]["tolerations"] = json!(tolerations);
    }
    if !change.partition_affinity.is_empty() {
        patch["spec"]["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"] =
            json!({"nodeSelectorTerms": placement.with_requirements(&change.partition_affinity)});
    }
    if let Some(queue) = &change.queue_label {
        patch["metadata"]["labels"] = json!({keys::QUEUE: queue});
    }
    if !change.annotations.is_empty() {
        let entries = change.annotations.iter().map(|(key, value)| ((*key).to_owned(), json!(value)));
        patch["metadata"]["annotations"] = Value::Object(Map::from_iter(entries));
    }
    if let Some(is_tracked) = change.job_tracking {
        let field = if is_tracked { "finalizers" } else { "$deleteFromPrimitiveList/finalizers" };
        patch["metadata"][field] = json!([keys::JOB_TRACKING_FINALIZER]);
        patch["metadata"]["annotations"][keys::UNTRACKED] = json!((!is_tracked).then_some("true"));
    }
    Request::strategic_patch(build_pod_path(pod), patch)
}

/// Fails with a conflict unless the Job with `key` still has `resource_version`.
pub fn build_job_patch(key: &str, resource_version: &str, change: JobChange) -> Request {
    let (namespace, name) = split_key(key);
    let path = format!("/apis/batch/v1/namespaces/{namespace}/jobs/{name}");
    let mut patch = json!({"metadata": {"resourceVersion": resource_version}});
    let suspension = match change {
        JobChange::Suspend => Suspension::Queued,
        JobChange::Resume => Suspension::Resumed,
        JobChange::ClearStartTime => {
            patch["status"] = json!({"startTime": null});
            return Request::merge_patch(format!("{path}/status"), patch);
        }
    };
    patch["metadata"]["annotations"] = json!({keys::SUSPENSION: suspension.as_str()});
    patch["spec"] = json!({"suspend": suspension == Suspension::Queued});
    Request::merge_patch(path, patch)
}

/// Sets `nominatedNodeName`, the node that kube-scheduler evaluates first, or clears it if `node` is `None`.
pub fn build_nomination_patch(pod: &PodRef, node: Option<&str>) -> Request {
    let (namespace, name) = split_key(&pod.pod);
    let patch = json!({"metadata": {"uid": pod.uid}, "status": {"nominatedNodeName": node}});
    Request::merge_patch(format!("/api/v1/namespaces/{namespace}/pods/{name}/status"), patch)
}

pub fn build_eviction(pod: &PodRef, dry_run: bool) -> Request {
    let (namespace, name) = split_key(&pod.pod);
    let eviction = Eviction {
        metadata: ObjectMeta {
            namespace: Some(namespace.to_owned()),
            name: Some(name.to_owned()),
            ..ObjectMeta::default()
        },
        delete_options: Some(DeleteOptions {
            preconditions: Some(Preconditions { uid: Some(pod.uid.to_string()), resource_version: None }),
            dry_run: dry_run.then(|| vec!["All".to_owned()]),
            ..DeleteOptions::default()
        }),
    };
    Request::create(format!("/api/v1/namespaces/{namespace}/pods/{name}/eviction"), json!(eviction))
}

pub fn build_pod_path(pod: &Pod) -> String {
    format!("/api/v1/namespaces/{}/pods/{}", pod.namespace(), pod.name())
}
