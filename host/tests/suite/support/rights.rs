//! The RBAC of hosts, controllers and policies. It comes from the chart and from `oarlock load`, as a user's does.

use std::{collections::BTreeMap, sync::LazyLock};

use parking_lot::Mutex;

use super::*;

const RBAC_KINDS: [&str; 5] = [
    "ServiceAccount",
    "ClusterRole",
    "ClusterRoleBinding",
    "Role",
    "RoleBinding",
];

impl World {
    /// Gives the host the RBAC that the chart grants when the webhook is on.
    pub fn allow_webhook(&self) {
        static RBAC: LazyLock<Vec<Value>> = LazyLock::new(|| {
            let printed = run(Command::new("helm")
                .args([
                    "template",
                    "oarlock",
                    &in_repo("deploy/chart"),
                    "-n",
                    "oarlock-system",
                ])
                .args(["--set", "webhook.enabled=true", "-s", "templates/rbac.yaml"]));
            let documents = oarlock_manifests::files::documents_in("the chart", &printed.ok());
            documents.unwrap().into_iter().map(|it| it.value).collect()
        });
        for object in RBAC.iter() {
            // `install` applies the same objects as this manager.
            let path = Client::path(text(&object["kind"]), &Client::name_of(object))
                + "?fieldManager=kubectl";
            self.call("PATCH", &path, Some(("apply-patch+yaml", object)))
                .unwrap();
        }
    }

    /// Applies the service account, roles and bindings that `oarlock load` makes for this WasmController or
    /// WasmPolicy. A role keeps the rules that it has, as under `load` until a rollout has ended.
    pub fn allow_as_load_does(&self, resource: &Value) {
        self.widen(rights_of(resource, &json!([])));
    }

    /// Adds what `load` grants the controller `puppet` if its plugin asks for these `rbacRules`. The API server
    /// demands them of a plugin whose children are roles or bindings.
    pub fn allow_rbac_rules(&self, rules: Value) {
        let spec = self.get("WasmController", "puppet")["spec"].take();
        self.widen(rights_of(
            &object("WasmController", "puppet", json!({"spec": spec})),
            &rules,
        ));
    }

    fn widen(&self, rights: Vec<Value>) {
        for mut object in rights {
            let live = self.find(text(&object["kind"]), &Client::name_of(&object));
            if let Some(wanted) = object.get_mut("rules").and_then(Value::as_array_mut)
                && let Some(live) = live
            {
                let mut rules = live["rules"].as_array().unwrap().clone();
                wanted.retain(|rule| !rules.contains(rule));
                rules.append(wanted);
                *wanted = rules;
            }
            self.apply(object);
        }
    }

    /// Gives a service account every right. It is only for a test that shows that the grant alone stops a plugin.
    pub fn allow_everything(&self, account: &str) {
        let subject =
            json!({"kind": "ServiceAccount", "name": account, "namespace": "oarlock-system"});
        self.apply(object(
            "ClusterRoleBinding",
            account,
            json!({"roleRef": {"kind": "ClusterRole", "name": "cluster-admin"}, "subjects": [subject]}),
        ));
    }

    /// Gives a service account of the host's namespace every right in one API group, in these
    /// namespaces or, if there are none, in all.
    pub fn allow_group(&self, account: &str, group: &str, namespaces: &[&str]) {
        let name = format!("{account}-{group}-all");
        self.apply(object(
            "ClusterRole",
            &name,
            json!({"rules": [{"apiGroups": [group], "resources": ["*"], "verbs": ["*"]}]}),
        ));
        let subject =
            json!({"kind": "ServiceAccount", "name": account, "namespace": "oarlock-system"});
        let binding =
            json!({"roleRef": {"kind": "ClusterRole", "name": name}, "subjects": [subject]});
        if namespaces.is_empty() {
            self.apply(object("ClusterRoleBinding", &name, binding.clone()));
        }
        for namespace in namespaces {
            self.apply(object(
                "RoleBinding",
                &format!("{namespace}/{name}"),
                binding.clone(),
            ));
        }
    }

