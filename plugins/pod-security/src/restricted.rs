//! What the restricted standard adds to the baseline.

use crate::{pod::Pod, rules};

const VOLUME_TYPES: [&str; 9] = [
    "configMap",
    "csi",
    "downwardAPI",
    "emptyDir",
    "ephemeral",
    "image",
    "persistentVolumeClaim",
    "projected",
    "secret",
];

pub fn check(pod: &mut Pod<'_>) {
    for volume in pod.spec.get("volumes").items() {
        // Every key but `name` is a volume type. A volume with none is an emptyDir, and is allowed.
        for kind in volume.keys().filter(|key| *key != "name") {
            let source = volume.get(kind);
            let rule = if kind == "hostPath" {
                rules::HOST_PATH
            } else {
                rules::VOLUME_TYPES
            };
            pod.deny_if(
                rule,
                source.is_set() && !VOLUME_TYPES.contains(&kind.as_str()),
                &source,
                "this type of volume is not allowed",
            );
        }
    }

    let contexts = pod.contexts();
    let may_be_root = pod.has_own_users();
    for context in contexts.iter().filter(|_| !may_be_root) {
        let user = context.get("runAsUser");
        let non_root = context.get("runAsNonRoot");
        pod.deny_if(
            rules::RUN_AS_USER,
            pod.minor >= 23 && *user.value == 0,
            &user,
            "must not be 0",
        );
        pod.deny_if(
            rules::RUN_AS_NON_ROOT,
            *non_root.value == false,
            &non_root,
            "must be true",
        );
    }

    // The first context is the Pod's. A container inherits from it what its own leaves unset.
    let pod_context = &contexts[0];
    let is_windows = pod.minor >= 25 && pod.spec.value["os"]["name"] == "windows";
    for context in &contexts[1..] {
        let is_unset = |name: &str| !context.get(name).is_set() && !pod_context.get(name).is_set();
        pod.deny_if(
            rules::RUN_AS_NON_ROOT,
            !may_be_root && is_unset("runAsNonRoot"),
            &context.get("runAsNonRoot"),
            "must be true, here or for the whole Pod",
        );

        pod.allow_only(rules::PROC_MOUNT, &context.get("procMount"), &["Default"]);
        // The remaining checks apply only to Linux.
        if is_windows {
            continue;
        }
        let message = "must be RuntimeDefault or Localhost, here or for the whole Pod";
        pod.deny_if(
            rules::SECCOMP,
            pod.minor >= 19 && is_unset("seccompProfile"),
            &context.get("seccompProfile").get("type"),
            message,
        );
        let escalation = context.get("allowPrivilegeEscalation");
        let may_escalate = pod.minor >= 8 && *escalation.value != false;
        pod.deny_if(
            rules::PRIVILEGE_ESCALATION,
            may_escalate,
            &escalation,
            "must be false",
        );
        if pod.minor < 22 {
            continue;
        }

        let capabilities = context.get("capabilities");
        let dropped = capabilities.get("drop");
        pod.deny_if(
            rules::CAPABILITIES,
            dropped.items().iter().all(|name| name.text() != "ALL"),
            &dropped,
            "must include ALL",
        );
        for added in capabilities.get("add").items() {
            pod.allow_only(rules::CAPABILITIES, &added, &["NET_BIND_SERVICE"]);
        }
    }
}
