//! Converts a plan into writes, and applies the results of those writes to the model.
//!
//! [`Executor::assume`] records each write in the model as it is issued, so that no later plan repeats it.
//! [`Executor::confirm`] reverts the assumption if the write fails. The executor may skip a step that is stale or
//! already in flight, but never chooses a different one.
//!
//! The module performs no I/O and reads no clock. The controller sends each [`Write`] to the API server; a test can
//! apply it to a fake cluster in virtual time.

mod assume;
mod confirm;
mod dry_run_samples;
mod event;
mod in_flight;
mod victim;
mod write;

use rustc_hash::FxHashMap;

pub use self::{
    assume::Actions,
    event::{Event, EventReason, EventType, MAX_NAMES_IN_NOTE, ObjectRef},
    victim::{Victim, VictimUsage},
    write::{FailureKind, HoldChange, Outcome, Patch, PodChange, PodPatchKind, Write, WriteResult},
};
use self::{dry_run_samples::DryRunSamples, in_flight::InFlightWrites};
use crate::model::{Name, Time};

/// The state of issued writes that the model does not hold.
#[derive(Default)]
pub struct Executor {
    in_flight: InFlightWrites,
    dry_run_samples: DryRunSamples,
    /// By pod UID and kind: when each patch that must be observed in the watch was issued.
    unobserved_patches: FxHashMap<(Name, PodPatchKind), Time>,
    /// By pod UID: when a plan last listed the pod's hold as failed.
    reported_failures: FxHashMap<Name, Time>,
}
