//! The reads of one call: checked against the grant, answered from a view, and remembered.

use std::{
    collections::{BTreeMap, HashSet},
    sync::Arc,
};

use super::{Grant, GroupKind, Home, Object, ObjectKey, ObjectRef, Problem, Query, Selector, View, reason};
use crate::api::ReadRule;

pub struct Reads {
    view: Arc<dyn View>,
    grant: Arc<Grant>,
    home: Home,
    default_namespace: Arc<str>,
    /// What the answer depends on.
    pub queries: HashSet<Query>,
    /// What the plugin was given.
    pub seen: BTreeMap<ObjectKey, Object>,
}

impl Reads {
    /// Each distinct query stays subscribed, so their number has to be bounded.
    pub const MOST_QUERIES: usize = 4096;

    pub fn new(view: Arc<dyn View>, grant: Arc<Grant>, home: Home, default_namespace: &str) -> Self {
        let (queries, seen) = Default::default();
        Self { view, grant, home, default_namespace: default_namespace.into(), queries, seen }
    }

    pub fn get(&mut self, target: &ObjectRef) -> Result<Option<Object>, Problem> {
        let kind = GroupKind::new(&target.api_version, &target.kind);
        let key =
            ObjectKey::new(kind.clone(), self.namespace(&kind, target.namespace.as_deref()), &target.name);
        let grant = self.grant.clone();
        let mut rules = rules(&grant, &target.api_version, &target.kind)?;
        rules.retain(|rule| grant.may_read(rule, &key, &self.home));
        if rules.is_empty() {
            return Err(not_granted(&grant, &key.to_string()));
        }
        Ok(self.ask(Query::Get(key), &rules)?.pop())
    }

    pub fn select(
        &mut self,
        api_version: &str,
        kind: &str,
        namespace: Option<&str>,
        selector: &str,
    ) -> Result<Vec<Object>, Problem> {
        let selector =
            Selector::parse(selector).map_err(|fault| Problem::stalled(reason::PLUGIN_FAILED, fault))?;
        let grant = self.grant.clone();
        let rules = rules(&grant, api_version, kind)?;
        let kind = GroupKind::new(api_version, kind);
        let namespace =
            Some(self.namespace(&kind, namespace)).filter(|namespace| !matches!(*namespace, "" | "*"));
        if let Some(namespace) = namespace
            && !rules.iter().any(|rule| grant.reaches(&rule.namespaces, namespace, &self.home))
        {
            return Err(not_granted(&grant, &format!("{} in the namespace {namespace}", kind.kind)));
        }
        self.ask(Query::Select { kind, namespace: namespace.map(Arc::from), selector }, &rules)
    }

    fn namespace<'a>(&'a self, kind: &GroupKind, given: Option<&'a str>) -> &'a str {
        match self.view.is_namespaced(kind) {
            Some(false) => "",
            _ => given.filter(|given| !given.is_empty()).unwrap_or(&self.default_namespace),
        }
    }

    fn ask(&mut self, query: Query, rules: &[&ReadRule]) -> Result<Vec<Object>, Problem> {
        if self.queries.len() >= Self::MOST_QUERIES && !self.queries.contains(&query) {
            let message =
                format!("the plugin makes more than {} different reads; use select", Self::MOST_QUERIES);
            return Err(Problem::stalled(reason::PLUGIN_FAILED, message));
        }
        let rules: Vec<_> = rules.iter().map(|rule| (rule, Selector::from(&rule.selector))).collect();
        let granted = |object: &Object| {
            let mut rules = rules.iter();
            rules.any(|(rule, selector)| {
                object.matches(selector) && self.grant.may_read(rule, &object.key, &self.home)
            })
        };
        let found =
            self.view.read(&query).into_iter().filter(granted).map(|object| (object.key.clone(), object));
        let found: BTreeMap<_, _> = found.collect();
        self.queries.insert(query);
        self.seen.extend(found.clone());
        Ok(found.into_values().collect())
    }
}

fn rules<'a>(grant: &'a Grant, api_version: &str, kind: &str) -> Result<Vec<&'a ReadRule>, Problem> {
    let rules: Vec<_> =
        grant.reads.iter().filter(|rule| rule.api_version == api_version && rule.kind == kind).collect();
    if rules.is_empty() { Err(not_granted(grant, &format!("{kind} ({api_version})"))) } else { Ok(rules) }
}

fn not_granted(grant: &Grant, what: &str) -> Problem {
    Problem::not_granted(format!("reading {what} is outside spec.reads of {}", grant.controller))
}
