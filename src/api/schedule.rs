//! An entry of a Queue's `schedules`: capacities that apply for a time.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{
    Capacity, DEFAULT_PARTITION, GoDuration, MAX_PARTITIONS, MaxCapacity, Time, capacity::select_for_partition,
    messages,
};

pub const MAX_SCHEDULES: usize = 32;
pub const MAX_CRON_LENGTH: usize = 200;
pub const MAX_TIME_ZONE_LENGTH: usize = 64;

/// The regular expression of a CronJob's schedule, without `@every` and `TZ=`.
pub fn build_cron_pattern() -> String {
    let values = [
        "[0-5]?[0-9]",
        "[01]?[0-9]|2[0-3]",
        "0?[1-9]|[12][0-9]|3[01]",
        "0?[1-9]|1[0-2]|jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec",
        "0?[0-7]|sun|mon|tue|wed|thu|fri|sat",
    ];
    let fields = values.map(|value| {
        let item = format!("([*?]|({value})(-({value}))?)(/[1-9][0-9]?)?");
        format!("{item}(,{item})*")
    });
    format!("(?i)^ *(@(yearly|annually|monthly|weekly|daily|midnight|hourly)|{}) *$", fields.join(" +"))
}

fn build_rules() -> Value {
    let build_rule =
        |rule: &str, path: &str, message: &str| json!({"rule": rule, "fieldPath": path, "message": message});
    json!([
        {
            "rule": "has(self.cron) ? has(self.duration) && !has(self.start) && !has(self.end) : \
                     has(self.start) && has(self.end) && !has(self.duration) && !has(self.timeZone)",
            "message": messages::DATED_OR_RECURRING,
        },
        {
            "rule": "has(self.capacity) || has(self.maxCapacity) || has(self.partitions)",
            "message": messages::SCHEDULE_HAS_NO_EFFECT,
        },
        build_rule("!has(self.start) || !has(self.end) || self.start < self.end", ".end", messages::END_AFTER_START),
        build_rule(
            "!has(self.duration) || duration(self.duration) >= duration('1s')",
            ".duration",
            messages::MIN_SCHEDULE_DURATION,
        ),
        build_rule(
            &format!("!has(self.cron) || self.cron.matches('{}')", build_cron_pattern()),
            ".cron",
            messages::CRON_SYNTAX,
        ),
        // The evaluation fails for a name that the API server's time zone database lacks. It would accept an offset.
        build_rule(
            "!has(self.timeZone) || (self.timeZone != 'Local' && !self.timeZone.contains(':') \
             && timestamp('2000-01-01T00:00:00Z').getHours(self.timeZone) >= 0)",
            ".timeZone",
            "timeZone must be an IANA name such as Europe/Berlin",
        ),
    ])
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[schemars(extend("x-kubernetes-validations" = build_rules()))]
pub struct Schedule {
    /// The time from which the entry applies, such as 2027-03-01T09:00:00+01:00. Requires end.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>", extend("format" = "date-time"))]
    pub start: Option<Time>,
    /// The time from which the entry no longer applies.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>", extend("format" = "date-time"))]
    pub end: Option<Time>,
    /// The start of each window, in the five-field syntax of a CronJob, such as "0 9 * * MON". Requires duration.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = MAX_CRON_LENGTH))]
    pub cron: Option<String>,
    /// The elapsed time for which each window lasts, such as 104h.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub duration: Option<GoDuration>,
    /// The IANA time zone in which cron is evaluated, such as Europe/Berlin. Default UTC.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = MAX_TIME_ZONE_LENGTH))]
    pub time_zone: Option<String>,
    /// Replaces the queue's capacity on the default partition. It is met first, and sibling queues shrink in proportion.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub capacity: Option<Capacity>,
    /// Replaces the queue's maxCapacity.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_capacity: Option<MaxCapacity>,
    /// Replaces capacity and maxCapacity per partition, keyed by Partition name. Other partitions, and all settings,
    /// are unchanged.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(extend("maxProperties" = MAX_PARTITIONS))]
    pub partitions: Option<BTreeMap<String, ScheduleOnPartition>>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct ScheduleOnPartition {
    /// Replaces the queue's capacity on this partition. It is met first, and sibling queues shrink in proportion.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub capacity: Option<Capacity>,
    /// Replaces the queue's maxCapacity on this partition.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_capacity: Option<MaxCapacity>,
}

impl Schedule {
    fn get_partition_entry(&self, partition: &str) -> Option<&ScheduleOnPartition> {
        self.partitions.as_ref()?.get(partition)
    }

    pub fn get_capacity(&self, partition: &str) -> Option<&Capacity> {
        let specific = self.get_partition_entry(partition).and_then(|entry| entry.capacity.as_ref());
        select_for_partition(specific, &self.capacity, partition)
    }

    pub fn sets_capacity(&self, partition: &str) -> bool {
        self.get_capacity(partition).is_some()
    }

    pub fn sets_max_capacity(&self, partition: &str) -> bool {
        self.max_capacity.as_ref().is_some_and(|max| max.percent.is_some() || partition == DEFAULT_PARTITION)
            || self.get_partition_entry(partition).is_some_and(|entry| entry.max_capacity.is_some())
    }
}
