//! Works out the upgrade of a *child CRD*: one that a plugin brings for its children, as a chart does in `crds/`.
//!
//! Unlike a parent's CRD, it may be shared with other controllers and tools, and the host may not read its objects. So
//! every value that the live CRD can hold counts as stored. [`order`] says whether the plugin's CRD is the newer one,
//! and [`merge`] makes the changes.

mod changes;
mod merge;
mod order;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use anyhow::{Context, Result};
pub use changes::{CrdChanges, FieldChange, has_same_versions};
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinitionSpec;
use oarlock_core::api::Description;
use order::Origin;
pub use order::{Treatment, is_installed_by_others};
use serde_json::Value;

use crate::description::child_crds;

/// The child CRDs of one revision.
pub struct ChildCrds {
    origin: Origin,
    /// Each CRD by its name, as JSON text, which takes far less memory than parsed values.
    texts: BTreeMap<String, String>,
}

impl ChildCrds {
    /// Parses the CRDs of the plugin that this controller runs. That can take a second.
    pub fn of(description: &Description, controller: &str) -> Result<Self> {
        let entry = |crd: Value| {
            let name = crd["metadata"]["name"].as_str().unwrap_or_default();
            (name.to_owned(), crd.to_string())
        };
        Ok(Self {
            origin: Origin::of(description, controller),
            texts: child_crds(description)?.into_iter().map(entry).collect(),
        })
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.texts.keys().map(String::as_str)
    }

    /// The CRD as the plugin has it.
    pub fn get(&self, name: &str) -> Option<Value> {
        serde_json::from_str(self.texts.get(name)?).ok()
    }

    /// The CRD as it is created in a cluster that lacks it.
    pub fn to_create(&self, name: &str) -> Option<Value> {
        let mut crd = self.get(name)?;
        self.origin.record_in(&mut crd, &Value::Null);
        Some(crd)
    }

    /// Like [`Self::get`], but fails unless the CRD has the shape that [`merge`] relies on.
    fn checked(&self, name: &str) -> Result<Value> {
        let crd = self.get(name).context("the plugin does not bring it")?;
        let _: CustomResourceDefinitionSpec = serde_path_to_error::deserialize(&crd["spec"])
            .context("the plugin's CRD is malformed")?;
        Ok(crd)
    }
}

/// The child CRDs of the revisions that have a part in one rollout.
pub struct CrdUpgrade {
    /// Those of the revision that is being rolled out, or has been.
    pub own: ChildCrds,
    /// Those of the current revision, until the rollout is complete.
    pub replaced: Option<ChildCrds>,
    /// Those of the other revisions that parents are pinned to, or stay on.
    pub pinned: Vec<ChildCrds>,
}

impl CrdUpgrade {
    /// Whether the revision has this CRD in another form than the one that it replaces, or replaces none that has it.
    pub fn changes(&self, name: &str) -> bool {
        self.replaced.as_ref().and_then(|it| it.texts.get(name)) != self.own.texts.get(name)
    }

    /// Whether the plugin has a lower version than the one that it replaces.
    pub fn is_downgrade(&self) -> bool {
        let replaced = self.replaced.as_ref();
        replaced.is_some_and(|it| self.own.origin.is_older_than(&it.origin))
    }

    /// Decides what becomes of the `live` CRD with this name.
    pub fn of<'a>(&'a self, name: &'a str, live: &Value) -> Result<OneCrdUpgrade<'a>> {
        let own = self.own.checked(name)?;
        merge::check_same_kind(&own, live)?;
        Ok(OneCrdUpgrade {
            treatment: order::treatment(self, &own, live),
            all: self,
            name,
            own,
        })
    }
}

/// The upgrade of one child CRD. Each method takes the live CRD, and returns what it is to become.
pub struct OneCrdUpgrade<'a> {
    pub treatment: Treatment,
    all: &'a CrdUpgrade,
    name: &'a str,
    own: Value,
}

impl OneCrdUpgrade<'_> {
    /// The CRD for the steps of the rollout, in which both revisions write objects of its kind.
    pub fn extended(&self, live: &Value) -> Result<Value> {
        if self.all.is_downgrade() {
            merge::check_convertible(&self.own, live)?;
        }
        let mut crd = self.accepting(&self.own, live)?;
        // From here on an older revision must not make the CRD stricter again.
        if self.treatment == Treatment::Replace && !has_same_versions(&self.own, live) {
            self.all.own.origin.record_in(&mut crd, live);
        }
        Ok(crd)
    }

    /// The CRD once the rollout is complete.
    pub fn settled(&self, live: &Value) -> Result<Value> {
        if self.treatment != Treatment::Replace {
            return Ok(self.accepting_pinned(self.accepting(&self.own, live)?));
        }
        let mut crd = merge::replaced(&self.own, live)?;
        // A pinned revision may run the conversion webhook, and must be able to read what is stored.
        if self.pinned().any(|it| !merge::can_convert(&it, &crd)) {
            merge::keep_storage_version(&mut crd, live);
        }
        let mut crd = self.accepting_pinned(crd);
        if !has_same_versions(&crd, live) {
            self.all.own.origin.record_in(&mut crd, live);
        }
        Ok(crd)
    }

    /// The CRD, widened so that it takes what the revisions of the pinned parents write.
    pub fn accepting_pinned(&self, crd: Value) -> Value {
        // One whose CRD does not fit at all must not keep the others from being served.
        self.pinned()
            .fold(crd, |crd, own| self.accepting(&own, &crd).unwrap_or(crd))
    }

    fn pinned(&self) -> impl Iterator<Item = Value> {
        let pinned = self.all.pinned.iter();
        pinned.filter_map(|it| it.checked(self.name).ok())
    }

    fn accepting(&self, own: &Value, live: &Value) -> Result<Value> {
        merge::check_same_kind(own, live)?;
        let mut crd = match self.treatment {
            Treatment::Replace | Treatment::Widen => merge::widened(own, live)?,
            Treatment::Add => merge::with_missing_fields(own, live),
        };
        if self.treatment != Treatment::Replace && !has_same_versions(&crd, live) {
            order::drop_outdated_record(&mut crd, live);
        }
        Ok(crd)
    }
}

/// The JSON merge patch that makes the `live` CRD the `wanted` one, unless someone has changed it since it was read.
/// `None` if they are the same. The patch never touches the CRD's conversion.
pub fn patch(live: &Value, wanted: &Value) -> Option<Value> {
    let mut patch = Value::Null;
    if !has_same_versions(live, wanted) {
        patch["spec"]["versions"] = wanted["spec"]["versions"].clone();
    }
    for (section, map) in changes::MAPS {
        let [old, new] = [live, wanted].map(|crd| &crd[section][map]);
        for key in changes::differing_keys(old, new) {
            patch[section][map][key] = new[key].clone();
        }
    }
    if patch.is_null() {
        return None;
    }
    patch["metadata"]["resourceVersion"] = live["metadata"]["resourceVersion"].clone();
    Some(patch)
}
