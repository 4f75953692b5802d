//! Paginated lists, decoded directly into the model's wire types.

use std::{fmt::Debug, time::Duration};

use anyhow::{Context, Result};
use kube::{
    Api, Client, Resource,
    api::{ListParams, ObjectMeta},
};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::value::RawValue;
use tokio::{
    task::spawn_blocking,
    time::{sleep, timeout},
};

use super::write::{ApiError, Request, send_with_timeout};
use crate::model::{Kind, Object, Pause, wire::or_default};

const PAGE_SIZE: &str = "1000";
/// Equals the API server's default request timeout.
const PAGE_TIMEOUT: Duration = Duration::from_secs(60);
/// How often one page is requested again after a 429 response, before the list fails.
const MAX_PAGE_RETRIES: usize = 10;

/// The CRD of a kind is not installed.
#[derive(Debug, thiserror::Error)]
#[error("this cluster has no {} resource; install Evenkeel's chart first", .0.name())]
pub struct MissingResource(pub Kind);

#[derive(Deserialize)]
struct Page<'a> {
    metadata: PageMetadata,
    #[serde(borrow, default, deserialize_with = "or_default")]
    items: Vec<&'a RawValue>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct PageMetadata {
    resource_version: String,
    #[serde(default)]
    r#continue: String,
}

/// The metadata of a bookmark, or of an object that fails to decode.
#[derive(Default, Deserialize)]
pub(super) struct PartialObject {
    pub metadata: PartialMetadata,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub(super) struct PartialMetadata {
    name: String,
    namespace: String,
    pub resource_version: String,
}

/// Calls `visit` for each object of one consistent list, and returns the list's `resourceVersion`.
///
/// An object that fails to decode fails the list, but only after all other objects have been visited.
pub async fn list_objects(
    client: &Client,
    kind: Kind,
    own_namespace: &str,
    mut visit: impl FnMut(Object),
) -> Result<String> {
    let mut pages = ObjectPages::new(client, kind, own_namespace);
    let mut decode_result = Ok(());
    while let Some(objects) = pages.next().await? {
        for object in objects {
            decode_result = decode_result.and(object.map(&mut visit));
        }
    }
    decode_result.map(|()| pages.into_resource_version())
}

/// Calls `visit` with the raw JSON of each object at `path`. An empty `field_selector` selects all objects.
pub async fn list_raw_objects(
    client: &Client,
    path: &str,
    field_selector: &str,
    mut visit: impl FnMut(&RawValue),
) -> Result<()> {
    let mut pager = Pager::new(client, path.to_owned(), field_selector.to_owned());
    while let Some(items) = pager.fetch_page().await? {
        items.iter().for_each(|item| visit(item));
    }
    Ok(())
}

/// The metadata of the objects of kind `K` that `params` selects, in all namespaces.
pub async fn list_metadata<K>(client: &Client, params: &ListParams) -> Result<Vec<ObjectMeta>>
where
    K: Resource<DynamicType = ()> + Clone + DeserializeOwned + Debug,
{
    let list = timeout(PAGE_TIMEOUT, Api::<K>::all(client.clone()).list_metadata(params)).await??;
    Ok(list.items.into_iter().map(|object| object.metadata).collect())
}

/// Fetches the pages of one list.
struct Pager<'a> {
    client: &'a Client,
    path: String,
    field_selector: String,
    /// Empty before the first page, and `None` after the last.
    continue_token: Option<String>,
    resource_version: String,
}

impl<'a> Pager<'a> {
    fn new(client: &'a Client, path: String, field_selector: String) -> Self {
        Self { client, path, field_selector, continue_token: Some(String::new()), resource_version: String::new() }
    }

