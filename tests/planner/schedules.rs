//! `schedules`: which guarantees and ceilings apply, and what the plan reports about them.

use evenkeel::policy::Cache;
use serde_json::{Value, json};

use crate::fixture::{Fixture, NOW, PlanResult, build_annotation, build_percent_capacity, load_cluster, offset_now};

/// One entry with `fields` that applies from `start` to `end` seconds after `NOW`.
pub fn build_schedules(start: i64, end: i64, fields: Value) -> Value {
    let entry = evenkeel_cluster::merge_json(json!({"start": offset_now(start), "end": offset_now(end)}), fields);
    json!({"schedules": [entry]})
}

fn list_guarantees<const N: usize>(plan: &PlanResult, queues: [&str; N], partition: &str) -> [String; N] {
    queues.map(|queue| plan.get_queue_status(queue, partition)["guarantee"]["cpu"].as_str().unwrap_or("0").to_owned())
}

#[test]
fn scheduled_capacity_is_met_first_and_siblings_shrink_in_proportion() {
    let build_plan = |capacity: Value| {
        let fixture = Fixture::with_nodes(&[100]).queue("a", build_percent_capacity(45));
        let fixture = fixture.queue("b", json!({"capacity": {"resources": {"cpu": "15"}}}));
        let fixture = fixture.queue("weighted", json!({"capacity": {"weight": 1}}));
        let fixture = fixture.queue("s", json!({"partitions": {"default": build_percent_capacity(10)}}));
        let fixture = fixture.patch_queue("s", build_schedules(-1, 1, json!({"capacity": capacity})));
        fixture.queue("child", json!({"parent": "a", "capacity": {"percent": 100}})).build_unchecked_plan()
    };
    let queues = ["s", "a", "b", "weighted", "child"];
    let list_causes =
        |plan: &PlanResult| queues.map(|queue| plan.get_queue_status(queue, "default")["scheduledBy"]["queue"] == "s");
    let small = build_plan(json!({"percent": 30}));
    assert_eq!(list_guarantees(&small, queues, "default"), ["30", "45", "15", "10", "45"]);
    assert_eq!(list_causes(&small), [true, false, false, true, false]);

    let large = build_plan(json!({"resources": {"cpu": "60"}}));
    assert_eq!(list_guarantees(&large, queues, "default"), ["60", "30", "10", "0", "30"]);
    assert_eq!((list_causes(&large), &large.json["warnings"]), ([true; 5], &json!([])));

    let excessive = build_plan(json!({"resources": {"cpu": "150"}}));
    assert_eq!(list_guarantees(&excessive, queues, "default"), ["100", "0", "0", "0", "0"]);
    assert!(excessive.has_warning("sum to 150 cpu, but their parent has 100"));
}

#[test]
fn entry_replaces_only_the_fields_that_it_sets() {
    let on_gpu = json!({"capacity": {"percent": 10}, "maxCapacity": {"percent": 80}, "disablePreemption": true});
    let spec = json!({"capacity": {"percent": 20}, "partitions": {"gpu": on_gpu, "arm": build_percent_capacity(30)}});
    let scheduled =
        json!({"maxCapacity": {"resources": {"cpu": 4}}, "partitions": {"gpu": build_percent_capacity(70)}});
    let fixture = Fixture::with_nodes(&[10]).partition("gpu", 10, true).partition("arm", 10, true).queue("a", spec);
    let plan = fixture.patch_queue("a", build_schedules(-1, 1, scheduled)).build_unchecked_plan();
    let summarize = |partition| {
        let status = plan.get_queue_status("a", partition);
        json!([status["guarantee"]["cpu"], status["ceiling"]["cpu"], status["settings"]["disablePreemption"]["value"]])
    };
    assert_eq!(summarize("default"), json!(["2", "4", "false"]));
    assert_eq!(summarize("gpu"), json!(["7", "8", "true"]));
    assert_eq!(summarize("arm"), json!(["3", null, "false"]));
}

