//! Chooses between the controller's report and a local plan, for the commands that can answer from either.

use anyhow::Result;
use kube::Client;

use super::{
    installation::parse_namespace,
    published::{Published, fetch_lease_state},
    source::SourceArgs,
    terminal::warn,
};
use crate::{
    client::is_denied,
    leader_election::LeaseState,
    model::{Cluster, Time},
    text::format_duration,
};

/// What a command answers from.
pub enum AnswerSource {
    Report,
    Cluster(Box<Cluster>),
    /// There is no report, and the user may not read the cluster.
    Denied(anyhow::Error),
}

impl AnswerSource {
    /// Prefers a current `report` that `is_complete` for the question, then the cluster, then any `report`.
    pub async fn select<T>(
        client: &Client,
        source: &SourceArgs,
        report: Option<&Published<T>>,
        is_complete: bool,
    ) -> Result<Self> {
        // A tenant need not know where Evenkeel is installed, because each report says so.
        let lease_state = match report.and_then(|report| parse_namespace(&report.controller_namespace).ok()) {
            Some(namespace) => fetch_lease_state(client, &namespace).await,
            None => None,
        };
        if is_complete && lease_state == Some(LeaseState::Publishing) {
            return Ok(Self::Report);
        }
        match (source.read().await, report) {
            (Ok(cluster), _) => Ok(Self::Cluster(Box::new(cluster))),
            (Err(error), _) if !is_denied(&error) => Err(error),
            (Err(error), None) => Ok(Self::Denied(error)),
            (Err(_), Some(report)) => {
                warn_about_report(report.updated_at, lease_state);
                Ok(Self::Report)
            }
        }
    }
}

fn warn_about_report(updated_at: Time, lease_state: Option<LeaseState>) {
    let cause = match lease_state {
        Some(LeaseState::Publishing) => {
            return warn("the controller's report does not cover every pod yet, so some answers are from events");
        }
        Some(LeaseState::Held) => "the controller is not updating its reports",
        Some(LeaseState::Vacant) => "no controller is running",
        None => "you cannot read the Lease that shows whether the controller is running",
    };
    let age = format_duration(Time::now().since(updated_at));
    warn(format_args!("{cause}, so this answer may be out of date; its report last changed {age} ago"));
}
