//! Lists and watches one kind, and reports when the cache of that kind may be stale.

use std::{pin::pin, time::Duration};

use anyhow::{Context, anyhow};
use futures::{AsyncBufReadExt, TryStreamExt};
use kube::{Client, core::Status};
use serde::Deserialize;
use serde_json::value::RawValue;
use tokio::{
    sync::mpsc::Sender,
    time::{Instant, sleep, sleep_until, timeout},
};

use super::backoff::Backoff;
use super::list::{MissingResource, ObjectPages, PartialObject, build_collection_url, decode_object};
use super::write::ApiError;
use crate::model::{Kind, Object};

/// Capacity of the channel of changes. Watches block when it is full, which bounds memory during a relist.
pub const CHANGE_CHANNEL_CAPACITY: usize = 1024;
/// The server closes each watch after this timeout, which detects a dead connection even when nothing changes.
const WATCH_TIMEOUT: Duration = Duration::from_secs(7);
const WATCH_TIMEOUT_MARGIN: Duration = Duration::from_secs(5);
/// Time for a resumed watch to deliver missed events, or to report that its `resourceVersion` has expired.
const CATCH_UP_DELAY: Duration = Duration::from_millis(250);
const INITIAL_BACKOFF: Duration = Duration::from_millis(100);
/// How long a failing first list of an optional kind, as behind a broken conversion webhook, delays planning.
const OPTIONAL_KIND_LIST_TIMEOUT: Duration = Duration::from_secs(30);
/// How often to check whether the CRD of an optional kind has been installed, or access to it granted.
const OPTIONAL_KIND_POLL_INTERVAL: Duration = Duration::from_secs(15);

#[derive(Debug)]
pub enum Change {
    /// A full list starts. It can restart before `ListCompleted`.
    ListStarted(Kind),
    Applied(Object),
    /// The object with this [`Object::key`] was deleted.
    Removed(Kind, String),
    /// The list is complete. Objects not applied since the last `ListStarted` have been deleted.
    ListCompleted(Kind),
    /// The cache may be stale, because of this error, until `WatchResumed` or `ListCompleted`.
    WatchFailed(Kind, anyhow::Error),
    /// The watch has resumed without missing an event.
    WatchResumed(Kind),
    /// An optional kind cannot be listed or watched. Its cached objects stay, and planning proceeds.
    Unavailable(Kind),
}

/// Sends every change to objects of `kind` to `changes`, until the future is dropped.
pub async fn watch_kind<M: From<Change>>(client: Client, kind: Kind, own_namespace: String, changes: Sender<M>) -> ! {
    let mut reflector = Reflector { client, kind, own_namespace, changes, version: None, is_stale: false };
    let (mut backoff, first_attempt_at, mut has_listed) = (Backoff::new(INITIAL_BACKOFF), Instant::now(), false);
    // Whether a transient failure stops planning. On a cluster that serves devices, they are as important as nodes.
    let mut is_required = !kind.is_optional();
    loop {
        let started_at = Instant::now();
        let is_watching = reflector.version.is_some();
        let result = if is_watching { reflector.watch_with_deadline().await } else { reflector.list().await };
        let api_error = result.as_ref().err().and_then(|error| error.downcast_ref::<ApiError>());
        let is_missing = matches!(api_error, Some(ApiError::NotFound(_)));
        let is_permanent = is_missing || matches!(api_error, Some(ApiError::Denied(_)));
        match result {
            Ok(()) if is_watching => {
                backoff.reset();
                // Prevents a busy loop if a proxy closes every watch immediately.
                sleep_until(started_at + INITIAL_BACKOFF).await;
            }
            Ok(()) => (has_listed, is_required) = (true, is_required || Kind::DEVICES.contains(&kind)),
            Err(error) if kind.is_optional() && (is_permanent || !is_required) => {
                // Planning waits for the first list, because a wrong gang size could evict too many pods.
                let may_proceed = is_permanent || has_listed || first_attempt_at.elapsed() > OPTIONAL_KIND_LIST_TIMEOUT;
                if may_proceed && (!std::mem::replace(&mut reflector.is_stale, true) | std::mem::take(&mut is_required))
                {
                    if !is_missing {
                        let (kind, error) = (kind.name(), format!("{error:#}"));
                        tracing::warn!(
                            kind,
                            error,
                            "list or watch failed, so the planner does without this kind; retrying"
                        );
                    }
                    reflector.send(Change::Unavailable(kind)).await;
                }
                sleep(if is_permanent { OPTIONAL_KIND_POLL_INTERVAL } else { backoff.next_delay() }).await;
            }
            Err(error) => {
                tracing::warn!(
                    kind = kind.name(),
                    error = format!("{error:#}"),
                    "list or watch failed, so the cache is stale; retrying"
                );
                if !std::mem::replace(&mut reflector.is_stale, true) || error.is::<MissingResource>() {
                    reflector.send(Change::WatchFailed(kind, error)).await;
                }
                sleep(backoff.next_delay()).await;
            }
        }
    }
}

