//! The admission rules.

use super::snapshot::AdmissionSnapshot;
use crate::{
    api::{State, keys},
    model::{Pause, Pod},
    policy::{
        cache::{MAX_GRACE_PERIOD, UNKNOWN_TOPOLOGY_TIMEOUT},
        decisions::PendingReason,
        quota::{EligiblePartitions, NamespaceQueue, PartitionId, QueueId, QueueKey},
        resources::{ResourceId, ResourceVector},
    },
    text,
};

/// The maximum number of names in a message.
const MAX_LISTED_NAMES: usize = 12;

pub struct Submission<'a> {
    pub pod: &'a Pod,
    pub submitter: Submitter<'a>,
    /// False if only the pod's labels and annotations are known.
    pub has_spec: bool,
    /// In an update, the pod or the workload's templates as stored. Their leaves and partitions are not checked again.
    pub previous: &'a [Pod],
}

#[derive(Clone, Copy)]
pub enum Submitter<'a> {
    /// A workload controller, which creates pods for a workload that has already been admitted.
    Controller,
    /// A ServiceAccount or a platform. It may also add pods to an application that is already in the queue.
    Program {
        name: &'a str,
        groups: &'a [String],
    },
    Person {
        name: &'a str,
        groups: &'a [String],
    },
}

/// The default admits the pod unchanged.
#[derive(Debug, Default)]
pub struct AdmissionDecision {
    pub gate: bool,
    /// Whether the pod's queue label names no leaf that its namespace may use.
    pub has_invalid_queue_label: bool,
    pub warnings: Vec<String>,
    pub denial: Option<Denial>,
}

#[derive(Debug)]
pub struct Denial {
    pub message: String,
    /// Whether the pod would be admitted if its application already had a pod in the queue.
    pub awaits_application: bool,
}

impl AdmissionSnapshot {
    /// Reviews a pod of a namespace that, according to the API server, has a queue label.
    pub fn review(&self, submission: &Submission<'_>) -> AdmissionDecision {
        let Submission { pod, submitter, has_spec, previous } = *submission;
        let identity = &pod.identity;
        let is_controller = matches!(submitter, Submitter::Controller);
        if pod.namespace() == self.options.namespace || (identity.is_node_owned && is_controller) {
            return AdmissionDecision::default();
        }
        let may_gate = self.pause != Pause::All
            && pod.node.is_none()
            && !identity.is_node_owned
            && self.options.manages_scheduler(pod.spec.scheduler.as_deref());
        let namespace_queue = match self.config.resolve_namespace(pod.namespace()) {
            NamespaceQueue::Found(queue) => queue,
            // The watch has not delivered the label yet. An unnecessary gate is soon removed, but none can be added later.
            NamespaceQueue::Unlabelled => return AdmissionDecision { gate: may_gate, ..AdmissionDecision::default() },
            NamespaceQueue::Missing(name) => {
                return AdmissionDecision {
                    warnings: vec![self.format_unmanaged_warning(pod, name)],
                    ..AdmissionDecision::default()
                };
            }
        };

        let label = self.find_queue_label(identity);
        let assignment = self.config.tree.assign_leaf(namespace_queue, label);
        // Controllers create most pods and read no warnings, so partitions are computed for them only if `mode` needs it.
        let needs_partitions = has_spec && (!is_controller || self.mode_differs_by_partition(assignment.leaf));
        let eligible = needs_partitions.then(|| self.list_eligible_partitions(pod));
        let partitions = get_partitions_or_default(eligible.as_ref());
        let list_keys = || partitions.iter().map(|&partition| QueueKey { partition, queue: assignment.leaf });
        let list_settings = || list_keys().map(|key| &self.quotas[key].settings);

        let mut warnings = Vec::new();
        if !is_controller {
            if !assignment.matches_label {
                warnings.push(self.format_leaf_warning(namespace_queue, label));
            }
            warnings.extend(self.list_gang_warnings(pod));
            warnings
                .extend(eligible.as_ref().and_then(|eligible| self.find_size_warning(pod, assignment.leaf, eligible)));
            if has_spec && list_settings().any(|settings| settings.restricts_borrowing()) {
                warnings.extend(self.find_non_preemptible_warning(pod));
            }
        }
        AdmissionDecision {
            gate: may_gate && !list_settings().all(|settings| settings.is_observe_mode()),
            has_invalid_queue_label: identity.queue.is_some() && !assignment.matches_label,
            warnings,
            // The planner may choose any eligible partition, so each must accept the pod.
            denial: list_keys().find_map(|key| {
                let was_admitted = |old| self.is_eligible_for(old, has_spec, namespace_queue, key);
                self.find_denial(submission, key).filter(|_| !previous.iter().any(was_admitted))
            }),
        }
    }

