//! Sends requests with bounded concurrency. Patches and evictions take priority over reports (events and status).
//!
//! A [`Bulkhead`] isolates the namespaces whose writes are slow.

use std::{
    collections::BTreeSet,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering},
    },
    time::Duration,
};

use futures::future::join_all;
use kube::Client;
use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use tokio::{
    runtime::Handle,
    sync::{mpsc, watch},
    time::{Instant, sleep, sleep_until, timeout},
};

use super::{
    bulkhead::{Bulkhead, SLOW_THRESHOLD},
    events::build_event_request,
    message::Message,
    metrics::Metrics,
};
use crate::{
    client::{ApiError, Request, send_with_timeout},
    executor::{Event, FailureKind, Outcome, Patch, Victim, WriteResult},
    leader_election::Leadership,
    text::truncate_chars,
};

const MAX_CONCURRENT_WRITES: usize = 16;
const MAX_CONCURRENT_REPORTS: usize = 4;
const MAX_QUEUED_REPORTS: usize = 50_000;
/// Further reports for a slow namespace are dropped.
const MAX_REPORTS_PER_NAMESPACE: usize = 4096;
/// Exceeds the longest admission webhook timeout, 30 s, so that a patch outlasts a hung webhook that fails open.
const PATCH_TIMEOUT: Duration = Duration::from_secs(35);
/// The timeout of evictions and reports. It is short, because another victim may be available.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);
/// How often an outstanding request checks whether it must be cancelled.
const CANCELLATION_POLL_INTERVAL: Duration = Duration::from_millis(100);
/// The longest that a queued report yields to patches and evictions.
const MAX_QUEUED_REPORT_DELAY: Duration = Duration::from_secs(30);
/// Likewise for a report whose outcome is awaited. These are few, and include the eviction history.
const MAX_AWAITED_REPORT_DELAY: Duration = Duration::from_secs(10);
/// Consecutive writes of a hand-over are about this far apart, so a longer gap means that the writer is idle.
const IDLE_THRESHOLD: Duration = Duration::from_millis(30);
/// During a burst the writer is often idle while kubelets and kube-scheduler catch up. Reports would delay those too, so
/// they yield for this long after a write has had to wait for a permit.
const BACKLOG_COOLDOWN: Duration = Duration::from_secs(1);
/// The weight of the latest write in the moving average of the latency.
const LATENCY_SMOOTHING_FACTOR: f64 = 1.0 / 32.0;
const MAX_QUEUE_DELAY: Duration = Duration::from_secs(1);
/// An eviction set that is queued for longer is skipped and planned again.
const EVICTION_QUEUE_TIMEOUT: Duration = Duration::from_secs(2);

pub struct EvictionRequest {
    pub victim: Victim,
    /// Removes the Job controller's finalizer.
    pub untracking: Option<Request>,
    pub dry_run: Request,
    pub request: Request,
}

#[derive(Clone)]
pub struct Writer {
    runtime: Handle,
    shared: Arc<Shared>,
    reports: mpsc::Sender<(Instant, Vec<Request>)>,
}

struct Shared {
    client: Client,
    message_sender: mpsc::Sender<Message>,
    leadership: Leadership,
    metrics: Arc<Metrics>,
    write_bulkhead: Bulkhead,
    report_bulkhead: Bulkhead,
    /// The patches and eviction sets that are queued or being sent.
    in_flight: TaskCounter,
    /// The subset of `in_flight` that holds or awaits a shared permit, which excludes the writes of slow namespaces.
    contending: TaskCounter,
    /// The requests that have been sent and have no response yet.
    outstanding: TaskCounter,
    /// By namespace, or `None` for all requests: when the latest `Retry-After` elapses.
    retry_times: Mutex<FxHashMap<Option<String>, Instant>>,
    /// The moving average of the time for which a write holds a shared permit.
    mean_latency: Mutex<Duration>,
    /// When `BACKLOG_COOLDOWN` ends.
    cooldown_expiry: Mutex<Instant>,
    is_draining: AtomicBool,
    is_closed: AtomicBool,
    is_aborted: AtomicBool,
    /// Incremented to cancel all queued eviction sets.
    eviction_generation: AtomicU64,
}

#[derive(Default)]
struct TaskCounter(watch::Sender<usize>);

/// Decrements its [`TaskCounter`] when dropped.
struct TaskGuard(watch::Sender<usize>);

impl TaskCounter {
    fn track_task(&self) -> TaskGuard {
        self.0.send_modify(|count| *count += 1);
        TaskGuard(self.0.clone())
    }

