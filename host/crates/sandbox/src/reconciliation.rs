//! The `reconciliation` interface: the request that a reconciler reads and the answer it fills in.
//!
//! A handle's number is an index into the observed or the answered children, so dropping a handle
//! frees nothing.

use std::time::Duration;

use oarlock_core::{
    api::Condition,
    model,
    model::{AnsweredChild, AnsweredExternal, Body, ChildOptions, Event, IdLookup, Problem},
};
use wasmtime::{Result, component::Resource, format_err};

use crate::{
    bindings::{
        http::{HttpReply, HttpRequest},
        reconciliation::{
            Child, ConditionStatus, EventType, ObservedChild, Request, Response, {self as wit},
        },
        types::ObjectRef,
    },
    call::CallState,
};

/// The most events that are kept from one call. More would not get through the rate limit anyway.
const MOST_EVENTS: usize = 32;

impl CallState {
    fn request(&self) -> Result<&model::Request> {
        let request = self.request.as_deref();
        request.ok_or_else(|| format_err!("this call has no parent"))
    }

    /// Calls `read` with the index of the observed child that `handle` stands for.
    fn observed<T>(
        &self,
        handle: Resource<ObservedChild>,
        read: fn(&model::Request, usize) -> Option<T>,
    ) -> Result<T> {
        read(self.request()?, handle.rep() as usize)
            .ok_or_else(|| format_err!("no such observed child"))
    }

    fn options_mut(&mut self, handle: &Resource<Child>) -> Result<&mut ChildOptions> {
        let child = self.answer.children.get_mut(handle.rep() as usize);
        Ok(&mut child.ok_or_else(|| format_err!("no such child"))?.options)
    }

    /// Adds a child to the answer, and returns its handle. `size` is the bytes that it counts for against
    /// `limits.output`.
    fn add(&mut self, size: usize, body: Body) -> Result<Resource<Child>> {
        self.meter.count_document(size)?;
        let index = self.answer.children.len() as u32;
        let most = self.meter.limits.children;
        if index >= most {
            let message = format!("the answer has more than {most} children (limits.children)");
            return Err(Problem::invalid_output(message).into());
        }

        self.answer.children.push(AnsweredChild {
            body,
            options: ChildOptions::default(),
            mutated: None,
        });
        Ok(Resource::new_own(index))
    }
}

impl wit::Host for CallState {}

impl wit::HostObservedChild for CallState {
    fn target(&mut self, child: Resource<ObservedChild>) -> Result<ObjectRef> {
        let target = self.observed(child, model::Request::child_target)?;
        Ok(ObjectRef {
            api_version: target.api_version,
            kind: target.kind,
            namespace: target.namespace,
            name: target.name,
        })
    }

    fn object(&mut self, child: Resource<ObservedChild>) -> Result<String> {
        self.observed(child, model::Request::child_object)
    }

    fn ready(&mut self, child: Resource<ObservedChild>) -> Result<bool> {
        let (is_ready, _) = self.observed(child, model::Request::child_health)?;
        Ok(is_ready)
    }

    fn failed(&mut self, child: Resource<ObservedChild>) -> Result<bool> {
        let (_, has_failed) = self.observed(child, model::Request::child_health)?;
        Ok(has_failed)
    }

    fn drop(&mut self, _: Resource<ObservedChild>) -> Result<()> {
        Ok(())
    }
}

impl wit::HostRequest for CallState {
    fn parent(&mut self, _: Resource<Request>) -> Result<String> {
        Ok(self.request()?.parent())
    }

    fn parent_without_status(&mut self, _: Resource<Request>) -> Result<String> {
        Ok(self.request()?.parent_without_status())
    }

    fn children(&mut self, _: Resource<Request>) -> Result<Vec<Resource<ObservedChild>>> {
        let count = self.request()?.child_count() as u32;
        Ok((0..count).map(Resource::new_own).collect())
    }

