//! Adds samples to the daily records, and writes those and their copies at a bounded rate.
//!
//! A record stores the time up to which it includes usage, and is replaced by compare-and-swap. Whatever a replica
//! measures again after a crash or a conflict is therefore added only to the records that lack it.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Range,
    sync::Arc,
    time::Duration,
};

use anyhow::Result;
use jiff::{ToSpan, civil::Date};
use tokio::{
    sync::{mpsc, oneshot, watch},
    time::{Instant, sleep},
};

use super::{
    maintenance::{Task, list_tasks},
    store::{RETRY_INTERVAL, Store, WRITE_INTERVAL, compute_write_delay},
};
use crate::{
    accounting::{MAX_DAY_COPY_BYTES, MAX_TABLE_BYTES, Period, RecordId, SeriesTable, get_day, get_shard},
    api::{
        Name, Time,
        usage::{FORMAT_VERSION, UsageRecord, UsageRecordSpec},
    },
    client::{ApiError, usage::list_records},
    controller::metrics::Metrics,
};

/// The longest outage that is measured afterwards.
pub const MAX_BACKFILL: Duration = Duration::from_hours(31 * 24);
/// How far back measuring starts if no record is younger than [`MAX_BACKFILL`].
const INITIAL_BACKFILL: Duration = Duration::from_hours(24);
const FLUSH_INTERVAL: Duration = Duration::from_secs(15);
/// A pod that has ended may be deleted at once, after which no other process could measure it.
const FLUSH_INTERVAL_AFTER_EXIT: Duration = Duration::from_secs(1);
const COPY_INTERVAL: Duration = Duration::from_secs(20);
/// After a restart, the copies of the days that ended less than this long before the last write are written again.
const MAX_COPY_LAG: Duration = Duration::from_hours(1);
const MAINTENANCE_INTERVAL: Duration = Duration::from_hours(1);

/// The usage of a period that lies within one day, and has no [`StoredProgress::record_ends`] inside it.
pub struct Sample {
    pub period: Range<Time>,
    pub series_table: SeriesTable,
    pub has_exits: bool,
}

pub struct StoredProgress {
    /// Where the next sample starts.
    pub measured_until: Time,
    /// The time up to which each record included usage when it was read.
    pub record_ends: Vec<Time>,
}

#[derive(Default)]
struct OpenRecord {
    series_table: SeriesTable,
    /// The part of `series_table` that is not stored yet.
    unstored: SeriesTable,
    /// Earlier samples are ignored.
    accounted_until: Time,
    resource_version: Option<String>,
}

struct Recorder {
    store: Store,
    metrics: Arc<Metrics>,
    records: BTreeMap<RecordId, OpenRecord>,
    measured_until: Time,
    complete_until: Time,
    has_exits: bool,
    /// When the last flush ended, and how long the next one must wait at least.
    last_flush: Option<(Instant, Duration)>,
    /// The copies that the next round writes, and those that remain of the current round.
    outdated_copies: BTreeSet<(Date, Name)>,
    queued_copies: BTreeSet<(Date, Name)>,
    next_copy_round_at: Instant,
    tasks: Vec<Task>,
    next_maintenance_at: Time,
}

