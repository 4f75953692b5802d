//! Sends a request without retries, and classifies errors by how the caller should handle them.

use std::time::Duration;

use http::{
    Method,
    header::{ACCEPT, CONTENT_TYPE, RETRY_AFTER},
};
use kube::{Client, client::Body, core::Status};
use serde_json::{Value, json};
use tokio::time::timeout;

use crate::{api::INSTALLATION, executor::FailureKind, text::truncate_chars};

const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);
/// The delay after a 429 response whose `Retry-After` header is missing or is not a number of seconds.
const DEFAULT_RETRY_AFTER: Duration = Duration::from_secs(1);
const MAX_RETRY_AFTER: Duration = Duration::from_secs(60);
const JSON: &str = "application/json";
/// Requests only metadata, so that the server does not encode a whole pod or node that is never read.
const METADATA_ONLY: &str = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1,application/json";

#[derive(Clone, Debug, PartialEq)]
pub struct Request {
    method: Method,
    path: String,
    content_type: &'static str,
    body: Option<Value>,
}

impl Request {
    pub fn get(path: impl Into<String>) -> Self {
        Self { method: Method::GET, path: path.into(), content_type: JSON, body: None }
    }

    /// The response contains only the object's metadata.
    pub fn strategic_patch(path: impl Into<String>, patch: Value) -> Self {
        Self { content_type: "application/strategic-merge-patch+json", ..Self::merge_patch(path, patch) }
    }

    /// The response contains only the object's metadata.
    pub fn merge_patch(path: impl Into<String>, patch: Value) -> Self {
        let content_type = "application/merge-patch+json";
        Self { method: Method::PATCH, content_type, body: Some(patch), ..Self::get(path) }
    }

    /// The response contains only the object's metadata.
    pub fn json_patch(path: impl Into<String>, operations: Value) -> Self {
        Self { content_type: "application/json-patch+json", ..Self::merge_patch(path, operations) }
    }

    /// A forced server-side apply, which creates the object if it is missing. `path` must have no query.
    pub fn apply(path: &str, object: Value) -> Self {
        let path = format!("{path}?fieldManager={INSTALLATION}&force=true");
        Self { content_type: "application/apply-patch+yaml", ..Self::merge_patch(path, object) }
    }

    pub fn create(path: impl Into<String>, object: Value) -> Self {
        Self { method: Method::POST, body: Some(object), ..Self::get(path) }
    }

    /// Deletes the object with this UID, and not one recreated under its name.
    pub fn delete(path: impl Into<String>, uid: &str) -> Self {
        Self { method: Method::DELETE, body: Some(json!({"preconditions": {"uid": uid}})), ..Self::get(path) }
    }

    /// Makes the server run admission and validation without storing the result. The path must have no query.
    pub fn into_dry_run(self) -> Self {
        Self { path: format!("{}?dryRun=All", self.path), ..self }
    }

    pub fn path(&self) -> &str {
        &self.path
    }

    /// Returns the namespace in `path`, or `None` for a cluster-scoped resource.
    pub fn namespace(&self) -> Option<&str> {
        Some(self.path.split_once("/namespaces/")?.1.split_once('/')?.0)
    }

    fn into_http(self) -> http::Result<http::Request<Body>> {
        let accept = if matches!(self.method, Method::PATCH | Method::DELETE) { METADATA_ONLY } else { JSON };
        let body = self.body.map_or_else(Body::empty, |body| body.to_string().into_bytes().into());
        let request = http::Request::builder().method(self.method).uri(self.path);
        request.header(CONTENT_TYPE, self.content_type).header(ACCEPT, accept).body(body)
    }
}

/// Why a request failed, with the server's message.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum ApiError {
    /// There is no such object.
    #[error("{0}")]
    NotFound(String),
    /// The object has changed, has been recreated under its name, or exists already.
    #[error("{0}")]
    Conflict(String),
    /// A disruption budget forbids the eviction, or several cover the pod.
    #[error("{0}")]
    DisruptionBudget(String),
    /// The server is too busy.
    #[error("{message}")]
    Throttled {
        message: String,
        retry_after: Duration,
        /// Whether the limit applies to all requests of this client, as in API Priority and Fairness.
        is_global: bool,
    },
    /// The request is forbidden or invalid, so a retry would fail too.
    #[error("{0}")]
    Denied(String),
    /// The server returned an internal error, so the write may have been applied.
    #[error("{0}")]
    Unknown(String),
    /// The connection failed or timed out, so the write may have been applied.
    #[error("{0}")]
    Unreachable(String),
}

impl ApiError {
    pub fn to_failure_kind(&self) -> FailureKind {
        match self {
            Self::NotFound(_) => FailureKind::NotFound,
            Self::Conflict(_) => FailureKind::Conflict,
            Self::DisruptionBudget(_) => FailureKind::DisruptionBudget,
            Self::Throttled { .. } => FailureKind::Throttled,
            Self::Denied(message) if is_rbac_denial(message) => FailureKind::MissingPermission,
            Self::Denied(_) => FailureKind::Denied,
            Self::Unknown(_) | Self::Unreachable(_) => FailureKind::Unknown,
        }
    }

