//! What a person does to a release, and the generator of sequences of that.

use std::fmt::Write;

use fastrand::Rng;

use super::{
    chart::{Family, Kind, Target, VERSIONS, percent, pick},
    script::Script,
};

/// One thing that a person does.
#[derive(Clone, Debug)]
pub enum Deed {
    /// An install, or an upgrade to new values or a new chart.
    Apply(Target),
    /// Back to an earlier revision that had an older chart.
    RollBack(Target),
    /// Oarlock gets the release that Helm has had so far.
    TakeOver(Target),
    /// Puts `helm.sh/resource-policy: keep` on this part's live object.
    Keep(usize),
    /// Changes the ConfigMap that the chart reads with `lookup`.
    SetRegion(u8),
    /// With this propagation policy.
    Delete(&'static str),
}

/// What follows the failure of a hook.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Remedy {
    /// Nothing: the next action finds a failed release.
    None,
    /// The annotation `charts.oarlock.dev/retry`.
    Retry,
    /// The release has `hookRetries`.
    Automatic,
}

/// A hook's Job or Pod that fails once.
#[derive(Clone, Copy, Debug)]
pub struct Fault {
    pub part: usize,
    /// `pre` or `post`.
    pub phase: &'static str,
    pub remedy: Remedy,
}

/// A deed, and what goes wrong in it.
#[derive(Clone, Debug)]
pub struct Action {
    pub deed: Deed,
    pub fault: Option<Fault>,
}

impl Action {
    pub fn target(&self) -> Option<&Target> {
        match &self.deed {
            Deed::Apply(target) | Deed::RollBack(target) | Deed::TakeOver(target) => Some(target),
            _ => None,
        }
    }

    pub fn target_mut(&mut self) -> Option<&mut Target> {
        match &mut self.deed {
            Deed::Apply(target) | Deed::RollBack(target) | Deed::TakeOver(target) => Some(target),
            _ => None,
        }
    }
}

/// The life of one release.
#[derive(Clone, Debug)]
pub struct Sequence {
    /// Whether Helm plays both sides until a takeover.
    pub starts_under_helm: bool,
    pub actions: Vec<Action>,
}

impl Sequence {
    pub fn generate(family: &Family, seed: u64) -> Self {
        let rng = &mut Rng::with_seed(seed);
        let parts = choose_parts(rng, family);
        let starts_under_helm = family.takes_over && percent(rng, 45);
        let length = rng.usize(4..=6);

        let mut script = Script::new(family, starts_under_helm);
        let mut actions = Vec::new();
        // The script refuses what makes no sense at that point, so this draws until something does.
        for _ in 0..1000 {
            let left = length - actions.len();
            let deed = match script.is_under_helm() {
                _ if left == 0 => break,
                true if !actions.is_empty() && percent(rng, if left <= 3 { 90 } else { 35 }) => {
                    Deed::TakeOver(choose_takeover(rng, &parts, script.last_target()))
                }
                _ if left == 1 && script.is_installed() => choose_deletion(rng),
                _ => choose_deed(rng, &parts, &script),
            };
            let mut action = Action { deed, fault: None };
            if percent(rng, 30) {
                let faults = faults(rng, &parts, &script, &action);
                action.fault = rng.choice(faults);
            }
            if script.push(&action) {
                actions.push(action);
            }
        }
        Self {
            starts_under_helm,
            actions,
        }
    }

    /// The parts that some action switches on.
    pub fn parts(&self) -> Vec<usize> {
        let targets = self.actions.iter().filter_map(Action::target);
        let mut parts: Vec<_> = targets.flat_map(|it| it.parts.clone()).collect();
        parts.sort_unstable();
        parts.dedup();
        parts
    }

