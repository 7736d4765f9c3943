//! Validates a whole answer, and checks it against the grant, before the first write.

use std::collections::{BTreeMap, HashMap};

use serde_json::Value;

use super::{
    PlanContext, manifest, order, records,
    records::{WantedExternal, WantedPatch, WantedRecord},
    status,
};
use crate::model::{
    Answer, AnsweredChild, Body, ChildOptions, Extension, GroupKind, Object, ObjectKey, ObjectRef,
    OwnNamespaces, Problem, marks, text,
};

/// The most bytes in the epoch of a `renew-on` child.
const LONGEST_EPOCH: usize = 256;

/// An answer that is well-formed and within the grant.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Checked {
    pub children: Vec<Wanted>,
    pub deletes: Vec<Object>,
    pub incomplete: Option<String>,
    pub plugin_status: status::PluginStatus,
    pub labels: BTreeMap<String, String>,
    pub annotations: BTreeMap<String, String>,
    pub delete_parent: bool,
    pub done: bool,
    pub mutation_failed: bool,
}

/// One child of a checked answer.
#[derive(Clone, Debug)]
pub struct Wanted {
    pub key: ObjectKey,
    /// The manifest after the mutating policies, or `None` for a kept child.
    pub manifest: Option<Value>,
    /// The plugin's own manifest, if a policy has changed it.
    pub unmutated: Option<Value>,
    /// Set for an external or a patch, whose `key` is that of its record.
    pub record: Option<WantedRecord>,
    pub options: ChildOptions,
    /// The length of the longest chain of children that come before this one.
    pub order: u32,
    /// For a child of a recursive kind: how many such descendants it may have. See `share_budget`.
    pub budget: Option<u32>,
    /// Whether deleting this child would destroy a retained child, as deleting a Namespace destroys its Secrets.
    pub contains_retained: bool,
}

