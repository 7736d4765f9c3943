//! Gives a plugin's last answer again while nothing that its call read has changed.
//!
//! A call starts from a clean instance, so its answer depends only on the revision, the limits and what
//! the host has handed it. A reused answer goes through the policies, the grant check and the planner
//! as a new one does.

use std::sync::Arc;

use oarlock_core::{
    children::Family,
    guest::{Call, Usage},
    model::{
        Answer, Category, CompressedJson, LogLine, Part, Problem, ReadLog, Reads, Request,
        strong_hash,
    },
};
use serde::{
    Deserialize, Serialize,
    de::{DeserializeOwned, IgnoredAny},
};

use crate::{DecisionInput, presentation::present};

/// The most memory that one parent's answer may take between its reconciles.
const LARGEST_MEMO: usize = 32 << 10;

/// What a running host or a rehearsal adds to a [`DecisionInput`], so that work is not done twice.
#[derive(Clone)]
pub struct Reuse {
    /// The result of [`crate::hash_settings`]. Without it, no evidence is made that the parent is settled.
    pub settings: Option<u128>,
    /// From the parent's last decision.
    pub memo: Option<Memo>,
}

impl Reuse {
    /// Lets only the plugin's answer be reused. With no memo, the decision makes the first.
    pub fn of_answer(memo: Option<Memo>) -> Self {
        Self {
            settings: None,
            memo,
        }
    }
}

/// An answer, together with what its call read.
#[derive(Clone)]
pub struct Memo(Arc<MemoContent>);

struct MemoContent {
    /// See [`hash_inputs`].
    inputs: u128,
    /// A [`Recording`], as JSON.
    recording: CompressedJson,
}

#[derive(Serialize, Deserialize)]
struct Recording<A> {
    /// The parts of the parent and its children that the call read.
    parts: Vec<Part>,
    /// Its reads of other objects.
    log: ReadLog,
    answer: A,
}

/// An answer, whether it is new or reused.
pub(crate) struct Answered {
    pub result: Result<Answer, Problem>,
    pub reads: Reads,
    pub log: Vec<LogLine>,
    /// `None` if the plugin was not called.
    pub usage: Option<Usage>,
    pub memo: Option<Memo>,
}

/// Calls the plugin, unless the memo in `input` still holds. `new_reads` makes an empty [`Reads`]. The check of the
/// memo and the call each need their own, since a `Reads` records every read that is made through it.
pub(crate) fn answer(
    input: &DecisionInput,
    request: Request,
    finalizing: bool,
    new_reads: impl Fn() -> Reads,
) -> Answered {
    let last = input.reuse.as_ref().and_then(|reuse| reuse.memo.as_ref());
    if let Some(memo) = last {
        let mut reads = new_reads();
        let recalled = memo.recall(input, &request, finalizing, &mut reads).map(Ok);
        // The memo may yet hold when the missing replies are there, so the plugin is not called before that.
        let waiting = reads.http.as_ref().filter(|it| !it.awaited.is_empty());
        if let Some(result) = waiting
            .and_then(|it| it.check().err())
            .map(Err)
            .or(recalled)
        {
            return Answered {
                result,
                reads,
                log: Vec::new(),
                usage: None,
                memo: Some(memo.clone()),
            };
        }
    }

    let call = Call {
        config: input.revision.config.clone(),
        limits: input.limits,
        now: input.now,
        seed: input.seed,
        reads: new_reads(),
    };
    let request = Arc::new(request);
    let plugin = &input.revision.plugin;
    let called = plugin.answer(call, request.clone(), finalizing);

    // A failure is not kept, since a call that ran out of time or memory may succeed next time.
    let memo = match (&called.result, &called.reads.log, &input.reuse) {
        (Ok(answer), Some(log), Some(_)) => Memo::new(input, &request, finalizing, log, answer),
        _ => None,
    };
    Answered {
        result: called.result,
        reads: called.reads,
        log: called.log,
        usage: Some(called.usage),
        memo,
    }
}

impl DecisionInput {
    /// Whether a decision would get the answer of the memo in `self.reuse` again, without a call of the plugin.
    pub fn would_reuse_answer(&self) -> bool {
        let Some(memo) = self.reuse.as_ref().and_then(|it| it.memo.as_ref()) else {
            return false;
        };
        let mut family = Family::of(&self.parent, &self.grant, &*self.view);
        family.allow_grace(&*self.view, self.now);
        family.take_health(&self.memory.health);
        let Ok(presented) = present(self, false) else {
            return false;
        };
        let request = Request::new(presented.parent, family.members().cloned().collect());
        let recalled =
            memo.recall::<IgnoredAny>(self, &request, false, &mut self.new_reads(&family));
        recalled.is_some()
    }
}

impl Memo {
    /// Returns `None` if it would be too large.
    fn new(
        input: &DecisionInput,
        request: &Request,
        finalizing: bool,
        log: &ReadLog,
        answer: &Answer,
    ) -> Option<Self> {
        let recording = Recording {
            parts: request.parts_read(),
            log: log.clone(),
            answer,
        };
        let json = serde_json::to_string(&recording).ok()?;
        let stored = MemoContent {
            inputs: hash_inputs(input, request, finalizing, &recording.parts),
            recording: CompressedJson::new(&input.parent.key.kind, Category::Answer, &json),
        };
        if stored.recording.packed_length() > LARGEST_MEMO {
            return None;
        }
        Some(Self(Arc::new(stored)))
    }

    /// Returns the answer if the plugin would read the same again. Its reads of other objects are made
    /// again through `reads`, and so under today's grant.
    fn recall<A: DeserializeOwned>(
        &self,
        input: &DecisionInput,
        request: &Request,
        finalizing: bool,
        reads: &mut Reads,
    ) -> Option<A> {
        let recording: Recording<A> = serde_json::from_str(&self.0.recording.unpack()).ok()?;
        let holds = self.0.inputs == hash_inputs(input, request, finalizing, &recording.parts)
            && recording.log.holds_in(reads, input.limits.memory.get());
        holds.then_some(recording.answer)
    }
}

/// Hashes all that a call was given, except for its reads of other objects. The revision's id stands
/// for its module and its config.
fn hash_inputs(input: &DecisionInput, request: &Request, finalizing: bool, parts: &[Part]) -> u128 {
    strong_hash((
        &input.revision.id,
        input.limits,
        finalizing,
        request.hash_of(parts),
    ))
}
