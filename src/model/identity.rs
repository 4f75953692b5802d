//! A pod's user, application, queue label and owner, derived from the pod alone.

use std::time::Duration;

use super::{
    Name, Symbol,
    frameworks::Framework,
    gangs::{Application, GangMembership},
    intern::Interner,
    wire,
};
use crate::api::keys;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct PodIdentity {
    pub namespace: Symbol,
    /// `NAMESPACE/APPLICATION`.
    pub app: Symbol,
    /// The value of the pod's queue label.
    pub queue: Option<Symbol>,
    /// Whether the queue label named no leaf queue when the pod started.
    pub has_no_leaf_annotation: bool,
    /// The value of the pod's user annotation.
    pub user: Option<Symbol>,
    /// The user when neither the pod nor its leader names one.
    pub fallback_user: Symbol,
    pub role: Role,
    /// Whether the pod submits a RayJob to its cluster. It is an application of its own, for which that cluster waits, so
    /// `maxRunningApplications` does not count it.
    pub is_ray_submitter: bool,
    pub owner: Option<Owner>,
    /// Set if the pod may be in a gang. That also depends on the gang's size, which the pod alone may not tell.
    pub gang: Option<Box<GangMembership>>,
    /// Why each gang size or topology key of the pod that cannot be read is ignored.
    pub gang_warnings: Box<[String]>,
    /// Whether the pod is a DaemonSet pod or a mirror pod, which is not charged to any queue.
    pub is_node_owned: bool,
    /// For how long after its start an annotation forbids autoscalers to disrupt the pod. [`Duration::MAX`] is for ever.
    pub do_not_disrupt: Option<Duration>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Role {
    #[default]
    Worker,
    /// A leader whose workers are created together with it.
    Leader,
    /// A leader that creates its own workers, so `maxLeaderPercent` applies.
    Driver,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Owner {
    pub api_version: Symbol,
    pub kind: Symbol,
    pub name: Name,
    pub uid: Name,
    /// The Deployment, if the owner is one of its ReplicaSets.
    pub deployment: Option<Name>,
}

/// Karpenter's annotation is a boolean or a duration. Any other value is read as `true`, which destroys less.
fn read_do_not_disrupt(meta: &wire::Metadata) -> Option<Duration> {
    if meta.annotation(keys::SAFE_TO_EVICT) == Some("false") {
        return Some(Duration::MAX);
    }
    let value = meta.annotation(keys::DO_NOT_DISRUPT).filter(|value| *value != "false")?;
    Some(value.parse::<kube::core::Duration>().map_or(Duration::MAX, Duration::from))
}

impl PodIdentity {
    pub(super) fn new(pod: &wire::Pod, symbols: &mut Interner<Box<str>>) -> Self {
        let mut symbol = |text: &str| symbols.intern(text.into());
        let (meta, labels) = (&pod.metadata, &pod.metadata.labels);
        let namespace = meta.namespace_or_default();
        let label = |key| labels.get(key).filter(|value| !value.is_empty());

        let reference = meta.owner_references.iter().find(|owner| owner.controller).or(meta.owner_references.first());
        let owner = reference.map(|owner| Owner {
            api_version: symbol(&owner.api_version),
            kind: symbol(&owner.kind),
            name: (*owner.name).into(),
            uid: if owner.uid.is_empty() { format!("{namespace}/{}", owner.name).into() } else { (*owner.uid).into() },
            deployment: label("pod-template-hash")
                .filter(|_| owner.kind == "ReplicaSet")
                .and_then(|hash| Some(owner.name.strip_suffix(hash)?.strip_suffix('-')?.into())),
        });

        let framework = Framework::from_labels(labels);
        let app = match (label(keys::APP), framework, &owner) {
            (Some(app), ..) => app.to_owned(),
            (_, Some(framework), _) => framework.app_name(labels),
            (_, _, Some(Owner { deployment: Some(deployment), .. })) => format!("Deployment/{deployment}"),
            (_, _, Some(owner)) => format!("{}/{}", owner.kind, owner.name),
            _ => format!("Pod/{}", meta.name),
        };

        let is_leader = label(keys::ROLE) == Some("leader") || framework.is_some_and(|known| known.is_leader(labels));
        let is_elastic = framework.is_some_and(|known| known.leader_starts_workers);
        let application = Application { name: &app, is_explicit: label(keys::APP).is_some(), is_leader, is_elastic };
        let mut gang_warnings = Vec::new();
        let gang = GangMembership::new(pod, application, &mut gang_warnings, &mut symbol).map(Box::new);
        let starts_alone = gang.as_ref().is_none_or(|gang| gang.is_topology_only);
        let role = match is_leader {
            false => Role::Worker,
            true if starts_alone && (is_elastic || framework.is_none()) => Role::Driver,
            true => Role::Leader,
        };

        let account = Some(&*pod.spec.service_account_name).filter(|name| !name.is_empty()).unwrap_or("default");
        Self {
            namespace: symbol(namespace),
            app: symbol(&format!("{namespace}/{app}")),
            queue: label(keys::QUEUE).map(&mut symbol),
            has_no_leaf_annotation: meta.annotation(keys::NO_LEAF).is_some(),
            user: meta.annotation(keys::USER).filter(|user| !user.is_empty()).map(&mut symbol),
            fallback_user: match label(keys::JUPYTERHUB_USER) {
                Some(user) => symbol(user),
                None => symbol(&format!("system:serviceaccount:{namespace}:{account}")),
            },
            role,
            is_ray_submitter: framework.is_none() && label(keys::RAY_ORIGIN_KIND) == Some("RayJob"),
            is_node_owned: meta.annotation(keys::MIRROR).is_some()
                || reference.is_some_and(|owner| owner.kind == "DaemonSet"),
            owner,
            gang,
            gang_warnings: gang_warnings.into(),
            do_not_disrupt: read_do_not_disrupt(meta),
        }
    }

    /// The gang size that is written on the pod, or 1.
    pub fn get_declared_gang_size(&self) -> u32 {
        self.gang.as_ref().and_then(|gang| gang.get_declared_size()).unwrap_or(1)
    }

    pub fn may_be_in_gang(&self) -> bool {
        self.gang.is_some()
    }

    /// Whether a controller replaces the pod after an eviction. A workflow engine fails the step instead.
    pub fn is_recreated(&self) -> bool {
        self.owner.as_ref().is_some_and(|owner| match owner.kind.as_str() {
            "Workflow" => !owner.api_version.starts_with("argoproj.io/"),
            "TaskRun" => !owner.api_version.starts_with("tekton.dev/"),
            _ => true,
        })
    }

    /// Whether the pod's application can contain other pods.
    pub fn may_have_siblings(&self) -> bool {
        self.owner.is_some() || !self.app_name().starts_with("Pod/")
    }

    /// The application's name within its namespace.
    pub fn app_name(&self) -> &str {
        self.app.split_once('/').map_or(&self.app, |(_, name)| name)
    }
}
