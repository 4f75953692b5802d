//! `lendingDelay`, non-preemptible borrowers, and surge pods that preempt.

use evenkeel::{
    client::{Change, SyncState},
    model::{Cluster, Kind, Time},
};
use evenkeel_checker::{ViolationKind, check, check_lending, check_liveness, generate_cluster, write_hold};
use serde_json::{Value, json};

use crate::{
    fixture::{
        Fixture, NOW, PlanResult, apply_object, build_annotation, build_percent_capacity, load_cluster, offset_now,
    },
    seeds::{list_seeds, select_features},
};

fn remove_pods(cluster: &mut Cluster, app: &str, now: Time) {
    for key in cluster.list_keys(Kind::Pod).iter().filter(|key| key.contains(app)) {
        cluster.remove(Kind::Pod, key, now);
    }
}

/// Removes the pods of `app` at `NOW`, after `prepare` has run, and plans `age_seconds` later.
#[track_caller]
fn plan_after_exit(fixture: &Fixture, app: &str, age_seconds: i64, prepare: impl FnOnce(&mut Cluster)) -> PlanResult {
    let mut cluster = load_cluster(&fixture.objects);
    prepare(&mut cluster);
    remove_pods(&mut cluster, app, NOW);
    cluster.controller_state.prune_expired(offset_now(age_seconds));
    PlanResult::new_checked(&fixture.clone().without(app).objects, &cluster, offset_now(age_seconds))
}

/// Counts the starts of `backlog` after the pod `done` has exited, and checks the plan against the lending rule.
#[track_caller]
fn count_borrowers(fixture: &Fixture, age_seconds: i64) -> usize {
    let result = plan_after_exit(fixture, "done", age_seconds, |_| {});
    let exited = fixture.objects.iter().find(|object| object["metadata"]["labels"]["app"] == "done").unwrap();
    let objects = fixture.clone().without("done").objects;
    assert_eq!(check_lending(&objects, &result.json, exited, age_seconds), None);
    result.count_started("backlog")
}

fn build_full_cluster() -> Fixture {
    Fixture::with_two_equal_queues(&[8])
        .running("a", "old", 4, 1, "n0")
        .running("b", "done", 1, 4, "n0")
        .pending("a", "backlog", 4, 1)
}

#[test]
fn freed_capacity_is_lent_when_the_delay_ends() {
    let fixture = build_full_cluster();
    assert_eq!([count_borrowers(&fixture, 14), count_borrowers(&fixture, 15)], [0, 4]);
    let result = plan_after_exit(&fixture, "done", 1, |_| {});
    assert_eq!((result.get_pending_reason("backlog"), result.plan.requeue_at), ("LendingDelay", Some(offset_now(15))));
    assert_eq!(count_borrowers(&fixture.clone().patch_queue("b", json!({"lendingDelay": "0s"})), 0), 4);
    let longer = fixture.patch_queue("b", json!({"partitions": {"default": {"lendingDelay": "1m"}}}));
    assert_eq!([count_borrowers(&longer, 59), count_borrowers(&longer, 60)], [0, 4]);
}

#[test]
fn pod_within_its_guarantee_takes_unlent_capacity() {
    let third_queue =
        build_full_cluster().patch_queue("a", build_percent_capacity(25)).queue("c", build_percent_capacity(25));
    assert_eq!(plan_after_exit(&third_queue.pending("c", "new", 3, 1), "done", 1, |_| {}).count_started("new"), 2);
    let result = plan_after_exit(&build_full_cluster().pending("b", "next", 1, 4), "done", 1, |_| {});
    assert_eq!((result.count_started("next"), result.count_evicted("*")), (1, 0));
}

#[test]
fn no_member_of_a_borrowing_gang_takes_unlent_capacity() {
    let fixture =
        Fixture::with_two_equal_queues(&[4, 6]).running("b", "done", 1, 4, "n0").running("a", "old", 2, 1, "n1");
    let fixture = fixture.pending("a", "gang", 4, 1).with(build_annotation("min-members", 4));
    assert_eq!(plan_after_exit(&fixture, "done", 1, |_| {}).list_start_nodes("gang"), ["n1"; 4]);
}

#[test]
fn capacity_above_the_guarantee_is_lent_immediately() {
    assert_eq!(count_borrowers(&build_full_cluster().patch_queue("b", build_percent_capacity(25)), 1), 2);
}

