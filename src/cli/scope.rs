//! The flags that select whose pods a command shows: `-n` and `-A`, as in kubectl, and `--user`.

use anyhow::{Result, anyhow};

use super::installation::parse_namespace;
use crate::client::{self, KubeconfigArgs};

#[derive(clap::Args)]
pub struct ScopeArgs {
    /// The namespace to show [default: the kubeconfig context's namespace]
    #[arg(short, long, value_name = "NAME", value_parser = parse_namespace)]
    namespace: Option<String>,
    /// Show every namespace
    #[arg(short = 'A', long, conflicts_with = "namespace")]
    all_namespaces: bool,
    /// Show only the pods of this user
    #[arg(long, value_name = "NAME")]
    user: Option<String>,
}

impl ScopeArgs {
    pub fn includes_user(&self, user: &str) -> bool {
        self.user.as_ref().is_none_or(|selected| selected == user)
    }

    /// Returns `None` for all namespaces.
    pub async fn resolve(&self, access: &KubeconfigArgs) -> Result<Option<String>> {
        if self.all_namespaces {
            Ok(None)
        } else {
            resolve_namespace(self.namespace.as_deref(), access).await.map(Some)
        }
    }
}

/// Returns `requested`, or else the namespace of the kubeconfig's context.
pub async fn resolve_namespace(requested: Option<&str>, access: &KubeconfigArgs) -> Result<String> {
    let name = match requested {
        Some(name) => name.to_owned(),
        // Files need no kubeconfig.
        None => client::get_default_namespace(access).await.unwrap_or_else(|_| "default".to_owned()),
    };
    parse_namespace(&name).map_err(|error| anyhow!("the kubeconfig context's namespace is invalid: {error}"))
}

/// An entry of JSON or YAML output, with its namespace.
#[derive(serde::Serialize)]
pub struct Namespaced<T> {
    pub namespace: String,
    #[serde(flatten)]
    pub item: T,
}

/// Such as `namespace a` or `any namespace`.
pub fn describe_scope(namespace: Option<&str>) -> String {
    namespace.map_or("any namespace".to_owned(), |namespace| format!("namespace {namespace}"))
}
