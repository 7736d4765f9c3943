//! A loaded policy. Its plugin gives a verdict, and its `mode` and `failurePolicy` decide what
//! follows from that.

use std::{collections::HashMap, sync::Arc};

use oarlock_core::{
    api::{FailurePolicy, Mode, PolicySpec},
    children,
    guest::{Call, Subject, Usage},
    model::{
        Denial, Grant, LogLine, Mask, ObjectKey, OwnNamespaces, Problem, Query, Reads, Verdict,
        View, text,
    },
};
use serde_json::Value;

use crate::{NotLoaded, Review, Revision, audit::WRITES};

/// Every policy, sorted by name.
#[derive(Clone)]
pub struct Policies {
    pub all: Arc<[Arc<Policy>]>,
    /// Reads Namespaces, for the selectors.
    pub namespaces: Arc<dyn View>,
}

impl Default for Policies {
    fn default() -> Self {
        Self {
            all: Arc::default(),
            namespaces: Arc::new(oarlock_core::model::Snapshot::default()),
        }
    }
}

/// Records metrics. It is called after each verdict with [`Judgement::word`] and the call's usage.
pub type Observer = Arc<dyn Fn(&str, Option<Usage>) + Send + Sync>;

/// A WasmPolicy with its plugin and the objects that it may read: all that is needed to judge a [`Review`].
#[derive(Clone)]
pub struct Policy {
    pub name: String,
    pub spec: PolicySpec,
    /// The loaded plugin, or the reason why it could not be loaded.
    pub revision: Result<Revision, NotLoaded>,
    grant: Arc<Grant>,
    view: Arc<dyn View>,
    observer: Option<Observer>,
    /// If set, a denial under an advisory rule stays a denial, as it does in an audit. Otherwise it becomes a
    /// warning.
    enforces_advice: bool,
}

/// The outcome of one policy on one object. Each denial and warning starts with the policy's name,
/// and then the field if the plugin named one.
#[derive(Default)]
pub struct Judgement {
    pub denials: Vec<String>,
    pub warnings: Vec<String>,
    /// The field that each denial is about, for those that name one.
    pub fields: HashMap<String, String>,
    pub replacement: Option<Value>,
    /// Whether the plugin failed to give a verdict.
    pub failed: bool,
    /// Set if the object is denied only because the host could not make a read of the policy's.
    pub read_failure: Option<Problem>,
    pub log: Vec<LogLine>,
    /// Whether the plugin gave a verdict, and read nothing but the review and its config.
    pub is_repeatable: bool,
}

impl Policy {
    pub fn grant(name: &str, spec: &PolicySpec, host_namespace: &str) -> Grant {
        Grant {
            controller: name.into(),
            is_of_policy: true,
            host_namespace: host_namespace.into(),
            reads: spec.reads.clone(),
            ..Grant::default()
        }
    }

    pub fn new(
        grant: Grant,
        spec: PolicySpec,
        revision: Result<Revision, NotLoaded>,
        view: Arc<dyn View>,
    ) -> Self {
        Self {
            name: grant.controller.clone(),
            spec,
            revision,
            grant: Arc::new(grant),
            view,
            observer: None,
            enforces_advice: false,
        }
    }

    pub fn observed_by(self, observer: Observer) -> Self {
        Self {
            observer: Some(observer),
            ..self
        }
    }

    /// A copy whose verdicts count in no metric.
    pub fn unobserved(&self) -> Self {
        Self {
            observer: None,
            ..self.clone()
        }
    }

    /// An unobserved copy that denies whatever this one would deny if it were enforced.
    pub fn as_if_enforced(&self) -> Self {
        let mut copy = self.unobserved();
        copy.enforces_advice = true;
        copy.spec.mode = Mode::Enforce;
        copy.spec.failure_policy = FailurePolicy::Fail;
        copy
    }

    pub fn host_namespace(&self) -> &str {
        &self.grant.host_namespace
    }

