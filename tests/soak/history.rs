//! Reconstructs the history of pods, nodes and holds from audit events. Shares no code with the controller.

use std::collections::{BTreeMap, HashMap};

use serde_json::Value;

pub const CONTROLLER_USERNAME: &str = "system:serviceaccount:evenkeel-system:evenkeel";
pub const SCHEDULER_USERNAME: &str = "system:kube-scheduler";
pub const HOLD_TAINT_KEY: &str = "status-taint.cluster-autoscaler.kubernetes.io/evenkeel-held";
pub const HOLD_ANNOTATION: &str = "evenkeel.dev/hold";
const CONTROLLER_NAMESPACE: &str = "evenkeel-system";

/// Seconds, by the API server's clock.
pub type Seconds = f64;
pub const NEVER: Seconds = f64::INFINITY;

#[derive(Default)]
pub struct History {
    /// By UID.
    pub pods: BTreeMap<String, Pod>,
    pub preemptions: Vec<RecordedPreemption>,
    /// By node: when it was removed or relabelled, or seen cordoned or not ready.
    pub node_disruptions: HashMap<String, Vec<Seconds>>,
    /// By node: its allocatable cpu.
    pub node_millicores: HashMap<String, i64>,
    /// By queue: the time of each write, and the value of `disablePreemption` after it.
    pub protection: HashMap<String, Vec<(Seconds, bool)>>,
    /// By namespace and `app` label, which is also the budget's name.
    pub budgets: HashMap<(String, String), Budget>,
    /// Pods that the controller tried to remove other than by an eviction that names a UID.
    pub improper_removals: Vec<String>,
    pub rejected_eviction_count: usize,
    /// By resource: the result of `find_remaining_artifacts` for the last full list.
    pub remaining_artifacts: BTreeMap<String, Vec<(String, &'static str)>>,
    nodes: HashMap<String, Node>,
}

pub struct Budget {
    pub min_available: usize,
    pub deleted_at: Seconds,
}

pub struct Pod {
    /// The namespace, which is also the name of the pod's queue.
    pub namespace: String,
    pub name: String,
    pub app: String,
    /// The UID of the pod's controller, or of the pod itself if it has none.
    pub owner: String,
    /// Empty until the pod is bound.
    pub node: String,
    pub millicores: i64,
    pub is_gang_member: bool,
    pub is_preempted_by_scheduler: bool,
    has_failed_eviction: bool,
    /// Whether the pod ran on after a failed eviction, which may have left its condition, until someone deleted it.
    outlived_eviction: bool,
    pub bound_at: Seconds,
    pub ready_at: Seconds,
    pub evicted_at: Seconds,
    /// When the pod finished or began to terminate, for any reason.
    pub stopped_at: Seconds,
    /// When the pod finished, which releases its capacity. The kubelet finishes a deleted pod before it is removed.
    pub finished_at: Seconds,
    /// Each time at which a hold listed the pod as a victim, with the index into `History::preemptions`.
    pub victim_records: Vec<(Seconds, usize)>,
}

/// One preemptor's continuous entry in a node's hold. The hold's id may change during the entry's lifetime.
pub struct RecordedPreemption {
    pub preemptor: String,
    pub node: String,
    pub started_at: Seconds,
    pub ended_at: Seconds,
}

#[derive(Default)]
struct Node {
    version: u64,
    labels: Value,
    /// By preemptor UID: the index into `History::preemptions` of each entry in the node's current hold.
    preemptions: HashMap<String, usize>,
}

pub fn get_items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

pub fn get_string(value: &Value) -> String {
    value.as_str().unwrap_or_default().to_owned()
}

pub fn parse_timestamp(value: &Value) -> Seconds {
    get_string(value).parse::<jiff::Timestamp>().expect("events have timestamps").as_microsecond() as f64 / 1e6
}

/// `None` unless `quantity` is a whole number of cores or millicores.
fn parse_millicores(quantity: &Value) -> Option<i64> {
    let text = quantity.as_str()?;
    text.strip_suffix('m').map_or_else(|| text.parse().map(|cores: i64| cores * 1000), str::parse).ok()
}

pub fn is_dry_run(event: &Value) -> bool {
    get_string(&event["requestURI"]).contains("dryRun=")
        || !get_items(&event["requestObject"]["deleteOptions"]["dryRun"]).is_empty()
}

fn has_condition(object: &Value, kind: &str, field: &str, value: &str) -> bool {
    get_items(&object["status"]["conditions"])
        .iter()
        .any(|condition| condition["type"] == kind && condition[field] == value)
}

/// Returns the name and state of each gated or unbound pod, and of each node with a hold's taint or annotations.
pub fn find_remaining_artifacts(objects: &[Value]) -> impl Iterator<Item = (String, &'static str)> {
    objects.iter().filter_map(|object| {
        let (metadata, spec) = (&object["metadata"], &object["spec"]);
        let is_pod = spec["containers"].is_array();
        let is_hold_annotation =
            |key: &String| key.starts_with(HOLD_ANNOTATION) || key.contains("autoscaler") || key.contains("karpenter");
        let state = if !get_items(&spec["schedulingGates"]).is_empty() {
            "gated"
        } else if is_pod && spec["nodeName"].is_null() {
            "unbound"
        } else if get_items(&spec["taints"]).iter().any(|taint| taint["key"] == HOLD_TAINT_KEY) {
            "tainted"
        } else if !is_pod && metadata["annotations"].as_object().is_some_and(|all| all.keys().any(is_hold_annotation)) {
            "annotated"
        } else {
            return None;
        };
        Some((get_string(&metadata["name"]), state))
    })
}

impl History {
    pub fn from_events(events: impl IntoIterator<Item = Value>) -> Self {
        let mut history = Self::default();
        events.into_iter().for_each(|event| history.apply_event(&event));
        history
    }

