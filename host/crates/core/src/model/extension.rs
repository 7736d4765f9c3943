//! Access that a grant lacks, in the terms of `oarlock grant`. The host prints that command, and the command parses it.

use std::{collections::BTreeSet, fmt, str::FromStr};

use super::{Grant, GroupKind, ObjectKey, OwnNamespaces, grant::names_namespace, text};
use crate::api::{ChildRule, ReadRule};

const USUAL_HOST_NAMESPACE: &str = "oarlock-system";

/// A command that changes a controller's RBAC, as a message advises it. With another host's namespace, the command would
/// bind the rights to the wrong service account.
pub fn command_for(host_namespace: &str, verb: &str, controller: &str) -> String {
    match host_namespace {
        USUAL_HOST_NAMESPACE => format!("oarlock {verb} {controller}"),
        other => format!("oarlock {verb} {controller} --host-namespace {other}"),
    }
}

/// Some objects of one kind, written as `APIVERSION/KIND[@NAMESPACE][=NAME]`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ObjectSet {
    pub api_version: String,
    pub kind: String,
    /// `None` is the parent's namespace.
    pub namespace: Option<String>,
    /// `None` is every name.
    pub name: Option<String>,
}

/// Whether the text is a name, or a glob of names, that needs no escaping in a shell's quotes.
fn is_plain(text: &str) -> bool {
    let is_allowed = |it: char| it.is_ascii_alphanumeric() || "-_.:*".contains(it);
    (1..=253).contains(&text.len()) && text.chars().all(is_allowed)
}

impl FromStr for ObjectSet {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        fn split(text: &str, sign: char) -> (&str, Option<&str>) {
            text.split_once(sign)
                .map_or((text, None), |(start, end)| (start, Some(end)))
        }
        let (rest, name) = split(text, '=');
        let (rest, namespace) = split(rest, '@');
        let (api_version, kind) = rest.rsplit_once('/').unwrap_or_default();
        let is_kind = kind.starts_with(|it: char| it.is_ascii_uppercase())
            && kind.len() <= 63
            && kind.chars().all(|it| it.is_ascii_alphanumeric());
        let is_api_version = api_version.len() <= 317
            && api_version.split('/').count() <= 2
            && api_version.split(['/', '.']).all(text::is_name_part);
        if !is_kind || !is_api_version {
            return Err("it must start with an API version and a kind, such as v1/Secret or apps/v1/Deployment".into());
        }
        if namespace.is_some_and(|it| !text::is_label(&it.replace('*', "x"))) {
            return Err("what follows @ is not a namespace, or a glob of namespaces".into());
        }
        if name.is_some_and(|it| !is_plain(it)) {
            return Err("what follows = must be a name of up to 253 letters, digits and the signs - _ . : *".into());
        }
        Ok(Self {
            api_version: api_version.into(),
            kind: kind.into(),
            namespace: namespace.map(Into::into),
            name: name.map(Into::into),
        })
    }
}

impl fmt::Display for ObjectSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.api_version, self.kind)?;
        for (sign, part) in [('@', &self.namespace), ('=', &self.name)] {
            if let Some(part) = part {
                write!(f, "{sign}{part}")?;
            }
        }
        Ok(())
    }
}

/// What one `oarlock grant` adds to a grant.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Extension {
    /// The namespaces in which a parent is to get what it would get in any other.
    pub parents_in: BTreeSet<String>,
    pub children: BTreeSet<ObjectSet>,
    pub reads: BTreeSet<ObjectSet>,
}

