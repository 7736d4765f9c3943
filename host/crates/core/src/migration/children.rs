//! Gives a child the [source mark](crate::model::marks::SOURCE), which format 1 did not write.
//!
//! An upgrade of the host writes to no child, so the mark is not added at once. While an unmarked child is up to
//! date, the plugin's answer shows what its source is, and the host remembers that source in memory. If a later plan
//! would misjudge the child for lack of the mark, the host stores the remembered source as the mark and plans again.
//! Without the mark, a change by a mutating policy would look like one by the plugin, and a Job would run again.

use crate::{
    children::{Plan, Step},
    model::{Object, ObjectKey, nulls},
};

/// The sources of one parent's children that lack the mark.
#[derive(Clone, Default)]
pub struct UnmarkedChildren(Box<[(ObjectKey, u64)]>);

impl UnmarkedChildren {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The children that must get their mark, each with its source, before this plan can be trusted.
    pub fn to_mark_before<'a>(&self, plan: &'a Plan) -> Vec<(&'a Object, u64)> {
        let misjudged = |step: &'a Step| {
            let content = step.content?;
            let source = self.source_of(&step.key)?;
            // There are two ways to misjudge. The plan keeps the body though the source has changed, as when only
            // null fields differ. Or the plan changes a `recreate` or `once` child though the source is the same, as
            // when only a mutation is new.
            let is_written_once = step.options.recreate || step.options.once;
            let is_misjudged = match content.keeps_body() {
                true => content.source != source,
                false => content.source == source && is_written_once,
            };
            Some((unmarked_child(step).filter(|_| is_misjudged)?, source))
        };
        plan.steps.iter().filter_map(misjudged).collect()
    }

    /// Remembers the sources that the plan shows. It also takes the nulls out of the manifests of those children,
    /// which were written without any. Otherwise a resync would change them.
    pub fn learn_from(&mut self, plan: &mut Plan) {
        let mut sources = Vec::new();
        for step in &mut plan.steps {
            if let Some(content) = step.content.filter(|it| it.needs_source)
                && unmarked_child(step).is_some()
            {
                if content.keeps_body() {
                    step.manifest.iter_mut().for_each(nulls::remove_all);
                }
                // The answer shows the child's source only if it gives the body that the child has. Otherwise the
                // source that was remembered earlier is kept.
                let source = match content.keeps_body() && !content.mutation_waits {
                    true => Some(content.source),
                    false => self.source_of(&step.key),
                };
                sources.extend(source.map(|source| (step.key.clone(), source)));
            }
        }
        self.0 = sources.into();
    }

    fn source_of(&self, child: &ObjectKey) -> Option<u64> {
        self.0
            .iter()
            .find(|(key, _)| key == child)
            .map(|(_, source)| *source)
    }
}

/// The step's existing child, if the host has written it and has given it no source mark.
fn unmarked_child(step: &Step) -> Option<&Object> {
    let child = step.existing.as_ref().filter(|it| !it.deleting)?;
    let marks = child.marks.as_ref()?;
    (marks.digest.is_some() && marks.source.is_none()).then_some(child)
}
