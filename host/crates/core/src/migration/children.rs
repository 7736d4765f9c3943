//! Gives a child the [source mark](crate::model::marks::SOURCE), which format 1 did not write.
//!
//! An upgrade of the host writes to no child, so the mark is not added at once. While such a child is up to date,
//! the plugin's answer shows what its source is, and the host remembers that. When a plan would change the child, the
//! host stores the mark instead and plans again. Without the mark, a change by a mutating policy would look like
//! one by the plugin, and a Job would run again.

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
        let changing = |step: &'a Step| {
            let content = step.content?;
            let source = self.source_of(&step.key)?;
            let is_changing = !content.keeps_body() || content.source != source;
            Some((unmarked_child(step).filter(|_| is_changing)?, source))
        };
        plan.steps.iter().filter_map(changing).collect()
    }

    /// Remembers the sources that the plan shows. It also takes the nulls out of the manifests of those children,
    /// which were written without any. Otherwise a resync would change them.
    pub fn learn_from(&mut self, plan: &mut Plan) {
        let mut sources = Vec::new();
        for step in &mut plan.steps {
            let Some(content) = step.content.filter(|it| it.needs_source && it.keeps_body()) else {
                continue;
            };
            if unmarked_child(step).is_some() {
                step.manifest.iter_mut().for_each(nulls::remove_all);
                // A body that differs from the child's shows nothing of what that was made from.
                let source = match content.mutation_waits {
                    true => self.source_of(&step.key),
                    false => Some(content.source),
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