    fn from_response(code: u16, retry_after: Option<&str>, body: &[u8]) -> Self {
        // API Priority and Fairness, like a proxy, responds in plain text.
        let status: Status = serde_json::from_slice(body).unwrap_or_default();
        let causes = status.details.map_or_default(|details| details.causes);
        let mut message = status.message;
        let is_plain_text = message.is_empty();
        if is_plain_text {
            let text = truncate_chars(String::from_utf8_lossy(body).trim(), 200);
            message = format!("HTTP {code} {text}");
        }
        match (code, causes.iter().find(|cause| cause.reason == "DisruptionBudget")) {
            // Only the cause names the budget.
            (403 | 429, Some(cause)) => Self::DisruptionBudget(format!("{message} {}", cause.message)),
            (403, _) if message.starts_with("poddisruptionbudget") => Self::DisruptionBudget(message),
            (500, _) if message.contains("more than one PodDisruptionBudget") => Self::DisruptionBudget(message),
            // An admission webhook failed or denied the request. The error is specific to this object.
            _ if message.contains("failed calling webhook") || message.starts_with("admission webhook") => {
                Self::Denied(message)
            }
            (404, _) => Self::NotFound(message),
            (409, _) => Self::Conflict(message),
            // A patch with a different UID is rejected as an update of an immutable field.
            (422, _) if causes.iter().any(|cause| cause.field == "metadata.uid") => Self::Conflict(message),
            (429, _) => {
                let retry_after = retry_after.and_then(|seconds| seconds.parse().ok()).map(Duration::from_secs);
                let retry_after = retry_after.unwrap_or(DEFAULT_RETRY_AFTER).min(MAX_RETRY_AFTER);
                Self::Throttled { message, retry_after, is_global: is_plain_text }
            }
            (400..500, _) => Self::Denied(message),
            _ => Self::Unknown(message),
        }
    }

    fn from_transport_error(error: kube::Error) -> Self {
        let error = anyhow::Error::from(error);
        Self::Unreachable(format!("no answer from the API server: {}", error.root_cause()))
    }
}

pub fn is_denied(error: &anyhow::Error) -> bool {
    matches!(error.downcast_ref(), Some(ApiError::Denied(_)))
}

pub fn is_not_found(error: &anyhow::Error) -> bool {
    matches!(error.downcast_ref(), Some(ApiError::NotFound(_)))
}

/// Excludes admission denials, whose `message` can quote an unrelated RBAC error.
fn is_rbac_denial(message: &str) -> bool {
    message.contains("cannot patch resource")
        && !["admission webhook", "failed calling webhook", "ValidatingAdmissionPolicy"]
            .iter()
            .any(|source| message.contains(source))
}

/// Returns the unparsed body of a successful response.
pub async fn send_request(client: &Client, request: Request) -> Result<Vec<u8>, ApiError> {
    send_with_timeout(client, request, REQUEST_TIMEOUT).await
}

/// Returns `None` if there is no object at `path`.
pub async fn get_optional(client: &Client, path: impl Into<String>) -> Result<Option<Vec<u8>>, ApiError> {
    match send_request(client, Request::get(path)).await {
        Err(ApiError::NotFound(_)) => Ok(None),
        result => result.map(Some),
    }
}

pub async fn send_with_timeout(
    client: &Client,
    request: Request,
    request_timeout: Duration,
) -> Result<Vec<u8>, ApiError> {
    let request = request.into_http().map_err(|error| ApiError::Denied(error.to_string()))?;
    let exchange = async {
        let (head, body) = client.send(request).await?.into_parts();
        Ok((head, body.collect_bytes().await?))
    };
    let on_timeout = |_| ApiError::Unreachable(format!("no answer from the API server within {request_timeout:?}"));
    let (head, body) =
        timeout(request_timeout, exchange).await.map_err(on_timeout)?.map_err(ApiError::from_transport_error)?;
    if head.status.is_success() {
        return Ok(body.into());
    }
    let retry_after = head.headers.get(RETRY_AFTER).and_then(|value| value.to_str().ok());
    Err(ApiError::from_response(head.status.as_u16(), retry_after, &body))
}

#[cfg(test)]
mod tests {
    use std::assert_matches;

    use super::*;

    #[test]
    fn non_status_responses_are_classified_by_http_code() {
        let throttled = ApiError::from_response(429, Some("8"), b"Too many requests\n");
        let (message, retry_after) = ("HTTP 429 Too many requests".into(), Duration::from_secs(8));
        assert_eq!(throttled, ApiError::Throttled { message, retry_after, is_global: true });
        assert_matches!(ApiError::from_response(502, None, b"<html>\xff"), ApiError::Unknown(_));
        assert_matches!(ApiError::from_response(401, None, b""), ApiError::Denied(_));
    }
}
