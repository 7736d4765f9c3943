//! The built-in kinds that make Pods from a template.

use serde_json::Value;

/// One such kind.
#[derive(Debug, PartialEq)]
pub struct Workload {
    pub group: &'static str,
    pub kind: &'static str,
    pub plural: &'static str,
    /// The path of its Pod template.
    pub template_path: &'static str,
    /// The kind that it makes, which in turn makes the Pods, if it does not make them itself.
    pub makes: Option<&'static str>,
}

impl Workload {
    pub const ALL: &[Self] = &[
        Self::new("", "ReplicationController", "replicationcontrollers"),
        Self::new("apps", "DaemonSet", "daemonsets"),
        Self {
            makes: Some("ReplicaSet"),
            ..Self::new("apps", "Deployment", "deployments")
        },
        Self::new("apps", "ReplicaSet", "replicasets"),
        Self::new("apps", "StatefulSet", "statefulsets"),
        Self {
            template_path: "spec.jobTemplate.spec.template",
            makes: Some("Job"),
            ..Self::new("batch", "CronJob", "cronjobs")
        },
        Self::new("batch", "Job", "jobs"),
    ];

    /// The users under which Kubernetes' controllers make the objects of workloads.
    pub const CONTROLLERS: [&str; 8] = [
        "system:kube-controller-manager",
        "system:serviceaccount:kube-system:cronjob-controller",
        "system:serviceaccount:kube-system:daemon-set-controller",
        "system:serviceaccount:kube-system:deployment-controller",
        "system:serviceaccount:kube-system:job-controller",
        "system:serviceaccount:kube-system:replicaset-controller",
        "system:serviceaccount:kube-system:replication-controller",
        "system:serviceaccount:kube-system:statefulset-controller",
    ];

    const fn new(group: &'static str, kind: &'static str, plural: &'static str) -> Self {
        Self {
            group,
            kind,
            plural,
            template_path: "spec.template",
            makes: None,
        }
    }

    pub fn find(group: &str, kind: &str) -> Option<&'static Self> {
        Self::ALL
            .iter()
            .find(|it| it.group == group && it.kind == kind)
    }

    pub fn api_version(&self) -> String {
        format!("{}/v1", self.group).trim_start_matches('/').into()
    }

    pub fn template_of<'a>(&self, object: &'a Value) -> &'a Value {
        self.template_path
            .split('.')
            .fold(object, |it, name| &it[name])
    }

    /// The workload that would give an object of this kind this name: the Deployment `web` for the ReplicaSet
    /// `web-6d4b75cb6d`, or the CronJob `backup` for the Job `backup-29012345`.
    pub fn maker_named_by<'a>(&self, name: &'a str) -> Option<(&'static Self, &'a str)> {
        let maker = Self::ALL.iter().find(|it| it.makes == Some(self.kind))?;
        let (maker_name, suffix) = name.rsplit_once('-')?;
        let is_generated = self.kind != "Job" || suffix.bytes().all(|it| it.is_ascii_digit());
        is_generated.then_some((maker, maker_name))
    }
}
