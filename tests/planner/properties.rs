//! Property tests over generated clusters.

use evenkeel::model::Kind;
use evenkeel_checker::generate_cluster;
use serde_json::json;

use crate::{
    fixture::{Fixture, NOW, PlanResult, apply_object, load_cluster},
    seeds::{list_seeds, select_features},
};

#[test]
fn plan_is_independent_of_update_order() {
    for seed in list_seeds(200) {
        let mut objects = generate_cluster(seed, select_features(seed));
        let rebuilt = PlanResult::new(&load_cluster(&objects), NOW);

        let mut cluster = load_cluster(&generate_cluster(seed + 1, select_features(seed)));
        fastrand::Rng::with_seed(seed).shuffle(&mut objects);
        objects.iter().for_each(|object| apply_object(&mut cluster, object));
        let expected = load_cluster(&objects);
        for &kind in Kind::ALL {
            let expected_keys = expected.list_keys(kind);
            for key in cluster.list_keys(kind).into_iter().filter(|key| !expected_keys.contains(key)) {
                cluster.remove(kind, &key, NOW);
            }
        }
        cluster.controller_state = Default::default();
        let actual = PlanResult::new(&cluster, NOW).json;
        for (key, expected) in rebuilt.json.as_object().unwrap() {
            let pairs = actual[key].as_array().into_iter().flatten().zip(expected.as_array().into_iter().flatten());
            pairs.for_each(|(actual, expected)| assert_eq!(actual, expected, "seed {seed}"));
        }
        assert_eq!(actual, rebuilt.json, "seed {seed}");
    }
}

#[test]
fn extreme_amounts_and_shares_do_not_overflow() {
    let amounts = ["0", "1n", "1", "999999999999", "8Ei", "1e18", "9e300"];
    let numbers = [0.0, 0.000001, 33.333333, 100.0];
    for seed in list_seeds(1000) {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut resources =
            || json!({"cpu": rng.choice(amounts), "memory": rng.choice(amounts), "x/y": rng.choice(amounts)});
        let mut fixture = Fixture::default();
        for index in 0..4 {
            let (queue, node) = (format!("q{index}"), format!("n{index}"));
            let number = numbers[(seed as usize >> index) % 4];
            let capacity =
                [json!({"percent": number}), json!({"weight": number * 1e4}), json!({"resources": resources()})];
            let spec = json!({
                "capacity": capacity[(seed as usize + index) % 3], "maxCapacity": {"resources": resources()}, "rebalance": true,
                "parent": if index == 3 { "q0" } else { "root" }, "userLimitFactor": number * 1e4, "userWeights": {"u": number},
                "intraQueuePreemption": true,
            });
            let requests_patch = |requests| json!({"spec": {"containers": [{"resources": {"requests": requests}}]}});
            fixture = fixture.node(&node, 1).with(json!({"status": {"allocatable": resources()}})).queue(&queue, spec);
            fixture = fixture
                .running(&queue, "old", [1, 200][usize::from(seed % 50 == 0)], 1, &node)
                .with(requests_patch(resources()));
            fixture = fixture.pending(&queue, "new", 2, 1).with(requests_patch(resources()));
        }
        let result = PlanResult::new(&load_cluster(&fixture.objects), NOW);
        assert_eq!(result.count_started("new") + result.plan.pending.len(), 8, "seed {seed}");
    }
}
