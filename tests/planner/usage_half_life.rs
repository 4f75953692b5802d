//! Ordering by decayed usage.

use std::sync::Arc;

use evenkeel::{
    model::{Cluster, Name},
    policy::Cache,
};
use serde_json::json;

use crate::fixture::{Fixture, NOW, build_annotation, build_percent_capacity, load_cluster, offset_now};

impl Fixture {
    /// Sets a half-life of one hour on all queues. Each row is `QUEUE,USER,MILLICORES`, with no user for the queue.
    pub fn with_past_usage(self, rows: &[&str]) -> Self {
        let table = format!("partition,queue,user,cpu\ndefault,{}\n", rows.join("\ndefault,"));
        let spec = json!({"formatVersion": 1, "accountedUntil": NOW, "table": table});
        self.object("Queue", "root", json!({"spec": {"usageHalfLife": "1h"}})).object(
            "DecayedUsage",
            "evenkeel",
            json!({"apiVersion": "evenkeel.dev/v1alpha1", "spec": spec}),
        )
    }

    fn with_user(self, user: &str) -> Self {
        self.with(build_annotation("user", user))
    }
}

/// Queues `a`, `b` and `c` are guaranteed 2, 2 and 4 of 8 cpu.
fn build_three_queues() -> Fixture {
    let shares = [("a", 25), ("b", 25), ("c", 50)].into_iter();
    shares.fold(Fixture::with_nodes(&[8]), |fixture, (name, percent)| {
        fixture.queue(name, build_percent_capacity(percent))
    })
}

#[test]
fn past_usage_divides_only_the_capacity_above_guarantees() {
    let fixture = build_three_queues().pending("a", "heavy", 8, 1).pending("b", "light", 8, 1);
    let count_starts = |fixture: &Fixture| ["heavy", "light"].map(|app| fixture.build_plan().count_started(app));
    assert_eq!(count_starts(&fixture), [4, 4]);
    assert_eq!(count_starts(&fixture.clone().with_past_usage(&["a,,6000"])), [2, 6]);
    // Nearly equal histories do not give one queue everything.
    assert_eq!(count_starts(&fixture.with_past_usage(&["a,,3001", "b,,3000"])), [4, 4]);
}

#[test]
fn past_usage_selects_the_victims_but_gives_no_right_to_evict() {
    let fixture = build_three_queues().running("a", "first", 4, 1, "n0").running("b", "second", 4, 1, "n0");
    for (row, expected) in [("a,,8000", [1, 0]), ("b,,8000", [0, 1])] {
        let fixture = fixture.clone().with_past_usage(&[row]);
        let reclaim = fixture.clone().pending("c", "owner", 1, 1);
        for result in [reclaim.build_plan(), reclaim.plan_with_zero_budget()] {
            assert_eq!(["first", "second"].map(|app| result.count_evicted(app)), expected);
        }
        // Each queue gets its guarantee back, and keeps it.
        let result = fixture.clone().pending("c", "owner", 8, 1).build_plan();
        assert_eq!(["first", "second"].map(|app| result.count_evicted(app)), [2, 2]);
        assert_eq!(fixture.pending("a", "more", 1, 1).pending("b", "more", 1, 1).build_plan().count_evicted("*"), 0);
    }
}

#[test]
fn users_start_and_are_evicted_by_past_usage_per_weight() {
    let fixture = Fixture::with_two_equal_queues(&[8]).with_past_usage(&["a,alice,4000", "a,bob,2000"]);
    let pending =
        fixture.clone().pending("a", "alice", 8, 1).with_user("alice").pending("a", "bob", 8, 1).with_user("bob");
    let count_starts = |spec: serde_json::Value| {
        ["alice", "bob"].map(|app| pending.clone().patch_queue("a", spec.clone()).build_plan().count_started(app))
    };
    assert_eq!(count_starts(json!({})), [0, 8]);
    assert_eq!(count_starts(json!({"userWeights": {"alice": 4}})), [8, 0]);
    // Alice could evict Bob's pods up to her share, so they must not start.
    assert_eq!(count_starts(json!({"intraQueuePreemption": true})), [4, 4]);

    let running =
        fixture.running("a", "alice", 3, 1, "n0").with_user("alice").running("a", "bob", 5, 1, "n0").with_user("bob");
    let result = running.pending("b", "owner", 2, 1).build_plan();
    assert_eq!(["alice", "bob"].map(|app| result.count_evicted(app)), [2, 0]);
}

fn advance_averages(cluster: &mut Cluster, seconds: impl IntoIterator<Item = i64>) {
    let mut cache = Cache::default();
    for second in seconds {
        cluster.decayed_usage = Arc::new(cache.update_snapshot(cluster, offset_now(second)).advance_decayed_usage().0);
    }
}

fn get_millicores(cluster: &Cluster, queue: &str, user: &str) -> f64 {
    cluster.decayed_usage.find_amounts(&Name::from("default"), &queue.into(), user).first().map_or(0.0, |(_, cpu)| *cpu)
}

#[test]
fn averages_follow_the_half_life_at_any_sampling_rate() {
    let fixture = Fixture::with_two_equal_queues(&[8]).with_past_usage(&["b,bob,4000"]);
    for step in [10, 3600] {
        let mut cluster = load_cluster(&fixture.clone().running("a", "job", 1, 2, "n0").with_user("alice").objects);
        advance_averages(&mut cluster, (0..=3600).step_by(step));
        let averages = [("a", "alice"), ("a", ""), ("root", ""), ("b", "bob")];
        assert_eq!(averages.map(|(queue, user)| get_millicores(&cluster, queue, user).round()), [1e3, 1e3, 1e3, 2e3]);
    }
    for (spec, expected) in [(json!({"usageHalfLife": "0s"}), 0.0), (json!({"parent": "misspelled"}), 4000.0)] {
        let mut cluster = load_cluster(&fixture.clone().patch_queue("b", spec).objects);
        advance_averages(&mut cluster, [1]);
        assert_eq!(get_millicores(&cluster, "b", "bob"), expected);
    }
}

#[test]
fn one_millicore_accumulates_under_a_half_life_of_a_year() {
    let tiny = json!({"spec": {"containers": [{"name": "main", "resources": {"requests": {"cpu": "1m"}}}]}});
    let fixture = Fixture::with_two_equal_queues(&[8]).patch_queue("a", json!({"usageHalfLife": "8760h"}));
    let mut cluster = load_cluster(&fixture.running("a", "job", 1, 1, "n0").with(tiny).with_user("alice").objects);
    advance_averages(&mut cluster, 0..=100);
    let expected = 100.0 * std::f64::consts::LN_2 / (8760.0 * 3600.0);
    assert!((get_millicores(&cluster, "a", "alice") / expected - 1.0).abs() < 1e-4);
}
