//! Reads what `status` shows. The serialized fields are its JSON output.

use std::{collections::BTreeSet, time::Duration};

use anyhow::{Context, Result};
use oarlock_core::{
    api::{Exception, LeftBehind, ParentCounts, Phase, Role, UnreadyGroup, WasmController},
    controller::unready,
    guest::PluginType,
    model::{Managed, Namespaces, Object, OtherControllers, Problem, grant_of, reason, text},
};
use oarlock_kube::{Api, clock};
use oarlock_live::{HostWatch, managed, parent_kind::parent_resource};
use serde::Serialize;
use tokio::time::Instant;

use crate::cli::{
    follow::host_command,
    remedy,
    target::{Target, is_forbidden, with_hint_for_teams},
};

/// With --watch, parents are listed again when their counts change, and otherwise after this long.
const LIST_AGE: Duration = Duration::from_secs(10);

/// How long before an exception expires `status` warns of that.
const EXPIRY_NOTICE: jiff::SignedDuration = jiff::SignedDuration::from_hours(7 * 24);

/// All that `oarlock status` shows at one moment.
#[derive(Clone, Default, PartialEq, Serialize)]
pub struct Report {
    pub controllers: Vec<StatusEntry>,
    pub policies: Vec<StatusEntry>,
    /// The command that would start each host that is not running.
    #[serde(skip)]
    pub missing_hosts: BTreeSet<String>,
}

/// One controller or policy.
#[derive(Clone, PartialEq, Serialize)]
pub struct StatusEntry {
    pub name: String,
    /// Whether the revision that its spec asks for serves.
    pub ready: bool,
    /// Whether it needs a person, as when its rollout is held.
    pub stalled: bool,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub reason: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub message: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub revision: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub version: String,
    /// The namespace that a controller is delegated to.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub delegate: Option<String>,
    /// Set while there is a candidate.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rollout: Option<Rollout>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub parents: Option<ParentCounts>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub externals: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub patches: Option<i64>,
    #[serde(rename = "leftBehind", skip_serializing_if = "Option::is_none")]
    pub left_behind: Option<LeftBehind>,
    /// What a policy's last audit found.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub violations: Option<i64>,
    /// Exceptions that have expired or soon will, a tag that is no longer followed, and what this user may not read.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
    /// Set only for the controller that was named.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unready: Option<Vec<UnreadyGroup>>,
    #[serde(skip)]
    pub plugin_type: PluginType,
    /// The parent's kind, for a controller whose spec is valid.
    #[serde(skip)]
    pub parent_kind: Option<String>,
    /// Whether it was read from a WasmRollout.
    #[serde(skip)]
    is_seen_as_team: bool,
}

/// How far the rollout of a [`StatusEntry`]'s candidate has come.
#[derive(Clone, PartialEq, Serialize)]
pub struct Rollout {
    pub phase: Phase,
    pub candidate: String,
    pub percent: i64,
    /// A few of the failures, deletions or denials that the rehearsal found.
    pub samples: Vec<String>,
}

impl Report {
    pub fn entries(&self) -> impl Iterator<Item = &StatusEntry> {
        self.controllers.iter().chain(&self.policies)
    }

    pub fn needs_a_person(&self) -> bool {
        !self.missing_hosts.is_empty() || self.entries().any(StatusEntry::needs_a_person)
    }
}

