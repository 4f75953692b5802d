//! `evenkeel why`: why a pod is pending, whether it can be evicted, or why it was evicted.

mod fetch;
mod text;

use anyhow::{Result, ensure};

use super::{
    answer_source::AnswerSource,
    installation::parse_namespace,
    output::OutputArgs,
    published::{Published, RecomputeArgs, warn_if_stopped, warn_if_truncated},
    runtime::block_on,
    scope::resolve_namespace,
    source::SourceArgs,
    terminal::warn,
};
use crate::{
    api::report::ReportName,
    client,
    model::{EvictionHistory, NamespaceData, Time},
    policy::explain::{self, ApplicationReport, Explanation, Target},
};

#[derive(clap::Args)]
pub struct Arguments {
    /// A pod, which may already be deleted, or an owner of pods such as job/NAME or deployment/NAME
    #[arg(value_name = "POD|KIND/NAME")]
    target: Target,
    /// The pod's namespace [default: the kubeconfig context's namespace]
    #[arg(short, long, value_name = "NAME", value_parser = parse_namespace)]
    namespace: Option<String>,
    #[command(flatten)]
    output: OutputArgs,
    #[command(flatten)]
    recompute: RecomputeArgs,
    #[command(flatten)]
    source: SourceArgs,
}

pub fn run(arguments: Arguments) -> Result<()> {
    let explanation = block_on(build_explanation(&arguments))?;
    arguments.output.print(&explanation, |wide| text::render(&explanation, wide, Time::now()))
}

/// Prefers the controller's current report, then a local plan, then whatever the namespace has.
async fn build_explanation(Arguments { target, namespace, recompute, source, .. }: &Arguments) -> Result<Explanation> {
    let name = resolve_namespace(namespace.as_deref(), &source.access).await?;
    let mut namespace_data = NamespaceData::new(&name);
    let client = if source.is_live() { Some(client::connect(&source.access).await?) } else { None };
    if let Some(client) = &client {
        fetch::fetch_pods_and_events(client, target, &mut namespace_data).await?;
        let history = Published::<EvictionHistory>::fetch(client, ReportName::Evictions, &name).await?;
        let history = history.map_or_default(|history| history.data);
        if !history.records.iter().any(|record| record.pod == target.name) {
            warn_if_truncated(&name, &history);
        }
        namespace_data.add_evictions(history.records);
    }
    let Some(client) = client.filter(|_| !source.has_files()) else {
        let mut cluster = source.read_without_files().await?;
        source.apply_files_with_namespace_data(&mut cluster, Some(&mut namespace_data))?;
        require_target_exists(target, &mut namespace_data)?;
        return Ok(explain::explain(target, &namespace_data, Some(&cluster), Time::now()));
    };
    // Report a mistyped name before the slow listing of the whole cluster.
    require_target_exists(target, &mut namespace_data)?;
    let report = match recompute.recompute {
        true => None,
        false => Published::<ApplicationReport>::fetch(&client, ReportName::Applications, &name).await?,
    };
    let is_covered = report.as_ref().is_some_and(|it| explain::is_covered_by_report(target, &namespace_data, &it.data));
    match AnswerSource::select(&client, source, report.as_ref(), is_covered).await? {
        AnswerSource::Report => {}
        AnswerSource::Cluster(cluster) => {
            warn_if_stopped(&cluster);
            return Ok(explain::explain(target, &namespace_data, Some(&cluster), Time::now()));
        }
        AnswerSource::Denied(error) => {
            warn(format_args!("you {error} across the cluster, so this answer is from namespace {name} alone"))
        }
    }
    fetch::fetch_tenant_objects(&client, target, &mut namespace_data).await?;
    let mut explanation = match report {
        Some(report) => explain::explain_from_report(target, &namespace_data, &report.data, Time::now()),
        None => explain::explain(target, &namespace_data, None, Time::now()),
    };
    fetch::resolve_preemptor_names(&client, &mut explanation).await?;
    Ok(explanation)
}

/// Projects the target's suspended Jobs first, whose pods exist nowhere else.
fn require_target_exists(target: &Target, namespace_data: &mut NamespaceData) -> Result<()> {
    target.project_jobs(namespace_data);
    let (namespace, Target { kind, name }) = (&namespace_data.namespace, target);
    let (description, hint) = match target.has_kind("Pod") {
        true => (name.clone(), "pass its namespace with -n, or name its owner as in job/NAME".to_owned()),
        false if target.has_built_in_kind() => (format!("of {target}"), "pass its namespace with -n".to_owned()),
        false => (
            format!("of {target}"),
            format!("pass its namespace with -n, or, if {kind} is a namespace, use `-n {kind} {name}`"),
        ),
    };
    ensure!(
        target.exists_in(namespace_data),
        "namespace {namespace} has no pod {description}, and no matching event (events expire after an hour by default); {hint}"
    );
    Ok(())
}
