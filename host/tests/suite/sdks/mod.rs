//! One set of cases runs through all four SDKs, and covers every function in wit/. See
//! host/testkit/conformance/README.md.

mod cases;
mod cluster;
mod coverage;
mod imports;
mod laziness;
mod modules;

use cases::Case;
use cluster::Served;
use modules::Language;

fn passes_the_offline_cases(language: Language) {
    let module = language.module();
    let failures: Vec<_> = Case::all()
        .iter()
        .filter_map(|case| case.run(module).err())
        .collect();
    assert!(failures.is_empty(), "{}", failures.join("\n\n"));
}

/// Defines the tests that every SDK must pass, as a module of this name.
macro_rules! conformance {
    ($name:ident, $language:expr) => {
        mod $name {
            use super::*;

            #[test]
            fn passes_the_offline_cases() {
                super::passes_the_offline_cases($language);
            }

            #[test]
            fn passes_the_case_on_a_cluster() {
                Served::by($language.module()).assert_passes();
            }

            #[test]
            fn fetches_only_what_the_plugin_asks_for() {
                laziness::check($language);
            }
        }
    };
}

conformance!(rust, Language::Rust);
conformance!(go, Language::Go);
// Each of these takes more than a minute of CPU time to build and compile. `make test-slow` runs them.
conformance!(slow_python, Language::Python);
conformance!(slow_javascript, Language::JavaScript);
