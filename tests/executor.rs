//! Drives the planner and the executor against a fake API server, in virtual time.

use std::{collections::BTreeMap, time::Duration};

use evenkeel::{
    api::{hold::PodRef, keys},
    executor::{Executor, FailureKind, HoldChange, Outcome, Patch, PodChange, PodPatchKind, Write, WriteResult},
    model::{Cluster, Kind, Taint, Time, Toleration},
    policy::build_plan,
};
use serde_json::{Value, json};

const START: Time = Time(1_800_000_000_000);
const NODE: &str = "n0";
const PREEMPTOR: &str = "b/preemptor";
const VICTIM: &str = "a/new";
const FIRST_CYCLE: [&str; 3] = ["hold n0", "dry-run b/preemptor", "nominate b/preemptor"];

struct Simulation {
    /// The API server's objects, by kind and key.
    objects: BTreeMap<(Kind, String), Value>,
    resource_version: u64,
    cluster: Cluster,
    executor: Executor,
    now: Time,
    requeue_at: Option<Time>,
    /// The outcome of every eviction.
    eviction_outcome: Outcome,
    /// The outcome of every dry run of an ungate.
    dry_run_outcome: Outcome,
    /// If set, pod patches succeed but are lost.
    drops_pod_patches: bool,
}

fn build_pod(key: &str, age_seconds: u64) -> Value {
    let (namespace, name) = key.split_once('/').unwrap();
    let owner = json!({"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": name, "uid": name, "controller": true});
    json!({
        "metadata": {
            "namespace": namespace, "name": name, "uid": key, "ownerReferences": [owner],
            "creationTimestamp": START - Duration::from_secs(age_seconds),
        },
        "spec": {"containers": [{"name": "main", "resources": {"requests": {"cpu": "1"}}}]},
        "status": {"phase": "Pending"},
    })
}

impl Simulation {
    /// Queues `a` and `b` are each guaranteed one of the node's two CPUs. `a` uses both, and `b` has a gated pod.
    fn new() -> Self {
        let mut simulation = Self {
            objects: BTreeMap::new(),
            resource_version: 0,
            cluster: Cluster::default(),
            executor: Executor::default(),
            now: START - Duration::from_hours(1),
            requeue_at: None,
            eviction_outcome: Outcome::Applied,
            dry_run_outcome: Outcome::Applied,
            drops_pod_patches: false,
        };
        let status =
            json!({"allocatable": {"cpu": "2", "pods": "10"}, "conditions": [{"type": "Ready", "status": "True"}]});
        simulation.store_object(Kind::Node, NODE, json!({"metadata": {"name": NODE}, "status": status}));
        for name in ["a", "b"] {
            let queue = json!({"metadata": {"name": name}, "spec": {"capacity": {"percent": 50}}});
            simulation.store_object(Kind::Queue, name, queue);
            let namespace = json!({"metadata": {"name": name, "labels": {keys::QUEUE: name}}});
            simulation.store_object(Kind::Namespace, name, namespace);
        }
        for (key, age_seconds) in [("a/old", 7200), (VICTIM, 3600)] {
            simulation.store_object(Kind::Pod, key, build_pod(key, age_seconds));
            simulation.bind_pod(key);
        }
        simulation.now = START;
        simulation.add_gated_pod(PREEMPTOR);
        simulation
    }

    /// Stores `object` and delivers its watch event.
    fn store_object(&mut self, kind: Kind, key: &str, mut object: Value) {
        self.resource_version += 1;
        object["metadata"]["resourceVersion"] = json!(self.resource_version.to_string());
        self.cluster.apply(kind.read(&object).unwrap(), self.now);
        self.objects.insert((kind, key.to_owned()), object);
    }

    fn update_object(&mut self, kind: Kind, key: &str, update: impl FnOnce(&mut Value)) {
        let mut object = self.objects[&(kind, key.to_owned())].clone();
        update(&mut object);
        self.store_object(kind, key, object);
    }

