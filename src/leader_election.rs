//! Leader election by compare-and-swap on one Lease.
//!
//! A Lease has no fencing token, so safety depends on two monotonic timers. The holder stops writing [`RENEW_DEADLINE`]
//! after sending its last successful renewal; other replicas wait the longer [`LEASE_DURATION`] after observing it.

use std::{pin::pin, sync::Arc, time::Duration};

use anyhow::{Context, Result};
use jiff::Timestamp;
use k8s_openapi::{api::coordination::v1::Lease, apimachinery::pkg::apis::meta::v1::MicroTime};
use kube::{Api, Client, ResourceExt, api::PostParams};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep, timeout};

use crate::{
    api::{INSTALLATION, keys},
    model::{Time, TreeVersion},
};

const LEASE_DURATION: Duration = Duration::from_secs(15);
const RENEW_DEADLINE: Duration = Duration::from_secs(10);
const RENEW_INTERVAL: Duration = Duration::from_secs(2);
const POLL_INTERVAL: Duration = Duration::from_millis(500);
/// How long gating continues after the Lease is released, so that a standby can acquire it without a gap.
const RELEASE_GRACE_PERIOD: Duration = Duration::from_secs(5);
/// Allows a second attempt before `RENEW_DEADLINE`.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(3);

/// This replica's view of the election. Clones share one state.
#[derive(Clone, Default)]
pub struct Leadership(Arc<Mutex<ElectionState>>);

#[derive(Default)]
struct ElectionState {
    leader_expiry: Option<Instant>,
    lease_expiry: Option<Instant>,
    term: u64,
    tree_version: Option<TreeVersion>,
    is_publishing: bool,
}

fn is_in_future(instant: Option<Instant>) -> bool {
    instant.is_some_and(|instant| Instant::now() < instant)
}

impl Leadership {
    /// Whether this replica may write, at the moment of the call.
    pub fn is_leader(&self) -> bool {
        is_in_future(self.0.lock().leader_expiry)
    }

    /// Increments each time this replica becomes active, however short the interruption.
    pub fn term(&self) -> u64 {
        self.0.lock().term
    }

    /// Whether any replica holds an unexpired Lease, or released it less than `RELEASE_GRACE_PERIOD` ago.
    pub fn is_held(&self) -> bool {
        is_in_future(self.0.lock().lease_expiry)
    }

    /// The version that the previous holder stored on the Lease, until `set_tree_version` replaces it.
    pub fn tree_version(&self) -> Option<TreeVersion> {
        self.0.lock().tree_version
    }

    /// Sets the version that the next renewal stores on the Lease.
    pub fn set_tree_version(&self, tree_version: Option<TreeVersion>) {
        self.0.lock().tree_version = tree_version;
    }

    /// Sets whether the next renewal tells clients that this replica keeps the ControllerReports up to date.
    pub fn set_publishing(&self, is_publishing: bool) {
        self.0.lock().is_publishing = is_publishing;
    }

    fn record_renewal(&self, sent_at: Instant) {
        let mut state = self.0.lock();
        if !is_in_future(state.leader_expiry) {
            state.term += 1;
            tracing::info!(term = state.term, "leading");
        }
        state.leader_expiry = Some(sent_at + RENEW_DEADLINE);
        state.lease_expiry = Some(sent_at + LEASE_DURATION);
    }

    fn become_standby(&self, lease_expiry: Option<Instant>) {
        let mut state = self.0.lock();
        if state.leader_expiry.take().is_some() {
            tracing::info!("no longer leading");
        }
        state.lease_expiry = lease_expiry;
    }

    /// Never extends `lease_expiry`, so gating stops unless a replica acquires the Lease.
    fn record_release(&self, now: Instant) {
        let lease_expiry = self.0.lock().lease_expiry;
        self.become_standby(lease_expiry.map(|expiry| expiry.min(now + RELEASE_GRACE_PERIOD)));
    }
}

/// Acquires the Lease whenever it is available and `may_lead` returns true. Releases it and returns when `stop`
/// completes.
pub async fn run_leader_election(
    client: Client,
    namespace: String,
    leadership: Leadership,
    may_lead: impl Fn() -> bool + Send,
    stop: impl Future<Output = ()> + Send,
) {
    let mut candidate = Candidate::new(Api::namespaced(client, &namespace), leadership);
    let mut stop = pin!(stop);
    let mut was_failing = false;
    loop {
        let is_eligible = may_lead();
        let attempt = async {
            let result = candidate.reconcile(is_eligible).await;
            if let (Err(error), false) = (&result, was_failing) {
                tracing::warn!("cannot read or write the Lease: {error:#}");
            }
            was_failing = result.is_err();
            sleep(POLL_INTERVAL).await;
        };
        tokio::select! {
            () = attempt => {}
            () = &mut stop => break,
        }
    }
    candidate.step_down().await;
}

