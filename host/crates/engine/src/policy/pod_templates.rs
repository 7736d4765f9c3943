//! Judges the Pod that a workload would make.

use oarlock_core::{
    api::Match,
    model::{Selector, Workload, fields::items},
};
use serde_json::{Value, json};

use super::{Judgement, Policy, Severity, call::Question};
use crate::{Review, audit::WRITES, review::has_labels};

/// Whether the request writes a workload whose Pods the object selector would select.
pub(super) fn is_selected(review: &Review, matches: &Match) -> bool {
    review.workload().is_some_and(|workload| {
        let template = workload.template_of(&review.object);
        WRITES.contains(&review.operation())
            && template["spec"].is_object()
            && has_labels(template, &Selector::from(&matches.object_selector))
    })
}

impl Policy {
    /// Finds nothing if the template stays as it is, so that a workload from before the policy can be scaled and relabelled.
    pub(super) fn call_on_pod_template(&self, review: &Review, question: Question) -> Judgement {
        let Some(workload) = review
            .workload()
            .filter(|_| is_selected(review, &self.spec.matches))
        else {
            return Judgement::default();
        };
        let [new, old] = [&review.object, &review.old_object].map(|it| workload.template_of(it));
        if new == old || !(self.spec.matches.pod_templates || self.may_pass_on_exception(review)) {
            return Judgement::default();
        }

        let mut judgement = self.call_on_pod(
            pod_review(review, workload, &review.object),
            workload,
            question,
        );
        // A child's manifest lacks the defaults that the stored object has, so the two are never equal.
        if !judgement.findings.is_empty()
            && !review.is_from_api_server()
            && old["spec"].is_object()
            && is_within(new, old)
        {
            let before = self.call_on_pod(
                pod_review(review, workload, &review.old_object),
                workload,
                question,
            );
            judgement
                .findings
                .retain(|it| it.result == Severity::Error || !before.findings.contains(it));
            judgement.depend_on(before);
        }
        judgement
    }

    /// The Pod itself would be mutated before it is validated. The template stays as it is.
    fn call_on_pod(&self, mut pod: Review, workload: &Workload, question: Question) -> Judgement {
        let mut judgement = self.call(&pod, Some(workload.template_path), question);
        if let Some(mutated) = judgement.replacement.take() {
            pod.object = mutated;
            let first = std::mem::replace(
                &mut judgement,
                self.call(&pod, Some(workload.template_path), question),
            );
            judgement.replacement = None;
            judgement.depend_on(first);
        }
        judgement
    }
}

/// The request that would create a Pod of `object`, which is the new or the old object of `review`.
fn pod_review(review: &Review, workload: &Workload, object: &Value) -> Review {
    let template = workload.template_of(object);
    let name = review.name();
    let owner = json!({
        "apiVersion": workload.api_version(),
        "kind": workload.makes.unwrap_or(workload.kind),
        "name": name,
        "uid": object["metadata"]["uid"].as_str().unwrap_or_default(),
        "controller": true,
    });
    let mut metadata = json!({"name": name, "generateName": format!("{name}-"), "namespace": review.namespace(), "ownerReferences": [owner]});
    for field in ["labels", "annotations", "finalizers"] {
        if let Some(value) = template["metadata"].get(field) {
            metadata[field] = value.clone();
        }
    }
    let mut spec = template["spec"].clone();
    add_claims(&mut spec, object, name);
    add_pod_defaults(&mut spec);

    let mut attributes = review.attributes.clone();
    for (kind, resource) in [("kind", "resource"), ("requestKind", "requestResource")] {
        attributes[kind] = json!({"group": "", "version": "v1", "kind": "Pod"});
        attributes[resource] = json!({"group": "", "version": "v1", "resource": "pods"});
    }
    attributes["operation"] = "CREATE".into();
    let pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec});
    Review::new(pod, Value::Null, attributes)
}

/// Adds a volume for each of a StatefulSet's claim templates.
fn add_claims(spec: &mut Value, workload: &Value, name: &str) {
    let claims = items(&workload["spec"]["volumeClaimTemplates"])
        .filter_map(|it| it["metadata"]["name"].as_str());
    let volume = |claim| json!({"name": claim, "persistentVolumeClaim": {"claimName": format!("{claim}-{name}-0")}});
    let volumes: Vec<_> = claims.map(volume).collect();
    if !volumes.is_empty() {
        spec["volumes"] = items(&spec["volumes"]).cloned().chain(volumes).collect();
    }
}

/// Adds what the API server gives a Pod and not a template.
fn add_pod_defaults(spec: &mut Value) {
    if spec["enableServiceLinks"].is_null() {
        spec["enableServiceLinks"] = true.into();
    }
    if spec["serviceAccountName"].is_null() {
        spec["serviceAccountName"] = spec["serviceAccount"].as_str().unwrap_or("default").into();
    }
    let uses_host_network = spec["hostNetwork"] == true;
    for list in ["initContainers", "containers"] {
        let containers = spec.get_mut(list).and_then(Value::as_array_mut);
        for container in containers.into_iter().flatten() {
            if let Some(Value::Object(resources)) = container.get_mut("resources")
                && let Some(Value::Object(mut requests)) = resources.get("limits").cloned()
            {
                let given = resources.get("requests").and_then(Value::as_object);
                requests.extend(given.cloned().unwrap_or_default());
                resources.insert("requests".into(), requests.into());
            }
            let ports = container.get_mut("ports").and_then(Value::as_array_mut);
            for port in ports
                .into_iter()
                .flatten()
                .filter(|it| uses_host_network && it.is_object())
            {
                port["hostPort"] = port["containerPort"].clone();
            }
        }
    }
}

/// Whether every field of `manifest` has the same value in `stored`, which may have more fields.
fn is_within(manifest: &Value, stored: &Value) -> bool {
    match manifest {
        Value::Object(fields) => fields.iter().all(|(name, value)| match &**name {
            // The API server has its own spelling of a quantity.
            "limits" | "requests" => (value.as_object().into_iter().flatten())
                .all(|(resource, it)| amount(it) == amount(&stored[name][resource])),
            _ => is_within(value, &stored[name]),
        }),
        Value::Array(list) => {
            items(stored).count() == list.len()
                && list
                    .iter()
                    .zip(items(stored))
                    .all(|(it, stored)| is_within(it, stored))
        }
        _ => oarlock_core::model::fields::holds(stored, manifest),
    }
}

/// A quantity such as `1.5Gi`, in thousandths.
fn amount(quantity: &Value) -> Option<i128> {
    let text = quantity
        .as_str()
        .map_or_else(|| quantity.to_string(), String::from);
    let number = text.trim_end_matches(char::is_alphabetic);
    let power = |letter: &str| Some(1 + "KMGTPE".find(letter)? as i32);
    let unit = match &text[number.len()..] {
        "" => 1.0,
        "m" => 1e-3,
        "k" => 1e3,
        suffix => match suffix.strip_suffix('i') {
            Some(letter) => 1024f64.powi(power(letter)?),
            None => 1000f64.powi(power(suffix)?),
        },
    };
    Some((number.parse::<f64>().ok()? * unit * 1000.0).round() as i128)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quantities_are_compared_by_their_amounts() {
        let limits =
            |cpu: Value, memory| json!({"resources": {"limits": {"cpu": cpu, "memory": memory}}});
        let stored = limits("500m".into(), "1536Mi");
        assert!(is_within(&limits(0.5.into(), "1.5Gi"), &stored));
        assert!(!is_within(&limits(64.into(), "1.5Gi"), &stored));
        assert!(!is_within(&limits(0.5.into(), "1.5G"), &stored));
    }
}
