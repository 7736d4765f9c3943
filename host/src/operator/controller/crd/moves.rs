//! Makes one [`CrdMove`], as the controller's service account. Each move reads the live CRD first,
//! and can be given up at any point and made again.

use std::{sync::Arc, time::Duration};

use oarlock_core::{
    api::{Limits, schema_of},
    controller::crd::CrdMove,
    model::{ObjectKey, Problem},
};
use oarlock_engine::{Converter, Revision};
use oarlock_kube::{Api, ApiError, Resource};
use oarlock_live::parent_kind::{INVALID, crd_key};
use oarlock_manifests::{crd, crd::versions};
use serde_json::Value;
use tokio::time::Instant;

use super::{migration, write::CrdClient};

/// How long a new version gets to become readable.
const PROBE_TIMEOUT: Duration = Duration::from_secs(10);

/// The loaded revisions that determine what the CRD must hold.
#[derive(Clone)]
pub struct Revisions {
    pub current: Option<Revision>,
    /// `None` until the candidate is past its rehearsal.
    pub candidate: Option<Revision>,
    pub converter: Option<Revision>,
}

impl Revisions {
    fn slots(&self) -> [&Option<Revision>; 3] {
        [&self.current, &self.candidate, &self.converter]
    }

    pub(super) fn ids(&self) -> Vec<Option<Arc<str>>> {
        let id = |slot: &Option<Revision>| slot.as_ref().map(|it| it.id.clone());
        self.slots().map(id).into()
    }

    /// The revisions that can convert between all the needed API versions: the `live` ones, and those of the current
    /// revision and the candidate. Returns none if only one version is needed.
    pub(super) fn converters(&self, live: Vec<String>) -> impl Iterator<Item = &Revision> {
        let mut needed = live;
        needed.extend(
            self.current
                .iter()
                .chain(&self.candidate)
                .flat_map(Revision::versions),
        );
        needed.sort();
        needed.dedup();
        let loaded = self.slots().into_iter().flatten();
        loaded.filter(move |it| needed.len() > 1 && it.converts_between(&needed))
    }

    /// The revisions whose converter is superseded: another revision has a converter too, and its CRD
    /// has all of their fields and more.
    pub(super) fn outgrown(&self) -> impl Iterator<Item = &Revision> {
        let converting = || {
            self.slots()
                .into_iter()
                .flatten()
                .filter(|it| it.plugin.converts())
        };
        converting().filter(move |this| {
            converting().any(|other| {
                other.id != this.id && lacks_fields_of(this, other) && !lacks_fields_of(other, this)
            })
        })
    }
}

/// Whether the CRD of `other` has a field or a version that the CRD of `this` lacks.
pub(super) fn lacks_fields_of(this: &Revision, other: &Revision) -> bool {
    other.versions().iter().any(|version| {
        let [wanted, known] = [other, this].map(|it| it.plugin.description().schema(version));
        !crd::missing_fields(wanted, known).is_empty()
    })
}

/// All that one [`CrdMove`] needs. It owns its data, since the move runs in the background.
pub struct Mover {
    pub api: Api,
    pub controller: String,
    pub parents: Arc<Resource>,
    /// Any one parent, for checking that it can be read in a new version.
    pub sample: Option<ObjectKey>,
    pub revisions: Revisions,
    /// Where the CRD must send its conversions, or why there is no such place.
    pub client_config: Result<Value, Problem>,
    pub limits: Limits,
    pub allows_pins: bool,
    /// The name of another controller that manages the same CRD.
    pub other_manager: Option<String>,
}

pub(super) fn failed(error: ApiError) -> Problem {
    let message = format!("the CRD cannot be updated: {error}");
    match error.code {
        403 => Problem::stalled(
            "Forbidden",
            message + "; add the RBAC, as `oarlock load` does",
        ),
        _ if error.is_permanent() => Problem::stalled(INVALID, message),
        _ => Problem::waiting("CrdFailed", message),
    }
}

pub(super) fn unfit(error: anyhow::Error) -> Problem {
    Problem::stalled(INVALID, format!("{error:#}"))
}

pub(super) fn own_crd(revision: &Revision) -> Result<Option<Value>, Problem> {
    crd::of_parent(revision.plugin.description()).map_err(unfit)
}

impl Mover {
    pub(super) fn client(&self) -> CrdClient {
        CrdClient::new(&self.api, crd_key(&self.parents), &self.controller)
    }

    /// Makes the move, and returns the CRD's generation afterwards.
    pub(super) async fn make(&self, crd_move: CrdMove) -> Result<Option<i64>, Problem> {
        let Revisions {
            current, candidate, ..
        } = &self.revisions;
        let mut live = self.client().read().await.map_err(failed)?;
        match crd_move {
            CrdMove::Extend => live = self.extend(live, candidate.iter().collect()).await?,
            CrdMove::Settle | CrdMove::Restore => {
                let current = current.as_ref().ok_or_else(|| {
                    Problem::waiting("CrdFailed", "the current revision is not loaded")
                })?;
                live = self.extend(live, vec![current]).await?;
                live = self.settle(live, current).await?;
            }
            CrdMove::Maintain { migrates } => {
                let serving = current.iter().chain(candidate);
                let lacking = serving
                    .filter(|it| lacks_what_it_needs(&live, it))
                    .collect();
                live = self.extend(live, lacking).await?;
                if migrates && versions::has_old_stored(&live) {
                    migration::migrate(&self.client(), &live).await?;
                }
            }
        }
        Ok(live["metadata"]["generation"].as_i64())
    }

