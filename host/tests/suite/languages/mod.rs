//! Plugins from their source, in each language.

mod go;
mod toolchains;
