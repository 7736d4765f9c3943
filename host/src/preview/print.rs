//! A controller's preview in words, for a person who must decide: the verdict, then what would be deleted, what would
//! restart and what would fail, then what is not known, and then the rest.

use oarlock_core::model::{ObjectKey, text};
use oarlock_rehearsal::{Action, Field, Group, Verb, When};

use super::{
    Preview,
    crds::{CrdAction, CrdPreview},
    page::{Line, Page, Section, access_summary},
    values::field_lines,
};
use crate::output::{DIM, GREEN, PLAIN, RED, YELLOW};

/// Up to this many labels and annotations are shown beside a child's other changes.
const FEW_LABELS: usize = 2;
const FIELDS_OF_A_NEW_OBJECT: usize = 8;

/// The sections of the page, in order.
#[derive(Clone, Copy, PartialEq)]
enum Part {
    Deleted,
    Restarted,
    Failing,
    Unknown,
    Rest,
}

impl Part {
    fn of(group: &Group) -> Self {
        match group.action {
            Action::Change(verb) if verb.is_loss() => Self::Deleted,
            _ if group.restarts || group.stops => Self::Restarted,
            Action::Fail | Action::Change(Verb::Block) => Self::Failing,
            Action::Wait => Self::Unknown,
            Action::Change(_) => Self::Rest,
        }
    }
}

impl Preview {
    pub fn page(&self) -> Page {
        let section = |title: &'static str, part| {
            let of_part = |crd: &&CrdPreview| match crd.action {
                CrdAction::Fail => part == Part::Failing,
                _ => part == Part::Rest,
            };
            let groups = self.shown_groups().filter(|it| Part::of(it) == part);
            let (minor, major): (Vec<_>, Vec<_>) = groups.partition(|it| is_minor(it));
            let mut lines: Vec<_> = major.into_iter().flat_map(group_lines).collect();
            lines.extend(self.crds.iter().filter(of_part).flat_map(crd_lines));
            lines.extend(minor_lines(&minor));
            match part {
                Part::Unknown => lines.extend(self.unknown_lines()),
                Part::Rest => lines.extend(self.finalizer_lines()),
                _ => {}
            }
            Section {
                title: title.into(),
                lines,
                is_folded: part == Part::Rest,
            }
        };
        let mut summary = self.outlook.lines();
        summary.push(Line::new(0, PLAIN, self.counts()));
        summary.extend(self.dry_run_counts().map(|it| Line::new(0, PLAIN, it)));
        summary.extend(access_summary(&self.asked));
        Page {
            title: self.outlook.title().into(),
            summary,
            sections: vec![
                section("What would be deleted", Part::Deleted),
                section("What would restart", Part::Restarted),
                section("What would fail", Part::Failing),
                Section::of_access(&self.asked),
                section("What is not known", Part::Unknown),
                section("What else would change", Part::Rest),
            ],
        }
    }

    pub(super) fn shown_groups(&self) -> impl Iterator<Item = &Group> {
        self.report.groups.iter().filter(|it| !it.is_bookkeeping())
    }

    pub(super) fn counts(&self) -> String {
        let sum = &self.report.sum;
        let objects = |verb| -> usize {
            let groups = self.report.groups.iter();
            let groups =
                groups.filter(|it| it.action == Action::Change(verb) && it.when != When::Requeue);
            groups.map(|group| group.objects.len()).sum()
        };
        let (adopted, blocked) = (objects(Verb::Adopt), objects(Verb::Block));

        let mut line = format!("{}: ", text::count(sum.parents, "parent", "parents"));
        if adopted + blocked > 0 {
            line += &format!("{adopted} to adopt, {blocked} in the way, ");
        }
        let updated = sum.update - adopted as i64;
        line += &match self.shown_groups().next().is_none() {
            true if sum.outage.is_some() => "the changes are not known".into(),
            true => "no change".into(),
            false => format!(
                "{} to create, {updated} to update, {} to delete or recreate, {} failing",
                sum.create,
                sum.delete,
                self.failed()
            ),
        };

        let crds = |action| self.crds.iter().filter(|it| it.action == action).count() as i64;
        let stopping = self
            .report
            .groups
            .iter()
            .filter(|it| it.stops && it.when != When::Requeue);
        let stopped: usize = stopping.map(|it| it.objects.len()).sum();
        let failing_today = sum.failing.len() as i64 - self.failed();
        for (count, one, many) in [
            (sum.restart, "workload restarts", "workloads restart"),
            (stopped as i64, "workload stops", "workloads stop"),
            (
                sum.edited_parents,
                "parent itself changes",
                "parents themselves change",
            ),
            (
                failing_today,
                "parent fails with either revision",
                "parents fail with either revision",
            ),
            (crds(CrdAction::Create), "CRD to create", "CRDs to create"),
            (crds(CrdAction::Update), "CRD to update", "CRDs to update"),
            (crds(CrdAction::Fail), "CRD failing", "CRDs failing"),
        ] {
            if count > 0 {
                line += &format!("; {}", text::count(count, one, many));
            }
        }
        line
    }

    fn dry_run_counts(&self) -> Option<String> {
        let report = &self.report;
        if report.tried == 0 && report.untried.is_empty() {
            return None;
        }
        let mut line = format!(
            "{} tried in a dry run",
            text::count(report.tried, "change was", "changes were")
        );
        if report.has_used_own_credentials {
            line += ", with your credentials in place of the controller's";
        }
        if report.alike > 0 {
            line += &format!(
                "; {} like those",
                text::count(report.alike, "more is", "more are")
            );
        }
        if report.sum.untried > 0 {
            line += &format!(
                "; {} not be tried",
                text::count(report.sum.untried, "could", "could")
            );
        }
        Some(line)
    }

    fn unknown_lines(&self) -> Vec<Line> {
        let mut all: Vec<_> = self.report.untried.iter().map(|it| it.describe()).collect();
        all.extend(self.unknown.iter().cloned());
        let warnings = self.report.warnings.iter();
        all.extend(warnings.map(|it| format!("the API server warns of {it}")));
        let others = self.of_other_versions;
        for (count, one, many, words) in [
            (
                self.report.sum.unplayed as usize,
                "parent is",
                "parents are",
                "not rehearsed, since ten others have timed out, never settled or lacked a reply",
            ),
            (
                others,
                "parent names",
                "parents name",
                "another version in oarlock.dev/version, and would not move",
            ),
            (
                self.skipped - others,
                "parent is",
                "parents are",
                "paused or pinned, and not rehearsed; any delete there is held when the revision gets to it",
            ),
        ] {
            if count > 0 {
                all.push(format!("{} {words}", text::count(count, one, many)));
            }
        }
        all.iter().map(|it| Line::new(0, YELLOW, it)).collect()
    }

    fn finalizer_lines(&self) -> impl Iterator<Item = Line> {
        self.finalizers.iter().map(|(name, count)| {
            let parents = text::count(count, "parent keeps", "parents keep");
            let words = format!(
                "{parents} the finalizer {name}; if its controller is gone, pass --take-over finalizer={name}"
            );
            Line::new(0, YELLOW, words)
        })
    }
}

