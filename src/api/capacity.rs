//! A queue's guaranteed and maximum capacity on one partition.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{DEFAULT_PARTITION, Decimal, Percent, Quantity, messages, values::deserialize_resources};

pub const MAX_PARTITIONS: usize = 256;
pub const MAX_RESOURCES: usize = 64;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(extend("x-kubernetes-validations" = [
    {"rule": "!(has(self.percent) && has(self.weight))", "fieldPath": ".weight", "message": messages::PERCENT_AND_WEIGHT},
]))]
pub struct Capacity {
    /// A percentage of the parent queue's guarantee. May have decimals.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub percent: Option<Percent>,
    /// A relative weight. Sibling queues with weights divide the capacity that remains after percentages and absolute
    /// amounts.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub weight: Option<Decimal>,
    /// Absolute quantities by resource name. An unlisted resource uses percent or weight if set, and otherwise the
    /// largest fraction among the listed resources.
    #[serde(default, deserialize_with = "deserialize_resources", skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(extend("maxProperties" = MAX_RESOURCES))]
    pub resources: BTreeMap<String, Quantity>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct MaxCapacity {
    /// A percentage of the parent queue's maximum capacity. With 0, no pod of the queue starts. Any other value admits
    /// the queue's first pod regardless of its size.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub percent: Option<Percent>,
    /// Absolute quantities by resource name. An unlisted resource uses percent if set.
    #[serde(default, deserialize_with = "deserialize_resources", skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(extend("maxProperties" = MAX_RESOURCES))]
    pub resources: BTreeMap<String, Quantity>,
}

impl Capacity {
    pub fn is_nonzero(&self) -> bool {
        self.percent.is_some_and(|percent| !percent.is_zero())
            || self.weight.is_some_and(|weight| weight.fraction().0 > 0)
            || self.resources.values().any(|amount| amount.0 > 0)
    }
}

/// A `top_level` value applies to the default partition only, unless that has a `specific` one.
pub(super) fn select_for_partition<'v, T>(
    specific: Option<&'v T>,
    top_level: &'v Option<T>,
    partition: &str,
) -> Option<&'v T> {
    specific.or(top_level.as_ref().filter(|_| partition == DEFAULT_PARTITION))
}