struct Candidate {
    api: Api<Lease>,
    identity: String,
    leadership: Leadership,
    /// The Lease as this replica last wrote it, and the send time. `None` if it may have changed since.
    last_write: Option<(Lease, Instant)>,
    /// The `resourceVersion` last observed.
    seen_version: Option<String>,
    /// Until this time, another replica may still act as the holder.
    other_holder_expiry: Option<Instant>,
}

impl Candidate {
    fn new(api: Api<Lease>, leadership: Leadership) -> Self {
        // A restarted container has the same host name and process id.
        let host = std::env::var("HOSTNAME").unwrap_or_else(|_| INSTALLATION.to_owned());
        let identity = format!("{host}_{}_{:x}", std::process::id(), Timestamp::now().as_nanosecond());
        Self { api, identity, leadership, last_write: None, seen_version: None, other_holder_expiry: None }
    }

    async fn reconcile(&mut self, is_eligible: bool) -> Result<()> {
        if !is_eligible && self.leadership.is_leader() {
            // The next attempt releases the Lease, after the writer has cancelled its outstanding requests.
            self.leadership.record_release(Instant::now());
            return Ok(());
        }
        if is_eligible && self.last_write.as_ref().is_some_and(|(_, sent_at)| sent_at.elapsed() < RENEW_INTERVAL) {
            return Ok(());
        }
        if let Some((lease, _)) = self.last_write.take().filter(|_| is_eligible)
            && self.acquire_or_renew(lease).await?
        {
            return Ok(());
        }
        let lease = self.get_lease().await?;
        let is_holder = get_holder(&lease) == Some(&self.identity);
        if !is_holder {
            self.observe_lease(&lease);
        }
        if is_eligible && (is_holder || !is_in_future(self.other_holder_expiry)) {
            self.acquire_or_renew(lease).await?;
        } else if is_holder {
            self.release_lease(lease).await?;
        }
        Ok(())
    }

    /// Returns a default Lease with no `resourceVersion` if none exists.
    async fn get_lease(&self) -> Result<Lease> {
        let lease = timeout(REQUEST_TIMEOUT, self.api.get_opt(INSTALLATION))
            .await
            .with_context(|| format_timeout("read"))??;
        Ok(lease.unwrap_or_default())
    }

    /// Updates the timers from a Lease that this replica does not hold.
    fn observe_lease(&mut self, lease: &Lease) {
        let is_first_observation = self.seen_version.is_none();
        let version = lease.metadata.resource_version.clone().unwrap_or_default();
        if self.seen_version.replace(version.clone()).as_ref() == Some(&version) {
            return;
        }
        self.leadership.set_tree_version(
            lease.annotations().get(keys::TREE_VERSION).and_then(|text| serde_json::from_str(text).ok()),
        );
        let now = Instant::now();
        if get_holder(lease).is_some() {
            self.other_holder_expiry = Some(now + LEASE_DURATION);
            // The holder's clock may be skewed, so `renewTime` is used to stop gating but never to acquire the Lease.
            let age = if is_first_observation { get_age(lease) } else { Duration::ZERO };
            self.leadership.become_standby(Some(now + LEASE_DURATION.saturating_sub(age)));
        } else if version.is_empty() {
            // The holder of a deleted Lease may still be active, so `other_holder_expiry` remains.
            self.leadership.become_standby(None);
        } else {
            self.other_holder_expiry = None;
            self.leadership.record_release(now);
        }
    }

    /// Returns false if another replica wrote the Lease first.
    async fn acquire_or_renew(&mut self, mut lease: Lease) -> Result<bool> {
        let is_holder = get_holder(&lease) == Some(&self.identity);
        let spec = lease.spec.get_or_insert_default();
        spec.renew_time = Some(MicroTime(Timestamp::now()));
        spec.lease_duration_seconds = Some(LEASE_DURATION.as_secs() as i32);
        if !is_holder {
            spec.holder_identity = Some(self.identity.clone());
            spec.acquire_time = spec.renew_time.clone();
            spec.lease_transitions = Some(spec.lease_transitions.map_or(0, |count| count.saturating_add(1)));
        }
        if let Some(tree_version) = self.leadership.tree_version() {
            lease.annotations_mut().insert(
                keys::TREE_VERSION.to_owned(),
                serde_json::to_string(&tree_version.for_next_leader(Time::now()))?,
            );
        }
        match self.leadership.0.lock().is_publishing {
            true => lease.annotations_mut().insert(keys::PUBLISHER.to_owned(), self.identity.clone()),
            false => lease.annotations_mut().remove(keys::PUBLISHER),
        };
        let sent_at = Instant::now();
        self.last_write = self.write_lease(lease).await?.map(|lease| (lease, sent_at));
        if let Some((lease, _)) = &self.last_write {
            self.seen_version = lease.metadata.resource_version.clone();
            self.leadership.record_renewal(sent_at);
        }
        Ok(self.last_write.is_some())
    }