    fn child_field(
        &mut self,
        _: Resource<Request>,
        target: ObjectRef,
        pointer: String,
    ) -> Result<Option<String>> {
        self.meter.count_item(target.size() + pointer.len())?;
        Ok(self.request()?.child_field(target.into(), pointer))
    }

    fn owns_external(
        &mut self,
        _: Resource<Request>,
        endpoint: String,
        name: String,
    ) -> Result<bool> {
        self.meter.count_item(endpoint.len() + name.len())?;
        let record = self.call.reads.key_of_external(&endpoint, &name)?;
        Ok(self.request()?.owns_external(&record))
    }

    fn last_reply(
        &mut self,
        _: Resource<Request>,
        endpoint: String,
        name: String,
    ) -> Result<Option<HttpReply>> {
        self.meter.count_item(endpoint.len() + name.len())?;
        let record = self.call.reads.key_of_external(&endpoint, &name)?;
        let stored = self.request()?.last_reply(&record);
        let Some((stored, http)) = stored.zip(self.call.reads.http.as_mut()) else {
            return Ok(None);
        };
        Ok(http.open(&stored)?.map(HttpReply::from))
    }

    fn drop(&mut self, _: Resource<Request>) -> Result<()> {
        Ok(())
    }
}

impl wit::HostChild for CallState {
    fn recreate(&mut self, child: Resource<Child>) -> Result<()> {
        self.options_mut(&child)?.recreate = true;
        Ok(())
    }

    fn create_only(&mut self, child: Resource<Child>) -> Result<()> {
        self.options_mut(&child)?.create_only = true;
        Ok(())
    }

    fn renew_on(&mut self, child: Resource<Child>, epoch: String) -> Result<()> {
        self.meter.count_output(epoch.len())?;
        self.options_mut(&child)?.epoch = Some(epoch);
        Ok(())
    }

    fn after(&mut self, child: Resource<Child>, other: Resource<Child>) -> Result<()> {
        self.meter.count_output(size_of::<usize>())?;
        self.options_mut(&child)?.after.push(other.rep() as usize);
        Ok(())
    }

    fn update_after(&mut self, child: Resource<Child>, other: Resource<Child>) -> Result<()> {
        self.meter.count_output(size_of::<usize>())?;
        self.options_mut(&child)?
            .update_after
            .push(other.rep() as usize);
        Ok(())
    }

    fn retain(&mut self, child: Resource<Child>) -> Result<()> {
        self.options_mut(&child)?.retain = true;
        Ok(())
    }

    fn once(&mut self, child: Resource<Child>) -> Result<()> {
        self.options_mut(&child)?.once = true;
        Ok(())
    }

    fn needed_by_finalize(&mut self, child: Resource<Child>) -> Result<()> {
        self.options_mut(&child)?.needed_by_finalize = true;
        Ok(())
    }

    fn set_ready(&mut self, child: Resource<Child>, ready: bool) -> Result<()> {
        self.options_mut(&child)?.ready = Some(ready);
        Ok(())
    }

    fn look_up_id(
        &mut self,
        child: Resource<Child>,
        path: String,
        items: String,
        fields: String,
        id: String,
    ) -> Result<()> {
        self.meter
            .count_output(path.len() + items.len() + fields.len() + id.len())?;
        let child = self.answer.children.get_mut(child.rep() as usize);
        let Some(Body::External(external)) = child.map(|it| &mut it.body) else {
            return Err(Problem::invalid_output("look-up-id is only for an external").into());
        };
        external.lookup = Some(IdLookup {
            path,
            items,
            fields,
            id,
        });
        Ok(())
    }

    fn drop(&mut self, _: Resource<Child>) -> Result<()> {
        Ok(())
    }
}

impl wit::HostResponse for CallState {
    fn add_child(&mut self, _: Resource<Response>, manifest: String) -> Result<Resource<Child>> {
        self.add(manifest.len(), Body::Manifest(manifest))
    }

    fn keep_child(&mut self, _: Resource<Response>, target: ObjectRef) -> Result<Resource<Child>> {
        self.add(target.size(), Body::Keep(target.into()))
    }

