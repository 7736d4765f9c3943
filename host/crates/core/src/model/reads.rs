//! Serves the `get` and `select` requests of one plugin call. Each is checked against the grant,
//! answered from a [`View`], and recorded, so that the host knows when to call the plugin again.

use std::{
    collections::{BTreeMap, HashSet},
    sync::Arc,
};

use super::{
    Extension, Grant, GroupKind, HttpRead, HttpReads, Object, ObjectKey, ObjectRef, ObjectSet,
    OwnNamespaces, PackedReply, Problem, Query, Read, ReadLog, Selector, View, cluster_info,
    reason,
};
use crate::api::ReadRule;

/// The limit, in bytes, on each name in a request. No name in Kubernetes is longer.
const LONGEST_NAME: usize = 1024;
const LONGEST_SELECTOR: usize = 16 << 10;
/// The memory that all selectors of one call may take. It is limited because they stay in memory
/// after the call, for as long as the parent does.
const SELECTOR_MEMORY_LIMIT: usize = 1 << 20;
/// The memory that a call's [`ReadLog`] may take. Beyond it the log is dropped, and the call's
/// answer is not reused.
const LOG_MEMORY_LIMIT: usize = 64 << 10;

/// A plugin's access to other objects during one call, and the record of what it has read.
pub struct Reads {
    log_bytes: usize,
    selector_bytes: usize,
    view: Arc<dyn View>,
    grant: Arc<Grant>,
    own_namespaces: OwnNamespaces,
    default_namespace: Arc<str>,
    /// Every query that the plugin made. Its answer depends on their results.
    pub queries: HashSet<Query>,
    /// Every object that those queries returned to the plugin.
    pub seen: BTreeMap<ObjectKey, Object>,
    /// `None` if the call cannot be repeated: it has read the clock or random bytes, or has made too
    /// many reads to keep.
    pub log: Option<ReadLog>,
    /// The reads that the host could not make.
    pub failures: Vec<Problem>,
    /// `None` unless the call is a reconciler's.
    pub http: Option<HttpReads>,
}

impl Reads {
    /// The limit on distinct queries in one call. The host keeps matching changes against each of
    /// them, so their number has to be bounded.
    pub const MOST_QUERIES: usize = 4096;

    /// Moves the record out, at the end of a call.
    pub fn take(&mut self) -> Self {
        Self {
            view: self.view.clone(),
            grant: self.grant.clone(),
            own_namespaces: self.own_namespaces.clone(),
            default_namespace: self.default_namespace.clone(),
            queries: std::mem::take(&mut self.queries),
            seen: std::mem::take(&mut self.seen),
            log: self.log.take(),
            failures: std::mem::take(&mut self.failures),
            http: self.http.take(),
            ..*self
        }
    }

    pub fn new(
        view: Arc<dyn View>,
        grant: Arc<Grant>,
        own_namespaces: OwnNamespaces,
        default_namespace: &str,
    ) -> Self {
        Self {
            log_bytes: 0,
            selector_bytes: 0,
            view,
            grant,
            own_namespaces,
            default_namespace: default_namespace.into(),
            queries: HashSet::new(),
            seen: BTreeMap::new(),
            log: Some(ReadLog::default()),
            failures: Vec::new(),
            http: None,
        }
    }

    /// Drops the log, so that the call's answer is not reused. Call it when the plugin reads
    /// something that differs each time, such as the clock.
    pub fn mark_unrepeatable(&mut self) {
        self.log = None;
    }

    fn record(&mut self, read: Read, result: Result<impl std::hash::Hash, &Problem>) {
        if let Err(problem) = result
            && problem.reason == reason::READ_FAILED
            && self.failures.len() < Self::MOST_QUERIES
            && !self.failures.contains(problem)
        {
            self.failures.push(problem.clone());
        }
        self.log_bytes += read.size();
        if self.log_bytes > LOG_MEMORY_LIMIT {
            self.mark_unrepeatable();
        }
        if let Some(log) = &mut self.log {
            log.add(read, result);
        }
    }