    async fn release_lease(&self, mut lease: Lease) -> Result<bool> {
        lease.spec.get_or_insert_default().holder_identity = None;
        Ok(self.write_lease(lease).await?.is_some())
    }

    /// Returns `None` if the Lease has changed since it was read.
    async fn write_lease(&self, mut lease: Lease) -> Result<Option<Lease>> {
        lease.metadata.name = Some(INSTALLATION.to_owned());
        let params = PostParams::default();
        let request = async {
            match lease.metadata.resource_version {
                Some(_) => self.api.replace(INSTALLATION, &params, &lease).await,
                None => self.api.create(&params, &lease).await,
            }
        };
        match timeout(REQUEST_TIMEOUT, request).await.with_context(|| format_timeout("write"))? {
            Err(kube::Error::Api(status)) if status.code == 409 => Ok(None),
            result => Ok(Some(result?)),
        }
    }

    async fn step_down(&self) {
        if self.leadership.is_leader() {
            self.leadership.record_release(Instant::now());
        }
        // A cancelled renewal may still be applied between the read and the write, so retry on conflict.
        let release = async {
            loop {
                let lease = self.get_lease().await?;
                if get_holder(&lease) != Some(&self.identity) || self.release_lease(lease).await? {
                    return anyhow::Ok(());
                }
            }
        };
        if let Err(error) = timeout(REQUEST_TIMEOUT, release).await.with_context(|| format_timeout("release")).flatten()
        {
            tracing::warn!("cannot release the Lease, so failover waits for its expiry: {error:#}");
        }
    }
}

/// What the Lease tells a client about the controller.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum LeaseState {
    /// Released or expired.
    Vacant,
    /// The active replica publishes no reports: it has just started, lacks their CRD or role, or is an older version.
    Held,
    Publishing,
}

/// Judges expiry by the local clock.
pub fn read_lease_state(lease: &Lease) -> LeaseState {
    match get_holder(lease).filter(|_| get_age(lease) < LEASE_DURATION) {
        None => LeaseState::Vacant,
        holder if holder == lease.annotations().get(keys::PUBLISHER) => LeaseState::Publishing,
        Some(_) => LeaseState::Held,
    }
}

fn format_timeout(operation: &str) -> String {
    format!("{operation} of Lease {INSTALLATION} timed out after {REQUEST_TIMEOUT:?}")
}

/// On a clean shutdown the active replica writes the Lease once more, without a holder.
pub fn get_holder(lease: &Lease) -> Option<&String> {
    lease.spec.as_ref()?.holder_identity.as_ref().filter(|holder| !holder.is_empty())
}

fn get_age(lease: &Lease) -> Duration {
    let renewed = lease.spec.as_ref().and_then(|spec| spec.renew_time.as_ref());
    renewed.map_or(LEASE_DURATION, |renewed| Timestamp::now().duration_since(renewed.0).try_into().unwrap_or_default())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn renewal_after_deadline_starts_new_term() {
        let leadership = Leadership::default();
        leadership.record_renewal(Instant::now());
        leadership.record_renewal(Instant::now() - RENEW_DEADLINE);
        assert_eq!((leadership.is_leader(), leadership.is_held(), leadership.term()), (false, true, 1));
        leadership.record_renewal(Instant::now());
        assert_eq!((leadership.is_leader(), leadership.term()), (true, 2));
    }

    #[test]
    fn release_stops_writes_immediately_and_gating_after_grace_period() {
        let (leadership, now) = (Leadership::default(), Instant::now());
        leadership.record_release(now);
        assert!(!leadership.is_held());
        leadership.record_renewal(now);
        leadership.record_release(now);
        assert_eq!((leadership.is_leader(), leadership.is_held()), (false, true));
        leadership.record_release(now - RELEASE_GRACE_PERIOD);
        leadership.record_release(now);
        assert!(!leadership.is_held());
    }
}