#[test]
fn rebalancing_queue_withholds_capacity_up_to_its_ideal() {
    let build_fixture = |borrower_percent| {
        build_full_cluster()
            .patch_queue("a", build_percent_capacity(borrower_percent))
            .patch_queue("b", json!({"capacity": {"percent": 12.5}, "rebalance": true}))
    };
    // The ideal of b is 4, 2 and then its guarantee of 1.
    assert_eq!([12.5, 37.5, 87.5].map(|percent| count_borrowers(&build_fixture(percent), 1)), [0, 2, 3]);
    assert_eq!(count_borrowers(&build_fixture(12.5), 15), 4);
}

#[test]
fn unused_guarantee_covers_pods_with_an_owner_first() {
    let fixture = Fixture::with_two_equal_queues(&[2, 2, 4])
        .patch_queue("b", build_percent_capacity(25))
        .running("b", "done", 1, 2, "n0")
        .running("b", "bare", 1, 2, "n1")
        .with(json!({"metadata": {"ownerReferences": null}}))
        .running("a", "old", 4, 1, "n2")
        .pending("a", "backlog", 4, 1);
    let mut cluster = load_cluster(&fixture.objects);
    remove_pods(&mut cluster, "done", NOW);
    remove_pods(&mut cluster, "bare", offset_now(1));
    let starts = PlanResult::new(&cluster, offset_now(2)).plan.starts;
    assert_eq!(Vec::from_iter(starts.iter().map(|start| &*start.node)), ["n1", "n1"]);
}

#[test]
fn guarantee_covers_another_node_once_a_guaranteed_pod_takes_the_unlent_capacity() {
    let fixture = Fixture::with_nodes(&[2, 2, 4])
        .queue("a", build_percent_capacity(25))
        .queue("b", build_percent_capacity(25))
        .queue("p", build_percent_capacity(50))
        .queue("c", json!({"parent": "p", "capacity": {"percent": 100}}))
        .running("b", "done", 1, 2, "n0")
        .running("b", "done", 1, 2, "n1")
        .running("a", "old", 4, 1, "n2")
        .pending("c", "large", 1, 5)
        .pending("c", "new", 1, 2)
        .pending("a", "backlog", 2, 1);
    // `large` fits nowhere, but its attempt allocates the guarantee of b to n0 before `new` starts there.
    let result = plan_after_exit(&fixture, "done", 1, |_| {});
    assert_eq!([result.count_started("new"), result.count_started("backlog")], [1, 0]);
}

#[test]
fn borrower_is_nominated_while_a_queue_above_its_guarantee_frees_capacity() {
    let fixture = Fixture::with_two_equal_queues(&[8, 8])
        .patch_queue("a", build_percent_capacity(0))
        .running("b", "steady", 8, 1, "n0")
        .running("b", "done", 1, 1, "n1")
        .pending("a", "backlog", 1, 1);
    let is_nominated =
        |age| plan_after_exit(&fixture, "done", age, |_| {}).plan.starts[0].ungate.as_ref().unwrap().nominate;
    assert_eq!([1, 15].map(is_nominated), [true, false]);
}

#[test]
fn replacement_does_not_take_capacity_from_which_its_own_queue_would_evict_it_again() {
    let count_started = |spec: &Value, priority: i32, age| {
        let fixture = Fixture::with_two_equal_queues(&[8])
            .patch_queue("b", build_percent_capacity(37.5))
            .patch_queue("b", spec.clone())
            .running("a", "borrower", 5, 1, "n0")
            .running("b", "service", 2, 1, "n0")
            .running("b", "done", 1, 1, "n0")
            .with(json!({"spec": {"priority": priority}}))
            .pending("b", "service", 1, 1)
            .with(build_annotation("replacement", true));
        let result = plan_after_exit(&fixture, "done", age, |_| {});
        assert_eq!(result.count_evicted("*"), 0);
        result.count_started("service")
    };
    let [fair, fifo] = ["Fair", "Fifo"].map(|ordering| json!({"intraQueuePreemption": true, "ordering": ordering}));
    assert_eq!([-1, 0, 1].map(|priority| count_started(&fair, priority, 1)), [1, 0, 0]);
    assert_eq!([0, 1].map(|priority| count_started(&fifo, priority, 1)), [1, 0]);
    assert_eq!([count_started(&fair, 1, 15), count_started(&json!({}), 1, 1)], [1, 1]);
}

