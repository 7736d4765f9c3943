//! Which artifacts a module was made from, and which the next fetch is to pull.

use oarlock_core::api::{OciSource, PluginSource, RevisionRecord};

/// What a reference to a registry has resolved to.
#[derive(Clone, Debug, PartialEq)]
pub struct Artifact {
    /// The digest of its manifest.
    pub manifest: String,
    /// Its tag, if a range of versions has chosen it.
    pub tag: Option<String>,
}

/// The artifacts of a module and of its files. Each is `None` if that part did not come from a registry.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Origin {
    pub module: Option<Artifact>,
    pub files: Option<Artifact>,
}

impl Origin {
    pub fn of(record: &RevisionRecord) -> Self {
        let artifact = |manifest: &Option<String>, tag: &Option<String>| {
            Some(Artifact {
                manifest: manifest.clone()?,
                tag: tag.clone(),
            })
        };
        Self {
            module: artifact(&record.manifest, &record.tag),
            files: artifact(&record.files_manifest, &record.files_tag),
        }
    }
}

/// Which artifact of a repository to pull.
#[derive(Clone, Debug, PartialEq)]
pub enum Pick {
    /// What the reference or the range points to now. A range must not go below the tag `floor`.
    Newest {
        floor: Option<String>,
    },
    Exactly(Artifact),
}

impl Default for Pick {
    fn default() -> Self {
        Self::Newest { floor: None }
    }
}

/// Which artifacts to pull for a module and for its files. The default is the newest of each.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Picks {
    pub module: Pick,
    pub files: Pick,
}

impl Picks {
    pub fn exactly(origin: Origin) -> Self {
        let pick = |artifact: Option<Artifact>| artifact.map(Pick::Exactly).unwrap_or_default();
        Self {
            module: pick(origin.module),
            files: pick(origin.files),
        }
    }

    /// The newest artifacts of `source`, but no lower version than the same range has chosen for the `latest` revision.
    pub fn not_below(source: &PluginSource, latest: Option<&RevisionRecord>) -> Self {
        let Some(latest) = latest else {
            return Self::default();
        };
        let pick = |now: Option<&OciSource>, then: Option<&OciSource>, tag: &Option<String>| {
            let is_same_range = now
                .zip(then)
                .is_some_and(|(now, then)| now.image == then.image && now.semver == then.semver);
            Pick::Newest {
                floor: tag.clone().filter(|_| is_same_range),
            }
        };
        let then = &latest.plugin;
        Self {
            module: pick(source.oci.as_ref(), then.oci.as_ref(), &latest.tag),
            files: pick(source.files_oci(), then.files_oci(), &latest.files_tag),
        }
    }
}