    fn is_eligible_for(&self, pod: &Pod, has_spec: bool, namespace_queue: QueueId, key: QueueKey) -> bool {
        let assignment = self.config.tree.assign_leaf(namespace_queue, self.find_queue_label(&pod.identity));
        let eligible = has_spec.then(|| self.list_eligible_partitions(pod));
        assignment.leaf == key.queue && get_partitions_or_default(eligible.as_ref()).contains(&key.partition)
    }

    fn mode_differs_by_partition(&self, queue: QueueId) -> bool {
        let get_mode = |partition| self.quotas[QueueKey { partition, queue }].settings.mode;
        self.config.partitions.ids().any(|partition| get_mode(partition) != get_mode(PartitionId::DEFAULT))
    }

    fn find_denial(&self, submission: &Submission<'_>, key: QueueKey) -> Option<Denial> {
        let (name, groups, is_program) = match submission.submitter {
            Submitter::Controller => return None,
            Submitter::Program { name, groups } => (name, groups, true),
            Submitter::Person { name, groups } => (name, groups, false),
        };
        let settings = &self.quotas[key].settings;
        let has_application = self.has_application_in(&submission.pod.identity, key.queue);
        let describe_queue = || match key.partition {
            PartitionId::DEFAULT => format!("queue {}", self.config.tree.name(key.queue)),
            partition => format!(
                "queue {} on partition {}",
                self.config.tree.name(key.queue),
                self.config.partitions[partition].name
            ),
        };
        let message = match settings.submitters.as_ref().filter(|submitters| !submitters.allows_user(name, groups)) {
            Some(submitters) if !(is_program && has_application) => {
                let (users, groups) = (join_names(&submitters.users), join_names(&submitters.groups));
                format!(
                    "{name} may not submit to {}. Its submitters are users: {users}; groups: {groups}",
                    describe_queue()
                )
            }
            _ if settings.state == State::Stopped && !has_application => {
                format!("{} is Stopped: it lets its applications finish and takes no new ones", describe_queue())
            }
            _ => return None,
        };
        Some(Denial { message, awaits_application: is_program && submission.pod.identity.may_have_siblings() })
    }

    fn format_unmanaged_warning(&self, pod: &Pod, queue: &str) -> String {
        let fault = if self.config.tree.detached().contains_key(queue) {
            "is not in the tree (its status says why)"
        } else {
            "does not exist"
        };
        format!("namespace {} names queue {queue:?}, which {fault}, so its pods are not managed", pod.namespace())
    }

    fn format_leaf_warning(&self, namespace_queue: QueueId, label: Option<&str>) -> String {
        let tree = &self.config.tree;
        let usable = tree.list_leaves().filter(|id| !tree[*id].is_implicit && tree.is_within(*id, namespace_queue));
        let mut choices = Vec::from_iter(usable.map(|id| tree.name(id)));
        choices.sort();
        let fault = match label {
            Some(label) => format!("queue {label:?} is not a leaf that this namespace may use, so"),
            None => "no leaf queue is named; unless its application's leader names one,".to_owned(),
        };
        let guarantee = if tree.is_leaf(namespace_queue) { "" } else { " with no guarantee" };
        let (charged, choices) = (tree.name(namespace_queue), join_names(&choices));
        format!(
            "{fault} the pod is charged to {charged}{guarantee}. Set its label {} to one of: {choices}",
            keys::QUEUE
        )
    }

