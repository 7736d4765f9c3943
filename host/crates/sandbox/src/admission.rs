//! The `admission` interface: the review that a policy reads and the verdict it fills in.

use oarlock_core::model::{Report, RuleAction};
use wasmtime::{Result, component::Resource};

use crate::{
    bindings::admission::{
        Review, Verdict, {self as wit},
    },
    call::CallState,
};

impl CallState {
    /// Every report is kept, as far as the limit on output allows. Otherwise those that an exception waives could crowd
    /// out one that denies.
    fn add_report(&mut self, report: Report) -> Result<()> {
        let texts = report
            .rule
            .iter()
            .chain(&report.field)
            .chain([&report.message]);
        self.meter.count_item(texts.map(String::len).sum())?;
        self.verdict.reports.push(report);
        Ok(())
    }
}

impl wit::Host for CallState {}

impl wit::HostReview for CallState {
    fn object(&mut self, _: Resource<Review>) -> Result<Option<String>> {
        Ok(self.subject.object.clone())
    }

    fn old_object(&mut self, _: Resource<Review>) -> Result<Option<String>> {
        Ok(self.subject.old_object.clone())
    }

    fn attributes(&mut self, _: Resource<Review>) -> Result<String> {
        Ok(self.subject.attributes.clone())
    }

    fn drop(&mut self, _: Resource<Review>) -> Result<()> {
        Ok(())
    }
}

impl wit::HostVerdict for CallState {
    fn deny(&mut self, _: Resource<Verdict>, message: String, field: Option<String>) -> Result<()> {
        self.add_report(Report {
            rule: None,
            action: RuleAction::Deny,
            message,
            field,
        })
    }

    fn warn(&mut self, _: Resource<Verdict>, message: String) -> Result<()> {
        self.add_report(Report {
            rule: None,
            action: RuleAction::Warn,
            message,
            field: None,
        })
    }

    fn report(
        &mut self,
        _: Resource<Verdict>,
        rule: String,
        action: wit::Action,
        message: String,
        field: Option<String>,
    ) -> Result<()> {
        let action = match action {
            wit::Action::Deny => RuleAction::Deny,
            wit::Action::Warn => RuleAction::Warn,
            wit::Action::Log => RuleAction::Log,
        };
        self.add_report(Report {
            rule: Some(rule),
            action,
            message,
            field,
        })
    }

    fn replace(&mut self, _: Resource<Verdict>, object: String) -> Result<()> {
        self.meter.count_document(object.len())?;
        self.verdict.replacement = Some(object);
        Ok(())
    }

    fn drop(&mut self, _: Resource<Verdict>) -> Result<()> {
        Ok(())
    }
}
