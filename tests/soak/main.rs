//! Runs a small cluster under random load and injected faults, and checks invariants against the audit log.
//!
//! `EVENKEEL_SOAK_MINUTES` (default 1) sets the duration, and `EVENKEEL_SOAK_SEED` (default 1) the random seed.

mod audit;
mod audit_log_builder;
mod fault_injection;
mod fixture;
mod history;
mod invariant_tests;
mod invariants;
mod memory;
mod rates;
mod restarts;
mod system_pods;
mod trace;
mod usage;
mod waste;
mod waste_tests;
mod workload;

use std::{env, time::Duration};

use anyhow::Result;
use evenkeel_cluster::{Cluster, wait_until};
use fastrand::Rng;
use tokio::time::{Instant, sleep};

use crate::{
    history::History,
    invariants::InvariantReport,
    memory::MemoryTrend,
    rates::Strictness,
    restarts::Restarter,
    usage::{UsageComparison, is_usage_accurate},
};

/// A lower bound that detects a run without preemption. An unloaded machine completes several times as many.
const MIN_HAND_OVERS_PER_MINUTE: usize = 3;
/// The shortest run whose sample is large enough to compare its rates directly with their limits.
const MIN_EXACT_MINUTES: u32 = 20;
/// Longer than a hold's expiry plus the backoff that follows it.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(180);

fn get_env_u32(name: &str, default: u32) -> u32 {
    env::var(name).map_or(default, |text| text.parse().unwrap_or_else(|_| panic!("{name} is not an unsigned integer")))
}

#[tokio::test]
async fn invariants_hold_under_churn_and_crashes() {
    let (minutes, seed) = (get_env_u32("EVENKEEL_SOAK_MINUTES", 1), get_env_u32("EVENKEEL_SOAK_SEED", 1));
    assert!(minutes > 0, "EVENKEEL_SOAK_MINUTES must be at least 1");
    let policy = tempfile::NamedTempFile::new().unwrap();
    let cluster = audit::start_cluster(policy.path()).await.unwrap();
    let samples = run_soak(&cluster, minutes, Rng::with_seed(seed.into())).await.unwrap();

    let history = History::from_events(audit::read_events(&cluster).unwrap());
    let strictness = if minutes < MIN_EXACT_MINUTES { Strictness::Statistical } else { Strictness::Exact };
    let report = InvariantReport::from_history(&history, strictness);
    let trend = MemoryTrend::from_samples(&samples);
    let controller_log = trace::read_controller_logs(cluster.dir()).unwrap();
    print!("{}", trace::format_traces(&report.misses, audit::read_events(&cluster).unwrap(), &controller_log));
    println!("{minutes} min, seed {seed}\n{report}\n{trend}");
    let usage = usage::compare_usage(&cluster, &history).await.unwrap();
    for (queue, comparison @ UsageComparison { reported, expected }) in &usage {
        let percent = 100.0 * comparison.get_relative_error();
        println!("queue {queue}: {reported:.0} core-seconds reported, {expected:.1} in the audit log ({percent:+.2}%)");
    }

    assert_eq!(report.violations, []);
    assert!(
        report.count_checked_hand_overs() >= MIN_HAND_OVERS_PER_MINUTE * minutes as usize,
        "fewer than {MIN_HAND_OVERS_PER_MINUTE} hand-overs per minute"
    );
    assert!(trend.is_flat(), "the controller's resident memory grew");
    assert!(is_usage_accurate(&usage, minutes >= MIN_EXACT_MINUTES), "the reported usage differs from the audit log's");
}

/// Returns the last controller's resident memory in KiB, sampled once per second.
async fn run_soak(cluster: &Cluster, minutes: u32, mut rng: Rng) -> Result<Vec<u64>> {
    let mut restarter = Restarter::start(cluster).await?;
    fixture::populate_cluster(cluster).await?;

    let end = Instant::now() + Duration::from_secs(60) * minutes;
    let (samples, (), (), ()) = tokio::try_join!(
        restarter.run(minutes, rng.fork()),
        workload::run(cluster, end, rng.fork()),
        fault_injection::run(cluster, end, rng.fork()),
        system_pods::run(cluster, end, rng.fork()),
    )?;

    fixture::remove_contention(cluster).await?;
    let has_drained = async || {
        sleep(Duration::from_secs(1)).await;
        audit::is_drained(cluster).await
    };
    // A timeout is ignored here, because the invariant check reports each remaining artifact.
    drop(wait_until("the backlog to drain", DRAIN_TIMEOUT, has_drained).await);
    Ok(samples)
}