    /// Reads one object. Fails if the grant does not allow its key. Returns `None` if it does not
    /// exist, or if the rules' label selectors hide it.
    pub fn get(&mut self, target: &ObjectRef) -> Result<Option<Object>, Problem> {
        let found = self.get_granted(target).map_err(|problem| {
            let (namespace, name) = (target.namespace.as_deref(), Some(&*target.name));
            self.with_advice(problem, &target.api_version, &target.kind, namespace, name)
        });
        let result = found.as_ref().map(Option::as_slice);
        self.record(Read::Get(target.clone()), result);
        found
    }

    fn get_granted(&mut self, target: &ObjectRef) -> Result<Option<Object>, Problem> {
        check_names([
            &*target.api_version,
            &target.kind,
            &target.name,
            target.namespace.as_deref().unwrap_or_default(),
        ])?;
        self.view
            .check_readable(&target.api_version, &target.kind)?;
        let kind = GroupKind::new(&target.api_version, &target.kind);
        let namespace = self.resolve_namespace(&kind, target.namespace.as_deref());
        let key = ObjectKey::new(kind, namespace, &target.name);

        let grant = self.grant.clone();
        let mut rules = rules_for_kind(&grant, &target.api_version, &target.kind)?;
        rules.retain(|rule| grant.may_read(rule, &key, &self.own_namespaces));
        if rules.is_empty() {
            return Err(not_granted(&grant, &key.to_string()));
        }

        let mut found = self.run_query(Query::Get(key), &rules, |_| Ok(()))?;
        Ok(found.pop())
    }

    /// Reads the granted objects that match a label selector, sorted by key. The namespace "*"
    /// means every granted namespace.
    ///
    /// `check_room` is called with the size of the result in bytes before any content is fetched,
    /// so that it can refuse a result that is too large.
    pub fn select(
        &mut self,
        api_version: &str,
        kind: &str,
        namespace: Option<&str>,
        selector: &str,
        check_room: impl FnOnce(usize) -> Result<(), Problem>,
    ) -> Result<Vec<Object>, Problem> {
        let found = self.select_granted(api_version, kind, namespace, selector, check_room);
        let found = found.map_err(|it| self.with_advice(it, api_version, kind, namespace, None));
        let read = Read::Select {
            api_version: api_version.into(),
            kind: kind.into(),
            namespace: namespace.map(Into::into),
            selector: selector.into(),
        };
        self.record(read, found.as_deref());
        found
    }

    fn select_granted(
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
        let rules = rules_for_kind(&grant, api_version, kind)?;
        self.view.check_readable(api_version, kind)?;
        let kind = GroupKind::new(api_version, kind);
        let namespace = match self.resolve_namespace(&kind, namespace) {
            "" | "*" => None,
            namespace => Some(namespace),
        };
        if let Some(namespace) = namespace
            && !rules
                .iter()
                .any(|rule| grant.may_read_in(rule, namespace, &self.own_namespaces))
        {
            return Err(not_granted(
                &grant,
                &format!("{} in the namespace {namespace}", kind.kind),
            ));
        }

        let query = Query::Select {
            kind,
            namespace: namespace.map(Arc::from),
            selector,
        };
        self.run_query(query, &rules, check_room)
    }

    /// If the problem is that this read is not granted, adds the command that grants it.
    fn with_advice(
        &self,
        mut problem: Problem,
        api_version: &str,
        kind: &str,
        namespace: Option<&str>,
        name: Option<&str>,
    ) -> Problem {
        if problem.reason == reason::NOT_GRANTED && self.grant.is_extensible {
            let namespace = self.resolve_namespace(&GroupKind::new(api_version, kind), namespace);
            let set = ObjectSet {
                api_version: api_version.into(),
                kind: kind.into(),
                namespace: Some(namespace.into()),
                name: name.map(Into::into),
            };
            let home = &self.default_namespace;
            let extension = Extension::for_read(&self.grant, home, &self.own_namespaces, set);
            problem.message += &extension.advice(&self.grant);
        }
        problem
    }

