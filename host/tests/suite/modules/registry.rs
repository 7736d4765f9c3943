//! A real registry on loopback, for the tests in this folder.

use std::process::Command;

use base64::prelude::*;

use crate::support::*;

/// The user `team` with the password `test-only`.
const USERS: &str = "team:$2b$04$1yg47Tq6QufHuRB7P6io.u2mMqUGkaHt7dUeSny3xAGIo1Eo5tt8W";

pub struct Registry {
    pub process: Option<Process>,
    pub host: String,
    pub authority: String,
    pub scratch: Scratch,
}

impl Registry {
    /// Starts a registry. A private one serves TLS with its own CA, and asks for a password.
    pub fn start(is_private: bool) -> Self {
        let scratch = Scratch::default();
        Self::start_in(Pki::new(&scratch), is_private, scratch)
    }

    /// Starts a private registry with this certificate.
    pub fn start_with(pki: Pki) -> Self {
        Self::start_in(pki, true, Scratch::default())
    }

    fn start_in(pki: Pki, is_private: bool, scratch: Scratch) -> Self {
        let port = free_port();
        let host = format!("127.0.0.1:{port}");
        let mut config = json!({"version": 0.1, "storage": {"filesystem": {"rootdirectory": scratch.path("blobs")}}, "http": {"addr": host}});
        if is_private {
            config["http"]["tls"] = json!({"certificate": pki.certificate, "key": pki.key});
            config["auth"] =
                json!({"htpasswd": {"realm": "test", "path": scratch.write("users", USERS)}});
        }
        scratch.write(
            "docker/config.json",
            json!({"auths": {&host: {"auth": BASE64_STANDARD.encode("team:test-only")}}})
                .to_string(),
        );
        let process = Process::start(
            Command::new("docker-registry")
                .args(["serve", &scratch.write("config.yml", config.to_string())]),
            scratch.path("log").into(),
        );
        until("the registry listens", || {
            std::net::TcpStream::connect(&host)
        });
        Self {
            process: Some(process),
            host,
            authority: pki.authority,
            scratch,
        }
    }

    /// Runs the command as a team that has credentials for this registry, and none for a cluster.
    pub fn run(&self, mut command: Command, arguments: &[&str]) -> Ran {
        command.envs([
            ("DOCKER_CONFIG", self.scratch.path("docker")),
            ("HOME", self.scratch.path("")),
            ("OARLOCK_REGISTRY_CA", self.authority.clone()),
        ]);
        run(command
            .env("COSIGN_PASSWORD", "")
            .current_dir(self.scratch.root())
            .args(arguments))
    }

    /// Publishes the chart in this folder with the real Helm, as `charts/NAME:VERSION` of a registry that is not private.
    pub fn push_chart(&self, folder: &str, version: &str) {
        let helm = |arguments: &[&str]| self.run(Command::new("helm"), arguments).ok();
        let saved = helm(&["package", folder, "--version", version]);
        let (_, archive) = saved.trim().rsplit_once(": ").unwrap();
        helm(&[
            "push",
            archive,
            &format!("oci://{}/charts", self.host),
            "--plain-http",
        ]);
    }

    pub fn delete_tag(&self, repository: &str, tag: &str) {
        let folder =
            format!("blobs/docker/registry/v2/repositories/{repository}/_manifests/tags/{tag}");
        std::fs::remove_dir_all(self.scratch.path(&folder)).unwrap();
    }

    pub fn push(&self, tag: u8, image: &str, flags: &[&str]) -> String {
        let module = self
            .scratch
            .write("module.wasm", variant(&plugin("puppet"), tag));
        self.run(binary(), &[&["push", &module, image], flags].concat())
            .ok()
            .trim()
            .into()
    }
}
