//! The pod-security plugin against the API server's own PodSecurity admission, on generated Pods.

use fastrand::Rng;

use crate::support::*;

const PODS: usize = 800;

/// Edits that fit both a Pod's securityContext and a container's.
fn shared_edits() -> Vec<Value> {
    let mut edits = json!([
        {"runAsNonRoot": null}, {"runAsNonRoot": false}, {"runAsNonRoot": true}, {"runAsUser": 0}, {"runAsUser": 1000}, {"runAsGroup": 0},
        {"seccompProfile": null}, {"seLinuxOptions": {"user": "root"}}, {"seLinuxOptions": {"role": "admin"}}, {"seLinuxOptions": {"level": "s0"}},
        {"windowsOptions": {"hostProcess": false}},
    ])
    .as_array()
    .unwrap()
    .clone();
    edits.extend(
        ["container_t", "container_engine_t", "spc_t", ""]
            .map(|name| json!({"seLinuxOptions": {"type": name}})),
    );
    for profile in ["seccompProfile", "appArmorProfile"] {
        let profile = |name: &str| json!({profile: {"type": name, "localhostProfile": (name == "Localhost").then_some("own")}});
        edits.extend(["RuntimeDefault", "Unconfined", "Localhost"].map(profile));
    }
    edits
}

fn container_edits() -> Vec<Value> {
    let own = json!([
        {"privileged": true, "allowPrivilegeEscalation": null}, {"privileged": false}, {"allowPrivilegeEscalation": true}, {"allowPrivilegeEscalation": null},
        {"capabilities": null}, {"capabilities": {"drop": ["NET_RAW"]}}, {"capabilities": {"drop": ["all"]}}, {"procMount": "Default"}, {"procMount": "Unmasked"},
    ]);
    let added = [
        "NET_BIND_SERVICE",
        "CHOWN",
        "SYS_CHROOT",
        "NET_RAW",
        "CAP_CHOWN",
    ]
    .map(|name| json!({"capabilities": {"add": [name]}}));
    let mut edits: Vec<_> = own
        .as_array()
        .unwrap()
        .iter()
        .cloned()
        .chain(added)
        .chain(shared_edits())
        .map(|context| json!({"securityContext": context}))
        .collect();
    edits.extend(
        [0, 8080].map(|port| json!({"ports": [{"containerPort": 8080, "hostPort": port}]})),
    );
    for host in ["", "elsewhere.example"] {
        edits.extend([
            json!({"livenessProbe": {"httpGet": {"port": 80, "host": host}}}),
            json!({"startupProbe": {"tcpSocket": {"port": 80, "host": host}}}),
        ]);
        edits.push(json!({"lifecycle": {"preStop": {"httpGet": {"port": 80, "host": host}}}}));
    }
    edits
}

fn pod_edits() -> Vec<Value> {
    let mut specs: Vec<_> = shared_edits()
        .into_iter()
        .map(|context| json!({"securityContext": context}))
        .collect();
    specs.extend(
        ["hostNetwork", "hostPID", "hostIPC", "hostUsers"]
            .into_iter()
            .flat_map(|field| [json!({field: true}), json!({field: false})]),
    );
    specs.extend(
        [
            "kernel.shm_rmid_forced",
            "net.ipv4.tcp_syncookies",
            "net.ipv4.tcp_rmem",
            "net.ipv4.tcp_fin_timeout",
            "net.core.somaxconn",
            "kernel.msgmax",
        ]
        .map(|name| json!({"securityContext": {"sysctls": [{"name": name, "value": "1"}]}})),
    );
    let volumes = json!([{}, {"emptyDir": {}}, {"hostPath": {"path": "/"}}, {"nfs": {"server": "a", "path": "/"}}, {"secret": {"secretName": "a"}}, {"csi": {"driver": "a"}}, {"gitRepo": {"repository": "a"}}]);
    specs.extend(
        volumes
            .as_array()
            .unwrap()
            .iter()
            .map(|source| json!({"volumes": [merged(json!({"name": "v"}), source.clone())]})),
    );
    let annotations = ["runtime/default", "unconfined", "localhost/own"].map(|profile| json!({"metadata": {"annotations": {"container.apparmor.security.beta.kubernetes.io/c0": profile}}}));
    specs
        .into_iter()
        .map(|spec| json!({"spec": spec}))
        .chain(annotations)
        .collect()
}