    fn list_gang_warnings(&self, pod: &Pod) -> Vec<String> {
        let gang = pod.identity.gang.iter();
        let keys = gang.flat_map(|gang| gang.required_topology.iter().chain(&gang.preferred_topology));
        let unknown_keys = keys.filter(|key| self.config.node_index.get_domains(key).labelled.is_empty());
        let minutes = UNKNOWN_TOPOLOGY_TIMEOUT.as_secs() / 60;
        let warnings = unknown_keys.map(|key| {
            format!("no node has the topology label {key}. Unless one gets it within {minutes} minutes, it is ignored")
        });
        pod.identity.gang_warnings.iter().cloned().chain(warnings).collect()
    }

    fn find_non_preemptible_warning(&self, pod: &Pod) -> Option<String> {
        let cause = if pod.spec.grace_period > MAX_GRACE_PERIOD {
            format!("terminationGracePeriodSeconds is over {}", MAX_GRACE_PERIOD.as_secs())
        } else {
            let mut budgets = self.restrictive_budgets.get(pod.namespace())?.iter();
            let (name, _) = budgets.find(|(_, selector)| selector.matches(&pod.labels))?;
            format!("PodDisruptionBudget {name} limits evictions")
        };
        Some(format!("{cause}, so this pod may stay pending rather than borrow another queue's guarantee"))
    }

    /// Why the pod could not start even if nothing else ran.
    fn find_size_warning(&self, pod: &Pod, leaf: QueueId, eligible: &EligiblePartitions) -> Option<String> {
        let (config, requests) = (&self.config, &self.config.devices.estimate_requests(&pod.spec));
        if eligible.is_empty() {
            let reason = PendingReason::NoEligiblePartition(
                config.partitions.find_oversized_request(requests, &config.resources),
            );
            return Some(format!("no existing node could run this pod. {reason}"));
        }
        let request = config.resources.to_vector(requests);
        let describe_limit =
            |partition| self.describe_unattainable_limit(&request, QueueKey { partition, queue: leaf });
        eligible.iter().map(describe_limit).collect::<Option<Vec<_>>>()?.into_iter().next()
    }

    /// A limit of leaf `key` that `request` exceeds by itself.
    fn describe_unattainable_limit(&self, request: &ResourceVector, key: QueueKey) -> Option<String> {
        let (config, partition) = (&self.config, &self.config.partitions[key.partition].name);
        let describe = |setting: &str, queue: QueueId, get_limit: &dyn Fn(ResourceId) -> i64| {
            let resource = request.nonzero_resources().find(|resource| request[*resource] > get_limit(*resource))?;
            let requested = config.resources.to_quantity(resource, request[resource]);
            let (queue, max) = (config.tree.name(queue), requested.format_amount(get_limit(resource)));
            Some(format!(
                "this pod requests {requested}, and {setting} of queue {queue} on partition {partition} is {max}"
            ))
        };
        let describe_ceiling = |queue| {
            let ceiling = self.quotas[key.with_queue(queue)].ceiling.as_ref()?;
            describe("the ceiling", queue, &|resource| ceiling.first_pod_limit[resource])
        };
        let describe_zero_limit = || {
            let limit = self.application_limits.list_on_path(&config.tree, key).find(|limit| limit.max_count == 0)?;
            Some(format!("maxRunningApplications of queue {} is 0", config.tree.name(limit.queue)))
        };
        (config.tree.path(key.queue).find_map(describe_ceiling))
            .or_else(|| describe("userMaxResources", key.queue, &|resource| self.quotas[key].get_user_max(resource)))
            .or_else(describe_zero_limit)
    }
}

pub(super) fn get_partitions_or_default(eligible: Option<&EligiblePartitions>) -> &[PartitionId] {
    eligible.filter(|eligible| !eligible.is_empty()).map_or(&[PartitionId::DEFAULT], EligiblePartitions::as_slice)
}

