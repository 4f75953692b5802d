//! Configures an audit log from which the history of every pod and node can be reconstructed.

use std::{
    fs::{self, File},
    io::{BufRead, BufReader},
    path::Path,
};

use anyhow::{Context, Result};
use evenkeel_cluster::{Cluster, ClusterOptions};
use serde_json::{Value, json};

use crate::history::find_remaining_artifacts;

/// The API server reads `policy_file` at every start.
pub async fn start_cluster(policy_file: &Path) -> Result<Cluster> {
    let writes = json!({
        "level": "RequestResponse",
        "verbs": ["create", "update", "patch", "delete", "deletecollection"],
        "resources": [
            {"group": "", "resources": ["pods", "pods/*", "nodes", "nodes/*"]},
            {"group": "policy", "resources": ["poddisruptionbudgets"]},
            {"group": "evenkeel.dev", "resources": ["queues"]},
        ],
    });
    let full_lists = json!({
        "level": "RequestResponse",
        "verbs": ["list"],
        "users": ["admin"],
        "resources": [{"group": "", "resources": ["pods", "nodes"]}],
    });
    let policy = json!({
        "apiVersion": "audit.k8s.io/v1",
        "kind": "Policy",
        "omitStages": ["RequestReceived"],
        "omitManagedFields": true,
        "rules": [writes, full_lists],
    });
    fs::write(policy_file, policy.to_string())?;
    // The later flag replaces the default policy, which omits response bodies.
    let api_server_flags = vec![format!("--audit-policy-file={}", policy_file.display())];
    Cluster::start_with(ClusterOptions { audit_log: true, api_server_flags, ..ClusterOptions::default() }).await
}

/// Lists all pods and nodes, which records them in the audit log, and returns whether there are no remaining artifacts.
pub async fn is_drained(cluster: &Cluster) -> Result<bool> {
    let (nodes, pods) = (cluster.list("/api/v1/nodes").await?, cluster.list("/api/v1/pods").await?);
    // An event is written only after its response has been sent.
    tokio::time::sleep(std::time::Duration::from_millis(500)).await;
    Ok(find_remaining_artifacts(&nodes).chain(find_remaining_artifacts(&pods)).next().is_none())
}

/// Streams the audit events, because a long run's log is large. Skips lines truncated by an API server kill.
pub fn read_events(cluster: &Cluster) -> Result<impl Iterator<Item = Value>> {
    let log = File::open(cluster.audit_log_path().context("there is no audit log")?)?;
    Ok(BufReader::new(log).lines().map_while(Result::ok).filter_map(|line| serde_json::from_str(&line).ok()))
}
