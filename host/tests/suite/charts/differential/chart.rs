//! Generates a family: the versions of one chart, as a list of parts that values switch on and off.

use std::collections::BTreeSet;

use fastrand::Rng;

/// How many versions of its chart a family has.
pub const VERSIONS: usize = 3;

/// The kinds of object that the charts make. `Widget` is defined in the chart's `crds/`.
#[derive(Clone, Copy, Debug, Eq, Hash, Ord, PartialEq, PartialOrd)]
pub enum Kind {
    ClusterRole,
    ConfigMap,
    CustomResourceDefinition,
    Deployment,
    Job,
    Namespace,
    PersistentVolumeClaim,
    Pod,
    Role,
    Secret,
    ServiceAccount,
    Widget,
}

impl Kind {
    pub const ALL: [Self; 12] = [
        Self::ClusterRole,
        Self::ConfigMap,
        Self::CustomResourceDefinition,
        Self::Deployment,
        Self::Job,
        Self::Namespace,
        Self::PersistentVolumeClaim,
        Self::Pod,
        Self::Role,
        Self::Secret,
        Self::ServiceAccount,
        Self::Widget,
    ];

    pub fn name(self) -> String {
        format!("{self:?}")
    }

    /// Whether Helm waits for a hook of this kind to run to its end.
    pub fn runs(self) -> bool {
        matches!(self, Self::Job | Self::Pod)
    }

    pub fn is_namespaced(self) -> bool {
        !matches!(
            self,
            Self::ClusterRole | Self::CustomResourceDefinition | Self::Namespace
        )
    }

    /// Whether deleting such an object can lose data. A finalizer also keeps it for a while.
    pub fn holds_data(self) -> bool {
        matches!(
            self,
            Self::CustomResourceDefinition | Self::Namespace | Self::PersistentVolumeClaim
        )
    }
}

/// The namespace of a part.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Place {
    /// The release's namespace, or none for a cluster-scoped kind.
    Release,
    /// A second namespace, which exists before the release does.
    Other,
    /// The namespace that the chart's first part makes.
    Made,
}

/// What a part's content depends on.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Content {
    /// Nothing but the chart's version.
    Fixed,
    /// One of the release's values.
    Stamp,
    /// `.Release.Revision`, `.Release.IsInstall` and `.Release.IsUpgrade`.
    Revision,
    /// A random password.
    Generated,
    /// A random password, which the chart reads back with `lookup`.
    Preserved,
    /// The checksum of a Secret with a random password. The part makes that Secret too.
    Checksum,
    /// A random Pod annotation.
    RollMe,
    /// What `lookup` finds in a ConfigMap that is not the release's.
    Found,
    /// Like `Fixed`, but the part is rendered only while `lookup` does not find it.
    OnlyIfMissing,
}

/// The annotations that make an object a hook.
#[derive(Clone, Debug)]
pub struct Hook {
    pub events: Vec<&'static str>,
    pub weight: Option<i32>,
    pub policies: Vec<&'static str>,
}

/// A part as one version of the chart has it.
#[derive(Clone, Debug)]
pub struct Shape {
    /// A number in the content, which some versions change.
    pub edition: usize,
    pub is_kept: bool,
    pub hook: Option<Hook>,
}

/// One template, which makes one object.
#[derive(Debug)]
pub struct Part {
    pub name: String,
    pub kind: Kind,
    pub place: Place,
    pub content: Content,
    pub is_in_subchart: bool,
    /// A version that lacks the part has `None`.
    pub shapes: [Option<Shape>; VERSIONS],
}

impl Part {
    pub fn is_hook(&self) -> bool {
        self.shapes.iter().flatten().any(|it| it.hook.is_some())
    }
}

/// A version of the chart, and values for it.
#[derive(Clone, Debug, PartialEq)]
pub struct Target {
    /// An index into [`Part::shapes`].
    pub version: usize,
    /// The parts that are switched on, as indexes into [`Family::parts`].
    pub parts: BTreeSet<usize>,
    pub stamp: u8,
    pub has_subchart: bool,
}

/// The versions of one chart, which several sequences share.
#[derive(Debug)]
pub struct Family {
    pub number: u64,
    /// Whether it is packed with `takeOver: true`.
    pub takes_over: bool,
    pub parts: Vec<Part>,
}

impl Family {
    /// The index of the Namespace that is [`Place::Made`].
    pub const NAMESPACE: usize = 0;

