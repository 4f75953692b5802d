//! The API requests of accounting.

use std::{sync::Arc, time::Duration};

use anyhow::{Result, ensure};
use jiff::civil::Date;
use k8s_openapi::api::core::v1::Namespace;
use kube::{Client, Resource, api::ListParams, core::PartialObjectMeta};
use serde_json::{Value, json};
use tokio::{sync::watch, time::sleep};

use crate::{
    accounting::{Period, RecordId},
    api::{
        keys,
        usage::{DecayedUsage as DecayedUsageObject, FORMAT_VERSION, NamespaceUsage, UsageRecord, UsageRecordSpec},
    },
    client::{ApiError, Request, get_optional, list_metadata, send_request},
    leader_election::Leadership,
    model::{DecayedUsage, Time},
};

/// Large tables are written less often, so that they add about this much to etcd's history.
const MAX_BYTES_PER_SECOND: f64 = 100_000.0;
const MIN_AVERAGES_INTERVAL: Duration = Duration::from_secs(5);
pub const RETRY_INTERVAL: Duration = Duration::from_secs(10);

/// The time that must pass after `byte_count` bytes of tables were written.
pub fn compute_write_delay(byte_count: usize) -> Duration {
    Duration::from_secs_f64(byte_count as f64 / MAX_BYTES_PER_SECOND)
}

#[derive(Clone)]
pub struct Store {
    pub client: Client,
    pub leadership: Leadership,
}

fn build_object<K: Resource<DynamicType = ()>>(metadata: Value, spec: Value) -> Value {
    json!({"apiVersion": K::api_version(&()), "kind": K::kind(&()), "metadata": metadata, "spec": spec})
}

pub fn build_path<K: Resource<DynamicType = ()>>(namespace: Option<&str>, name: &str) -> String {
    format!("{}/{name}", K::url_path(&(), namespace))
}

impl Store {
    /// Whether `namespace` exists and was created before `time`.
    pub async fn is_namespace_older(&self, namespace: &str, time: Time) -> Result<bool> {
        let params = ListParams::default().fields(&format!("metadata.name={namespace}"));
        let namespaces = list_metadata::<Namespace>(&self.client, &params).await?;
        let created_at = namespaces.iter().find_map(|namespace| namespace.creation_timestamp.as_ref());
        Ok(created_at.is_some_and(|created_at| created_at.0.as_millisecond() < time.0))
    }

    pub async fn send_write(&self, request: Request) -> Result<Vec<u8>> {
        ensure!(self.leadership.is_leader(), "this replica is no longer active");
        Ok(send_request(&self.client, request).await?)
    }

    /// Replaces the record if it has `resource_version`, or creates it if that is `None`. Returns the new version.
    pub async fn write_record(
        &self,
        id: RecordId,
        spec: UsageRecordSpec,
        resource_version: Option<&str>,
    ) -> Result<Option<String>> {
        let request = match resource_version {
            Some(version) => Request::merge_patch(
                build_path::<UsageRecord>(None, &id.to_string()),
                json!({"metadata": {"resourceVersion": version}, "spec": spec}),
            ),
            None => {
                let labels =
                    json!({keys::USAGE_PERIOD: id.period.to_string(), keys::USAGE_SHARD: id.shard.to_string()});
                let object =
                    build_object::<UsageRecord>(json!({"name": id.to_string(), "labels": labels}), json!(spec));
                Request::create(UsageRecord::url_path(&(), None), object)
            }
        };
        let response: PartialObjectMeta = serde_json::from_slice(&self.send_write(request).await?)?;
        Ok(response.metadata.resource_version)
    }

    pub async fn get_record(&self, id: RecordId) -> Result<Option<Vec<u8>>> {
        Ok(get_optional(&self.client, build_path::<UsageRecord>(None, &id.to_string())).await?)
    }

    pub async fn write_copy(&self, namespace: &str, day: Date, table: String) -> Result<()> {
        let month = Period::from_month_of(day).to_string();
        let metadata = json!({"name": month, "labels": {keys::USAGE_PERIOD: month}});
        let spec = json!({"formatVersion": FORMAT_VERSION, "days": {day.to_string(): table}});
        self.upsert::<NamespaceUsage>(Some(namespace), &month, build_object::<NamespaceUsage>(metadata, spec)).await
    }

    /// Writes the latest value of `receiver` whenever it has changed.
    pub async fn write_each_average(self, mut receiver: watch::Receiver<Arc<DecayedUsage>>) {
        let mut was_failing = false;
        while receiver.changed().await.is_ok() {
            let averages = receiver.borrow_and_update().clone();
            let result = self.write_averages(&averages).await;
            if let Err(error) = &result {
                receiver.mark_changed();
                if !was_failing {
                    tracing::warn!(error = format!("{error:#}"), "cannot write the DecayedUsage; retrying");
                }
            }
            was_failing = result.is_err();
            sleep(
                result.map_or(RETRY_INTERVAL, |byte_count| MIN_AVERAGES_INTERVAL + compute_write_delay(4 * byte_count)),
            )
            .await;
        }
    }

    async fn write_averages(&self, averages: &DecayedUsage) -> Result<usize> {
        let spec = averages.encode()?;
        let object = build_object::<DecayedUsageObject>(json!({"name": DecayedUsage::NAME}), json!(spec));
        self.upsert::<DecayedUsageObject>(None, DecayedUsage::NAME, object).await?;
        Ok(spec.table.len())
    }

    /// Merges `object` into the stored one, or creates it.
    async fn upsert<K: Resource<DynamicType = ()>>(
        &self,
        namespace: Option<&str>,
        name: &str,
        object: Value,
    ) -> Result<()> {
        match self.send_write(Request::merge_patch(build_path::<K>(namespace, name), object.clone())).await {
            Err(error) if matches!(error.downcast_ref(), Some(ApiError::NotFound(_))) => {
                sleep(WRITE_INTERVAL).await;
                self.send_write(Request::create(K::url_path(&(), namespace), object)).await
            }
            result => result,
        }
        .map(drop)
    }
}

/// The least time between two writes of records or copies.
pub const WRITE_INTERVAL: Duration = Duration::from_millis(300);
