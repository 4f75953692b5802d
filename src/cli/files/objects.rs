//! Extracts the planner's objects from a document. A validation error names the object and the field.

use std::collections::BTreeMap;

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde::{Deserialize, de::IgnoredAny};
use serde_json::{Value, value::RawValue};

use crate::{
    api::{self, keys},
    model::{Cluster, Kind, NamespaceData, Object, Pause, Time, wire},
};

const MAX_LIST_DEPTH: usize = 8;
const TOP_LEVEL_FIELDS: [&str; 5] = ["apiVersion", "kind", "metadata", "spec", "status"];

/// How to handle a document that is not a Kubernetes object. A directory may also contain files such as Helm values.
#[derive(Clone, Copy, PartialEq)]
pub enum NonObjectPolicy {
    Reject,
    Skip,
}

/// The type fields of a document. Deserializes from any JSON object, whatever the types of its fields.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Header<'a> {
    #[serde(default)]
    api_version: Value,
    #[serde(default)]
    kind: Value,
    #[serde(borrow)]
    items: Option<&'a RawValue>,
}

/// An `apiVersion` and a `kind`. The items of a typed list, such as a PodList, inherit both from the list.
#[derive(Clone, Copy, Default)]
struct TypeMeta<'a> {
    api_version: &'a str,
    kind: &'a str,
}

pub struct Loader<'a> {
    cluster: &'a mut Cluster,
    namespace_data: Option<&'a mut NamespaceData>,
    now: Time,
    generated_name_count: usize,
}

impl<'a> Loader<'a> {
    pub fn new(cluster: &'a mut Cluster, namespace_data: Option<&'a mut NamespaceData>, now: Time) -> Self {
        Self { cluster, namespace_data, now, generated_name_count: 0 }
    }

    pub fn load(&mut self, document: &str, non_object_policy: NonObjectPolicy) -> Result<()> {
        self.visit(document, TypeMeta::default(), non_object_policy, 0)
    }

    fn visit(
        &mut self,
        json: &str,
        default_type: TypeMeta<'_>,
        non_object_policy: NonObjectPolicy,
        depth: usize,
    ) -> Result<()> {
        ensure!(depth <= MAX_LIST_DEPTH, "lists are nested deeper than the limit of {MAX_LIST_DEPTH}");
        let handle_non_object = || match non_object_policy {
            NonObjectPolicy::Skip => Ok(()),
            NonObjectPolicy::Reject => {
                Err(anyhow!("contains a document that is not a Kubernetes object: apiVersion and kind are missing"))
            }
        };
        if json.starts_with('[') {
            let items: Vec<&RawValue> = serde_json::from_str(json)?;
            return items
                .iter()
                .try_for_each(|item| self.visit(item.get(), default_type, non_object_policy, depth + 1));
        }
        if !json.starts_with('{') {
            return if json == "null" { Ok(()) } else { handle_non_object() };
        }
        let header: Header<'_> = serde_json::from_str(json).map_err(|error| anyhow!(strip_position(&error)))?;
        let api_version = header.api_version.as_str().unwrap_or(default_type.api_version);
        let kind = header.kind.as_str().unwrap_or(default_type.kind);
        if let Some(kind) = kind.strip_suffix("List") {
            let default_type = if kind.is_empty() { TypeMeta::default() } else { TypeMeta { api_version, kind } };
            return header
                .items
                .map_or(Ok(()), |items| self.visit(items.get(), default_type, non_object_policy, depth));
        }
        if kind.is_empty() && !is_evenkeel_group(api_version) {
            return handle_non_object();
        }
        let type_meta = TypeMeta { api_version, kind };
        self.apply(json, type_meta).with_context(|| describe_object(kind, json))
    }

    fn apply(&mut self, json: &str, type_meta: TypeMeta<'_>) -> Result<()> {
        let Some(kind) = resolve_kind(type_meta)? else {
            self.namespace_data.iter_mut().for_each(|namespace_data| namespace_data.add_json(type_meta.kind, json));
            return Ok(());
        };
        if kind == Kind::PauseConfigMap && !self.is_pause_config_map(json) {
            return Ok(());
        }
        let mut object = parse_object(kind, json)?;
        if object.metadata().name.is_empty() {
            let metadata = match &mut object {
                Object::Pod(pod) => Some(&mut pod.metadata),
                Object::Job(job) => Some(&mut job.metadata),
                _ => None,
            };
            let Some((metadata, prefix)) =
                metadata.zip(parse_metadata(json)["generateName"].as_str().map(String::from))
            else {
                bail!("metadata.name: is required")
            };
            self.generated_name_count += 1;
            metadata.name = format!("{prefix}{:05}", self.generated_name_count);
        }
        match &object {
            Object::Queue(queue) => {
                reject_unknown_fields(json)?;
                api::parse_queue(&queue.metadata.name, &queue.spec)?;
            }
            Object::Partition(partition) => {
                reject_unknown_fields(json)?;
                api::parse_partition(&partition.metadata.name, &partition.spec)?;
            }
            // Keep the live object: `kubectl apply` preserves the status, and a budget without one allows no eviction.
            Object::DisruptionBudget(_)
                if self.cluster.disruption_budgets.contains_key(object.key().as_str()) && lacks_status(json) =>
            {
                return Ok(());
            }
            // Applying the manifest of an existing Job creates no pods.
            Object::Job(job) if job.metadata.uid.is_empty() && self.cluster.jobs.is_stored(&object.key()) => {
                return Ok(());
            }
            _ => {}
        }
        self.namespace_data.iter_mut().for_each(|namespace_data| namespace_data.add_object(&object, self.now));
        self.cluster.apply(object, self.now);
        Ok(())
    }

