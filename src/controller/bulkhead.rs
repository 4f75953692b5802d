//! Bounds the concurrency of writes, and isolates the keys (namespaces) whose writes are slow.
//!
//! Writes start in FIFO order from a shared pool of permits. A write that exceeds `SLOW_THRESHOLD` returns its permit
//! and marks its key as slow. Later writes of that key use a separate pool, until one of them is fast again.

use std::{pin::pin, sync::Arc, time::Duration};

use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore},
    time::{Instant, timeout},
};

/// The longest that one write occupies the shared pool.
pub const SLOW_THRESHOLD: Duration = Duration::from_millis(200);
/// How long a key stays slow after its last slow write. Exceeds the longest write back-off.
const SLOW_KEY_TTL: Duration = Duration::from_secs(60);
/// The size of the pool for slow keys, as a multiple of the shared pool's size.
const SLOW_POOL_FACTOR: usize = 8;

pub struct Bulkhead {
    /// The size of the shared pool, and the limit for each key.
    concurrency: usize,
    shared_pool: Arc<Semaphore>,
    slow_pool: Semaphore,
    states: Mutex<FxHashMap<String, Arc<KeyState>>>,
}

struct KeyState {
    permits: Semaphore,
    /// Lets one write run while `slow_pool` is exhausted, so that a key can recover independently of the others.
    reserved_permit: Semaphore,
    slow_until: Mutex<Option<Instant>>,
}

impl KeyState {
    fn is_slow(&self) -> bool {
        self.slow_until.lock().is_some_and(|until| Instant::now() < until)
    }

    fn set_slow(&self, is_slow: bool) {
        *self.slow_until.lock() = is_slow.then(|| Instant::now() + SLOW_KEY_TTL);
    }
}

impl Bulkhead {
    pub fn new(concurrency: usize) -> Self {
        let (shared_pool, slow_pool) = (Semaphore::new(concurrency), Semaphore::new(concurrency * SLOW_POOL_FACTOR));
        Self { concurrency, shared_pool: Arc::new(shared_pool), slow_pool, states: Mutex::default() }
    }

    pub async fn acquire_shared_permit(&self) -> OwnedSemaphorePermit {
        self.shared_pool.clone().acquire_owned().await.expect("shared_pool is never closed")
    }

    /// Returns the number of `run_write` calls for `key` that have not returned.
    pub fn count_writes(&self, key: &str) -> usize {
        self.states.lock().get(key).map_or(0, |state| Arc::strong_count(state) - 1)
    }

    /// Runs `write`. `shared_permit` must own the result of `acquire_shared_permit`, and is dropped within
    /// `SLOW_THRESHOLD`.
    pub async fn run_write<T>(&self, key: &str, shared_permit: impl Send, write: impl Future<Output = T>) -> T {
        let state = self.get_state(key);
        let immediate_permit = if state.is_slow() { None } else { state.permits.try_acquire().ok() };
        let (_key_permit, _slow_permit, shared_permit) = match immediate_permit {
            Some(key_permit) => (Some(key_permit), None, Some(shared_permit)),
            None => {
                drop(shared_permit);
                let key_permit = state.permits.acquire().await.ok();
                let slow_permit = tokio::select! {
                    biased;
                    permit = state.reserved_permit.acquire() => permit.ok(),
                    permit = self.slow_pool.acquire() => permit.ok(),
                };
                (key_permit, slow_permit, None)
            }
        };
        let mut write = pin!(write);
        let fast_result = timeout(SLOW_THRESHOLD, &mut write).await;
        state.set_slow(fast_result.is_err());
        drop(shared_permit);
        if let Ok(result) = fast_result {
            return result;
        }
        let result = write.await;
        state.set_slow(true);
        result
    }

    fn get_state(&self, key: &str) -> Arc<KeyState> {
        let mut states = self.states.lock();
        if let Some(state) = states.get(key) {
            return state.clone();
        }
        states.retain(|_, state| Arc::strong_count(state) > 1 || state.is_slow());
        let (permits, reserved_permit) = (Semaphore::new(self.concurrency), Semaphore::new(1));
        let state = Arc::new(KeyState { permits, reserved_permit, slow_until: Mutex::default() });
        states.insert(key.to_owned(), state.clone());
        state
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering};

    use tokio::time::sleep;

    use super::*;

    #[tokio::test]
    async fn hung_keys_do_not_block_other_keys_and_have_bounded_concurrency() {
        let (bulkhead, started_count) = (Arc::new(Bulkhead::new(2)), Arc::new(AtomicUsize::new(0)));
        for index in 0..500 {
            let (bulkhead, started_count) = (bulkhead.clone(), started_count.clone());
            tokio::spawn(async move {
                let write = async {
                    started_count.fetch_add(1, Ordering::SeqCst);
                    std::future::pending::<()>().await;
                };
                let key = format!("hung-{}", index / 100);
                bulkhead.run_write(&key, bulkhead.acquire_shared_permit().await, write).await;
            });
        }
        sleep(Duration::from_millis(10)).await;
        let write = async { bulkhead.run_write("healthy", bulkhead.acquire_shared_permit().await, async {}).await };
        timeout(Duration::from_secs(10), write).await.expect("the write of key `healthy` timed out");
        let saturation = async {
            while started_count.load(Ordering::SeqCst) < 10 {
                sleep(Duration::from_millis(10)).await;
            }
        };
        timeout(Duration::from_secs(10), saturation).await.expect("fewer than 2 writes per hung key started");
        assert_eq!((started_count.load(Ordering::SeqCst), bulkhead.count_writes("hung-0")), (10, 100));
    }

    #[tokio::test]
    async fn slow_key_recovers_while_slow_pool_is_exhausted() {
        let bulkhead = Bulkhead::new(1);
        let _permits = bulkhead.slow_pool.acquire_many(SLOW_POOL_FACTOR as u32).await;
        bulkhead.run_write("a", bulkhead.acquire_shared_permit().await, sleep(SLOW_THRESHOLD * 5)).await;
        assert!(bulkhead.get_state("a").is_slow());
        bulkhead.run_write("a", bulkhead.acquire_shared_permit().await, async {}).await;
        assert!(!bulkhead.get_state("a").is_slow());
    }
}