#[derive(Deserialize)]
struct WatchEvent<'a> {
    r#type: &'a str,
    #[serde(borrow)]
    object: &'a RawValue,
}

struct Reflector<M> {
    client: Client,
    kind: Kind,
    own_namespace: String,
    changes: Sender<M>,
    /// The `resourceVersion` at which the next watch starts. `None` forces a list.
    version: Option<String>,
    is_stale: bool,
}

impl<M: From<Change>> Reflector<M> {
    async fn send(&self, change: Change) {
        if self.changes.send(change.into()).await.is_err() {
            // The receiver was dropped, so stop sending requests to the API server.
            std::future::pending().await
        }
    }

    async fn list(&mut self) -> anyhow::Result<()> {
        self.send(Change::ListStarted(self.kind)).await;
        let mut pages = ObjectPages::new(&self.client, self.kind, &self.own_namespace);
        while let Some(objects) = pages.next().await? {
            for object in objects {
                self.send(Change::Applied(object?)).await;
            }
        }
        self.version = Some(pages.into_resource_version());
        self.is_stale = false;
        self.send(Change::ListCompleted(self.kind)).await;
        Ok(())
    }

    async fn watch_with_deadline(&mut self) -> anyhow::Result<()> {
        let deadline = WATCH_TIMEOUT + WATCH_TIMEOUT_MARGIN;
        timeout(deadline, self.watch()).await.map_err(|_| anyhow!("the watch did not end within {deadline:?}"))?
    }

    async fn watch(&mut self) -> anyhow::Result<()> {
        let parameters = [
            ("watch", "true"),
            ("allowWatchBookmarks", "true"),
            ("timeoutSeconds", &WATCH_TIMEOUT.as_secs().to_string()),
            ("resourceVersion", self.version.as_deref().unwrap_or_default()),
        ];
        let request =
            http::Request::get(build_collection_url(self.kind, &self.own_namespace, &parameters)).body(vec![])?;
        let body = match self.client.request_stream(request).await {
            Ok(body) => body,
            Err(kube::Error::Api(status)) => return Err(self.handle_error_status(&status)),
            Err(error) => return Err(error.into()),
        };
        let mut lines = pin!(body.lines());
        let mut caught_up = pin!(sleep(CATCH_UP_DELAY));
        loop {
            tokio::select! {
                line = lines.try_next() => match line? {
                    Some(line) => self.handle_event(&line).await?,
                    None => break,
                },
                () = &mut caught_up, if self.is_stale => self.report_resumed().await,
            }
        }
        self.report_resumed().await;
        Ok(())
    }

    async fn report_resumed(&mut self) {
        if self.is_stale {
            self.send(Change::WatchResumed(self.kind)).await;
            self.is_stale = false;
        }
    }

    async fn handle_event(&mut self, line: &str) -> anyhow::Result<()> {
        let event: WatchEvent<'_> = serde_json::from_str(line).context("cannot read a watch event")?;
        let version = match event.r#type {
            "ERROR" => return Err(self.handle_error_status(&Status::deserialize(event.object)?)),
            "BOOKMARK" => PartialObject::deserialize(event.object)?.metadata.resource_version,
            event_type => {
                // Every watch from this version fails on the same object; a list succeeds once the object is fixed or
                // deleted.
                let object = decode_object(self.kind, event.object).inspect_err(|_| self.version = None)?;
                let version = object.metadata().resource_version.clone();
                let is_deleted = event_type == "DELETED";
                self.send(if is_deleted { Change::Removed(self.kind, object.key()) } else { Change::Applied(object) })
                    .await;
                version
            }
        };
        // The version advances after the send, so a timeout during the send loses no event.
        self.version = Some(version);
        Ok(())
    }

    fn handle_error_status(&mut self, status: &Status) -> anyhow::Error {
        // `ResourceVersionTooLarge` means that etcd was restored from a backup. After a 404, a list determines
        // whether the CRD was deleted, and after a 403 whether an optional kind is unavailable.
        let mut causes = status.details.iter().flat_map(|details| &details.causes);
        if matches!(status.code, 404 | 410)
            || (status.code == 403 && self.kind.is_optional())
            || causes.any(|cause| cause.reason == "ResourceVersionTooLarge")
        {
            self.version = None;
        }
        anyhow!("the watch was refused: {}", status.message)
    }
}