    fn is_pause_config_map(&self, config_map: &str) -> bool {
        let metadata = parse_metadata(config_map);
        metadata["name"] == Pause::CONFIG_MAP && metadata["namespace"] == self.cluster.options.namespace
    }
}

/// Compares only the first label, ignoring case, so that a typo in the group is an error and not an ignored object.
fn is_evenkeel_group(api_version: &str) -> bool {
    let name = keys::GROUP.split('.').next();
    api_version.split(['.', '/']).next().zip(name).is_some_and(|(first, name)| first.eq_ignore_ascii_case(name))
}

fn resolve_kind(type_meta: TypeMeta<'_>) -> Result<Option<Kind>> {
    let is_named = |kind: &Kind| (kind.api_version(), kind.name()) == (type_meta.api_version, type_meta.kind);
    if let Some(kind) = Kind::list_with_optional().find(is_named) {
        return Ok(Some(kind));
    }
    let kind = Kind::ALL.iter().copied().find(|kind| kind.name().eq_ignore_ascii_case(type_meta.kind));
    let is_evenkeel_group = is_evenkeel_group(type_meta.api_version);
    let Some(kind) = kind else {
        ensure!(!is_evenkeel_group, "kind: must be Queue or Partition");
        let is_valid_name = type_meta.kind.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-');
        ensure!(is_valid_name, "kind: {:?} is not the name of a kind", type_meta.kind);
        return Ok(None);
    };
    if is_evenkeel_group || wire::parse_api_group(type_meta.api_version).is_empty() {
        ensure!(type_meta.api_version == kind.api_version(), "apiVersion: must be {}", kind.api_version());
    } else if wire::parse_api_group(type_meta.api_version) != wire::parse_api_group(kind.api_version()) {
        // Other projects have a Queue or a Node of their own.
        return Ok(None);
    }
    ensure!(type_meta.kind == kind.name(), "kind: must be spelt {}", kind.name());
    Ok(Some(kind))
}

fn parse_object(kind: Kind, json: &str) -> Result<Object> {
    kind.read(&mut serde_json::Deserializer::from_str(json)).map_err(|error| {
        // Tracking the field path is slow, so it is done only after a failure.
        let mut track = serde_path_to_error::Track::new();
        let mut input = serde_json::Deserializer::from_str(json);
        let _ = kind.read(serde_path_to_error::Deserializer::new(&mut input, &mut track));
        anyhow!("{}: {}", track.path(), strip_position(&error))
    })
}

/// Removes the line and column, which refer to the object's transcoded JSON and not to the user's file.
fn strip_position(error: &serde_json::Error) -> String {
    let position = format!(" at line {} column {}", error.line(), error.column());
    error.to_string().trim_end_matches(&position).to_owned()
}

fn reject_unknown_fields(json: &str) -> Result<()> {
    let fields: BTreeMap<String, IgnoredAny> = serde_json::from_str(json)?;
    match fields.keys().find(|field| !TOP_LEVEL_FIELDS.contains(&field.as_str())) {
        Some(field) => bail!("{field}: unknown field"),
        None => Ok(()),
    }
}

fn lacks_status(json: &str) -> bool {
    serde_json::from_str::<Value>(json).is_ok_and(|object| object["status"].is_null())
}

fn parse_metadata(json: &str) -> Value {
    #[derive(Deserialize)]
    struct PartialObject {
        metadata: Value,
    }
    serde_json::from_str(json).map_or(Value::Null, |PartialObject { metadata }| metadata)
}

fn describe_object(kind: &str, json: &str) -> String {
    let kind = if kind.is_empty() { "object" } else { kind };
    let metadata = parse_metadata(json);
    match (metadata["namespace"].as_str(), metadata["name"].as_str()) {
        (Some(namespace), Some(name)) => format!("{kind} {namespace}/{name}"),
        (None, Some(name)) => format!("{kind} {name}"),
        (_, None) => format!("unnamed {kind}"),
    }
}
