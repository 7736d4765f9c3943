//! Whatever happens to the host, to a reply or to the API, the outside system ends as in an undisturbed run.

use std::sync::{
    Arc,
    atomic::{AtomicBool, AtomicUsize, Ordering},
};

use super::*;

const PARENT: &str = "shop/p";
const THEIRS: [&str; 2] = ["/lists/shop/all/0", "/things/shop/theirs"];

fn script(size: u32) -> Value {
    let token = merged(
        item("token", 0),
        json!({"external": {"needsReply": true}, "after": [0]}),
    );
    json!({"children": [thing("a", size), token, item("b", size)], "keepToken": ["/lists/shop/all/token", "token"]})
}

/// A host, which is replaced whenever a fault has killed it.
struct Run {
    host: Option<Host>,
    world: World,
    api: OutsideApi,
    host_id: Arc<AtomicUsize>,
}

impl Run {
    fn start() -> Self {
        let (world, host, api) = stage(
            World::new().with_timers("reply=1s,patience=3s"),
            json!({"pollInterval": "1h"}),
        );
        for path in THEIRS {
            api.set(path, Some(json!({"name": "theirs", "id": 0})));
        }
        Self {
            host_id: Arc::new((host.process.id() as usize).into()),
            host: Some(host),
            world,
            api,
        }
    }

    fn killer(&self) -> impl Fn() + Clone + Send + Sync + use<> {
        let id = self.host_id.clone();
        move || {
            // A host is killed once, however many of its requests are under way.
            if let Some(id) = rustix::process::Pid::from_raw(id.swap(0, Ordering::SeqCst) as i32) {
                rustix::process::kill_process(id, Signal::KILL).unwrap();
            }
        }
    }

    #[track_caller]
    fn wait(&mut self, is_done: impl Fn(Option<&Value>) -> bool) {
        until("the parent is as expected", || {
            if !self.host.as_ref().unwrap().process.is_running() {
                let host = self.world.restart(self.host.take().unwrap());
                self.host_id
                    .store(host.process.id() as usize, Ordering::SeqCst);
                self.host = Some(host);
            }
            let parent = self.world.find("Puppet", PARENT);
            is_done(parent.as_ref())
                .then_some(())
                .ok_or(json!(parent.map(|it| it["status"].clone())))
        });
    }

    /// Creates, updates and deletes the parent, and checks the outside system after each.
    fn lifecycle(&mut self, what: &str) {
        for size in [1, 2] {
            self.world.script("p", script(size));
            self.wait(|it| it.is_some_and(|it| condition(it, "Ready")["status"] == "True"));
            let mut documents = self.api.documents();
            assert!(
                THEIRS.iter().all(|it| documents.remove(*it).is_some()),
                "{what}"
            );
            let mut documents = Vec::from_iter(documents.into_values());
            documents.sort_by_key(|it| it["size"].as_u64());
            let [token, item, thing] = &documents[..] else {
                panic!("{what}: {documents:?}");
            };
            assert_eq!([&item["size"], &thing["size"]], [size; 2], "{what}");
            let stored = secret_value(&self.world.get("Secret", "shop/token"), "token");
            assert_eq!(stored, format!("once-only-token-{}", token["id"]), "{what}");
        }
        self.world.delete("Puppet", PARENT);
        self.wait(|it| it.is_none());
        assert_eq!(self.api.paths(), THEIRS, "{what}");
        assert!(self.world.list("External", "").is_empty(), "{what}");
    }

    /// Runs one lifecycle for each of its requests, in which `fault` strikes that request.
    fn strike_each_request(
        &mut self,
        fault: impl Fn() -> Treatment + Clone + Send + Sync + 'static,
    ) {
        for nth in setting("OARLOCK_TEST_SEED", 0) as usize.. {
            println!("request {nth}");
            let (count, fault) = (Arc::new(AtomicUsize::new(0)), fault.clone());
            let seen = count.clone();
            self.api
                .treat(move |_| match seen.fetch_add(1, Ordering::SeqCst) == nth {
                    true => fault(),
                    false => Treatment::Serve,
                });
            self.lifecycle(&format!("request {nth}"));
            if count.load(Ordering::SeqCst) <= nth {
                return assert!(nth > 12, "only {nth} requests");
            }
        }
    }
}

#[test]
fn a_crash_before_any_request_changes_nothing() {
    let mut run = Run::start();
    let kill = run.killer();
    run.strike_each_request(move || {
        kill();
        Treatment::Drop
    });
}

#[test]
fn a_crash_after_any_request_changes_nothing() {
    let mut run = Run::start();
    let kill = run.killer();
    run.strike_each_request(move || Treatment::LoseReply(Box::new(kill.clone())));
}

#[test]
fn the_loss_of_any_reply_changes_nothing() {
    Run::start().strike_each_request(|| Treatment::LoseReply(Box::new(|| {})));
}

#[test]
fn an_outage_at_any_request_changes_nothing() {
    Run::start().strike_each_request(|| Treatment::Answer(503, String::new(), "away".into()));
}

#[test]
fn nothing_is_deleted_or_made_again_while_the_api_is_down_or_answers_every_path_with_404() {
    let (world, _host, api) = stage(World::new(), json!({"prune": "Auto"}));
    world.plays("p", script(1));
    world.plays("unrelated", children(&[config_map("map", "1")]));
    let documents = api.documents();

    for (status, words) in [
        (0, "the reply is lost"),
        (503, "it answers 503"),
        (404, "its loginCheck fails too"),
    ] {
        let was_written = Arc::new(AtomicBool::new(false));
        let written = was_written.clone();
        api.treat(move |request| {
            written.fetch_or(request.method != "GET", Ordering::SeqCst);
            match status {
                0 => Treatment::Drop,
                _ => Treatment::Answer(status, String::new(), String::new()),
            }
        });
        world.unready("Puppet", PARENT, "ReadFailed", words);
        world.plays("unrelated", children(&[config_map("map", words)]));
        assert!(world.has("Secret", "shop/token") && !was_written.load(Ordering::SeqCst));
        api.mend();
        world.ready("Puppet", PARENT);
    }
    assert_eq!(api.documents(), documents);

    api.treat(|_| Treatment::Answer(404, String::new(), String::new()));
    world.delete("Puppet", PARENT);
    world.wait("Puppet", PARENT, |it| {
        mentions(
            &condition(it, "Ready")["message"],
            "its loginCheck fails too",
        )
    });
    api.mend();
    world.wait_gone("Puppet", PARENT);
    assert_eq!(api.paths(), NONE);
}

#[test]
fn the_deletion_of_a_namespace_removes_its_externals() {
    let mut world = World::new();
    world.start_controllers();
    let (world, host, api) = stage(world, json!({}));
    world.plays("p", script(1));
    api.set(THEIRS[1], Some(json!({})));

    // The namespace is emptied while no host runs.
    drop(host);
    world.delete("Namespace", "shop");
    world.wait_gone("Secret", "shop/token");
    world.forget_leader();
    let _host = world.host();
    world.wait_gone("Namespace", "shop");
    assert_eq!(api.paths(), [THEIRS[1]]);
}

#[test]
fn a_parent_whose_finalizer_is_removed_by_hand_leaks_nothing() {
    let (world, _host, api) = stage(World::new(), json!({}));
    world.plays("p", script(1));
    api.treat(|_| Treatment::Drop);
    world.delete("Puppet", PARENT);
    world.patch("Puppet", PARENT, json!({"metadata": {"finalizers": []}}));
    api.mend();
    eventually("all is deleted", || api.paths().is_empty());
}
