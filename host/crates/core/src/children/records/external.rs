//! Checks an external of an answer, and decides whether its write is sent.
//!
//! The plugin compares, so the host knows only what it has sent and what the plugin asks for next. A write is
//! *unconfirmed* from just before it is sent until an answer has no write for that external.

use std::{
    collections::{HashMap, HashSet},
    time::Duration,
};

use jiff::Timestamp;
use serde_json::Value;

use super::{RecordStep, WantedRecord, Work};
use crate::{
    api::{Adoption, Endpoint, ExternalSpec, Method, UnconfirmedWrite},
    children::{ChildState, OwnershipPatch, PlanContext, Step, Write, check::Wanted},
    model::{
        AnsweredExternal, HttpRequest, ID_PLACEHOLDER, IdLookup, Object, ObjectKey, Outside,
        Problem, quick_hash, reason, record, text,
    },
    timers::timers,
};

const LONGEST_NAME: usize = 1024;
/// A record must stay small, since every host keeps it in memory.
const LARGEST_DELETE: usize = 16 << 10;
/// This many different writes in a row are taken for the stages of one change. Any more are slowed down.
const MOST_STAGES: u32 = 3;
/// A POST that is repeated may make a second of something, so it waits this many times as long as a PUT.
const CAUTION_WITH_POST: u32 = 30;
const LONGEST_PAUSE: Duration = Duration::from_secs(24 * 3600);

/// The requests that a play has taken for sent. No reply shows their effect, so the plugin will ask for them again.
#[derive(Clone, Debug, Default)]
pub struct PresumedWrites(HashSet<u64>);

impl PresumedWrites {
    /// The body is left out, since it may be random.
    fn hash(external: &ObjectKey, request: &HttpRequest) -> u64 {
        quick_hash((external, request.method, &request.path))
    }

    pub fn add(&mut self, external: &ObjectKey, request: &HttpRequest) {
        self.0.insert(Self::hash(external, request));
    }

    fn has(&self, external: &ObjectKey, request: &HttpRequest) -> bool {
        self.0.contains(&Self::hash(external, request))
    }
}

/// An external that is well-formed and within the grant.
#[derive(Clone, Debug)]
pub struct WantedExternal {
    /// What the answer says. It has no unconfirmed write and no reply.
    spec: ExternalSpec,
    /// What the parent's record says, if it has one.
    stored: Option<ExternalSpec>,
    write: Option<HttpRequest>,
    exists: bool,
    adoption: Adoption,
}

/// What to store and to send for one external.
#[derive(Clone, Debug)]
pub struct ExternalStep {
    /// What the record should say while no request is under way.
    pub spec: ExternalSpec,
    /// The write that the plugin asks for. It is sent if the step's [`Step::due`] is `Some`.
    pub write: Option<HttpRequest>,
    /// What the record should say of that write before it is sent.
    pub unconfirmed: UnconfirmedWrite,
}

impl ExternalStep {
    /// Whether the write repeats a creation that has had no reply, and has had no effect in all the time since.
    pub fn repeats_vain_creation(&self, now: Timestamp) -> bool {
        let last = self.spec.unconfirmed.as_ref();
        last.is_some_and(|it| {
            it.is_new && it.successes == 0 && it.digest == self.unconfirmed.digest
        }) && self.spec.reply.is_none()
            && !self.spec.may_be_underway_at(now)
    }
}

