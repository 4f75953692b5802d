//! The hold record, stored in a node annotation so that a restarted controller can resume the hold. Every release must
//! be able to read this format.

use serde::{Deserialize, Serialize};

use super::{Name, Time};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Hold {
    /// The value of the hold's taint. An id is never reused, because a toleration cannot be removed from a pod.
    pub id: Name,
    pub purpose: Purpose,
    pub deadline: Time,
    pub claimants: Vec<PreemptorRecord>,
    /// Whether the node also has the hold's taint. A record without this field always had one.
    #[serde(rename = "tainted", default = "get_default_has_taint")]
    pub has_taint: bool,
}

fn get_default_has_taint() -> bool {
    true
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Purpose {
    /// The preemptors fit once their victims and other terminating pods have exited.
    HandOver,
    /// The node is reserved for one large pending pod until enough running pods finish.
    Reservation,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PreemptorRecord {
    #[serde(flatten)]
    pub pod: PodRef,
    pub reason: StartReason,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub victims: Vec<Victim>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Victim {
    #[serde(flatten)]
    pub pod: PodRef,
    /// Whether the victim is in a gang's core. Once one core member is evicted, all of them must be.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub core: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PodRef {
    /// `NAMESPACE/NAME`.
    pub pod: Name,
    pub uid: Name,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum StartReason {
    /// The pod started without preemption.
    #[default]
    Fits,
    Claim,
    /// The pod preempted others, and its queue stays within its guarantee for every resource that the pod requests.
    GuaranteedClaim,
}

impl StartReason {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Fits => "Fits",
            Self::Claim => "Claim",
            Self::GuaranteedClaim => "GuaranteedClaim",
        }
    }
}