    /// The actions and the parts, for a person.
    pub fn describe(&self, family: &Family) -> String {
        let name = |&part: &usize| family.parts[part].name.as_str();
        let target = |target: &Target| {
            let parts = Vec::from_iter(target.parts.iter().map(name)).join(" ");
            let subchart = if target.has_subchart { "on" } else { "off" };
            let (version, stamp) = (target.version + 1, target.stamp);
            format!("version {version}, stamp {stamp}, subchart {subchart}, parts [{parts}]")
        };
        let mut text = String::new();
        if self.starts_under_helm {
            text += "  Helm has the release at first.\n";
        }
        for (number, action) in (1..).zip(&self.actions) {
            let deed = match &action.deed {
                Deed::Apply(it) => format!("apply {}", target(it)),
                Deed::RollBack(it) => format!("roll back to {}", target(it)),
                Deed::TakeOver(it) => format!("take over with {}", target(it)),
                Deed::Keep(part) => format!("annotate {} with keep", name(part)),
                Deed::SetRegion(region) => format!("set the region to {region}"),
                Deed::Delete(propagation) => format!("delete ({propagation})"),
            };
            let fault = action.fault.map_or(String::new(), |it| {
                let (phase, hook) = (it.phase, name(&it.part));
                format!("; the {phase} hook {hook} fails (remedy: {:?})", it.remedy)
            });
            writeln!(text, "  {number}. {deed}{fault}").unwrap();
        }

        let targets = self.actions.iter().filter_map(Action::target);
        let versions = std::collections::BTreeSet::from_iter(targets.map(|it| it.version));
        for part in self.parts().into_iter().map(|it| &family.parts[it]) {
            let (name, kind, content, place) = (&part.name, part.kind, part.content, part.place);
            let chart = if part.is_in_subchart { "sub" } else { "" };
            writeln!(
                text,
                "  {name}: {kind:?} in the {chart}chart, content {content:?}, namespace {place:?}"
            )
            .unwrap();
            for &version in &versions {
                let shape = part.shapes[version].as_ref();
                let shape = shape.map_or("absent".into(), |it| format!("{it:?}"));
                writeln!(text, "    version {}: {shape}", version + 1).unwrap();
            }
        }
        text
    }
}

/// A few objects and a few hooks. Namespaces and CRDs are rarer, since the cluster is slow to make and delete them.
fn choose_parts(rng: &mut Rng, family: &Family) -> Vec<usize> {
    let is_chosen = |index: &usize| match family.parts[*index].kind {
        _ if *index == Family::NAMESPACE => percent(rng, 20),
        Kind::CustomResourceDefinition | Kind::Namespace => percent(rng, 12),
        _ => percent(rng, 28),
    };
    (0..family.parts.len()).filter(is_chosen).collect()
}

fn choose_deed(rng: &mut Rng, parts: &[usize], script: &Script) -> Deed {
    let last = script.last_target();
    match rng.u8(..100) {
        0..25 => Deed::Apply(new_values(rng, parts, last)),
        25..50 => Deed::Apply(new_chart(rng, parts, last)),
        50..78 => match rng.choice(script.earlier_targets()) {
            Some(earlier) => Deed::RollBack(earlier),
            None => Deed::Apply(new_chart(rng, parts, last)),
        },
        78..87 if !parts.is_empty() => Deed::Keep(pick(rng, parts)),
        87..94 => Deed::SetRegion(rng.u8(..100)),
        _ => choose_deletion(rng),
    }
}

fn choose_deletion(rng: &mut Rng) -> Deed {
    let policies = ["Background", "Background", "Foreground", "Orphan"];
    Deed::Delete(pick(rng, &policies))
}

fn choose_takeover(rng: &mut Rng, parts: &[usize], last: Option<&Target>) -> Target {
    match (rng.u8(..4), last) {
        (0 | 1, Some(last)) => last.clone(),
        (2, _) => new_chart(rng, parts, last),
        _ => new_values(rng, parts, last),
    }
}

fn new_values(rng: &mut Rng, parts: &[usize], last: Option<&Target>) -> Target {
    Target {
        version: last.map_or(0, |it| it.version),
        parts: parts.iter().copied().filter(|_| percent(rng, 82)).collect(),
        stamp: rng.u8(..2),
        has_subchart: percent(rng, 85),
    }
}

fn new_chart(rng: &mut Rng, parts: &[usize], last: Option<&Target>) -> Target {
    let values = match last {
        Some(last) if rng.bool() => last.clone(),
        _ => new_values(rng, parts, last),
    };
    Target {
        version: last.map_or(0, |it| (it.version + 1).min(VERSIONS - 1)),
        ..values
    }
}

/// The faults that the action can have.
fn faults(rng: &mut Rng, parts: &[usize], script: &Script, action: &Action) -> Vec<Fault> {
    let remedies = [Remedy::None, Remedy::None, Remedy::Retry, Remedy::Automatic];
    let remedy = match pick(rng, &remedies) {
        _ if script.is_under_helm() && !matches!(action.deed, Deed::TakeOver(_)) => Remedy::None,
        remedy => remedy,
    };
    let of_part = |&part: &usize| {
        ["pre", "post"].map(|phase| Fault {
            part,
            phase,
            remedy,
        })
    };
    let is_possible = |&fault: &Fault| {
        script.clone().push(&Action {
            deed: action.deed.clone(),
            fault: Some(fault),
        })
    };
    parts.iter().flat_map(of_part).filter(is_possible).collect()
}
