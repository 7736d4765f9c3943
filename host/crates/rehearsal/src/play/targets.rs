//! Brings the objects that a plan patches into a play, so that the executor finds them in memory.

use oarlock_core::{
    api::PatchSpec,
    children::Plan,
    model::{Object, Query, record},
};

use super::Play;

impl Play<'_> {
    /// Adds the target of each patch that the plan sets or releases, with the other parents' records for that target.
    pub(super) fn bring_in_targets(&mut self, plan: &Plan) {
        let patches = plan.steps.iter().filter_map(|it| it.patch());
        let of_steps = patches.flat_map(|it| it.target.iter().chain(&it.peers));
        let deleted = plan.deletes.iter().chain(&plan.to_prune);
        let released = deleted.filter(|it| it.key.kind.is_patch());
        let of_released = released.flat_map(|it| self.target_and_peers_of(it));
        for found in Vec::from_iter(of_steps.cloned().chain(of_released)) {
            let key = &found.key;
            if !self.view.objects.contains_key(key) && !self.view.written.contains(key) {
                for objects in [&mut self.view.objects, &mut self.at_start, &mut self.live] {
                    objects.insert(key.clone(), found.clone());
                }
                self.targets.insert(key.clone());
            }
        }
    }

    fn target_and_peers_of(&self, record: &Object) -> Vec<Object> {
        let live = &self.view.live;
        let spec = record::spec_of::<PatchSpec>(record).ok();
        let target = spec.map(|it| live.read(&Query::Get(it.target())));
        let mut found = (target.and_then(|it| live.with_content(it).ok())).unwrap_or_default();
        found.extend(live.read(&Query::patches_like(&record.key)));
        found
    }
}