    fn get_count(&self) -> usize {
        *self.0.borrow()
    }
}

impl Drop for TaskGuard {
    fn drop(&mut self) {
        self.0.send_modify(|count| *count -= 1);
    }
}

impl Shared {
    fn may_write(&self, term: u64) -> bool {
        self.leadership.is_leader() && self.leadership.term() == term && !self.is_aborted.load(Ordering::SeqCst)
    }

    fn record_latency(&self, latency: Duration) {
        let mut mean = self.mean_latency.lock();
        *mean = mean.mul_f64(1.0 - LATENCY_SMOOTHING_FACTOR) + latency.mul_f64(LATENCY_SMOOTHING_FACTOR);
    }

    /// `contending` is subscribed to the counter of that name.
    async fn wait_until_idle(&self, contending: &mut watch::Receiver<usize>) {
        let is_cooling_down =
            || Instant::now() < *self.cooldown_expiry.lock() && !self.is_draining.load(Ordering::SeqCst);
        while contending.has_changed().unwrap_or(false) || *contending.borrow() > 0 || is_cooling_down() {
            contending.mark_unchanged();
            sleep(IDLE_THRESHOLD).await;
        }
    }

    /// Waits until no `Retry-After` applies to `namespace`. For `None`, only a global one applies.
    async fn wait_for_retry_time(&self, namespace: Option<&str>) {
        let get_retry_time = || {
            let mut retry_times = self.retry_times.lock();
            retry_times.retain(|_, retry_time| Instant::now() < *retry_time);
            let applicable = retry_times.iter().filter(|(scope, _)| scope.is_none() || scope.as_deref() == namespace);
            applicable.map(|(_, retry_time)| *retry_time).max()
        };
        while let Some(retry_time) = get_retry_time() {
            sleep_until(retry_time).await;
        }
    }

    async fn send(&self, request: Request, term: u64) -> Outcome {
        self.send_with_timeout(request, term, REQUEST_TIMEOUT).await
    }

    /// The Lease has no fencing token, so leadership is checked before the request and while it is outstanding.
    async fn send_with_timeout(&self, request: Request, term: u64, request_timeout: Duration) -> Outcome {
        self.wait_for_retry_time(request.namespace()).await;
        let _outstanding = self.outstanding.track_task();
        if !self.may_write(term) || self.is_closed.load(Ordering::SeqCst) {
            return Outcome::Skipped;
        }
        let (path, namespace) = (request.path().to_owned(), request.namespace().map(str::to_owned));
        let wait_for_cancellation = async {
            while self.may_write(term) {
                sleep(CANCELLATION_POLL_INTERVAL).await;
            }
        };
        let result = tokio::select! {
            biased;
            result = send_with_timeout(&self.client, request, request_timeout) => result,
            () = wait_for_cancellation => Err(ApiError::Unreachable(format!("cancelled at the end of term {term}"))),
        };
        let Err(error) = result else { return Outcome::Applied };
        if let ApiError::Throttled { retry_after, is_global, .. } = error {
            let (mut retry_times, retry_time) = (self.retry_times.lock(), Instant::now() + retry_after);
            let latest = retry_times.entry(namespace.filter(|_| !is_global)).or_insert(retry_time);
            *latest = retry_time.max(*latest);
        }
        let kind = error.to_failure_kind();
        self.metrics.failed_writes.increment(kind.into());
        // After its first line, the response to an invalid pod update can quote the pod's spec.
        let error = truncate_chars(error.to_string().lines().next().unwrap_or_default(), 300);
        match kind {
            FailureKind::NotFound | FailureKind::Conflict => {
                tracing::debug!(path, error, "the object changed before the write")
            }
            _ => tracing::warn!(path, error, "a write was refused"),
        }
        Outcome::Failed(kind)
    }

    async fn send_in_order(&self, requests: Vec<Request>, term: u64) {
        for request in requests {
            if self.send(request, term).await != Outcome::Applied {
                break;
            }
        }
    }

    /// Fails only for a first, transient error: a namespace that rejects this write must not prevent the eviction.
    async fn untrack_victim(&self, eviction: &EvictionRequest, term: u64) -> Outcome {
        let Some(request) = eviction.untracking.clone() else { return Outcome::Applied };
        match self.send(request, term).await {
            Outcome::Failed(FailureKind::Throttled | FailureKind::Unknown) if !eviction.victim.is_retry => {
                Outcome::Failed(FailureKind::Throttled)
            }
            _ => Outcome::Applied,
        }
    }

