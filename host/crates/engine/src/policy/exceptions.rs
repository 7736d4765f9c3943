//! Waives the findings that a policy's exceptions are for.

use oarlock_core::{
    api::Exception,
    model::{GroupKind, ObjectKey, RuleAction, Selector, Workload, text},
};

use super::{Finding, Judgement, Part, Policy, Severity, call::Question, ownership};
use crate::{Review, review::has_labels};

impl Policy {
    /// Gives each finding that an exception is for the action `Skip`.
    pub(super) fn apply_exceptions(
        &self,
        judgement: &mut Judgement,
        part: Part,
        review: &Review,
        question: Question,
    ) {
        if self.spec.exceptions.is_empty() {
            return;
        }
        let makers = ownership::makers(review);
        let confirmed = ownership::count_believed(review);
        // The judgement on the old object, which is made only if it is needed.
        let mut before = None;

        for finding in &mut judgement.findings {
            let usable: Vec<_> = (self.spec.exceptions.iter())
                .filter(|it| {
                    !it.has_expired(question.now) && waives(it, finding, self.plugin_name(), review)
                })
                .collect();
            let is_for_one_of = |exception: &Exception, makers: &[ownership::Maker<'_>]| {
                makers.iter().any(|(workload, name)| {
                    exception.is_for(review.namespace(), workload.kind, name)
                })
            };
            let mut found = usable.iter().find(|it| {
                is_for_object(it, finding, review) || is_for_one_of(it, &makers[..confirmed])
            });

            // Anyone may update a workload's Pod, and might give it the ownerReference. So an update earns nothing new: it
            // may only leave broken what was broken before.
            if found.is_none() && part == Part::Object && ownership::runs_the_same(review) {
                found = usable
                    .iter()
                    .find(|it| is_for_one_of(it, &makers))
                    .filter(|_| {
                        let before: &Judgement = before
                            .get_or_insert_with(|| self.call(&review.before(), None, question));
                        before.findings.contains(finding)
                    });
            }
            if let Some(exception) = found {
                finding.result = Severity::Skip;
                finding.action = RuleAction::Skip;
                finding.message += &format!(" (exception: {})", text::printable(&exception.reason));
                judgement.will_expire |= exception.expires.is_some();
            }
        }
        if let Some(before) = before {
            judgement.depend_on(before);
        }
    }

    /// The Pod's ReplicaSet or Job with its API version, if that may pass on an exception. The caller puts it in
    /// [`Review::owner`].
    pub fn owner_to_read(&self, review: &Review) -> Option<(String, ObjectKey)> {
        let [(owner, name), (maker, maker_name)] = ownership::makers(review)[..] else {
            return None;
        };
        let mut exceptions = self.spec.exceptions.iter();
        let is_needed = Workload::CONTROLLERS.contains(&review.user())
            && exceptions.any(|it| it.is_for(review.namespace(), maker.kind, maker_name));
        let kind = GroupKind::new(&owner.api_version(), owner.kind);
        is_needed.then(|| {
            (
                owner.api_version(),
                ObjectKey::new(kind, review.namespace(), name),
            )
        })
    }

    /// Whether this is a ReplicaSet or a Job whose name would get its Pods the exception of a Deployment or a CronJob. Its
    /// Pod template is judged at admission even without `podTemplates`, since anyone can choose such a name.
    pub(super) fn may_pass_on_exception(&self, review: &Review) -> bool {
        let maker = review
            .workload()
            .and_then(|it| it.maker_named_by(review.name()));
        maker.is_some_and(|(maker, name)| {
            (self.spec.exceptions.iter()).any(|it| it.is_for(review.namespace(), maker.kind, name))
        })
    }
}

/// Whether the exception names the finding's rule, and selects the labels of what the finding is about. The failure of a
/// whole call is never waived, since it says nothing of the other rules.
fn waives(exception: &Exception, finding: &Finding, plugin: &str, review: &Review) -> bool {
    let is_failed_call = finding.result == Severity::Error && finding.rule == plugin;
    let object = review.latest_object();
    let labelled = match review.workload() {
        Some(workload) if is_in_pod_template(finding, review) => workload.template_of(object),
        _ => object,
    };
    !is_failed_call
        && exception.waives(&finding.rule)
        && has_labels(labelled, &Selector::from(&exception.selector))
}

/// An exception for all Pods of a namespace is also for the templates that they are made from.
fn is_for_object(exception: &Exception, finding: &Finding, review: &Review) -> bool {
    let namespace = review.namespace_or_own_name();
    exception.is_for(namespace, review.own_kind(), review.name())
        || is_in_pod_template(finding, review) && exception.is_for(namespace, "Pod", "")
}

fn is_in_pod_template(finding: &Finding, review: &Review) -> bool {
    let field = finding.field.as_deref().unwrap_or_default();
    review
        .workload()
        .is_some_and(|it| field.starts_with(it.template_path))
}
