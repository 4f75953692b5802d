//! Admits an in-place resize only within the ceilings and the user limit of the pod's queue.

use std::{collections::HashMap, time::Duration};

use super::snapshot::AdmissionSnapshot;
use crate::{
    model::{Name, Pause, Pod, Requests, Time},
    policy::{
        quota::{NamespaceQueue, QueueId, QueueKey},
        resources::{ResourceId, ResourceVector},
    },
};

/// How long an admitted resize counts although no snapshot contains it. It is several times the lag of the snapshot, and
/// short because the API server may still reject an admitted resize.
const ASSUMED_RESIZE_TTL: Duration = Duration::from_secs(5);

pub struct Resize<'a> {
    /// The pod before the update.
    pub pod: &'a Pod,
    /// What the pod is charged after the update.
    pub requests: &'a Requests,
    pub is_dry_run: bool,
}

/// By pod UID: the admitted resizes that the snapshot may not contain yet.
#[derive(Default)]
pub struct AssumedResizes(HashMap<Name, AssumedResize>);

struct AssumedResize {
    /// The pod before the first of its assumed resizes. Queue ids are not stored, since they differ between snapshots.
    pod: Pod,
    requests: Requests,
    expires_at: Time,
}

/// The leaf and the user to which a pod is charged.
struct ChargeTarget<'a> {
    leaf: QueueId,
    user: &'a str,
    /// One key for a bound pod, and one per eligible partition otherwise.
    keys: Vec<QueueKey>,
}

/// What a resize adds to the usage in the snapshot.
struct UsageDelta<'a> {
    account: ChargeTarget<'a>,
    amount: ResourceVector,
}

impl AdmissionSnapshot {
    /// Returns the denial message if `resize` exceeds a limit. Otherwise records it in `assumed`, unless it is a dry run.
    /// Only the resources that grow are checked, so a pod can always shrink.
    pub fn admit_resize(&self, resize: &Resize<'_>, assumed: &mut AssumedResizes, now: Time) -> Result<(), String> {
        let (pod, resources) = (resize.pod, &self.config.resources);
        let request = resources.to_vector(resize.requests);
        let growth = request.zip_with(&resources.to_vector(&pod.spec.requests), |new, old| (new - old).max(0));
        // The planner checks a gated pod before it starts.
        if growth.is_zero() || pod.gated || pod.has_ended() || pod.is_terminating() || self.pause == Pause::All {
            return Ok(());
        }
        let Some(account) = self.find_account(pod) else { return Ok(()) };

        assumed.0.retain(|_, entry| now < entry.expires_at && !self.get_unobserved_growth(entry).is_zero());
        let original = assumed.0.get(&pod.uid).map_or(pod, |entry| &entry.pod);
        let mut deltas =
            Vec::from_iter(assumed.0.values().filter(|entry| entry.pod.uid != pod.uid).filter_map(|entry| {
                Some(UsageDelta { account: self.find_account(&entry.pod)?, amount: self.get_unobserved_growth(entry) })
            }));
        let keys = account.keys.clone();
        let user = account.user;
        // The pod's own charge is removed, so that its new request is checked like that of a starting pod.
        deltas.push(UsageDelta { account, amount: self.get_observed_charge(original).map(|amount| -amount) });
        let check = LimitCheck { snapshot: self, request: &request, growth: &growth, deltas: &deltas };
        for key in keys.into_iter().filter(|key| !self.quotas[*key].settings.is_observe_mode()) {
            check.check_ceilings(key)?;
            check.check_user_limit(key, user)?;
        }

        if !resize.is_dry_run {
            let (requests, expires_at) = (resize.requests.clone(), now + ASSUMED_RESIZE_TTL);
            let entry = AssumedResize { pod: original.clone(), requests, expires_at };
            assumed.0.insert(pod.uid.clone(), entry);
        }
        Ok(())
    }

    /// `None` if `pod` is unmanaged.
    fn find_account<'a>(&'a self, pod: &'a Pod) -> Option<ChargeTarget<'a>> {
        let NamespaceQueue::Found(namespace_queue) = self.config.resolve_namespace(pod.namespace()) else {
            return None;
        };
        if pod.identity.is_node_owned || pod.namespace() == self.options.namespace {
            return None;
        }
        let leaf = self.config.tree.assign_leaf(namespace_queue, self.find_queue_label(&pod.identity)).leaf;
        let partitions = self.list_eligible_partitions(pod);
        let keys = partitions.iter().map(|partition| QueueKey { partition, queue: leaf }).collect();
        Some(ChargeTarget { leaf, user: self.find_user(&pod.identity), keys })
    }

