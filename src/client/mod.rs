//! API server access shared by the controller and the CLI.

mod backoff;
mod connect;
mod list;
pub mod patches;
mod reflector;
mod reports;
mod sync_state;
pub mod usage;
pub mod write;

pub use backoff::Backoff;
pub use connect::{KubeconfigArgs, connect, get_default_namespace, get_error_hint};
pub use list::{MissingResource, build_api_root, list_metadata, list_objects, list_raw_objects};
pub use reflector::{CHANGE_CHANNEL_CAPACITY, Change, watch_kind};
pub use reports::{get_report, list_reports};
pub use sync_state::SyncState;
pub use write::{ApiError, Request, get_optional, is_denied, is_not_found, send_request, send_with_timeout};
