//! The reads of one plugin call, in their order, with a hash of what each returned. Making the same
//! reads again shows whether the plugin would get the same results.

use std::hash::Hash;

use serde::{Deserialize, Serialize};

use super::{HttpRead, ObjectRef, Problem, Reads, reason, strong_hash};

/// One read, with the arguments that the plugin passed. It is checked against the grant each time
/// that it is made.
#[derive(Clone, Debug, PartialEq, Hash, Serialize, Deserialize)]
pub enum Read {
    Get(ObjectRef),
    Select {
        api_version: String,
        kind: String,
        namespace: Option<String>,
        selector: String,
    },
    ClusterInfo,
    Http(HttpRead),
}

impl Read {
    /// An estimate of the memory that the read takes in a log, in bytes.
    pub(super) fn size(&self) -> usize {
        let (texts, namespace) = match self {
            Self::Get(it) => ([&it.api_version, &it.kind, &it.name], &it.namespace),
            Self::Select {
                api_version,
                kind,
                namespace,
                selector,
            } => ([api_version, kind, selector], namespace),
            // The cache of replies holds the path anyway.
            Self::Http(_) => return size_of::<HttpRead>(),
            Self::ClusterInfo => return size_of::<Self>(),
        };
        let lengths = texts.into_iter().chain(namespace).map(String::len);
        size_of::<Self>() + lengths.sum::<usize>()
    }
}

/// The record of one call's reads. The engine replays it to learn whether an earlier answer still holds.
#[derive(Clone, Debug, Default, PartialEq, Hash, Serialize, Deserialize)]
pub struct ReadLog {
    reads: Vec<Read>,
    /// A running hash of the results of those reads.
    results: u128,
}

impl ReadLog {
    pub fn reads(&self) -> &[Read] {
        &self.reads
    }

    /// Appends a read. An error is hashed like any other result, since the plugin can act on it.
    pub(super) fn add(&mut self, read: Read, result: Result<impl Hash, &Problem>) {
        let result = result.map_err(|problem| (&problem.reason, &problem.message));
        self.results = strong_hash((self.results, result));
        self.reads.push(read);
    }

    /// Makes the same reads through `reads`, which must be unused, and returns whether each has the
    /// same result. A selection of more than `room` bytes is not fetched.
    pub fn holds_in(&self, reads: &mut Reads, room: usize) -> bool {
        let check_room = |bytes: usize| {
            if bytes <= room {
                Ok(())
            } else {
                Err(Problem::stalled(reason::PLUGIN_OUT_OF_MEMORY, ""))
            }
        };
        // The results are dropped here, because `reads` hashes each into its own log.
        for read in &self.reads {
            match read {
                Read::Get(target) => _ = reads.get(target),
                Read::Select {
                    api_version,
                    kind,
                    namespace,
                    selector,
                } => {
                    _ = reads.select(
                        api_version,
                        kind,
                        namespace.as_deref(),
                        selector,
                        check_room,
                    )
                }
                Read::ClusterInfo => _ = reads.cluster_info(),
                Read::Http(read) => _ = reads.http_get(read),
            }
        }
        reads.log.as_ref() == Some(self)
    }
}
