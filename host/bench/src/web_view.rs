//! How soon the web view draws a fleet, beside `oarlock status NAME`, and how smooth it stays.

use oarlock_testkit::{Browser, Process, free_port, http_get, until};

use crate::{
    Figures,
    race::{become_ready, converge},
    stage::{Stage, built, percentile, run, timed},
};

const TURNS: usize = 5;
/// Gives the milliseconds from the start of the navigation until a frame with the picture has been drawn.
const DRAWN: &str = "new Promise(done => { const look = () => document.querySelector('canvas')
    ? setTimeout(() => done(performance.now())) : requestAnimationFrame(look); look(); })";
/// Gives the time of each frame for ten seconds, while the page scrolls and its filter changes ten times a second.
const FRAMES: &str = "new Promise(done => {
    const [times, input] = [[performance.now()], document.querySelector('input')];
    const frame = () => {
        times.push(performance.now());
        scrollTo(0, times.length % 600);
        if (times.length % 6 == 0) { input.value = String(times.length); input.dispatchEvent(new Event('input', {bubbles: true})); }
        times.at(-1) - times[0] < 10000 ? requestAnimationFrame(frame) : done(times.slice(1).map((it, index) => it - times[index]));
    };
    requestAnimationFrame(frame);
})";

pub fn beside_status(parents: usize, figures: &mut Figures) {
    let stage = Stage::new();
    stage.populate(parents);
    let (_host, _) = converge(&stage, parents, &mut Figures::default(), || {
        stage.start("oarlock", &[])
    });
    become_ready(&stage);
    let oarlock = || {
        let mut command = built("oarlock");
        command.env("KUBECONFIG", &stage.0.kubeconfig);
        command
    };

    let browser = Browser::start();
    let (mut status, mut drawn, mut frames) = (Vec::new(), Vec::new(), Vec::new());
    for turn in 1..=TURNS {
        status.push(timed(|| drop(run(oarlock().args(["status", "webapp"])))));
        // A new process remembers no parents.
        let port = free_port();
        let _view = Process::start(
            oarlock().args(["ui", "--listen", &format!("127.0.0.1:{port}")]),
            stage.0.scratch.path("ui.log").into(),
        );
        until("it listens", || http_get(port, "/"));
        browser.open(&format!("http://127.0.0.1:{port}/controllers/webapp"));
        drawn.push(browser.evaluate(DRAWN).as_f64().unwrap());
        if turn == TURNS {
            frames = serde_json::from_value(browser.evaluate(FRAMES)).unwrap();
        }
        browser.open("about:blank");
    }
    figures.add("oarlock status NAME, ms", percentile(&status, 50));
    figures.add("the fleet is drawn, ms", percentile(&drawn, 50));
    figures.add("a frame p50, ms", percentile(&frames, 50));
    figures.add("a frame p99, ms", percentile(&frames, 99));
}
