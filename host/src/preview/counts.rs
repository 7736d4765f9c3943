//! A preview with none of the plugin's own words. Unreviewed code could spell a Secret out in any name, value or message.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::{
    Preview,
    page::{Line, Page, Section},
};
use crate::output::{PLAIN, YELLOW};

const COUNTS: [&str; 9] = [
    "verdict",
    "parents",
    "create",
    "update",
    "delete",
    "restart",
    "editedParents",
    "failed",
    "skipped",
];

impl Preview {
    /// The page and the report. The outlook is shown as it is.
    pub fn counts_and_kinds(&self) -> (Page, Value) {
        // The kinds come from objects that the grant has allowed.
        let mut objects = BTreeMap::<(String, String), usize>::new();
        for group in self.shown_groups() {
            let action = json!(group.action).as_str().unwrap_or_default().to_owned();
            for key in group
                .objects
                .iter()
                .filter(|_| matches!(group.action, oarlock_rehearsal::Action::Change(_)))
            {
                *objects
                    .entry((action.clone(), key.kind.kind.to_string()))
                    .or_default() += 1;
            }
        }

        let whole = self.to_json();
        let mut report = Value::from_iter(COUNTS.map(|name| (name, whole[name].clone())));
        report["isRedacted"] = true.into();
        let group =
            |((action, kind), count)| json!({"action": action, "subject": kind, "count": count});
        report["groups"] = objects.clone().into_iter().map(group).collect();

        let mut summary = self.outlook.lines();
        summary.push(Line::new(0, PLAIN, self.counts()));
        summary.push(Line::new(0, YELLOW,
            "only counts and kinds are shown, since the controller can see Secrets or an endpoint, and this revision is neither \
             shipped nor signed",
        ));
        let line =
            |((action, kind), count)| Line::new(0, PLAIN, format!("{action} {kind}: {count}"));
        let section = Section {
            title: "What would change".into(),
            lines: objects.into_iter().map(line).collect(),
            is_folded: false,
        };
        (
            Page {
                title: self.outlook.title().into(),
                summary,
                sections: vec![section],
            },
            report,
        )
    }
}
