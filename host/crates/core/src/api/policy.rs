//! The spec of a `WasmPolicy`. The doc comments here are the CRD's field descriptions.

use std::sync::LazyLock;

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::{
    Approval, Description, Exception, LabelSelector, Limits, Period, PluginSource, PolicyStatus,
    ReadRule,
    controller::{SUBDOMAIN_PATTERN, free_form},
};
use crate::model::Workload;

/// The plugin, the objects that it evaluates, and how its verdicts are enforced.
#[derive(CustomResource, Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "oarlock.dev",
    version = "v1alpha1",
    kind = "WasmPolicy",
    status = "PolicyStatus",
    category = "oarlock",
    doc = "Runs a WebAssembly plugin as a policy on other plugins' children, on API requests, or on the objects that exist.",
    validation = kube::core::Rule::new("size(self.metadata.name) <= 63")
        .message("the name must be at most 63 characters"),
    printcolumn = r#"{"name":"Mode","type":"string","jsonPath":".spec.mode"}"#,
    printcolumn = r#"{"name":"Applies-To","type":"string","jsonPath":".spec.appliesTo"}"#,
    printcolumn = r#"{"name":"Version","type":"string","jsonPath":".status.current.version"}"#,
    printcolumn = r#"{"name":"Ready","type":"string","jsonPath":".status.conditions[?(@.type==\"Ready\")].status"}"#,
    printcolumn = r#"{"name":"Violations","type":"integer","priority":1,"jsonPath":".status.audit.violations"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#,
    printcolumn = r#"{"name":"Message","type":"string","priority":1,"jsonPath":".status.conditions[?(@.type==\"Ready\")].message"}"#
)]
#[serde(rename_all = "camelCase")]
pub struct PolicySpec {
    /// Where the module comes from.
    pub plugin: PluginSource,
    /// The plugin's own settings, validated against its configSchema. At most 256 KiB as JSON. A change starts a
    /// rollout.
    #[serde(default, skip_serializing_if = "Map::is_empty")]
    #[schemars(schema_with = "free_form")]
    pub config: Map<String, Value>,
    /// The service account, in the host's namespace, that the host impersonates for this policy's reads, audits and
    /// rehearsals. The default is policy-NAME.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 253), pattern(SUBDOMAIN_PATTERN))]
    pub service_account_name: Option<String>,
    /// The other objects that the plugin may read.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 128))]
    pub reads: Vec<ReadRule>,
    /// The resource limits of one call of the plugin.
    #[serde(default)]
    pub limits: Limits,
    /// The objects that the plugin evaluates, in the form that an admission webhook uses.
    #[serde(rename = "match")]
    pub matches: Match,
    /// Rules that are waived for some objects, and for the Pods that those objects own. A new exception takes effect at
    /// once, and the removal of one is rehearsed.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 256))]
    pub exceptions: Vec<Exception>,
    /// Where the policy runs. Children: on the children of every controller, before they are written. Admission: on
    /// API requests. Audit: on existing objects, where it only reports.
    #[serde(default = "default_applies_to")]
    #[schemars(length(min = 1, max = 3))]
    pub applies_to: Vec<AppliesTo>,
    /// The time from the end of one audit to the start of the next. The default is 10m, and the minimum is 1s.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub audit_period: Option<Period>,
    /// With Warn, the policy reports violations, but does not deny or change anything.
    #[serde(default)]
    pub mode: Mode,
    /// Whether the plugin may mutate the object.
    #[serde(default)]
    pub mutating: bool,
    /// What happens when the plugin fails or is not loaded. Fail denies the object, and Ignore allows it.
    #[serde(default)]
    pub failure_policy: FailurePolicy,
    /// How a change takes effect. By default it is rehearsed, and held if it would deny anything that
    /// passes today.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rollout: Option<PolicyRolloutSpec>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct PolicyRolloutSpec {
    /// Whether the host rehearses each change. If false, a change takes effect as soon as its revision has loaded.
    /// The default is true.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rehearse: Option<bool>,
    /// Hold a change if the parents that it would newly stall and the objects that it would newly deny exceed this
    /// number in total.
    #[schemars(range(min = 0))]
    pub max_denied: i64,
    /// With Manual, the host holds every change until it is approved.
    pub approval: Approval,
}

/// The parts of a spec, besides the revision, that decide what is denied.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Terms {
    /// The value of spec.match that is in force.
    #[serde(rename = "match")]
    pub matches: Match,
    /// The value of spec.appliesTo that is in force, without Audit.
    pub applies_to: Vec<AppliesTo>,
    /// The value of spec.mode that is in force.
    pub mode: Mode,
    /// The value of spec.mutating that is in force.
    pub mutating: bool,
    /// The value of spec.failurePolicy that is in force.
    pub failure_policy: FailurePolicy,
    /// The value of spec.reads that is in force.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub reads: Vec<ReadRule>,
    /// The exceptions that are in force.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub exceptions: Vec<Exception>,
}

