//! Checks, before a revision becomes the candidate, that the managed CRD can be changed into the one
//! that the revision's plugin declares.

use oarlock_core::model::Problem;
use oarlock_engine::Revision;
use oarlock_live::parent_kind::INVALID;
use oarlock_manifests::{crd, crd::versions};

use super::migration;
use super::moves::{
    Mover, Revisions, failed, lacks_fields_of, lacks_what_it_needs, own_crd, settled, unfit,
};

impl Mover {
    /// Fails if the revision's CRD would lose values, needs a converter and there is none, or is one
    /// that the API server would refuse. It changes nothing.
    pub async fn check(&self, revision: &Revision) -> Result<(), Problem> {
        let Some(own) = own_crd(revision)? else {
            return Ok(());
        };
        let client = self.client();
        let live = client.read().await.map_err(failed)?;
        let refuse = |message: String| Err(Problem::stalled(INVALID, message));

        if own["metadata"]["name"] != live["metadata"]["name"]
            || own["spec"]["scope"] != live["spec"]["scope"]
        {
            return refuse(format!(
                "the plugin's CRD has another plural or scope than {}, and those cannot change",
                client.key
            ));
        }

        let revisions = Revisions {
            candidate: Some(revision.clone()),
            ..self.revisions.clone()
        };
        let has_converter = revisions.converters(versions::all(&live)).next().is_some();
        let mut extended = crd::extended(&own, &live, has_converter).map_err(unfit)?;
        if crd::with_both_types(&own, &live, has_converter) != live {
            let (_, parents) = migration::list_all(&client, &live).await?;
            let version = self
                .allows_pins
                .then_some(&*revision.plugin.description().version);
            crd::refuse_retyped_values(&own, version, &live, &parents).map_err(unfit)?;
        }
        let all_versions = versions::all(&extended);
        let needs_converter =
            all_versions.len() > 1 && (revision.plugin.converts() || versions::has_webhook(&live));
        if needs_converter && !has_converter {
            return refuse(format!(
                "no converter knows all of {}; give the plugin a converter and a CRD with each of those versions",
                all_versions.join(", ")
            ));
        }
        let knows_all_fields = |converter: &Revision| !lacks_fields_of(converter, revision);
        if has_converter
            && lacks_what_it_needs(&live, revision)
            && !revisions.converters(all_versions).any(knows_all_fields)
        {
            return refuse("the plugin adds a field that the CRD's converter does not know, so another version would drop it; give the plugin a converter".into());
        }
        if has_converter && let Some(other) = &self.other_manager {
            return refuse(format!(
                "controller/{other} manages the same CRD, and only one can convert it; set spec.parent.manageCrd to false there"
            ));
        }
        if has_converter {
            versions::set_webhook(&mut extended, self.client_config.clone()?);
        }

        // The dry runs also make the API server check the cost of the CEL rules, before the rehearsal
        // evaluates them in the host.
        let current = self.revisions.current.as_ref();
        if current.is_none_or(|it| it.plugin.description().crd != revision.plugin.description().crd)
        {
            let settled = settled(&own, &extended, has_converter)?;
            client.dry_run(&live, &settled).await.map_err(failed)?;
            client.dry_run(&live, &extended).await.map_err(failed)?;
        }
        Ok(())
    }
}
