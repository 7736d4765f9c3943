//! The CEL runtime, beside the API server's own ValidatingAdmissionPolicies.

use std::collections::BTreeSet;

use super::stage::*;
use crate::support::*;

const API_VERSION: &str = "admissionregistration.k8s.io/v1";
const NAMESPACES: [(&str, &str); 3] = [("gold", "gold"), ("silver", "silver"), ("plain", "")];

/// Each is true of some objects, false of others, and for many an error on yet others.
const CONDITIONS: [&str; 26] = [
    "object.metadata.name.endsWith('1')",
    "has(object.metadata.labels) && 'team' in object.metadata.labels",
    "object.metadata.labels.team == 'a'",
    "object.metadata.?labels.?tier.orValue('none') != 'db'",
    "object.spec.replicas <= 2",
    "object.kind != 'Deployment' || object.spec.strategy.rollingUpdate.maxSurge == '25%'",
    "request.namespace != 'silver'",
    "request.kind.kind == 'Pod' && request.operation == 'CREATE'",
    "request.resource.resource.startsWith('d') || request.requestKind.group == ''",
    "request.name.size() % 2 == 0",
    "oldObject == null",
    "namespaceObject.metadata.labels.tier == 'gold'",
    "namespaceObject != null && namespaceObject.metadata.name.matches('^(gold|plain)$')",
    "params.data.registry in ['a.example', 'b.example']",
    "params != null && object.metadata.name < params.data.last",
    "variables.containers.all(c, c.image.startsWith(params.data.registry))",
    "variables.containers.all(c, c.imagePullPolicy == 'IfNotPresent')",
    "variables.containers.exists(c, has(c.resources.requests))",
    "variables.containers.all(c, quantity(c.resources.limits.cpu).isLessThan(quantity('1')))",
    "variables.containers.all(c, !has(c.resources.limits) || c.resources.limits.cpu == '500m')",
    "variables.containers.all(c, !has(c.ports) || c.ports.all(p, p.protocol == 'TCP' && p.containerPort > 1024))",
    "variables.containers.all(i, c, c.image.split(':').size() > i)",
    "!has(variables.pod.hostPID)",
    "variables.pod.securityContext.?runAsUser.orValue(0) > 0",
    "sets.contains(['a', 'b'], variables.containers.map(c, c.name))",
    "size(variables.containers) / (size(variables.containers) - 1) > 0",
];
const MESSAGES: [&str; 6] = [
    "object.kind + ' ' + string(object.metadata.name) + ' is refused'",
    "'%d containers'.format([size(variables.containers)])",
    "'team ' + string(object.metadata.labels.team)",
    "'  '",
    r"'two\nlines'",
    "' not for ' + request.namespace + ' '",
];

struct Random(fastrand::Rng);

