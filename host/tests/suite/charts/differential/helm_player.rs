//! Plays a step with the real `helm`.

use std::io::{Read, Write};

use base64::{Engine, prelude::BASE64_STANDARD};
use flate2::{Compression, read::GzDecoder, write::GzEncoder};

use super::{
    script::{Command, Ending, Step},
    stage::Stage,
    templates::{self, RELEASE, Reader},
};
use crate::support::*;

/// Helm, on one side.
pub struct HelmPlayer<'a> {
    pub stage: &'a Stage,
    pub side: &'a str,
    pub reader: Reader,
    /// Whether Helm gets `--wait`. Without that it does not wait for a hook to go before it makes the hook again, and so
    /// races with the hook's finalizer.
    pub waits: bool,
}

impl HelmPlayer<'_> {
    pub fn play(&self, step: &Step) -> Ending {
        let ran = match step.command {
            Command::Install => {
                self.forget();
                self.apply("install", step)
            }
            Command::Upgrade => self.apply("upgrade", step),
            Command::RollBack(revision) => self.helm(&["rollback", RELEASE, &revision.to_string()]),
            Command::Uninstall => self.helm(&["uninstall", RELEASE]),
            Command::Forget => {
                self.forget();
                return Ending::Done;
            }
            Command::Nothing => return step.ending.clone(),
        };
        if ran.code == 0 {
            return Ending::Done;
        }
        if !ran.err.contains("not ready. status: Failed") {
            return Ending::Stalled("an error".into(), ran.err);
        }
        if !step.is_under_helm && step.applied.is_some() {
            self.record_what_was_applied(step);
        }
        Ending::HookFailed
    }

    fn apply(&self, verb: &str, step: &Step) -> Ran {
        let target = step.action.target().unwrap();
        let values = templates::values(&self.stage.family, target).to_string();
        let file = (self.stage.world.scratch).write(&format!("{}.json", self.side), values);
        let chart = self.stage.chart(target.version, self.reader);
        let flags = ["--skip-crds", "--disable-openapi-validation"];
        self.helm(&[&[verb, RELEASE, &chart, "-f", &file], &flags[..]].concat())
    }

    fn helm(&self, arguments: &[&str]) -> Ran {
        let wait = if self.waits { "watcher" } else { "hookOnly" };
        let flags = ["-n", self.side, &format!("--wait={wait}")];
        self.stage.world.helm(&[arguments, &flags].concat())
    }

    /// Deletes Helm's records of the release.
    fn forget(&self) {
        let secrets = Client::path("Secret", &format!("{}/", self.side));
        let path = secrets + "?labelSelector=owner%3Dhelm";
        self.stage.world.call("DELETE", &path, None).unwrap();
    }

    /// The allowance "after-a-failure": Oarlock goes on from the last revision whose objects were written. Helm does
    /// so too, once the record of the failed revision says that it is deployed, and has that revision's manifests.
    fn record_what_was_applied(&self, step: &Step) {
        let name = |revision| format!("{}/sh.helm.release.v1.{RELEASE}.v{revision}", self.side);
        let read = |revision| decode(&self.stage.world.get("Secret", &name(revision)));
        let mut record = read(step.revision);
        record["info"]["status"] = "deployed".into();
        if step.action.fault.is_some_and(|it| it.phase == "pre") {
            let mut previous = read(step.revision - 1);
            for field in ["manifest", "hooks"] {
                record[field] = previous[field].take();
            }
        }
        let labels = json!({"status": "deployed"});
        let patch =
            json!({"metadata": {"labels": labels}, "stringData": {"release": encode(&record)}});
        (self.stage.world).patch("Secret", &name(step.revision), patch);
    }
}

/// A record is JSON, gzipped and in base64, in a Secret.
fn decode(secret: &Value) -> Value {
    let encoded = BASE64_STANDARD.decode(text(&secret["data"]["release"]));
    let zipped = BASE64_STANDARD.decode(encoded.unwrap()).unwrap();
    let mut json = String::new();
    GzDecoder::new(&*zipped).read_to_string(&mut json).unwrap();
    serde_json::from_str(&json).unwrap()
}

fn encode(record: &Value) -> String {
    let mut zipper = GzEncoder::new(Vec::new(), Compression::fast());
    zipper.write_all(record.to_string().as_bytes()).unwrap();
    BASE64_STANDARD.encode(zipper.finish().unwrap())
}
