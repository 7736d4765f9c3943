//! Reads the data of each view. `types.d.ts` has its shapes. No view has a config, which may hold a password.

use std::{collections::HashMap, sync::Arc, time::Duration};

use anyhow::{Context, Result, ensure};
use oarlock_core::{
    api::{HistoryEntry, Phase},
    guest::PluginType,
    model::{Managed, Object, quick_hash},
    rollout,
    rollout::policy_history,
};
use oarlock_kube::Api;
use oarlock_live::{managed, parent_kind::parent_resource};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::sync::OnceCell;

use super::{fleet, memo::Memo};
use crate::{
    cli::{
        Global,
        commands::{
            audit,
            rollout::diff,
            status::report::{Report, ReportReader, StatusEntry},
            why,
            why::inquiry::Inquiry,
        },
        target::Target,
    },
    reader::ClusterReader,
};

/// The most objects with findings that are sent.
const MOST_RESULTS: usize = 1000;
/// For how long each costly view is kept, if nothing is seen to change.
const PARENT_AGE: Duration = Duration::from_secs(10);
const FINDINGS_AGE: Duration = Duration::from_secs(60);
const DIFF_AGE: Duration = Duration::from_secs(300);

/// Reads one cluster with the user's credentials.
pub struct Views {
    global: Global,
    /// The value of --namespace.
    team: Option<String>,
    /// Made for the first request that finds a kubeconfig.
    reader: OnceCell<ClusterReader>,
    /// A reader for each controller that was shown of late, which remembers its parents.
    fleets: Mutex<HashMap<String, Arc<tokio::sync::Mutex<ReportReader>>>>,
    memo: Memo,
}

/// One request for a view of a controller or a policy.
struct Viewed<'a> {
    path: &'a [String],
    reader: ClusterReader,
    target: Target,
    stored: Managed,
}

impl Views {
    pub fn new(global: Global, team: Option<String>) -> Self {
        Self {
            global,
            team,
            reader: OnceCell::new(),
            fleets: Mutex::default(),
            memo: Memo::default(),
        }
    }

    /// The data of the view with these segments in its path, or `None` if there is no such view or object.
    pub async fn read(&self, path: &[String]) -> Result<Option<Value>> {
        let connect = async || self.global.reader(&self.global.connect_as_host().await?.0);
        let reader = self
            .reader
            .get_or_try_init(connect)
            .await?
            .without_terminal();
        let segments = Vec::from_iter(path.iter().map(String::as_str));
        let (target, rest) = match (&segments[..], &self.team) {
            ([], _) => return promptly(self.overview(&reader.cluster.api)).await.map(Some),
            (["controllers", name, rest @ ..], Some(team)) => (Target::of_team(name, team), rest),
            (["controllers", name, rest @ ..], None) => {
                (Target::new(PluginType::Reconciler, name), rest)
            }
            (["policies", name, rest @ ..], None) => (Target::new(PluginType::Policy, name), rest),
            _ => return Ok(None),
        };
        let Ok(target) = target else {
            return Ok(None);
        };
        let Some(stored) = promptly(target.get(&reader.cluster.api)).await? else {
            return Ok(None);
        };
        let viewed = Viewed {
            path,
            reader,
            target,
            stored,
        };
        match (viewed.target.plugin_type, rest) {
            (_, []) => self.details(&viewed).await.map(Some),
            (_, ["diff"]) => self.diff(&viewed).await.map(Some),
            (PluginType::Policy, ["findings"]) => self.findings(&viewed).await.map(Some),
            (PluginType::Reconciler, ["parents", name]) => self.parent(&viewed, "", name).await,
            (PluginType::Reconciler, ["parents", namespace, name]) => {
                self.parent(&viewed, namespace, name).await
            }
            _ => Ok(None),
        }
    }

    fn report_reader(&self, api: &Api) -> ReportReader {
        ReportReader::new(api, &self.global.host_namespace, self.team.as_deref())
    }

    async fn overview(&self, api: &Api) -> Result<Value> {
        let report = self.report_reader(api).read(None).await?;
        let mut data = json!(report);
        data["missingHosts"] = json!(report.missing_hosts);
        data["team"] = json!(self.team);
        Ok(data)
    }

    async fn details(
        &self,
        Viewed {
            reader,
            target,
            stored,
            ..
        }: &Viewed<'_>,
    ) -> Result<Value> {
        let api = &reader.cluster.api;
        let reports = {
            let mut fleets = self.fleets.lock();
            // Each holds a whole fleet.
            if fleets.len() > 8 {
                fleets.clear();
            }
            let new = || Arc::new(self.report_reader(api).into());
            fleets.entry(target.to_string()).or_insert_with(new).clone()
        };
        let mut reports = reports.lock().await;
        let Report {
            mut controllers,
            mut policies,
            missing_hosts,
        } = reports
            .report_on(std::slice::from_ref(stored), true)
            .await?;
        let mut entry = controllers
            .pop()
            .or(policies.pop())
            .context("it has no status")?;
        let unready = entry.unready.take().unwrap_or_default();
        let mut data = json!({
            "entry": entry,
            "remedy": entry.remedy(),
            "approve": approve_command(stored, &entry),
            "missingHosts": missing_hosts,
        });
        match stored {
            Managed::Controller(controller) => {
                data["history"] = controller
                    .status
                    .history
                    .iter()
                    .rev()
                    .map(history_row)
                    .collect();
                data["groups"] = fleet::groups(&unready);
                data["parentKind"] = json!(entry.parent_kind);
            }
            Managed::Policy(policy) => {
                let entries = policy_history::entries(&policy.status);
                data["history"] = entries
                    .iter()
                    .rev()
                    .map(|it| history_row(&it.rollout))
                    .collect();
                data["audit"] = json!(policy.status.audit);
                data["terms"] = json!(policy.status.terms);
            }
        }
        if let Some(controller) = stored.controller() {
            let status = controller.status.as_ref();
            if let Some(state) = status
                .and_then(|it| it.rollout.as_ref())
                .filter(|_| stored.candidate().is_some())
            {
                data["steps"] = json!(rollout::progress(state, &controller.spec.rollout));
            }
            if let Some(parents) = reports.parents() {
                data["revisions"] = fleet::by_revision(api, controller, parents, &unready).await?;
            }
        }
        Ok(data)
    }