impl Random {
    fn one_of<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.0.usize(..choices.len())].clone()
    }

    /// One of the choices, or null.
    fn maybe(&mut self, choices: &[Value]) -> Value {
        if self.0.bool() {
            self.one_of(choices)
        } else {
            Value::Null
        }
    }

    fn resource_rule(&mut self) -> Value {
        let (group, resources) = self.one_of(&[
            ("", &["pods"][..]),
            ("apps", &["deployments"]),
            ("", &["pods", "configmaps"]),
            ("*", &["pods", "deployments", "configmaps"]),
            ("apps", &["*"]),
        ]);
        let version = self.one_of(&["v1", "*"]);
        let operation = self.one_of(&["CREATE", "CREATE", "CREATE", "*"]);
        let scope = self.one_of(&[
            "*",
            "*",
            "Namespaced",
            "Namespaced",
            "Namespaced",
            "Cluster",
        ]);
        let names = if self.0.u8(..5) == 0 {
            json!(["o1", "o2", "o3", "o11"])
        } else {
            json!([])
        };
        json!({"apiGroups": [group], "apiVersions": [version], "operations": [operation], "resources": resources, "scope": scope, "resourceNames": names})
    }

    fn match_resources(&mut self, rules: usize) -> Value {
        let by_name =
            json!({"key": "kubernetes.io/metadata.name", "operator": "NotIn", "values": ["plain"]});
        let namespaces = [
            json!({"matchExpressions": [{"key": "tier", "operator": "Exists"}]}),
            json!({"matchExpressions": [by_name]}),
            json!({}),
        ];
        let objects = [
            json!({"matchExpressions": [{"key": "team", "operator": "NotIn", "values": ["b"]}]}),
            json!({}),
        ];
        let excluded = usize::from(self.0.u8(..6) == 0);
        json!({
            "resourceRules": Value::from_iter((0..rules).map(|_| self.resource_rule())),
            "excludeResourceRules": Value::from_iter((0..excluded).map(|_| self.resource_rule())),
            "namespaceSelector": self.maybe(&namespaces),
            "objectSelector": self.maybe(&objects),
            "matchPolicy": self.one_of(&["Exact", "Equivalent"]),
        })
    }

    /// A policy and its binding.
    fn policy(&mut self, name: &str, action: &str) -> [Value; 2] {
        let validations = (0..self.0.usize(1..3)).map(|_| {
            json!({"expression": self.one_of(&CONDITIONS), "message": self.maybe(&[json!("a plain message")]), "messageExpression": self.maybe(&MESSAGES.map(Value::from))})
        });
        let validations = Value::from_iter(validations);
        // A match condition can use no variable.
        let conditions = (0..self.0.usize(..3)).map(|index| json!({"name": format!("c{index}"), "expression": self.one_of(&CONDITIONS[1..15])}));
        let conditions = Value::from_iter(conditions);
        let policy = json!({
            "failurePolicy": self.one_of(&["Fail", "Ignore"]),
            "paramKind": {"apiVersion": "v1", "kind": "ConfigMap"},
            "matchConstraints": self.match_resources(2),
            "matchConditions": conditions,
            "variables": [
                {"name": "pod", "expression": "object.kind == 'Pod' ? object.spec : object.spec.template.spec"},
                {"name": "containers", "expression": "variables.pod.containers"},
            ],
            "validations": validations,
        });
        // A binding that lacks its parameters denies, and the API server would then name no other denial.
        let missing = if action == "Deny" { "Deny" } else { "Allow" };
        let references = [
            json!({"name": "one", "namespace": "default"}),
            json!({"selector": {"matchLabels": {"params": "yes"}}, "namespace": "default"}),
            json!({"name": "local"}),
        ];
        let reference = merged(
            self.one_of(&references),
            json!({"parameterNotFoundAction": missing}),
        );
        let rules = self.0.usize(..2);
        let binding = json!({"policyName": name, "validationActions": [action], "paramRef": reference, "matchResources": self.match_resources(rules)});
        [("ValidatingAdmissionPolicy", policy), ("ValidatingAdmissionPolicyBinding", binding)]
            .map(|(kind, spec)| json!({"apiVersion": API_VERSION, "kind": kind, "metadata": {"name": name}, "spec": spec}))
    }

    fn subject(&mut self, index: usize) -> Value {
        let containers = ["a", "b", "c"][..self.0.usize(1..4)].iter().map(|name| {
            let limits = [json!({"limits": {"cpu": 0.5}}), json!({"limits": {"cpu": 2}}), json!({"limits": {"cpu": "500m"}, "requests": {"cpu": "100m"}})];
            let image = self.one_of(&["a.example/web:1", "a.example/web", "b.example/db:latest", "b.example:5000/db"]);
            json!({"name": name, "image": image, "resources": self.maybe(&limits), "ports": self.maybe(&[json!([{"containerPort": 80}]), json!([{"containerPort": 8080}]), json!([])])})
        });
        let containers = Value::from_iter(containers);
        let pod = json!({"spec": {"containers": containers, "hostPID": self.maybe(&[json!(true), json!(false)]), "securityContext": self.maybe(&[json!({"runAsUser": 7})])}});
        let name = format!("{}/o{index}", self.one_of(&NAMESPACES).0);
        let subject = match self.0.u8(..5) {
            0 => object("ConfigMap", &name, json!({})),
            1 | 2 => object("Pod", &name, pod),
            _ => merged(
                workload("Deployment", &name, pod),
                json!({"spec": {"replicas": self.maybe(&[json!(2), json!(5)])}}),
            ),
        };
        merged(
            subject,
            json!({"metadata": {"labels": self.maybe(&[json!({"team": "a"}), json!({"team": "b", "tier": "db"}), json!({"tier": "web"})])}}),
        )
    }
}

