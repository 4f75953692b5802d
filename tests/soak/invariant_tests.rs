//! Tests that the invariant check detects violations, using synthetic audit logs with one defect each.

use evenkeel_cluster::merge_json;
use serde_json::{Value, json};

use crate::{
    audit_log_builder::{AuditLogBuilder, build_pod},
    history::{CONTROLLER_USERNAME, HOLD_TAINT_KEY, History},
    invariants::{InvariantReport, Violation},
    rates::Strictness,
};

#[test]
fn valid_hand_over_has_no_violations() {
    let report = AuditLogBuilder::new().add_hand_over("x", "a").finish_with(&[], &[]);
    assert_eq!((report.count_checked_hand_overs(), report.violations), (1, vec![]));
}

#[test]
fn detects_protected_victim_after_the_propagation_delay() {
    assert_eq!(
        AuditLogBuilder::new().set_protection(true).advance_time(5).add_hand_over("x", "a").find_violations(),
        [Violation::ProtectedVictim("a".into())]
    );
    assert_eq!(AuditLogBuilder::new().set_protection(true).add_hand_over("x", "a").find_violations(), []);
    assert_eq!(
        AuditLogBuilder::new()
            .set_protection(true)
            .advance_time(60)
            .set_protection(false)
            .add_hand_over("x", "a")
            .find_violations(),
        []
    );
}

#[test]
fn detects_budget_overrun() {
    assert_eq!(
        AuditLogBuilder::new().add_hand_over("x", "a").add_hand_over("y", "b").find_violations(),
        [Violation::BudgetOverrun("b".into())]
    );
    let mut log = AuditLogBuilder::new();
    log.add_event("delete", "pods", json!({"responseObject": build_pod("c", Value::Null)})).advance_time(30);
    assert_eq!(log.add_hand_over("x", "a").find_violations(), [Violation::BudgetOverrun("a".into())]);
}

#[test]
fn ignores_dry_run_and_rejected_evictions() {
    let dry_run = json!({"requestObject": {"deleteOptions": {"dryRun": ["All"]}}});
    assert_eq!(
        AuditLogBuilder::new()
            .evict_with("a", dry_run)
            .evict_with("b", json!({"responseStatus": {"code": 429}}))
            .find_violations(),
        []
    );
}

#[test]
fn hold_continues_when_its_taint_is_removed() {
    let tainted = json!({"requestObject": {"spec": {"taints": [{"key": HOLD_TAINT_KEY, "value": "a"}]}}});
    let mut log = AuditLogBuilder::new();
    log.add_hold_with("x", "a", tainted).evict("a").add_hold("x", "a").advance_time(30).bind("x");
    assert_eq!(log.find_violations(), []);
}

#[test]
fn ignores_dry_run_writes() {
    let dry_run = json!({"requestURI": "/api/v1/nodes/n?dryRun=All"});
    assert_eq!(
        AuditLogBuilder::new().add_hold_with("x", "a", dry_run.clone()).evict("a").find_violations(),
        [Violation::EvictionWithoutHold("a".into())]
    );
    assert_eq!(AuditLogBuilder::new().evict_with("a", dry_run).find_violations(), []);
}

#[test]
fn deleted_budget_no_longer_applies() {
    let mut log = AuditLogBuilder::new();
    log.add_hand_over("x", "a").add_event("delete", "poddisruptionbudgets", json!({"objectRef": {"name": "web"}}));
    assert_eq!(log.add_hand_over("y", "b").find_violations(), []);
}

#[test]
fn detects_eviction_without_hold_even_if_its_audit_event_is_lost() {
    let expected = [Violation::EvictionWithoutHold("a".into())];
    assert_eq!(AuditLogBuilder::new().evict("a").find_violations(), expected);
    assert_eq!(
        AuditLogBuilder::new().add_hold("x", "a").remove_hold().advance_time(10).evict("a").find_violations(),
        expected
    );
    let marked = json!({"status": {"conditions": [{"type": "DisruptionTarget", "reason": "EvictionByEvictionAPI"}]}});
    let mut seen = build_pod("a", marked);
    assert_eq!(
        AuditLogBuilder::new().add_event("patch", "pods", json!({"responseObject": seen})).find_violations(),
        []
    );
    seen["metadata"]["deletionTimestamp"] = json!("2027-01-01T00:00:00Z");
    assert_eq!(
        AuditLogBuilder::new().add_event("patch", "pods", json!({"responseObject": seen})).find_violations(),
        expected
    );
}

#[test]
fn detects_deletion_and_eviction_without_uid_precondition() {
    let expected = [Violation::ImproperRemoval("a".into())];
    let deletion = json!({"user": {"username": CONTROLLER_USERNAME}, "objectRef": {"name": "a"}});
    assert_eq!(AuditLogBuilder::new().add_event("delete", "pods", deletion).find_violations(), expected);
    assert_eq!(
        AuditLogBuilder::new().evict_with("a", json!({"requestObject": {"deleteOptions": null}})).find_violations(),
        expected
    );
}