/// Returns when a record has been changed by someone else. The caller then starts again from the stored records.
pub async fn record_samples(
    store: Store,
    metrics: Arc<Metrics>,
    progress: oneshot::Sender<StoredProgress>,
    complete_until: watch::Sender<Time>,
    mut samples: mpsc::Receiver<Sample>,
) {
    let mut recorder = Recorder::new(store, metrics);
    let mut was_failing = false;
    while let Err(error) = recorder.read_records(Time::now()).await {
        if !std::mem::replace(&mut was_failing, true) {
            tracing::warn!(error = format!("{error:#}"), "cannot read the usage records, so none is written; retrying");
        }
        sleep(RETRY_INTERVAL).await;
    }
    let record_ends = recorder.records.values().map(|record| record.accounted_until).collect();
    drop(progress.send(StoredProgress { measured_until: recorder.measured_until, record_ends }));
    loop {
        complete_until.send_replace(recorder.complete_until);
        sleep(WRITE_INTERVAL).await;
        while let Ok(sample) = samples.try_recv() {
            recorder.add_sample(&sample);
        }
        if !recorder.is_flush_due() {
            recorder.run_next_task().await;
        } else if let Err(error) = recorder.flush().await {
            tracing::warn!(error = format!("{error:#}"), "cannot write a usage record; retrying");
            if matches!(error.downcast_ref(), Some(ApiError::Conflict(_) | ApiError::NotFound(_))) {
                return sleep(FLUSH_INTERVAL_AFTER_EXIT).await;
            }
            recorder.last_flush = Some((Instant::now(), RETRY_INTERVAL));
        }
    }
}

fn decode_record(record: Result<UsageRecord>) -> Result<OpenRecord> {
    let UsageRecord { metadata, spec } = record?;
    Ok(OpenRecord {
        series_table: SeriesTable::decode(spec.format_version, &spec.table)?,
        unstored: SeriesTable::default(),
        accounted_until: spec.accounted_until,
        resource_version: metadata.resource_version,
    })
}

impl Recorder {
    fn new(store: Store, metrics: Arc<Metrics>) -> Self {
        let (records, outdated_copies, queued_copies, tasks) = Default::default();
        Self {
            store,
            metrics,
            records,
            measured_until: Time::default(),
            complete_until: Time::default(),
            has_exits: false,
            last_flush: None,
            outdated_copies,
            queued_copies,
            next_copy_round_at: Instant::now(),
            tasks,
            next_maintenance_at: Time::default(),
        }
    }

    async fn read_records(&mut self, now: Time) -> Result<()> {
        let days = get_day(now - MAX_BACKFILL).series(1.day()).take_while(|day| *day <= get_day(now));
        let periods = BTreeSet::from_iter(days.flat_map(|day| [Period::Day(day), Period::from_month_of(day)]));
        let objects = list_records(&self.store.client, &Vec::from_iter(periods), None).await?;
        let stored = objects.iter().filter_map(|(_, record)| Some(record.as_ref().ok()?.spec.complete_until)).max();
        let start = stored.map_or(now - INITIAL_BACKFILL, |stored| stored.clamp(now - MAX_BACKFILL, now));
        (self.measured_until, self.complete_until, self.next_maintenance_at) = (start, start, now);
        for (name, record) in objects {
            let Ok(id @ RecordId { period: Period::Day(day), .. }) = name.parse() else { continue };
            if day < get_day(start - MAX_COPY_LAG) {
                continue;
            }
            let record = decode_record(record).unwrap_or_else(|error| {
                tracing::error!(
                    name,
                    error = format!("{error:#}"),
                    "a usage record cannot be read, so it is not updated"
                );
                OpenRecord { accounted_until: id.period.end(), ..OpenRecord::default() }
            });
            self.outdated_copies.extend(record.series_table.iter().map(|(series, _)| (day, series.namespace.clone())));
            self.records.insert(id, record);
        }
        Ok(())
    }

    fn add_sample(&mut self, sample: &Sample) {
        let period = Period::Day(get_day(sample.period.start));
        for (series, resources) in sample.series_table.iter() {
            let record = self.records.entry(RecordId { period, shard: get_shard(&series.namespace) }).or_default();
            if record.accounted_until <= sample.period.start {
                record.series_table.add(series, resources);
                record.unstored.add(series, resources);
                self.has_exits |= sample.has_exits;
            }
        }
        self.measured_until = sample.period.end;
        if !self.has_unstored_usage() {
            self.complete_until = self.measured_until;
        }
    }

    fn has_unstored_usage(&self) -> bool {
        self.records.values().any(|record| !record.unstored.is_empty())
    }

