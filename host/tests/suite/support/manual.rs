//! Runs the commands that the manual shows.

use super::*;

/// A shell in which `oarlock` is the binary under test, outside the checkout.
pub fn shell(world: &World, folder: &str, script: &str) -> Ran {
    let tools = std::path::Path::new(&binary_path())
        .parent()
        .unwrap()
        .display()
        .to_string();
    let mut command = Command::new("bash");
    command
        .args(["-euo", "pipefail", "-c", script])
        .current_dir(folder)
        .env(
            "PATH",
            format!("{tools}:{}", std::env::var("PATH").unwrap()),
        );
    command.envs([
        ("KUBECONFIG", world.kubeconfig.clone()),
        ("KUBECACHEDIR", world.scratch.path("kubectl-cache")),
        ("PLUGINS", world.scratch.path("plugins")),
    ]);
    run(command.env("OARLOCK_CACHE_DIR", target_dir().join("test-cache")))
}

/// The lines of a page's `sh` blocks.
pub fn commands(page: &str) -> String {
    let content = std::fs::read_to_string(page).unwrap();
    assert!(content.contains("```sh\n"), "{page} has no `sh` block");
    content
        .split("```sh\n")
        .skip(1)
        .map(|block| block.split("```").next().unwrap())
        .collect()
}
