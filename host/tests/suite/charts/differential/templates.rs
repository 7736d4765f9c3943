//! Writes a family's charts and values as files.

use super::{
    allowed,
    chart::{Content, Family, Kind, Part, Place, Shape, Target},
};
use crate::support::*;

/// The label of each object of a chart. Its value is the release's namespace.
pub const SIDE_LABEL: &str = "test.example/side";
/// The name of every release.
pub const RELEASE: &str = "main";

/// Who a chart is written for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Reader {
    /// The chart as it was generated.
    Oarlock,
    /// The chart with the edits that make Helm do what Oarlock is allowed to do instead.
    Judge,
}

/// The name of a part's object, in a release whose namespace is `side`. It begins with the part's name, so
/// that hooks have the same order on both sides.
pub fn name_of(part: &Part, side: &str) -> String {
    match part.kind {
        Kind::CustomResourceDefinition => format!("{}s.{side}.test.example", part.name),
        Kind::ClusterRole | Kind::Namespace => format!("{}-{side}", part.name),
        _ => part.name.clone(),
    }
}

/// The namespace of a part's object, or an empty string.
pub fn namespace_of(family: &Family, part: &Part, side: &str) -> String {
    match part.place {
        _ if !part.kind.is_namespaced() => String::new(),
        Place::Release => side.into(),
        Place::Other => format!("{side}-other"),
        Place::Made => name_of(&family.parts[Family::NAMESPACE], side),
    }
}

pub fn values(family: &Family, target: &Target) -> Value {
    let switch = |&index: &usize| (family.parts[index].name.clone(), json!(true));
    let parts: serde_json::Map<_, _> = target.parts.iter().map(switch).collect();
    json!({
        "global": {"parts": parts, "stamp": format!("s{}", target.stamp)},
        "sub": {"enabled": target.has_subchart},
    })
}

/// Writes one version of the chart into `folder`.
pub fn write(scratch: &Scratch, folder: &str, family: &Family, version: usize, reader: Reader) {
    let write = |file: &str, content: String| scratch.write(&format!("{folder}/{file}"), content);
    let subchart = json!({"name": "sub", "version": "1.0.0", "condition": "sub.enabled"});
    let chart = json!({"apiVersion": "v2", "name": "shop", "version": family.version_name(version), "dependencies": [subchart]});
    write("Chart.yaml", chart.to_string());
    write(
        "values.yaml",
        "{global: {parts: {}, stamp: none}, sub: {enabled: true}}".into(),
    );
    write(
        "charts/sub/Chart.yaml",
        "{apiVersion: v2, name: sub, version: 1.0.0}".into(),
    );
    write(
        "crds/widgets.yaml",
        crd("Widget", "Namespaced", false).to_string(),
    );
    write("oarlock.yaml", settings(family).to_string());

    for part in &family.parts {
        let Some(shape) = &part.shapes[version] else {
            continue;
        };
        let chart = if part.is_in_subchart {
            "charts/sub/"
        } else {
            ""
        };
        write(
            &format!("{chart}templates/{}.yaml", part.name),
            template(family, part, shape, reader),
        );
        if part.content == Content::Checksum {
            write(
                &format!("{chart}templates/{}-secret.yaml", part.name),
                checksummed_secret(family, part),
            );
        }
    }
}

/// All versions get the same access, since releases of each run at the same time.
fn settings(family: &Family) -> Value {
    let child = |kind: Kind| {
        let scope = match kind {
            Kind::Namespace => json!({"names": ["*oarlock-side-*"]}),
            _ if kind.is_namespaced() => json!({"namespaces": ["*oarlock-side-*"]}),
            _ => json!({}),
        };
        merged(rule(&kind.name()), scope)
    };
    json!({
        "takeOver": family.takes_over,
        "children": Kind::ALL.map(child),
        "reads": [child(Kind::ConfigMap), child(Kind::Secret)],
    })
}

const SIDE: &str = "{{ .Release.Namespace }}";

/// Wraps an object in the condition that switches its part on.
fn switched(family: &Family, part: &Part, condition: &str, object: &Value) -> String {
    let mut switches = format!(".Values.global.parts.{}", part.name);
    if part.place == Place::Made {
        let namespace = &family.parts[Family::NAMESPACE].name;
        switches += &format!(" .Values.global.parts.{namespace}");
    }
    let yaml = block_yaml(object, 0);
    format!("{{{{- if and {switches} {condition} }}}}{yaml}\n{{{{- end }}}}\n")
}

/// YAML with one field on a line, as people write it.
fn block_yaml(value: &Value, depth: usize) -> String {
    match value.as_object().filter(|fields| !fields.is_empty()) {
        Some(fields) => {
            let indent = "  ".repeat(depth);
            let line = |(key, value)| format!("\n{indent}{key}:{}", block_yaml(value, depth + 1));
            fields.iter().map(line).collect()
        }
        None => format!(" {value}"),
    }
}

