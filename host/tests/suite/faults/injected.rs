//! Creates, updates and deletes a TestEnvironment under each injected fault. The oracle
//! (`support::oracle`) compares the outcome with that of a run without faults.

use std::sync::atomic::{AtomicBool, Ordering};

use crate::{
    examples::test_environment::{PARENT, environment, stage},
    support::{
        oracle::{HostUnderFaults, Record},
        *,
    },
};

const KINDS: [&str; 11] = [
    "TestEnvironment",
    "Namespace",
    "RoleBinding",
    "Secret",
    "VolumeSnapshotContent",
    "VolumeSnapshot",
    "PersistentVolumeClaim",
    "StatefulSet",
    "Deployment",
    "Service",
    "Job",
];
/// The host deletes the Namespace and the clean-up Job together, and the namespace controller empties the Namespace 5 s
/// later. On a busy machine, a host that crashes in between would be back too late to delete the Job itself.
fn leave_the_job_to_the_host(world: &World) {
    eventually("the Namespace is deleted", || {
        !world.keeps("Namespace", "env-shop-pr")
    });
    world.without_controllers(|| {
        eventually("the Job is deleted", || {
            !world.keeps("Job", "env-shop-pr/clean-up-1")
        })
    });
}

/// Creates, updates and deletes the environment, and returns a record of each phase. During each
/// phase `meanwhile` runs on another thread, and must return once its flag is set.
fn run_lifecycle(
    faulty: &mut HostUnderFaults<'_>,
    fault: Option<(Fault, usize)>,
    meanwhile: impl Fn(&Proxy, &AtomicBool) + Sync,
) -> Vec<Record> {
    let world = faulty.world;
    let specs = [
        Some(json!({})),
        Some(json!({"image": "shop:2", "team": "payments"})),
        None,
    ];
    let run_phase = |spec: Option<Value>| {
        let audit = world.audit();
        let is_over = AtomicBool::new(false);
        let proxy = faulty.proxy.clone();
        proxy.strike(fault);
        match &spec {
            Some(spec) => drop(world.apply(environment(spec.clone()))),
            None => world.delete("TestEnvironment", PARENT),
        }
        std::thread::scope(|scope| {
            scope.spawn(|| meanwhile(&proxy, &is_over));
            if spec.is_none() {
                scope.spawn(|| leave_the_job_to_the_host(world));
            }
            let is_done = |it: &Value| {
                if spec.is_some() {
                    condition(it, "Ready")["status"] == "True"
                } else {
                    it.is_null()
                }
            };
            let waited = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
                faulty.wait("TestEnvironment", PARENT, is_done)
            }));
            is_over.store(true, Ordering::Relaxed);
            waited.unwrap_or_else(|panic| std::panic::resume_unwind(panic));
        });
        faulty.record(&audit, &KINDS)
    };
    specs.into_iter().map(run_phase).collect()
}

/// Runs the lifecycle without faults, and checks that it does the work. Otherwise a host that did
/// nothing in every run would pass.
fn run_undisturbed(faulty: &mut HostUnderFaults<'_>) -> Vec<Record> {
    let records = run_lifecycle(faulty, None, |_, _| {});
    let [created, updated, deleted] = &records[..] else {
        panic!("there are three phases");
    };
    assert_eq!(
        created.created(),
        [
            "deployments env-shop-pr/app",
            "namespaces env-shop-pr",
            "persistentvolumeclaims env-shop-pr/data",
            "rolebindings env-shop-pr/team",
            "secrets env-shop-pr/database",
            "services env-shop-pr/app",
            "services env-shop-pr/database",
            "statefulsets env-shop-pr/database",
            "volumesnapshotcontents env-shop-pr",
            "volumesnapshots env-shop-pr/seed",
        ]
    );
    for (record, image, team) in [
        (created, "shop:1", "checkout"),
        (updated, "shop:2", "payments"),
    ] {
        let application = record.object("Deployment env-shop-pr/app");
        assert_eq!(container(application)["image"], image);
        let binding = record.object("RoleBinding env-shop-pr/team");
        assert_eq!(binding["subjects"][0]["name"], team);
    }
    assert_eq!(updated.created(), NONE);
    assert_eq!(deleted.created(), ["jobs env-shop-pr/clean-up-1"]);
    assert!(deleted.is_empty(), "something is left: {deleted:?}");
    records
}

fn assert_same(disturbed: &[Record], undisturbed: &[Record], what: &str) {
    for ((one, other), stretch) in disturbed
        .iter()
        .zip(undisturbed)
        .zip(["creation", "update", "deletion"])
    {
        one.assert_equals(other, &format!("{what}, in the {stretch}"));
    }
}

fn survives(faults: &[(Fault, usize)]) {
    let (world, _kubelet) = stage();
    let mut faulty = HostUnderFaults::new(&world);
    let undisturbed = run_undisturbed(&mut faulty);
    for (fault, nth) in faults {
        let before = faulty.proxy.struck();
        assert_same(
            &run_lifecycle(&mut faulty, Some((*fault, *nth)), |_, _| {}),
            &undisturbed,
            &format!("{fault:?} at every {nth}"),
        );
        let struck = faulty.proxy.struck() - before;
        println!("faults: {struck} of {fault:?} at every {nth}");
        // Each phase counts its writes from zero, and makes at least those of the undisturbed run.
        let least: usize = undisturbed.iter().map(|phase| phase.changes() / nth).sum();
        assert!(struck >= least.max(25 / nth), "only {struck} of {fault:?}");
    }
}

#[test]
fn a_crash_at_every_write_changes_nothing() {
    survives(&[(Fault::Crash, 1), (Fault::Crash, 3)]);
}

#[test]
fn lost_replies_and_refused_writes_change_nothing() {
    survives(&[
        (Fault::LoseReply, 1),
        (Fault::Refuse(429), 2),
        (Fault::Refuse(500), 3),
    ]);
}

#[test]
fn lagging_watches_and_relists_change_nothing() {
    let (world, _kubelet) = stage();
    let mut faulty = HostUnderFaults::new(&world);
    let undisturbed = run_undisturbed(&mut faulty);
    for (what, relists) in [
        ("a lagging watch", false),
        ("a relist that drops events", true),
    ] {
        let lag = |proxy: &Proxy, is_over: &AtomicBool| {
            let resources = [
                "secrets",
                "testenvironments",
                "namespaces",
                "rolebindings",
                "jobs",
                "statefulsets",
                "deployments",
            ];
            for resource in resources
                .iter()
                .cycle()
                .take_while(|_| !is_over.load(Ordering::Relaxed))
            {
                proxy.hold(Some(resource));
                // This sleep is the injected lag. It does not wait for a condition.
                std::thread::sleep(std::time::Duration::from_millis(700));
                if relists {
                    proxy.expire_watches();
                }
            }
        };
        let before = faulty.proxy.struck();
        assert_same(&run_lifecycle(&mut faulty, None, lag), &undisturbed, what);
        let struck = faulty.proxy.struck() - before;
        println!("faults: {struck} for {what}");
        assert!(struck > 0, "{what} delayed no event");
    }
}
