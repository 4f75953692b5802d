//! The objects of one installation that the commands read and delete.

use anyhow::{Context, Result, bail};
use kube::Client;
use serde_json::Value;

use crate::{
    api::INSTALLATION,
    client::{self, ApiError, KubeconfigArgs, Request},
    model::{Options, Pause},
};

/// The environment variable that gives Evenkeel's namespace to every command except `run`.
pub const NAMESPACE_VARIABLE: &str = "EVENKEEL_NAMESPACE";

/// Selects the installation that a command acts on. These commands take no pod, so `-n` is Evenkeel's namespace.
#[derive(clap::Args)]
pub struct InstallationArgs {
    /// The namespace that Evenkeel is installed in
    #[arg(short, long, default_value_t = Options::default().namespace, value_parser = parse_namespace)]
    #[arg(value_name = "NAME", visible_alias = "evenkeel-namespace", env = NAMESPACE_VARIABLE)]
    pub namespace: String,
    #[command(flatten)]
    pub access: KubeconfigArgs,
}

/// Validates a namespace name from a flag, because the name is interpolated into request paths.
pub fn parse_namespace(name: &str) -> Result<String, &'static str> {
    let is_allowed = |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'-';
    let is_valid = (1..=63).contains(&name.len()) && name.bytes().all(is_allowed);
    is_valid.then(|| name.to_owned()).ok_or("a namespace name must have 1 to 63 lower-case letters, digits and dashes")
}

pub fn build_lease_path(namespace: &str) -> String {
    format!("/apis/coordination.k8s.io/v1/namespaces/{namespace}/leases/{INSTALLATION}")
}

pub struct Installation {
    pub client: Client,
    pub namespace: String,
}

impl Installation {
    pub async fn connect(target: InstallationArgs) -> Result<Self> {
        Ok(Self { client: client::connect(&target.access).await?, namespace: target.namespace })
    }

    pub fn config_maps_path(&self) -> String {
        format!("/api/v1/namespaces/{}/configmaps", self.namespace)
    }

    pub fn pause_config_map_path(&self) -> String {
        format!("{}/{}", self.config_maps_path(), Pause::CONFIG_MAP)
    }

    pub fn lease_path(&self) -> String {
        build_lease_path(&self.namespace)
    }

    pub async fn get_webhook_configuration(&self) -> Result<Option<Value>> {
        let path = format!("/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations/{INSTALLATION}");
        self.get(&path).await.context("cannot read the webhook configuration")
    }

    /// Fails if the chart's ServiceAccount is not found: a pause ConfigMap in the wrong namespace has no effect.
    pub async fn require_installed(&self) -> Result<()> {
        let namespace = &self.namespace;
        let account = format!("/api/v1/namespaces/{namespace}/serviceaccounts/{INSTALLATION}");
        match client::send_request(&self.client, Request::get(account)).await {
            Err(ApiError::NotFound(_)) => bail!(
                "Evenkeel is not installed in the namespace {namespace}, which has no ServiceAccount {INSTALLATION}; \
                 pass --namespace (`helm list --all-namespaces` shows where it is)"
            ),
            // Other errors are ignored: the user may be authorized to write only the pause ConfigMap.
            _ => Ok(()),
        }
    }

    pub async fn get(&self, path: &str) -> Result<Option<Value>> {
        let body = client::get_optional(&self.client, path).await?;
        Ok(body.map(|body| serde_json::from_slice(&body)).transpose()?)
    }

    /// Deletes the object at `path`, and returns whether it existed.
    pub async fn delete(&self, path: &str) -> Result<bool> {
        let Some(object) = self.get(path).await? else { return Ok(false) };
        let uid = object["metadata"]["uid"].as_str().unwrap_or_default();
        match client::send_request(&self.client, Request::delete(path, uid)).await {
            Ok(_) | Err(ApiError::NotFound(_)) => Ok(true),
            Err(error) => Err(error.into()),
        }
    }
}