/// An object with nothing but a name, a namespace and [`SIDE_LABEL`].
pub fn blank(kind: Kind, namespace: &str, name: &str, side: &str) -> Value {
    let mut pod = pod_spec("none");
    pod["spec"]["automountServiceAccountToken"] = false.into();
    let task = merged(pod.clone(), json!({"spec": {"restartPolicy": "Never"}}));
    let fields = match kind {
        Kind::Deployment => merged(deployment_spec(pod), json!({"spec": {"replicas": 0}})),
        Kind::Job => json!({"spec": {"template": task}}),
        Kind::Pod => task,
        Kind::PersistentVolumeClaim => {
            json!({"spec": {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Mi"}}}})
        }
        Kind::CustomResourceDefinition => {
            let (plural, group) = name.split_once('.').unwrap();
            let schema = json!({"openAPIV3Schema": {"type": "object"}});
            let version = json!({"name": "v1", "served": true, "storage": true, "schema": schema});
            let names = json!({"kind": plural.to_uppercase() + "x", "plural": plural});
            json!({"spec": {"group": group, "scope": "Namespaced", "names": names, "versions": [version]}})
        }
        _ => json!({}),
    };
    let name = format!("{namespace}/{name}");
    let mut blank = object(&kind.name(), name.trim_start_matches('/'), fields);
    blank["metadata"]["labels"] = json!({SIDE_LABEL: side});
    blank
}

fn template(family: &Family, part: &Part, shape: &Shape, reader: Reader) -> String {
    let namespace = namespace_of(family, part, SIDE);
    let mut object = blank(part.kind, &namespace, &name_of(part, SIDE), SIDE);
    if part.place == Place::Release {
        object = merged(object, json!({"metadata": {"namespace": null}}));
    }

    let pattern = namespace.replace(SIDE, "%s");
    let itself = format!(
        "(lookup `v1` `{:?}` (printf `{pattern}` .Release.Namespace) `{}`)",
        part.kind, part.name
    );
    let mut content = vec![("edition", format!("`e{}`", shape.edition))];
    content.extend(match part.content {
        Content::Fixed | Content::OnlyIfMissing => None,
        Content::Stamp => Some(("stamp", ".Values.global.stamp".into())),
        Content::Revision => Some((
            "revision",
            "printf `%v %v %v` .Release.Revision .Release.IsInstall .Release.IsUpgrade".into(),
        )),
        Content::Generated => Some(("password", "randAlphaNum 12".into())),
        Content::Preserved => Some((
            "password",
            format!("dig `data` `password` `` {itself} | b64dec | default (randAlphaNum 12)"),
        )),
        Content::Checksum => Some((
            "checksum",
            format!(
                "include (print .Template.BasePath `/{}-secret.yaml`) . | sha256sum",
                part.name
            ),
        )),
        Content::RollMe => Some(("rollme", "randAlphaNum 8".into())),
        Content::Found => Some((
            "found",
            "dig `data` `name` `none` (lookup `v1` `ConfigMap` .Release.Namespace `region`)".into(),
        )),
    });
    for (field, pipeline) in content {
        let annotation = format!("test.example/{field}");
        let place = match part.kind {
            Kind::ConfigMap | Kind::Secret => &mut object["data"][field],
            Kind::Widget => &mut object["spec"][field],
            Kind::Deployment | Kind::Job => {
                &mut object["spec"]["template"]["metadata"]["annotations"][annotation]
            }
            _ => &mut object["metadata"]["annotations"][annotation],
        };
        *place = match part.kind {
            Kind::Secret => format!("{{{{ {pipeline} | b64enc }}}}"),
            _ => format!("{{{{ {pipeline} }}}}"),
        }
        .into();
    }

    let mut annotate = |name: &str, value: String| {
        if !value.is_empty() {
            object["metadata"]["annotations"][format!("helm.sh/{name}")] = value.into();
        }
    };
    if shape.is_kept {
        annotate("resource-policy", "keep".into());
    }
    if let Some(hook) = &shape.hook {
        let policies = match reader {
            Reader::Oarlock => hook.policies.clone(),
            Reader::Judge => allowed::policies_for_judge(part.kind, hook),
        };
        annotate("hook", hook.events.join(","));
        annotate("hook-delete-policy", policies.join(","));
        annotate(
            "hook-weight",
            hook.weight.map(|it| it.to_string()).unwrap_or_default(),
        );
    }

    // The allowance "lookup": Helm's chart renders the object whether it exists or not.
    let condition = match (part.content, reader) {
        (Content::OnlyIfMissing, Reader::Oarlock) => format!("(not {itself})"),
        _ => "true".into(),
    };
    switched(family, part, &condition, &object)
}

fn checksummed_secret(family: &Family, part: &Part) -> String {
    let namespace = namespace_of(family, part, SIDE);
    let mut secret = blank(Kind::Secret, &namespace, &part.name, SIDE);
    secret["data"]["password"] = "{{ randAlphaNum 12 | b64enc }}".into();
    switched(family, part, "true", &secret)
}
