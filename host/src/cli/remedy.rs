//! What a person can do about each reason that the host reports. docs/troubleshooting.md has more.

use oarlock_core::model::reason;

const RENEW_RBAC: &str =
    "Its service account lacks a right; `oarlock load` the same module again to renew the RBAC.";

/// The remedy for a parent's obstacle. A reason that the plugin has made up has none.
pub fn for_parent(reason: &str, message: &str) -> Option<&'static str> {
    let is_about_endpoint = message.contains(" at the endpoint ");
    Some(match reason {
        reason::APPLY_FAILED | reason::READ_FAILED if is_about_endpoint => {
            "The host goes on trying. The message says whether the cause is at the endpoint, in its Secret or URL, or in what the parent asks for."
        }
        reason::NAME_TAKEN if message.starts_with("External ") => {
            "Rename the parent. If nothing else manages that external, `oarlock load --endpoint` with adoption=Uncontrolled takes it."
        }
        reason::NAME_TAKEN if message.contains(" to another value;") => {
            "Make the two parents agree on that field, or delete one of them."
        }
        reason::CONTENDED if message.contains("which the plugin patches") => {
            "Stop the other writer. If the object is another controller's child, list the field in that controller's ignoreFields."
        }
        reason::CONTENDED if message.contains(" of External ") => {
            "Make the plugin compare only what the server stores, or stop the other writer."
        }
        reason::PROGRESSING | reason::DELETING => {
            "If this lasts, correct what holds that child up; `kubectl describe` it for more."
        }
        reason::CHILD_FAILED if message.contains("CrashLoopBackOff") => {
            "`kubectl logs --previous` shows the last output of the Pod that is named. Correct the parent's spec, or the plugin."
        }
        reason::CHILD_FAILED => {
            "`kubectl describe` the child that is named, and correct the parent's spec."
        }
        reason::INVALID_SPEC => "Correct the parent's spec.",
        reason::CONVERSION_FAILED => "Fix the plugin's converter, and load it again.",
        reason::PLUGIN_FAILED | reason::INVALID_OUTPUT => {
            "Fix the plugin and load it again; `oarlock why KIND/NAME --capture DIR` saves this as a test case."
        }
        reason::PLUGIN_TIMEOUT | reason::PLUGIN_OUT_OF_MEMORY => {
            "Fix the plugin, or raise spec.limits of the WasmController."
        }
        reason::NOT_GRANTED if message.contains("`oarlock grant ") => {
            "Run the `oarlock grant` command above, or change the spec so that the access is not needed."
        }
        reason::NOT_GRANTED => {
            "Declare that access in the plugin and load it again, or change the spec so that it is not needed."
        }
        reason::POLICY_DENIED => {
            "Change the parent's spec to suit the policy that is named, or change the policy."
        }
        reason::NAME_TAKEN => {
            "Rename the parent. If that object should be its child, and nothing else manages it, `oarlock load --take-over` takes it."
        }
        reason::PRUNE_HELD => {
            "If that is a mistake, correct the parent's spec or the plugin, and the child stays as it is."
        }
        reason::APPLY_FAILED if message.contains("forbidden: User") => RENEW_RBAC,
        reason::APPLY_FAILED => {
            "Correct what the API server refuses, in the parent's spec or in the plugin."
        }
        reason::AWAITING_VERSION => {
            "Load that version and let its rollout go on, or set the annotation and the spec back."
        }
        reason::READ_FAILED => "Wait; the host tries again.",
        reason::CONTENDED => {
            "List the field in ignoreFields, stop the other writer, or take times and random values out of the plugin's answer."
        }
        _ => return None,
    })
}

/// The remedy for the obstacle of the controller or policy `name`.
pub fn for_plugin(reason: &str, name: &str) -> Option<String> {
    Some(match reason {
        "Held" => format!(
            "`oarlock rollout undo {name}` gives the revision up. If this is what you want, `oarlock rollout approve {name}` goes on."
        ),
        "RolledBack" => format!(
            "Load a fixed plugin, or give the revision up with `oarlock rollout undo {name}`."
        ),
        reason::ENDPOINT_FAILED => format!(
            "Correct the endpoint's Secret, or its URL with `oarlock load --name {name} --endpoint`. The host goes on trying."
        ),
        reason::NOT_GRANTED => format!(
            "Ask an administrator to run that command, or give the revision up with `oarlock rollout undo {name}`."
        ),
        oarlock_core::delegation::REFUSED => {
            "Correct the WasmRollout. The current revision serves meanwhile.".into()
        }
        "Forbidden" => RENEW_RBAC.into(),
        "SourceFailed" | "RevisionLost" => "Correct spec.plugin, or load the plugin again.".into(),
        "InvalidPlugin" | "InvalidConfig" => {
            "`oarlock inspect` shows what is wrong with a module, and which settings it takes."
                .into()
        }
        _ => return None,
    })
}
