//! Reads and writes of single objects.

use http::Method;
use oarlock_core::model::{Object, ObjectKey};
use serde_json::{Value, json};

use crate::{
    Api, ApiError, Resource,
    api::{JSON, Reply},
    apply_body,
    resource::encode,
};

/// The body of a PATCH request, in one of the formats that the API server takes.
#[derive(Clone, Copy)]
pub enum Patch<'a> {
    /// Forced server-side apply.
    Apply(&'a Value),
    /// A JSON merge patch.
    Merge(&'a Value),
    /// A JSON Patch.
    Json(&'a Value),
}

impl Api {
    /// Returns `None` if the object does not exist, or if its namespace is missing or being deleted
    /// and so refuses the request.
    pub async fn get(
        &self,
        resource: &Resource,
        key: &ObjectKey,
    ) -> Result<Option<Value>, ApiError> {
        match self.send(Method::GET, &resource.path(key), None).await {
            Err(error) if error.is_gone() => Ok(None),
            other => other.map(Some),
        }
    }

    /// Reads a Namespace with the process's own rights, whomever this client acts as.
    pub async fn namespace(&self, name: &str) -> Result<Option<Value>, ApiError> {
        let resource = Resource::known("v1", "Namespace", false);
        self.unimpersonated()
            .get(&resource, &ObjectKey::of_namespace(name))
            .await
    }

    /// Like [`Self::get`], but fetches only the metadata.
    pub async fn exists(&self, resource: &Resource, key: &ObjectKey) -> Result<bool, ApiError> {
        match self
            .send::<()>(Method::GET, &resource.path(key), None)
            .await
        {
            Err(error) if error.is_gone() => Ok(false),
            other => other.map(|()| true),
        }
    }

    /// Returns the user name under which the API server knows this client.
    pub async fn who_am_i(&self) -> Result<String, ApiError> {
        let reviews = Resource::known("authentication.k8s.io/v1", "SelfSubjectReview", false);
        let review = self
            .create(
                &reviews,
                &json!({"apiVersion": reviews.api_version, "kind": "SelfSubjectReview"}),
            )
            .await?;
        Ok(review["status"]["userInfo"]["username"]
            .as_str()
            .unwrap_or_default()
            .into())
    }

    pub async fn create(&self, resource: &Resource, manifest: &Value) -> Result<Value, ApiError> {
        self.post(resource, manifest).await
    }

    /// Like [`Self::create`], for an object that is too large to have it sent back.
    pub async fn upload(&self, resource: &Resource, manifest: &Value) -> Result<(), ApiError> {
        self.post(resource, manifest).await
    }

    async fn post<T: Reply>(&self, resource: &Resource, manifest: &Value) -> Result<T, ApiError> {
        let collection = resource.collection(
            manifest["metadata"]["namespace"]
                .as_str()
                .unwrap_or_default(),
        );
        let query = if self.is_dry_run {
            "?fieldValidation=Strict"
        } else {
            ""
        };
        self.send(
            Method::POST,
            &format!("{collection}{query}"),
            Some((JSON, manifest.to_string())),
        )
        .await
    }

    /// Creates an object under the name of a field manager.
    pub async fn create_as(
        &self,
        resource: &Resource,
        manifest: &Value,
        manager: &str,
    ) -> Result<Value, ApiError> {
        let path = format!(
            "{}?fieldManager={}",
            resource.collection(
                manifest["metadata"]["namespace"]
                    .as_str()
                    .unwrap_or_default()
            ),
            encode(manager)
        );
        self.send(Method::POST, &path, Some((JSON, manifest.to_string())))
            .await
    }

    pub async fn patch(
        &self,
        resource: &Resource,
        key: &ObjectKey,
        manager: &str,
        patch: Patch<'_>,
    ) -> Result<Value, ApiError> {
        self.send_patch(resource, key, manager, patch).await
    }

    /// Like [`Self::patch`], for a caller that puts the reply into a cache.
    pub async fn patch_object(
        &self,
        resource: &Resource,
        key: &ObjectKey,
        manager: &str,
        patch: Patch<'_>,
    ) -> Result<Object, ApiError> {
        self.send_patch(resource, key, manager, patch).await
    }

    async fn send_patch<T: Reply>(
        &self,
        resource: &Resource,
        key: &ObjectKey,
        manager: &str,
        patch: Patch<'_>,
    ) -> Result<T, ApiError> {
        let (content_type, options, body) = match patch {
            // An apply refuses unknown fields anyway, and field validation would make the API
            // server parse the body twice.
            Patch::Apply(body) => (
                "application/apply-patch+yaml",
                "&force=true&fieldValidation=Ignore",
                apply_body::encode(body),
            ),
            Patch::Merge(body) => ("application/merge-patch+json", "", body.to_string()),
            Patch::Json(body) => ("application/json-patch+json", "", body.to_string()),
        };

        let path = format!(
            "{}?fieldManager={}{options}",
            resource.path(key),
            encode(manager)
        );
        self.send(Method::PATCH, &path, Some((content_type, body)))
            .await
    }

    /// Replaces the whole status, if the object is still at the version that was seen.
    pub async fn set_status(
        &self,
        resource: &Resource,
        seen: &Object,
        manager: &str,
        status: &Value,
    ) -> Result<Object, ApiError> {
        let patch = json!([
            {"op": "replace", "path": "/metadata/resourceVersion", "value": seen.version.to_string()},
            {"op": "add", "path": "/status", "value": status},
        ]);
        let path = format!(
            "{}/status?fieldManager={}&fieldValidation=Strict",
            resource.path(&seen.key),
            encode(manager)
        );
        self.send(
            Method::PATCH,
            &path,
            Some(("application/json-patch+json", patch.to_string())),
        )
        .await
    }

    /// Replaces the conditions alone, if the object is still at the version that was seen. A field
    /// that the kind's conditions lack is dropped.
    pub async fn set_conditions(
        &self,
        resource: &Resource,
        seen: &Object,
        manager: &str,
        conditions: &[Value],
    ) -> Result<Object, ApiError> {
        let patch = json!({
            "metadata": {"resourceVersion": seen.version.to_string()},
            "status": {"conditions": conditions},
        });
        let path = format!(
            "{}/status?fieldManager={}&fieldValidation=Ignore",
            resource.path(&seen.key),
            encode(manager)
        );
        let body = Some(("application/merge-patch+json", patch.to_string()));
        self.send(Method::PATCH, &path, body).await
    }

    /// Deletes an object. With `seen`, the delete succeeds only if the UID and resourceVersion
    /// still match. Returns the object if it is still terminating.
    pub async fn delete(
        &self,
        resource: &Resource,
        key: &ObjectKey,
        seen: Option<&Object>,
    ) -> Result<Option<Value>, ApiError> {
        let preconditions =
            seen.map(|seen| json!({"uid": *seen.uid, "resourceVersion": seen.version.to_string()}));
        self.delete_if(resource, key, preconditions.into()).await
    }

    /// Like [`Self::delete`], with the `preconditions` of DeleteOptions.
    pub async fn delete_if(
        &self,
        resource: &Resource,
        key: &ObjectKey,
        preconditions: Value,
    ) -> Result<Option<Value>, ApiError> {
        // Without a propagation policy, a Job's Pods would be orphaned.
        let mut options =
            json!({"propagationPolicy": "Background", "preconditions": preconditions});
        // The API server ignores the query of a delete that has a body.
        if self.is_dry_run {
            options["dryRun"] = json!(["All"]);
        }
        let body = Some((JSON, options.to_string()));
        match self
            .send::<Value>(Method::DELETE, &resource.path(key), body)
            .await
        {
            Ok(reply) if reply["metadata"]["deletionTimestamp"].is_null() => Ok(None),
            Ok(terminating) => Ok(Some(terminating)),
            Err(error) if error.is_gone() => Ok(None),
            Err(error) => Err(error),
        }
    }
}
