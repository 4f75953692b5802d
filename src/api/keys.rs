//! Every label, annotation, gate and taint that Evenkeel reads or writes.

pub const GROUP: &str = "evenkeel.dev";
/// Who reports our events.
pub const CONTROLLER: &str = "evenkeel.dev/controller";

/// Label on a namespace (its pods are managed) or a pod (picks a leaf).
pub const QUEUE: &str = "evenkeel.dev/queue";
/// Label that names a pod's application.
pub const APP: &str = "evenkeel.dev/app";
/// Label whose value `leader` marks the pod that an application cannot lose.
pub const ROLE: &str = "evenkeel.dev/role";
/// Annotation that says whose a pod is.
pub const USER: &str = "evenkeel.dev/user";
/// Annotation that makes a pod's application a gang.
pub const MIN_MEMBERS: &str = "evenkeel.dev/min-members";

/// Label on nodes by which Partitions from `import-yarn` select them, unless it is told another.
pub const PARTITION: &str = "evenkeel.dev/partition";
/// Annotation on an imported Queue or Partition, with its path or its node label in YARN.
pub const YARN_NAME: &str = "evenkeel.dev/yarn-name";

/// Scheduling gate: not yet this pod's turn.
pub const GATE: &str = "evenkeel.dev/queue";
/// Annotation on a pod that started by evicting, with the kind of claim.
pub const STARTED: &str = "evenkeel.dev/started";
/// Annotation on the waiting pod that takes a victim's place.
pub const REPLACEMENT: &str = "evenkeel.dev/replacement";
/// Annotation on the waiting pod that takes the place of one lost with its node or to a drain.
pub const SUCCESSOR: &str = "evenkeel.dev/successor";
/// Annotation on a rollout's pod that passed a ceiling, with the number of old pods that ran then.
pub const SURGE: &str = "evenkeel.dev/surge";
/// Annotation on a pod whose queue label named no leaf from the start, as opposed to one whose leaf vanished.
pub const NO_LEAF: &str = "evenkeel.dev/no-leaf";
/// Annotation that gives notice: the time from which the pod may be evicted.
pub const EVICT_AFTER: &str = "evenkeel.dev/evict-after";
/// Label on stand-in pods.
pub const STAND_IN: &str = "evenkeel.dev/stand-in";

/// Annotation on the event of an eviction: the victim's owner as `KIND/NAME`, since the victim will be gone.
pub const OWNER: &str = "evenkeel.dev/owner";
/// Annotation on the same event: the reason in a word. The victim's queue is under [`QUEUE`].
pub const REASON: &str = "evenkeel.dev/reason";
/// Annotations on the same event: who got the room. A UID tells only those who can read that pod anyway.
pub const CLAIMANT_UID: &str = "evenkeel.dev/claimant-uid";
pub const CLAIMANT_QUEUE: &str = "evenkeel.dev/claimant-queue";

/// Taint on a held node. The prefix keeps it out of cluster-autoscaler's node templates.
pub const HELD: &str = "status-taint.cluster-autoscaler.kubernetes.io/evenkeel-held";
/// Annotation on a held node, with the [`Hold`](super::hold::Hold) as JSON.
pub const HOLD: &str = "evenkeel.dev/hold";
/// Annotation on a held node that lists the [`KEEP_NODE`] annotations which are ours to remove.
pub const HOLD_ADDED: &str = "evenkeel.dev/hold-added";

/// Annotation on the Lease: a time since which the tree of queues has had its present form, as JSON.
pub const EPOCH: &str = "evenkeel.dev/epoch";

pub const DO_NOT_DISRUPT: &str = "karpenter.sh/do-not-disrupt";
pub const SAFE_TO_EVICT: &str = "cluster-autoscaler.kubernetes.io/safe-to-evict";
/// Annotations that stop cluster-autoscaler and Karpenter from removing a node.
pub const KEEP_NODE: [&str; 2] = ["cluster-autoscaler.kubernetes.io/scale-down-disabled", DO_NOT_DISRUPT];
pub const MIRROR: &str = "kubernetes.io/config.mirror";
pub const JUPYTERHUB_USER: &str = "hub.jupyter.org/username";

/// Whether an annotation is worth keeping in memory.
pub fn is_read(annotation: &str) -> bool {
    annotation.starts_with("evenkeel.dev/")
        || KEEP_NODE.contains(&annotation)
        || [SAFE_TO_EVICT, MIRROR].contains(&annotation)
}
