//! Reads ControllerReports.

use anyhow::Result;
use kube::Client;

use super::{list::list_raw_objects, write::get_optional};
use crate::api::report::{ControllerReport, ReportName, build_collection_path};

/// Returns `None` if the report, its namespace or the CRD does not exist.
pub async fn get_report(client: &Client, name: ReportName, namespace: &str) -> Result<Option<ControllerReport>> {
    let body = get_optional(client, name.build_path(namespace)).await?;
    Ok(body.map(|body| serde_json::from_slice(&body)).transpose()?)
}

/// Lists the reports called `name` in `namespace` or, for `None`, in all namespaces.
pub async fn list_reports(
    client: &Client,
    name: ReportName,
    namespace: Option<&str>,
) -> Result<Vec<serde_json::Result<ControllerReport>>> {
    let (path, selector) = (build_collection_path(namespace), format!("metadata.name={}", name.as_str()));
    let mut reports = Vec::new();
    list_raw_objects(client, &path, &selector, |json| reports.push(serde_json::from_str(json.get()))).await?;
    Ok(reports)
}