#[test]
fn delay_restarts_once_after_an_api_server_outage() {
    let (mut cluster, mut sync_state) = (load_cluster(&build_full_cluster().objects), SyncState::default());
    Kind::ALL.iter().for_each(|kind| _ = sync_state.apply(&mut cluster, Change::WatchResumed(*kind), NOW));
    remove_pods(&mut cluster, "done", NOW);
    for resumed_at in [10, 20].map(offset_now) {
        sync_state.apply(
            &mut cluster,
            Change::WatchFailed(Kind::Pod, anyhow::anyhow!("connection refused")),
            resumed_at,
        );
        sync_state.apply(&mut cluster, Change::WatchResumed(Kind::Pod), resumed_at);
    }
    assert_eq!([24, 25].map(|age| PlanResult::new(&cluster, offset_now(age)).count_started("backlog")), [0, 4]);
}

#[test]
fn exits_of_victims_and_of_owners_in_backoff_do_not_delay_lending() {
    let mark_evicted = |cluster: &mut Cluster| {
        let id = cluster.pods.iter().find(|(_, pod)| pod.key.contains("done")).unwrap().0;
        cluster.pods[id].assumed.evicted = true;
    };
    assert_eq!(plan_after_exit(&build_full_cluster(), "done", 1, mark_evicted).count_started("backlog"), 4);
    let start_backoff = |cluster: &mut Cluster| cluster.controller_state.start_backoff("done".into(), NOW);
    assert_eq!(plan_after_exit(&build_full_cluster(), "done", 1, start_backoff).count_started("backlog"), 4);
}

#[test]
fn capacity_is_withheld_on_the_node_where_it_was_freed() {
    let fixture = Fixture::with_two_equal_queues(&[2, 3, 3])
        .running("b", "done", 1, 2, "n0")
        .running("a", "left", 2, 1, "n1")
        .running("a", "right", 2, 1, "n2")
        .pending("a", "backlog", 4, 1);
    let result = plan_after_exit(&fixture, "done", 1, |_| {});
    assert_eq!(result.count_started("backlog"), 2);
    for start in &result.plan.starts {
        assert!(&*start.node != "n0" && start.ungate.as_ref().unwrap().nominate);
    }
}

#[test]
fn guest_of_any_queue_waits_for_the_delay() {
    let fixture = Fixture::with_two_equal_queues(&[1])
        .partition("pool", 4, false)
        .patch_queue("b", json!({"partitions": {"pool": build_percent_capacity(100)}}))
        .running("a", "old", 1, 1, "n0")
        .running("b", "done", 1, 4, "pool")
        .on_partition("pool");
    for queue in ["a", "b"] {
        let fixture = fixture.clone().pending(queue, "backlog", 4, 1);
        assert_eq!([count_borrowers(&fixture, 1), count_borrowers(&fixture, 15)], [0, 4], "{queue}");
    }
}

#[test]
fn long_grace_period_limits_a_pod_to_capacity_that_no_other_queue_is_guaranteed() {
    let fixture = Fixture::with_two_equal_queues(&[8])
        .pending("a", "slow", 8, 1)
        .with(json!({"spec": {"terminationGracePeriodSeconds": 601}}));
    let count_started = |queue, spec| fixture.clone().patch_queue(queue, spec).build_plan().count_started("slow");
    assert_eq!(count_started("a", json!({})), 4);
    assert_eq!(count_started("a", json!({"rebalance": true})), 4);
    assert_eq!(count_started("b", build_percent_capacity(25)), 6);
    assert_eq!(count_started("a", json!({"allowNonPreemptibleBorrowing": true})), 8);
}

#[test]
fn budget_is_evaluated_from_its_spec() {
    for (spec, expected_count) in [
        (json!({"maxUnavailable": 1}), 4),
        (json!({"maxUnavailable": "50%"}), 8),
        (json!({"minAvailable": 4}), 8),
        (json!({"minAvailable": 5}), 4),
        (json!({"minAvailable": "51%"}), 4),
    ] {
        let fixture = Fixture::with_two_equal_queues(&[8]).pending("a", "web", 8, 1).budget("a", "web", 0);
        assert_eq!(fixture.with(json!({"spec": spec})).build_plan().count_started("web"), expected_count, "{spec}");
    }
}