    /// What the usage in this snapshot includes for `pod`, which is zero until the pod is bound.
    fn get_observed_charge(&self, pod: &Pod) -> ResourceVector {
        match self.resized_pods.get(&pod.uid) {
            Some(charge) => charge.clone(),
            None if pod.node.is_some() => self.config.resources.to_vector(&pod.spec.requests),
            None => self.config.resources.fill_vector(0),
        }
    }

    fn get_unobserved_growth(&self, entry: &AssumedResize) -> ResourceVector {
        let request = self.config.resources.to_vector(&entry.requests);
        request.zip_with(&self.get_observed_charge(&entry.pod), |new, observed| (new - observed).max(0))
    }
}

struct LimitCheck<'a> {
    snapshot: &'a AdmissionSnapshot,
    request: &'a ResourceVector,
    growth: &'a ResourceVector,
    deltas: &'a [UsageDelta<'a>],
}

impl LimitCheck<'_> {
    fn check_ceilings(&self, key: QueueKey) -> Result<(), String> {
        let tree = &self.snapshot.config.tree;
        for queue in tree.path(key.queue) {
            let quota = &self.snapshot.quotas[key.with_queue(queue)];
            let Some(ceiling) = &quota.ceiling else { continue };
            let used = self.sum_other_usage(Some(&self.snapshot.queue_usage[key.with_queue(queue)]), |account| {
                account.keys.contains(&key.with_queue(account.leaf)) && tree.is_within(account.leaf, queue)
            });
            let limit = if used[ResourceId::PODS] == 0 { &ceiling.first_pod_limit } else { &ceiling.limit };
            if let Some(resource) = self.find_exceeded_resource(&used, |resource| limit[resource]) {
                let is_implicit = ceiling.is_implicit && limit[resource] == quota.guarantee[resource];
                let cause = if is_implicit { "its guarantee, because of disablePreemption" } else { "maxCapacity" };
                let subject = format!("queue {}", tree.name(queue));
                return Err(self.format_denial(key, &subject, resource, (used[resource], limit[resource]), cause));
            }
        }
        Ok(())
    }

    fn check_user_limit(&self, key: QueueKey, user: &str) -> Result<(), String> {
        let quota = &self.snapshot.quotas[key];
        let observed = self.snapshot.user_usage.get(&key).and_then(|users| users.get(user));
        let used = self.sum_other_usage(observed, |account| account.user == user && account.keys.contains(&key));
        let get_limit = |resource| quota.get_user_limit_for_pod(resource, used[ResourceId::PODS] == 0);
        let Some(resource) = self.find_exceeded_resource(&used, get_limit) else { return Ok(()) };
        let subject = format!("user {user} in queue {}", self.snapshot.config.tree.name(key.queue));
        let (limit, setting) = (get_limit(resource), quota.get_user_limit_setting(resource, get_limit(resource)));
        Err(self.format_denial(key, &subject, resource, (used[resource], limit), setting))
    }

    /// Adds the deltas of the matching accounts to `observed`, which gives the usage of every pod but the resized one.
    fn sum_other_usage(
        &self,
        observed: Option<&ResourceVector>,
        matches: impl Fn(&ChargeTarget<'_>) -> bool,
    ) -> ResourceVector {
        let deltas = self.deltas.iter().filter(|delta| matches(&delta.account)).map(|delta| &delta.amount);
        self.snapshot.config.resources.sum_vectors(observed.into_iter().chain(deltas)).map(|amount| amount.max(0))
    }

    fn find_exceeded_resource(
        &self,
        used: &ResourceVector,
        get_limit: impl Fn(ResourceId) -> i64,
    ) -> Option<ResourceId> {
        let mut grown = self.growth.nonzero_resources();
        grown.find(|&resource| used[resource].saturating_add(self.request[resource]) > get_limit(resource))
    }

    fn format_denial(
        &self,
        key: QueueKey,
        subject: &str,
        resource: ResourceId,
        (used, limit): (i64, i64),
        cause: &str,
    ) -> String {
        let config = &self.snapshot.config;
        let requested = config.resources.to_quantity(resource, self.request[resource]);
        format!(
            "cannot resize the pod to {requested}: {subject} would use {} on partition {}, and its limit is {} ({cause})",
            requested.with_amount(used.saturating_add(requested.amount)),
            config.partitions[key.partition].name,
            requested.format_amount(limit),
        )
    }
}