    /// Evicts a set as atomically as the API allows, and returns an outcome for each of `evictions`.
    async fn evict_set(&self, evictions: &[EvictionRequest], term: u64, is_current: impl Fn() -> bool) -> Vec<Outcome> {
        let mut outcomes = vec![Outcome::Skipped; evictions.len()];
        // A pod that loses its finalizer and is then not evicted could succeed without being counted.
        if (evictions.len() > 1 || evictions.iter().any(|eviction| eviction.untracking.is_some())) && is_current() {
            prepare_evictions(evictions, &mut outcomes, |eviction| self.send(eviction.dry_run.clone(), term)).await;
        }
        if is_current() {
            prepare_evictions(evictions, &mut outcomes, |eviction| self.untrack_victim(eviction, term)).await;
        }
        if has_failure(&outcomes) || !is_current() {
            return outcomes;
        }
        // A dry run consumes no disruption budget, so victims with a budget can still fail. They are evicted first,
        // one at a time.
        let budgeted_count =
            evictions.iter().take_while(|request| request.victim.eviction.has_disruption_budget).count();
        let (budgeted, unbudgeted) = evictions.split_at(budgeted_count);
        let mut sent = Vec::new();
        for batch in budgeted.chunks(1).chain(unbudgeted.chunks(MAX_CONCURRENT_WRITES)) {
            sent.extend(join_all(batch.iter().map(|eviction| self.send(eviction.request.clone(), term))).await);
            if sent.iter().any(|outcome| *outcome != Outcome::Applied) {
                break;
            }
        }
        outcomes.splice(..sent.len(), sent);
        outcomes
    }
}

fn has_failure(outcomes: &[Outcome]) -> bool {
    outcomes.iter().any(|outcome| matches!(outcome, Outcome::Failed(_)))
}

/// Unless `outcomes` already has a failure, runs `step` for each of `evictions` and records the new failures.
async fn prepare_evictions<'e, F: Future<Output = Outcome>>(
    evictions: &'e [EvictionRequest],
    outcomes: &mut [Outcome],
    step: impl Fn(&'e EvictionRequest) -> F,
) {
    if has_failure(outcomes) {
        return;
    }
    for (batch, outcomes) in evictions.chunks(MAX_CONCURRENT_WRITES).zip(outcomes.chunks_mut(MAX_CONCURRENT_WRITES)) {
        for (outcome, result) in outcomes.iter_mut().zip(join_all(batch.iter().map(&step)).await) {
            if result != Outcome::Applied {
                *outcome = result;
            }
        }
    }
}

impl Writer {
    pub fn new(
        runtime: Handle,
        client: Client,
        message_sender: mpsc::Sender<Message>,
        leadership: Leadership,
        metrics: Arc<Metrics>,
        own_namespace: String,
    ) -> Self {
        let shared = Arc::new(Shared {
            client,
            message_sender,
            leadership,
            metrics,
            write_bulkhead: Bulkhead::new(MAX_CONCURRENT_WRITES),
            report_bulkhead: Bulkhead::new(MAX_CONCURRENT_REPORTS),
            in_flight: TaskCounter::default(),
            contending: TaskCounter::default(),
            outstanding: TaskCounter::default(),
            retry_times: Mutex::default(),
            mean_latency: Mutex::default(),
            cooldown_expiry: Mutex::new(Instant::now()),
            is_draining: AtomicBool::new(false),
            is_closed: AtomicBool::new(false),
            is_aborted: AtomicBool::new(false),
            eviction_generation: AtomicU64::new(0),
        });
        let (reports, queued) = mpsc::channel(MAX_QUEUED_REPORTS);
        runtime.spawn(send_reports(shared.clone(), queued, own_namespace));
        Self { runtime, shared, reports }
    }

    fn spawn_write<F: Future<Output = WriteResult> + Send>(
        &self,
        bulkhead_key: String,
        write: impl FnOnce(Arc<Shared>, u64) -> F + Send + 'static,
    ) {
        let (shared, term) = (self.shared.clone(), self.shared.leadership.term());
        let (in_flight, contending) = (shared.in_flight.track_task(), shared.contending.track_task());
        self.runtime.spawn(async move {
            let permit = (shared.write_bulkhead.acquire_shared_permit().await, contending);
            shared.wait_for_retry_time(None).await;
            let started_at = Instant::now();
            if shared.contending.get_count() > MAX_CONCURRENT_WRITES {
                *shared.cooldown_expiry.lock() = started_at + BACKLOG_COOLDOWN;
            }
            let result = shared.write_bulkhead.run_write(&bulkhead_key, permit, write(shared.clone(), term)).await;
            shared.record_latency(started_at.elapsed().min(SLOW_THRESHOLD));
            drop(shared.message_sender.send(Message::WriteResult(result)).await);
            drop(in_flight);
        });
    }