    fn is_flush_due(&self) -> bool {
        let interval = if self.has_exits { FLUSH_INTERVAL_AFTER_EXIT } else { FLUSH_INTERVAL };
        self.has_unstored_usage()
            && self.last_flush.is_none_or(|(ended_at, min_delay)| ended_at.elapsed() >= interval.max(min_delay))
    }

    async fn flush(&mut self) -> Result<()> {
        let mut byte_count = 0;
        for (id, record) in self.records.iter_mut().filter(|(_, record)| !record.unstored.is_empty()) {
            if byte_count > 0 {
                sleep(WRITE_INTERVAL).await;
            }
            let spec = UsageRecordSpec {
                format_version: FORMAT_VERSION,
                accounted_until: self.measured_until.min(id.period.end()),
                complete_until: self.complete_until,
                table: record.series_table.encode(MAX_TABLE_BYTES)?,
            };
            byte_count += spec.table.len();
            record.resource_version = self.store.write_record(*id, spec, record.resource_version.as_deref()).await?;
            let stored = std::mem::take(&mut record.unstored);
            self.metrics.record_usage(&stored);
            self.outdated_copies
                .extend(stored.iter().map(|(series, _)| (id.period.first_day(), series.namespace.clone())));
        }
        (self.complete_until, self.has_exits) = (self.measured_until, false);
        self.last_flush = Some((Instant::now(), compute_write_delay(byte_count)));
        Ok(())
    }

    /// Sends at most one write of low priority.
    async fn run_next_task(&mut self) {
        if self.queued_copies.is_empty() && self.next_copy_round_at <= Instant::now() {
            self.start_copy_round();
        }
        let result = if let Some(task) = self.tasks.pop() {
            task.run(&self.store).await
        } else if self.next_maintenance_at <= self.complete_until {
            let tasks = list_tasks(&self.store, self.complete_until).await;
            let interval = if tasks.is_ok() { MAINTENANCE_INTERVAL } else { RETRY_INTERVAL };
            self.next_maintenance_at = self.complete_until + interval;
            tasks.map(|tasks| self.tasks = tasks)
        } else if let Some((day, namespace)) = self.queued_copies.pop_first() {
            self.write_copy(day, namespace).await
        } else {
            Ok(())
        };
        if let Err(error) = result {
            tracing::warn!(error = format!("{error:#}"), "cannot copy, sum or expire usage records");
        }
    }

    /// Also drops the records of past days that need no further write.
    fn start_copy_round(&mut self) {
        self.queued_copies = std::mem::take(&mut self.outdated_copies);
        let oldest_day =
            self.queued_copies.first().map_or(Date::MAX, |(day, _)| *day).min(get_day(self.complete_until));
        self.records.retain(|id, _| id.period.first_day() >= oldest_day);
        if !self.queued_copies.is_empty() {
            self.next_copy_round_at = Instant::now() + COPY_INTERVAL;
        }
    }

    async fn write_copy(&mut self, day: Date, namespace: Name) -> Result<()> {
        let id = RecordId { period: Period::Day(day), shard: get_shard(&namespace) };
        let series_table =
            self.records.get(&id).map_or_default(|record| record.series_table.select_namespace(&namespace));
        let write = async {
            let end = id.period.end();
            // A namespace that was created later may belong to another tenant.
            if end <= Time::now() && !self.store.is_namespace_older(&namespace, end).await? {
                return Ok(());
            }
            self.store.write_copy(&namespace, day, series_table.encode(MAX_DAY_COPY_BYTES)?).await
        };
        let Err(error) = write.await else { return Ok(()) };
        match error.downcast_ref() {
            // The namespace has been deleted.
            Some(ApiError::NotFound(_)) => return Ok(()),
            Some(ApiError::Denied(_)) => {}
            _ => _ = self.outdated_copies.insert((day, namespace)),
        }
        Err(error)
    }
}
