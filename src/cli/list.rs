//! `evenkeel list`: applications, with their state and their position in the queue.

use anyhow::{Result, bail};
use serde::Serialize;

use super::{
    answer_source::AnswerSource,
    output::OutputArgs,
    published::{Published, RecomputeArgs, warn_if_stopped},
    runtime::block_on,
    scope::{Namespaced, ScopeArgs, describe_scope},
    source::{SourceArgs, require_namespace_queue},
    terminal::{format_columns, warn},
};
use crate::{
    api::report::ReportName,
    client::{self, is_denied, is_not_found},
    model::{Cluster, Time},
    policy::{
        Cache,
        explain::{ApplicationReport, ApplicationReporter, ApplicationSummary, NamespacePods},
    },
    text::{format_duration, pluralize},
};

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    scope: ScopeArgs,
    #[command(flatten)]
    output: OutputArgs,
    #[command(flatten)]
    recompute: RecomputeArgs,
    #[command(flatten)]
    source: SourceArgs,
}

#[derive(Default, Serialize)]
struct Listing {
    applications: Vec<Namespaced<ApplicationSummary>>,
    /// The number of applications that did not fit in the controller's reports.
    omitted: usize,
}

impl Listing {
    fn extend(&mut self, namespace: &str, summaries: impl IntoIterator<Item = ApplicationSummary>) {
        self.applications
            .extend(summaries.into_iter().map(|item| Namespaced { namespace: namespace.to_owned(), item }));
    }

    fn from_reports(reports: Vec<Published<ApplicationReport>>) -> Self {
        let mut listing = Self::default();
        for Published { namespace, data, .. } in reports {
            listing.omitted += data.omitted;
            listing.extend(&namespace, data.into_summaries());
        }
        listing
    }

    fn from_cluster(cluster: &Cluster, namespace: Option<&str>) -> Result<Self> {
        namespace.map(|namespace| require_namespace_queue(cluster, namespace)).transpose()?;
        warn_if_stopped(cluster);
        let (mut cache, mut listing) = (Cache::default(), Self::default());
        let snapshot = cache.update_snapshot(cluster, Time::now());
        let plan = snapshot.build_plan();
        let mut reporter = ApplicationReporter::new(snapshot, &plan);
        for (name, pods) in NamespacePods::group_by_namespace(snapshot, &plan) {
            if namespace.is_none_or(|namespace| namespace == name) {
                listing.extend(name, reporter.list_applications(&pods));
            }
        }
        Ok(listing)
    }
}

pub fn run(arguments: Arguments) -> Result<()> {
    let (namespace, mut listing) = block_on(async {
        let namespace = arguments.scope.resolve(&arguments.source.access).await?;
        read_listing(&arguments, namespace.as_deref()).await.map(|listing| (namespace, listing))
    })?;
    listing.applications.retain(|entry| arguments.scope.includes_user(&entry.item.user));
    listing.applications.sort_by(|first, second| first.namespace.cmp(&second.namespace));
    if listing.omitted > 0 {
        warn(format_args!(
            "the controller's report omits {}, the running ones first; --recompute lists all, with cluster-wide access",
            pluralize(listing.omitted, "application")
        ));
    }
    arguments.output.print(&listing, |wide| render_table(&listing, namespace.as_deref(), wide))
}

async fn read_listing(Arguments { recompute, source, .. }: &Arguments, namespace: Option<&str>) -> Result<Listing> {
    if recompute.recompute || source.has_files() {
        return Listing::from_cluster(&source.read().await?, namespace);
    }
    let client = client::connect(&source.access).await?;
    let (reports, list_error) = match Published::list(&client, ReportName::Applications, namespace).await {
        Ok(reports) => (reports, None),
        Err(error) if is_denied(&error) => (Vec::new(), Some(error)),
        Err(error) if is_not_found(&error) => (Vec::new(), None),
        Err(error) => return Err(error),
    };
    let (latest, scope) = (reports.iter().max_by_key(|report| report.updated_at), describe_scope(namespace));
    match (AnswerSource::select(&client, source, latest, true).await?, list_error) {
        (AnswerSource::Report, _) => Ok(Listing::from_reports(reports)),
        (AnswerSource::Cluster(cluster), _) => Listing::from_cluster(&cluster, namespace),
        (AnswerSource::Denied(_), Some(error)) => {
            Err(error.context(format!("cannot list the applications of {scope}")))
        }
        (AnswerSource::Denied(_), None) => bail!(
            "the controller has published no report in {scope}; check that -n names a namespace with a queue, and that \
             the controller is running"
        ),
    }
}

fn render_table(listing: &Listing, namespace: Option<&str>, wide: bool) -> String {
    if listing.applications.is_empty() {
        return format!("No running or pending application in {}.", describe_scope(namespace));
    }
    let columns = [
        ("NAMESPACE", namespace.is_none()),
        ("APPLICATION", true),
        ("USER", true),
        ("QUEUE", true),
        ("PARTITION", wide),
        ("STATE", true),
        ("PODS", true),
        ("REQUEST", true),
        ("POSITION", true),
        ("REASON", true),
        ("AGE", true),
        ("MESSAGE", wide),
    ];
    let now = Time::now();
    let rows = listing.applications.iter().map(|Namespaced { namespace, item }| {
        let requests =
            item.requests.iter().map(|(name, amount)| format!("{}={amount}", name.rsplit('/').next().unwrap_or(name)));
        [
            namespace.clone(),
            item.name.clone(),
            item.user.clone(),
            item.queue.clone().unwrap_or_default(),
            item.partition.clone().unwrap_or_default(),
            <&str>::from(item.state).to_owned(),
            format!("{}/{}", item.running_pods, item.running_pods.saturating_add(item.waiting_pods)),
            Vec::from_iter(requests).join(","),
            item.position.map_or_default(|position| position.to_string()),
            item.reason.clone(),
            format_duration(now.since(item.created_at)),
            item.message.clone().unwrap_or_default(),
        ]
    });
    format_columns(columns, rows)
}