    fn apply_event(&mut self, event: &Value) {
        if is_dry_run(event) {
            return;
        }
        let (target, response) = (&event["objectRef"], &event["responseObject"]);
        let (verb, resource, name) =
            (get_string(&event["verb"]), get_string(&target["resource"]), get_string(&target["name"]));
        // A write takes effect between these two times. Evictions use `completed_at`, and other writes `received_at`.
        let (received_at, completed_at) =
            (parse_timestamp(&event["requestReceivedTimestamp"]), parse_timestamp(&event["stageTimestamp"]));
        let succeeded = event["responseStatus"]["code"].as_u64().is_some_and(|code| code < 300);
        let by_controller = event["user"]["username"] == CONTROLLER_USERNAME;
        if by_controller && verb.starts_with("delete") && target["namespace"] != CONTROLLER_NAMESPACE {
            self.improper_removals.push(name.clone());
        }
        match (resource.as_str(), target["subresource"].as_str(), verb.as_str()) {
            ("pods", Some("eviction"), _) => {
                match event["requestObject"]["deleteOptions"]["preconditions"]["uid"].as_str() {
                    None => self.improper_removals.push(name),
                    Some(uid) if !succeeded => {
                        self.rejected_eviction_count += 1;
                        self.pods.entry(uid.to_owned()).and_modify(|pod| pod.has_failed_eviction = true);
                    }
                    Some(uid) => {
                        if let Some(pod) = self.pods.get_mut(uid) {
                            (pod.evicted_at, pod.stopped_at) =
                                (pod.evicted_at.min(completed_at), pod.stopped_at.min(completed_at));
                        }
                    }
                }
            }
            _ if !succeeded => {}
            ("pods", Some("binding"), _) => {
                if let Some(pod) = self.pods.get_mut(&get_string(&event["requestObject"]["metadata"]["uid"])) {
                    pod.bound_at = pod.bound_at.min(received_at);
                    pod.node = get_string(&event["requestObject"]["target"]["name"]);
                }
            }
            ("pods" | "nodes", _, "list") => {
                let objects = get_items(&response["items"]);
                let observe = if resource == "pods" { Self::observe_pod } else { Self::observe_node };
                objects.iter().for_each(|object| observe(self, object, completed_at));
                self.remaining_artifacts.insert(resource, find_remaining_artifacts(objects).collect());
            }
            ("pods", _, "delete") => {
                self.observe_pod_deletion(response, received_at, event["user"]["username"] == SCHEDULER_USERNAME)
            }
            ("pods", ..) => self.observe_pod(response, received_at),
            ("nodes", _, "delete") => {
                let preemptions = self.nodes.remove(&name).unwrap_or_default().preemptions;
                preemptions.into_values().for_each(|preemption| self.preemptions[preemption].ended_at = received_at);
                self.node_disruptions.entry(name).or_default().push(received_at);
            }
            ("nodes", ..) => self.observe_node(response, received_at),
            ("queues", ..) => {
                let protected = response["spec"]["disablePreemption"] == true;
                self.protection
                    .entry(get_string(&response["metadata"]["name"]))
                    .or_default()
                    .push((received_at, protected));
            }
            ("poddisruptionbudgets", _, "delete") => {
                let budget = self.budgets.entry((get_string(&target["namespace"]), name));
                budget.and_modify(|budget| budget.deleted_at = received_at);
            }
            ("poddisruptionbudgets", ..) => {
                let spec = &response["spec"];
                let budget_key =
                    (get_string(&target["namespace"]), get_string(&spec["selector"]["matchLabels"]["app"]));
                let min_available = spec["minAvailable"].as_u64().expect("minAvailable is an integer") as usize;
                self.budgets.insert(budget_key, Budget { min_available, deleted_at: NEVER });
            }
            _ => {}
        }
    }