impl WasmPolicy {
    pub fn name(&self) -> &str {
        self.metadata.name.as_deref().unwrap_or_default()
    }

    pub fn service_account(&self) -> String {
        self.spec
            .service_account_name
            .clone()
            .unwrap_or_else(|| format!("policy-{}", self.name()))
    }
}

impl PolicySpec {
    pub fn audit_period(&self) -> Period {
        self.audit_period.unwrap_or(Period::seconds(600))
    }

    /// The settings by which a change is held, or `None` if changes are not rehearsed.
    pub fn gates(&self) -> Option<PolicyRolloutSpec> {
        Some(self.rollout.unwrap_or_default()).filter(|it| it.rehearse != Some(false))
    }

    /// Whether the host may list the objects that this matches, for an audit or for a rehearsal. An edit can add
    /// Admission at any time, and must then be rehearsed, but that alone is no reason to list Secrets.
    pub fn lists_objects(&self) -> bool {
        let may_admit = self.applies_to.contains(&AppliesTo::Admission)
            || !self.matches.may_cover("", "secrets");
        self.applies_to.contains(&AppliesTo::Audit) || (self.gates().is_some() && may_admit)
    }

    /// Says what is wrong with the spec that its schema cannot show.
    pub fn check(&self) -> Result<(), String> {
        if self.matches.pod_templates && !self.matches.judges_pods() {
            return Err(
                "spec.match.podTemplates: no rule of spec.match.rules is for the creation of pods"
                    .into(),
            );
        }
        if self.exceptions.len() > Exception::MOST {
            return Err(format!(
                "spec.exceptions: it has more than {} entries",
                Exception::MOST
            ));
        }
        for (index, exception) in self.exceptions.iter().enumerate() {
            (exception.check())
                .map_err(|(field, cause)| format!("spec.exceptions[{index}].{field}: {cause}"))?;
        }
        Ok(())
    }

    /// Like [`Self::check`], and also says why the spec cannot be enforced on a cluster.
    pub fn check_for_cluster(&self) -> Result<(), String> {
        self.check()?;
        let is_unguarded = Terms::of(self).leaves_labels_unguarded();
        match self
            .exceptions
            .iter()
            .position(|it| !it.selector.is_empty())
        {
            Some(index) if is_unguarded => Err(format!(
                "spec.exceptions[{index}].selector: only admission can keep a tenant from writing those labels; add \
                 Admission to spec.appliesTo, or name the objects"
            )),
            _ => Ok(()),
        }
    }

    /// Fails if an exception names a rule that the plugin does not have.
    pub fn check_rules(&self, plugin: &Description) -> Result<(), String> {
        for (index, exception) in self.exceptions.iter().enumerate() {
            if let Some(rule) = exception
                .rules
                .iter()
                .find(|it| *it != "*" && !plugin.has_rule(it))
            {
                let names = plugin.rule_names();
                let nearest = names.iter().min_by_key(|it| strsim::osa_distance(it, rule));
                return Err(format!(
                    "spec.exceptions[{index}].rules: the policy has no rule {rule:?}; the nearest is {:?}, and `oarlock \
                     inspect` lists them all",
                    nearest.unwrap_or(&plugin.name)
                ));
            }
        }
        Ok(())
    }

    /// How many exceptions have expired. Verdicts change only when this does.
    pub fn expired_exceptions(&self, now: jiff::Timestamp) -> usize {
        self.exceptions
            .iter()
            .filter(|it| it.has_expired(now))
            .count()
    }

    /// Whether an object is denied when the plugin fails or is not loaded.
    pub fn fails_closed(&self) -> bool {
        self.mode == Mode::Enforce && self.failure_policy == FailurePolicy::Fail
    }
}