fn generate(random: &mut Rng, index: usize) -> Value {
    let is_windows = random.u8(..10) == 0;
    let edited = |base: Value, edits: Vec<Value>, most: usize, random: &mut Rng| {
        (0..random.usize(..=most)).fold(base, |it, _| {
            merged(it, random.choice(&edits).unwrap().clone())
        })
    };
    let mut container = |number: usize| {
        let context = if is_windows {
            json!({})
        } else {
            json!({"allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}})
        };
        edited(
            json!({"name": format!("c{number}"), "image": "a", "securityContext": context}),
            container_edits(),
            1,
            random,
        )
    };
    let mut spec = json!({"containers": [container(0), container(1)], "initContainers": [merged(container(2), json!({"restartPolicy": "Always"}))], "securityContext": {"runAsNonRoot": true}});
    spec = merged(
        spec,
        if is_windows {
            json!({"os": {"name": "windows"}})
        } else {
            json!({"securityContext": {"seccompProfile": {"type": "RuntimeDefault"}}})
        },
    );
    edited(
        object("Pod", &format!("p{index}"), json!({"spec": spec})),
        pod_edits(),
        2,
        random,
    )
}

#[test]
fn generated_pods_get_the_api_servers_verdict() {
    let world = World::new();
    let create = |namespace: &str, pod: &Value| {
        world.call(
            "POST",
            &format!("/api/v1/namespaces/{namespace}/pods?dryRun=All"),
            Some(("json", pod)),
        )
    };
    let mut random = Rng::with_seed(34);
    let pods: Vec<_> = (0..PODS)
        .map(|index| generate(&mut random, index))
        .filter(|pod| create("shop", pod).is_ok())
        .collect();
    assert!(pods.len() >= 500, "only {} are valid", pods.len());
    let file = world.scratch.write(
        "pods.json",
        json!({"kind": "List", "items": pods}).to_string(),
    );

    // Each version is the last before a rule changed.
    let standards = [
        ("baseline", "latest"),
        ("restricted", "latest"),
        ("baseline", "v1.18"),
        ("baseline", "v1.30"),
        ("restricted", "v1.21"),
        ("restricted", "v1.24"),
    ];
    let minor = world.minor_version();
    let is_older = minor < 34;
    for (level, version) in standards {
        let namespace = &format!("{level}-{}", version.replace('.', "-"));
        world.namespace(namespace);
        let labels = json!({"pod-security.kubernetes.io/enforce": level, "pod-security.kubernetes.io/enforce-version": version});
        world.patch(
            "Namespace",
            namespace,
            json!({"metadata": {"labels": labels}}),
        );
        eventually("the level holds", || {
            create(
                namespace,
                &object(
                    "Pod",
                    "p",
                    merged(pod_spec("a"), json!({"spec": {"hostPID": true}})),
                ),
            )
            .is_err()
        });
        // To an API server, `latest` means its own version.
        let version = match version {
            "latest" => format!("v1.{minor}"),
            _ => version.to_owned(),
        };
        let config = world
            .scratch
            .write("config.yaml", format!("level: {level}\nversion: {version}"));
        let results = offline(&[
            "check",
            &plugin("pod-security"),
            "-f",
            &file,
            "--config",
            &config,
            "-o",
            "json",
        ])
        .json();
        let mut denied = 0;
        for (pod, ours) in pods.iter().zip(results["results"].as_array().unwrap()) {
            let theirs = create(namespace, pod)
                .map(drop)
                .map_err(|error| error.to_string());
            // An older API server has no rule on the hosts of probes, and may silently drop
            // procMount.
            let is_newer = ours["denials"].as_array().is_some_and(|all| {
                all.iter().all(|it| {
                    [".host: ", ".procMount: "]
                        .iter()
                        .any(|field| text(it).contains(field))
                })
            });
            assert!(
                theirs.is_err() == (ours["verdict"] == "denied") || (is_newer && is_older),
                "{namespace}: {pod}\n{ours}\n{theirs:?}"
            );
            denied += usize::from(theirs.is_err());
        }
        println!("{namespace}: {denied} of {} denied", pods.len());
        assert!((pods.len() / 5..pods.len() * 4 / 5).contains(&denied));
    }
}

#[test]
fn every_built_in_workload_is_judged_by_its_template() {
    let template = json!({"spec": {"hostIPC": true}});
    let mut workloads = vec![
        ("v1", "PodTemplate", json!({"template": template})),
        (
            "batch/v1",
            "CronJob",
            json!({"spec": {"jobTemplate": {"spec": {"template": template}}}}),
        ),
    ];
    let usual = [
        ("v1", "ReplicationController"),
        ("batch/v1", "Job"),
        ("apps/v1", "Deployment"),
        ("apps/v1", "ReplicaSet"),
        ("apps/v1", "StatefulSet"),
        ("apps/v1", "DaemonSet"),
    ];
    workloads.extend(
        usual.map(|(version, kind)| (version, kind, json!({"spec": {"template": template}}))),
    );
    let items: Vec<_> = workloads
        .into_iter()
        .map(|(version, kind, fields)| {
            merged(object(kind, "a", fields), json!({"apiVersion": version}))
        })
        .collect();
    let scratch = Scratch::default();
    let ran = offline(&[
        "check",
        &plugin("pod-security"),
        "-f",
        &scratch.write(
            "all.json",
            json!({"kind": "List", "items": items}).to_string(),
        ),
    ])
    .exits(1, "");
    assert_eq!(
        ran.out.matches("template.spec.hostIPC").count(),
        8,
        "{}",
        ran.out
    );
}

#[test]
fn an_exempt_user_runtime_class_or_namespace_is_not_judged() {
    let scratch = Scratch::default();
    let exemptions =
        json!({"usernames": ["root"], "runtimeClasses": ["gvisor"], "namespaces": ["infra"]});
    let config = scratch.write("config.json", json!({"exemptions": exemptions}).to_string());
    let pod = |name, class: &str| {
        object(
            "Pod",
            name,
            json!({"spec": {"hostPID": true, "runtimeClassName": class}}),
        )
    };
    let by = |user: &str| {
        let request = json!({"object": pod("shop/a", "runc"), "userInfo": {"username": user}});
        json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": request})
    };
    let items = [
        by("root"),
        pod("shop/a", "gvisor"),
        pod("infra/a", "runc"),
        by("other"),
    ];
    let file = scratch.write(
        "all.json",
        json!({"kind": "List", "items": items}).to_string(),
    );
    let module = plugin("pod-security");
    let ran = offline(&[
        "check", &module, "-f", &file, "--config", &config, "-o", "json",
    ])
    .json();
    let verdicts = [0, 1, 2, 3].map(|index| text(&ran["results"][index]["verdict"]));
    assert_eq!(verdicts, ["allowed", "allowed", "allowed", "denied"]);

    let config = scratch.write("config.yaml", "version: 1.30");
    offline(&["check", &module, "-f", &file, "--config", &config]).exits(2, "/version");
}

#[test]
fn each_version_up_to_the_newest_has_its_own_standard() {
    let scratch = Scratch::default();
    let check = |version: &str, spec: Value| {
        let pod = merged(object("Pod", "a", pod_spec("a")), json!({"spec": spec}));
        let file = scratch.write("pod.json", pod.to_string());
        let config = scratch.write("config.yaml", format!("version: {version}"));
        offline(&[
            "check",
            &plugin("pod-security"),
            "-f",
            &file,
            "--config",
            &config,
        ])
    };
    let unmasked = json!({"hostUsers": false, "containers": [{"name": "a", "securityContext": {"procMount": "Unmasked"}}]});
    check("v1.34", unmasked.clone()).exits(1, "procMount");
    check("v1.35", unmasked).ok();
    let tuned = json!({"securityContext": {"sysctls": [{"name": "net.ipv4.tcp_notsent_lowat"}]}});
    check("v1.36", tuned.clone()).exits(1, "sysctls");
    check("latest", tuned).ok();
    check("v1.38", json!({})).exits(2, "/version");
}
