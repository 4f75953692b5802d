//! An `evenkeel run` process connected to the mock API server.

use std::{
    fs::{self, File},
    net::{Ipv4Addr, SocketAddr, TcpListener},
    path::PathBuf,
    time::Duration,
};

use anyhow::{Context, Result, bail};
use evenkeel::client::{self, KubeconfigArgs, Request};
use evenkeel_cluster::wait_until;
use kube::Client;
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::process::{Child, Command};

use crate::{BINARY, measure::read_peak_memory, model::MAX_EVICTIONS_PER_MINUTE};

const TIMEOUT: Duration = Duration::from_secs(600);

/// Killed when dropped.
pub struct Replica {
    process: Child,
    probes: Client,
    dir: TempDir,
}

/// Returns a loopback address whose port was free at the time of the call.
pub fn find_free_address() -> Result<SocketAddr> {
    Ok(TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr()?)
}

pub fn write_kubeconfig(dir: &TempDir, name: &str, cluster: Value) -> Result<PathBuf> {
    let path = dir.path().join(name);
    let config = json!({
        "current-context": name,
        "clusters": [{"name": name, "cluster": cluster}],
        "users": [{"name": name, "user": {}}],
        "contexts": [{"name": name, "context": {"cluster": name, "user": name}}],
    });
    fs::write(&path, config.to_string())?;
    Ok(path)
}

/// Creates a client with keep-alive and TCP_NODELAY, like the API server's webhook client.
async fn connect(dir: &TempDir, name: &str, cluster: Value) -> Result<Client> {
    client::connect(&KubeconfigArgs { kubeconfig: Some(write_kubeconfig(dir, name, cluster)?), context: None }).await
}

impl Replica {
    pub async fn start(api_server: SocketAddr, webhook: SocketAddr) -> Result<Self> {
        let (dir, listen) = (tempfile::tempdir()?, find_free_address()?);
        let probes = connect(&dir, "probes", json!({"server": format!("http://{listen}")})).await?;
        let process = Command::new(BINARY)
            .args(["run", "--listen", &listen.to_string(), "--webhook-listen", &webhook.to_string()])
            .args(["--max-evictions-per-minute", &MAX_EVICTIONS_PER_MINUTE.to_string(), "--kubeconfig"])
            .arg(write_kubeconfig(&dir, "api-server", json!({"server": format!("http://{api_server}")}))?)
            .env_clear()
            .stderr(File::create(dir.path().join("log"))?)
            .kill_on_drop(true)
            .spawn()?;
        Ok(Self { process, probes, dir })
    }

    pub async fn build_webhook_client(&self, webhook: SocketAddr, ca_bundle: Value) -> Result<Client> {
        let cluster = json!({"server": format!("https://{webhook}"), "certificate-authority-data": ca_bundle});
        connect(&self.dir, "webhook", cluster).await
    }

    /// Waits for `condition`. Fails immediately if the process has exited.
    pub async fn wait_until<F: Future<Output = bool>>(
        &self,
        description: &str,
        condition: impl Fn() -> F,
    ) -> Result<()> {
        let result =
            wait_until(description, TIMEOUT, || async { self.read_peak_memory().is_err() || condition().await }).await;
        if result.is_err() || self.read_peak_memory().is_err() {
            let log = fs::read_to_string(self.dir.path().join("log"))?;
            let lines: Vec<_> = log.lines().collect();
            bail!(
                "timeout or exit while waiting for {description}; last log lines:\n{}",
                lines[lines.len().saturating_sub(20)..].join("\n")
            );
        }
        Ok(())
    }

    pub async fn get(&self, path: &str) -> Result<String> {
        Ok(String::from_utf8(client::send_request(&self.probes, Request::get(path)).await?)?)
    }

    /// Returns the total duration of all completed cycles.
    pub async fn get_total_plan_duration(&self) -> Result<Duration> {
        let metrics = self.get("/metrics").await?;
        let sum = metrics.lines().find_map(|line| line.strip_prefix("evenkeel_plan_duration_seconds_sum "));
        Ok(Duration::from_secs_f64(sum.context("/metrics has no evenkeel_plan_duration_seconds_sum")?.parse()?))
    }

    pub fn read_peak_memory(&self) -> Result<f64> {
        read_peak_memory(self.process.id().context("the controller has exited")?)
    }
}
