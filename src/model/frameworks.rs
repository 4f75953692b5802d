//! The pod labels and pod template paths of well-known frameworks, so that their applications, leaders and users are
//! detected without configuration.

use TemplatePath::{Merged, Metadata, MetadataUnless, OwnAnnotations, Patch, SparkProperties, Template};

use super::{Labels, wire};

type Label = (&'static str, &'static str);

pub struct Framework {
    pub name: &'static str,
    /// Labels whose values together name one application. A pod must have them all.
    pub app: &'static [&'static str],
    /// An additional required label, for frameworks whose `app` labels are too generic to identify them.
    pub marker: Option<Label>,
    /// A pod with any of these is its application's leader.
    pub leader: &'static [Label],
    /// Whether workers are created only after the leader runs. Only such leaders can use up the capacity that their
    /// workers need.
    pub leader_starts_workers: bool,
    pub workloads: &'static [Workload],
}

/// A kind of object from which a controller makes pods.
pub struct Workload {
    pub group: &'static str,
    pub kind: &'static str,
    pub plural: &'static str,
    /// The JSON pointer that `template_paths` are relative to.
    pub base: &'static str,
    pub template_paths: &'static [TemplatePath],
}

/// The location of a pod template in a workload: a JSON pointer in which `*` matches every item of a list or map.
#[derive(Clone, Copy)]
pub enum TemplatePath {
    /// A whole pod template, which may be absent.
    Template(&'static str),
    /// Only `labels` and `annotations` for pods. It may be added if absent.
    Metadata(&'static str),
    /// Like `Metadata`, but must not be added to an object that has a field at the second pointer.
    MetadataUnless(&'static str, &'static str),
    /// Like `Template`, but partial and immutable, so no annotation may be added to it.
    Patch(&'static str),
    /// The map of Spark properties at the pointer, which may be added, and the key prefix of one role's properties.
    SparkProperties(&'static str, &'static str),
    /// One template that is merged from several paths. An earlier path overrides a later one.
    Merged(&'static [TemplatePath]),
    /// The workload's own annotations, for a kind whose templates are stored in another object. The workloads that it
    /// owns inherit its user.
    OwnAnnotations,
}

const fn define_workload(
    group: &'static str,
    kind: &'static str,
    plural: &'static str,
    base: &'static str,
    template_paths: &'static [TemplatePath],
) -> Workload {
    Workload { group, kind, plural, base, template_paths }
}

const TEMPLATE: &[TemplatePath] = &[Template("/template")];
const REPLICA_SPECS: &[TemplatePath] = &[Template("/*/template")];
const SPARK_DRIVER: TemplatePath = SparkProperties("/sparkConf", "spark.kubernetes.driver.");
const SPARK_EXECUTOR: TemplatePath = SparkProperties("/sparkConf", "spark.kubernetes.executor.");
const KUBEFLOW_SPARK: &[TemplatePath] = &[
    Merged(&[Metadata("/driver"), SPARK_DRIVER, Metadata("/driver/template/metadata")]),
    Merged(&[Metadata("/executor"), SPARK_EXECUTOR, Metadata("/executor/template/metadata")]),
];
/// A `podTemplateSpec` is never added: it would replace the application's `podTemplateFile`.
const APACHE_SPARK: &[TemplatePath] = &[
    Merged(&[SPARK_DRIVER, Template("/driverSpec/podTemplateSpec")]),
    Merged(&[SPARK_EXECUTOR, Template("/executorSpec/podTemplateSpec")]),
];
const SPARK_CLUSTER: &[TemplatePath] = &[
    Merged(&[
        Metadata("/masterSpec/statefulSetSpec/template/metadata"),
        Template("/masterSpec/statefulSetSpec/template"),
    ]),
    Merged(&[
        Metadata("/workerSpec/statefulSetSpec/template/metadata"),
        Template("/workerSpec/statefulSetSpec/template"),
    ]),
];
/// `podTemplateOverrides` is the field of Trainer 2.1, and `runtimePatches` that of later versions.
const TRAIN_JOB: &[TemplatePath] = &[
    OwnAnnotations,
    Patch("/podTemplateOverrides/*"),
    Patch("/runtimePatches/*/trainingRuntimeSpec/template/spec/replicatedJobs/*/template/spec/template"),
];
const RAY: &[TemplatePath] = &[Template("/headGroupSpec/template"), Template("/workerGroupSpecs/*/template")];
const RAY_JOB: &[TemplatePath] = &[
    Template("/rayClusterSpec/headGroupSpec/template"),
    Template("/rayClusterSpec/workerGroupSpecs/*/template"),
    Template("/submitterPodTemplate"),
];
/// Under `templateReferencing: Strict`, Argo fails a workflow that sets both.
const ARGO: &[TemplatePath] = &[MetadataUnless("/podMetadata", "/workflowTemplateRef")];

/// DaemonSets are absent because their pods are unmanaged.
const BUILT_IN: &[Workload] = &[
    define_workload("", "ReplicationController", "replicationcontrollers", "/spec", TEMPLATE),
    define_workload("apps", "Deployment", "deployments", "/spec", TEMPLATE),
    define_workload("apps", "ReplicaSet", "replicasets", "/spec", TEMPLATE),
    define_workload("apps", "StatefulSet", "statefulsets", "/spec", TEMPLATE),
    define_workload("batch", "Job", "jobs", "/spec", TEMPLATE),
    define_workload("batch", "CronJob", "cronjobs", "/spec/jobTemplate/spec", TEMPLATE),
];

/// The first entry that matches a pod applies, so frameworks that launch other frameworks come last.
pub const FRAMEWORKS: &[Framework] = &[
    Framework {
        name: "Spark",
        app: &["spark-app-selector"],
        marker: None,
        leader: &[("spark-role", "driver")],
        leader_starts_workers: true,
        workloads: &[
            define_workload("sparkoperator.k8s.io", "SparkApplication", "sparkapplications", "/spec", KUBEFLOW_SPARK),
            define_workload(
                "sparkoperator.k8s.io",
                "ScheduledSparkApplication",
                "scheduledsparkapplications",
                "/spec/template",
                KUBEFLOW_SPARK,
            ),
            define_workload("spark.apache.org", "SparkApplication", "sparkapplications", "/spec", APACHE_SPARK),
        ],
    },
    Framework {
        name: "SparkCluster",
        app: &["spark.operator/spark-cluster-name"],
        marker: None,
        leader: &[("spark-role", "master")],
        leader_starts_workers: false,
        workloads: &[define_workload("spark.apache.org", "SparkCluster", "sparkclusters", "/spec", SPARK_CLUSTER)],
    },
    Framework {
        name: "Ray",
        app: &["ray.io/cluster"],
        marker: None,
        leader: &[("ray.io/node-type", "head")],
        leader_starts_workers: false,
        workloads: &[
            define_workload("ray.io", "RayCluster", "rayclusters", "/spec", RAY),
            define_workload("ray.io", "RayService", "rayservices", "/spec/rayClusterConfig", RAY),
            define_workload("ray.io", "RayJob", "rayjobs", "/spec", RAY_JOB),
            define_workload("ray.io", "RayCronJob", "raycronjobs", "/spec/jobTemplate", RAY_JOB),
        ],
    },
    Framework {
        name: "Flink",
        app: &["app"],
        marker: Some(("type", "flink-native-kubernetes")),
        leader: &[("component", "jobmanager")],
        leader_starts_workers: true,
        workloads: &[define_workload(
            "flink.apache.org",
            "FlinkDeployment",
            "flinkdeployments",
            "/spec",
            &[
                Metadata("/podTemplate/metadata"),
                Template("/jobManager/podTemplate"),
                Template("/taskManager/podTemplate"),
            ],
        )],
    },
    Framework {
        name: "Kubeflow",
        app: &["training.kubeflow.org/job-name"],
        marker: None,
        leader: &[("training.kubeflow.org/job-role", "master"), ("training.kubeflow.org/job-role", "launcher")],
        leader_starts_workers: false,
        workloads: &[
            define_workload("kubeflow.org", "JAXJob", "jaxjobs", "/spec/jaxReplicaSpecs", REPLICA_SPECS),
            define_workload("kubeflow.org", "MPIJob", "mpijobs", "/spec/mpiReplicaSpecs", REPLICA_SPECS),
            define_workload("kubeflow.org", "PaddleJob", "paddlejobs", "/spec/paddleReplicaSpecs", REPLICA_SPECS),
            define_workload("kubeflow.org", "PyTorchJob", "pytorchjobs", "/spec/pytorchReplicaSpecs", REPLICA_SPECS),
            define_workload("kubeflow.org", "TFJob", "tfjobs", "/spec/tfReplicaSpecs", REPLICA_SPECS),
            define_workload("kubeflow.org", "XGBoostJob", "xgboostjobs", "/spec/xgbReplicaSpecs", REPLICA_SPECS),
        ],
    },
    Framework {
        name: "LeaderWorkerSet",
        app: &["leaderworkerset.sigs.k8s.io/name", "leaderworkerset.sigs.k8s.io/group-index"],
        marker: None,
        leader: &[("leaderworkerset.sigs.k8s.io/worker-index", "0")],
        leader_starts_workers: false,
        workloads: &[
            define_workload(
                "leaderworkerset.x-k8s.io",
                "LeaderWorkerSet",
                "leaderworkersets",
                "/spec/leaderWorkerTemplate",
                &[Template("/leaderTemplate"), Template("/workerTemplate")],
            ),
            define_workload(
                "disaggregatedset.x-k8s.io",
                "DisaggregatedSet",
                "disaggregatedsets",
                "/spec/roles",
                &[
                    Template("/*/spec/leaderWorkerTemplate/leaderTemplate"),
                    Template("/*/spec/leaderWorkerTemplate/workerTemplate"),
                ],
            ),
        ],
    },
    Framework {
        name: "JobSet",
        app: &["jobset.sigs.k8s.io/jobset-name"],
        marker: None,
        leader: &[],
        leader_starts_workers: false,
        workloads: &[
            define_workload(
                "jobset.x-k8s.io",
                "JobSet",
                "jobsets",
                "/spec/replicatedJobs",
                &[Template("/*/template/spec/template")],
            ),
            define_workload("trainer.kubeflow.org", "TrainJob", "trainjobs", "/spec", TRAIN_JOB),
        ],
    },
    Framework {
        name: "Argo",
        app: &["workflows.argoproj.io/workflow"],
        marker: None,
        leader: &[],
        leader_starts_workers: false,
        workloads: &[
            define_workload("argoproj.io", "Workflow", "workflows", "/spec", ARGO),
            define_workload("argoproj.io", "CronWorkflow", "cronworkflows", "/spec/workflowSpec", ARGO),
        ],
    },
    Framework {
        name: "Airflow",
        app: &["dag_id", "run_id"],
        marker: None,
        leader: &[],
        leader_starts_workers: false,
        workloads: &[],
    },
];

impl Framework {
    pub fn from_labels(labels: &Labels) -> Option<&'static Self> {
        FRAMEWORKS.iter().find(|framework| {
            framework.app.iter().all(|key| labels.get(key).is_some())
                && framework.marker.is_none_or(|(key, value)| labels.get(key) == Some(value))
        })
    }

    pub fn app_name(&self, labels: &Labels) -> String {
        let values: Vec<_> = self.app.iter().filter_map(|key| labels.get(key)).collect();
        format!("{}/{}", self.name, values.join("/"))
    }

    pub fn is_leader(&self, labels: &Labels) -> bool {
        self.leader.iter().any(|&(key, value)| labels.get(key) == Some(value))
    }
}

impl Workload {
    pub fn all() -> impl Iterator<Item = &'static Self> {
        BUILT_IN.iter().chain(FRAMEWORKS.iter().flat_map(|framework| framework.workloads))
    }

    pub fn find(group: &str, kind: &str) -> Option<&'static Self> {
        Self::all().find(|workload| workload.kind == kind && workload.group == group)
    }

    pub fn from_owner(owner: &wire::OwnerReference) -> Option<&'static Self> {
        Self::find(wire::parse_api_group(&owner.api_version), &owner.kind)
    }

