//! Goes up from the object that the user names to the parent that a controller serves.

use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use oarlock_core::{
    api::{Role, WasmController},
    model::{Object, ObjectKey, OtherControllers, grant_of, marks},
};
use oarlock_kube::{Api, Resource};
use oarlock_live::parent_kind::parent_resource;
use serde_json::Value;

use crate::output::{DIM, paint};

/// The most owners that are followed, since owner references can form a cycle.
pub const MOST_LEVELS: usize = 16;

/// What `why` and `prune` need in order to find the parent of an object.
pub struct Ancestry<'a> {
    pub api: &'a Api,
    pub controllers: &'a [WasmController],
    pub host_namespace: &'a str,
}

/// A controller, with a parent as that controller reads it.
type Served = (WasmController, Object);

impl Ancestry<'_> {
    /// Follows the owners up from the object that `argument` names as KIND/NAME, and prints each step. It stops at the
    /// first object that a controller owns as a parent, and goes on above one that is only decorated. Returns the key
    /// of the named object, and each controller that serves an object on the way, with that object.
    pub async fn find(&self, argument: &str, namespace: &str) -> Result<(ObjectKey, Vec<Served>)> {
        let mut object = Object::parse(self.read_named(argument, namespace).await?)?;
        let first = object.key.clone();

        let mut serving = Vec::new();
        // A controller that has an object's kind as its parent kind but does not select the object, for the error.
        let mut passed_over = None;
        for _ in 0..MOST_LEVELS {
            for controller in self.controllers {
                match self.as_parent(controller, &object).await? {
                    Some(parent) if self.serves(controller, &parent) => {
                        serving.push((controller.clone(), parent));
                    }
                    Some(parent) => passed_over = Some((controller.name(), parent.key.clone())),
                    None => {}
                }
            }
            let owns = |(controller, _): &Served| controller.spec.parent.role == Role::Own;
            if serving.iter().any(owns) {
                break;
            }
            let owner = match self.read_owner(&object).await {
                Ok(Some(owner)) => Object::parse(owner)?,
                Err(error) if serving.is_empty() => return Err(error),
                _ => break,
            };
            let step = format!("{} belongs to {}", object.key, owner.key);
            say!("{}", paint(DIM, step));
            object = owner;
        }

        if serving.is_empty()
            && let Some((controller, key)) = passed_over
        {
            bail!(
                "no controller serves {key}: it is outside spec.parent.selector, annotationSelector or watchNamespaces of {controller}"
            );
        }
        ensure!(
            !serving.is_empty(),
            "no controller has {first} as a parent or below one; `oarlock status` lists the controllers"
        );
        Ok((first, serving))
    }

    /// The object that `argument` names as KIND/NAME.
    pub async fn read_named(&self, argument: &str, namespace: &str) -> Result<Value> {
        let (kind, name) = argument
            .split_once('/')
            .with_context(|| format!("{argument} is not KIND/NAME, such as webapp/shop"))?;
        let resource = self.resolve(kind).await?;
        self.read(&resource, &resource.key(namespace, name)).await
    }

    /// Finds the resource that the user means by `kind`. A controller's parent kind is preferred to a
    /// kind of the same name in another group.
    async fn resolve(&self, kind: &str) -> Result<Arc<Resource>> {
        for controller in self.controllers {
            // The version in the spec may be one that its rollout has yet to serve.
            let spec = &controller.spec.parent;
            if let Ok(Some(served)) = self
                .api
                .discover_in_group(&spec.api_version, &spec.kind)
                .await
                && let Ok(Some(named)) = self.api.resolve(kind, &served.api_version).await
                && named.kind == served.kind
            {
                return parent_resource(self.api, controller).await;
            }
        }
        let found = self.api.resolve_in_any_group(kind).await?;
        found.with_context(|| format!("the cluster serves no kind named {kind}"))
    }

    async fn read(&self, resource: &Resource, key: &ObjectKey) -> Result<Value> {
        let found = self.api.get(resource, key).await?;
        found.with_context(|| format!("there is no {key}"))
    }

    /// The object in the version in which this controller reads it, if it is of its parent kind.
    async fn as_parent(
        &self,
        controller: &WasmController,
        object: &Object,
    ) -> Result<Option<Object>> {
        if controller.spec.parent.group_kind() != object.key.kind {
            return Ok(None);
        }
        let resource = parent_resource(self.api, controller).await?;
        if resource.api_version == *object.api_version {
            return Ok(Some(object.clone()));
        }
        Object::parse(self.read(&resource, &object.key).await?).map(Some)
    }

    fn serves(&self, controller: &WasmController, parent: &Object) -> bool {
        let others = OtherControllers::of(controller, self.controllers);
        grant_of(controller, &others, self.host_namespace).selects(parent)
            || parent.has_finalizer(&marks::finalizer(controller.name()))
    }

    /// The object's controller or, if it has none, the parent that its marks name.
    pub async fn read_owner(&self, object: &Object) -> Result<Option<Value>> {
        let (resource, key) = match (&object.owner, &object.marks) {
            (Some(owner), _) => {
                let found = self
                    .api
                    .discover_in_group(&owner.api_version, &owner.kind.kind);
                let Some(resource) = found.await? else {
                    return Ok(None);
                };
                let key = resource.key(&object.key.namespace, &owner.name);
                (resource, key)
            }
            (None, Some(marks)) => {
                let is_for_kind =
                    |it: &&WasmController| it.spec.parent.group_kind() == marks.parent.kind;
                let Some(controller) = self.controllers.iter().find(is_for_kind) else {
                    return Ok(None);
                };
                (
                    parent_resource(self.api, controller).await?,
                    marks.parent.clone(),
                )
            }
            (None, None) => return Ok(None),
        };
        let owner = self.read(&resource, &key).await;
        owner
            .with_context(|| format!("{} belongs to {key}", object.key))
            .map(Some)
    }
}
