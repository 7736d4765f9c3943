//! The reads of one call: checked against the grant, answered from a view, and remembered.

use std::{
    collections::{BTreeMap, HashSet},
    sync::Arc,
};

use super::{
    Grant, GroupKind, Object, ObjectKey, ObjectRef, OwnNamespaces, Problem, Query, Selector, View,
    reason,
};
use crate::api::ReadRule;

/// No name in Kubernetes is longer.
const LONGEST_NAME: usize = 1024;
const LONGEST_SELECTOR: usize = 16 << 10;
/// The memory that the selectors of one call may take. They are held for as long as the parent is.
const ALL_SELECTORS: usize = 1 << 20;

pub struct Reads {
    selector_bytes: usize,
    view: Arc<dyn View>,
    grant: Arc<Grant>,
    own_namespaces: OwnNamespaces,
    default_namespace: Arc<str>,
    /// What the answer depends on.
    pub queries: HashSet<Query>,
    /// What the plugin was given.
    pub seen: BTreeMap<ObjectKey, Object>,
}

impl Reads {
    /// Each distinct query stays subscribed, so their number has to be bounded.
    pub const MOST_QUERIES: usize = 4096;

    pub fn new(
        view: Arc<dyn View>,
        grant: Arc<Grant>,
        own_namespaces: OwnNamespaces,
        default_namespace: &str,
    ) -> Self {
        let (queries, seen) = Default::default();
        Self {
            selector_bytes: 0,
            view,
            grant,
            own_namespaces,
            default_namespace: default_namespace.into(),
            queries,
            seen,
        }
    }

    pub fn get(&mut self, target: &ObjectRef) -> Result<Option<Object>, Problem> {
        check_names([
            &*target.api_version,
            &target.kind,
            &target.name,
            target.namespace.as_deref().unwrap_or_default(),
        ])?;
        let kind = GroupKind::new(&target.api_version, &target.kind);
        let key = ObjectKey::new(
            kind.clone(),
            self.namespace(&kind, target.namespace.as_deref()),
            &target.name,
        );
        let grant = self.grant.clone();
        let mut rules = rules(&grant, &target.api_version, &target.kind)?;
        rules.retain(|rule| grant.may_read(rule, &key, &self.own_namespaces));
        if rules.is_empty() {
            return Err(not_granted(&grant, &key.to_string()));
        }
        Ok(self.ask(Query::Get(key), &rules, |_| Ok(()))?.pop())
    }

    /// `check_room` is given the size of the result before any content is fetched.

    pub fn select(
        &mut self,
        api_version: &str,
        kind: &str,
        namespace: Option<&str>,
        selector: &str,
        check_room: impl FnOnce(usize) -> Result<(), Problem>,
    ) -> Result<Vec<Object>, Problem> {
        check_names([api_version, kind, namespace.unwrap_or_default()])?;
        if selector.len() > LONGEST_SELECTOR {
            return Err(too_large("a label selector is longer than 16 KiB"));
        }
        let selector = Selector::parse(selector)
            .map_err(|fault| Problem::stalled(reason::PLUGIN_FAILED, fault))?;
        let grant = self.grant.clone();
        let rules = rules(&grant, api_version, kind)?;
        let kind = GroupKind::new(api_version, kind);
        let namespace = Some(self.namespace(&kind, namespace))
            .filter(|namespace| !matches!(*namespace, "" | "*"));
        if let Some(namespace) = namespace
            && !rules
                .iter()
                .any(|rule| grant.reaches(&rule.namespaces, namespace, &self.own_namespaces))
        {
            return Err(not_granted(
                &grant,
                &format!("{} in the namespace {namespace}", kind.kind),
            ));
        }
        self.ask(
            Query::Select {
                kind,
                namespace: namespace.map(Arc::from),
                selector,
            },
            &rules,
            check_room,
        )
    }

    fn namespace<'a>(&'a self, kind: &GroupKind, given: Option<&'a str>) -> &'a str {
        match self.view.is_namespaced(kind) {
            Some(false) => "",
            _ => given
                .filter(|given| !given.is_empty())
                .unwrap_or(&self.default_namespace),
        }
    }

    /// Counts a query that has not been made before against the limits.
    fn admit(&mut self, query: &Query) -> Result<(), Problem> {
        if self.queries.len() >= Self::MOST_QUERIES {
            let message = format!(
                "the plugin makes more than {} different reads; use select",
                Self::MOST_QUERIES
            );
            return Err(Problem::stalled(reason::PLUGIN_FAILED, message));
        }
        if let Query::Select { selector, .. } = query {
            self.selector_bytes += selector.size();
            if self.selector_bytes > ALL_SELECTORS {
                return Err(too_large(
                    "the label selectors of one call take more than 1 MiB",
                ));
            }
        }
        Ok(())
    }

    fn ask(
        &mut self,
        query: Query,
        rules: &[&ReadRule],
        check_room: impl FnOnce(usize) -> Result<(), Problem>,
    ) -> Result<Vec<Object>, Problem> {
        if !self.queries.contains(&query) {
            self.admit(&query)?;
        }
        let rules: Vec<_> = rules
            .iter()
            .map(|rule| (rule, Selector::from(&rule.selector)))
            .collect();
        let granted = |object: &Object| {
            let mut rules = rules.iter();
            rules.any(|(rule, selector)| {
                object.matches(selector)
                    && self.grant.may_read(rule, &object.key, &self.own_namespaces)
            })
        };
        let by_key = |objects: Vec<Object>| -> BTreeMap<_, _> {
            let shown = objects
                .into_iter()
                .filter(|object| query.matches(object) && granted(object));
            shown.map(|object| (object.key.clone(), object)).collect()
        };
        let found = by_key(self.view.read(&query));
        self.queries.insert(query.clone());
        check_room(found.values().map(|object| object.size()).sum())?;
        // They are filtered again, since one whose content is fetched may have changed its labels.
        let found = by_key(self.view.with_content(found.into_values().collect())?);
        self.seen.extend(found.clone());
        Ok(found.into_values().collect())
    }
}

fn check_names<const N: usize>(names: [&str; N]) -> Result<(), Problem> {
    if names.iter().any(|name| name.len() > LONGEST_NAME) {
        return Err(too_large(
            "an apiVersion, kind, namespace or name is longer than 1 KiB",
        ));
    }
    Ok(())
}

fn too_large(what: &str) -> Problem {
    Problem::stalled(
        reason::PLUGIN_FAILED,
        format!("the read is refused: {what}"),
    )
}

fn rules<'a>(
    grant: &'a Grant,
    api_version: &str,
    kind: &str,
) -> Result<Vec<&'a ReadRule>, Problem> {
    let rules: Vec<_> = grant
        .reads
        .iter()
        .filter(|rule| rule.api_version == api_version && rule.kind == kind)
        .collect();
    if rules.is_empty() {
        Err(not_granted(grant, &format!("{kind} ({api_version})")))
    } else {
        Ok(rules)
    }
}

fn not_granted(grant: &Grant, what: &str) -> Problem {
    Problem::not_granted(format!(
        "reading {what} is outside spec.reads of {}",
        grant.controller
    ))
}