impl WantedExternal {
    pub fn check(
        answered: AnsweredExternal,
        context: PlanContext<'_>,
    ) -> Result<(ObjectKey, Self), Problem> {
        let endpoint = context.grant.endpoint(&answered.endpoint)?;
        if answered.name.is_empty() || answered.name.len() > LONGEST_NAME {
            return Err(Problem::invalid_output(format!(
                "an external at the endpoint {} has a name of {} bytes, and needs one of 1 to {LONGEST_NAME}",
                endpoint.name,
                answered.name.len()
            )));
        }
        let key = context.grant.key_of_external(endpoint, &answered.name);
        check_requests(&key, &answered, endpoint, &context.parent.key)?;
        let stored = context.family.get(&key);
        let stored = stored
            .map(|(it, _)| ExternalSpec::open(it, context.outside))
            .transpose()?;
        if let Some(stored) = stored.as_ref().filter(|_| answered.is_another_thing) {
            let [old, new] = [&stored.delete, &answered.delete].map(text::some_of);
            return Err(Problem::invalid_output(format!(
                "{key} has been what {old} deletes, and would now be what {new} deletes; another thing needs another name"
            )));
        }
        let wanted = Self {
            stored,
            exists: answered.is_found || answered.write.as_ref().is_none_or(is_delete),
            adoption: endpoint.adoption,
            write: answered.write,
            spec: ExternalSpec {
                endpoint: answered.endpoint,
                name: answered.name,
                url: endpoint.identity(),
                delete: answered.delete,
                lookup: answered.lookup,
                ..ExternalSpec::default()
            },
        };
        Ok((key, wanted))
    }

    pub(super) fn plan(mut self, step: &mut Step, context: PlanContext<'_>) -> RecordStep {
        let mut obstacle = None;
        let mut look_again_in = None;
        let presumed = &context.memory.presumed_writes;
        self.write.take_if(|it| presumed.has(&step.key, it));
        let mut next = self.next_unconfirmed(context);
        match (&self.stored, &self.write) {
            (None, _) if self.exists && self.adoption == Adoption::Never => {
                obstacle = Some(step.take_name(self.describe_taken(&step.key, context)));
            }
            // The plugin is asked again once it is the parent's.
            (None, _) if self.exists => step.ownership_patch = Some(OwnershipPatch::Adopt),
            (None, _) => step.write = Some(Write::Create),
            (Some(stored), None) => {
                self.spec.reply = stored.reply.clone();
                step.state = ChildState::Ready;
            }
            (Some(stored), Some(write)) => {
                self.spec.reply = stored.reply.clone();
                self.spec.unconfirmed = stored.unconfirmed.clone();
                // While the external is missing, a plugin may know no delete for it. The write may yet bring it back.
                if self.spec.delete.is_none() && self.spec.lookup.is_none() {
                    self.spec.delete = stored.delete.clone();
                    self.spec.lookup = stored.lookup.clone();
                }
                next.is_new |= is_delete(write);
                match pause_before(write, stored, &next, &step.key, context.now) {
                    Some((problem, delay)) => {
                        (obstacle, look_again_in) = (Some(problem), Some(delay))
                    }
                    None => choose_write(step, write, stored, context),
                }
            }
        }
        if self.stored.as_ref().is_some_and(|it| *it != self.spec) {
            step.store_record();
        }
        RecordStep {
            work: Work::External(Box::new(ExternalStep {
                spec: self.spec,
                write: self.write,
                unconfirmed: next,
            })),
            obstacle,
            look_again_in,
        }
    }

    fn next_unconfirmed(&self, context: PlanContext<'_>) -> UnconfirmedWrite {
        let generation = context.parent.generation.unwrap_or_default();
        let last = self.stored.as_ref().and_then(|it| it.unconfirmed.as_ref());
        let of_generation = last.filter(|it| it.generation == generation);
        UnconfirmedWrite {
            digest: (self.write.as_ref().map(HttpRequest::digest)).unwrap_or_default(),
            time: format!("{:.3}", context.now),
            generation,
            successes: of_generation.map_or(0, |it| it.successes),
            is_new: self.stored.is_none() || last.is_some_and(|it| it.is_new),
        }
    }

    fn describe_taken(&self, key: &ObjectKey, context: PlanContext<'_>) -> String {
        let kind = &context.parent.key.kind.kind;
        let mut records = context
            .family
            .members()
            .filter(|it| it.key.kind.is_external());
        let elsewhere = records.find(|it| it.key.title() == key.title());
        match elsewhere.and_then(|it| record::spec_of::<ExternalSpec>(it).ok()) {
            Some(ExternalSpec { url, .. }) => format!(
                "{key} exists, and this {kind} has made it at {url}; if that is the same system, set the endpoint's sameAs to that URL"
            ),
            None => format!(
                "{key} exists and is not this {kind}'s; rename the {kind}, or set adoption: Uncontrolled on the endpoint"
            ),
        }
    }
}