    fn bind_pod(&mut self, key: &str) {
        self.update_object(Kind::Pod, key, |pod| {
            pod["spec"]["nodeName"] = json!(NODE);
            pod["status"] = json!({"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]});
        });
    }

    fn patch_pod(&mut self, pod: &PodRef, change: &PodChange) {
        if self.drops_pod_patches {
            return;
        }
        self.update_object(Kind::Pod, &pod.pod, |pod| {
            if change.ungate {
                pod["spec"]["schedulingGates"] = json!([]);
            }
            if let Some(id) = &change.tolerate {
                pod["spec"]["tolerations"] = json!([Toleration::for_hold(id)]);
            }
            for (key, value) in &change.annotations {
                pod["metadata"]["annotations"][key] = json!(value);
            }
        });
    }

    /// Applies `patch` and returns its description.
    fn apply_patch(&mut self, patch: &Patch) -> String {
        match patch {
            Patch::Job { .. } => unreachable!("the simulation has no Job"),
            Patch::Hold { node, change, .. } => {
                let hold = change.as_hold();
                self.update_object(Kind::Node, node, |node| {
                    node["metadata"]["annotations"] =
                        hold.map_or(json!({}), |hold| json!({keys::HOLD: json!(hold).to_string()}));
                    node["spec"]["taints"] = json!(Vec::from_iter(hold.and_then(Taint::from_hold)));
                });
                format!("{} {node}", if *change == HoldChange::Lift { "lift" } else { "hold" })
            }
            Patch::Ungate { pod, change, .. } => {
                self.patch_pod(pod, change);
                format!("ungate {}", pod.pod)
            }
            Patch::DryRunUngate { pod, change } => {
                assert!(change.ungate);
                format!("dry-run {}", pod.pod)
            }
            Patch::Nominate { pod, node } => {
                if !self.drops_pod_patches {
                    self.update_object(Kind::Pod, &pod.pod, |pod| {
                        pod["status"]["nominatedNodeName"] = json!(node.as_deref().unwrap_or_default());
                    });
                }
                format!("{} {}", if node.is_some() { "nominate" } else { "clear nomination" }, pod.pod)
            }
            Patch::Pod { pod, kind, change, .. } => {
                self.patch_pod(pod, change);
                let verb = if matches!(kind, PodPatchKind::Toleration { .. }) { "tolerate" } else { "annotate" };
                format!("{verb} {}", pod.pod)
            }
        }
    }

    /// Plans, then applies and confirms every write. Returns a description of each write and event.
    fn run_cycle(&mut self) -> Vec<String> {
        let plan = build_plan(&self.cluster, self.now);
        let actions = self.executor.assume(&mut self.cluster, &plan, self.now);
        self.requeue_at = actions.requeue_at;
        let mut log = Vec::new();
        for write in actions.writes {
            let events = match write {
                Write::Patch(patch) => {
                    log.push(self.apply_patch(&patch));
                    let outcome = if matches!(patch, Patch::DryRunUngate { .. }) {
                        self.dry_run_outcome
                    } else {
                        Outcome::Applied
                    };
                    self.executor.confirm(&mut self.cluster, &WriteResult::Patch(patch, outcome), self.now)
                }
                Write::Evict(victims) => {
                    let (outcome, deleted_at) = (self.eviction_outcome, self.now + Duration::from_secs(30));
                    for victim in &victims {
                        log.push(format!("evict {}", victim.pod.pod));
                        if outcome == Outcome::Applied {
                            self.update_object(Kind::Pod, &victim.pod.pod, |pod| {
                                pod["metadata"]["deletionTimestamp"] = json!(deleted_at);
                                pod["status"]["conditions"] = json!([{"type": "DisruptionTarget", "status": "True"}]);
                            });
                        }
                    }
                    let result = WriteResult::Evict(victims.into_iter().map(|victim| (victim, outcome)).collect());
                    self.executor.confirm(&mut self.cluster, &result, self.now)
                }
                Write::Annotate { pod, change } => {
                    self.patch_pod(&pod, &change);
                    log.push(format!("annotate {}", pod.pod));
                    Vec::new()
                }
                Write::Event(event) => vec![event],
            };
            log.extend(events.iter().map(|event| format!("{} {}", event.reason, event.regarding.name)));
        }
        log
    }

    #[track_caller]
    fn assert_cycle(&mut self, expected: &[&str]) {
        assert_eq!(self.run_cycle(), expected);
    }

    /// Runs the hand-over until the preemptor is ungated.
    fn run_until_ungated(&mut self) {
        self.assert_cycle(&FIRST_CYCLE);
        self.assert_cycle(&["evict a/new", "Preempted new", "Preempting preemptor"]);
        self.cluster.remove(Kind::Pod, VICTIM, self.now);
        self.assert_cycle(&["ungate b/preemptor"]);
    }

    fn add_gated_pod(&mut self, key: &str) {
        let mut pod = build_pod(key, 600);
        pod["spec"]["schedulingGates"] = json!([{"name": keys::GATE}]);
        self.store_object(Kind::Pod, key, pod);
    }

    fn is_preemptor_backing_off(&self) -> bool {
        self.cluster.controller_state.get_backoff_expiry("preemptor", self.now).is_some()
    }

    fn count_recent_evictions(&self) -> usize {
        self.cluster.controller_state.list_eviction_expiries(self.now).count()
    }
}

#[test]
fn hand_over_holds_nominates_evicts_ungates_and_lifts_the_hold() {
    let mut simulation = Simulation::new();
    simulation.assert_cycle(&FIRST_CYCLE);
    simulation.assert_cycle(&["evict a/new", "Preempted new", "Preempting preemptor"]);
    assert_eq!(simulation.count_recent_evictions(), 1);
    assert_eq!(simulation.cluster.controller_state.list_pending_annotations().count(), 1);

    simulation.now = START + Duration::from_secs(10);
    simulation.assert_cycle(&[]);
    simulation.cluster.remove(Kind::Pod, VICTIM, simulation.now);
    simulation.assert_cycle(&["ungate b/preemptor"]);
    simulation.assert_cycle(&[]);

    simulation.bind_pod(PREEMPTOR);
    simulation.assert_cycle(&["lift n0"]);
    simulation.assert_cycle(&[]);
}

#[test]
fn refused_eviction_is_reverted_and_its_victim_backs_off() {
    let mut simulation = Simulation::new();
    simulation.eviction_outcome = Outcome::Failed(FailureKind::DisruptionBudget);
    simulation.assert_cycle(&FIRST_CYCLE);
    simulation.assert_cycle(&["evict a/new"]);

    let victim = &simulation.cluster.pods[simulation.cluster.find_pod_id(VICTIM).unwrap()];
    assert!(!victim.assumed.evicted);
    assert!(victim.assumed.write_backoff.until > simulation.now);
    assert_eq!(simulation.count_recent_evictions(), 0);
    assert_eq!(simulation.cluster.controller_state.list_pending_annotations().count(), 0);
    assert!(!simulation.run_cycle().contains(&"evict a/new".to_owned()));
}

#[test]
fn eviction_with_unknown_result_counts_toward_the_rate_limit_and_is_retried() {
    let mut simulation = Simulation::new();
    simulation.eviction_outcome = Outcome::Failed(FailureKind::Unknown);
    simulation.assert_cycle(&FIRST_CYCLE);
    simulation.assert_cycle(&["evict a/new"]);
    assert_eq!(simulation.count_recent_evictions(), 1);
    simulation.assert_cycle(&["evict a/new"]);
}

#[test]
fn unobserved_nomination_blocks_evictions_and_is_resent_at_the_requeue_time() {
    let mut simulation = Simulation::new();
    simulation.drops_pod_patches = true;
    simulation.assert_cycle(&FIRST_CYCLE);
    simulation.assert_cycle(&[]);
    assert_eq!(simulation.requeue_at, Some(START + Duration::from_secs(5)));
    simulation.now = START + Duration::from_secs(5);
    simulation.assert_cycle(&["nominate b/preemptor"]);
}

#[test]
fn unconfirmed_patch_is_not_resent() {
    let mut simulation = Simulation::new();
    let plan = build_plan(&simulation.cluster, START);
    for write in simulation.executor.assume(&mut simulation.cluster, &plan, START).writes {
        // Only the write to the node completes.
        if let Write::Patch(patch @ Patch::Hold { .. }) = write {
            simulation.apply_patch(&patch);
            simulation.executor.confirm(&mut simulation.cluster, &WriteResult::Patch(patch, Outcome::Applied), START);
        }
    }
    simulation.now = START + Duration::from_secs(6);
    simulation.assert_cycle(&[]);
}

#[test]
fn expired_hold_is_lifted_and_reported_once() {
    let mut simulation = Simulation::new();
    simulation.assert_cycle(&FIRST_CYCLE);
    simulation.assert_cycle(&["evict a/new", "Preempted new", "Preempting preemptor"]);

    // The victim never terminates.
    let deadline = simulation.cluster.nodes[NODE].observed_hold.as_ref().unwrap().deadline;
    simulation.now = deadline + Duration::from_secs(1);
    simulation.assert_cycle(&["lift n0", "clear nomination b/preemptor", "HandOverFailed preemptor"]);
    simulation.assert_cycle(&[]);
}

#[test]
fn refused_dry_run_evicts_nobody_and_is_retried() {
    let mut simulation = Simulation::new();
    simulation.dry_run_outcome = Outcome::Failed(FailureKind::Denied);
    simulation.assert_cycle(&FIRST_CYCLE);
    simulation.assert_cycle(&["lift n0", "clear nomination b/preemptor"]);
    simulation.assert_cycle(&[]);

    simulation.dry_run_outcome = Outcome::Applied;
    simulation.now = simulation.requeue_at.unwrap();
    simulation.run_until_ungated();
}

#[test]
fn capacity_of_an_unbound_preemptor_is_lent_again() {
    let mut simulation = Simulation::new();
    simulation.run_until_ungated();
    simulation.add_gated_pod("a/borrower");
    simulation.assert_cycle(&[]);

    simulation.now = simulation.cluster.nodes[NODE].observed_hold.as_ref().unwrap().deadline;
    simulation.assert_cycle(&["lift n0", "HandOverFailed preemptor"]);
    simulation.assert_cycle(&["clear nomination b/preemptor"]);
    simulation.assert_cycle(&["ungate a/borrower"]);
}

#[test]
fn preemptor_backs_off_only_if_it_is_rejected_or_fails_within_a_minute() {
    for (runtime_seconds, expected) in [(None, true), (Some(59), true), (Some(60), false)] {
        let mut simulation = Simulation::new();
        simulation.run_until_ungated();
        if let Some(seconds) = runtime_seconds {
            simulation.bind_pod(PREEMPTOR);
            simulation.update_object(Kind::Pod, PREEMPTOR, |pod| pod["status"]["startTime"] = json!(START));
            simulation.now = START + Duration::from_secs(seconds);
        }
        simulation.update_object(Kind::Pod, PREEMPTOR, |pod| {
            pod["spec"]["nodeName"] = json!(NODE);
            pod["status"]["phase"] = json!("Failed");
        });
        assert_eq!(simulation.is_preemptor_backing_off(), expected, "{runtime_seconds:?}");
    }
}

#[test]
fn assumed_surge_survives_a_watch_event_that_precedes_the_ungate() {
    let mut simulation = Simulation::new();
    let id = simulation.cluster.find_pod_id(PREEMPTOR).unwrap();
    let pod = &mut simulation.cluster.pods[id];
    (pod.assumed.ungated, pod.surge) = (true, Some(2));
    simulation.update_object(Kind::Pod, PREEMPTOR, |pod| pod["status"]["nominatedNodeName"] = json!(NODE));
    assert_eq!(simulation.cluster.pods[simulation.cluster.find_pod_id(PREEMPTOR).unwrap()].surge, Some(2));
}

fn count_writes(log: &[String], verb: &str) -> usize {
    log.iter().filter(|line| line.starts_with(verb)).count()
}

impl Simulation {
    /// Adds `count` nodes that queue `a` fills with two pods each, and as many gated replicas of one owner in queue `b`.
    fn add_burst(&mut self, count: usize) {
        for index in 1..=count {
            let (mut node, name) = (self.objects[&(Kind::Node, NODE.to_owned())].clone(), format!("n{index}"));
            node["metadata"]["name"] = json!(name);
            self.store_object(Kind::Node, &name, node);
            for (key, age_seconds) in [(format!("a/old-{index}"), 7200), (format!("a/new-{index}"), 3600)] {
                let mut pod = build_pod(&key, age_seconds);
                (pod["spec"]["nodeName"], pod["status"]["phase"]) = (json!(name), json!("Running"));
                self.store_object(Kind::Pod, &key, pod);
            }
            let key = format!("b/replica-{index}");
            self.add_gated_pod(&key);
            self.update_object(Kind::Pod, &key, |pod| {
                pod["metadata"]["ownerReferences"] = build_pod("b/replicas", 0)["metadata"]["ownerReferences"].take();
            });
        }
    }
}

#[test]
fn eight_dry_runs_stand_for_the_replicas_of_a_template() {
    let mut simulation = Simulation::new();
    simulation.add_burst(20);
    simulation.update_object(Kind::Pod, "b/replica-20", |pod| pod["metadata"]["labels"] = json!({"canary": "true"}));
    for key in ["b/replica-18", "b/replica-19"] {
        simulation
            .update_object(Kind::Pod, key, |pod| pod["metadata"]["ownerReferences"][0]["kind"] = json!("Workflow"));
    }
    let log = simulation.run_cycle();
    assert_eq!(count_writes(&log, "dry-run"), 8 + 4, "{log:?}");
    assert!(["b/preemptor", "b/replica-20"].iter().all(|pod| log.contains(&format!("dry-run {pod}"))), "{log:?}");
    let log = simulation.run_cycle();
    assert_eq!([count_writes(&log, "dry-run"), count_writes(&log, "evict")], [0, 21], "{log:?}");
}

#[test]
fn after_a_refusal_every_replica_needs_its_own_dry_run() {
    let mut simulation = Simulation::new();
    simulation.add_burst(20);
    simulation.dry_run_outcome = Outcome::Failed(FailureKind::Denied);
    assert_eq!(count_writes(&simulation.run_cycle(), "dry-run b/replica"), 8);
    simulation.dry_run_outcome = Outcome::Applied;
    let log = simulation.run_cycle();
    assert_eq!([count_writes(&log, "dry-run b/replica"), count_writes(&log, "evict")], [12, 0], "{log:?}");
}

#[test]
fn burst_begins_its_hand_overs_in_waves_and_completes_all() {
    let mut simulation = Simulation::new();
    simulation.add_burst(299);
    let mut log = simulation.run_cycle();
    assert!((128..=129).contains(&count_writes(&log, "nominate")), "{log:?}");
    assert!(simulation.requeue_at < Some(START + Duration::from_secs(1)));
    (0..4).for_each(|_| log.extend(simulation.run_cycle()));
    assert_eq!([count_writes(&log, "nominate"), count_writes(&log, "evict")], [300, 300]);
}

/// kube-scheduler would count the nomination against the node, and reject the ungated pod.
#[test]
fn ungate_waits_for_the_victims_of_a_nomination_that_is_in_flight() {
    let mut simulation = Simulation::new();
    simulation.update_object(Kind::Queue, "a", |queue| queue["spec"]["capacity"]["percent"] = json!(0));
    simulation.update_object(Kind::Queue, "b", |queue| queue["spec"]["capacity"]["percent"] = json!(100));
    simulation.now = START + Duration::from_secs(3);
    simulation.assert_cycle(&FIRST_CYCLE);
    simulation.assert_cycle(&["evict a/new", "Preempted new", "Preempting preemptor"]);
    simulation.add_gated_pod("b/second");
    simulation.drops_pod_patches = true;
    simulation.assert_cycle(&["hold n0", "dry-run b/second", "nominate b/second"]);
    simulation.drops_pod_patches = false;

    simulation.cluster.remove(Kind::Pod, VICTIM, simulation.now);
    simulation.assert_cycle(&[]);
    simulation.update_object(Kind::Pod, "b/second", |pod| pod["status"]["nominatedNodeName"] = json!(NODE));
    simulation.assert_cycle(&["evict a/old", "Preempted old", "Preempting second"]);
    simulation.cluster.remove(Kind::Pod, "a/old", simulation.now);
    assert_eq!(count_writes(&simulation.run_cycle(), "ungate"), 2);
}