    /// Sends `request` for `patch`, after an optional `nomination` whose failure is ignored.
    pub fn queue_patch(&self, nomination: Option<Request>, request: Request, patch: Patch) {
        self.spawn_write(patch.namespace().unwrap_or_default().to_owned(), async move |shared, term| {
            shared.send_in_order(Vec::from_iter(nomination), term).await;
            WriteResult::Patch(patch, shared.send_with_timeout(request, term, PATCH_TIMEOUT).await)
        });
    }

    pub fn skip_patch(&self, patch: Patch) {
        self.spawn_write("skipped patches".to_owned(), async move |_, _| WriteResult::Patch(patch, Outcome::Skipped));
    }

    /// Victims with a disruption budget must come first in `evictions`.
    pub fn queue_evictions(&self, evictions: Vec<EvictionRequest>) {
        let (eviction_generation, queued_at) = (self.shared.eviction_generation.load(Ordering::SeqCst), Instant::now());
        self.spawn_write(build_eviction_key(&evictions), async move |shared, term| {
            for eviction in &evictions {
                shared.wait_for_retry_time(eviction.request.namespace()).await;
            }
            let is_in_time = queued_at.elapsed() < EVICTION_QUEUE_TIMEOUT;
            let is_current = || is_in_time && shared.eviction_generation.load(Ordering::SeqCst) == eviction_generation;
            let outcomes = shared.evict_set(&evictions, term, is_current).await;
            WriteResult::Evict(evictions.into_iter().map(|eviction| eviction.victim).zip(outcomes).collect())
        });
    }

    /// Cancels every eviction set that has not started.
    pub fn cancel_queued_evictions(&self) {
        self.shared.eviction_generation.fetch_add(1, Ordering::SeqCst);
    }

    /// Prepares to stop: cancels the queued evictions, and sends reports as soon as no other write is outstanding.
    pub fn begin_drain(&self) {
        self.cancel_queued_evictions();
        self.shared.is_draining.store(true, Ordering::SeqCst);
    }

    /// Skips every request that has not been sent, and waits for the others. Cancels those that are still outstanding
    /// after `REQUEST_TIMEOUT`.
    pub async fn close(&self) {
        self.shared.is_closed.store(true, Ordering::SeqCst);
        let mut outstanding = self.shared.outstanding.0.subscribe();
        if timeout(REQUEST_TIMEOUT, outstanding.wait_for(|count| *count == 0)).await.is_err() {
            self.shared.is_aborted.store(true, Ordering::SeqCst);
            drop(outstanding.wait_for(|count| *count == 0).await);
        }
    }

    /// Queues low-priority requests, which are sent in order until one fails.
    pub fn queue_report(&self, requests: impl Into<Vec<Request>>) {
        if self.reports.try_send((Instant::now(), requests.into())).is_err() {
            self.shared.metrics.dropped_writes.inc();
        }
    }

    /// Sends one low-priority request, for a caller that needs its outcome.
    pub async fn send_report(&self, request: Request) -> Outcome {
        let (shared, term) = (&self.shared, self.shared.leadership.term());
        drop(timeout(MAX_AWAITED_REPORT_DELAY, shared.wait_until_idle(&mut shared.contending.0.subscribe())).await);
        shared.send(request, term).await
    }

    pub fn queue_event(&self, event: Event) {
        self.queue_report([build_event_request(event)]);
    }

    pub fn count_queued_reports(&self) -> usize {
        MAX_QUEUED_REPORTS - self.reports.capacity()
    }

    /// Estimates when another write could be sent. Planning earlier would only lengthen the queue.
    pub fn estimate_queue_delay(&self) -> Duration {
        let queued_count = self.shared.contending.get_count().saturating_sub(MAX_CONCURRENT_WRITES);
        let round_count = queued_count as f64 / MAX_CONCURRENT_WRITES as f64;
        self.shared.mean_latency.lock().mul_f64(round_count).min(MAX_QUEUE_DELAY)
    }

    pub fn count_in_flight(&self) -> usize {
        self.shared.in_flight.get_count()
    }
}

