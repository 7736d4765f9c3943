//! `oarlock ui`, in a real browser.

use std::io::{Read, Write};

use crate::support::*;

/// Text that would run a script if it became markup.
const MARKUP: &str = "<img src=x onerror=\"document.title='ran'\">";
const PASSWORD: &str = "hunter2-hunter2";

struct WebView {
    _process: Process,
    port: u16,
}

impl WebView {
    fn start(mut command: std::process::Command, scratch: &Scratch, flags: &[&str]) -> Self {
        let port = free_port();
        command
            .args(["ui", "--listen", &format!("127.0.0.1:{port}")])
            .args(flags);
        let process = Process::start(&mut command, scratch.path(&format!("ui-{port}.log")).into());
        until("it listens", || http_get(port, "/"));
        Self {
            _process: process,
            port,
        }
    }

    fn url(&self, path: &str) -> String {
        format!("http://127.0.0.1:{}{path}", self.port)
    }
}

/// Checks the view that is shown in light and dark, and in a narrow window. With OARLOCK_TEST_SCREENSHOTS it also saves
/// pictures in that folder.
fn look(browser: &Browser, name: &str) {
    let mut backgrounds = Vec::new();
    for (width, scheme) in [(360, "dark"), (1200, "light")] {
        browser.emulate(width, scheme);
        let drawn = "new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)))";
        browser.evaluate(drawn);
        assert_eq!(
            browser.evaluate("document.documentElement.scrollWidth <= innerWidth"),
            true,
            "{name} at {width}"
        );
        backgrounds.push(browser.evaluate("getComputedStyle(document.body).backgroundColor"));
        if let Ok(folder) = std::env::var("OARLOCK_TEST_SCREENSHOTS") {
            std::fs::write(
                format!("{folder}/{name}-{scheme}.png"),
                browser.screenshot(),
            )
            .unwrap();
        }
    }
    assert_ne!(backgrounds[0], backgrounds[1]);
    assert_eq!(browser.evaluate("document.images.length"), 0);
    assert_eq!(browser.errors(), [] as [Value; 0]);

    let data = browser.evaluate("fetch('/api' + location.pathname).then(it => it.text())");
    for spelling in [PASSWORD, "aHVudGVyMi1odW50ZXIy"] {
        assert!(!mentions(&data, spelling), "{data}");
    }
}

fn follow(browser: &Browser, link: &str) {
    browser.tab_to(link);
    browser.press(Browser::ENTER);
}

#[test]
fn every_view_is_reached_by_keyboard_and_follows_the_cluster() {
    let size = setting("OARLOCK_TEST_PARENTS", 3);
    let world = World::new();
    let _host = world.host();
    let view = WebView::start(world.command(), &world.scratch, &[]);
    let browser = Browser::start();
    browser.open(&view.url("/"));
    browser.shows("No controller or policy is loaded");
    look(&browser, "empty");
    // A reload would lose this.
    browser.evaluate("window.isSamePage = true");

    let logic = |value: &str, password: &str| {
        let secret = child(
            "Secret",
            "$name",
            json!({"stringData": {"password": password}}),
        );
        json!({"all": {"children": [config_map("$name", value), secret]}, "broken": {"fail": MARKUP}})
    };
    let rollout = json!({"steps": [{"canary": true}, {"percent": 50, "approval": "Manual"}]});
    world.controller(json!({"children": rules(&["ConfigMap", "Secret"]), "config": logic("one", "first"), "rollout": rollout}));
    browser.shows("Nothing is held or stalled");
    follow(&browser, "puppet");
    browser.shows("It has no parents yet");
    let names = (1..size)
        .map(|index| format!("shop/p{index}"))
        .chain(["shop/broken".into()]);
    world.apply_all(names.map(|name| object("Puppet", &name, json!({"spec": {}}))));
    world.wait("WasmController", "puppet", |it| {
        it["status"]["parents"]["ready"] == size - 1
    });
    browser.shows("1 stalled");
    browser.shows(MARKUP);

    world.patch(
        "WasmController",
        "puppet",
        json!({"spec": {"config": logic(MARKUP, PASSWORD)}}),
    );
    browser.shows("passed\none of the parents\nheld\n50% of the parents\nahead\nall the parents");
    browser.shows("candidate: ");
    look(&browser, "controller");
    browser.tab_to("q");
    browser.press("broken");
    browser.shows("1 parent\n");
    assert_eq!(browser.evaluate("location.search"), "?q=broken");

    follow(&browser, "See what it would change");
    browser.shows("a Secret changes");
    browser.shows(&MARKUP[..19]);
    look(&browser, "diff");
    let command = browser.evaluate("document.querySelector('.command code').textContent");
    browser.evaluate("history.back()");
    browser.shows("Fleet");
    follow(&browser, "shop/broken");
    browser.shows("Puppet shop/broken Stalled");
    browser.shows(MARKUP);
    look(&browser, "stalled-parent");

    world.policy(
        "rules",
        json!({"when": "p1", "deny": [MARKUP]}),
        json!({"appliesTo": ["Audit"]}),
    );
    follow(&browser, "Oarlock");
    browser.shows("violation");
    browser.shows("1 needs attention");
    look(&browser, "overview");
    follow(&browser, "rules");
    browser.shows("in violation");
    look(&browser, "policy");
    follow(&browser, "Audit now, and see every finding");
    browser.shows("ConfigMap shop/p1");
    look(&browser, "findings");
    world.patch(
        "WasmPolicy",
        "rules",
        json!({"spec": {"appliesTo": ["Audit", "Children"]}}),
    );
    follow(&browser, "rules");
    browser.shows("is in the phase Held");
    follow(&browser, "See what it would change");
    browser.shows("allowed -> denied");
    browser.shows("oarlock rollout approve policy/rules --revision");
    look(&browser, "policy-diff");
    assert_eq!(browser.evaluate("window.isSamePage"), true);

    // Each view has its own URL, and the picture leads to its parents.
    browser.open(&view.url("/controllers/puppet"));
    browser.shows("candidate: ");
    browser.click_corner_of("canvas");
    browser.shows("Secret shop/p");
    look(&browser, "parent");
    browser.open(&view.url("/controllers/puppet/diff"));
    browser.shows("To approve it");
    world
        .oarlock(&Vec::from_iter(text(&command).split(' ').skip(1)))
        .exits(0, "is Ready");
    browser.shows("It has no rollout under way");
    browser.open(&view.url("/controllers/other"));
    browser.shows("Not found");
}