#[cfg(test)]
mod tests {
    use evenkeel_cluster::{build_pod_template, merge_json};
    use serde_json::{Value, json};

    use super::*;
    use crate::{
        api::keys,
        model::{Cluster, Kind},
        policy::admission::fixture::{add_object, build_cluster, build_pod, build_snapshot, parse_pod},
    };

    struct Fixture {
        cluster: Cluster,
        assumed: AssumedResizes,
        now: Time,
    }

    fn build_running_pod(name: &str, cpu: u32) -> Value {
        let user = name.trim_end_matches(char::is_numeric);
        let metadata = json!({"name": name, "uid": name, "annotations": {keys::USER: user}});
        build_pod(build_pod_template(cpu, json!({"metadata": metadata, "spec": {"nodeName": "cpu"}})))
    }

    impl Fixture {
        /// Each of `pods` runs with 1 of the partition's 8 cpu. Its user is its name without the digits.
        fn new(leaf: Value, pods: &[&str]) -> Self {
            let mut fixture = Self { cluster: build_cluster(leaf), assumed: AssumedResizes::default(), now: Time(0) };
            pods.iter().for_each(|name| fixture.observe_pod(name, 1));
            fixture
        }

        fn observe_pod(&mut self, name: &str, cpu: u32) {
            add_object(&mut self.cluster, Kind::Pod, build_running_pod(name, cpu));
        }

        fn admit_update(&mut self, old: Value, cpu: u32, is_dry_run: bool) -> Result<(), String> {
            let new = parse_pod(merge_json(old.clone(), build_pod_template(cpu, json!({}))));
            let resize = Resize { pod: &parse_pod(old), requests: &new.spec.requests, is_dry_run };
            build_snapshot(&self.cluster).admit_resize(&resize, &mut self.assumed, self.now)
        }

        fn resize_pod(&mut self, name: &str, old_cpu: u32, cpu: u32) -> Result<(), String> {
            self.admit_update(build_running_pod(name, old_cpu), cpu, false)
        }
    }

    fn build_ceiling(cpu: u32) -> Value {
        json!({"maxCapacity": {"resources": {"cpu": cpu}}})
    }

    #[test]
    fn each_kind_of_limit_denies_growth_and_names_its_setting() {
        let guarantee = json!({"capacity": {"percent": 50}});
        for (leaf, subject, cause) in [
            (build_ceiling(4), "queue leaf", "maxCapacity"),
            (json!({"disablePreemption": true}), "queue leaf", "its guarantee, because of disablePreemption"),
            (json!({"userMaxResources": {"cpu": "4"}}), "user ann in queue leaf", "userMaxResources"),
            (json!({"userLimitFactor": 1}), "user ann in queue leaf", "userLimitFactor"),
        ] {
            let mut fixture = Fixture::new(merge_json(guarantee.clone(), leaf), &["ann1", "ann2"]);
            let expected = format!(
                "cannot resize the pod to 4 cpu: {subject} would use 5 cpu on partition default, and its limit is 4 ({cause})"
            );
            assert_eq!(fixture.resize_pod("ann1", 1, 4), Err(expected));
            assert_eq!(fixture.resize_pod("ann1", 1, 3), Ok(()));
            assert!(fixture.resize_pod("ann2", 1, 2).is_err());
        }
    }

    #[test]
    fn an_ancestors_ceiling_counts_assumed_resizes_in_other_leaves() {
        let mut fixture = Fixture::new(json!({}), &["ann1"]);
        let in_sibling =
            merge_json(build_running_pod("bob1", 1), json!({"metadata": {"labels": {keys::QUEUE: "other"}}}));
        for (name, spec) in [("team", build_ceiling(4)), ("other", json!({"parent": "team"}))] {
            add_object(&mut fixture.cluster, Kind::Queue, json!({"metadata": {"name": name}, "spec": spec}));
        }
        add_object(&mut fixture.cluster, Kind::Pod, in_sibling.clone());
        assert_eq!(fixture.admit_update(in_sibling, 3, false), Ok(()));
        assert!(fixture.resize_pod("ann1", 1, 2).unwrap_err().contains("queue team would use 5 cpu"));
    }

