//! Turns actions into the steps that the players take, and refuses an action that has no equal in Helm.

use std::collections::BTreeSet;

use super::{
    actions::{Action, Deed, Remedy, Sequence},
    allowed,
    chart::{Content, Family, Target},
};

/// What Helm does for an action.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Command {
    Install,
    Upgrade,
    /// To the revision of this number.
    RollBack(usize),
    Uninstall,
    /// Helm's records are deleted, and everything else stays.
    Forget,
    Nothing,
}

impl Command {
    /// The name of the hooks' event in the phase `pre` or `post`.
    fn event(self, phase: &str) -> String {
        let name = match self {
            Self::Install => "install",
            Self::Upgrade => "upgrade",
            Self::RollBack(_) => "rollback",
            Self::Uninstall => "delete",
            Self::Forget | Self::Nothing => "nothing",
        };
        format!("{phase}-{name}")
    }
}

/// How an action ends.
#[derive(Clone, Debug, PartialEq)]
pub enum Ending {
    Done,
    HookFailed,
    /// A takeover was refused.
    Refused,
    /// With this reason and message, which no script expects.
    Stalled(String, String),
}

/// An action, with what the players and the comparison need to know about it.
#[derive(Clone, Debug)]
pub struct Step {
    pub action: Action,
    pub command: Command,
    pub ending: Ending,
    /// Whether Helm plays Oarlock's side too.
    pub is_under_helm: bool,
    /// How many runs of the failing hook succeed first.
    pub runs_before_fault: usize,
    /// The number of Helm's last revision after this step.
    pub revision: usize,
    /// The targets whose objects were the last to be written, before this step and after it.
    pub applied_before: Option<Target>,
    pub applied: Option<Target>,
}

#[derive(Clone)]
struct Revision {
    target: Target,
    has_succeeded: bool,
}

/// The steps so far, and the state in which they leave the release.
#[derive(Clone)]
pub struct Script<'a> {
    family: &'a Family,
    pub steps: Vec<Step>,
    is_under_helm: bool,
    /// Helm's revisions since the last install.
    history: Vec<Revision>,
    applied: Option<Target>,
    /// The hooks that Helm may have left on Oarlock's side.
    leftovers: BTreeSet<usize>,
    /// Whether no action can follow.
    is_over: bool,
}

impl<'a> Script<'a> {
    pub fn new(family: &'a Family, is_under_helm: bool) -> Self {
        Self {
            family,
            steps: Vec::new(),
            is_under_helm,
            history: Vec::new(),
            applied: None,
            leftovers: BTreeSet::new(),
            is_over: false,
        }
    }

    /// Returns `None` if one of the actions is refused.
    pub fn of(family: &'a Family, sequence: &Sequence) -> Option<Self> {
        let mut script = Self::new(family, sequence.starts_under_helm);
        let is_valid = sequence.actions.iter().all(|action| script.push(action));
        is_valid.then_some(script)
    }

    pub fn is_under_helm(&self) -> bool {
        self.is_under_helm
    }

    pub fn is_installed(&self) -> bool {
        !self.history.is_empty()
    }

    pub fn last_target(&self) -> Option<&Target> {
        self.history.last().map(|it| &it.target)
    }

    /// The targets that the release can be rolled back to.
    pub fn earlier_targets(&self) -> Vec<Target> {
        let targets = self.history.iter().map(|it| it.target.clone());
        targets.filter(|it| self.roll_back(it).is_some()).collect()
    }

    /// Adds the action, and returns true, unless it is refused.
    pub fn push(&mut self, action: &Action) -> bool {
        let mut next = self.clone();
        let is_valid = !self.is_over && next.take(action).is_some();
        if is_valid {
            *self = next;
        }
        is_valid
    }

    fn take(&mut self, action: &Action) -> Option<()> {
        let is_takeover = matches!(action.deed, Deed::TakeOver(_));
        let is_refused = is_takeover && self.has_failed();
        let command = self.command_for(&action.deed)?;
        let is_under_helm = self.is_under_helm && !is_takeover;
        let target = action.target().or(self.applied.as_ref()).cloned();

        let mut step = Step {
            action: action.clone(),
            command,
            ending: if is_refused {
                Ending::Refused
            } else {
                Ending::Done
            },
            is_under_helm,
            runs_before_fault: 0,
            revision: 0,
            applied_before: self.applied.clone(),
            applied: None,
        };
        if action.fault.is_some() {
            self.add_fault(&mut step, target.as_ref()?)?;
        }
        if let Some(target) = target.as_ref().filter(|_| is_under_helm) {
            self.check_that_helm_agrees_with_itself(&step, target)?;
        }

        let has_succeeded = step.ending == Ending::Done;
        match command {
            Command::Install | Command::Upgrade | Command::RollBack(_) => {
                if command == Command::Install {
                    self.history.clear();
                }
                if has_succeeded || action.fault?.phase == "post" {
                    self.applied = target.clone();
                }
                self.history.push(Revision {
                    target: target?,
                    has_succeeded,
                });
            }
            Command::Uninstall | Command::Forget => {
                self.is_over = !has_succeeded || matches!(action.deed, Deed::Delete("Orphan"));
                self.history.clear();
                self.applied = None;
            }
            Command::Nothing => {}
        }
        self.is_under_helm = is_under_helm || is_refused;
        step.revision = self.history.len();
        step.applied = self.applied.clone();
        self.steps.push(step);
        Some(())
    }