impl Extension {
    /// The rules to add to a spec that has these. A rule that is among them already is returned too.
    pub fn rules(
        &self,
        children: &[ChildRule],
        reads: &[ReadRule],
    ) -> (Vec<ChildRule>, Vec<ReadRule>) {
        let mut new_children = Vec::new();
        let mut new_reads = Vec::new();
        for namespace in &self.parents_in {
            let own = OwnNamespaces::of(&ObjectKey::of_namespace(namespace));
            let would_reach = |patterns: &[String]| names_namespace(patterns, namespace, &own);
            let there = || vec![namespace.clone()];
            let children = children.iter().filter(|it| would_reach(&it.namespaces));
            new_children.extend(children.map(|it| ChildRule {
                namespaces: there(),
                ..it.clone()
            }));
            let reads = reads.iter().filter(|it| would_reach(&it.namespaces));
            new_reads.extend(reads.map(|it| ReadRule {
                namespaces: there(),
                ..it.clone()
            }));
        }
        for set in &self.children {
            let kind = GroupKind::new(&set.api_version, &set.kind);
            // The new rule treats its children as the kind's first rule does, but adopts nothing.
            let model = children.iter().find(|it| it.group_kind() == kind);
            new_children.push(ChildRule {
                api_version: set.api_version.clone(),
                kind: set.kind.clone(),
                namespaces: Vec::from_iter(set.namespace.clone()),
                names: Vec::from_iter(set.name.clone()),
                adoption: Default::default(),
                ..model.cloned().unwrap_or_default()
            });
        }
        new_reads.extend(self.reads.iter().map(|set| ReadRule {
            api_version: set.api_version.clone(),
            kind: set.kind.clone(),
            namespaces: Vec::from_iter(set.namespace.clone()),
            names: Vec::from_iter(set.name.clone()),
            selector: Default::default(),
        }));
        (new_children, new_reads)
    }

    /// What the grant lacks for these children of a parent in the namespace `home`. Each has its API version.
    pub(crate) fn for_children(
        grant: &Grant,
        home: &str,
        own_namespaces: &OwnNamespaces,
        lacking: &[(&str, ObjectKey)],
    ) -> Self {
        let (mut extension, widened) = Self::for_home(grant, home);
        let is_covered = |key: &ObjectKey| widened.may_write(key, own_namespaces);
        if !lacking.iter().any(|(_, key)| is_covered(key)) && grant.has_children_in(home) {
            extension.parents_in.clear();
        }
        for (api_version, key) in lacking.iter().filter(|(_, key)| !is_covered(key)) {
            let mut of_kind = grant
                .children
                .iter()
                .filter(|it| it.group_kind() == key.kind);
            let first = of_kind.clone().next();
            let is_by_name = key.kind.is_namespace()
                || (first.is_some() && of_kind.all(|it| !it.names.is_empty()));
            extension.children.insert(ObjectSet {
                api_version: first.map_or(*api_version, |it| &it.api_version).into(),
                kind: key.kind.kind.to_string(),
                namespace: grant.namespace_to_name(&key.namespace, own_namespaces),
                name: is_by_name.then(|| key.name.to_string()),
            });
        }
        extension
    }

    /// What the grant lacks for a parent in the namespace `home` to read these objects. The set's namespace is the
    /// one that was read: "" for a cluster-scoped kind, and "*" for all.
    pub(super) fn for_read(
        grant: &Grant,
        home: &str,
        own_namespaces: &OwnNamespaces,
        mut set: ObjectSet,
    ) -> Self {
        let (mut extension, widened) = Self::for_home(grant, home);
        let namespace = set.namespace.take().unwrap_or_default();
        let kind = GroupKind::new(&set.api_version, &set.kind);
        let is_covered = widened.reads.iter().any(|rule| {
            (&rule.api_version, &rule.kind) == (&set.api_version, &set.kind)
                && match &set.name {
                    Some(name) => {
                        let key = ObjectKey::new(kind.clone(), &namespace, name);
                        widened.may_read(rule, &key, own_namespaces)
                    }
                    None => widened.may_read_in(rule, &namespace, own_namespaces),
                }
        });
        if !is_covered {
            if grant.has_children_in(home) {
                extension.parents_in.clear();
            }
            set.namespace = grant.namespace_to_name(&namespace, own_namespaces);
            extension.reads.insert(set);
        }
        extension
    }

    /// What a parent needs for being in `home`, which is nothing unless that is protected, and the grant with that.
    fn for_home(grant: &Grant, home: &str) -> (Self, Grant) {
        let extension = Self {
            parents_in: BTreeSet::from_iter(grant.is_protected(home).then(|| home.into())),
            ..Self::default()
        };
        let (children, reads) = extension.rules(&grant.children, &grant.reads);
        let mut widened = grant.clone();
        widened.children.extend(children);
        widened.reads.extend(reads);
        (extension, widened)
    }

