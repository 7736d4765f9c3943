//! What a decision does about externals besides planning them.

use oarlock_core::{
    api::{Endpoint, ExternalSpec, Method},
    children::PlanContext,
    model::{
        Answer, AnsweredExternal, Body, HttpRead, HttpReads, HttpReply, HttpRequest, Mask, Reads,
        record,
    },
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

/// Reads the path that each external's delete names, if the parent has not owned that so far. So a plugin that
/// overwrites without looking cannot make someone else's thing the parent's, to be deleted with it.
pub(crate) fn look_before_claiming(
    answer: &mut Answer,
    reads: &mut Reads,
    context: PlanContext<'_>,
) {
    for external in externals_of(answer) {
        let Ok(endpoint) = context.grant.endpoint(&external.endpoint) else {
            continue;
        };
        let mut look = |path: &str| look_at(path, endpoint, reads, context);
        let path = external.delete.as_ref().and_then(deleted_path);
        let key = context.grant.key_of_external(endpoint, &external.name);
        let Some((record, _)) = context.family.get(&key) else {
            let found = path.filter(|_| external.write.is_some()).and_then(look);
            external.is_found = found.is_some_and(|it| it.is_success());
            continue;
        };
        let Ok(stored) = record::spec_of::<ExternalSpec>(record) else {
            continue;
        };
        if let (Some(old), Some(new)) = (&stored.lookup, &external.lookup) {
            external.is_another_thing = old.fields != new.fields;
        } else if let (Some(old), Some(new)) = (stored.delete.as_ref().and_then(deleted_path), path)
            && old != new
            && let (Some(old), Some(new)) = (look(old), look(new))
        {
            external.is_another_thing = match old.is_success() {
                // One thing may have two paths, as in two versions of an API.
                true => old.body != new.body,
                // A thing that the parent has just made again may have another id.
                false => new.is_success() && stored.unconfirmed.is_none(),
            };
        }
    }
}

fn deleted_path(request: &HttpRequest) -> Option<&str> {
    (request.path.split('?').next()).filter(|_| request.method == Method::Delete)
}

/// Returns `None` if the path may not be read, or if the read fails.
fn look_at(
    path: &str,
    endpoint: &Endpoint,
    reads: &mut Reads,
    context: PlanContext<'_>,
) -> Option<HttpReply> {
    let get = HttpRequest::new(Method::Get, path);
    endpoint.permit(&get, &context.parent.key).ok()?;
    // The plugin's own read of that path will do, whatever its query.
    let own = (reads.http.as_ref()).and_then(|it| it.reply_at(&endpoint.name, path));
    let read = HttpRead::new(&endpoint.name, path);
    own.or_else(|| reads.http_get(&read).ok().map(|it| it.unpack()))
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