impl StatusEntry {
    pub fn of(resource: &Managed) -> Self {
        let unseen = || Problem::waiting(reason::LOADING, "no host has seen its latest spec yet");
        let obstacle = resource
            .obstacle()
            .or_else(|| (!resource.is_observed()).then(unseen));
        let rollout = resource.rollout().map(|it| Rollout {
            phase: it.phase,
            candidate: it.candidate.revision.clone(),
            percent: it.percent,
            samples: it.samples.to_vec(),
        });
        let (revision, version) = resource
            .current()
            .map(|it| (it.revision.clone(), it.version.clone()))
            .unwrap_or_default();
        let (parents, violations) = match resource {
            Managed::Controller(stored) => (stored.status.parents, None),
            Managed::Policy(stored) => (
                None,
                stored.status.audit.as_ref().map(|audit| audit.violations),
            ),
        };
        let status = resource.controller().and_then(|it| it.status.as_ref());
        let ready = obstacle.is_none();
        let obstacle = obstacle.unwrap_or_else(|| Problem::waiting("", ""));
        Self {
            name: resource.name().into(),
            ready,
            stalled: obstacle.stalled,
            reason: obstacle.reason,
            message: obstacle.message,
            revision,
            version,
            rollout,
            parents,
            externals: status.and_then(|it| it.externals),
            patches: status.and_then(|it| it.patches),
            left_behind: status.and_then(|it| it.left_behind.clone()),
            violations,
            warnings: expiring(resource.policy().map_or(&[], |it| &it.spec.exceptions))
                .into_iter()
                .chain(resource.unfollowed())
                .collect(),
            delegate: resource.team().map(Into::into),
            is_seen_as_team: !resource.object().key.namespace.is_empty(),
            unready: None,
            plugin_type: resource.plugin_type(),
            parent_kind: resource.controller().map(|it| it.spec.parent.kind.clone()),
        }
    }

    pub fn needs_a_person(&self) -> bool {
        self.stalled || self.parents.is_some_and(|counts| counts.stalled > 0)
    }

    pub fn remedy(&self) -> Option<String> {
        remedy::for_plugin(&self.reason, &self.name_in_commands())
    }

    /// Its name, with the flag that this user needs to act on it.
    pub fn name_in_commands(&self) -> String {
        match self.delegate.as_ref().filter(|_| self.is_seen_as_team) {
            Some(team) => format!("{} -n {team}", self.full_name()),
            None => self.full_name(),
        }
    }

    /// Its name as the commands take it.
    pub fn full_name(&self) -> String {
        match self.plugin_type {
            PluginType::Reconciler => format!("controller/{}", self.name),
            PluginType::Policy => format!("policy/{}", self.name),
        }
    }
}

fn expiring(exceptions: &[Exception]) -> Vec<String> {
    let now = clock::now();
    let describe = |exception: &Exception| {
        let expiry = exception
            .expiry()
            .filter(|it| it.duration_since(now) <= EXPIRY_NOTICE)?;
        let verb = if exception.has_expired(now) {
            "expired"
        } else {
            "expires"
        };
        let lists = [&exception.kinds, &exception.names]
            .into_iter()
            .filter(|it| !it.is_empty());
        let objects = match Vec::from_iter(lists.map(text::some_of)).join(" ") {
            named if named.is_empty() => "objects".into(),
            named => named,
        };
        Some(format!(
            "the exception from {} for {objects} in {} {verb} at {expiry:.0} ({})",
            text::some_of(&exception.rules),
            text::some_of(&exception.namespaces),
            exception.reason
        ))
    };
    exceptions.iter().filter_map(describe).collect()
}

/// Reads a [`Report`] from the cluster. It remembers its last list of parents, so that a repeated read can reuse it.
pub struct ReportReader {
    api: Api,
    host_namespace: String,
    /// The value of --namespace.
    namespace: Option<String>,
    last_list: Option<ParentList>,
}

/// What one list of the parents showed.
struct ParentList {
    time: Instant,
    /// The counts in the controller's status at that time.
    reported: Option<ParentCounts>,
    counts: ParentCounts,
    unready: Vec<UnreadyGroup>,
    parents: Vec<Object>,
}

impl ReportReader {
    pub fn new(api: &Api, host_namespace: &str, namespace: Option<&str>) -> Self {
        Self {
            api: api.clone(),
            host_namespace: host_namespace.into(),
            namespace: namespace.map(Into::into),
            last_list: None,
        }
    }

    /// The parents of the controller that was last read, if they were listed.
    pub fn parents(&self) -> Option<&[Object]> {
        Some(&self.last_list.as_ref()?.parents)
    }

    /// Reads the target, or else all that this user may read.
    pub async fn read(&mut self, target: Option<&Target>) -> Result<Report> {
        let Some(target) = target else {
            let resources = self.list_resources().await?;
            return self.report_on(&resources, false).await;
        };
        let found = target.get(&self.api).await?;
        self.report_on(
            &[found.with_context(|| format!("{target} is not loaded"))?],
            true,
        )
        .await
    }