fn join_names(names: &[impl AsRef<str>]) -> String {
    if names.is_empty() { "none".to_owned() } else { text::join_truncated(names.iter(), MAX_LISTED_NAMES) }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::{
        model::{Cluster, Kind},
        policy::admission::fixture::{add_object, build_cluster, build_pod, build_snapshot, parse_pod},
    };

    const ANN: Submitter<'_> = Submitter::Person { name: "ann", groups: &[] };
    const SERVICE_ACCOUNT: Submitter<'_> = Submitter::Program { name: "robot", groups: &[] };

    fn review_pod(cluster: &Cluster, submitter: Submitter<'_>, extra: Value) -> AdmissionDecision {
        let pod = parse_pod(build_pod(extra));
        build_snapshot(cluster).review(&Submission { pod: &pod, submitter, has_spec: true, previous: &[] })
    }

    fn select_gpu() -> Value {
        json!({"spec": {"nodeSelector": {"pool": "gpu"}}})
    }

    #[test]
    fn unreadable_gang_marker_gets_a_warning_that_names_it() {
        let cluster = build_cluster(json!({}));
        let (kueue_group, yunikorn_app) = ("kueue.x-k8s.io/pod-group-name", "yunikorn.apache.org/app-id");
        for (key, value, fault) in [
            (keys::MIN_MEMBERS, "four", "\"four\" is not a whole number"),
            (keys::MIN_MEMBERS, "-2", "is not a whole number"),
            (keys::MIN_MEMBERS, "4\u{1b}[2J", "\"4\\u{1b}[2J\""),
            ("kueue.x-k8s.io/pod-group-total-count", "99999999999", "from 1 to 150000"),
            ("yunikorn.apache.org/task-groups", "[{", "is not a JSON list"),
            (keys::REQUIRED_TOPOLOGY, "my rack", "is not a valid node label key"),
            ("kueue.x-k8s.io/podset-preferred-topology", "a/b/c", "is not a valid node label key"),
        ] {
            let mut annotations = json!({key: value, yunikorn_app: "app"});
            if key.contains("pod-group") {
                annotations[kueue_group] = json!("group");
            }
            let decision = review_pod(&cluster, ANN, json!({"metadata": {"annotations": annotations}}));
            let [warning] = &decision.warnings[..] else { panic!("{key}: {:?}", decision.warnings) };
            assert!(warning.starts_with(key) && warning.contains(fault), "{warning}");
        }
        let list_warnings = |key| {
            review_pod(&cluster, ANN, json!({"metadata": {"annotations": {keys::REQUIRED_TOPOLOGY: key}}})).warnings
        };
        assert!(list_warnings("rak")[0].starts_with("no node has the topology label rak."));
        assert_eq!(list_warnings("pool"), [""; 0]);
    }

    #[test]
    fn only_managed_pods_of_enforcing_queues_are_gated() {
        let mut cluster = build_cluster(json!({"partitions": {"gpu": {"mode": "Observe"}}}));
        cluster.options.schedulers.push("listed".to_owned());
        for (extra, gated) in [
            (json!({}), true),
            (json!({"spec": {"schedulerName": "listed"}}), true),
            (json!({"spec": {"schedulerName": "gke.io/optimize-utilization-scheduler"}}), true),
            (json!({"metadata": {"namespace": "unseen"}}), true),
            (json!({"metadata": {"namespace": "lost"}}), false),
            (json!({"metadata": {"ownerReferences": [{"kind": "DaemonSet"}]}}), false),
            (json!({"spec": {"schedulerName": "other"}}), false),
            (json!({"spec": {"nodeName": "cpu"}}), false),
            (select_gpu(), false),
        ] {
            for submitter in [ANN, Submitter::Controller] {
                assert_eq!(review_pod(&cluster, submitter, extra.clone()).gate, gated, "{extra}");
            }
        }
        cluster.pause = Pause::All;
        assert!(!review_pod(&cluster, ANN, json!({})).gate);
    }

    #[test]
    fn a_percent_admits_any_first_pod_but_protection_does_not() {
        let warnings = |leaf| review_pod(&build_cluster(leaf), ANN, json!({})).warnings;
        assert!(warnings(json!({"maxCapacity": {"percent": 10}})).is_empty());
        assert_eq!(
            warnings(json!({"capacity": {"percent": 25}, "disablePreemption": true})),
            ["this pod requests 4 cpu, and the ceiling of queue leaf on partition default is 2"]
        );
    }

    #[test]
    fn pod_that_can_never_pass_a_user_or_application_limit_gets_a_warning() {
        let list_warnings = |leaf| review_pod(&build_cluster(leaf), ANN, json!({})).warnings;
        assert!(list_warnings(json!({"userMaxResources": {"cpu": 4}, "maxRunningApplications": 1})).is_empty());
        assert_eq!(
            list_warnings(json!({"userMaxResources": {"cpu": 3}})),
            ["this pod requests 4 cpu, and userMaxResources of queue leaf on partition default is 3"]
        );
        assert_eq!(list_warnings(json!({"maxRunningApplications": 0})), ["maxRunningApplications of queue leaf is 0"]);
    }

    #[test]
    fn non_preemptible_pod_gets_a_warning_unless_its_queue_allows_borrowing() {
        let count_warnings = |leaf, grace_seconds: u32| {
            let extra = json!({"spec": {"terminationGracePeriodSeconds": grace_seconds}});
            review_pod(&build_cluster(leaf), ANN, extra).warnings.len()
        };
        assert_eq!(count_warnings(json!({}), 600), 0);
        assert_eq!(count_warnings(json!({}), 601), 1);
        assert_eq!(count_warnings(json!({"allowNonPreemptibleBorrowing": true}), 601), 0);

        let mut cluster = build_cluster(json!({}));
        let spec = json!({"selector": {}, "maxUnavailable": 1});
        let budget = json!({"metadata": {"name": "web", "namespace": "team"}, "spec": spec});
        add_object(&mut cluster, Kind::DisruptionBudget, budget);
        assert!(review_pod(&cluster, ANN, json!({})).warnings[0].starts_with("PodDisruptionBudget team/web"));
    }

    #[test]
    fn the_submitters_of_a_partition_apply_to_every_pod_that_can_run_there() {
        let cluster = build_cluster(json!({"partitions": {"gpu": {"submitters": {"groups": ["lab"]}}}}));
        assert!(review_pod(&cluster, ANN, json!({})).denial.is_none());
        let fake_daemon_pod = evenkeel_cluster::merge_json(
            select_gpu(),
            json!({"metadata": {"ownerReferences": [{"kind": "DaemonSet"}]}}),
        );
        for extra in [select_gpu(), fake_daemon_pod, json!({"spec": {"nodeName": "gpu"}})] {
            let expected =
                "ann may not submit to queue leaf on partition gpu. Its submitters are users: none; groups: lab";
            assert_eq!(review_pod(&cluster, ANN, extra).denial.unwrap().message, expected);
        }
    }

    #[test]
    fn an_update_is_checked_only_on_a_new_partition_or_leaf() {
        let snapshot = build_snapshot(&build_cluster(json!({"submitters": {"users": ["bob"]}})));
        let (unlabelled, relabelled) =
            (json!({"metadata": {"labels": null}}), json!({"metadata": {"labels": {"version": "2"}}}));
        for (old, new, is_denied) in [
            (json!({}), relabelled.clone(), false),
            (select_gpu(), evenkeel_cluster::merge_json(select_gpu(), relabelled), false),
            (json!({}), select_gpu(), true),
            (select_gpu(), json!({}), true),
            (unlabelled, json!({}), true),
        ] {
            let parse = |extra: &Value| parse_pod(evenkeel_cluster::merge_json(build_pod(json!({})), extra.clone()));
            let submission = Submission { pod: &parse(&new), submitter: ANN, has_spec: true, previous: &[parse(&old)] };
            assert_eq!(snapshot.review(&submission).denial.is_some(), is_denied, "{old} to {new}");
        }
    }

    #[test]
    fn a_program_may_join_an_application_in_its_leaders_leaf() {
        let mut cluster = build_cluster(json!({"state": "Stopped", "submitters": {"users": ["bob"]}}));
        let spark = |role, queue: Value| json!({"metadata": {"labels": {"spark-app-selector": "a", "spark-role": role, keys::QUEUE: queue}}});
        assert!(
            review_pod(&cluster, SERVICE_ACCOUNT, spark("executor", "leaf".into())).denial.unwrap().awaits_application
        );
        assert!(!review_pod(&cluster, SERVICE_ACCOUNT, json!({})).denial.unwrap().awaits_application);

        add_object(&mut cluster, Kind::Pod, build_pod(spark("driver", "leaf".into())));
        let joined = review_pod(&cluster, SERVICE_ACCOUNT, spark("executor", Value::Null));
        assert!(joined.denial.is_none() && joined.warnings.is_empty());
        assert!(review_pod(&cluster, ANN, spark("executor", Value::Null)).denial.is_some());
    }
}