    #[test]
    fn a_resize_counts_once_before_and_after_the_snapshot_contains_it() {
        for observed_cpu in [1, 2, 3] {
            let mut fixture = Fixture::new(build_ceiling(6), &["ann1", "ann2"]);
            // The second call is a reinvocation of the webhook.
            for (old_cpu, cpu) in [(1, 2), (1, 2), (2, 3)] {
                assert_eq!(fixture.resize_pod("ann1", old_cpu, cpu), Ok(()));
            }
            fixture.observe_pod("ann1", observed_cpu);
            assert!(fixture.resize_pod("ann1", 3, 6).is_err());
            assert!(fixture.resize_pod("ann2", 1, 4).is_err());
            assert_eq!(fixture.resize_pod("ann2", 1, 3), Ok(()));
        }
    }

    #[test]
    fn a_dry_run_is_not_assumed_and_an_unobserved_resize_expires() {
        let mut fixture = Fixture::new(build_ceiling(4), &["ann1", "ann2"]);
        assert_eq!(fixture.admit_update(build_running_pod("ann2", 1), 3, true), Ok(()));
        assert_eq!(fixture.resize_pod("ann1", 1, 3), Ok(()));
        assert!(fixture.resize_pod("ann2", 1, 3).is_err());
        fixture.now = fixture.now + ASSUMED_RESIZE_TTL;
        assert_eq!(fixture.resize_pod("ann2", 1, 3), Ok(()));
    }

    #[test]
    fn a_pod_above_the_limit_can_shrink() {
        let mut fixture = Fixture::new(build_ceiling(1), &["ann1"]);
        fixture.observe_pod("ann2", 5);
        assert_eq!([fixture.resize_pod("ann2", 5, 4), fixture.resize_pod("ann2", 5, 5)], [Ok(()), Ok(())]);
    }

    #[test]
    fn an_only_pod_is_exempt_from_a_percent_ceiling_and_the_user_limit() {
        let percent = json!({"maxCapacity": {"percent": 25}});
        assert_eq!(Fixture::new(percent.clone(), &["ann1"]).resize_pod("ann1", 1, 6), Ok(()));
        assert!(Fixture::new(percent, &["ann1", "bob1"]).resize_pod("ann1", 1, 2).is_err());
        assert!(Fixture::new(build_ceiling(2), &["ann1"]).resize_pod("ann1", 1, 3).is_err());
        let user_limit = json!({"capacity": {"percent": 25}, "userLimitFactor": 1});
        assert_eq!(Fixture::new(user_limit, &["ann1", "bob1"]).resize_pod("ann1", 1, 6), Ok(()));
    }

    #[test]
    fn a_worker_is_limited_as_its_leaders_user() {
        let mut fixture = Fixture::new(json!({"capacity": {"percent": 25}, "userLimitFactor": 1}), &[]);
        let build_member = |name, role, extra| {
            let labels = json!({"metadata": {"labels": {"spark-app-selector": "a", "spark-role": role}}});
            merge_json(merge_json(build_running_pod(name, 1), labels), extra)
        };
        let inherited = json!({"metadata": {"annotations": null, "labels": {keys::QUEUE: null}}});
        let executor = build_member("executor", "executor", inherited);
        add_object(&mut fixture.cluster, Kind::Pod, build_member("ann1", "driver", json!({})));
        add_object(&mut fixture.cluster, Kind::Pod, executor.clone());
        assert!(fixture.admit_update(executor, 2, false).unwrap_err().contains("user ann in queue leaf"));
    }

    #[test]
    fn only_ungated_pods_of_enforcing_queues_are_checked() {
        for (extra, is_denied) in [
            (json!({"spec": {"nodeName": null}}), true),
            (json!({"spec": {"nodeName": null, "schedulingGates": [{"name": keys::GATE}]}}), false),
            (json!({"spec": {"nodeName": "gpu"}}), false),
            (json!({"metadata": {"namespace": "lost"}}), false),
            (json!({"metadata": {"ownerReferences": [{"kind": "DaemonSet"}]}}), false),
        ] {
            let leaf = merge_json(build_ceiling(2), json!({"partitions": {"gpu": {"mode": "Observe"}}}));
            let pod = merge_json(build_running_pod("ann2", 1), extra.clone());
            assert_eq!(Fixture::new(leaf, &["ann1"]).admit_update(pod, 3, false).is_err(), is_denied, "{extra}");
        }
        let mut fixture = Fixture::new(build_ceiling(2), &["ann1"]);
        fixture.cluster.pause = Pause::All;
        assert_eq!(fixture.resize_pod("ann1", 1, 3), Ok(()));
    }
}
