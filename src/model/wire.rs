//! Kubernetes objects in their serialized form, reduced to the fields that Evenkeel reads.
//!
//! The parser skips all other fields, including a pod's environment and arguments, so they are never stored.

use std::collections::BTreeMap;

use serde::{
    Deserialize, Deserializer,
    de::{DeserializeOwned, IgnoredAny},
};
use serde_json::{Value, value::RawValue};

pub use super::nullable::or_default;
use super::{Labels, NodeTerm, Selector, Taint, Time, Toleration, gangs::is_gang_annotation};
use crate::api::{Quantity, keys};

/// The group of `api_version`, which is empty for the core API.
pub fn parse_api_group(api_version: &str) -> &str {
    api_version.split_once('/').map_or("", |(group, _)| group)
}

/// Declares structs whose fields are camelCase on the wire and may each be missing or null.
macro_rules! nullable_structs {
    ($($(#[$doc:meta])* struct $name:ident { $($(#[$attribute:meta])* $field:ident: $type:ty,)* })*) => {$(
        $(#[$doc])*
        #[derive(Clone, Debug, Default, serde::Deserialize)]
        #[serde(rename_all = "camelCase", default)]
        pub struct $name { $($(#[$attribute])* #[serde(deserialize_with = "or_default")] pub $field: $type,)* }
    )*};
}
pub(super) use nullable_structs;

/// The fields of an object that its type does not declare.
pub type UnknownFields = BTreeMap<String, Value>;

pub type ResourceList = BTreeMap<String, Quantity>;

/// A value that deserializes to its default if invalid. The API server validates little of a pod's status and can
/// compute an out-of-range deletion timestamp, and one such pod must not fail the whole list.
#[derive(Clone, Debug, Default)]
pub struct Unchecked<T>(pub T);

impl<'de, T: Default + DeserializeOwned> Deserialize<'de> for Unchecked<T> {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        Ok(Self(T::deserialize(Value::deserialize(input)?).unwrap_or_default()))
    }
}

/// The annotations that Evenkeel reads.
#[derive(Clone, Debug, Default)]
pub struct Annotations(pub Labels);

impl<'de> Deserialize<'de> for Annotations {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        Labels::read(input, |key| keys::is_relevant_annotation(key) || is_gang_annotation(key)).map(Self)
    }
}

impl Metadata {
    /// `NAMESPACE/NAME`, for an object that has a namespace.
    pub fn key(&self) -> String {
        format!("{}/{}", self.namespace_or_default(), self.name)
    }

    pub fn namespace_or_default(&self) -> &str {
        if self.namespace.is_empty() { "default" } else { &self.namespace }
    }

    pub fn annotation(&self, key: &str) -> Option<&str> {
        self.annotations.0.get(key)
    }
}

nullable_structs! {
    struct Metadata {
        name: String,
        namespace: String,
        uid: String,
        resource_version: String,
        generation: i64,
        creation_timestamp: Option<Time>,
        deletion_grace_period_seconds: Option<i64>,
        deletion_timestamp: Option<Unchecked<Option<Time>>>,
        labels: Labels,
        annotations: Annotations,
        owner_references: Vec<OwnerReference>,
        finalizers: Vec<String>,
    }
    struct OwnerReference { api_version: String, kind: String, name: String, uid: String, controller: bool, }
    struct Condition { r#type: String, status: String, reason: String, last_transition_time: Unchecked<Option<Time>>, }

    /// One of Evenkeel's own objects. The spec is read later, so that one bad object does not fail a whole list.
    struct Custom { metadata: Metadata, spec: Value, status: Value, }
    /// An object that describes a gang. Its spec is read later, like that of a [`Custom`].
    struct GangObject { metadata: Metadata, spec: Option<Box<RawValue>>, }
    struct Namespace { metadata: Metadata, }
    struct ConfigMap { metadata: Metadata, data: Labels, }

    struct Node { metadata: Metadata, spec: NodeSpec, status: NodeStatus, }
    struct NodeSpec { unschedulable: bool, taints: Vec<Taint>, }
    struct NodeStatus {
        allocatable: Option<ResourceList>,
        capacity: ResourceList,
        conditions: Vec<Condition>,
        declared_features: Vec<String>,
    }

    struct Pod { metadata: Metadata, spec: PodSpec, status: PodStatus, }
    struct PodSpec {
        node_name: String,
        scheduler_name: String,
        service_account_name: String,
        priority: i32,
        priority_class_name: String,
        runtime_class_name: String,
        preemption_policy: String,
        termination_grace_period_seconds: Option<i64>,
        host_network: bool,
        host_users: Option<bool>,
        containers: Vec<Container>,
        init_containers: Vec<Container>,
        resources: Resources,
        overhead: ResourceList,
        node_selector: Labels,
        affinity: Affinity,
        tolerations: Vec<Toleration>,
        topology_spread_constraints: Vec<SpreadConstraint>,
        scheduling_gates: Vec<Named>,
        volumes: Vec<PodVolume>,
        resource_claims: Vec<PodClaim>,
        scheduling_group: Option<Box<SchedulingGroup>>,
        workload_ref: Option<Box<WorkloadReference>>,
    }
    struct SchedulingGroup { pod_group_name: String, }
    struct WorkloadReference { name: String, pod_group: String, pod_group_replica_key: String, }
    struct PodClaim { name: String, resource_claim_name: String, resource_claim_template_name: String, }
    struct Named { name: String, }
    struct Container {
        name: String,
        restart_policy: String,
        restart_policy_rules: Vec<RestartRule>,
        resources: Resources,
        ports: Vec<Port>,
        volume_mounts: Vec<VolumeMount>,
    }
    struct RestartRule { action: String, }
    struct VolumeMount { bind_mount_options: Vec<IgnoredAny>, }
    struct Resources { requests: ResourceList, limits: ResourceList, }
    struct Port { container_port: u16, host_port: u16, protocol: String, #[serde(rename = "hostIP")] host_ip: String, }
    struct Affinity { node_affinity: NodeAffinity, pod_affinity: PodAffinity, pod_anti_affinity: PodAffinity, }
    struct NodeAffinity {
        #[serde(rename = "requiredDuringSchedulingIgnoredDuringExecution")] required: Option<NodeSelector>,
        #[serde(rename = "preferredDuringSchedulingIgnoredDuringExecution")] preferred: Vec<IgnoredAny>,
    }
    struct NodeSelector { node_selector_terms: Vec<NodeTerm>, }
    struct PodAffinity {
        #[serde(rename = "requiredDuringSchedulingIgnoredDuringExecution")] required: Vec<AffinityTerm>,
        #[serde(rename = "preferredDuringSchedulingIgnoredDuringExecution")] preferred: Vec<IgnoredAny>,
    }
    struct AffinityTerm {
        label_selector: Option<Selector>,
        namespaces: Vec<String>,
        namespace_selector: Option<Selector>,
        topology_key: String,
        match_label_keys: Vec<String>,
        mismatch_label_keys: Vec<String>,
    }
    struct SpreadConstraint {
        max_skew: i32,
        min_domains: Option<i32>,
        topology_key: String,
        when_unsatisfiable: String,
        label_selector: Option<Selector>,
        match_label_keys: Vec<String>,
        node_affinity_policy: String,
        node_taints_policy: String,
    }
    struct PodVolume {
        name: String,
        persistent_volume_claim: Option<ClaimName>,
        ephemeral: Option<Box<EphemeralVolume>>,
        aws_elastic_block_store: Option<IgnoredAny>,
        azure_disk: Option<IgnoredAny>,
        cinder: Option<IgnoredAny>,
        gce_persistent_disk: Option<IgnoredAny>,
        iscsi: Option<IgnoredAny>,
        portworx_volume: Option<IgnoredAny>,
        rbd: Option<IgnoredAny>,
        vsphere_volume: Option<IgnoredAny>,
    }
    struct ClaimName { claim_name: String, }
    struct EphemeralVolume { volume_claim_template: VolumeClaim, }
    struct PodStatus {
        phase: String,
        start_time: Unchecked<Option<Time>>,
        nominated_node_name: String,
        resource_claim_statuses: Vec<PodClaim>,
        conditions: Vec<Condition>,
        container_statuses: Vec<ContainerStatus>,
        init_container_statuses: Vec<ContainerStatus>,
        resources: Option<AllocatedResources>,
        allocated_resources: Unchecked<ResourceList>,
    }
    struct ContainerStatus {
        name: String,
        resources: Option<AllocatedResources>,
        allocated_resources: Unchecked<ResourceList>,
        state: ContainerState,
    }
    struct ContainerState { terminated: ContainerTermination, }
    struct ContainerTermination { finished_at: Unchecked<Option<Time>>, }
    struct AllocatedResources { requests: Unchecked<ResourceList>, }

    struct Job { metadata: Metadata, spec: JobSpec, status: JobStatus, }
    struct JobSpec {
        suspend: bool,
        managed_by: String,
        parallelism: Option<i32>,
        completions: Option<i32>,
        active_deadline_seconds: Option<i64>,
        pod_failure_policy: FailurePolicy,
        template: PodTemplate,
    }
    struct PodTemplate { metadata: TemplateMetadata, spec: PodSpec, }
    /// The API server validates no other field of a template's metadata.
    struct TemplateMetadata { labels: Labels, annotations: Annotations, }
    struct FailurePolicy { rules: Vec<FailureRule>, }
    struct FailureRule { action: String, on_exit_codes: Option<ExitCodes>, on_pod_conditions: Vec<Condition>, }
    struct ExitCodes { operator: String, values: Vec<i32>, }
    struct JobStatus {
        start_time: Unchecked<Option<Time>>,
        succeeded: i32,
        failed: i32,
        failed_indexes: String,
        uncounted_terminated_pods: UncountedPods,
        conditions: Vec<Condition>,
    }
    struct UncountedPods { succeeded: Vec<IgnoredAny>, failed: Vec<IgnoredAny>, }

    struct PriorityClass { metadata: Metadata, value: i32, preemption_policy: String, global_default: bool, }
    struct RuntimeClass { metadata: Metadata, overhead: RuntimeOverhead, scheduling: RuntimeScheduling, }
    struct RuntimeOverhead { pod_fixed: Unchecked<ResourceList>, }
    struct RuntimeScheduling { node_selector: Labels, tolerations: Vec<Toleration>, }
    struct LimitRange { metadata: Metadata, spec: LimitRangeSpec, }
    struct LimitRangeSpec { limits: Vec<LimitRangeItem>, }
    struct LimitRangeItem {
        r#type: String,
        min: Unchecked<ResourceList>,
        max: Unchecked<ResourceList>,
        default: Unchecked<ResourceList>,
        default_request: Unchecked<ResourceList>,
    }

    struct DisruptionBudget { metadata: Metadata, spec: DisruptionBudgetSpec, status: DisruptionBudgetStatus, }
    struct DisruptionBudgetSpec {
        selector: Option<Selector>,
        unhealthy_pod_eviction_policy: String,
        min_available: Value,
        max_unavailable: Value,
    }
    struct DisruptionBudgetStatus {
        observed_generation: i64,
        disruptions_allowed: i32,
        current_healthy: i32,
        expected_pods: i32,
        desired_healthy: i32,
        disrupted_pods: Labels,
    }

    struct VolumeClaim { metadata: Metadata, spec: VolumeClaimSpec, status: VolumeStatus, }
    struct VolumeClaimSpec {
        volume_name: String,
        storage_class_name: Option<String>,
        volume_attributes_class_name: String,
        volume_mode: String,
        access_modes: Vec<String>,
        resources: Resources,
        selector: Option<Selector>,
    }
    struct VolumeStatus { phase: String, }
    struct Volume { metadata: Metadata, spec: VolumeSpec, status: VolumeStatus, }
    struct VolumeSpec {
        storage_class_name: String,
        volume_attributes_class_name: String,
        volume_mode: String,
        access_modes: Vec<String>,
        capacity: ResourceList,
        claim_ref: Option<ObjectReference>,
        node_affinity: VolumeAffinity,
        csi: Option<CsiVolume>,
        aws_elastic_block_store: Option<IgnoredAny>,
        azure_disk: Option<IgnoredAny>,
        cinder: Option<IgnoredAny>,
        gce_persistent_disk: Option<IgnoredAny>,
        portworx_volume: Option<IgnoredAny>,
        vsphere_volume: Option<IgnoredAny>,
    }
    struct ObjectReference { namespace: String, name: String, uid: String, }
    struct VolumeAffinity { required: Option<NodeSelector>, }
    struct CsiVolume { driver: String, volume_handle: String, }
    struct CsiNode { metadata: Metadata, spec: CsiNodeSpec, }
    struct CsiNodeSpec { drivers: Vec<CsiNodeDriver>, }
    struct CsiNodeDriver { name: String, allocatable: CsiLimit, }
    struct CsiLimit { count: Option<usize>, }
    struct CsiDriver { metadata: Metadata, spec: CsiDriverSpec, }
    struct CsiDriverSpec { storage_capacity: bool, }
    struct StorageClass {
        metadata: Metadata,
        provisioner: String,
        volume_binding_mode: String,
        allowed_topologies: Vec<TopologyTerm>,
    }
    struct TopologyTerm { match_label_expressions: Vec<TopologyRequirement>, }
    struct TopologyRequirement { key: String, values: Vec<String>, }
    struct StorageCapacity {
        metadata: Metadata,
        storage_class_name: String,
        node_topology: Option<Selector>,
        capacity: Option<Quantity>,
        maximum_volume_size: Option<Quantity>,
    }

    struct DeviceClass { metadata: Metadata, spec: DeviceClassSpec, }
    struct DeviceClassSpec { selectors: Vec<DeviceSelector>, extended_resource_name: String, }
    struct DeviceSelector { cel: CelSelector, }
    struct CelSelector { expression: String, }
    struct ResourceSlice { metadata: Metadata, spec: ResourceSliceSpec, }
    struct ResourceSliceSpec {
        driver: String,
        pool: DevicePool,
        node_name: String,
        node_selector: Option<NodeSelector>,
        all_nodes: bool,
        devices: Vec<Device>,
    }
    struct DevicePool { name: String, generation: i64, resource_slice_count: Option<i64>, }
    struct Device {
        name: String,
        attributes: BTreeMap<String, DeviceAttribute>,
        capacity: BTreeMap<String, DeviceCapacity>,
        node_name: String,
        node_selector: Option<NodeSelector>,
        all_nodes: bool,
        taints: Vec<DeviceTaint>,
        allow_multiple_allocations: bool,
        #[serde(flatten)] unknown_fields: UnknownFields,
    }
    struct DeviceAttribute { int: Option<i64>, bool: Option<bool>, string: Option<String>, version: Option<String>, }
    struct DeviceCapacity { value: Unchecked<Option<Quantity>>, }
    struct DeviceTaint { effect: String, }
    struct DeviceTaintRule { metadata: Metadata, spec: DeviceTaintRuleSpec, }
    struct DeviceTaintRuleSpec { device_selector: Option<DeviceTaintSelector>, taint: DeviceTaint, }
    struct DeviceTaintSelector { driver: Option<String>, pool: Option<String>, device: Option<String>, }
    struct ResourceClaimTemplate { metadata: Metadata, spec: ResourceClaimTemplateSpec, }
    struct ResourceClaimTemplateSpec { spec: ResourceClaimSpec, }
    struct ResourceClaim { metadata: Metadata, spec: ResourceClaimSpec, status: ResourceClaimStatus, }
    struct ResourceClaimSpec { devices: DeviceClaim, }
    struct DeviceClaim { requests: Vec<DeviceRequest>, constraints: Vec<IgnoredAny>, }
    struct DeviceRequest { name: String, exactly: Option<ExactDeviceRequest>, first_available: Vec<ExactDeviceRequest>, }
    /// Only an entry of `firstAvailable` has a name.
    struct ExactDeviceRequest {
        name: String,
        device_class_name: String,
        selectors: Vec<DeviceSelector>,
        allocation_mode: String,
        count: i64,
        admin_access: bool,
        tolerations: Vec<IgnoredAny>,
        #[serde(flatten)] unknown_fields: UnknownFields,
    }
    struct ResourceClaimStatus { allocation: Option<ClaimAllocation>, reserved_for: Vec<ClaimConsumer>, }
    struct ClaimAllocation { devices: AllocatedDevices, node_selector: Option<NodeSelector>, }
    struct AllocatedDevices { results: Vec<AllocatedDevice>, }
    struct AllocatedDevice { request: String, driver: String, pool: String, device: String, admin_access: bool, }
    struct ClaimConsumer { api_group: String, resource: String, name: String, uid: String, }
}

/// The condition of this type, if there is one.
pub fn find_condition<'a>(conditions: &'a [Condition], kind: &str) -> Option<&'a Condition> {
    conditions.iter().find(|condition| condition.r#type == kind)
}

pub fn is_condition_true(conditions: &[Condition], kind: &str) -> bool {
    find_condition(conditions, kind).is_some_and(|condition| condition.status == "True")
}
