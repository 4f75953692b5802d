//! Bounds the number of unconfirmed writes, so that no namespace can exhaust the bound for the others.

use rustc_hash::FxHashMap;

use super::Patch;
use crate::model::Name;

const MAX_IN_FLIGHT: usize = 4096;
/// Every namespace may have this many unconfirmed writes, even beyond `MAX_IN_FLIGHT`.
const MIN_PER_NAMESPACE: usize = 64;

/// The patches and eviction sets that are assumed and not yet confirmed. Holds and eviction sets have the `namespace`
/// `None`.
#[derive(Default)]
pub struct InFlightWrites {
    total_count: usize,
    counts_by_namespace: FxHashMap<Name, usize>,
    counts_by_pod_uid: FxHashMap<Name, usize>,
}

impl InFlightWrites {
    /// A namespace may use as much of `MAX_IN_FLIGHT` as remains unused, so one alone gets half.
    pub fn has_capacity(&self, namespace: Option<&str>) -> bool {
        self.count_writes(namespace) < MAX_IN_FLIGHT.saturating_sub(self.total_count).max(MIN_PER_NAMESPACE)
    }

    pub fn count_writes(&self, namespace: Option<&str>) -> usize {
        self.counts_by_namespace.get(namespace.unwrap_or_default()).copied().unwrap_or(0)
    }

    pub fn has_patch_for(&self, pod_uid: &str) -> bool {
        self.counts_by_pod_uid.contains_key(pod_uid)
    }

    pub fn add_patch(&mut self, patch: &Patch) {
        self.add_write(patch.namespace());
        if let Some(pod) = patch.pod() {
            *self.counts_by_pod_uid.entry(pod.uid.clone()).or_default() += 1;
        }
    }

    pub fn remove_patch(&mut self, patch: &Patch) {
        self.remove_write(patch.namespace());
        if let Some(pod) = patch.pod() {
            decrement_count(&mut self.counts_by_pod_uid, &pod.uid);
        }
    }

    pub fn add_write(&mut self, namespace: Option<&str>) {
        self.total_count += 1;
        *self.counts_by_namespace.entry(namespace.unwrap_or_default().into()).or_default() += 1;
    }

    pub fn remove_write(&mut self, namespace: Option<&str>) {
        self.total_count -= usize::from(decrement_count(&mut self.counts_by_namespace, namespace.unwrap_or_default()));
    }
}

/// Removes `key` when its count reaches zero. Returns false if `key` is absent.
fn decrement_count(counts: &mut FxHashMap<Name, usize>, key: &str) -> bool {
    let Some(count) = counts.get_mut(key) else { return false };
    *count -= 1;
    if *count == 0 {
        counts.remove(key);
    }
    true
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn saturated_namespaces_leave_capacity_for_others() {
        let mut writes = InFlightWrites::default();
        for namespace in (0..20).map(|index| format!("hung-{index}")) {
            while writes.has_capacity(Some(&namespace)) {
                writes.add_write(Some(&namespace));
            }
        }
        assert!(writes.has_capacity(Some("healthy")) && writes.has_capacity(None));
        assert!(writes.total_count <= MAX_IN_FLIGHT + 20 * MIN_PER_NAMESPACE);
        assert!(!writes.has_capacity(Some("hung-19")));
        writes.remove_write(Some("hung-19"));
        assert!(writes.has_capacity(Some("hung-19")));
    }
}