/// Returns a key that differs from every namespace, so that a namespace's hung patches do not delay its evictions. It
/// lists the namespaces of the victims and of their preemptors.
fn build_eviction_key(evictions: &[EvictionRequest]) -> String {
    let namespaces: BTreeSet<_> = evictions
        .iter()
        .flat_map(|eviction| [eviction.request.namespace(), eviction.victim.preemptor.namespace.as_deref()])
        .flatten()
        .collect();
    format!("evictions {namespaces:?}")
}

async fn send_reports(shared: Arc<Shared>, mut queued: mpsc::Receiver<(Instant, Vec<Request>)>, own_namespace: String) {
    let mut contending = shared.contending.0.subscribe();
    while let Some((queued_at, requests)) = queued.recv().await {
        if let Some(remaining_delay) = MAX_QUEUED_REPORT_DELAY.checked_sub(queued_at.elapsed()) {
            drop(timeout(remaining_delay, shared.wait_until_idle(&mut contending)).await);
        }
        let (permit, shared) = (shared.report_bulkhead.acquire_shared_permit().await, shared.clone());
        shared.wait_for_retry_time(None).await;
        let namespace = requests.first().and_then(Request::namespace);
        let namespace = namespace.filter(|namespace| *namespace != own_namespace).map(str::to_owned);
        tokio::spawn(async move {
            let (bulkhead, write) = (&shared.report_bulkhead, shared.send_in_order(requests, shared.leadership.term()));
            match namespace {
                Some(namespace) if bulkhead.count_writes(&namespace) >= MAX_REPORTS_PER_NAMESPACE => {
                    shared.metrics.dropped_writes.inc();
                }
                Some(namespace) => bulkhead.run_write(&namespace, permit, write).await,
                // A status or placeholder write keeps its permit, so that `count_queued_reports` applies backpressure.
                None => {
                    write.await;
                    drop(permit);
                }
            }
        });
    }
}

#[cfg(test)]
mod tests {
    use http::{Method, Response, header::RETRY_AFTER};
    use kube::client::Body;
    use serde_json::json;

    use super::*;
    use crate::{api::hold::PodRef, executor::PodChange, leader_election::run_leader_election};

    /// Builds a client whose server grants the Lease, and responds to patches in namespace `throttled` with a 429.
    fn build_mock_client(throttled_body: &'static str) -> Client {
        let server = tower::service_fn(move |request: http::Request<Body>| async move {
            let (status, body) = match *request.method() {
                Method::PATCH if request.uri().path().contains("/throttled/") => (429, throttled_body),
                _ => (200, r#"{"metadata": {"resourceVersion": "1"}}"#),
            };
            Response::builder().status(status).header(RETRY_AFTER, "2").body(Body::from(body.as_bytes().to_vec()))
        });
        Client::new(server, "default")
    }

    /// After one 429 with `throttled_body`, returns whether the next patch in `namespace` waits for `Retry-After`.
    async fn is_next_patch_delayed(throttled_body: &'static str, namespace: &str) -> bool {
        let (client, leadership) = (build_mock_client(throttled_body), Leadership::default());
        let stop = std::future::pending();
        tokio::spawn(run_leader_election(client.clone(), "default".into(), leadership.clone(), || true, stop));
        while !leadership.is_leader() {
            sleep(Duration::from_millis(10)).await;
        }
        let (sender, mut results) = mpsc::channel(1);
        let metrics = Arc::new(Metrics::new(leadership.clone(), 0));
        let writer = Writer::new(Handle::current(), client, sender, leadership, metrics, "default".into());
        let started_at = Instant::now();
        for namespace in ["throttled", namespace] {
            let request = Request::merge_patch(format!("/api/v1/namespaces/{namespace}/pods/pod"), json!({}));
            let pod = PodRef { pod: format!("{namespace}/pod").into(), uid: "uid".into() };
            writer.queue_patch(
                None,
                request,
                Patch::Ungate { pod, change: PodChange::default(), nominated_node: None },
            );
            results.recv().await;
        }
        started_at.elapsed() >= Duration::from_secs(2)
    }

    #[tokio::test]
    async fn retry_after_delays_its_namespace_or_all_writes() {
        let (status, plain_text) = (r#"{"message": "limit reached"}"#, "Too many requests");
        let is_delayed = tokio::join!(
            is_next_patch_delayed(status, "throttled"),
            is_next_patch_delayed(status, "other"),
            is_next_patch_delayed(plain_text, "other"),
        );
        assert_eq!(is_delayed, (true, false, true));
    }
}