    pub fn stores_user_in_own_annotations(&self) -> bool {
        self.template_paths.iter().any(|path| matches!(path, OwnAnnotations))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn classify(labels: Value) -> Option<(String, bool)> {
        let labels = serde_json::from_value(labels).unwrap();
        Framework::from_labels(&labels).map(|framework| (framework.app_name(&labels), framework.is_leader(&labels)))
    }

    #[test]
    fn labels_name_the_application_and_its_leader() {
        let group = |worker: &str| {
            let key = |name: &str| format!("leaderworkerset.sigs.k8s.io/{name}");
            json!({key("name"): "llm", key("group-index"): "2", key("worker-index"): worker})
        };
        let training = |role| json!({"training.kubeflow.org/job-name": "t", "training.kubeflow.org/job-role": role});
        for (labels, app, is_leader) in [
            (json!({"spark-app-selector": "s", "spark-role": "driver", "dag_id": "d", "run_id": "r"}), "Spark/s", true),
            (json!({"spark-app-selector": "s", "spark-role": "executor"}), "Spark/s", false),
            (json!({"spark.operator/spark-cluster-name": "c", "spark-role": "master"}), "SparkCluster/c", true),
            (json!({"spark.operator/spark-cluster-name": "c", "spark-role": "worker"}), "SparkCluster/c", false),
            (json!({"ray.io/cluster": "r", "ray.io/node-type": "head"}), "Ray/r", true),
            (json!({"app": "f", "type": "flink-native-kubernetes", "component": "jobmanager"}), "Flink/f", true),
            (training("master"), "Kubeflow/t", true),
            (training("launcher"), "Kubeflow/t", true),
            (training("worker"), "Kubeflow/t", false),
            (group("0"), "LeaderWorkerSet/llm/2", true),
            (group("1"), "LeaderWorkerSet/llm/2", false),
            (json!({"jobset.sigs.k8s.io/jobset-name": "j"}), "JobSet/j", false),
            (json!({"workflows.argoproj.io/workflow": "w"}), "Argo/w", false),
            (json!({"dag_id": "d", "run_id": "r"}), "Airflow/d/r", false),
        ] {
            assert_eq!(classify(labels), Some((app.to_owned(), is_leader)));
        }
    }

    #[test]
    fn generic_labels_match_no_framework() {
        assert_eq!(classify(json!({"app": "web", "component": "jobmanager", "run_id": "1"})), None);
    }

    #[test]
    fn chart_webhook_rules_match_the_workloads() {
        let all: Vec<_> = Workload::all().collect();
        let rule = |group: &[&Workload]| {
            let plurals: Vec<_> = group.iter().map(|workload| workload.plural).collect();
            json!({"apiGroups": [group[0].group], "apiVersions": ["*"], "resources": plurals, "operations": ["CREATE", "UPDATE"]})
        };
        let expected: Vec<_> = all.chunk_by(|a, b| a.group == b.group).map(rule).collect();
        let file = concat!(env!("CARGO_MANIFEST_DIR"), "/charts/evenkeel/files/workload-rules.yaml");
        let actual: Vec<Value> = serde_saphyr::from_str(&std::fs::read_to_string(file).unwrap()).unwrap();
        assert_eq!(actual, expected);
    }
}