    /// Makes a service account in `namespace` that has these ClusterRoles there alone, and returns its kubeconfig.
    pub fn user_with(&self, namespace: &str, name: &str, roles: &[&str]) -> String {
        self.apply(object(
            "ServiceAccount",
            &format!("{namespace}/{name}"),
            json!({}),
        ));
        for role in roles {
            let subject = json!({"kind": "ServiceAccount", "name": name, "namespace": namespace});
            let binding =
                json!({"roleRef": {"kind": "ClusterRole", "name": role}, "subjects": [subject]});
            self.apply(object(
                "RoleBinding",
                &format!("{namespace}/{name}-{role}"),
                binding,
            ));
        }
        let token = self
            .kubectl(&["create", "token", "-n", namespace, name])
            .ok();
        self.kubeconfig_for(token.trim(), &self.url)
    }

    pub fn oarlock_as(&self, kubeconfig: &str, arguments: &[&str]) -> Ran {
        run(self.command().env("KUBECONFIG", kubeconfig).args(arguments))
    }

    /// Asks `kubectl auth can-i`, with these arguments. Panics if it gives no answer or does not know the resource.
    #[track_caller]
    pub fn allows(&self, arguments: &str) -> bool {
        let arguments = ["auth", "can-i"].into_iter().chain(arguments.split(' '));
        let ran = self.kubectl(&Vec::from_iter(arguments));
        assert!(!ran.err.contains("doesn't have a resource type"), "{ran:?}");
        match ran.out.split_whitespace().next() {
            Some("yes") => true,
            Some("no") => false,
            _ => panic!("{ran:?}"),
        }
    }
}

/// The RBAC that `load --dry-run` prints for a puppet, when this resource is its `--base`.
fn rights_of(resource: &Value, rbac_rules: &Value) -> Vec<Value> {
    // Most tests ask for one of a few grants, so each is worked out once.
    static KNOWN: Mutex<BTreeMap<String, Vec<Value>>> = Mutex::new(BTreeMap::new());

    // These fields have no part in RBAC, and some tests give them values that `load` would refuse.
    let unused = json!({"spec": {"plugin": null, "config": null, "limits": null}});
    let mut base = merged(resource.clone(), unused);
    if base["kind"] == "WasmController" {
        base = merged(base, json!({"spec": {"rollout": null}}));
    }
    let finalizes = resource["spec"]["plugin"]["file"]["path"] == "puppet-finalizing.wasm";
    let puppet = if finalizes {
        "puppet-finalizing"
    } else {
        "puppet"
    };
    let key = format!("{base} {puppet} {rbac_rules}");
    if let Some(rights) = KNOWN.lock().get(&key) {
        return rights.clone();
    }

    let mut description = json!({"name": "puppet", "rbacRules": rbac_rules});
    if base["spec"]["parent"]["kind"] == "Giant" {
        // With no cluster to ask, `load` learns only from a plugin's CRD that a kind is cluster-scoped.
        description["parent"] = rule("Giant");
        description["crd"] = crd("Giant", "Cluster", true);
        base["spec"]["parent"]["manageCrd"] = false.into();
    }
    let module = if base["kind"] == "WasmPolicy" {
        described_policy(&description)
    } else {
        described(puppet, &description)
    };
    let mut rights = dry_run_of_load(&module, &base);
    rights.retain(|object| RBAC_KINDS.contains(&text(&object["kind"])));
    KNOWN.lock().insert(key, rights.clone());
    rights
}

fn dry_run_of_load(module: &[u8], base: &Value) -> Vec<Value> {
    let scratch = Scratch::default();
    let module = scratch.write("puppet.wasm", module);
    let file = scratch.write("base.json", base.to_string());
    let name = text(&base["metadata"]["name"]);
    let flags = ["--dry-run", "--base", &file, "--name", name, "-o", "json"];
    let mut printed = offline(&[&["load", &module], &flags[..]].concat()).json();
    serde_json::from_value(printed["items"].take()).unwrap()
}