    /// The command that is shown with a diff approves the very hold that the diff was made for.
    async fn diff(
        &self,
        Viewed {
            path,
            reader,
            stored,
            ..
        }: &Viewed<'_>,
    ) -> Result<Value> {
        let entry = StatusEntry::of(stored);
        let mut data = json!({"entry": entry, "approve": approve_command(stored, &entry)});
        if self.team.is_some() {
            // Only a WasmPreview would show a team more, and making one is a write.
            data["command"] = format!("oarlock rollout diff {}", entry.name_in_commands()).into();
        } else if let Some(rollout) = stored.rollout() {
            let inputs = (
                &rollout.candidate.revision,
                rollout.percent,
                &stored.holds().approval,
                stored.object().generation,
            );
            let read = async { Ok(json!(diff::of_candidate(reader, stored).await?.page)) };
            data["page"] = self
                .memo
                .get(path, quick_hash(inputs), DIFF_AGE, read)
                .await?;
        }
        Ok(data)
    }

    async fn findings(
        &self,
        Viewed {
            path,
            reader,
            target,
            stored,
        }: &Viewed<'_>,
    ) -> Result<Value> {
        let read = async {
            let policies = reader
                .cluster
                .policies(|it| it.name() == target.name)
                .await?;
            let policy = policies
                .all
                .first()
                .with_context(|| format!("{target} is not in force"))?;
            let (mut results, mut total) = (Vec::new(), 0);
            let collect = |key: &_, findings: &_| {
                total += 1;
                if total <= MOST_RESULTS {
                    results.push(audit::result(key, findings));
                }
            };
            let summary = audit::audit(&reader.cluster.api, policy, collect).await?;
            Ok(json!({"name": target.name, "audit": summary, "results": results, "total": total}))
        };
        // The host's own audit changes the policy's status when it finds something new.
        self.memo
            .get(path, stored.object().version, FINDINGS_AGE, read)
            .await
    }

    async fn parent(
        &self,
        Viewed {
            path,
            reader,
            target,
            stored,
        }: &Viewed<'_>,
        namespace: &str,
        name: &str,
    ) -> Result<Option<Value>> {
        let api = &reader.cluster.api;
        let controller = stored
            .controller()
            .with_context(|| format!("the spec of {target} is invalid"))?;
        let resource = parent_resource(api, controller).await?;
        ensure!(
            ![namespace, name].iter().any(|it| [".", ".."].contains(it)),
            "that is not a name"
        );
        let Some(parent) = api.get(&resource, &resource.key(namespace, name)).await? else {
            return Ok(None);
        };
        let parent = Object::parse(parent)?;
        let read = async {
            let controllers = match &self.team {
                Some(team) => why::delegated_to(api, team).await,
                None => managed::controllers(api).await?,
            };
            let inquiry = Inquiry {
                reader,
                controllers: &controllers,
                plugin: None,
                capture: None,
            };
            let mut data = json!(inquiry.explain(controller, &parent).await?);
            data["warnings"] = reader.take_warnings().into();
            Ok(data)
        };
        let inputs = (parent.version, stored.current().map(|it| &it.revision));
        self.memo
            .get(path, quick_hash(inputs), PARENT_AGE, read)
            .await
            .map(Some)
    }
}

/// Fails if the API server hangs, so that the page does not go on showing old data as if it were fresh.
async fn promptly<T>(read: impl Future<Output = Result<T>>) -> Result<T> {
    let ended = tokio::time::timeout(Duration::from_secs(8), read).await;
    ended.ok().context("no reply from the API server in 8 s")?
}

fn approve_command(stored: &Managed, entry: &StatusEntry) -> Option<String> {
    stored.rollout().filter(|it| it.phase == Phase::Held)?;
    let approval = stored.holds().approval.as_ref()?;
    // A team can write its own status, and this is text that someone will paste into a shell.
    let is_plain = approval
        .chars()
        .all(|it| it.is_ascii_alphanumeric() || it == '-');
    is_plain.then(|| {
        format!(
            "oarlock rollout approve {} --revision {approval}",
            entry.name_in_commands()
        )
    })
}

fn history_row(entry: &HistoryEntry) -> Value {
    json!({
        "revision": entry.record.revision,
        "version": entry.record.version,
        "outcome": entry.outcome,
        "started": entry.started,
        "requestedBy": entry.requested_by,
    })
}
