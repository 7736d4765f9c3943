//! A headless Chromium, driven through WebDriver.

use std::process::Command;

use base64::prelude::*;
use serde_json::{Value, json};

use crate::{Process, RUNTIME, Scratch, free_port, until};

pub struct Browser {
    client: reqwest::Client,
    /// The URL of its session.
    session: String,
    _driver: Process,
    _scratch: Scratch,
}

impl Browser {
    pub const TAB: &str = "\u{e004}";
    pub const ENTER: &str = "\u{e007}";

    pub fn start() -> Self {
        let (scratch, port) = (Scratch::default(), free_port());
        let mut command = Command::new("chromedriver");
        command
            .arg(format!("--port={port}"))
            .env("HOME", scratch.root())
            .env("TMPDIR", scratch.root());
        let driver = Process::start(&mut command, scratch.path("log").into());
        until("chromedriver listens", || {
            std::net::TcpStream::connect(("127.0.0.1", port))
        });
        let mut browser = Self {
            client: reqwest::Client::builder()
                .no_proxy()
                .tls_certs_only([])
                .build()
                .unwrap(),
            session: format!("http://127.0.0.1:{port}/session"),
            _driver: driver,
            _scratch: scratch,
        };
        let arguments = [
            "--headless",
            // It cannot have its own sandbox as root.
            "--no-sandbox",
            "--disable-dev-shm-usage",
            "--no-proxy-server",
            "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
            // With a pipe, it ends when the driver does.
            "--remote-debugging-pipe",
        ];
        let path = std::env::var_os("PATH").unwrap_or_default();
        let binary = std::env::split_paths(&path)
            .map(|it| it.join("chromium"))
            .find(|it| it.exists());
        let options = json!({"args": arguments, "binary": binary.expect("chromium is on PATH; `make test` gets the tools")});
        let capabilities =
            json!({"goog:chromeOptions": options, "goog:loggingPrefs": {"browser": "SEVERE"}});
        let started = browser.post("", json!({"capabilities": {"alwaysMatch": capabilities}}));
        browser.session += &format!("/{}", crate::text(&started["sessionId"]));
        browser.emulate(1200, "light");
        browser
    }

    #[track_caller]
    fn post(&self, path: &str, body: Value) -> Value {
        let request = self
            .client
            .post(format!("{}{path}", self.session))
            .json(&body);
        let mut reply: Value = RUNTIME
            .block_on(async { request.send().await?.json().await })
            .unwrap();
        assert!(reply["value"]["error"].is_null(), "{path}: {reply}");
        reply["value"].take()
    }

    fn devtools(&self, command: &str, parameters: Value) -> Value {
        self.post(
            "/goog/cdp/execute",
            json!({"cmd": command, "params": parameters}),
        )
    }

    /// Gives the window this width, and the colour scheme `light` or `dark`.
    pub fn emulate(&self, width: u32, scheme: &str) {
        self.devtools(
            "Emulation.setDeviceMetricsOverride",
            json!({"width": width, "height": 900, "deviceScaleFactor": 1, "mobile": false}),
        );
        self.devtools(
            "Emulation.setEmulatedMedia",
            json!({"features": [{"name": "prefers-color-scheme", "value": scheme}]}),
        );
    }

    pub fn open(&self, url: &str) {
        self.post("/url", json!({"url": url}));
    }

    /// Returns the value of a JavaScript expression, or that which its promise gives.
    #[track_caller]
    pub fn evaluate(&self, expression: &str) -> Value {
        self.post(
            "/execute/sync",
            json!({"script": format!("return {expression}"), "args": []}),
        )
    }

    pub fn text(&self) -> String {
        crate::text(&self.evaluate("document.body.innerText")).into()
    }

    /// Waits until the page shows these words.
    #[track_caller]
    pub fn shows(&self, words: &str) {
        until(&format!("the page shows {words:?}"), || {
            let text = self.text();
            text.contains(words).then_some(()).ok_or(text)
        });
    }

    /// Presses each of the keys in turn.
    pub fn press(&self, keys: &str) {
        let strokes = keys
            .chars()
            .flat_map(|key| ["keyDown", "keyUp"].map(|it| json!({"type": it, "value": key})));
        self.post("/actions", json!({"actions": [{"type": "key", "id": "keys", "actions": Value::from_iter(strokes)}]}));
    }

    /// Presses Tab until the focus is on an element with this text or this name.
    #[track_caller]
    pub fn tab_to(&self, text: &str) {
        for _ in 0..100 {
            self.press(Self::TAB);
            if self.evaluate("document.activeElement.name || document.activeElement.textContent")
                == text
            {
                return;
            }
        }
        panic!("the keyboard cannot reach {text:?} in:\n{}", self.text());
    }

    /// Clicks just inside the top left corner of the first element that the selector finds.
    pub fn click_corner_of(&self, selector: &str) {
        let corner = self.evaluate(&format!(
            "(it => (it.scrollIntoView(), it.getBoundingClientRect()))(document.querySelector({}))",
            json!(selector)
        ));
        let [x, y] = ["x", "y"].map(|it| corner[it].as_f64().unwrap() as i64 + 2);
        let actions = json!([{"type": "pointerMove", "x": x, "y": y}, {"type": "pointerDown", "button": 0}, {"type": "pointerUp", "button": 0}]);
        self.post(
            "/actions",
            json!({"actions": [{"type": "pointer", "id": "mouse", "actions": actions}]}),
        );
    }

    /// The window as a PNG.
    pub fn screenshot(&self) -> Vec<u8> {
        BASE64_STANDARD
            .decode(crate::text(
                &self.devtools("Page.captureScreenshot", json!({}))["data"],
            ))
            .unwrap()
    }

    /// The errors of scripts, and what the content security policy has blocked, since the last call.
    pub fn errors(&self) -> Vec<Value> {
        let mut entries: Vec<Value> =
            serde_json::from_value(self.post("/se/log", json!({"type": "browser"}))).unwrap();
        entries.retain(|it| it["source"] != "network");
        entries
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        RUNTIME
            .block_on(async { self.client.delete(&self.session).send().await })
            .ok();
    }
}