#[test]
fn hand_over_fails_if_the_preemptor_binds_late_or_never_or_evicts_again() {
    assert_eq!(
        AuditLogBuilder::new().add_hold("x", "a").evict("a").find_violations(),
        [Violation::TooManyFailedHandOvers]
    );
    assert_eq!(
        AuditLogBuilder::new().add_hold("x", "a").evict("a").remove_hold().advance_time(30).bind("x").find_violations(),
        [Violation::TooManyFailedHandOvers]
    );
    let report = AuditLogBuilder::new()
        .add_hold("preemptor-0", "a")
        .evict("a")
        .remove_hold()
        .add_successful_hand_overs(1)
        .finish_with(&[], &[]);
    assert_eq!((report.failed_count, report.violations), (1, vec![Violation::TooManyFailedHandOvers]));
}

#[test]
fn renamed_hold_continues_a_preemption_but_recreated_hold_does_not() {
    assert_eq!(
        AuditLogBuilder::new()
            .add_hold("x", "a")
            .evict("a")
            .add_hold("x", "b")
            .advance_time(30)
            .bind("x")
            .find_violations(),
        []
    );
    let violations = AuditLogBuilder::new()
        .add_hold("x", "a")
        .evict("a")
        .remove_hold()
        .add_hold("x", "b")
        .advance_time(30)
        .bind("x")
        .find_violations();
    assert_eq!(violations, [Violation::TooManyFailedHandOvers]);
}

#[test]
fn one_hand_over_in_two_hundred_may_fail() {
    assert_eq!(
        AuditLogBuilder::new()
            .add_successful_hand_overs(199)
            .add_hold("x", "a")
            .evict("a")
            .remove_hold()
            .find_violations(),
        []
    );
    assert_eq!(
        AuditLogBuilder::new()
            .add_successful_hand_overs(198)
            .add_hold("x", "a")
            .evict("a")
            .remove_hold()
            .find_violations(),
        [Violation::TooManyFailedHandOvers]
    );
}

#[test]
fn only_a_disruption_during_the_hold_exempts_a_failed_hand_over() {
    let disruptions: [fn(&mut AuditLogBuilder) -> &mut AuditLogBuilder; 5] = [
        |log| log.add_event("delete", "pods", json!({"responseObject": build_pod("x", Value::Null)})),
        |log| log.add_event("delete", "nodes", json!({"objectRef": {"name": "n"}})),
        |log| log.write_node(json!({"spec": {"unschedulable": true}})),
        |log| log.write_node(json!({"status": {"conditions": [{"status": "False"}]}})),
        |log| log.write_node(json!({"metadata": {"labels": {"pool": "other"}}})),
    ];
    for disrupt in disruptions {
        let report = disrupt(AuditLogBuilder::new().add_hold("x", "a").evict("a")).remove_hold().finish_with(&[], &[]);
        assert_eq!((report.exempt_count, report.violations), (1, vec![]));
        assert_eq!(
            disrupt(AuditLogBuilder::new().add_hold("x", "a").evict("a").remove_hold()).find_violations(),
            [Violation::TooManyFailedHandOvers]
        );
    }
}

#[test]
fn detects_remaining_artifacts_in_the_final_lists() {
    let node = |name, extra| merge_json(json!({"metadata": {"name": name, "resourceVersion": "1"}}), extra);
    let nodes = [
        node("m", json!({"spec": {"taints": [{"key": HOLD_TAINT_KEY}]}})),
        node("n", json!({"metadata": {"annotations": {"karpenter.sh/do-not-disrupt": "true"}}})),
    ];
    let pods = [
        build_pod("x", json!({"spec": {"schedulingGates": [{"name": "evenkeel.dev/queue"}]}})),
        build_pod("y", Value::Null),
    ];
    let expected = ["m is tainted", "n is annotated", "x is gated", "y is unbound"];
    assert_eq!(
        AuditLogBuilder::new().finish_with(&nodes, &pods).violations,
        expected.map(|description| Violation::RemainingArtifact(description.into()))
    );
    assert_eq!(
        InvariantReport::from_history(&History::from_events(AuditLogBuilder::new().events), Strictness::Exact)
            .violations,
        [Violation::NoFinalList]
    );
}

#[test]
fn deletion_after_a_timed_out_eviction_is_not_an_eviction() {
    let condition = json!({"type": "DisruptionTarget", "reason": "EvictionByEvictionAPI"});
    let terminating =
        json!({"metadata": {"deletionTimestamp": "2027-01-01T00:00:00Z"}, "status": {"conditions": [condition]}});
    let event = json!({"responseObject": build_pod("a", terminating)});
    let count_violations = |verb| {
        let mut log = AuditLogBuilder::new();
        log.evict_with("a", json!({"responseStatus": {"code": 504}})).add_event(verb, "pods", event.clone());
        log.find_violations().len()
    };
    assert_eq!(["delete", "patch"].map(count_violations), [0, 1]);
}
