//! The `admission` interface: the review that a policy reads and the verdict it fills in.

use oarlock_core::model::Denial;
use wasmtime::{Result, component::Resource};

use crate::{
    bindings::admission::{
        Review, Verdict, {self as wit},
    },
    call::CallState,
};

/// The most denials, and the most warnings, that are kept from one call. No user would be shown
/// more.
const MOST_REMARKS: usize = 256;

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
        self.meter
            .count_item(message.len() + field.as_ref().map_or(0, String::len))?;
        if self.verdict.denials.len() < MOST_REMARKS {
            self.verdict.denials.push(Denial { message, field });
        }
        Ok(())
    }

    fn warn(&mut self, _: Resource<Verdict>, message: String) -> Result<()> {
        self.meter.count_item(message.len())?;
        if self.verdict.warnings.len() < MOST_REMARKS {
            self.verdict.warnings.push(message);
        }
        Ok(())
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