#[test]
fn pod_that_terminates_for_longer_than_a_hold_is_not_free_capacity() {
    let count_started = |seconds| {
        let fixture = Fixture::with_two_equal_queues(&[4])
            .running("a", "old", 1, 4, "n0")
            .with(json!({"metadata": {"deletionTimestamp": offset_now(seconds), "deletionGracePeriodSeconds": 3600}}));
        fixture.pending("b", "new", 1, 1).build_plan().count_started("new")
    };
    assert_eq!([count_started(600), count_started(3600)], [1, 0]);
}

fn build_revision(hash: &str) -> Value {
    let name = format!("web-{hash}");
    let owner = json!({"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": name, "uid": name, "controller": true});
    json!({"metadata": {"labels": {"pod-template-hash": hash}, "ownerReferences": [owner]}})
}

#[test]
fn one_surge_pod_evicts_a_borrower() {
    for (spec, surge_cpu, expected_count) in
        [(json!({}), 1, 1), (json!({"disablePreemption": true}), 1, 1), (json!({}), 2, 0)]
    {
        let result = Fixture::with_two_equal_queues(&[8])
            .patch_queue("a", build_percent_capacity(0))
            .patch_queue("b", spec)
            .running("a", "borrower", 4, 1, "n0")
            .running("b", "old", 4, 1, "n0")
            .with(build_revision("v1"))
            .pending("b", "new", 2, surge_cpu)
            .with(build_revision("v2"))
            .build_plan();
        assert_eq!([result.count_evicted("borrower"), result.count_started("new")], [expected_count; 2]);
    }
}

#[test]
fn rollout_keeps_the_capacity_of_its_next_surge_pod() {
    let build_rollout = |old_count| {
        Fixture::with_two_equal_queues(&[8])
            .patch_queue("a", build_percent_capacity(0))
            .running("a", "borrower", 3, 1, "n0")
            .running("b", "done", 1, 1, "n0")
            .with(build_revision("v1"))
            .running("b", "old", old_count, 1, "n0")
            .with(build_revision("v1"))
            .running("b", "new", 4 - old_count, 1, "n0")
            .with(build_revision("v2"))
            .pending("a", "backlog", 1, 1)
    };
    assert_eq!([count_borrowers(&build_rollout(3), 1), count_borrowers(&build_rollout(0), 1)], [0, 1]);
}

#[test]
fn delay_runs_from_the_end_of_termination() {
    let fixture = build_full_cluster();
    let mut cluster = load_cluster(&fixture.objects);
    let deleted = fixture.patch_by_prefix("Pod", "done", json!({"metadata": {"deletionTimestamp": offset_now(30)}}));
    deleted.objects.iter().for_each(|object| apply_object(&mut cluster, object));
    assert_eq!(PlanResult::new(&cluster, offset_now(20)).count_started("backlog"), 0);
    let key = cluster.list_keys(Kind::Pod).into_iter().find(|key| key.contains("done")).unwrap();
    cluster.remove(Kind::Pod, &key, offset_now(20));
    assert_eq!([34, 35].map(|age| PlanResult::new(&cluster, offset_now(age)).count_started("backlog")), [0, 4]);
}

#[test]
fn next_pod_of_an_application_ends_the_delay_of_its_predecessor() {
    let fixture = Fixture::with_two_equal_queues(&[8])
        .running("a", "old", 4, 1, "n0")
        .pending("a", "backlog", 4, 1)
        .running("b", "step", 1, 1, "n0");
    let (mut cluster, step) = (load_cluster(&fixture.objects), fixture.objects.last().unwrap());
    for _ in 0..4 {
        apply_object(&mut cluster, step);
        cluster.remove(Kind::Pod, &format!("b/{}", step["metadata"]["name"].as_str().unwrap()), NOW);
    }
    assert_eq!(PlanResult::new(&cluster, NOW).count_started("backlog"), 3);
}

