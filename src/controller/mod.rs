//! The controller process.
//!
//! Three threads keep each task from delaying the others: the engine owns the model and plans; a second thread runs
//! watches and writes; a third serves the webhook and probes, and runs [leader election](crate::leader_election).

mod accounting;
mod admission_updater;
mod bulkhead;
mod dispatch;
mod engine;
mod events;
mod eviction_recorder;
mod health;
mod message;
mod metrics;
mod past_usage_status;
mod placeholders;
mod publisher;
mod status_reporter;
pub mod throttle;
mod writer;

use std::{net::SocketAddr, sync::Arc};

use anyhow::{Context, Result};
use tokio::{
    runtime::{Builder, Runtime},
    signal::unix::{SignalKind, signal},
    sync::{mpsc, watch},
};
use tracing_subscriber::EnvFilter;

use self::{
    accounting::{Accountant, Store},
    admission_updater::AdmissionUpdater,
    engine::{Engine, EngineHandles},
    health::Health,
    metrics::Metrics,
    publisher::ReportStore,
    writer::Writer,
};
use crate::{
    client::{self, CHANGE_CHANNEL_CAPACITY, KubeconfigArgs},
    leader_election::{self, Leadership},
    model::{Cluster, Kind, Options},
    webhook::{self, Webhook},
};

#[derive(clap::Args)]
pub struct Arguments {
    /// The namespace that Evenkeel is installed in
    #[arg(long, default_value_t = Options::default().namespace)]
    namespace: String,
    /// Where to serve /healthz, /readyz and /metrics
    #[arg(long, value_name = "ADDR", default_value = "0.0.0.0:8080")]
    listen: SocketAddr,
    /// Where to serve the webhook
    #[arg(long, value_name = "ADDR", default_value = "0.0.0.0:9443")]
    webhook_listen: SocketAddr,
    /// No more pods than this are evicted in any minute
    #[arg(long, value_name = "N", default_value_t = Options::default().max_evictions_per_minute)]
    max_evictions_per_minute: usize,
    /// How many gated pods may be shown to node autoscalers at once
    #[arg(long, value_name = "N", default_value_t = Options::default().max_placeholders)]
    max_stand_ins: usize,
    /// No more series than this describe queues in /metrics. Those deepest in the tree are left out
    #[arg(long, value_name = "N", default_value_t = 100_000)]
    max_queue_series: usize,
    /// Another scheduler whose pods are queued. May be repeated
    #[arg(long = "scheduler", value_name = "NAME")]
    schedulers: Vec<String>,
    #[command(flatten)]
    webhook: webhook::Options,
    #[command(flatten)]
    access: KubeconfigArgs,
}

fn build_runtime(name: &str) -> Result<Runtime> {
    Builder::new_multi_thread()
        .worker_threads(1)
        .thread_name(name)
        .enable_all()
        .build()
        .with_context(|| format!("cannot start the {name} runtime"))
}

fn init_logging() {
    let filter = EnvFilter::try_from_default_env().unwrap_or_else(|_| EnvFilter::new("info"));
    let logs = tracing_subscriber::fmt().json().flatten_event(true).with_target(false).with_env_filter(filter);
    logs.with_writer(std::io::stderr).init();
}

async fn wait_for_stop(mut stop_signal: watch::Receiver<bool>) {
    // An error means that the sender was dropped, which also signals a stop.
    drop(stop_signal.wait_for(|is_stopping| *is_stopping).await);
}

/// Runs until SIGTERM or SIGINT.
pub fn run(arguments: Arguments) -> Result<()> {
    init_logging();
    let Arguments {
        namespace,
        listen,
        webhook_listen,
        max_evictions_per_minute,
        max_stand_ins,
        max_queue_series,
        schedulers,
        webhook,
        access,
    } = arguments;
    let (api, serving) = (build_runtime("api")?, build_runtime("serving")?);
    let (api_client, serving_client) =
        (api.block_on(client::connect(&access))?, serving.block_on(client::connect(&access))?);
    let (health, leadership) = (Arc::new(Health::default()), Leadership::default());
    let metrics = Arc::new(Metrics::new(leadership.clone(), max_queue_series));
    let (stop, stop_signal) = watch::channel(false);
    let (snapshot_sender, admission_snapshot) = watch::channel(None);
    let (message_sender, messages) = mpsc::channel(CHANGE_CHANNEL_CAPACITY);

    let probe_listener = serving
        .block_on(tokio::net::TcpListener::bind(listen))
        .with_context(|| format!("cannot listen on {listen}"))?;
    serving.spawn(
        axum::serve(probe_listener, health::build_router(health.clone(), metrics.clone(), leadership.clone()))
            .into_future(),
    );
    let (review_metrics, election_health) = (metrics.clone(), health.clone());
    let ungated_admissions = Arc::default();
    let webhook = Webhook {
        client: serving_client.clone(),
        namespace: namespace.clone(),
        listen: webhook_listen,
        options: webhook,
        admission_snapshot,
        ungated_admissions: Arc::clone(&ungated_admissions),
        leadership: leadership.clone(),
        ready: health.webhook_ready.clone(),
        on_review: Arc::new(move |outcome, duration| review_metrics.record_review(outcome, duration)),
    };
    let mut webhook = serving.spawn(webhook.serve(wait_for_stop(stop_signal.clone())));
    let may_lead = move || election_health.may_lead();
    let election = serving.spawn(leader_election::run_leader_election(
        serving_client,
        namespace.clone(),
        leadership.clone(),
        may_lead,
        wait_for_stop(stop_signal),
    ));
    for kind in Kind::list_with_optional() {
        let (client, namespace, message_sender) = (api_client.clone(), namespace.clone(), message_sender.clone());
        api.spawn(async move { client::watch_kind(client, kind, namespace, message_sender).await });
    }

    let store = Store { client: api_client.clone(), leadership: leadership.clone() };
    let accountant = Accountant::new(api.handle().clone(), store, metrics.clone());
    let writer = Writer::new(
        api.handle().clone(),
        api_client.clone(),
        message_sender,
        leadership.clone(),
        metrics.clone(),
        namespace.clone(),
    );
    let report_store = ReportStore::new(api_client, writer.clone(), leadership.clone(), namespace.clone());
    api.spawn(report_store.clone().run());
    let cluster = Cluster::new(Options {
        max_evictions_per_minute,
        max_placeholders: max_stand_ins,
        schedulers,
        namespace,
        ..Options::default()
    });
    let admission = AdmissionUpdater::new(snapshot_sender, ungated_admissions);
    let handles = EngineHandles { messages, report_store, accountant, admission, leadership, health, metrics };
    let mut engine = Engine::new(cluster, handles);
    tracing::info!(version = env!("CARGO_PKG_VERSION"), "starting");
    serving.block_on(async {
        let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
        tokio::select! {
            () = engine.run() => {}
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
            failed = &mut webhook => return failed?,
        }
        tracing::info!("stopping");
        // The Lease is released only after the last write completes, so the next active replica observes every write.
        engine.shutdown().await;
        stop.send_replace(true);
        election.await?;
        webhook.await?
    })
}
