//! The types that the rest of Oarlock shares. Nothing here does I/O.
//!
//! An [`Object`] is a Kubernetes object from a cluster or a file, identified by an [`ObjectKey`]. A
//! plugin reads objects through a [`View`], limited by a [`Grant`]. A call to it ends in an
//! [`Answer`] or a [`Problem`].

mod answer;
pub mod built_in;
pub mod cluster_info;
mod compact;
mod controllers;
mod digest;
mod extension;
pub mod fields;
mod grant;
mod health;
mod http;
mod key;
mod managed;
pub mod marks;
mod mask;
pub mod nulls;
mod object;
pub mod pods;
mod problem;
mod read_log;
mod reads;
pub mod record;
mod request;
mod selector;
pub mod text;
pub mod uid_set;
mod view;
mod workload;

pub use answer::{
    Answer, AnsweredChild, AnsweredExternal, Body, ChildOptions, Event, Level, LogLine, ObjectRef,
    Report, RuleAction, Verdict,
};
pub use compact::{Category, CompressedJson};
pub use controllers::{ControllerSummary, OtherControllers, grant_of};
pub use digest::{Digest, quick_hash, strong_hash};
pub use extension::{Extension, ObjectSet, command_for};
pub use grant::{Grant, Namespaces, OwnNamespaces, ParentScope};
pub use health::{Grace, Health};
pub use http::{
    Header, HttpFailure, HttpRead, HttpReads, HttpReply, HttpRequest, ID_PLACEHOLDER, IdLookup,
    Outside, PackedReply, Recorded, carries_login,
};
pub use key::{GroupKind, ObjectKey};
pub use managed::{Managed, RolloutSummary, Stored, StoredController, StoredPolicy};
pub use mask::{Mask, Setting};
pub use object::Object;
pub use problem::{Problem, reason};
pub use read_log::{Read, ReadLog};
pub use reads::Reads;
pub use request::{Part, Request};
pub use selector::Selector;
pub use uid_set::{UidHash, UidSet};
pub use view::{Query, Snapshot, View};
pub use workload::Workload;