/// Checks an answer. A single fault rejects all of it.
pub fn check(answer: Answer, context: PlanContext<'_>) -> Result<Checked, Problem> {
    let plugin_status = status::PluginStatus::check(answer.status.as_deref(), answer.conditions)?;

    let children = answer
        .children
        .into_iter()
        .enumerate()
        .map(|(index, child)| parse(index, child, context));
    let mut children = children.collect::<Result<Vec<_>, _>>()?;
    let mut indexes = HashMap::new();
    for (index, child) in children.iter().enumerate() {
        if indexes.insert(child.key.clone(), index).is_some() {
            return Err(Problem::invalid_output(format!(
                "{} is in the answer twice",
                child.key
            )));
        }
    }
    put_in_order(&mut children, &indexes)?;
    share_budget(&mut children, context)?;

    let own_namespaces = own_namespaces(&children, context);
    let mut lacking = Vec::new();
    for child in &children {
        if !is_granted(child, &own_namespaces, context) {
            let api_version = child
                .manifest
                .as_ref()
                .and_then(|it| it["apiVersion"].as_str());
            let kept = || {
                context
                    .family
                    .get(&child.key)
                    .map(|(it, _)| &*it.api_version)
            };
            lacking.push((
                api_version.or_else(kept).unwrap_or_default(),
                child.key.clone(),
            ));
        }
    }

    let mut deleted = Vec::new();
    for target in &answer.deletes {
        deleted.push((&*target.api_version, resolve(target, context)?));
    }
    for (endpoint, name) in &answer.external_deletes {
        let endpoint = context.grant.endpoint(endpoint)?;
        deleted.push(("", context.grant.key_of_external(endpoint, name)));
    }
    let mut deletes = BTreeMap::new();
    for (api_version, key) in deleted {
        if indexes.contains_key(&key) {
            return Err(Problem::invalid_output(format!(
                "{key} is both wanted and deleted"
            )));
        }
        if !context
            .grant
            .may_prune(&key, &context.family.own_namespaces)
            && !context.grant.may_prune(&key, &own_namespaces)
        {
            lacking.push((api_version, key));
        } else if let Some((object, _)) = context.family.get(&key) {
            deletes.insert(key, object.clone());
        }
    }
    if let Some((_, first)) = lacking.first() {
        let home = context.parent.key.default_namespace();
        let extension = Extension::for_children(context.grant, home, &own_namespaces, &lacking);
        let mut problem = not_granted(first, context);
        problem.message += &extension.advice(context.grant);
        return Err(problem);
    }

    records::refuse_shared_deletes(&children, &deletes.keys().collect(), context)?;
    for child in &children {
        if let Some(WantedRecord::Patch(patch)) = &child.record
            && indexes.contains_key(&patch.target_key)
        {
            let target = &patch.target_key;
            return Err(Problem::invalid_output(format!(
                "{target} is both a child and patched; put the fields into its manifest"
            )));
        }
    }

    let grant = context.grant;
    check_keys(&answer.labels, "label", "allowLabels", |key| {
        grant.may_label(key)
    })?;
    check_keys(
        &answer.annotations,
        "annotation",
        "allowAnnotations",
        |key| grant.may_annotate(key),
    )?;
    if answer.delete_parent && !grant.parent.allow_delete {
        return Err(Problem::not_granted(
            "the plugin deletes its parent, which needs spec.parent.allowDelete",
        ));
    }

    let parent = context.parent;
    let changes_parent = answer.delete_parent
        || answer
            .labels
            .iter()
            .any(|(key, value)| parent.label(key) != Some(value))
        || answer
            .annotations
            .iter()
            .any(|(key, value)| parent.annotation(key).as_ref() != Some(value));
    if changes_parent && let Some(namespace) = grant.protected_namespace_of(&parent.key) {
        return Err(Problem::not_granted(format!(
            "the plugin labels, annotates or deletes {}, and in {namespace} that needs spec.parent.watchNamespaces to name it",
            parent.key
        )));
    }

    Ok(Checked {
        children,
        deletes: deletes.into_values().collect(),
        incomplete: answer.incomplete,
        plugin_status,
        labels: answer.labels,
        annotations: answer.annotations,
        delete_parent: answer.delete_parent,
        done: answer.done,
        mutation_failed: answer.mutation_failed,
    })
}

fn parse(index: usize, child: AnsweredChild, context: PlanContext<'_>) -> Result<Wanted, Problem> {
    let mut unmutated = None;
    let mut record = None;
    let (key, manifest) = match child.body {
        Body::Keep(target) => {
            let key = resolve(&target, context)?;
            if context.family.get(&key).is_none() {
                return Err(Problem::invalid_output(format!(
                    "{key} cannot be kept: it is not an observed child"
                )));
            }
            (key, None)
        }
        Body::Manifest(json) => {
            let (key, mut manifest) = parse_manifest(index, &json, context)?;
            if let Some(mutated) = &child.mutated {
                let (_, mutated) = parse_manifest(index, mutated, context)?;
                unmutated = Some(std::mem::replace(&mut manifest, mutated));
            }
            if let Some(fault) = manifest::forbidden(&manifest, &key.kind) {
                return Err(Problem::not_granted(format!("{key} {fault}")));
            }
            (key, Some(manifest))
        }
        Body::External(answered) => {
            let (key, external) = WantedExternal::check(answered, context)?;
            record = Some(WantedRecord::External(external.into()));
            (key, None)
        }
        Body::Patch(target, fields) => {
            let (key, patch) = WantedPatch::check(&target, &fields, context)?;
            record = Some(WantedRecord::Patch(patch));
            (key, None)
        }
    };
    if key == context.parent.key {
        return Err(Problem::invalid_output(format!(
            "{key} cannot be its own child"
        )));
    }
    check_epoch(&key, &child.options)?;
    if record.is_some() {
        records::check_options(&key, &child.options)?;
    } else if key.kind.is_record() {
        return Err(Problem::not_granted(format!(
            "{key} is the host's own record"
        )));
    }
    Ok(Wanted {
        key,
        manifest,
        unmutated,
        record,
        options: child.options,
        order: 0,
        budget: None,
        contains_retained: false,
    })
}