    /// The end of a `NotGranted` message, which has the command. It is empty if there is no cluster to run the command
    /// in, or if the plugin has chosen a name that would mean something else there.
    pub(crate) fn advice(&self, grant: &Grant) -> String {
        let mut command = command_for(&grant.host_namespace, "grant", &grant.controller);
        for namespace in &self.parents_in {
            command += &format!(" --parents-in {namespace}");
        }
        let children = self.children.iter().map(|set| ("child", set));
        for (flag, set) in children.chain(self.reads.iter().map(|set| ("read", set))) {
            let text = set.to_string();
            let has_glob_as_name = set.name.as_ref().is_some_and(|it| it.contains('*'));
            if has_glob_as_name || text.parse::<ObjectSet>().as_ref() != Ok(set) {
                return String::new();
            }
            let quote = if text.contains('*') { "'" } else { "" };
            command += &format!(" --{flag} {quote}{text}{quote}");
        }
        match grant.is_extensible {
            true => format!("; to allow it, run `{command}`"),
            false => String::new(),
        }
    }
}

impl Grant {
    fn has_children_in(&self, namespace: &str) -> bool {
        let mut named = self.children.iter().flat_map(|rule| &rule.namespaces);
        named.any(|it| it == namespace)
    }

    /// The namespace, unless a rule that names none would reach it.
    fn namespace_to_name(&self, namespace: &str, own_namespaces: &OwnNamespaces) -> Option<String> {
        let is_implied = namespace.is_empty() || self.reaches(&[], namespace, own_namespaces);
        (!is_implied).then(|| namespace.into())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn grant() -> Grant {
        let children = json!([
            {"apiVersion": "v1", "kind": "ConfigMap"},
            {"apiVersion": "v1", "kind": "Secret", "names": ["generated.*"]},
        ]);
        Grant {
            controller: "shop".into(),
            is_extensible: true,
            host_namespace: USUAL_HOST_NAMESPACE.into(),
            children: serde_json::from_value(children).unwrap(),
            ..Grant::default()
        }
    }

    fn own(home: &str) -> OwnNamespaces {
        OwnNamespaces::of(&ObjectKey::of_namespace(home))
    }

    fn key(kind: &str, namespace: &str, name: &str) -> (&'static str, ObjectKey) {
        (
            "v1",
            ObjectKey::new(GroupKind::new("v1", kind), namespace, name),
        )
    }

    #[test]
    fn one_extension_grants_whatever_is_lacking() {
        let mut random = fastrand::Rng::with_seed(1);
        let namespaces = ["shop", "other", "kube-system", "oarlock-system"];
        for _ in 0..500 {
            let mut grant = grant();
            let home = random.choice(namespaces).unwrap();
            let mut lacking = Vec::from_iter((0..4).map(|_| {
                let namespace = random.choice(namespaces).unwrap();
                match random
                    .choice(["ConfigMap", "Secret", "Service", "Namespace"])
                    .unwrap()
                {
                    "Namespace" => key("Namespace", "", namespace),
                    kind => key(
                        kind,
                        namespace,
                        random.choice(["a", "generated.a"]).unwrap(),
                    ),
                }
            }));
            lacking.retain(|(_, key)| !grant.may_write(key, &own(home)));
            let extension = Extension::for_children(&grant, home, &own(home), &lacking);
            assert!(!extension.advice(&grant).is_empty());

            let (children, _) = extension.rules(&grant.children, &[]);
            grant.children.extend(children);
            for (_, key) in &lacking {
                assert!(grant.may_write(key, &own(home)), "{key}: {extension:?}");
            }
        }
    }

    #[test]
    fn the_command_names_no_more_than_is_lacking_and_nothing_that_a_shell_would_run() {
        let advice = |home: &str, lacking: &[(&str, ObjectKey)]| {
            Extension::for_children(&grant(), home, &own(home), lacking).advice(&grant())
        };
        let lacking = [
            key("Service", "shop", "a"),
            key("Service", "shop", "b"),
            key("Secret", "shop", "tls"),
            key("ConfigMap", "kube-system", "a"),
        ];
        assert_eq!(
            advice("shop", &lacking),
            "; to allow it, run `oarlock grant shop --child v1/ConfigMap@kube-system --child v1/Secret=tls --child v1/Service`"
        );
        assert!(advice("kube-system", &lacking[3..]).ends_with("shop --parents-in kube-system`"));
        for odd in [
            key("Secret", "shop", "a;b"),
            key("Secret", "shop", "*"),
            key("A@b", "shop", "a"),
        ] {
            assert_eq!(advice("shop", &[odd]), "");
        }
    }
}
