//! Holds and their approvals, for controllers and policies alike.
//!
//! Each hold gets an approval that no other hold of the resource has had or will have. A revision's
//! first hold has the revision's id, and any other has `REVISION-NUMBER`. So the annotation may stay, or
//! come back from Git at any time, and it releases nothing but the hold that it was written for.

use crate::{
    api::Holds,
    model::{Digest, Problem},
};

/// Once this many revisions have been held, no more are recorded, and every approval has a number.
const MOST_REVISIONS: usize = 64;

/// A rollout that waits for a person.
pub(super) struct Hold {
    pub revision: String,
    /// All that the person would agree to. If any of it changes, that is another hold.
    pub what_is_approved: String,
}

impl Hold {
    fn digest(&self) -> String {
        Digest::of(format!("{}\n{}", self.revision, self.what_is_approved)).short()
    }
}

impl Holds {
    /// Records the rollout's present hold, or that it has none. A new hold gets a new approval, which is
    /// never the value that the `annotation` has already: whoever wrote that had not seen this hold.
    pub(super) fn follow(&mut self, hold: Option<Hold>, annotation: Option<&str>) {
        let digest = hold.as_ref().map(Hold::digest);
        if digest == self.subject {
            return;
        }
        self.subject = digest;
        self.approval = hold.map(|hold| self.issue_approval(&hold.revision, annotation));
    }

    fn issue_approval(&mut self, revision: &str, annotation: Option<&str>) -> String {
        // A resource that was recreated or restored has lost its count of holds. So the count continues from the
        // number in the annotation, if that is higher.
        let last_number = annotation.and_then(|value| value.split_once('-')?.1.parse::<u32>().ok());
        self.count = self.count.max(last_number.map_or(0, i64::from)) + 1;
        let is_annotated = annotation.is_some_and(|value| revision_of(value) == revision);
        let is_first_hold = self.note_held(revision);
        if is_first_hold && !is_annotated {
            revision.to_owned()
        } else {
            format!("{revision}-{}", self.count)
        }
    }

    /// Records that the revision has been held. Returns true on its first hold, and always false once the list
    /// is full.
    pub(crate) fn note_held(&mut self, revision: &str) -> bool {
        let is_new = self.revisions.len() < MOST_REVISIONS
            && !self.revisions.iter().any(|it| it == revision);
        if is_new {
            self.revisions.push(revision.to_owned());
        }
        is_new
    }

    /// Whether the annotation is the approval of this very hold.
    pub(super) fn is_approved(&self, hold: Option<Hold>, annotation: Option<&str>) -> bool {
        annotation.is_some()
            && annotation == self.approval.as_deref()
            && hold.as_ref().map(Hold::digest) == self.subject
    }

    /// The obstacle of the held controller or policy `name`.
    pub(super) fn obstacle(&self, name: &str, revision: &str, cause: &str) -> Problem {
        let mut message = format!("the revision {revision} is held: {cause}");
        if let Some(approval) = &self.approval {
            message += &format!(
                ". To release it, run `oarlock rollout approve {name} --revision {approval}` or annotate oarlock.dev/approve={approval}"
            );
        }
        Problem::stalled("Held", message)
    }
}

/// The revision that an approval names.
pub fn revision_of(approval: &str) -> &str {
    approval
        .split(|c: char| !c.is_alphanumeric())
        .next()
        .unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn no_approval_is_given_twice_and_none_that_was_written_ahead_counts() {
        for seed in 0..200 {
            let mut random = fastrand::Rng::with_seed(seed);
            let mut holds = Holds::default();
            let mut given = HashSet::new();
            let mut annotation = None::<String>;
            for subject in 0..200 {
                let revision = format!("r{}", random.u8(..100));
                let hold = || Hold {
                    revision: revision.clone(),
                    what_is_approved: subject.to_string(),
                };
                if random.bool() {
                    let ahead = [revision.clone(), format!("{revision}-{}", holds.count + 1)];
                    annotation = random.choice(ahead);
                }
                holds.follow(Some(hold()), annotation.as_deref());
                assert!(!holds.is_approved(Some(hold()), annotation.as_deref()));
                annotation = holds.approval.clone();
                assert!(holds.is_approved(Some(hold()), annotation.as_deref()));
                assert!(given.insert(annotation.clone()), "{seed}: {annotation:?}");
            }
        }
    }
}