    /// Updates the pod from any observation of it, which compensates for audit events lost when the API server was
    /// killed.
    fn observe_pod(&mut self, object: &Value, timestamp: Seconds) {
        let metadata = &object["metadata"];
        if metadata["namespace"] == CONTROLLER_NAMESPACE {
            return;
        }
        let controller = get_items(&metadata["ownerReferences"]).iter().find(|owner| owner["controller"] == true);
        let pod = self.pods.entry(get_string(&metadata["uid"])).or_insert_with(|| Pod {
            namespace: get_string(&metadata["namespace"]),
            name: get_string(&metadata["name"]),
            app: get_string(&metadata["labels"]["app"]),
            is_gang_member: metadata["annotations"]["evenkeel.dev/min-members"].is_string(),
            owner: get_string(&controller.unwrap_or(metadata)["uid"]),
            node: String::new(),
            millicores: 0,
            is_preempted_by_scheduler: false,
            has_failed_eviction: false,
            outlived_eviction: false,
            bound_at: NEVER,
            ready_at: NEVER,
            evicted_at: NEVER,
            stopped_at: NEVER,
            finished_at: NEVER,
            victim_records: Vec::new(),
        });
        let request = &object["spec"]["containers"][0]["resources"]["requests"]["cpu"];
        pod.millicores = parse_millicores(request).unwrap_or(pod.millicores);
        let has_finished = matches!(object["status"]["phase"].as_str(), Some("Succeeded" | "Failed"));
        let is_terminating = metadata["deletionTimestamp"].is_string();
        if let Some(node) = object["spec"]["nodeName"].as_str() {
            node.clone_into(&mut pod.node);
        }
        pod.is_preempted_by_scheduler |=
            is_terminating && has_condition(object, "DisruptionTarget", "reason", "PreemptionByScheduler");
        for (first_seen_at, is_observed) in [
            (&mut pod.bound_at, object["spec"]["nodeName"].is_string()),
            (&mut pod.ready_at, has_condition(object, "Ready", "status", "True")),
            // An API server that is killed between an eviction's two writes leaves the condition on a running pod.
            (
                &mut pod.evicted_at,
                is_terminating
                    && !pod.outlived_eviction
                    && has_condition(object, "DisruptionTarget", "reason", "EvictionByEvictionAPI"),
            ),
            (&mut pod.stopped_at, has_finished || is_terminating),
            (&mut pod.finished_at, has_finished),
        ] {
            if is_observed {
                *first_seen_at = first_seen_at.min(timestamp);
            }
        }
    }

    fn observe_pod_deletion(&mut self, object: &Value, timestamp: Seconds, is_by_scheduler: bool) {
        if let Some(uid) = object["metadata"]["uid"].as_str() {
            if let Some(pod) = self.pods.get_mut(uid) {
                pod.outlived_eviction |= pod.has_failed_eviction && pod.stopped_at == NEVER;
            }
            self.observe_pod(object, timestamp);
            self.pods.entry(uid.to_owned()).and_modify(|pod| {
                pod.stopped_at = pod.stopped_at.min(timestamp);
                pod.is_preempted_by_scheduler |= is_by_scheduler;
            });
        }
    }

    fn observe_node(&mut self, object: &Value, timestamp: Seconds) {
        let (metadata, name) = (&object["metadata"], get_string(&object["metadata"]["name"]));
        let version = get_string(&metadata["resourceVersion"]).parse().expect("etcd's versions are numbers");
        let allocatable = parse_millicores(&object["status"]["allocatable"]["cpu"]);
        self.node_millicores.extend(allocatable.map(|millicores| (name.clone(), millicores)));
        let node = self.nodes.entry(name.clone()).or_default();
        if version <= node.version {
            return;
        }
        let relabelled = node.version > 0 && node.labels != metadata["labels"];
        if relabelled || object["spec"]["unschedulable"] == true || has_condition(object, "Ready", "status", "False") {
            self.node_disruptions.entry(name.clone()).or_default().push(timestamp);
        }
        (node.version, node.labels) = (version, metadata["labels"].clone());

        // The annotation alone defines a hold. Its taint is present only while an ungated pod contends for the node.
        let hold: Value =
            serde_json::from_str(&get_string(&metadata["annotations"][HOLD_ANNOTATION])).unwrap_or_default();
        let mut previous = std::mem::take(&mut node.preemptions);
        for entry in get_items(&hold["claimants"]) {
            let key = get_string(&entry["uid"]);
            let index = previous.remove(&key).unwrap_or_else(|| {
                self.preemptions.push(RecordedPreemption {
                    preemptor: key.clone(),
                    node: name.clone(),
                    started_at: timestamp,
                    ended_at: NEVER,
                });
                self.preemptions.len() - 1
            });
            node.preemptions.insert(key, index);
            for victim in get_items(&entry["victims"]) {
                self.pods
                    .entry(get_string(&victim["uid"]))
                    .and_modify(|pod| pod.victim_records.push((timestamp, index)));
            }
        }
        previous.into_values().for_each(|preemption| self.preemptions[preemption].ended_at = timestamp);
    }
}
