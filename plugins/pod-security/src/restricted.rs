//! What the restricted standard adds to the baseline.

use crate::pod::Pod;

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
        // A volume with no type is an emptyDir.
        for kind in volume
            .value
            .as_object()
            .into_iter()
            .flat_map(|fields| fields.keys())
            .filter(|key| *key != "name")
        {
            let source = volume.get(kind);
            pod.deny_if(
                source.is_set() && !VOLUME_TYPES.contains(&kind.as_str()),
                &source,
                "this type of volume is not allowed",
            );
        }
    }
    let contexts = pod.contexts();
    for context in &contexts {
        let (user, non_root) = (context.get("runAsUser"), context.get("runAsNonRoot"));
        pod.deny_if(*user.value == 0, &user, "must not be 0");
        pod.deny_if(*non_root.value == false, &non_root, "must be true");
    }
    let (shared, is_windows) = (&contexts[0], pod.spec.value["os"]["name"] == "windows");
    for context in &contexts[1..] {
        let is_unset = |name: &str| !context.get(name).is_set() && !shared.get(name).is_set();
        pod.deny_if(
            is_unset("runAsNonRoot"),
            &context.get("runAsNonRoot"),
            "must be true, here or for the whole Pod",
        );
        if is_windows {
            continue;
        }
        let message = "must be RuntimeDefault or Localhost, here or for the whole Pod";
        pod.deny_if(
            is_unset("seccompProfile"),
            &context.get("seccompProfile").get("type"),
            message,
        );
        let (escalation, capabilities) = (
            context.get("allowPrivilegeEscalation"),
            context.get("capabilities"),
        );
        pod.deny_if(*escalation.value != false, &escalation, "must be false");
        let dropped = capabilities.get("drop");
        pod.deny_if(
            dropped.items().iter().all(|name| name.text() != "ALL"),
            &dropped,
            "must include ALL",
        );
        capabilities
            .get("add")
            .items()
            .iter()
            .for_each(|name| pod.allow_only(name, &["NET_BIND_SERVICE"]));
    }
}