    /// Reads the cluster's version and API versions. Kubernetes shows these to every authenticated
    /// user, so no grant is needed.
    pub fn cluster_info(&mut self) -> Result<Option<Object>, Problem> {
        self.queries.insert(Query::Get(cluster_info::key()));
        let found = self.view.cluster_info();
        self.record(Read::ClusterInfo, found.as_ref().map(Option::as_slice));
        if let Ok(Some(object)) = &found {
            self.seen.insert(object.key.clone(), object.clone());
        }
        found
    }

    /// Reads one path of an endpoint. See [`HttpReads`] for what becomes of the call if that fails or takes time.
    pub fn http_get(&mut self, read: &HttpRead) -> Result<PackedReply, Problem> {
        let Some(http) = &mut self.http else {
            return Err(Problem::not_granted(
                "only reconcile and finalize can read an endpoint",
            ));
        };
        let reply = http.get(&self.grant, read);
        let result = reply.as_ref().map(PackedReply::content_hash);
        self.record(Read::Http(read.clone()), result);
        reply
    }

    /// The key that the record of an external has. Fails if the endpoint is not granted.
    pub fn key_of_external(&self, endpoint: &str, name: &str) -> Result<ObjectKey, Problem> {
        Ok(self
            .grant
            .key_of_external(self.grant.endpoint(endpoint)?, name))
    }

    /// The namespace to read from: "" for a cluster-scoped kind, and otherwise the given one or the
    /// default.
    fn resolve_namespace<'a>(&'a self, kind: &GroupKind, given: Option<&'a str>) -> &'a str {
        match self.view.is_namespaced(kind) {
            Some(false) => "",
            _ => given
                .filter(|given| !given.is_empty())
                .unwrap_or(&self.default_namespace),
        }
    }

    /// Counts a query against the limits of this call. Call it once for each distinct query.
    fn count_new_query(&mut self, query: &Query) -> Result<(), Problem> {
        if self.queries.len() >= Self::MOST_QUERIES {
            let message = format!(
                "the plugin makes more than {} different reads; use select",
                Self::MOST_QUERIES
            );
            return Err(Problem::stalled(reason::PLUGIN_FAILED, message));
        }
        if let Query::Select { selector, .. } = query {
            self.selector_bytes += selector.size();
            if self.selector_bytes > SELECTOR_MEMORY_LIMIT {
                return Err(too_large(
                    "the label selectors of one call take more than 1 MiB",
                ));
            }
        }
        Ok(())
    }

    /// Records the query, and returns the matching objects that at least one of `rules` allows.
    fn run_query(
        &mut self,
        query: Query,
        rules: &[&ReadRule],
        check_room: impl FnOnce(usize) -> Result<(), Problem>,
    ) -> Result<Vec<Object>, Problem> {
        if !self.queries.contains(&query) {
            self.count_new_query(&query)?;
        }

        let rules: Vec<_> = rules
            .iter()
            .map(|rule| (rule, Selector::from(&rule.selector)))
            .collect();
        let is_granted = |object: &Object| {
            let mut rules = rules.iter();
            rules.any(|(rule, selector)| {
                object.matches(selector)
                    && self.grant.may_read(rule, &object.key, &self.own_namespaces)
            })
        };
        let keep_allowed = |objects: Vec<Object>| -> BTreeMap<_, _> {
            let shown = objects
                .into_iter()
                .filter(|object| query.matches(object) && is_granted(object));
            shown.map(|object| (object.key.clone(), object)).collect()
        };

        let found = keep_allowed(self.view.read(&query));
        self.queries.insert(query.clone());
        check_room(found.values().map(|object| object.size()).sum())?;

        // Fetching the content may return a newer version with other labels, so filter again.
        let fetched = self.view.with_content(found.into_values().collect())?;
        let found = keep_allowed(fetched);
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

/// The grant's read rules for this kind and version. Fails if there are none.
fn rules_for_kind<'a>(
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