fn headline(group: &Group) -> Line {
    let count = text::count(group.parents, "parent", "parents");
    let subject = &group.subject;
    let article = if subject.starts_with(['A', 'E', 'I', 'O']) {
        "an"
    } else {
        "a"
    };
    let one = format!("{count}: {article} {subject}");
    let (style, mut words) = match group.action {
        Action::Fail => (RED, format!("{count} would fail: {subject}")),
        Action::Wait => (
            YELLOW,
            format!("{count} would wait, and what comes after that is not known: {subject}"),
        ),
        Action::Change(verb) => match verb {
            Verb::Block => (RED, format!("{one} is in the way")),
            Verb::Delete => (RED, format!("{one} is deleted")),
            Verb::Recreate => (RED, format!("{one} is recreated")),
            Verb::Unretain => (RED, format!("{one} can now be deleted")),
            Verb::Adopt if group.fields.is_empty() => (GREEN, format!("{one} is adopted as it is")),
            Verb::Adopt => (YELLOW, format!("{one} is adopted, and changes")),
            Verb::Create => (GREEN, format!("{one} is created")),
            Verb::RunAgain => (GREEN, format!("{one} runs again")),
            Verb::CreateBriefly => (GREEN, format!("{one} is created, and deleted again")),
            Verb::Update => (YELLOW, format!("{one} changes")),
            Verb::Patch => (YELLOW, format!("{one} is patched")),
            Verb::UpdateBriefly => (YELLOW, format!("{one} changes, and changes back")),
            Verb::Edit => (
                YELLOW,
                format!("{count}: the {subject}'s own metadata changes"),
            ),
            Verb::Status => (
                YELLOW,
                format!("{count}: the {subject}'s own status changes"),
            ),
            Verb::Mark => (
                PLAIN,
                format!("{count}: only Oarlock's marks on {article} {subject} change"),
            ),
        },
    };
    if group.restarts && subject != "Pod" {
        words += ", and its Pods restart";
    }
    if group.stops {
        words += ", and its Pods stop";
    }
    match (group.when, &group.at) {
        (When::Waiting, _) => words += ", once the parent has stopped waiting",
        (When::Requeue, Some(time)) => words += &format!(", at the next requeue ({time})"),
        (When::Requeue, None) => words += ", at the next requeue",
        (When::Maybe, _) => words += ", unless a later response wants it again in time",
        (When::Rollout, _) => {}
    }
    if group.needs_confirmation {
        words += ", if a person approves the rollout or runs `oarlock prune`";
    }
    Line::new(0, style.bold(), words)
}

