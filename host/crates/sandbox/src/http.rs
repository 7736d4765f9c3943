//! The `http` interface, and its records as the model has them.

use oarlock_core::{
    api::Method,
    model::{self, Header, HttpRead, Problem, text},
};
use wasmtime::Result;

use crate::{
    bindings::{
        http::{self, HttpReply, HttpRequest},
        types::Failure,
    },
    call::CallState,
};

impl http::Host for CallState {
    fn get(&mut self, endpoint: String, path: String) -> Result<Result<HttpReply, Failure>> {
        self.meter.count_item(endpoint.len() + path.len())?;
        let reply = match self.call.reads.http_get(&HttpRead::new(&endpoint, &path)) {
            Ok(reply) => reply.unpack(),
            Err(problem) => return Ok(Err(problem.into())),
        };
        self.meter.check_room(reply.body.len())?;
        Ok(Ok(reply.into()))
    }
}

impl From<model::HttpReply> for HttpReply {
    fn from(reply: model::HttpReply) -> Self {
        let headers = reply.headers.into_iter();
        Self {
            status: reply.status,
            headers: headers.map(|it| (it.name, it.value)).collect(),
            body: reply.body,
        }
    }
}

impl HttpRequest {
    /// The bytes that this request counts for against `limits.output`.
    pub fn size(&self) -> usize {
        let headers = self
            .headers
            .iter()
            .map(|it| size_of::<Header>() + it.0.len() + it.1.len());
        self.method.len() + self.path.len() + self.body.len() + headers.sum::<usize>()
    }

    pub fn parse(self) -> Result<model::HttpRequest, Problem> {
        let method = Method::parse(&self.method).ok_or_else(|| {
            let method = text::clipped(&self.method, 32);
            Problem::invalid_output(format!(
                "a request has the method {method:?}; use PUT, POST, PATCH or DELETE"
            ))
        })?;
        let mut request = model::HttpRequest::new(method, &self.path);
        request.body.0 = self.body;
        request
            .headers
            .extend(self.headers.into_iter().map(|(name, value)| Header {
                name: name.to_ascii_lowercase(),
                value,
            }));
        Ok(request)
    }
}