#[test]
fn cached_and_restarted_planners_agree_and_requeue_at_each_boundary() {
    let fixture = Fixture::with_nodes(&[8]).queue("a", build_percent_capacity(100));
    let fixture = fixture.queue("b", build_schedules(600, 1200, build_percent_capacity(75)));
    let cluster = load_cluster(&fixture.running("a", "old", 8, 1, "n0").pending("b", "new", 8, 1).objects);
    let mut cache = Cache::default();
    for (seconds, eviction_count, requeue_at) in
        [(0, 0, Some(600)), (599, 0, Some(600)), (600, 6, Some(1200)), (1199, 6, Some(1200)), (1200, 0, None)]
    {
        let cached = PlanResult::with_cache(&mut cache, &cluster, offset_now(seconds));
        assert_eq!(cached.count_evicted("old"), eviction_count, "second {seconds}");
        assert_eq!(cache.get_next_schedule_change(), requeue_at.map(offset_now), "second {seconds}");
        assert!(eviction_count > 0 || cached.plan.requeue_at == requeue_at.map(offset_now), "second {seconds}");
        assert_eq!(cached.json, PlanResult::new(&cluster, offset_now(seconds)).json, "second {seconds}");
    }
}

#[test]
fn victims_of_a_window_reclaim_their_guarantee_after_it() {
    for (end, expected) in [(-60, 6), (-7000, 0)] {
        let fixture = Fixture::with_nodes(&[8]).queue("a", build_percent_capacity(100));
        let fixture = fixture.queue("b", build_schedules(-7200, end, build_percent_capacity(75)));
        let fixture =
            fixture.running("b", "preemptor", 8, 1, "n0").with(build_annotation("started", "GuaranteedClaim"));
        let fixture = fixture.pending("a", "evicted", 6, 1).with(build_annotation("replacement", true));
        assert_eq!(fixture.build_unchecked_plan().count_evicted("*"), expected, "the window ended at second {end}");
    }
}

#[test]
fn invalid_schedule_gets_a_condition_and_causes_no_eviction() {
    let build_fixture = |time_zone: &str| {
        let entry = json!({"cron": "* * * * *", "duration": "1h", "timeZone": time_zone, "capacity": {"percent": 50}});
        let fixture = Fixture::with_nodes(&[8]).queue("a", build_percent_capacity(100));
        let fixture = fixture.queue("parent", json!({"schedules": [entry]}));
        fixture.queue("b", json!({"parent": "parent", "capacity": {"percent": 100}}))
    };
    let count_evictions = |time_zone, [running, pending]: [&str; 2]| {
        let fixture = build_fixture(time_zone).running(running, "old", 8, 1, "n0").pending(pending, "new", 8, 1);
        fixture.build_unchecked_plan().count_evicted("*")
    };
    assert_eq!([["a", "b"], ["b", "a"]].map(|queues| count_evictions("Asia/Tokyo", queues)), [4, 4]);
    assert_eq!([["a", "b"], ["b", "a"]].map(|queues| count_evictions("Asia/Tokio", queues)), [0, 0]);

    let cluster = load_cluster(&build_fixture("Asia/Tokio").pending("b", "new", 1, 1).objects);
    let result = PlanResult::new(&cluster, NOW);
    assert_eq!(result.get_pending_reason("new"), "NonPreemptible");
    let conditions = result.plan.summary.list_queue_conditions(&cluster, "parent");
    assert_eq!(Vec::from_iter(conditions.iter().map(|condition| condition.type_)), ["Ready", "InvalidSchedule"]);
    assert!(result.has_warning(r#"spec.schedules[0].timeZone: "Asia/Tokio" is not an IANA name"#));
}

#[test]
fn queue_with_an_invalid_schedule_uses_its_guarantee_but_neither_preempts_nor_borrows() {
    let entry = json!({"cron": "0 0 30 2 *", "duration": "24h", "capacity": {"percent": 0}});
    let fixture = Fixture::with_two_equal_queues(&[8]).patch_queue("b", json!({"schedules": [entry]}));
    assert_eq!(fixture.clone().pending("b", "new", 8, 1).build_unchecked_plan().count_started("new"), 4);
    let result = fixture.running("a", "old", 8, 1, "n0").pending("b", "new", 1, 1).build_unchecked_plan();
    assert_eq!((result.count_evicted("*"), result.get_pending_reason("new")), (0, "InvalidSchedule"));
}

#[test]
fn misspelt_resource_is_reported_before_its_window_opens() {
    let has_warning = |spec: serde_json::Value| {
        Fixture::with_two_equal_queues(&[8]).patch_queue("b", spec).build_unchecked_plan().has_warning("\"cpus\"")
    };
    for (resource, expected) in [("cpu", false), ("cpus", true)] {
        let entry = json!({"start": offset_now(60), "end": offset_now(120), "capacity": {"resources": {resource: 4}}});
        assert_eq!(has_warning(json!({"schedules": [entry]})), expected);
        assert_eq!(has_warning(json!({"userMaxResources": {resource: 4}})), expected);
    }
}
