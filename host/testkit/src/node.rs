//! A cluster with one real node, on which Pods run. The scripts in `node/` make it, and need root.

use std::{fs::File, net::TcpListener, ops::Deref, os::fd::AsFd, path::Path, process::Command};

use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};

use crate::{Client, Scratch, process::Reaper, root, target_dir};

const API_SERVER: &str = "10.200.0.1:6443";

pub struct Node {
    /// A client with administrator rights.
    client: Client,
    /// The path of an administrator's kubeconfig.
    pub kubeconfig: String,
    folder: String,
    _reaper: Reaper,
    pub scratch: Scratch,
}

impl Deref for Node {
    type Target = Client;

    fn deref(&self) -> &Client {
        &self.client
    }
}

fn script(folder: &str) -> Command {
    let mut command = Command::new(root().join("host/testkit/node/node.sh"));
    command.arg(folder);
    command
}

#[track_caller]
fn output_of(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(
        output.status.success(),
        "{command:?}: {}",
        String::from_utf8_lossy(&output.stderr)
    );
    String::from_utf8_lossy(&output.stdout).into()
}

impl Node {
    pub fn start() -> Self {
        let scratch = Scratch::default();
        // It is beside the scratch folder, whose own reaper could delete it before the node is down.
        let folder = format!("{}-node", scratch.root().display());
        let down = format!("'{}' \"$0\" down", script("").get_program().display());
        let reaper = Reaper::always(&down, &folder);
        let init = output_of(script(&folder).arg("up"));

        let port = relay_into(init.trim());
        let inside = std::fs::read_to_string(format!("{folder}/kubeconfig")).unwrap();
        let kubeconfig = scratch.write(
            "kubeconfig",
            inside.replace(API_SERVER, &format!("127.0.0.1:{port}")),
        );
        Self {
            client: Client::new(&kubeconfig),
            kubeconfig,
            folder,
            _reaper: reaper,
            scratch,
        }
    }

    /// A command that runs in the node's namespaces, where it can reach the Pods.
    pub fn inside(&self, program: &str) -> Command {
        let mut command = script(&self.folder);
        command.args(["run", program]);
        command
    }

    /// Gives the node the image of an OCI archive, under each of these full names.
    pub fn import(&self, archive: &str, names: &[&str]) {
        // The archive has only a tag, and the runtime cannot start an image that has a name without a host.
        let stem = Path::new(archive).file_stem().unwrap().display();
        let own_name = format!("--base-name=localhost/{stem}");
        let arguments = [
            "images",
            "import",
            &own_name,
            "--index-name",
            names[0],
            archive,
        ];
        output_of(self.inside("ctr").args(arguments));
        for name in &names[1..] {
            output_of(self.inside("ctr").args(["images", "tag", names[0], name]));
        }
    }

    /// Like [`Self::import`], for one of the images that `node/images.sh` builds.
    pub fn import_built(&self, image: &str, names: &[&str]) {
        self.import(
            &format!("{}/node-images/{image}.tar", target_dir().display()),
            names,
        );
    }
}

/// Returns a port on loopback that leads to the API server in the network namespace of this process.
fn relay_into(process: &str) -> u16 {
    let network = File::open(format!("/proc/{process}/ns/net")).unwrap();
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    // A socket stays in the namespace of the thread that has made it.
    std::thread::spawn(move || {
        move_into_link_name_space(network.as_fd(), Some(LinkNameSpaceType::Network)).unwrap();
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_io()
            .build()
            .unwrap();
        runtime.block_on(async {
            listener.set_nonblocking(true).unwrap();
            let listener = tokio::net::TcpListener::from_std(listener).unwrap();
            crate::nat::relay_all(listener, API_SERVER.into(), Default::default()).await
        });
    });
    port
}
