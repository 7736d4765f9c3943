//! The code that wit-bindgen generates from the WIT interfaces. Only a Wasm build has it.

#![allow(unsafe_code, missing_docs)]

/// The functions and types that the host provides.
pub mod imports {
    wit_bindgen::generate!({
        path: "wit",
        inline: "package oarlock:sdk; world imports {
            import oarlock:plugin/context@1.2.0;
            import oarlock:plugin/files@1.2.0;
            import oarlock:plugin/http@1.2.0;
            import oarlock:plugin/reconciliation@1.2.0;
            import oarlock:plugin/admission@1.2.0;
        }",
        world: "oarlock:sdk/imports",
        generate_all,
    });
}

/// Generates one module for each interface that a plugin can export. Each has a WIT world of its
/// own, so that a plugin exports only the interfaces that it implements.
///
/// An entry gives the module's name, the name of its export macro, the world's name, the world's
/// WIT source and, in braces, the interfaces whose types it shares with `imports`.
macro_rules! exports {
    ($($module:ident $export:literal $world:literal $inline:literal { $($with:tt)* })*) => {$(
        pub mod $module {
            wit_bindgen::generate!({
                path: "wit",
                inline: $inline,
                world: $world,
                with: { "oarlock:plugin/types@1.2.0": crate::bindings::imports::oarlock::plugin::types, $($with)* },
                generate_all,
                pub_export_macro: true,
                export_macro_name: $export,
            });
        }
    )*};
}

exports! {
    metadata "export_metadata" "oarlock:sdk-metadata/with-metadata" "package oarlock:sdk-metadata; world with-metadata { export oarlock:plugin/metadata@1.2.0; }" {}
    reconciler "export_reconciler" "oarlock:sdk-reconciler/with-reconciler" "package oarlock:sdk-reconciler; world with-reconciler { export oarlock:plugin/reconciler@1.2.0; }" {
        "oarlock:plugin/http@1.2.0": crate::bindings::imports::oarlock::plugin::http,
        "oarlock:plugin/reconciliation@1.2.0": crate::bindings::imports::oarlock::plugin::reconciliation,
    }
    finalizer "export_finalizer" "oarlock:sdk-finalizer/with-finalizer" "package oarlock:sdk-finalizer; world with-finalizer { export oarlock:plugin/finalizer@1.2.0; }" {
        "oarlock:plugin/http@1.2.0": crate::bindings::imports::oarlock::plugin::http,
        "oarlock:plugin/reconciliation@1.2.0": crate::bindings::imports::oarlock::plugin::reconciliation,
    }
    converter "export_converter" "oarlock:sdk-converter/with-converter" "package oarlock:sdk-converter; world with-converter { export oarlock:plugin/converter@1.2.0; }" {}
    policy "export_policy" "oarlock:sdk-policy/with-policy" "package oarlock:sdk-policy; world with-policy { export oarlock:plugin/policy@1.2.0; }" {
        "oarlock:plugin/admission@1.2.0": crate::bindings::imports::oarlock::plugin::admission,
    }
}