fn check_epoch(key: &ObjectKey, options: &ChildOptions) -> Result<(), Problem> {
    let fault = match &options.epoch {
        Some(epoch) if epoch.len() > LONGEST_EPOCH => format!(
            "has an epoch of {} bytes, and renew-on takes at most {LONGEST_EPOCH}",
            epoch.len()
        ),
        Some(_) if options.once => {
            "has both once and renew-on; to run it once for each epoch, put the epoch in its manifest"
                .into()
        }
        _ => return Ok(()),
    };
    Err(Problem::invalid_output(format!("{key} {fault}")))
}

fn parse_manifest(
    index: usize,
    json: &str,
    context: PlanContext<'_>,
) -> Result<(ObjectKey, Value), Problem> {
    let invalid_at_index =
        |fault| Problem::invalid_output(format!("child {} of the answer {fault}", index + 1));
    let mut manifest = manifest::parse_manifest(json).map_err(invalid_at_index)?;
    let key = resolve(
        &manifest::reference(&manifest).map_err(invalid_at_index)?,
        context,
    )?;
    manifest::clean(&mut manifest, &key)
        .map_err(|fault| Problem::invalid_output(format!("{key} {fault}")))?;
    Ok((key, manifest))
}

/// The key that a manifest would have as a child, if it is well-formed.
pub fn key_of(manifest: &Value, context: PlanContext<'_>) -> Option<ObjectKey> {
    resolve(&manifest::reference(manifest).ok()?, context).ok()
}

/// Validates a reference and turns it into a key. The namespace defaults to the parent's, and is
/// dropped for a cluster-scoped kind.
pub(super) fn resolve(target: &ObjectRef, context: PlanContext<'_>) -> Result<ObjectKey, Problem> {
    let kind = GroupKind::new(&target.api_version, &target.kind);
    let invalid = |fault: &str| {
        Problem::invalid_output(format!(
            "{} {:?} {fault}",
            target.kind,
            text::clipped(&target.name, 256)
        ))
    };
    let is_segment = |part: &str| {
        !matches!(part, "" | "." | "..") && !part.contains(['/', '%']) && part.len() <= 253
    };
    if !is_segment(&target.name) {
        return Err(invalid("does not have a name that Kubernetes allows"));
    }
    if target.api_version.split('/').count() > 2 || !target.api_version.split('/').all(is_segment) {
        return Err(invalid("has a malformed apiVersion"));
    }

    let given = target
        .namespace
        .as_deref()
        .filter(|namespace| !namespace.is_empty());
    let namespace = given.unwrap_or(context.parent.key.default_namespace());
    // If the kind's CRD is not installed yet, its scope is a guess. No write depends on the guess.
    let is_namespaced = context.view.is_namespaced(&kind);
    if !is_namespaced.unwrap_or(!namespace.is_empty()) {
        return Ok(ObjectKey::new(kind, "", &target.name));
    }
    if namespace.is_empty() {
        return Err(invalid("needs a namespace, as its parent has none"));
    }
    if !namespace
        .bytes()
        .all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-'))
    {
        return Err(invalid("has a malformed namespace"));
    }
    Ok(ObjectKey::new(kind, namespace, &target.name))
}

/// Sets each child's `order`, and fails on a cycle. A child is implicitly ordered after its
/// Namespace if that is in the answer too.
fn put_in_order(
    children: &mut [Wanted],
    indexes: &HashMap<ObjectKey, usize>,
) -> Result<(), Problem> {
    for child in children
        .iter_mut()
        .filter(|child| !child.key.namespace.is_empty())
    {
        let namespace = ObjectKey::of_namespace(&child.key.namespace);
        if let Some(&index) = indexes.get(&namespace) {
            child.options.after.push(index);
        }
    }

    let before = |child: &Wanted| [&child.options.after[..], &child.options.update_after].concat();
    let predecessors: Vec<_> = children.iter().map(before).collect();
    let depths = order::depths(&predecessors).map_err(|index| {
        Problem::invalid_output(format!(
            "{} is ordered after itself, through a cycle",
            children[index].key
        ))
    })?;
    for (child, depth) in children.iter_mut().zip(depths) {
        child.order = depth;
    }
    Ok(())
}