/// For how long a server is taken to be at work on a request whose reply is lost.
fn longest_underway() -> Duration {
    timers().reply * 2
}

impl ExternalSpec {
    /// The spec of a record, with the whole of its delete.
    pub fn open(record: &Object, outside: &dyn Outside) -> Result<Self, Problem> {
        let mut spec: Self = record::spec_of(record)?;
        if let Some(whole) = spec.whole_delete.take() {
            // The parser's error could quote a secret.
            spec.delete = serde_json::from_str(&whole.open(outside)?).map_err(|_| {
                let message = format!(
                    "the delete in the record {} cannot be read",
                    record.key.name
                );
                Problem::stalled(reason::READ_FAILED, message)
            })?;
        }
        Ok(spec)
    }

    /// Whether the last write has had no reply, and may still take effect.
    pub fn may_be_underway_at(&self, now: Timestamp) -> bool {
        let sent = self
            .unconfirmed
            .as_ref()
            .and_then(|it| it.time.parse().ok());
        self.reply.is_none()
            && sent.is_some_and(|it| now.duration_since(it).unsigned_abs() < longest_underway())
    }
}

fn is_delete(request: &HttpRequest) -> bool {
    request.method == Method::Delete
}

/// A DELETE is a recreation, with one exception. If the reply to the external's creation is lost, the plugin may need to
/// start over to get that reply, and nothing can depend on the external yet.
fn choose_write(
    step: &mut Step,
    write: &HttpRequest,
    stored: &ExternalSpec,
    context: PlanContext<'_>,
) {
    let is_new = stored.unconfirmed.as_ref().is_some_and(|it| it.is_new);
    let starts_over = is_new && stored.reply.is_none();
    if !is_delete(write) || starts_over {
        step.write = Some(Write::Update);
    } else if (step.existing.as_ref()).is_some_and(|it| context.awaits_confirmation(it)) {
        step.state = ChildState::Held;
    } else {
        step.write = Some(Write::Recreate);
    }
}

/// If the write must wait because of the last one, returns why, and when to read the endpoint again.
fn pause_before(
    write: &HttpRequest,
    stored: &ExternalSpec,
    next: &UnconfirmedWrite,
    key: &ObjectKey,
    now: Timestamp,
) -> Option<(Problem, Duration)> {
    let last = stored.unconfirmed.as_ref()?;
    let patience = timers().patience;
    let elapsed = now.duration_since(last.time.parse().ok()?).unsigned_abs();
    let has_succeeded = stored.reply.is_some();
    let is_repeated = last.digest == next.digest || next.successes >= MOST_STAGES;
    let pause = match (has_succeeded, write.method.is_idempotent()) {
        (false, false) => longest_underway(),
        (true, is_idempotent) if is_repeated => {
            let caution = if is_idempotent { 1 } else { CAUTION_WITH_POST };
            let doublings = 1 << next.successes.saturating_sub(1).min(16);
            (patience / 3 * caution * doublings).min(LONGEST_PAUSE)
        }
        _ => return None,
    };
    let left = pause.checked_sub(elapsed).filter(|it| !it.is_zero())?;
    let problem = if !has_succeeded {
        let message = format!("{write} has had no reply, and is sent again if it has no effect");
        Problem::waiting(reason::PROGRESSING, message)
    } else if next.successes <= 1 && elapsed < patience / 3 {
        let message = format!("{write} has succeeded, and the endpoint does not show that yet");
        Problem::waiting(reason::PROGRESSING, message)
    } else {
        let message = format!(
            "slowed down, since the plugin asks for {write} of {key} again, though it has succeeded; either the server \
             stores something else than it is sent, or someone keeps changing it"
        );
        Problem::stalled(reason::CONTENDED, message)
    };
    Some((problem, elapsed.max(patience / 60).min(left)))
}

