//! Each kind of API write, against the real API server with the chart's ServiceAccount and policies.

use std::assert_matches;

use anyhow::{Context, Result};
use evenkeel::{
    api::{
        hold::{Hold, Purpose},
        keys,
    },
    client::{
        self, ApiError, Request,
        patches::{self, PodChange},
    },
    model::{self, Kind, Node, Operator, Pod, Requirement, Time},
};
use evenkeel_cluster::{Cluster, wait_until};
use serde_json::{Value, json};

use crate::support::{SYSTEM_NAMESPACE, TIMEOUT, connect, start_cluster};

const NODE_PATH: &str = "/api/v1/nodes/node";
const PODS_PATH: &str = "/api/v1/namespaces/team/pods";
const BUDGETS_PATH: &str = "/apis/policy/v1/namespaces/team/poddisruptionbudgets";

struct Fixture {
    cluster: Cluster,
    client: kube::Client,
}

#[tokio::test]
async fn writes_change_only_managed_fields_of_the_intended_object() -> Result<()> {
    let (_cluster_guard, cluster) = start_cluster().await?;
    let installation = cluster.install("charts/evenkeel", &[]).await?;
    cluster.add_namespace("team", Some("team")).await?;
    let fixture = Fixture { client: connect(installation.kubeconfig()).await?, cluster };
    fixture.check_hold_add_and_remove().await?;
    fixture.check_ungate_preserves_foreign_fields().await?;
    fixture.check_writes_to_recreated_pod_fail().await?;
    fixture.check_budgets_block_evictions().await
}

impl Fixture {
    async fn list_objects(&self, kind: Kind) -> Result<model::Cluster> {
        let mut listed = model::Cluster::default();
        client::list_objects(&self.client, kind, SYSTEM_NAMESPACE, |object| _ = listed.apply(object, Time::now()))
            .await?;
        Ok(listed)
    }

    async fn get_node(&self) -> Result<Node> {
        self.list_objects(Kind::Node).await?.nodes.remove("node").context("no node")
    }

    async fn get_pod(&self, name: &str) -> Result<Pod> {
        let listed = self.list_objects(Kind::Pod).await?;
        Ok(listed.pods[listed.find_pod_id(&format!("team/{name}")).context("no such pod")?].clone())
    }

    async fn send(&self, request: Request) -> Result<Value, ApiError> {
        client::send_request(&self.client, request).await.map(|body| serde_json::from_slice(&body).expect("JSON"))
    }

    /// Retries on conflict with a fresh read, because built-in controllers also write to the node.
    async fn set_hold(&self, hold: Option<&Hold>) -> Result<Value> {
        let attempt = async || Ok(Some(self.send(patches::build_hold_patch(&self.get_node().await?, hold)).await?));
        wait_until("the hold to be written", TIMEOUT, attempt).await
    }

    async fn check_hold_add_and_remove(&self) -> Result<()> {
        let foreign_taint =
            json!({"key": "foreign", "effect": "PreferNoSchedule", "timeAdded": "2024-01-01T00:00:00Z"});
        let annotations = json!({keys::DO_NOT_DISRUPT: "true", "note": "foreign"});
        let overrides = json!({"metadata": {"annotations": annotations}, "spec": {"taints": [foreign_taint]}});
        self.cluster.add_node("node", 8, overrides).await?;
        let stale = self.get_node().await?;

        let hold = Hold {
            id: "one".into(),
            purpose: Purpose::HandOver,
            deadline: Time(1000),
            claimants: vec![],
            has_taint: true,
        };
        assert_eq!(self.set_hold(Some(&hold)).await?["kind"], "PartialObjectMetadata");
        self.set_hold(Some(&hold)).await?;
        assert_eq!(self.get_node().await?.observed_hold, Some(hold));
        let held = self.cluster.get(NODE_PATH).await?;
        assert_eq!(held["metadata"]["annotations"][keys::KEEP_NODE[0]], "true");
        assert_eq!(held["metadata"]["annotations"][keys::HOLD_ADDED], keys::KEEP_NODE[0]);
        assert_matches!(self.send(patches::build_hold_patch(&stale, None)).await, Err(ApiError::Conflict(_)));

        self.set_hold(None).await?;
        let mut after_removal = self.cluster.get(NODE_PATH).await?;
        assert_eq!(after_removal["spec"]["taints"], json!([foreign_taint]));
        let remaining = after_removal["metadata"]["annotations"].as_object_mut().context("no annotations")?;
        remaining.remove("node.alpha.kubernetes.io/ttl");
        assert_eq!(json!(remaining), annotations);
        Ok(())
    }

