//! Serves the GETs of one plugin call.
//!
//! A call never waits for an endpoint, since it would keep other parents from the plugin's threads meanwhile. If a
//! reply has not arrived yet, the plugin is told 404 and goes on, so that one call names all the paths that it can.
//! That call's answer is thrown away, and the plugin is called again once the replies are there.

use std::{collections::BTreeMap, sync::Arc};

use super::{HttpRead, HttpReply, HttpRequest, PackedReply};
use crate::{
    api::{Method, Private},
    model::{Grant, ObjectKey, Problem, Reads, reason},
};

/// What a decision needs besides the cluster's objects.
pub trait Outside: Send + Sync {
    /// The reply, or `None` if it has yet to arrive. The grant is not checked here.
    fn reply(&self, read: &HttpRead) -> Option<Result<PackedReply, Problem>>;

    /// Blocks until these replies have arrived. Returns false, at once, if the caller must not block.
    fn wait_for(&self, _reads: &[HttpRead]) -> bool {
        false
    }

    /// Decrypts [`Private::sealed`]. This may block to fetch the key.
    fn unseal(&self, sealed: &str) -> Result<String, Problem>;
}

impl Private {
    pub fn open(&self, outside: &dyn Outside) -> Result<String, Problem> {
        match &self.sealed {
            Some(sealed) => outside.unseal(sealed),
            None => Ok(self.plain.clone().unwrap_or_default()),
        }
    }
}

/// Replies from a file, for deciding without a cluster. Any other path is not found.
#[derive(Clone, Default)]
pub struct Recorded(pub BTreeMap<HttpRead, HttpReply>);

impl Outside for Recorded {
    fn reply(&self, read: &HttpRead) -> Option<Result<PackedReply, Problem>> {
        let not_found = HttpReply::empty(404);
        let reply = self.0.get(read).unwrap_or(&not_found);
        Some(match reply.failure() {
            Some(failure) => Err(failure.of_read(read)),
            None => Ok(PackedReply::new(read.endpoint(), reply)),
        })
    }

    fn unseal(&self, _: &str) -> Result<String, Problem> {
        let message = "a record is sealed, and only its cluster has the key";
        Err(Problem::stalled(reason::READ_FAILED, message))
    }
}

/// The GETs of one call, and how they went.
#[derive(Clone)]
pub struct HttpReads {
    outside: Arc<dyn Outside>,
    parent: ObjectKey,
    pub replies: BTreeMap<HttpRead, PackedReply>,
    /// The replies to earlier writes that the plugin has been shown.
    pub last_replies: Vec<PackedReply>,
    /// The reads whose replies have yet to arrive.
    pub awaited: Vec<HttpRead>,
    /// The reads that have failed at the endpoint.
    pub failed: Vec<HttpRead>,
    /// The first failure, which may also be a refusal by the grant.
    failure: Option<Problem>,
}

impl HttpReads {
    /// How often a plugin is called for one answer, each time with the replies that the call before has lacked.
    pub const MOST_ROUNDS: usize = 256;

    pub fn too_many_rounds() -> Problem {
        let message = format!(
            "the plugin still reads new paths after {} calls; keep the time and random values out of its paths",
            Self::MOST_ROUNDS
        );
        Problem::stalled(reason::PLUGIN_FAILED, message)
    }

    pub fn new(outside: Arc<dyn Outside>, parent: ObjectKey) -> Self {
        Self {
            outside,
            parent,
            replies: BTreeMap::new(),
            last_replies: Vec::new(),
            awaited: Vec::new(),
            failed: Vec::new(),
            failure: None,
        }
    }

    /// Decrypts and parses the reply in the record of an external.
    pub fn open(&mut self, reply: &Private) -> Result<Option<HttpReply>, Problem> {
        let reply = HttpReply::from_json(&reply.open(&*self.outside)?);
        self.last_replies
            .extend(reply.iter().map(|it| PackedReply::new("", it)));
        Ok(reply)
    }

    /// The reply to a read of this path, whatever the query of either.
    pub fn reply_at(&self, endpoint: &str, path: &str) -> Option<HttpReply> {
        let path = path.split('?').next()?;
        let from_path = self.replies.range(HttpRead::new(endpoint, path)..).next();
        let with_query = self
            .replies
            .range(HttpRead::new(endpoint, &format!("{path}?"))..)
            .next();
        let is_it = |(read, _): &(&HttpRead, _)| {
            read.endpoint() == endpoint && read.path().split('?').next() == Some(path)
        };
        Some(
            from_path
                .into_iter()
                .chain(with_query)
                .find(is_it)?
                .1
                .unpack(),
        )
    }

    pub(in crate::model) fn get(
        &mut self,
        grant: &Grant,
        read: &HttpRead,
    ) -> Result<PackedReply, Problem> {
        let reply = self.get_granted(grant, read);
        if let Err(problem) = &reply {
            self.failure.get_or_insert_with(|| problem.clone());
        }
        reply
    }

    fn get_granted(&mut self, grant: &Grant, read: &HttpRead) -> Result<PackedReply, Problem> {
        if let Some(reply) = self.replies.get(read) {
            return Ok(reply.clone());
        }
        let request = HttpRequest::new(Method::Get, read.path());
        (grant.endpoint(read.endpoint())?).permit(&request, &self.parent)?;
        if self.replies.len() + self.awaited.len() + self.failed.len() >= Reads::MOST_QUERIES {
            let message = format!(
                "the plugin reads more than {} paths in one call; read a list",
                Reads::MOST_QUERIES
            );
            return Err(Problem::stalled(reason::PLUGIN_FAILED, message));
        }
        match self.outside.reply(read) {
            Some(Ok(reply)) => {
                self.replies.insert(read.clone(), reply.clone());
                Ok(reply)
            }
            Some(Err(problem)) => {
                self.failed.push(read.clone());
                Err(problem)
            }
            None => {
                if self.awaited.last() != Some(read) {
                    self.awaited.push(read.clone());
                }
                Ok(PackedReply::new("", &HttpReply::empty(404)))
            }
        }
    }

    /// Fails if the call's answer must not be used, whatever the plugin has made of its reads. An answer that rests on
    /// a missing reply could leave out, or create again, what exists.
    pub fn check(&self) -> Result<(), Problem> {
        if let Some(read) = self.awaited.first() {
            let message = format!("waiting for the reply to {read}");
            return Err(Problem::waiting(reason::PROGRESSING, message));
        }
        self.failure.clone().map_or(Ok(()), Err)
    }
}
