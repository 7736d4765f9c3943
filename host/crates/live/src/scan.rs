//! Goes through the objects that policies match, a page at a time.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    sync::Arc,
    time::Duration,
};

use anyhow::Result;
use oarlock_core::{
    api::GROUP,
    model::{GroupKind, Object, Snapshot, View, Workload},
};
use oarlock_engine::{
    Finding, Policy, audit,
    audit::{AuditMemory, Existing},
};
use oarlock_kube::{Api, ApiError, Resource, clock};
use parking_lot::Mutex;

use crate::{ThreadPriority, background::Background, cluster::namespaces_for};

/// The size of a resource's first page. Later ones are sized by the largest object of the page before.
const SMALLEST_PAGE: usize = 10;
const LARGEST_PAGE: usize = 250;
const PAGE_BYTES: usize = 2 << 20;
/// How often a page is asked for again, if there was no reply or the fault is the API server's.
const RETRIES: u32 = 3;

/// One pass over the objects that policies match, for an audit or a policy's rehearsal.
pub struct Scan {
    api: Api,
    namespaces: Arc<dyn View>,
    workloads: Arc<Snapshot>,
    background: Background,
    /// The resources that are left. The first is under way.
    resources: VecDeque<Resource>,
    /// The API server's continue token for the next page. It is empty at the start of a resource.
    token: String,
    /// How many objects to ask for in the next page.
    limit: usize,
    /// Why resources could not be listed to their end.
    pub faults: Vec<String>,
}

impl Scan {
    /// Fails at once, with the [`ApiError`], if `api` may not list one of the resources.
    pub async fn start(
        api: Api,
        policies: &[&Policy],
        for_namespaces: &Api,
        priority: ThreadPriority,
    ) -> Result<Self> {
        let mut resources = VecDeque::<Resource>::new();
        let (stored, mut down_apis) = api.stored_resources().await?;
        // An API that is down is a fault only if one of the policies has a rule for its group.
        down_apis.retain(|api_version| {
            let group = GroupKind::new(api_version, "").group;
            let mut rules = policies
                .iter()
                .flat_map(|policy| policy.spec.matches.rules_with_workloads());
            rules.any(|rule| rule.api_groups.iter().any(|it| it == "*" || **it == *group))
        });
        for resource in stored {
            let is_matched = policies.iter().any(|policy| {
                audit::covers(
                    &policy.spec.matches,
                    &resource.api_version,
                    &resource.plural,
                )
            });
            // Oarlock's own kinds are skipped. So are policy reports, or each audit would write reports about the
            // reports of the previous audit.
            let is_own = *resource.kind.group == *GROUP || audit::is_report(&resource.kind);
            let is_other_version = resources.iter().any(|known| known.kind == resource.kind);
            if !is_matched || is_own || is_other_version {
                continue;
            }
            // List one object, only to check the permission. Any other error is left for the scan itself to meet.
            match api.list_page(&resource, 1, "").await {
                Err(error) if error.code == 403 => return Err(error.into()),
                _ => resources.push_back(resource),
            }
        }
        Ok(Self {
            workloads: Arc::new(workloads_with_exceptions(&api, policies).await?),
            api,
            namespaces: namespaces_for(for_namespaces, policies).await?,
            background: Background::start(priority),
            resources,
            token: String::new(),
            limit: SMALLEST_PAGE,
            faults: down_apis
                .iter()
                .map(|it| format!("the API {it} is down"))
                .collect(),
        })
    }

    /// Also finds the workloads that the exceptions of these policies are for, since their verdicts are to be compared.
    pub async fn knowing_exceptions_of(mut self, policies: &[&Policy]) -> Result<Self> {
        self.workloads = Arc::new(workloads_with_exceptions(&self.api, policies).await?);
        Ok(self)
    }

    /// The findings on each object of the next page that the policy matches.
    pub async fn next_audited(
        &mut self,
        policy: &Arc<Policy>,
        memory: &Arc<Mutex<AuditMemory>>,
    ) -> Option<Vec<(Object, Vec<Finding>)>> {
        let (policy, memory) = (policy.clone(), memory.clone());
        self.next(move |object| object.audited_by(&policy, &mut memory.lock()))
            .await
    }

    async fn read_page(&self, resource: &Resource) -> Result<(Vec<Object>, String), ApiError> {
        let mut retries = 0;
        loop {
            match self.api.list_page(resource, self.limit, &self.token).await {
                Err(error) if retries < RETRIES && (error.is_ambiguous() || error.code == 429) => {
                    tokio::time::sleep(Duration::from_secs(1 << retries)).await;
                    retries += 1;
                }
                page => return page,
            }
        }
    }

    /// Reads the next page, and returns each of its objects for which `judge` returns something.
    /// Returns `None` after the last page.
    pub async fn next<T: Send + 'static>(
        &mut self,
        judge: impl Fn(&Existing<'_>) -> Option<T> + Send + 'static,
    ) -> Option<Vec<(Object, T)>> {
        let resource = self.resources.front()?.clone();
        let page = self.read_page(&resource).await;
        let (objects, token) = page.unwrap_or_else(|error| {
            let fault = format!("{} cannot be listed: {error}", resource.kind);
            self.faults.push(fault);
            Default::default()
        });

        self.token = token;
        if self.token.is_empty() {
            self.resources.pop_front();
            self.limit = SMALLEST_PAGE;
        } else {
            let largest = objects
                .iter()
                .map(|object| object.size())
                .fold(1, usize::max);
            self.limit = (PAGE_BYTES / largest).clamp(SMALLEST_PAGE, LARGEST_PAGE);
        }

        let (namespaces, workloads) = (self.namespaces.clone(), self.workloads.clone());
        let judged = self.background.filter_map(objects, move |object| {
            let found = judge(&Existing {
                object: &object,
                plural: &resource.plural,
                namespaces: &*namespaces,
                workloads: &*workloads,
                now: clock::now(),
            })?;
            Some((object, found))
        });
        Some(judged.await)
    }
}

/// The workloads that can show a Pod to be under an exception.
async fn workloads_with_exceptions(api: &Api, policies: &[&Policy]) -> Result<Snapshot> {
    let inheriting = policies
        .iter()
        .filter(|it| it.spec.matches.judges_made_objects());
    let exceptions: Vec<_> = inheriting.flat_map(|it| &it.spec.exceptions).collect();
    let mut found = BTreeMap::new();
    for workload in Workload::ALL {
        let makers = Workload::ALL
            .iter()
            .filter(|it| it.makes == Some(workload.kind));
        let kinds: Vec<_> = makers.chain([workload]).map(|it| it.kind).collect();
        let naming = exceptions
            .iter()
            .filter(|it| kinds.iter().any(|kind| it.is_for_kind(kind)));
        let mut namespaces: BTreeSet<&str> = naming
            .flat_map(|it| &it.namespaces)
            .map(String::as_str)
            .collect();
        if namespaces.contains("*") {
            namespaces = [""].into();
        }
        let resource = Resource::known(&workload.api_version(), workload.kind, true);
        for namespace in namespaces {
            let listed = api.list(&resource, namespace, "").await?;
            found.extend(listed.into_iter().map(|it| (it.key.clone(), it)));
        }
    }
    Ok(Snapshot {
        reads: Arc::new(found),
        ..Snapshot::default()
    })
}