fn default_applies_to() -> Vec<AppliesTo> {
    vec![AppliesTo::Children]
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Match {
    /// The policy evaluates an object that matches any of these rules.
    #[schemars(length(min = 1, max = 128))]
    pub rules: Vec<MatchRule>,
    /// Only objects in namespaces with these labels.
    #[serde(default, skip_serializing_if = "LabelSelector::is_empty")]
    pub namespace_selector: LabelSelector,
    /// Only objects whose new or old version has these labels.
    #[serde(default, skip_serializing_if = "LabelSelector::is_empty")]
    pub object_selector: LabelSelector,
    /// Only API requests for which all of these CEL conditions are true. Children, audits and `oarlock check`
    /// ignore the conditions.
    // The API server takes 64, and the host adds three of its own.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 61))]
    pub match_conditions: Vec<MatchCondition>,
    /// If true, a policy on Pods also evaluates the Pod that each Deployment, StatefulSet, DaemonSet, ReplicaSet,
    /// ReplicationController, Job and CronJob would make.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub pod_templates: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct MatchCondition {
    /// The condition's name, for error messages.
    pub name: String,
    /// A CEL expression over object, oldObject, request and authorizer, as in an admission webhook.
    pub expression: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct MatchRule {
    /// The API groups to match. "" is the core group, and "*" is every group.
    #[schemars(length(min = 1))]
    pub api_groups: Vec<String>,
    /// The API versions to match. "*" is every version.
    #[serde(default = "default_api_versions")]
    #[schemars(length(min = 1))]
    pub api_versions: Vec<String>,
    /// The resources to match, such as pods or pods/ephemeralcontainers. "*" is every resource.
    #[schemars(length(min = 1))]
    pub resources: Vec<String>,
    /// The operations to match: CREATE, UPDATE, DELETE, CONNECT or "*".
    #[serde(default = "default_operations")]
    #[schemars(
        length(min = 1),
        inner(pattern(r"^(CREATE|UPDATE|DELETE|CONNECT|\*)$"))
    )]
    pub operations: Vec<String>,
    /// If true, the plugin evaluates these objects in a separate call that can only warn. The rule denies nothing,
    /// even if the plugin fails or no host is running.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub advisory: bool,
}

impl Match {
    /// The rules that are advisory, or those that are not.
    pub fn rules_with(&self, advisory: bool) -> impl Iterator<Item = &MatchRule> {
        self.rules
            .iter()
            .filter(move |rule| rule.advisory == advisory)
    }

    pub fn has_advisory_rules(&self) -> bool {
        self.rules_with(true).next().is_some()
    }

    /// Whether any rule is for the creation of Pods.
    pub fn judges_pods(&self) -> bool {
        self.rules.iter().any(MatchRule::is_for_new_pods)
    }

    /// Whether any rule is for a kind that workloads make, and whose objects can so have a workload's exception.
    pub fn judges_made_objects(&self) -> bool {
        let made = [("", "pods"), ("apps", "replicasets"), ("batch", "jobs")];
        made.iter()
            .any(|(group, plural)| self.may_cover(group, plural))
    }

    /// The rules, and with `podTemplates` those for the workloads.
    pub fn rules_with_workloads(&self) -> impl Iterator<Item = &MatchRule> {
        static WORKLOADS: LazyLock<Vec<MatchRule>> =
            LazyLock::new(|| MatchRule::for_workloads(|_| true));
        self.rules
            .iter()
            .chain(WORKLOADS.iter().filter(|_| self.pod_templates))
    }

    /// Whether any rule is for this resource or one of its subresources, in any version.
    pub fn may_cover(&self, group: &str, plural: &str) -> bool {
        let listed = |list: &[String], name: &str| {
            list.iter()
                .any(|it| [Some("*"), Some(name)].contains(&it.split('/').next()))
        };
        let mut rules = self.rules_with_workloads();
        rules.any(|rule| listed(&rule.api_groups, group) && listed(&rule.resources, plural))
    }
}

impl MatchRule {
    /// One rule for each API group of the workloads for which `is_wanted` returns true.
    pub fn for_workloads(is_wanted: impl Fn(&Workload) -> bool) -> Vec<Self> {
        let wanted: Vec<_> = Workload::ALL.iter().filter(|it| is_wanted(it)).collect();
        let rule = |workloads: &[&Workload]| Self {
            api_groups: vec![workloads[0].group.into()],
            api_versions: vec!["v1".into()],
            resources: workloads.iter().map(|it| it.plural.into()).collect(),
            operations: default_operations(),
            advisory: false,
        };
        wanted
            .chunk_by(|one, other| one.group == other.group)
            .map(rule)
            .collect()
    }

    pub fn is_for_new_pods(&self) -> bool {
        let listed = |list: &[String], wanted| list.iter().any(|it| it == "*" || it == wanted);
        listed(&self.api_groups, "")
            && listed(&self.api_versions, "v1")
            && listed(&self.operations, "CREATE")
            && listed(&self.whole_resources(), "pods")
    }

    /// The resources, or `*`, whose objects themselves are matched and not just a subresource.
    pub fn whole_resources(&self) -> Vec<String> {
        let whole = |entry: &String| match entry.split_once('/') {
            None => Some(entry.clone()),
            Some((resource, subresource)) => (subresource == "*").then(|| resource.to_owned()),
        };
        self.resources.iter().filter_map(whole).collect()
    }
}

fn default_api_versions() -> Vec<String> {
    vec!["*".into()]
}

fn default_operations() -> Vec<String> {
    vec!["CREATE".into(), "UPDATE".into()]
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum AppliesTo {
    Children,
    Admission,
    Audit,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum Mode {
    #[default]
    Enforce,
    Warn,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum FailurePolicy {
    #[default]
    Fail,
    Ignore,
}