    async fn list_resources(&self) -> Result<Vec<Managed>> {
        if let Some(namespace) = &self.namespace {
            return managed::rollouts(&self.api, namespace).await;
        }
        let mut resources = Vec::new();
        for plugin_type in PluginType::ALL {
            resources.extend(
                managed::list(&self.api, plugin_type)
                    .await
                    .map_err(with_hint_for_teams)?,
            );
        }
        Ok(resources)
    }

    pub async fn report_on(&mut self, resources: &[Managed], with_parents: bool) -> Result<Report> {
        let mut report = Report::default();
        let mut shards = BTreeSet::new();
        for resource in resources {
            let mut host = HostWatch::new(&self.api, &self.host_namespace, resource.shard());
            if shards.insert(resource.shard()) && !host.look().await.seems_alive() {
                report.missing_hosts.insert(host_command(resource));
            }
            let mut entry = StatusEntry::of(resource);
            if entry.plugin_type == PluginType::Policy {
                report.policies.push(entry);
                continue;
            }
            if with_parents && let Some(controller) = resource.controller() {
                self.add_parents(&mut entry, controller).await?;
            }
            report.controllers.push(entry);
        }
        Ok(report)
    }

    async fn add_parents(
        &mut self,
        entry: &mut StatusEntry,
        controller: &WasmController,
    ) -> Result<()> {
        if entry.is_seen_as_team {
            entry.unready = controller
                .status
                .as_ref()
                .map(|status| status.unready.clone());
            return Ok(());
        }
        // The host does not write a decorated parent's status, so it names a few of the unready ones in
        // the controller's status.
        if controller.spec.parent.role == Role::Decorate {
            anyhow::ensure!(
                self.namespace.is_none(),
                "--namespace does not go with a decorator, whose parents are counted by the host"
            );
            entry.unready = controller
                .status
                .as_ref()
                .map(|status| status.unready.clone());
            return Ok(());
        }

        let is_fresh =
            |list: &ParentList| list.reported == entry.parents && list.time.elapsed() < LIST_AGE;
        let list = match self.last_list.take().filter(is_fresh) {
            Some(list) => list,
            None => match self.list_parents(controller).await {
                Ok(list) => list,
                // The kind may not be served, and then the controller's own obstacle says so.
                Err(_) if entry.reason == "InvalidParent" => return Ok(()),
                Err(error) if is_forbidden(&error) => {
                    entry
                        .warnings
                        .push(format!("its parents are only counted: {error:#}"));
                    entry.unready = controller
                        .status
                        .as_ref()
                        .map(|status| status.unready.clone());
                    return Ok(());
                }
                Err(error) => return Err(error.context("its parents cannot be listed")),
            },
        };
        entry.parents = Some(list.counts);
        entry.unready = Some(list.unready.clone());
        self.last_list = Some(list);
        Ok(())
    }

    async fn list_parents(&self, controller: &WasmController) -> Result<ParentList> {
        let others = OtherControllers::of(controller, &managed::controllers(&self.api).await?);
        let grant = grant_of(controller, &others, &self.host_namespace);
        let resource = parent_resource(&self.api, controller).await?;
        let namespaces = match &self.namespace {
            _ if !resource.namespaced => Namespaces::All,
            Some(only) => Namespaces::Only([only.to_owned()].into()),
            None => Namespaces::listed(&grant.parent.watch_namespaces),
        };
        let mut parents = Vec::new();
        for namespace in namespaces.each() {
            parents.extend(
                self.api
                    .list(&resource, namespace.unwrap_or_default(), "")
                    .await?,
            );
        }
        parents.retain(|parent| grant.selects(parent));

        let unready = unready::from_statuses(&parents, &grant);
        let total = parents.len() as i64;
        let stalled = unready.iter().filter(|group| group.stalled);
        let counts = ParentCounts {
            total,
            ready: total - unready.iter().map(|group| group.count).sum::<i64>(),
            stalled: stalled.map(|group| group.count).sum(),
        };
        Ok(ParentList {
            time: Instant::now(),
            reported: controller.status.as_ref().and_then(|status| status.parents),
            counts,
            unready,
            parents,
        })
    }
}
