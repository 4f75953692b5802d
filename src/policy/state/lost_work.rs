//! The work that an eviction destroys: the pod's request, times the time since its start or its last checkpoint.

use std::time::Duration;

use super::PlanState;
use crate::{
    model::PodId,
    policy::{
        cache::PlannedPhase,
        decisions::Loss,
        resources::{LostWork, ResourceId, find_dominant_resource},
    },
};

/// Every restart costs about this much, so younger pods count as equally young.
const MIN_LOST_TIME: Duration = Duration::from_mins(1);

impl PlanState<'_> {
    /// For a pod that has a node.
    fn find_dominant_resource(&self, id: PodId) -> (ResourceId, f64) {
        let total = self.usage().total(self.partitions().partition_of(self.node_of(id)));
        find_dominant_resource(self.resources(), self.request(id), total)
    }

    /// The loss of a pod that has a node, for a message.
    pub fn describe_loss(&self, id: PodId) -> Loss {
        let (resource, _) = self.find_dominant_resource(id);
        Loss::new(self.resources().to_quantity(resource, self.request(id)[resource]), self.pod(id), self.now())
    }

    /// The loss of the pod alone. It is zero unless the pod was running at the start of the cycle.
    pub fn get_lost_work(&self, id: PodId) -> LostWork {
        if !matches!(self.phase(id), PlannedPhase::Running | PlannedPhase::Evicted) {
            return LostWork::default();
        }
        let lost_time = self.now().since(self.traits(id).unsaved_since).max(MIN_LOST_TIME);
        LostWork::from_share(self.find_dominant_resource(id).1, lost_time)
    }

    /// The loss of the pod or, if it is in a gang's core, of the whole core.
    pub fn get_group_lost_work(&self, id: PodId) -> LostWork {
        let (Some(key), Some(gang)) = (self.gang_key_of(id), self.gang_of(id).filter(|_| self.is_gang_core(id))) else {
            return self.get_lost_work(id);
        };
        // The mean stays valid when surplus members are evicted, which the sum would not.
        let compute_mean = || {
            let losses = gang.members.iter().map(|member| self.get_lost_work(*member));
            losses.sum::<LostWork>().scale(1.0 / self.snapshot().gangs()[&key].placed_count.max(1) as f64)
        };
        self.mean_gang_losses().borrow_mut().entry(key).or_insert_with(compute_mean).scale(gang.placed_count as f64)
    }
}
