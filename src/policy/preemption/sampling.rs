//! Samples of the pods or nodes that a cycle has no time to search. They change over time, so none is starved.

use std::{
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash},
    time::Duration,
};

use crate::{model::Time, policy::state::PlanState};

/// How long one sample lasts.
const SAMPLE_PERIOD: Duration = Duration::from_secs(5);

/// Whether `item` is in the current sample of `fraction` of all items. Requests a cycle when the sample changes.
pub fn is_sampled(state: &PlanState<'_>, item: impl Hash, fraction: f64) -> bool {
    let period_millis = SAMPLE_PERIOD.as_millis() as i64;
    let period_index = state.now().0 / period_millis;
    state.requeue_at(Time((period_index + 1) * period_millis));
    let hash = BuildHasherDefault::<DefaultHasher>::default().hash_one((period_index, item));
    (hash as f64) < fraction * u64::MAX as f64
}