    fn has_failed(&self) -> bool {
        self.history.last().is_some_and(|it| !it.has_succeeded)
    }

    fn command_for(&self, deed: &Deed) -> Option<Command> {
        let only_if = |condition: bool, command| condition.then_some(command);
        match deed {
            Deed::Apply(target) => self.apply(target),
            Deed::RollBack(target) => self.roll_back(target),
            Deed::TakeOver(_) if !self.is_under_helm || self.steps.is_empty() => None,
            Deed::TakeOver(_) if self.has_failed() => only_if(
                self.steps.last()?.ending != Ending::Refused,
                Command::Nothing,
            ),
            Deed::TakeOver(target) if self.last_target() == Some(target) => Some(Command::Nothing),
            Deed::TakeOver(target) => self.apply(target),
            Deed::Keep(part) => {
                let shape = self.family.shape(*part, self.applied.as_ref()?)?;
                let is_plain = self.family.parts[*part].content != Content::OnlyIfMissing;
                only_if(
                    is_plain && shape.hook.is_none() && !shape.is_kept,
                    Command::Nothing,
                )
            }
            Deed::SetRegion(_) => {
                let applied = self.applied.as_ref()?;
                let reads_it = |&part: &usize| {
                    self.family.parts[part].content == Content::Found
                        && self.family.shape(part, applied).is_some()
                };
                only_if(
                    !self.is_under_helm && !self.has_failed() && applied.parts.iter().any(reads_it),
                    Command::Nothing,
                )
            }
            Deed::Delete(_) if self.history.is_empty() => None,
            Deed::Delete(policy) if self.is_under_helm => only_if(
                *policy == "Background" && !self.has_failed(),
                Command::Uninstall,
            ),
            // The allowance "after-a-failure": a release that was never written runs no delete hooks.
            Deed::Delete(policy) if *policy == "Orphan" || self.applied.is_none() => {
                Some(Command::Forget)
            }
            Deed::Delete(_) => Some(Command::Uninstall),
        }
    }

    fn apply(&self, target: &Target) -> Option<Command> {
        let Some(last) = self.history.last() else {
            return Some(Command::Install);
        };
        // Oarlock sees no change in equal values, and takes a lower version for a rollback.
        let applied = self.applied.as_ref().map_or(0, |it| it.version);
        if last.target == *target || target.version < last.target.version.max(applied) {
            return None;
        }
        // The allowance "after-a-failure": a release that was never written is installed by its next change.
        Some(if self.applied.is_none() && !self.is_under_helm {
            Command::Install
        } else {
            Command::Upgrade
        })
    }

    fn roll_back(&self, target: &Target) -> Option<Command> {
        let current = self.last_target()?.version;
        let is_it = |it: &Revision| it.has_succeeded && it.target == *target;
        let index = self.history.iter().rposition(is_it)?;
        // Helm applies the old manifest, with the old revision's number in it. Oarlock renders the chart again.
        let has_number = |&part: &usize| self.family.parts[part].content == Content::Revision;
        // A version above the applied one is an upgrade, even if a still higher one has failed in between.
        let is_back = target.version < current && target.version <= self.applied.as_ref()?.version;
        (is_back && !target.parts.iter().any(has_number)).then_some(Command::RollBack(index + 1))
    }

    fn add_fault(&self, step: &mut Step, target: &Target) -> Option<()> {
        let fault = step.action.fault?;
        let runs_in = |phase| {
            let hooks = self.family.hooks(target, &step.command.event(phase));
            hooks.iter().any(|(part, _)| *part == fault.part)
        };
        let can_remedy = match fault.remedy {
            // Helm does not go on from a failed rollback or uninstall.
            Remedy::None => {
                !step.is_under_helm || matches!(step.command, Command::Install | Command::Upgrade)
            }
            Remedy::Retry => !step.is_under_helm,
            Remedy::Automatic => !step.is_under_helm && step.action.target().is_some(),
        };
        step.runs_before_fault = usize::from(fault.phase == "post" && runs_in("pre"));
        if fault.remedy == Remedy::None {
            step.ending = Ending::HookFailed;
        }
        (self.family.parts[fault.part].kind.runs() && runs_in(fault.phase) && can_remedy)
            .then_some(())
    }

    /// Before a takeover Helm plays both sides, each with its own edition of the chart. This refuses
    /// a step in which the two editions would not do the same.
    fn check_that_helm_agrees_with_itself(&mut self, step: &Step, target: &Target) -> Option<()> {
        for phase in ["pre", "post"] {
            for (part, hook) in self.family.hooks(target, &step.command.event(phase)) {
                let kind = self.family.parts[part].kind;
                let is_edited = allowed::policies_for_judge(kind, hook) != hook.policies;
                if is_edited && self.leftovers.contains(&part) {
                    return None;
                }
                if step.action.fault.is_some() || !hook.policies.contains(&"hook-succeeded") {
                    self.leftovers.insert(part);
                }
            }
        }
        let hides = |&part: &usize| self.family.parts[part].content == Content::OnlyIfMissing;
        (step.command != Command::Upgrade || !target.parts.iter().any(hides)).then_some(())
    }
}
