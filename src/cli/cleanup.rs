//! `evenkeel cleanup`: removes the gates, holds, notices, placeholders, Job suspensions and reports of a stopped or
//! uninstalled controller.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use futures::{StreamExt, stream};
use k8s_openapi::api::coordination::v1::Lease;
use serde_json::Value;
use tokio::time::{Instant, sleep};

use super::{
    artifacts,
    installation::{Installation, InstallationArgs},
    terminal::warn,
};
use crate::{
    api::report::ReportName,
    client::{self, is_not_found},
    leader_election::get_holder,
};

/// Covers two Lease renewals. The Lease's age is not enough: the Lease of a replica that was just killed looks unexpired.
const LEASE_OBSERVATION_PERIOD: Duration = Duration::from_secs(5);
const POLL_INTERVAL: Duration = Duration::from_millis(250);

#[derive(clap::Args)]
pub struct Arguments {
    /// Clean up even if a controller is running. The controller will gate new pods again
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    target: InstallationArgs,
}

pub async fn run(arguments: Arguments) -> Result<()> {
    let installation = Installation::connect(arguments.target).await?;
    let webhook = installation.get_webhook_configuration().await?;
    if let Some(webhook) = webhook.as_ref().filter(|_| !arguments.force) {
        require_stopped_controller(&installation, webhook).await?;
    }
    // No replica gates pods without an unexpired Lease. Ungating pending pods matters more, so a failure is only a warning.
    if let Err(error) = installation.delete(&installation.lease_path()).await {
        warn(format_args!("cannot delete the Lease: {error:#}"));
    }
    artifacts::remove_all(&installation).await?;
    // While Evenkeel is installed, the eviction histories remain for the next controller.
    let history = webhook.is_none().then_some(ReportName::Evictions);
    for name in [ReportName::Applications, ReportName::Cluster].into_iter().chain(history) {
        if let Err(error) = delete_reports(&installation, name).await {
            warn(format_args!("cannot delete the controllerreports named {}: {error:#}", name.as_str()));
        }
    }
    if webhook.is_none() {
        // Evenkeel is uninstalled, and a remaining pause ConfigMap would pause the next installation.
        installation
            .delete(&installation.pause_config_map_path())
            .await
            .context("cannot delete the pause ConfigMap")?;
    }
    Ok(())
}

async fn delete_reports(installation: &Installation, name: ReportName) -> Result<()> {
    let reports = match client::list_reports(&installation.client, name, None).await {
        Err(error) if is_not_found(&error) => return Ok(()),
        result => result?,
    };
    let paths = reports.into_iter().flatten().filter_map(|report| Some(name.build_path(&report.metadata.namespace?)));
    let deletions = stream::iter(paths).map(async |path| installation.delete(&path).await);
    let results: Vec<_> = deletions.buffer_unordered(artifacts::MAX_CONCURRENT_WRITES).collect().await;
    results.into_iter().try_for_each(|result| result.map(drop))
}

async fn require_stopped_controller(installation: &Installation, webhook: &Value) -> Result<()> {
    if let Some(installed_namespace) = webhook["webhooks"][0]["clientConfig"]["service"]["namespace"].as_str() {
        let requested_namespace = &installation.namespace;
        ensure!(
            installed_namespace == requested_namespace,
            "Evenkeel is installed in {installed_namespace}, not {requested_namespace}; pass --namespace"
        );
    }
    let get_renew_time = async || {
        let lease = installation.get(&installation.lease_path()).await.context("cannot read the Lease")?;
        let lease = lease.map(serde_json::from_value::<Lease>).transpose()?;
        anyhow::Ok(lease.filter(|lease| get_holder(lease).is_some()).and_then(|lease| lease.spec?.renew_time))
    };
    let initial_renew_time = get_renew_time().await?;
    let deadline = Instant::now() + LEASE_OBSERVATION_PERIOD;
    while Instant::now() < deadline {
        sleep(POLL_INTERVAL).await;
        let renew_time = get_renew_time().await?;
        if renew_time.is_some() && renew_time != initial_renew_time {
            bail!(
                "a controller is running and would gate pods again; \
                 use `evenkeel pause --all` to remove all gates and holds while it runs, or pass --force"
            );
        }
    }
    Ok(())
}
