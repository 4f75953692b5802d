//! Starts Evenkeel on a real control plane whose nodes are already full.

use std::time::Instant;

use anyhow::Result;
use evenkeel::api::keys;
use evenkeel_cluster::{Cluster, PodView, wait_until};
use futures::{StreamExt, TryStreamExt, stream};
use serde_json::json;
use tokio::{runtime::Runtime, time::sleep};

use super::{
    environment::{CHART, LENDER, PREEMPTOR, SETTLE_DELAY, TIMEOUT, TestEnvironment},
    measure_batch, measure_sequential,
};
use crate::{
    BINARY, BenchmarkConfig,
    measure::{compute_percentile, time_command},
    model::MAX_EVICTIONS_PER_MINUTE,
    synthetic::Size,
    table::Row,
};

/// Timings vary widely at this size on a small machine, so the burst is repeated.
const BURSTS: usize = 3;
const COMMAND_RUNS: usize = 5;
const PODS_PER_NODE: usize = 30;
const PODS_PER_APPLICATION: usize = 25;

pub fn run(config: BenchmarkConfig) -> Result<Vec<Row>> {
    Runtime::new()?.block_on(measure(config.size))
}

async fn measure(size: Size) -> Result<Vec<Row>> {
    let cluster = Cluster::start().await?;
    let installation = cluster.install(CHART, &[]).await?;
    fill_cluster(&cluster, size).await?;
    let mut rows = vec![Row::count("running pods", cluster.kubelet().count_pods(PodView::is_running))];
    let started_at = Instant::now();
    let controller = installation
        .run_controller(BINARY, &["--max-evictions-per-minute", &MAX_EVICTIONS_PER_MINUTE.to_string()])
        .await?;
    rows.push(Row::time("start to ready", started_at.elapsed()));
    rows.push(Row::memory("peak memory by then", controller.read_resource_usage()?.1));

    let environment = TestEnvironment { controller: Some(controller), cluster };
    // Wait for the initial status write of every queue.
    sleep(SETTLE_DELAY * 6).await;
    rows.extend(measure_commands(&environment.cluster).await?);
    for burst in 1..=BURSTS {
        let costs = measure_batch(&environment, PREEMPTOR, size.scale_count(500), 1).await?;
        rows.extend(costs.into_iter().map(|row| row.with_prefix(&format!("burst {burst}"))));
    }
    rows.extend(measure_sequential(&environment, 15).await?.into_iter().map(|row| row.with_prefix("single")));
    Ok(rows)
}

/// Times the commands that answer from the controller's reports, and `kubectl get queues` as their baseline.
async fn measure_commands(cluster: &Cluster) -> Result<Vec<Row>> {
    let has_reports = async || {
        sleep(SETTLE_DELAY).await;
        let reports = cluster.run_kubectl(&["get", "controllerreports", "-A", "-o", "name"]).await.into_stdout()?;
        let namespaces = cluster.list(&format!("/api/v1/namespaces?labelSelector={}", keys::QUEUE)).await?;
        anyhow::Ok(reports.lines().count() > namespaces.len())
    };
    wait_until("a report in every namespace", TIMEOUT * 3, has_reports).await?;
    let labels = ["kubectl get queues", "tree", "why pod-0 -n team-0", "list -n team-0", "list -A"];
    let mut samples = labels.map(|_| Vec::new());
    for _ in 0..COMMAND_RUNS {
        let started_at = Instant::now();
        cluster.run_kubectl(&["get", "queues"]).await.into_stdout()?;
        samples[0].push(started_at.elapsed());
        for (line, samples) in labels.iter().zip(&mut samples).skip(1) {
            let args = Vec::from_iter(line.split(' ').chain(["--kubeconfig"]));
            samples.push(time_command(&args, &[cluster.kubeconfig()])?);
        }
    }
    let medians = samples.map(|mut samples| compute_percentile(&mut samples, 50));
    Ok(labels.into_iter().zip(medians).map(|(label, median)| Row::time(label, median)).collect())
}

/// Fills every core with a pod of a leaf under `LENDER`. The pods set `nodeName`, to skip scheduling.
async fn fill_cluster(cluster: &Cluster, size: Size) -> Result<()> {
    let (nodes, leaves) = (size.node_count(), size.queue_count());
    for name in [LENDER, PREEMPTOR] {
        cluster.add_queue(name, json!({"capacity": {"percent": 50}})).await?;
    }
    cluster.add_namespace(PREEMPTOR, Some(PREEMPTOR)).await?;
    run_concurrently(leaves, async |leaf| {
        let name = format!("team-{leaf}");
        cluster.add_queue(&name, json!({"parent": LENDER, "capacity": {"weight": 1 + leaf % 3}})).await?;
        cluster.add_namespace(&name, None).await
    })
    .await?;
    run_concurrently(nodes, async |node| cluster.add_node(&format!("node-{node}"), PODS_PER_NODE, json!({})).await)
        .await?;
    run_concurrently(nodes * PODS_PER_NODE, async |pod| {
        let (application, node) = (pod / PODS_PER_APPLICATION, format!("node-{}", pod % nodes));
        let labels = json!({keys::APP: format!("app-{application}")});
        let extra = json!({"metadata": {"labels": labels}, "spec": {"nodeName": node}});
        cluster.add_pod(&format!("team-{}", application % leaves), &format!("pod-{pod}"), 1, extra).await
    })
    .await?;
    // Label the namespaces last, because pod creation would otherwise call the webhook before it is running.
    run_concurrently(leaves, async |leaf| {
        let name = format!("team-{leaf}");
        cluster.patch(&format!("/api/v1/namespaces/{name}"), json!({"metadata": {"labels": {keys::QUEUE: name}}})).await
    })
    .await?;
    let is_full = async || {
        sleep(SETTLE_DELAY).await;
        cluster.kubelet().count_pods(PodView::is_running) == nodes * PODS_PER_NODE
    };
    wait_until("the pods to run", TIMEOUT * 3, is_full).await
}

async fn run_concurrently<T>(count: usize, create: impl AsyncFn(usize) -> Result<T>) -> Result<()> {
    stream::iter(0..count).map(async |index| create(index).await.map(drop)).buffer_unordered(8).try_collect().await
}
