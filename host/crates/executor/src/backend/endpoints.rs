//! Where an executor's requests to endpoints go.

use async_trait::async_trait;
use oarlock_core::{
    api::Private,
    model::{HttpFailure, HttpReply, HttpRequest, IdLookup, ObjectKey, Outside, Problem, Recorded},
};

/// The requests that carrying out a plan for externals takes. The provided methods send nothing, and take every
/// request for successful.
#[async_trait]
pub trait EndpointBackend: Sync {
    /// Sends a write or a delete for the external with this record, and fails unless it has succeeded. Returns `None`
    /// if the request is only taken for sent.
    async fn send(
        &self,
        _record: &ObjectKey,
        _endpoint: &str,
        _request: &HttpRequest,
    ) -> Result<Option<HttpReply>, HttpFailure> {
        Ok(None)
    }

    /// Returns the id of an external, or `None` if it does not exist.
    async fn look_up(
        &self,
        _endpoint: &str,
        _lookup: &IdLookup,
    ) -> Result<Option<String>, HttpFailure> {
        Ok(Some("ID".into()))
    }

    /// Makes JSON that may hold a secret fit for a record.
    async fn seal(&self, json: String) -> Result<Private, Problem> {
        Ok(Private::plain(json))
    }

    /// What opens the sealed parts of records.
    fn outside(&self) -> &dyn Outside;
}

impl EndpointBackend for Recorded {
    fn outside(&self) -> &dyn Outside {
        self
    }
}

/// The backend for an executor that reaches no endpoint.
pub(super) static NO_ENDPOINTS: Recorded = Recorded(std::collections::BTreeMap::new());