fn check_requests(
    key: &ObjectKey,
    answered: &AnsweredExternal,
    endpoint: &Endpoint,
    parent: &ObjectKey,
) -> Result<(), Problem> {
    let invalid = |fault: &str| Err(Problem::invalid_output(format!("{key} {fault}")));
    let mut delete = answered.delete.clone();
    match (&mut delete, &answered.lookup) {
        (Some(delete), Some(lookup)) if delete.path.contains(ID_PLACEHOLDER) => {
            if let Some(fault) = fault_of(lookup) {
                return invalid(fault);
            }
            endpoint.permit(&HttpRequest::new(Method::Get, &lookup.path), parent)?;
            // The real id is checked when it is known.
            delete.path = delete.path.replace(ID_PLACEHOLDER, "0");
        }
        (_, Some(_)) => {
            return invalid("has look-up-id, and so needs a delete with {id} in its path");
        }
        (_, None) => {}
    }
    let size = |it: &HttpRequest| serde_json::to_vec(it).map_or(0, |json| json.len());
    if delete.as_ref().is_some_and(|it| size(it) > LARGEST_DELETE) {
        return invalid("has a delete of more than 16 KiB");
    }
    for request in answered.write.iter().chain(&delete) {
        if request.method == Method::Get {
            return invalid("has a GET as its write or its delete");
        }
        endpoint.permit(request, parent)?;
    }
    Ok(())
}

fn fault_of(lookup: &IdLookup) -> Option<&'static str> {
    let is_pointer = |it: &str| (it.is_empty() || it.starts_with('/')) && it.len() <= LONGEST_NAME;
    let fields: Value = serde_json::from_str(&lookup.fields).unwrap_or_default();
    let is_scalar = |it: &Value| it.is_string() || it.is_number() || it.is_boolean();
    let is_telling = fields
        .as_object()
        .is_some_and(|it| !it.is_empty() && it.values().all(is_scalar));
    if !is_pointer(&lookup.items) || !is_pointer(&lookup.id) {
        Some("has a look-up-id whose items or id is not a JSON Pointer")
    } else if !is_telling || lookup.fields.len() > LARGEST_DELETE {
        Some(
            "has a look-up-id whose fields are not a JSON object of 1 or more strings, numbers or booleans, in at most 16 KiB",
        )
    } else {
        None
    }
}

/// Fails if a new external has the delete of another of the parent's. They are then one thing under two names, and
/// pruning the one would delete the other.
pub fn refuse_shared_deletes(
    children: &[Wanted],
    deleted: &HashSet<&ObjectKey>,
    context: PlanContext<'_>,
) -> Result<(), Problem> {
    let externals = children.iter().filter_map(|it| match &it.record {
        Some(WantedRecord::External(external)) => Some((&it.key, external)),
        _ => None,
    });
    let (new, known): (Vec<_>, Vec<_>) = externals.partition(|(_, it)| it.stored.is_none());
    if new.is_empty() {
        return Ok(());
    }
    let mut specs: HashMap<_, _> =
        (known.iter().map(|(key, it)| (*key, it.spec.clone()))).collect();
    for record in context.family.removable() {
        if record.key.kind.is_external()
            && !deleted.contains(&record.key)
            && !specs.contains_key(&record.key)
        {
            specs.insert(&record.key, ExternalSpec::open(record, context.outside)?);
        }
    }
    let identify = |spec: &ExternalSpec| {
        let delete = spec.delete.as_ref().filter(|it| is_delete(it))?;
        serde_json::to_string(&(&spec.url, delete, &spec.lookup)).ok()
    };
    let mut owners: HashMap<_, _> = (specs.iter())
        .filter_map(|(key, spec)| Some((identify(spec)?, *key)))
        .collect();
    for (key, external) in new {
        if let Some(other) = identify(&external.spec).and_then(|it| owners.insert(it, key)) {
            let delete = text::some_of(&external.spec.delete);
            return Err(Problem::invalid_output(format!(
                "{key} and {other} are both deleted by {delete}; an external must keep its one name"
            )));
        }
    }
    Ok(())
}