    fn delete_child(&mut self, _: Resource<Response>, target: ObjectRef) -> Result<()> {
        self.meter.count_item(target.size())?;
        self.answer.deletes.push(target.into());
        Ok(())
    }

    fn add_external(
        &mut self,
        _: Resource<Response>,
        endpoint: String,
        name: String,
        write: Option<HttpRequest>,
        delete: Option<HttpRequest>,
    ) -> Result<Resource<Child>> {
        let requests: usize = write.iter().chain(&delete).map(HttpRequest::size).sum();
        let size = endpoint.len() + name.len() + requests;
        let external = AnsweredExternal {
            endpoint,
            name,
            write: write.map(HttpRequest::parse).transpose()?,
            delete: delete.map(HttpRequest::parse).transpose()?,
            lookup: None,
            is_found: false,
            is_another_thing: false,
        };
        self.add(size, Body::External(external))
    }

    fn delete_external(
        &mut self,
        _: Resource<Response>,
        endpoint: String,
        name: String,
    ) -> Result<()> {
        self.meter.count_item(endpoint.len() + name.len())?;
        self.answer.external_deletes.push((endpoint, name));
        Ok(())
    }

    fn add_patch(
        &mut self,
        _: Resource<Response>,
        target: ObjectRef,
        fields: String,
    ) -> Result<Resource<Child>> {
        self.add(
            target.size() + fields.len(),
            Body::Patch(target.into(), fields),
        )
    }

    fn incomplete(&mut self, _: Resource<Response>, message: String) -> Result<()> {
        self.meter.count_item(message.len())?;
        self.answer.incomplete = Some(message);
        Ok(())
    }

    fn set_status(&mut self, _: Resource<Response>, status: String) -> Result<()> {
        self.meter.count_document(status.len())?;
        self.answer.status = Some(status);
        Ok(())
    }

    fn set_condition(
        &mut self,
        _: Resource<Response>,
        name: String,
        status: ConditionStatus,
        reason: String,
        message: String,
    ) -> Result<()> {
        self.meter
            .count_item(name.len() + reason.len() + message.len())?;
        let status = match status {
            ConditionStatus::Met => "True",
            ConditionStatus::Unmet => "False",
            ConditionStatus::Unknown => "Unknown",
        };
        self.answer
            .conditions
            .retain(|condition| condition.name != name);
        self.answer.conditions.push(Condition {
            name,
            status: status.into(),
            reason,
            message,
            ..Condition::default()
        });
        Ok(())
    }

    fn emit_event(
        &mut self,
        _: Resource<Response>,
        kind: EventType,
        reason: String,
        message: String,
    ) -> Result<()> {
        self.meter.count_item(reason.len() + message.len())?;
        if self.answer.events.len() < MOST_EVENTS {
            self.answer.events.push(Event {
                warning: kind == EventType::Warning,
                reason,
                message,
            });
        }
        Ok(())
    }

    fn set_parent_label(
        &mut self,
        _: Resource<Response>,
        key: String,
        value: String,
    ) -> Result<()> {
        self.meter.count_item(key.len() + value.len())?;
        self.answer.labels.insert(key, value);
        Ok(())
    }

    fn set_parent_annotation(
        &mut self,
        _: Resource<Response>,
        key: String,
        value: String,
    ) -> Result<()> {
        self.meter.count_item(key.len() + value.len())?;
        self.answer.annotations.insert(key, value);
        Ok(())
    }

    fn delete_parent(&mut self, _: Resource<Response>) -> Result<()> {
        self.answer.delete_parent = true;
        Ok(())
    }

    fn requeue_after(&mut self, _: Resource<Response>, milliseconds: u64) -> Result<()> {
        let delay = Duration::from_millis(milliseconds);
        let earlier = self.answer.requeue_after.unwrap_or(delay);
        self.answer.requeue_after = Some(earlier.min(delay));
        Ok(())
    }

    fn drop(&mut self, _: Resource<Response>) -> Result<()> {
        Ok(())
    }
}
