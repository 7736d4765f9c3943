//! Writes an audit's findings as policy reports, with the host's own rights. There is one report for
//! each policy and object with findings. The object owns it, so Kubernetes deletes the two together.

use std::{collections::HashMap, sync::Arc, time::Duration};

use oarlock_core::model::{Digest, Object, ObjectKey, marks};
use oarlock_engine::{Finding, Severity, audit::REPORT_KINDS};
use oarlock_kube::{Api, ApiError, Patch, Resource, clock};
use serde_json::{Value, json};
use tokio_util::task::AbortOnDropHandle;

use crate::operator::backoff::backoff;

/// The label that names a report's policy.
const LABEL: &str = "oarlock.dev/for-policy";

/// The reports that match one label selector.
pub struct Reports {
    api: Api,
    policy: String,
    /// The kinds of report that the cluster serves.
    resources: Vec<Arc<Resource>>,
    /// The reports that existed at the start, each with its digest. [`Self::write`] takes out those that are still
    /// needed, and [`Self::delete_the_rest`] deletes the others.
    unvisited: HashMap<ObjectKey, Option<String>>,
    /// The first failure. Later reports are still tried.
    pub fault: Option<String>,
}

impl Reports {
    /// The reports of one policy.
    pub async fn open(api: &Api, policy: &str) -> Self {
        Self::matching(api, policy, &format!("{LABEL}={policy}")).await
    }

    /// Deletes the reports of every policy but these. Returns the first failure.
    async fn delete_all_but(api: &Api, policies: &[String]) -> Option<String> {
        let mut labels = LABEL.to_owned();
        if !policies.is_empty() {
            labels += &format!(",{LABEL} notin ({})", policies.join(","));
        }
        let mut reports = Self::matching(api, "", &labels).await;
        reports.delete_the_rest().await;
        reports.fault
    }

    async fn matching(api: &Api, policy: &str, labels: &str) -> Self {
        let mut reports = Self {
            api: api.clone(),
            policy: policy.into(),
            resources: Vec::new(),
            unvisited: HashMap::new(),
            fault: None,
        };
        for (api_version, kind) in REPORT_KINDS {
            let listed = reports.list(api_version, kind, labels).await;
            reports.note(kind, listed);
        }
        reports
    }

    async fn list(&mut self, api_version: &str, kind: &str, labels: &str) -> Result<(), ApiError> {
        let Some(resource) = self.api.discover(api_version, kind).await? else {
            return Ok(());
        };
        let remember = |report: Object| {
            let digest = report.annotation(marks::DIGEST);
            self.unvisited.insert(report.key.clone(), digest);
        };
        self.api
            .list_metadata(&resource, "", labels, remember)
            .await?;
        self.resources.push(resource);
        Ok(())
    }

    /// Records the result's error in `self.fault`, if it is the first. An object that is gone is no failure.
    fn note<T>(&mut self, kind: &str, result: Result<T, ApiError>) {
        if let Err(error) = result
            && !error.is_gone()
        {
            self.fault
                .get_or_insert_with(|| format!("a {kind} cannot be kept: {error}"));
        }
    }

    /// Writes the object's reports, unless it has no findings or they are unchanged.
    pub async fn write(&mut self, object: &Object, findings: &[Finding]) {
        if findings.is_empty() || self.resources.is_empty() {
            return;
        }
        let is_namespaced = !object.key.namespace.is_empty();
        let digest = Digest::of(json!(findings).to_string()).short();
        for resource in self.resources.clone() {
            let name = format!("{}-{}", self.policy, object.uid);
            let key = resource.key(&object.key.namespace, &name);
            // Skip a kind of report that has the wrong scope, and a report that is unchanged. Taking the key out of
            // `unvisited` also keeps the report from being deleted after the audit.
            if resource.namespaced != is_namespaced
                || self.unvisited.remove(&key).flatten().as_ref() == Some(&digest)
            {
                continue;
            }
            let mut report = self.content(object, findings);
            report["apiVersion"] = resource.api_version.as_str().into();
            report["kind"] = (*key.kind.kind).into();
            report["metadata"]["name"] = name.into();
            report["metadata"]["annotations"] = json!({marks::DIGEST: digest});
            let patch = Patch::Apply(&report);
            let written = self.api.patch(&resource, &key, "oarlock", patch).await;
            self.note(&key.kind.kind, written);
        }
    }

    fn content(&self, object: &Object, findings: &[Finding]) -> Value {
        let key = &object.key;
        let owner = json!({
            "apiVersion": *object.api_version,
            "kind": *key.kind.kind,
            "name": *key.name,
            "uid": *object.uid,
        });
        let mut scope = owner.clone();
        if !key.namespace.is_empty() {
            scope["namespace"] = (*key.namespace).into();
        }

        let timestamp = json!({"seconds": clock::now().as_second(), "nanos": 0});
        let result = |finding: &Finding| {
            json!({
                "source": "oarlock",
                "policy": self.policy,
                "rule": finding.rule,
                "properties": {"action": finding.action},
                "result": finding.result,
                "message": finding.message,
                "timestamp": timestamp,
            })
        };
        let count = |severity| findings.iter().filter(|it| it.result == severity).count();
        json!({
            "metadata": {
                "labels": {LABEL: self.policy, "app.kubernetes.io/managed-by": "oarlock"},
                "ownerReferences": [owner],
            },
            "scope": scope,
            "summary": {
                "pass": 0,
                "skip": count(Severity::Skip),
                "fail": count(Severity::Fail),
                "warn": count(Severity::Warn),
                "error": count(Severity::Error),
            },
            "results": Value::from_iter(findings.iter().map(result)),
        })
    }

    /// Deletes the reports of the objects for which [`Self::write`] was given no findings.
    pub async fn delete_the_rest(&mut self) {
        for key in std::mem::take(&mut self.unvisited).into_keys() {
            let resource = self.resources.iter().find(|it| it.kind == key.kind);
            if let Some(resource) = resource {
                let deleted = self.api.delete(resource, &key, None).await;
                self.note(&key.kind.kind, deleted);
            }
        }
    }
}

/// Deletes, in the background, the reports of the policies that are gone or are no longer audited.
pub(super) struct ReportCleanup {
    /// The policies whose reports are kept.
    pub audited: Vec<String>,
    _task: AbortOnDropHandle<()>,
}

impl ReportCleanup {
    pub fn start(api: &Api, audited: Vec<String>) -> Self {
        let api = api.clone();
        let kept = audited.clone();
        let work = async move {
            for failures in 0.. {
                let Some(fault) = Reports::delete_all_but(&api, &kept).await else {
                    return;
                };
                tracing::debug!("{fault}");
                let pause = backoff(failures, Duration::from_secs(1), Duration::from_secs(600));
                tokio::time::sleep(pause).await;
            }
        };
        Self {
            audited,
            _task: oarlock_kube::task::spawn("deletes old reports", work),
        }
    }
}
