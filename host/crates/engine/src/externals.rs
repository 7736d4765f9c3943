//! What a decision does about externals besides planning them.

use oarlock_core::{
    api::Method,
    children::PlanContext,
    model::{Answer, AnsweredExternal, Body, HttpRead, HttpReads, HttpRequest, Mask, Reads},
};

fn externals_of(answer: &mut Answer) -> impl Iterator<Item = &mut AnsweredExternal> {
    answer
        .children
        .iter_mut()
        .filter_map(|child| match &mut child.body {
            Body::External(external) => Some(external),
            _ => None,
        })
}

/// Sets `is_found` on each external that the parent is about to create, if what its delete names exists already. So a
/// plugin that overwrites without looking cannot make someone else's thing the parent's, to be deleted with it.
pub(crate) fn look_before_creating(
    answer: &mut Answer,
    reads: &mut Reads,
    context: PlanContext<'_>,
) {
    for external in externals_of(answer).filter(|it| it.write.is_some()) {
        let Ok(endpoint) = context.grant.endpoint(&external.endpoint) else {
            continue;
        };
        let Some(delete) = external
            .delete
            .as_ref()
            .filter(|it| it.method == Method::Delete)
        else {
            continue;
        };
        let key = context.grant.key_of_external(endpoint, &external.name);
        let get = HttpRequest::new(Method::Get, &delete.path);
        if context.family.get(&key).is_some() || endpoint.permit(&get, &context.parent.key).is_err()
        {
            continue;
        }
        // The plugin's own read of that path will do, whatever its query.
        let own = (reads.http.as_ref()).and_then(|it| it.reply_at(&endpoint.name, &delete.path));
        let read = HttpRead::new(&endpoint.name, &delete.path);
        let reply = own.or_else(|| reads.http_get(&read).ok().map(|it| it.unpack()));
        external.is_found = reply.is_some_and(|it| it.is_success());
    }
}

/// Adds to the mask the credentials that replies and requests have under telling names.
pub(crate) fn learn_credentials(
    mask: &mut Mask,
    reads: Option<&HttpReads>,
    answer: Option<&mut Answer>,
) {
    for reply in reads
        .iter()
        .flat_map(|it| it.replies.values().chain(&it.last_replies))
    {
        mask.learn_credentials_in(&reply.unpack().body);
    }
    for external in answer.into_iter().flat_map(externals_of) {
        for request in external.write.iter().chain(&external.delete) {
            mask.learn_credentials_in(&request.body.0);
        }
    }
}