    /// Adds what these revisions need, and points the CRD at the converter if there is one.
    async fn extend(&self, live: Value, revisions: Vec<&Revision>) -> Result<Value, Problem> {
        let has_converter = self.revisions.converter.is_some();
        let mut wanted = live.clone();
        for revision in revisions {
            if let Some(own) = own_crd(revision)? {
                wanted = crd::extended(&own, &wanted, has_converter).map_err(unfit)?;
            }
        }
        if has_converter && versions::all(&wanted).len() > 1 {
            versions::set_webhook(&mut wanted, self.client_config.clone()?);
        }
        let client = self.client();
        let written = client.write(&live, &wanted).await.map_err(failed)?;

        // A version that is served but cannot be read stalls garbage collection and the deletion of
        // namespaces. Every one is checked, since an earlier move may have been cut short here.
        let mut converted = versions::served(&written);
        converted.retain(|it| has_converter && Some(it) != versions::storage(&written).as_ref());
        for version in converted {
            let Err(cause) = self.probe(&written, &version).await else {
                continue;
            };
            // Undo the change if it has added this version. Nothing can have been written in it yet.
            if !versions::served(&live).contains(&version) {
                client.write(&written, &live).await.map_err(failed)?;
            }
            let message = format!("a parent cannot be read as {version}: {cause}");
            return Err(Problem::stalled("CrdFailed", message));
        }
        Ok(written)
    }

    /// Reads one parent in this version, which shows that the API server can reach the converter.
    async fn probe(&self, crd: &Value, version: &str) -> Result<(), String> {
        let mut sample = self.sample.clone();
        if sample.is_none() {
            let listed = migration::list_all(&self.client(), crd).await;
            let (_, parents) = listed.map_err(|problem| problem.message)?;
            sample = parents.first().map(|parent| parent.key.clone());
        }
        let Some(sample) = &sample else {
            return Ok(());
        };
        let resource = Resource {
            api_version: version.into(),
            ..Resource::clone(&self.parents)
        };
        let started = Instant::now();
        loop {
            let cause = match self.api.get(&resource, sample).await {
                Ok(Some(_)) => return Ok(()),
                Ok(None) => format!("{sample} is not found"),
                Err(error) => error.to_string(),
            };
            if started.elapsed() > PROBE_TIMEOUT {
                return Err(cause);
            }
            tokio::time::sleep(Duration::from_millis(250)).await;
        }
    }

    /// Gives the CRD the versions that it keeps once the rollout of `current` is complete; see [`settled`].
    async fn settle(&self, live: Value, current: &Revision) -> Result<Value, Problem> {
        let Some(own) = own_crd(current)? else {
            return Ok(live);
        };
        let converter = self.revisions.converter.clone();
        let has_converter = converter.is_some();
        let mut wanted = settled(&own, &live, has_converter)?;
        let old_storage = versions::storage(&live).unwrap_or_default();
        let new_storage = versions::storage(&wanted).unwrap_or_default();

        let client = self.client();
        if old_storage != new_storage
            && let Some(converter) = converter
        {
            let converter = Converter::Plugin(converter);
            migration::check_all(&client, &live, converter, &new_storage, self.limits).await?;
        }
        // The API server applies defaults when it reads a parent. So a parent that is stored without
        // the field would get the new default with no rollout. Rewriting it first stores the old one.
        if crd::changes_a_default(
            schema_of(&live, &old_storage),
            schema_of(&wanted, &old_storage),
        ) {
            migration::rewrite_all(&client, &live).await?;
        }
        // During the steps, a field whose type changes has taken values of both types.
        if !crd::has_same_spec(&live, &wanted) {
            let (_, parents) = migration::list_all(&client, &live).await?;
            wanted = settled(
                &crd::with_room_for(&parents, &own, &live),
                &live,
                has_converter,
            )?;
        }
        client.write(&live, &wanted).await.map_err(failed)
    }
}

/// The live CRD as it will be once the rollout of a plugin with the CRD `own` is complete.
pub(super) fn settled(own: &Value, live: &Value, has_converter: bool) -> Result<Value, Problem> {
    let mut merged = crd::merged(own, live, has_converter).map_err(unfit)?;
    let mut settled = live.clone();
    settled["spec"]["versions"] = merged["spec"]["versions"].take();
    Ok(settled)
}

/// Whether a field or a served version of the revision's own CRD is missing, as after someone has
/// applied an older manifest.
pub(super) fn lacks_what_it_needs(live: &Value, revision: &Revision) -> bool {
    let Some(own) = &revision.plugin.description().crd else {
        return false;
    };
    let served = versions::served(live);
    versions::served(own).iter().any(|version| {
        let missing = crd::missing_fields(schema_of(own, version), schema_of(live, version));
        !served.contains(version) || !missing.is_empty()
    })
}