/// The denials and the warnings of one request, each as "[policy] message".
#[derive(Debug, PartialEq)]
struct Verdict {
    denials: BTreeSet<String>,
    warnings: BTreeSet<String>,
}

fn ask_api_server(world: &World, subject: &Value) -> Verdict {
    let file = world.scratch.write("subject.json", subject.to_string());
    let ran = world.kubectl(&[
        "create",
        "--dry-run=server",
        "--validate=false",
        "-f",
        &file,
    ]);
    let mut verdict = Verdict {
        denials: BTreeSet::new(),
        warnings: BTreeSet::new(),
    };
    for line in ran
        .err
        .lines()
        .filter(|it| !it.starts_with("Warning: spec."))
    {
        let (_, named) = line.split_once("ValidatingAdmissionPolicy '").expect(line);
        let (policy, rest) = named.split_once('\'').unwrap();
        let finding = format!("[{policy}] {}", rest.split_once(": ").unwrap().1);
        match line.starts_with("Warning") {
            true => verdict.warnings.insert(finding),
            false => verdict.denials.insert(finding),
        };
    }
    verdict
}

/// `OARLOCK_TEST_SEED` and `OARLOCK_TEST_SEQUENCES` choose the first seed and how many are tried.
#[test]
fn slow_generated_policies_and_objects_get_the_api_servers_verdicts_and_messages() {
    let runtime = built_plugin("cel");
    let first = setting("OARLOCK_TEST_SEED", 0);
    for seed in first..first + setting("OARLOCK_TEST_SEQUENCES", 2) {
        let (world, mut random) = (World::bare(), Random(fastrand::Rng::with_seed(seed)));
        let namespace = |(name, tier): (&str, &str)| {
            world.namespace(name);
            world.patch(
                "Namespace",
                name,
                json!({"metadata": {"labels": {"tier": Some(tier).filter(|it| !it.is_empty())}}}),
            )
        };
        let namespaces = NAMESPACES.map(namespace);
        let params = |name, registry, last| {
            object(
                "ConfigMap",
                name,
                json!({"metadata": {"labels": {"params": "yes"}}, "data": {"registry": registry, "last": last}}),
            )
        };
        let packed = [
            params("default/one", "a.example", "o5"),
            params("default/two", "c.example", "o2"),
        ];
        let local = [
            params("gold/local", "b.example", "o7"),
            params("silver/local", "a.example", "o3"),
        ];
        world.apply_all(packed.iter().chain(&local).cloned());

        let action = |index| if index == 0 { "Deny" } else { "Warn" };
        let mut files: Vec<_> = (0..30)
            .flat_map(|index| random.policy(&format!("p{index}"), action(index)))
            .collect();
        let mut last = random.policy("last", "Warn");
        last[0]["spec"] = json!({"paramKind": rule("ConfigMap"), "matchConstraints": {"resourceRules": [{"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["secrets"]}]}, "validations": [{"expression": "false"}]});
        last[1]["spec"] = json!({"policyName": "last", "validationActions": ["Warn"], "paramRef": {"name": "one", "namespace": "default", "parameterNotFoundAction": "Deny"}});
        files.extend(last);
        let list = |name, items: &[Value]| {
            world.scratch.write(
                name,
                json!({"apiVersion": "v1", "kind": "List", "items": items}).to_string(),
            )
        };
        let policies = list("policies.json", &files);
        world.kubectl(&["create", "-f", &policies]).ok();
        eventually("the API server has the policies", || {
            !ask_api_server(&world, &object("Secret", "gold/probe", json!({})))
                .warnings
                .is_empty()
        });

        let module = world.scratch.path("policies.wasm");
        offline(&[
            "pack",
            &runtime,
            &policies,
            &list("params.json", &packed),
            "-o",
            &module,
        ])
        .ok();
        let subjects: Vec<_> = (0..100).map(|index| random.subject(index)).collect();
        let reads = list("reads.json", &[&namespaces[..], &local].concat());
        let checked = offline(&[
            "check",
            &module,
            "-f",
            &list("subjects.json", &subjects),
            "--reads",
            &reads,
            "-o",
            "json",
        ]);
        let report: Value = serde_json::from_str(&checked.out).expect(&checked.err);

        let mut messages = BTreeSet::new();
        for (subject, result) in subjects.iter().zip(report["results"].as_array().unwrap()) {
            let found = |field: &str| {
                result[field]
                    .as_array()
                    .into_iter()
                    .flatten()
                    .map(|it| text(it).replacen("cel: ", "", 1))
                    .collect()
            };
            let (mut ours, theirs) = (
                Verdict {
                    denials: found("denials"),
                    warnings: found("warnings"),
                },
                ask_api_server(&world, subject),
            );
            // The API server names only the first denial.
            if !theirs.denials.is_empty() {
                ours.denials.retain(|it| theirs.denials.contains(it));
            }
            let differences = Vec::from_iter(ours.warnings.symmetric_difference(&theirs.warnings));
            assert!(
                ours == theirs,
                "seed {seed}: {subject}\n{differences:#?}\nours: {ours:#?}\ntheirs: {theirs:#?}"
            );
            messages.extend(ours.warnings.into_iter().chain(ours.denials));
        }
        println!("seed {seed}: {} different findings", messages.len());
        assert!(messages.len() > 15);
    }
}

#[test]
fn slow_a_pack_is_rehearsed_enforced_on_workloads_and_audited_and_takes_an_exception() {
    let Stage { world, .. } = &Stage::new();
    let (runtime, module) = (built_plugin("cel"), world.scratch.path("policies.wasm"));
    let folder = in_repo("plugins/cel/testdata/policies");
    offline(&["pack", &runtime, &folder, "-o", &module]).ok();
    world.patch(
        "Namespace",
        "shop",
        json!({"metadata": {"labels": {"tier": "production"}}}),
    );
    let web = |name, image| workload("Deployment", name, pod_spec(image));
    world.apply(web("shop/old", "nginx"));

    let load = [
        "load",
        &module,
        "--yes",
        "--applies-to=children,admission,audit",
        "--pod-templates",
    ];
    world.oarlock(&load).exits(1, "deny 1 object");
    let exceptions =
        "- {rules: [trusted-images], namespaces: [shop], names: [old], reason: it moves in June}";
    let file = world.scratch.write("exceptions.yaml", exceptions);
    world
        .oarlock(&[&load[..], &["--exceptions", &file]].concat())
        .ok();
    until_denied(
        world,
        &web("shop/new", "nginx"),
        "cel: [trusted-images] spec.template: the image nginx is not trusted",
    );
    let file = world.scratch.write(
        "new.json",
        web("shop/new", "registry.example/web").to_string(),
    );
    world
        .kubectl(&["create", "--dry-run=server", "-f", &file])
        .exits(0, "Warning: cel: [two-replicas] run at least two");

    // An audit that remembers its verdicts still sees a change to what they have read.
    let counts = |actions: &[(&str, &str)]| {
        Value::from_iter(
            actions
                .iter()
                .map(|(rule, action)| json!({"rule": rule, "action": action, "objects": 1})),
        )
    };
    world.patch(POLICY, "cel", json!({"spec": {"auditPeriod": "1s"}}));
    let both = counts(&[("trusted-images", "skip"), ("two-replicas", "warn")]);
    world.wait(POLICY, "cel", |it| {
        it["status"]["audit"]["rules"] == both
            && it["status"]["audit"]["observedGeneration"] == it["metadata"]["generation"]
    });
    world.patch(
        "Namespace",
        "shop",
        json!({"metadata": {"labels": {"tier": null}}}),
    );
    world.wait(POLICY, "cel", |it| {
        it["status"]["audit"]["rules"] == counts(&[("trusted-images", "skip")])
    });
}