    /// Whether the policy may read all Namespaces, but its view does not hold this one yet.
    pub fn lacks_namespace(&self, name: &str) -> bool {
        let reads_all = self.spec.reads.iter().any(|rule| {
            rule.group_kind().is_namespace() && rule.names.is_empty() && rule.selector.is_empty()
        });
        let query = Query::Get(ObjectKey::of_namespace(name));
        reads_all && !name.is_empty() && self.view.read(&query).is_empty()
    }

    /// Judges an object that matches the policy. The plugin is called once for the advisory rules that the
    /// object matches, and once for the others. Blocks while the plugin runs.
    pub fn judge(&self, review: &Review, now: jiff::Timestamp, seed: Option<u64>) -> Judgement {
        let operations = match review.operation() {
            write if WRITES.contains(&write) => WRITES.to_vec(),
            other => vec![other],
        };
        let [is_enforced, is_advised] = [false, true].map(|advisory| {
            let mut rules = self.spec.matches.rules_with(advisory);
            rules.any(|rule| review.fits_rule(rule, &operations))
        });
        let is_only_advised = is_advised && !is_enforced;
        let mut judgement = self.judge_for(is_only_advised, review, now, seed);
        if is_advised && is_enforced {
            judgement.add(self.judge_for(true, review, now, seed));
        }
        judgement
    }

    /// Calls the plugin for the advisory rules, or for the others, and applies `mode` and `failurePolicy` to its
    /// verdict. Blocks while the plugin runs.
    pub fn judge_for(
        &self,
        advisory: bool,
        review: &Review,
        now: jiff::Timestamp,
        seed: Option<u64>,
    ) -> Judgement {
        let only_warns = self.spec.mode == Mode::Warn || (advisory && !self.enforces_advice);
        let fails_closed = self.spec.fails_closed() && !only_warns;
        let mut judgement = Judgement::default();
        let mut mask = Mask::default();
        let subject = review.subject(self.spec.matches.has_advisory_rules().then_some(advisory));
        let Called {
            verdict,
            usage,
            failed_reads,
        } = self.call(review, subject, now, seed, &mut mask, &mut judgement);
        // Masks the values of Secrets, clips the text, and puts the policy's name in front.
        let to_message = |mut words: String| {
            mask.text(&mut words);
            format!("{}: {}", self.name, text::clipped(&words, 1024))
        };
        // A plugin that handles failed reads quotes the failure in the denial that follows from it.
        let quotes_failure =
            |words: &str| failed_reads.iter().any(|it| words.contains(&it.message));
        // Whether any denial or error has a cause other than a read that the host could not make.
        let mut has_own_denial = false;

        match verdict.and_then(|verdict| Ok((self.replacement(&verdict, review)?, verdict))) {
            Ok((replacement, verdict)) => {
                judgement.warnings = verdict.warnings.into_iter().map(to_message).collect();
                for Denial { message, field } in verdict.denials {
                    let is_failure = quotes_failure(&message);
                    judgement.failed |= is_failure;
                    has_own_denial |= !is_failure;
                    if is_failure && !fails_closed {
                        judgement.warnings.push(to_message(message));
                        continue;
                    }
                    let Some(field) = field else {
                        judgement.denials.push(to_message(message));
                        continue;
                    };
                    let denial = to_message(format!("{field}: {message}"));
                    judgement.fields.insert(denial.clone(), field);
                    judgement.denials.push(denial);
                }
                judgement.replacement = replacement;
            }
            Err(cause) => {
                judgement.failed = true;
                has_own_denial = !quotes_failure(&cause);
                let lines = if fails_closed {
                    &mut judgement.denials
                } else {
                    &mut judgement.warnings
                };
                lines.push(to_message(cause));
            }
        }
        if fails_closed && judgement.failed && !has_own_denial {
            judgement.read_failure = failed_reads.first().cloned();
        }
        if only_warns {
            judgement.warnings.append(&mut judgement.denials);
            if judgement.replacement.take().is_some() {
                judgement
                    .warnings
                    .push(to_message("it would change this object".into()));
            }
        }
        for entry in &mut judgement.log {
            entry.text = to_message(std::mem::take(&mut entry.text));
        }
        if let Some(observer) = &self.observer {
            observer(judgement.word(), usage);
        }
        judgement
    }