    async fn fetch_page(&mut self) -> Result<Option<Vec<Box<RawValue>>>> {
        let Some(token) = self.continue_token.take() else { return Ok(None) };
        // Omitting `resourceVersion` requests a consistent read instead of a possibly stale one.
        let url = build_url(&self.path, &self.field_selector, &[("limit", PAGE_SIZE), ("continue", &token)]);
        let body = get_with_retries(self.client, &url).await?;
        let page: Page<'_> = serde_json::from_slice(&body).with_context(|| format!("cannot read {}", self.path))?;
        self.resource_version = page.metadata.resource_version;
        self.continue_token = Some(page.metadata.r#continue).filter(|token| !token.is_empty());
        Ok(Some(page.items.into_iter().map(RawValue::to_owned).collect()))
    }
}

/// Repeats a throttled request after its `Retry-After`, because restarting the list would add load.
pub(super) async fn get_with_retries(client: &Client, url: &str) -> Result<Vec<u8>, ApiError> {
    for _ in 0..MAX_PAGE_RETRIES {
        match send_with_timeout(client, Request::get(url), PAGE_TIMEOUT).await {
            Err(ApiError::Throttled { retry_after, .. }) => sleep(retry_after).await,
            result => return result,
        }
    }
    send_with_timeout(client, Request::get(url), PAGE_TIMEOUT).await
}

/// The decoded pages of a list of one kind.
pub(super) struct ObjectPages<'a> {
    pager: Pager<'a>,
    kind: Kind,
    /// The page that has been fetched and not yet decoded.
    prefetched: Option<Vec<Box<RawValue>>>,
}

impl<'a> ObjectPages<'a> {
    pub fn new(client: &'a Client, kind: Kind, own_namespace: &str) -> Self {
        let (path, field_selector) = locate_collection(kind, own_namespace);
        Self { pager: Pager::new(client, path, field_selector), kind, prefetched: None }
    }

    pub fn into_resource_version(self) -> String {
        self.pager.resource_version
    }

    /// Decodes a page on another thread while the one after it arrives.
    pub async fn next(&mut self) -> Result<Option<Vec<Result<Object>>>> {
        if self.prefetched.is_none() {
            self.prefetched = self.fetch_page().await?;
        }
        let (kind, Some(items)) = (self.kind, self.prefetched.take()) else { return Ok(None) };
        let objects = spawn_blocking(move || items.iter().map(|item| decode_object(kind, item)).collect());
        self.prefetched = self.fetch_page().await?;
        Ok(Some(objects.await?))
    }

    async fn fetch_page(&mut self) -> Result<Option<Vec<Box<RawValue>>>> {
        let kind = self.kind;
        self.pager.fetch_page().await.map_err(|error| match error.downcast_ref() {
            Some(ApiError::NotFound(_)) if matches!(kind, Kind::Queue | Kind::Partition) => {
                MissingResource(kind).into()
            }
            _ => error.context(format!("cannot list {}", kind.plural())),
        })
    }
}

pub(super) fn build_collection_url(kind: Kind, own_namespace: &str, parameters: &[(&str, &str)]) -> String {
    let (path, field_selector) = locate_collection(kind, own_namespace);
    build_url(&path, &field_selector, parameters)
}

/// Returns the path and the field selector of the objects of `kind`.
fn locate_collection(kind: Kind, own_namespace: &str) -> (String, String) {
    let (mut scope, mut selector) = (String::new(), String::new());
    if kind == Kind::PauseConfigMap {
        (scope, selector) = (format!("/namespaces/{own_namespace}"), format!("metadata.name={}", Pause::CONFIG_MAP));
    }
    (format!("{}{scope}/{}", build_api_root(kind.api_version()), kind.plural()), selector)
}

pub(super) fn build_url(path: &str, field_selector: &str, parameters: &[(&str, &str)]) -> String {
    let selector = [("fieldSelector", field_selector)];
    let non_empty = parameters.iter().chain(&selector).filter(|(_, value)| !value.is_empty());
    format!("{path}?{}", form_urlencoded::Serializer::new(String::new()).extend_pairs(non_empty).finish())
}

/// Returns the URL path prefix of `api_version`.
pub fn build_api_root(api_version: &str) -> String {
    format!("/{}/{api_version}", if api_version.contains('/') { "apis" } else { "api" })
}

pub(super) fn decode_object(kind: Kind, json: &RawValue) -> Result<Object> {
    kind.read(json).with_context(|| {
        let PartialMetadata { name, namespace, .. } = PartialObject::deserialize(json).unwrap_or_default().metadata;
        let slash = if namespace.is_empty() { "" } else { "/" };
        format!("cannot read {} {namespace}{slash}{name}", kind.name())
    })
}