#[test]
fn borrower_does_not_complete_a_preemption_with_unlent_capacity() {
    let fixture = Fixture::with_nodes(&[8])
        .queue("a", json!({"capacity": {"percent": 0}, "intraQueuePreemption": true}))
        .queue("b", build_percent_capacity(100))
        .running("a", "low", 1, 4, "n0")
        .running("b", "done", 1, 4, "n0")
        .pending("a", "high", 1, 8)
        .with(json!({"spec": {"priority": 10}}));
    assert_eq!([1, 15].map(|age| plan_after_exit(&fixture, "done", age, |_| {}).count_evicted("low")), [0, 1]);
}

#[test]
fn non_preemptible_pod_replaces_a_pod_of_its_own_queue_only_within_the_guarantee() {
    let count_evicted = |own_count, other_count| {
        Fixture::with_two_equal_queues(&[8])
            .patch_queue("a", json!({"intraQueuePreemption": true}))
            .running("a", "low", own_count, 1, "n0")
            .running("b", "other", other_count, 1, "n0")
            .pending("a", "high", 1, 1)
            .with(json!({"spec": {"priority": 10, "terminationGracePeriodSeconds": 3600}}))
            .build_plan()
            .count_evicted("low")
    };
    assert_eq!([count_evicted(4, 4), count_evicted(6, 2)], [1, 0]);
}

#[test]
fn hold_keeps_waiting_for_its_victim_with_a_long_grace_period() {
    let mut fixture = Fixture::with_two_equal_queues(&[4])
        .running("a", "slow", 1, 4, "n0")
        .with(json!({"spec": {"terminationGracePeriodSeconds": 3600}}))
        .pending("b", "new", 1, 2);
    let hold = fixture.build_plan().plan.holds.remove(0).1.unwrap();
    write_hold(&mut fixture.objects, "n0", Some(&json!(hold)));
    let evicted = fixture.patch_by_prefix("Pod", "slow", json!({"metadata": {"deletionTimestamp": offset_now(3600)}}));
    assert_eq!(evicted.build_plan().count_started("new"), 1);
}

#[test]
fn random_exit_breaks_no_rule_and_has_no_effect_after_the_delay() {
    let mut delayed_count = 0;
    for seed in list_seeds(300) {
        let mut objects = generate_cluster(seed, select_features(seed));
        let mut cluster = load_cluster(&objects);
        let is_single = |pod: &Value| pod["metadata"]["annotations"]["evenkeel.dev/min-members"].is_null();
        let is_running =
            |pod: &Value| pod["status"]["phase"] == "Running" && pod["metadata"]["deletionTimestamp"].is_null();
        let indices = Vec::from_iter(
            (0..objects.len()).filter(|index| is_running(&objects[*index]) && is_single(&objects[*index])),
        );
        let Some(index) = fastrand::Rng::with_seed(seed).choice(indices) else { continue };
        let exited = objects.remove(index);
        let [namespace, name] = ["namespace", "name"].map(|field| exited["metadata"][field].as_str().unwrap());
        let has_holds = cluster.nodes.values().any(|node| node.hold().is_some());
        if has_holds || cluster.nodes[exited["spec"]["nodeName"].as_str().unwrap()].is_draining() {
            continue;
        }
        cluster.remove(Kind::Pod, &format!("{namespace}/{name}"), NOW);

        let (plan, now) = (PlanResult::new(&cluster, NOW).json, NOW.0 / 1000);
        let mut violations = check(&objects, &plan, now);
        violations.extend(check_lending(&objects, &plan, &exited, 0));
        violations.extend(check_liveness(&objects, &plan, now, cluster.options.max_evictions_per_minute));
        // These two rules cover borrowers, and `check_liveness` cannot see that free capacity is withheld from them.
        let borrower_rules = [ViolationKind::UnguaranteedCapacityIdle, ViolationKind::GangDeadlocked];
        violations.retain(|violation| !borrower_rules.contains(&violation.kind));
        let without_exit = load_cluster(&objects);
        let undelayed = PlanResult::new(&without_exit, NOW).json;
        violations.extend(check_liveness(&objects, &undelayed, now, cluster.options.max_evictions_per_minute));
        assert!(violations.is_empty(), "seed {seed}: {violations:#?}");

        delayed_count += usize::from(plan["starts"] != undelayed["starts"]);
        let [actual, expected] = [&cluster, &without_exit].map(|cluster| PlanResult::new(cluster, offset_now(15)).json);
        assert_eq!(actual, expected, "seed {seed}");
    }
    assert!(delayed_count > 0, "no exit changed a plan");
}
