//! Runs the image under bubblewrap as a kubelet would run it for the chart's Deployment.

use std::process::Command;

use super::*;

const SERVICE_ACCOUNT: &str = "/var/run/secrets/kubernetes.io/serviceaccount";

/// An image for this machine's processor, unpacked.
pub struct Image {
    pub rootfs: String,
    /// The image's user, entry point and so on.
    config: Value,
}

impl Image {
    /// Unpacks an OCI archive with skopeo, which checks its format and its digests.
    pub fn unpack(archive: &str, scratch: &Scratch) -> Self {
        let blobs = scratch.path("image");
        run(Command::new("skopeo")
            .args(["--insecure-policy", "copy"])
            .args([format!("oci-archive:{archive}"), format!("dir:{blobs}")]))
        .ok();
        let path_of = |blob: &Value| text(&blob["digest"]).replace("sha256:", &format!("{blobs}/"));
        let read =
            |path: String| serde_json::from_slice::<Value>(&std::fs::read(path).unwrap()).unwrap();
        let manifest = read(format!("{blobs}/manifest.json"));

        let rootfs = scratch.path("rootfs");
        std::fs::create_dir(&rootfs).unwrap();
        for layer in manifest["layers"].as_array().unwrap() {
            run(Command::new("tar").args(["-xpf", &path_of(layer), "-C", &rootfs])).ok();
        }
        Self {
            rootfs,
            config: read(path_of(&manifest["config"]))["config"].take(),
        }
    }

    /// Starts the container of the Deployment `oarlock-system/oarlock`, and waits until it is ready.
    /// It shares this machine's network, so its ports are moved to loopback.
    pub fn start(&self, world: &World, webhook_port: u16) -> Host {
        let deployment = world.get("Deployment", "oarlock-system/oarlock");
        let container = container(&deployment);
        let (user, group) = text(&self.config["User"]).split_once(':').unwrap();
        let (address, api_port) = world.url.rsplit_once(':').unwrap();

        let mut command = Command::new("bwrap");
        command
            .args(["--unshare-user", "--uid", user, "--gid", group])
            .args(["--unshare-pid", "--as-pid-1", "--die-with-parent"])
            .args(["--cap-drop", "ALL", "--clearenv"])
            .args(["--setenv", "KUBERNETES_SERVICE_HOST"])
            .arg(address.trim_start_matches("https://"))
            .args(["--setenv", "KUBERNETES_SERVICE_PORT", api_port])
            .args(["--ro-bind", &self.rootfs, "/"])
            .args(["--proc", self.mount_point("/proc")])
            .args(["--dev", self.mount_point("/dev")])
            .args(["--ro-bind", &service_account_folder(world, &deployment)])
            .arg(self.mount_point(SERVICE_ACCOUNT));
        for volume in container["volumeMounts"].as_array().unwrap() {
            command.args(["--tmpfs", self.mount_point(text(&volume["mountPath"]))]);
        }

        let port = free_port();
        let words = [&self.config["Entrypoint"], &container["args"]];
        for word in words.into_iter().flat_map(|it| it.as_array().unwrap()) {
            let word = text(word)
                .replace("=:8080", &format!("=127.0.0.1:{port}"))
                .replace("=:8443", &format!("=127.0.0.1:{webhook_port}"));
            command.arg(word);
        }
        let process = Process::start(&mut command, world.scratch.path("container.log").into());
        let mut host = Host { process, port };
        eventually("the container is ready", || {
            assert_eq!(host.process.exit_status(), None, "the container ended");
            host.is_ready()
        });
        host
    }

    /// Makes the folder, as a container runtime does before it mounts anything there.
    fn mount_point<'a>(&self, path: &'a str) -> &'a str {
        std::fs::create_dir_all(format!("{}{path}", self.rootfs)).unwrap();
        path
    }
}

/// Writes the files that a kubelet gives a Pod of this Deployment, and returns their folder.
fn service_account_folder(world: &World, deployment: &Value) -> String {
    let namespace = text(&deployment["metadata"]["namespace"]);
    let account = text(&deployment["spec"]["template"]["spec"]["serviceAccountName"]);
    let token = world.kubectl(&["create", "token", account, "-n", namespace]);
    let authority = std::fs::read(world.scratch.path("ca.crt")).unwrap();
    world.scratch.write("account/token", token.ok().trim());
    world.scratch.write("account/ca.crt", authority);
    world.scratch.write("account/namespace", namespace);
    world.scratch.path("account")
}
