//! Builds the request that creates a Kubernetes event.

use std::sync::LazyLock;

use k8s_openapi::{
    api::{core::v1::ObjectReference, events},
    apimachinery::pkg::apis::meta::v1::{MicroTime, ObjectMeta},
};
use serde_json::json;

use crate::{
    api::keys,
    client::Request,
    executor::Event,
    model::Time,
    text::{escape_unsafe_chars, truncate_chars},
};

/// The API server's limits, in bytes.
const MAX_NOTE_LENGTH: usize = 1024;
const MAX_INSTANCE_LENGTH: usize = 63;
/// Leaves space in the event's name for the suffix that the API server generates.
const MAX_NAME_PREFIX_LENGTH: usize = 50;

static REPORTING_INSTANCE: LazyLock<String> = LazyLock::new(|| {
    let host = std::env::var("HOSTNAME").unwrap_or_default();
    if host.is_empty() { "evenkeel".to_owned() } else { truncate_chars(&host, MAX_INSTANCE_LENGTH) }
});

pub fn build_event_request(event: Event) -> Request {
    let Event { regarding, type_, reason, note, annotations } = event;
    let mut note = escape_unsafe_chars(&note);
    note.truncate(note.floor_char_boundary(MAX_NOTE_LENGTH));
    let body = events::v1::Event {
        metadata: ObjectMeta {
            generate_name: Some(build_name_prefix(&regarding.name)),
            annotations: Some(annotations.into_iter().map(|(key, value)| (key.to_owned(), value)).collect()),
            ..ObjectMeta::default()
        },
        event_time: Some(MicroTime(Time::now().timestamp())),
        regarding: Some(ObjectReference {
            api_version: Some(regarding.api_version.to_string()),
            kind: Some(regarding.kind.to_string()),
            namespace: regarding.namespace.as_deref().map(str::to_owned),
            name: Some(regarding.name.to_string()),
            uid: Some(regarding.uid.to_string()),
            ..ObjectReference::default()
        }),
        reporting_controller: Some(keys::CONTROLLER.to_owned()),
        reporting_instance: Some(REPORTING_INSTANCE.clone()),
        type_: Some(type_.to_string()),
        action: Some("Queueing".to_owned()),
        reason: Some(reason.to_owned()),
        note: Some(note),
        ..events::v1::Event::default()
    };
    let namespace = regarding.namespace.as_deref().unwrap_or("default");
    Request::create(format!("/apis/events.k8s.io/v1/namespaces/{namespace}/events"), json!(body))
}

/// Returns a valid `generateName`. The name in an owner reference is not validated, so it can contain any character.
fn build_name_prefix(object_name: &str) -> String {
    let sanitized = object_name.chars().map(|c| if c.is_ascii_alphanumeric() { c.to_ascii_lowercase() } else { '-' });
    let prefix: String = sanitized.skip_while(|c| *c == '-').take(MAX_NAME_PREFIX_LENGTH).collect();
    format!("{}-", if prefix.is_empty() { "event" } else { &prefix })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        executor::{EventType, ObjectRef},
        model::Kind,
    };

    #[test]
    fn note_escapes_control_and_bidirectional_characters() {
        let queue = ObjectRef::from_cluster_scoped(Kind::Queue, "a", &"uid".into());
        let event = queue.build_event(EventType::Warning, "BlockedByBudget", "one\ntwo\u{202e}three");
        let request = format!("{:?}", build_event_request(event));
        let expected = format!("{:?}", r"one\ntwo\u{202e}three");
        assert!(request.contains(&expected), "{request}");
    }
}
