//! Sums each month that has ended into records of its own, and deletes the objects that have expired.

use std::collections::BTreeSet;

use anyhow::Result;
use kube::{
    Resource,
    api::{ListParams, ObjectMeta},
};

use super::store::{Store, build_path};
use crate::{
    accounting::{MAX_TABLE_BYTES, Period, RecordId, SHARD_COUNT, SeriesTable, get_day, get_oldest_retained_day},
    api::{
        Time, keys,
        usage::{FORMAT_VERSION, NamespaceUsage, UsageRecord, UsageRecordSpec},
    },
    client::{Request, list_metadata},
};

/// One write. A task that fails is listed again by the next [`list_tasks`].
pub enum Task {
    SumMonth(RecordId),
    Delete(Request),
}

/// `complete_until` is the time up to which all usage has been stored.
pub async fn list_tasks(store: &Store, complete_until: Time) -> Result<Vec<Task>> {
    let oldest_day = get_oldest_retained_day(get_day(complete_until));
    let from_watch_cache = ListParams::default().match_any();
    let records = list_metadata::<UsageRecord>(&store.client, &from_watch_cache).await?;
    let ids = BTreeSet::from_iter(records.iter().filter_map(|record| record.name.as_ref()?.parse::<RecordId>().ok()));
    let months = BTreeSet::from_iter(ids.iter().map(|id| Period::from_month_of(id.period.first_day())));
    let ended = months.into_iter().filter(|month| month.first_day() >= oldest_day && month.end() <= complete_until);
    let expected = ended.flat_map(|period| (0..SHARD_COUNT).map(move |shard| RecordId { period, shard }));
    let mut tasks = Vec::from_iter(expected.filter(|id| !ids.contains(id)).map(Task::SumMonth));

    let is_expired = |object: &&ObjectMeta| {
        let period = object.labels.as_ref().and_then(|labels| labels.get(keys::USAGE_PERIOD)?.parse::<Period>().ok());
        period.is_some_and(|period| period.last_day() < oldest_day)
    };
    tasks.extend(records.iter().filter(is_expired).filter_map(build_deletion::<UsageRecord>));
    let copies = list_metadata::<NamespaceUsage>(&store.client, &from_watch_cache).await?;
    tasks.extend(copies.iter().filter(is_expired).filter_map(build_deletion::<NamespaceUsage>));
    Ok(tasks)
}

fn build_deletion<K: Resource<DynamicType = ()>>(object: &ObjectMeta) -> Option<Task> {
    let path = build_path::<K>(object.namespace.as_deref(), object.name.as_ref()?);
    Some(Task::Delete(Request::delete(path, object.uid.as_ref()?)))
}

impl Task {
    pub async fn run(self, store: &Store) -> Result<()> {
        match self {
            Self::Delete(request) => store.send_write(request).await.map(drop),
            Self::SumMonth(id) => {
                let mut series_table = SeriesTable::default();
                // An unreadable day fails the task, so that readers keep reading the days and warn about it.
                for day in id.period.list_days() {
                    let Some(body) = store.get_record(RecordId { period: Period::Day(day), ..id }).await? else {
                        continue;
                    };
                    let UsageRecord { spec, .. } = serde_json::from_slice(&body)?;
                    series_table.merge(&SeriesTable::decode(spec.format_version, &spec.table)?);
                }
                let (end, table) = (id.period.end(), series_table.encode(MAX_TABLE_BYTES)?);
                let spec = UsageRecordSpec {
                    format_version: FORMAT_VERSION,
                    accounted_until: end,
                    complete_until: end,
                    table,
                };
                store.write_record(id, spec, None).await.map(drop)
            }
        }
    }
}
