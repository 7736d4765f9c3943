//! The commands other than `oarlock run`.

mod authoring;
mod bad_input;
mod checking;
mod connections;
mod files;
mod granting;
mod loading;
mod on_call;
mod races;