/// Limits recursion. A child of a recursive kind is a parent itself, and its descendants can be of
/// this parent's kind. Each such child uses one unit of the parent's budget, and they split the
/// rest equally. A top-level parent's budget is `limits.children`, and any other parent has its share in the mark
/// `oarlock.dev/budget`. So a whole tree has at most `limits.children` such descendants.
fn share_budget(children: &mut [Wanted], context: PlanContext<'_>) -> Result<(), Problem> {
    let recursive: Vec<_> = children
        .iter_mut()
        .filter(|child| context.grant.recursive_kinds.contains(&child.key.kind))
        .collect();
    let budget = context
        .parent
        .marks
        .as_ref()
        .and_then(|marks| marks.budget)
        .unwrap_or(context.root_budget);
    let count = recursive.len() as u32;
    let Some(left) = budget.checked_sub(count) else {
        return Err(Problem::invalid_output(format!(
            "the answer has {count} children that are parents in turn, and this one's share of its \
             lineage's limits.children is {budget}"
        )));
    };
    for child in recursive {
        child.budget = Some(left / count);
    }
    Ok(())
}

/// The namespaces that "." in the grant stands for in this answer. A Namespace that the answer asks
/// for counts, because the children inside it are not written until it is the parent's.
fn own_namespaces(children: &[Wanted], context: PlanContext<'_>) -> OwnNamespaces {
    let mut own_namespaces = OwnNamespaces::of(&context.parent.key);
    let keys = children
        .iter()
        .map(|child| &child.key)
        .chain(context.family.children().map(|child| &child.key));
    for key in keys.filter(|key| key.kind.is_namespace()) {
        own_namespaces.add(&key.name);
    }
    own_namespaces
}

/// A child with a manifest must be one that the grant lets the host write. A kept child has no manifest, so the right
/// to prune it is enough.
fn is_granted(child: &Wanted, own_namespaces: &OwnNamespaces, context: PlanContext<'_>) -> bool {
    match child.manifest {
        Some(_) => context.grant.may_write(&child.key, own_namespaces),
        None => context.grant.may_prune(&child.key, own_namespaces),
    }
}

fn not_granted(key: &ObjectKey, context: PlanContext<'_>) -> Problem {
    let remedy = if !context
        .grant
        .children
        .iter()
        .any(|rule| rule.group_kind() == key.kind)
    {
        format!("the kind {} is not among them", key.kind)
    } else if context.grant.is_protected(key.default_namespace()) {
        format!(
            "the namespace {} is granted only by its literal name",
            key.default_namespace()
        )
    } else {
        "its kind is granted, but not that name or namespace".into()
    };
    let controller = &context.grant.controller;
    Problem::not_granted(format!(
        "{key} is outside spec.children of WasmController {controller}: {remedy}"
    ))
}

/// Checks the labels or annotations that the plugin sets on its parent. `what` and `field` name
/// them, and the field of the grant that allows them, in the error.
fn check_keys(
    entries: &BTreeMap<String, String>,
    what: &str,
    field: &str,
    allowed: impl Fn(&str) -> bool,
) -> Result<(), Problem> {
    let Some(key) = entries
        .keys()
        .find(|key| marks::is_reserved(key) || !allowed(key))
    else {
        return Ok(());
    };
    let remedy = if marks::is_reserved(key) {
        "is the host's".into()
    } else {
        format!("needs spec.parent.{field}")
    };
    Err(Problem::not_granted(format!(
        "the plugin sets the {what} {key} on its parent, which {remedy}"
    )))
}