    async fn check_ungate_preserves_foreign_fields(&self) -> Result<()> {
        const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";
        let zone = |zone| json!({"key": "zone", "operator": "In", "values": [zone]});
        let terms = json!([{"matchExpressions": [zone("a")]}, {"matchExpressions": [zone("b")]}]);
        let spec = json!({
            "schedulingGates": [{"name": "example.com/foreign"}, {"name": keys::GATE}],
            "tolerations": [{"key": "gpu", "operator": "Exists"}],
            "affinity": {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": terms}}},
        });
        let metadata = json!({"annotations": {"note": "foreign", keys::EVICT_AFTER: "soon"}});
        let before = self.cluster.add_pod("team", "gated", 1, json!({"metadata": metadata, "spec": spec})).await?;

        let first = PodChange { tolerate: Some("one".into()), ..PodChange::default() };
        self.send(patches::build_pod_patch(&self.get_pod("gated").await?, &first)).await?;
        let pod = self.get_pod("gated").await?;
        self.send(patches::build_nomination_patch(&pod.reference(), Some("node"))).await?;
        let pool = Requirement::new("pool", Operator::NotIn, "gpu");
        let ungate_change = PodChange {
            ungate: true,
            tolerate: Some("two".into()),
            partition_affinity: vec![pool.clone()],
            queue_label: Some("leaf".into()),
            annotations: vec![(keys::STARTED, Some("Claim".into())), (keys::EVICT_AFTER, None)],
            job_tracking: None,
        };
        self.send(patches::build_pod_patch(&pod, &ungate_change)).await?;

        let after = self.cluster.get(&format!("{PODS_PATH}/gated")).await?;
        assert_eq!(after["spec"]["schedulingGates"], json!([{"name": "example.com/foreign"}]));
        assert_eq!(after["metadata"]["annotations"], json!({"note": "foreign", keys::STARTED: "Claim"}));
        assert_eq!(after["metadata"]["labels"], json!({keys::QUEUE: "leaf"}));
        assert_eq!(after["status"]["nominatedNodeName"], "node");
        let narrowed = json!([{"matchExpressions": [zone("a"), pool]}, {"matchExpressions": [zone("b"), pool]}]);
        assert_eq!(after["spec"]["affinity"]["nodeAffinity"][REQUIRED]["nodeSelectorTerms"], narrowed);
        let tolerations = |pod: &Value| pod["spec"]["tolerations"].as_array().cloned().unwrap_or_default();
        assert!(tolerations(&after).starts_with(&tolerations(&before)));
        assert_eq!(*self.get_pod("gated").await?.tolerated_holds, ["one".into(), "two".into()]);

        let deletion = Request::delete(patches::build_pod_path(&pod), &pod.uid);
        assert_matches!(self.send(deletion).await, Err(ApiError::Denied(_)));
        Ok(())
    }

    async fn check_writes_to_recreated_pod_fail(&self) -> Result<()> {
        let gated = json!({"spec": {"schedulingGates": [{"name": keys::GATE}]}});
        self.cluster.add_pod("team", "recreated", 1, gated.clone()).await?;
        let old = self.get_pod("recreated").await?;
        let ungate = patches::build_pod_patch(&old, &PodChange { ungate: true, ..PodChange::default() });
        let writes = [ungate, patches::build_nomination_patch(&old.reference(), Some("node"))];

        self.cluster.delete(&patches::build_pod_path(&old)).await?;
        for write in writes.iter().cloned().chain([patches::build_eviction(&old.reference(), false)]) {
            let result = self.send(write).await;
            assert_matches!(result, Err(ApiError::NotFound(_)));
        }
        let new = self.cluster.add_pod("team", "recreated", 1, gated).await?;
        for write in writes {
            let result = self.send(write).await;
            assert_matches!(result, Err(ApiError::Conflict(_)));
        }
        let deletion =
            client::send_request(&self.cluster.client(), Request::delete(patches::build_pod_path(&old), &old.uid))
                .await;
        assert_matches!(deletion, Err(ApiError::Conflict(_)));
        assert_eq!(self.cluster.get(&patches::build_pod_path(&old)).await?, new);
        Ok(())
    }

    async fn check_budgets_block_evictions(&self) -> Result<()> {
        self.cluster.add_pod("team", "victim", 1, json!({"metadata": {"labels": {"app": "victim"}}})).await?;
        let ready = async || Ok(Some(self.get_pod("victim").await?).filter(|pod| pod.phase == model::Phase::Ready));
        let victim = wait_until("a ready victim", TIMEOUT, ready).await?;

        self.send(patches::build_eviction(&victim.reference(), true)).await?;
        let result = self
            .send(patches::build_eviction(&Pod { uid: "another".into(), ..victim.clone() }.reference(), false))
            .await;
        assert_matches!(result, Err(ApiError::Conflict(_)));

        for (name, message) in [("first", "budget first"), ("second", "more than one")] {
            let spec = json!({"minAvailable": 1, "selector": {"matchLabels": {"app": "victim"}}});
            self.cluster.post(BUDGETS_PATH, json!({"metadata": {"name": name}, "spec": spec})).await?;
            let result = self.send(patches::build_eviction(&victim.reference(), false)).await;
            assert_matches!(&result, Err(ApiError::DisruptionBudget(detail)) if detail.contains(message));
        }
        assert!(self.get_pod("victim").await?.is_running());

        self.cluster.delete(BUDGETS_PATH).await?;
        self.send(patches::build_eviction(&victim.reference(), false)).await?;
        wait_until("the victim to be deleted", TIMEOUT, async || self.get_pod("victim").await.is_err()).await
    }
}