    /// Calls the plugin. Adds the Secrets that it could see to `mask`, and fills in the `log` and
    /// `is_repeatable` of `judgement`.
    fn call(
        &self,
        review: &Review,
        subject: Subject,
        now: jiff::Timestamp,
        seed: Option<u64>,
        mask: &mut Mask,
        judgement: &mut Judgement,
    ) -> Called {
        let revision = match &self.revision {
            Ok(revision) => revision,
            Err(cause) => {
                return Called {
                    verdict: Err(format!("the policy is not loaded: {cause}")),
                    usage: None,
                    failed_reads: Vec::new(),
                };
            }
        };
        let own_namespaces = OwnNamespaces::of(&ObjectKey::of_namespace(review.namespace()));
        let reads = Reads::new(
            self.view.clone(),
            self.grant.clone(),
            own_namespaces,
            review.namespace(),
        );
        let call = Call {
            config: revision.config.clone(),
            limits: self.spec.limits,
            now,
            seed,
            reads,
        };
        let ran = revision.plugin.judge(call, subject);
        mask.learn_with_leaves(&review.object);
        mask.learn_with_leaves(&review.old_object);
        for seen in ran.reads.seen.values() {
            if seen.key.kind.is_secret() {
                mask.learn_with_leaves(&seen.value());
            }
        }
        judgement.log = ran.log;
        judgement.is_repeatable =
            ran.result.is_ok() && ran.reads.log.is_some_and(|log| log.reads().is_empty());
        Called {
            verdict: ran.result.map_err(|problem| problem.to_string()),
            usage: Some(ran.usage),
            failed_reads: ran.reads.failures,
        }
    }

    /// Checks the verdict's replacement. Returns `None` if there is none, or if it changes nothing.
    fn replacement(&self, verdict: &Verdict, review: &Review) -> Result<Option<Value>, String> {
        let Some(json) = &verdict.replacement else {
            return Ok(None);
        };
        if !self.spec.mutating {
            return Err(
                "NotGranted: the policy replaces the object, which needs spec.mutating".into(),
            );
        }
        let parsed = children::parse_object(json)
            .map_err(|fault| format!("InvalidOutput: its replacement {fault}"))?;
        let same = |pointer: &&str| parsed.pointer(pointer) == review.object.pointer(pointer);
        let identity = [
            "/apiVersion",
            "/kind",
            "/metadata/name",
            "/metadata/namespace",
        ];
        if !identity.iter().all(same) {
            return Err(
                "InvalidOutput: its replacement has another apiVersion, kind, namespace or name"
                    .into(),
            );
        }
        // Parse the text again, since `parse_object` drops nulls, and those of an API request
        // must stay.
        Ok(serde_json::from_str(json)
            .ok()
            .filter(|object| *object != review.object))
    }
}

struct Called {
    verdict: Result<Verdict, String>,
    usage: Option<Usage>,
    failed_reads: Vec<Problem>,
}

impl Judgement {
    /// Merges in the judgement for the advisory rules. A failure of that call marks the whole judgement as failed
    /// only if it has led to a denial. The advisory call's replacement is ignored.
    fn add(&mut self, advice: Self) {
        self.failed |= advice.failed && !advice.denials.is_empty();
        self.is_repeatable &= advice.is_repeatable;
        self.denials.extend(advice.denials);
        self.warnings.extend(advice.warnings);
        self.fields.extend(advice.fields);
        self.log.extend(advice.log);
    }
    /// The outcome in one word, as metrics and the commands show it.
    pub fn word(&self) -> &'static str {
        match self {
            Self { failed: true, .. } => "failed",
            _ if !self.denials.is_empty() => "denied",
            Self {
                replacement: Some(_),
                ..
            } => "mutated",
            _ if !self.warnings.is_empty() => "warned",
            _ => "allowed",
        }
    }
}