fn group_lines(group: &Group) -> Vec<Line> {
    let mut names = group.names.join(", ");
    if group.parents > group.names.len() {
        names += ", …";
    }
    let mut lines = vec![headline(group), Line::new(2, DIM, &names)];
    if group.names.first() != Some(&group.example) || !group.fields.is_empty() && group.parents > 1
    {
        lines.push(Line::new(2, PLAIN, &group.example));
    }
    lines.extend(telling_lines(group));

    // The parents' names do not tell the others if a parent has several, or they are someone else's.
    let is_foreign = matches!(group.action, Action::Change(Verb::Block | Verb::Adopt));
    let names_others =
        is_foreign || group.objects.len() > group.parents || Part::of(group) == Part::Deleted;
    if names_others && group.objects.len() > 1 {
        let others = text::some_of(&group.objects[1..]);
        let is_create = matches!(group.action, Action::Change(verb) if verb.is_create());
        // Their values may be quite different.
        let words = match group.fields.is_empty() || is_create {
            true => format!("and likewise {others}"),
            false => format!("the same fields change in {others}"),
        };
        lines.push(Line::new(2, PLAIN, words));
    }
    lines.push(Line::blank());
    lines
}

/// The group's fields, with those first that say most. Labels and annotations are only counted if there is more to see.
fn telling_lines(group: &Group) -> Vec<Line> {
    let is_create = matches!(group.action, Action::Change(verb) if verb.is_create());
    let (mut metadata, mut shown): (Vec<_>, Vec<_>) =
        group.fields.iter().partition(|it| it.is_metadata());
    if !is_create
        && (shown.is_empty()
            || metadata.len() <= FEW_LABELS
            || group.action != Action::Change(Verb::Update))
    {
        shown.append(&mut metadata);
    }
    shown.sort_by_key(|it| !it.path.ends_with(".image"));
    let more = match is_create {
        true => shown
            .split_off(shown.len().min(FIELDS_OF_A_NEW_OBJECT))
            .len(),
        false => 0,
    };
    let mut lines = field_lines(shown.iter().map(|it| (&*it.path, &it.old, &it.new)));
    let rest = match (more, metadata.len()) {
        (0, 0) => return lines,
        (0, count) => text::count(count, "label or annotation", "labels and annotations"),
        (more, count) => text::count(more + count, "more field", "more fields"),
    };
    lines.push(Line::new(
        4,
        DIM,
        format!("and {rest}, which `-o json` shows"),
    ));
    lines
}

/// Whether the group changes nothing but the labels and annotations of children, and so restarts nothing.
fn is_minor(group: &Group) -> bool {
    let is_own_metadata = |it: &Field| it.path.starts_with("metadata.") && it.is_metadata();
    (group.action, group.when) == (Action::Change(Verb::Update), When::Rollout)
        && !group.fields.is_empty()
        && group.fields.iter().all(is_own_metadata)
}

/// Shows the groups together whose examples have the same changes, as when a chart's version is a label of every object.
fn minor_lines(groups: &[&Group]) -> Vec<Line> {
    let mut alike = Vec::<(&[Field], Vec<&ObjectKey>)>::new();
    for group in groups {
        match alike.iter_mut().find(|(fields, _)| *fields == group.fields) {
            Some((_, objects)) => objects.extend(&group.objects),
            None => alike.push((&group.fields, group.objects.iter().collect())),
        }
    }
    let mut lines = Vec::new();
    for (fields, objects) in alike {
        let count = text::count(objects.len(), "child", "children");
        lines.push(Line::new(
            0,
            YELLOW.bold(),
            format!("{count}: only labels or annotations change"),
        ));
        lines.push(Line::new(2, PLAIN, text::some_of(objects)));
        lines.extend(field_lines(
            fields.iter().map(|it| (&*it.path, &it.old, &it.new)),
        ));
        lines.push(Line::blank());
    }
    lines
}

fn crd_lines(crd: &CrdPreview) -> Vec<Line> {
    let (style, outcome) = match crd.action {
        CrdAction::Create => (GREEN, "is created"),
        CrdAction::Update => (YELLOW, "changes"),
        CrdAction::Keep => (YELLOW, "differs from the plugin's, and stays as it is"),
        CrdAction::Fail => (RED, "cannot be upgraded"),
    };
    let mut lines = vec![Line::new(
        0,
        style.bold(),
        format!("the CRD {} {outcome}", crd.name),
    )];
    if !crd.message.is_empty() {
        lines.push(Line::new(2, PLAIN, text::clipped(&crd.message, 1024)));
    }
    let changes = &crd.changes;
    lines.extend(field_lines(
        changes
            .fields
            .iter()
            .map(|it| (&*it.path, &it.old, &it.new)),
    ));
    if changes.descriptions > 0 {
        let count = text::count(
            changes.descriptions,
            "description changes",
            "descriptions change",
        );
        lines.push(Line::new(4, PLAIN, count));
    }
    if !changes.kept.is_empty() {
        let kept = text::some_of(&changes.kept);
        lines.push(Line::new(
            2,
            PLAIN,
            format!("it keeps what the plugin's CRD lacks: {kept}"),
        ));
    }
    lines.push(Line::blank());
    lines
}
