//! The running controller on a generated cluster: its start, a relist, and its webhook during a large plan.

pub mod api_server;
pub mod replica;
mod reviews;

use std::{
    net::SocketAddr,
    time::{Duration, Instant},
};

use anyhow::Result;
use futures::FutureExt;
use tokio::{runtime::Builder, time::sleep};

use self::{api_server::ApiServer, replica::Replica, reviews::Reviews};
use crate::{
    BenchmarkConfig,
    model::Model,
    synthetic::{ConstraintMix, SyntheticCluster},
    table::Row,
};

/// Exceeds the eviction delay after a relist, so that it includes the writes of a plan.
const COOLDOWN: Duration = Duration::from_secs(5);
/// With 1,000 queues, continuous scraping would take a core from the controller under test.
const SCRAPE_INTERVAL: Duration = Duration::from_millis(250);

pub fn run(config: BenchmarkConfig) -> Result<Vec<Row>> {
    let synthetic =
        Model::new_converged(SyntheticCluster::generate(config.seed, config.size, ConstraintMix::Mixed))?.synthetic;
    let webhook = replica::find_free_address()?;
    let (server, _runtime) = ApiServer::start(synthetic, webhook)?;
    Builder::new_current_thread().enable_all().build()?.block_on(measure_process(&server, webhook, config))
}

async fn measure_process(server: &ApiServer, webhook: SocketAddr, config: BenchmarkConfig) -> Result<Vec<Row>> {
    let started_at = Instant::now();
    let replica = Replica::start(server.address, webhook).await?;
    replica.wait_until("the controller to be ready", || async { replica.get("/readyz").await.is_ok() }).await?;
    let mut rows = vec![
        Row::time("cold start to ready", started_at.elapsed()),
        Row::time("  of which the stand-in API server wrote lists", server.lock_state().list_duration),
    ];
    wait_until_planned(&replica, Duration::ZERO).await?;
    let client = replica.build_webhook_client(webhook, server.ca_bundle()).await?;
    let reviews = Reviews::new(client, &mut *server.synthetic.write().await).await?;
    rows.extend(reviews.measure_latency("steady state", sleep(config.sample_duration).map(Ok)).await?);
    rows.push(Row::memory("peak memory in steady state", replica.read_peak_memory()?));

    let started_at = Instant::now();
    server.expire_watches();
    wait_until_relisted(&replica, server).await?;
    rows.push(Row::time("relist of everything", started_at.elapsed()));
    sleep(COOLDOWN).await;
    rows.push(Row::memory("peak memory through the relist", replica.read_peak_memory()?));

    rows.extend(measure_preemption(&replica, server, &reviews).await?);
    rows.push(Row::memory("peak memory during preemption", replica.read_peak_memory()?));
    rows.push(Row::time("longest gap between renewals of the Lease", server.lock_state().longest_lease_gap));
    Ok(rows)
}

/// Delivers the preemptors in a relist. Planning is suspended during it, so a single cycle sees all of them.
async fn measure_preemption(replica: &Replica, server: &ApiServer, reviews: &Reviews) -> Result<Vec<Row>> {
    let mut synthetic = server.synthetic.write().await;
    synthetic.add_preemptors();
    server.expire_watches();
    // Let a cycle that is in progress finish.
    sleep(COOLDOWN).await;
    let (planned_before, writes_before) = (replica.get_total_plan_duration().await?, server.lock_state().writes);
    drop(synthetic);
    wait_until_relisted(replica, server).await?;

    let mut rows =
        Vec::from(reviews.measure_latency("during the plan", wait_until_planned(replica, planned_before)).await?);
    rows.push(Row::time("the plan for many preemptors", replica.get_total_plan_duration().await? - planned_before));
    rows.extend(reviews.measure_latency("during its writes", sleep(COOLDOWN).map(Ok)).await?);
    rows.push(Row::count("writes in that time", server.lock_state().writes - writes_before));
    Ok(rows)
}

async fn wait_until_relisted(replica: &Replica, server: &ApiServer) -> Result<()> {
    replica.wait_until("a relist of everything", || async { server.is_all_watched() }).await
}

async fn wait_until_planned(replica: &Replica, before: Duration) -> Result<()> {
    let has_planned = || async {
        sleep(SCRAPE_INTERVAL).await;
        replica.get_total_plan_duration().await.is_ok_and(|total| total > before)
    };
    replica.wait_until("a scheduling cycle", has_planned).await
}