#[test]
fn it_says_when_it_has_no_cluster_or_no_rights_and_shows_a_team_its_own() {
    let world = World::new();
    let _host = world.host();
    let browser = Browser::start();
    let open = |kubeconfig: &str, flags: &[&str]| {
        let mut command = binary();
        command.env("KUBECONFIG", kubeconfig);
        let view = WebView::start(command, &world.scratch, flags);
        browser.open(&view.url("/"));
        view
    };
    let _view = open("/nonexistent", &[]);
    browser.shows("no cluster is configured");
    let _view = open(
        &world.kubeconfig_for("admin", &format!("https://127.0.0.1:{}", free_port())),
        &[],
    );
    browser.shows("no reply from the API server");
    let member = world.user_with("shop", "member", &["oarlock-team"]);
    let _view = open(&member, &[]);
    browser.shows("You lack a right");
    browser.shows(r#"cannot list resource "wasmcontrollers""#);
    look(&browser, "no-rights");

    let view = open(&member, &["-n", "shop"]);
    browser.shows("No controller is delegated to shop");
    world.controller(json!({"delegate": {"namespace": "shop"}}));
    world.plays("p", json!({}));
    browser.shows("1 of 1 ready");
    follow(&browser, "puppet");
    browser.shows("All revisions");
    drop(view);
    browser.shows("oarlock ui has stopped");
}

#[test]
fn it_listens_on_loopback_answers_only_its_own_address_and_writes_nothing() {
    offline(&["ui", "--listen", "0.0.0.0:0"]).exits(2, "must be a loopback address");
    let scratch = Scratch::default();
    let view = WebView::start(binary(), &scratch, &[]);
    let ask = |request: &str, headers: &str| {
        let mut stream = std::net::TcpStream::connect(("127.0.0.1", view.port)).unwrap();
        write!(
            stream,
            "{request} HTTP/1.1\r\n{headers}\r\nConnection: close\r\n\r\n"
        )
        .unwrap();
        let mut reply = String::new();
        stream.read_to_string(&mut reply).unwrap();
        reply[9..12].to_owned()
    };
    let own = format!("Host: 127.0.0.1:{}", view.port);
    assert_eq!(ask("GET /", &own), "200");
    assert_eq!(
        ask("GET /", &format!("Host: localhost:{}", view.port)),
        "200"
    );
    assert_eq!(
        ask("GET /api/", &format!("Host: rebound.example:{}", view.port)),
        "403"
    );
    assert_eq!(
        ask("GET /api/", &format!("{own}\r\nSec-Fetch-Site: cross-site")),
        "403"
    );
    assert_eq!(ask("GET /assets/..%2fmod.rs", &own), "404");
    for method in ["POST", "PUT", "PATCH", "DELETE"] {
        assert_eq!(ask(&format!("{method} /api/controllers/a"), &own), "405");
    }
}