    pub fn generate(number: u64) -> Self {
        use {Content::*, Kind::*};
        let rng = &mut Rng::with_seed(number ^ 0xc4a2_7000_0000);
        let mut objects = vec![
            (Namespace, Fixed),
            (ConfigMap, Stamp),
            (ConfigMap, Found),
            (ConfigMap, OnlyIfMissing),
            (Secret, Generated),
            (Secret, Preserved),
            (Deployment, Stamp),
            (Deployment, Checksum),
            (Deployment, RollMe),
            (PersistentVolumeClaim, Fixed),
            (PersistentVolumeClaim, Stamp),
        ];
        for _ in 0..5 {
            objects.push(match pick(rng, &Kind::ALL) {
                Namespace => (ConfigMap, Revision),
                kind if kind.runs() => (kind, Fixed),
                kind => (kind, pick(rng, &[Fixed, Stamp, Revision])),
            });
        }
        let mut hooks = vec![(Secret, pick(rng, &[Generated, Preserved]))];
        for index in 0..15 {
            let kind = match index {
                0..6 => Job,
                6..8 => Pod,
                8..10 => pick(rng, &[ConfigMap, ServiceAccount]),
                _ => pick(rng, &Kind::ALL),
            };
            hooks.push((kind, pick(rng, &[Fixed, Fixed, Stamp, Stamp, Revision])));
        }

        let first_hook = objects.len();
        let all = objects.into_iter().chain(hooks).enumerate();
        let parts = all.map(|(index, (kind, content))| {
            generate_part(rng, index, kind, content, index >= first_hook)
        });
        Self {
            number,
            takes_over: number % 4 != 3,
            parts: parts.collect(),
        }
    }

    /// The chart's version in Chart.yaml. Later families have higher ones.
    pub fn version_name(&self, version: usize) -> String {
        format!("{}.{}.0", self.number, version + 1)
    }

    /// Returns the part's shape, if the target renders the part.
    pub fn shape(&self, index: usize, target: &Target) -> Option<&Shape> {
        let part = &self.parts[index];
        let is_on = target.parts.contains(&index)
            && (target.has_subchart || !part.is_in_subchart)
            && (part.place != Place::Made || target.parts.contains(&Self::NAMESPACE));
        part.shapes[target.version].as_ref().filter(|_| is_on)
    }

    /// The target's hooks for an event such as `pre-install`, with the index of each part.
    pub fn hooks(&self, target: &Target, event: &str) -> Vec<(usize, &Hook)> {
        let hook_of = |&index: &usize| Some((index, self.shape(index, target)?.hook.as_ref()?));
        let hooks = target.parts.iter().filter_map(hook_of);
        hooks.filter(|(_, it)| it.events.contains(&event)).collect()
    }
}

pub fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}

pub fn percent(rng: &mut Rng, chance: u8) -> bool {
    rng.u8(..100) < chance
}

fn generate_part(rng: &mut Rng, index: usize, kind: Kind, content: Content, is_hook: bool) -> Part {
    let place = match rng.u8(..10) {
        _ if !kind.is_namespaced() => Place::Release,
        0 | 1 => Place::Other,
        // A Pod needs a service account, and a hook may run before the chart has made its Namespace.
        2 | 3 if !is_hook && kind != Kind::Pod => Place::Made,
        _ => Place::Release,
    };
    let keep_chance = match content {
        Content::OnlyIfMissing => 0,
        _ if is_hook => 8,
        _ => 25,
    };
    let mut shape = Shape {
        edition: 0,
        is_kept: percent(rng, keep_chance),
        hook: is_hook.then(|| generate_hook(rng)),
    };
    // Kubernetes refuses to change a Job's template.
    let is_constant = (kind.runs() && !is_hook) || content == Content::OnlyIfMissing;
    let shapes = std::array::from_fn(|version| {
        if !is_constant && percent(rng, 50) {
            shape.edition = version;
        }
        if percent(rng, 20) {
            shape.is_kept = percent(rng, keep_chance);
        }
        if is_hook && percent(rng, 20) {
            shape.hook = Some(generate_hook(rng));
        }
        (index == Family::NAMESPACE || percent(rng, 85)).then(|| shape.clone())
    });
    Part {
        // The letter makes the order of names unrelated to that of kinds.
        name: format!("{}{index}", rng.lowercase()),
        kind,
        place,
        content,
        is_in_subchart: index != Family::NAMESPACE && percent(rng, 20),
        shapes,
    }
}

fn generate_hook(rng: &mut Rng) -> Hook {
    let mut some_of = |choices: &[(&'static str, u8)]| -> Vec<_> {
        let chosen = choices.iter().filter(|(_, chance)| percent(rng, *chance));
        chosen.map(|(choice, _)| *choice).collect()
    };
    let mut events = some_of(&[
        ("pre-install", 40),
        ("post-install", 30),
        ("pre-upgrade", 40),
        ("post-upgrade", 35),
        ("pre-rollback", 30),
        ("post-rollback", 30),
        ("pre-delete", 25),
        ("post-delete", 25),
        ("test", 5),
    ]);
    if events.is_empty() {
        events.push("test");
    }
    let policies = some_of(&[
        ("before-hook-creation", 35),
        ("hook-succeeded", 40),
        ("hook-failed", 25),
    ]);
    Hook {
        events,
        weight: percent(rng, 60).then(|| pick(rng, &[-5, -1, 0, 2, 10])),
        policies,
    }
}
