//! Reads what the controller has published, and whether it is running.

use anyhow::Result;
use k8s_openapi::api::coordination::v1::Lease;
use kube::Client;
use serde::de::DeserializeOwned;

use super::{installation::build_lease_path, terminal::warn};
use crate::{
    api::report::{ControllerReport, ReportName},
    client::{self, ApiError, Request, is_denied},
    leader_election::{LeaseState, read_lease_state},
    model::{Cluster, EvictionHistory, Options, Time},
    policy::ClusterReport,
};

/// For the commands that can answer from the controller's reports.
#[derive(clap::Args)]
pub struct RecomputeArgs {
    /// Read the whole cluster and plan locally, instead of using what the controller has published
    #[arg(long)]
    pub recompute: bool,
}

/// The parsed data of a report.
pub struct Published<T> {
    pub namespace: String,
    pub data: T,
    pub updated_at: Time,
    pub controller_namespace: String,
}

impl<T: DeserializeOwned> Published<T> {
    /// Warns and returns `None` if the data cannot be read.
    fn parse(ControllerReport { metadata, spec }: ControllerReport) -> Option<Self> {
        let (namespace, name) = (metadata.namespace?, metadata.name?);
        let data = spec
            .parse_data()
            .inspect_err(|error| warn(format_args!("cannot read the controller's report {namespace}/{name}: {error}")))
            .ok()?;
        Some(Self { namespace, data, updated_at: spec.updated_at, controller_namespace: spec.controller_namespace })
    }

    /// Returns `None` if the report is missing, forbidden or unreadable.
    pub async fn fetch(client: &Client, name: ReportName, namespace: &str) -> Result<Option<Self>> {
        match client::get_report(client, name, namespace).await {
            Err(error) if is_denied(&error) => Ok(None),
            result => Ok(result?.and_then(Self::parse)),
        }
    }

    /// The readable reports of `namespace` or, for `None`, of all namespaces. Warns about the others.
    pub async fn list(client: &Client, name: ReportName, namespace: Option<&str>) -> Result<Vec<Self>> {
        let warn_unreadable = |error: &_| warn(format_args!("cannot read a report named {}: {error}", name.as_str()));
        let reports = client::list_reports(client, name, namespace).await?.into_iter();
        Ok(reports.filter_map(|report| Self::parse(report.inspect_err(warn_unreadable).ok()?)).collect())
    }
}

/// Returns `None` if the Lease cannot be read.
pub async fn fetch_lease_state(client: &Client, evenkeel_namespace: &str) -> Option<LeaseState> {
    match client::send_request(client, Request::get(build_lease_path(evenkeel_namespace))).await {
        Ok(body) => Some(read_lease_state(&serde_json::from_slice::<Lease>(&body).ok()?)),
        Err(ApiError::NotFound(_)) => Some(LeaseState::Vacant),
        Err(_) => None,
    }
}

/// What a local plan needs in order to match the controller's.
#[derive(Default)]
pub struct ControllerStatus {
    is_stopped: bool,
    is_lease_unreadable: bool,
    /// Set only while the controller keeps it up to date.
    pub report: Option<ClusterReport>,
}

impl ControllerStatus {
    /// Omits whatever cannot be read, because a plan is useful without it.
    pub async fn fetch(client: &Client, evenkeel_namespace: &str) -> Self {
        let (lease_state, report) = tokio::join!(
            fetch_lease_state(client, evenkeel_namespace),
            client::get_report(client, ReportName::Cluster, evenkeel_namespace)
        );
        let report = report.ok().flatten().filter(|_| lease_state == Some(LeaseState::Publishing));
        Self {
            is_stopped: lease_state == Some(LeaseState::Vacant),
            is_lease_unreadable: lease_state.is_none(),
            report: report.and_then(|report| report.spec.parse_data().ok()),
        }
    }

    pub fn resolve_options(&self, flags: &Options) -> Options {
        self.report.as_ref().map_or_else(|| flags.clone(), |report| report.state.resolve_options(flags))
    }

    pub fn apply_to(&self, cluster: &mut Cluster) {
        cluster.controller_state.is_stopped = self.is_stopped;
        cluster.controller_state.is_lease_unreadable = self.is_lease_unreadable;
        self.report.iter().for_each(|report| report.state.apply_to(cluster));
    }
}

pub fn warn_if_stopped(cluster: &Cluster) {
    if cluster.controller_state.is_stopped {
        warn(cluster.options.describe_stopped_controller());
    }
}

pub fn warn_if_truncated(namespace: &str, history: &EvictionHistory) {
    if let Some(at) = history.truncated_at {
        warn(format_args!("the history of namespace {namespace} is full, and omits evictions up to {at}"));
    }
}
