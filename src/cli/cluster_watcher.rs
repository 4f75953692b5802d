//! Keeps a `Cluster` up to date from watches, for `tree --watch` and `dashboard`.

use std::{collections::BTreeMap, time::Duration};

use anyhow::Result;
use kube::Client;
use tokio::{
    sync::{
        mpsc::{self, Receiver},
        watch,
    },
    task::JoinSet,
    time::{Instant, sleep, timeout, timeout_at},
};

use super::{published::ControllerStatus, terminal::Progress};
use crate::{
    client::{self, CHANGE_CHANNEL_CAPACITY, Change, SyncState},
    model::{Cluster, Kind, Options, Time},
    policy::{Cache, Snapshot},
};

const CONTROLLER_POLL_INTERVAL: Duration = Duration::from_secs(2);

pub struct ClusterWatcher {
    pub cluster: Cluster,
    cache: Cache,
    sync_state: SyncState,
    changes: Receiver<Change>,
    /// The latest error of each kind whose watch is disconnected.
    watch_errors: BTreeMap<Kind, String>,
    is_dirty: bool,
    /// The latest status of the controller, and the flags that it completes. `None` without watches.
    controller: Option<(watch::Receiver<ControllerStatus>, Options)>,
    /// Dropping the `JoinSet` aborts the watches.
    _watch_tasks: JoinSet<()>,
}

impl ClusterWatcher {
    /// Wraps `cluster` without starting any watch.
    pub(super) fn from_static(cluster: Cluster) -> Self {
        Self::new(cluster, mpsc::channel(1).1, JoinSet::new())
    }

    /// Starts the watches and returns once every kind is listed. An error before then is returned; later ones are
    /// retried.
    pub(super) async fn start(client: Client, flags: Options) -> Result<Self> {
        let (sender, changes) = mpsc::channel(CHANGE_CHANNEL_CAPACITY);
        let mut watch_tasks = JoinSet::new();
        for kind in Kind::list_with_optional() {
            let (client, namespace, sender) = (client.clone(), flags.namespace.clone(), sender.clone());
            watch_tasks.spawn(async move { client::watch_kind(client, kind, namespace, sender).await });
        }
        let status = ControllerStatus::fetch(&client, &flags.namespace).await;
        let (empty_cluster, namespace) = (Cluster::new(status.resolve_options(&flags)), flags.namespace.clone());
        let (status_sender, status) = watch::channel(status);
        watch_tasks.spawn(async move {
            loop {
                sleep(CONTROLLER_POLL_INTERVAL).await;
                status_sender.send_replace(ControllerStatus::fetch(&client, &namespace).await);
            }
        });
        let mut watcher = Self { controller: Some((status, flags)), ..Self::new(empty_cluster, changes, watch_tasks) };
        let progress = Progress::start("Reading the cluster");
        while !watcher.sync_state.has_synced() {
            match watcher.receive_next_change().await {
                Change::WatchFailed(_, error) => return Err(error),
                change => watcher.handle_change(change),
            }
            progress.increment();
        }
        watcher.is_dirty = false;
        Ok(watcher)
    }

    fn new(cluster: Cluster, changes: Receiver<Change>, watch_tasks: JoinSet<()>) -> Self {
        let (cache, sync_state, watch_errors) = Default::default();
        Self {
            cluster,
            cache,
            sync_state,
            changes,
            watch_errors,
            is_dirty: false,
            controller: None,
            _watch_tasks: watch_tasks,
        }
    }

    pub fn update_snapshot(&mut self) -> Snapshot<'_> {
        if let Some((status, flags)) = &self.controller {
            let status = status.borrow();
            let options = status.resolve_options(flags);
            if options.schedulers != self.cluster.options.schedulers {
                self.cache = Cache::default();
            }
            self.cluster.options = options;
            status.apply_to(&mut self.cluster);
        }
        self.cache.update_snapshot(&self.cluster, Time::now())
    }

    /// The error of a disconnected watch, if there is one. `cluster` may be stale until the watch reconnects.
    pub fn watch_error(&self) -> Option<&str> {
        self.watch_errors.values().next().map(String::as_str)
    }

    /// Applies changes until `not_before` has passed and the plan or [`Self::watch_error`] may differ from the previous
    /// call. Cancel-safe.
    pub async fn wait_for_change(&mut self, not_before: Instant) {
        while !self.is_dirty {
            let delay = self.cache.get_next_schedule_change().map_or(Duration::MAX, |time| time.since(Time::now()));
            match timeout(delay, self.receive_next_change()).await {
                Ok(change) => self.handle_change(change),
                Err(_) => self.is_dirty = true,
            }
        }
        // A timeout alone would never fire while changes keep arriving.
        while Instant::now() < not_before
            && let Ok(change) = timeout_at(not_before, self.receive_next_change()).await
        {
            self.handle_change(change);
        }
        self.is_dirty = false;
        self.cluster.controller_state.prune_expired(Time::now());
        self.cluster.refresh_jobs(Time::now());
    }

    async fn receive_next_change(&mut self) -> Change {
        match self.changes.recv().await {
            Some(change) => change,
            None => std::future::pending().await,
        }
    }

    fn handle_change(&mut self, change: Change) {
        match &change {
            Change::WatchFailed(kind, error) => _ = self.watch_errors.insert(*kind, format!("{error:#}")),
            Change::ListCompleted(kind) | Change::WatchResumed(kind) => _ = self.watch_errors.remove(kind),
            _ => {}
        }
        self.is_dirty |= matches!(change, Change::WatchFailed(..));
        self.is_dirty |= self.sync_state.apply(&mut self.cluster, change, Time::now()).is_some();
        // `reconfigured_at` delays evictions until related changes arrive, which only the controller needs.
        self.cluster.controller_state.reconfigured_at = None;
    }
}
