//! The `plugin!` and `kind!` macros. One `plugin!` declaration yields a plugin's description, its
//! CRD and its Wasm exports.
//!
//! The macros expand in the plugin's crate, so they can name only public items and `__private`.

/// Declares a plugin. This defines a unit struct, records the access that the plugin asks for, and
/// generates its Wasm exports. The plugin's name, version and description are those of the crate.
///
/// ```
/// # use k8s_openapi::api::{apps::v1::Deployment, core::v1::{ConfigMap, Namespace}};
/// # use oarlock_sdk::*;
/// # #[derive(serde::Deserialize, schemars::JsonSchema)]
/// # pub struct Settings {}
/// plugin!(Agents {
///     decorates: Namespace { labelled: [("agent", "on")], allow_annotations: ["example.com/*"] },
///     children: [
///         Deployment { ignore_fields: ["/spec/replicas"] },
///         ConfigMap { names: ["agent-*"], adopt: true, confirm_prunes: true },
///     ],
///     reads: [ConfigMap { namespaces: ["platform"] }],
///     config: Settings,
/// });
/// # impl Reconcile for Agents { fn reconcile(_: &Request<Self>, _: &mut Response<Self>) -> Result<()> { Ok(()) } }
/// assert_eq!(Agents::describe()["children"][1]["adoption"], "Uncontrolled");
/// assert_eq!(Agents::describe()["children"][1]["prune"], "Confirm");
/// ```
///
/// | key | value | options in braces |
/// |---|---|---|
/// | `parent` | a `kube::CustomResource`, whose CRD the plugin brings | `labelled`, `annotated` (the keys that it must have), `allow_labels`, `allow_annotations`, `allow_delete` |
/// | `decorates` | someone else's kind, in place of `parent` | the same, and `allow_conditions` |
/// | `children` | kinds | `namespaces`, `names`, `adopt`, `confirm_prunes`, `ignore_fields` (JSON Pointers) |
/// | `reads` | kinds | `namespaces`, `names`, `labelled` |
/// | `patches` | kinds whose objects are someone else's | `fields` (JSON Pointers), `namespaces`, `names`, `labelled`, `on_release` (`"Restore"`, `"Remove"` or `"Keep"`) |
/// | `endpoints` | names of HTTP APIs, as `"broker"` | `paths`, `methods`, `login_check`, `allow_headers`, `adopt`, `confirm_prunes` |
/// | `config` | a type with `Deserialize` and `JsonSchema` | |
/// | `finalizer` | `true`, with an `impl` of [`Finalize`](crate::Finalize) | |
/// | `versions` | the types of the parent's other versions, which are served but not stored | |
/// | `converter` | `true`, with an `impl` of [`Convert`](crate::Convert) | |
/// | `judges` | for a [`Policy`](crate::Policy): resources, as `"pods"` or `"deployments.apps"` | `operations`, by default `["CREATE", "UPDATE"]` |
/// | `rules` | the names that a policy passes to [`Verdict::report`](crate::Verdict::report) | |
/// | `mutating` | `true`, for a policy that replaces objects | |
/// | `rbac_rules` | RBAC rules that the rest does not imply, as a `json!` list | |
/// | `name` | a name other than the crate's | |
///
/// A kind is a `kube::Resource`, as those of k8s-openapi are, or comes from [`kind!`](crate::kind).
/// The crate needs `kube` as a dependency to name kinds, and `schemars` for `config`.
///
/// Code that uses an undeclared kind does not compile:
///
/// ```compile_fail,E0277
/// # use k8s_openapi::api::core::v1::{ConfigMap, Namespace, Secret};
/// # use oarlock_sdk::*;
/// plugin!(Agents { decorates: Namespace, children: [ConfigMap] });
///
/// impl Reconcile for Agents {
///     fn reconcile(_: &Request<Self>, response: &mut Response<Self>) -> Result<()> {
///         response.add(Secret::default());
///         Ok(())
///     }
/// }
/// ```
#[macro_export]
macro_rules! plugin {
    ($(#[$meta:meta])* $plugin:ident { $($keys:tt)* }) => {
        $(#[$meta])*
        pub struct $plugin;
        $crate::__export!(metadata export_metadata $plugin);
        $crate::__declare!($plugin [$crate::Value] [] $($keys)*);
    };
}

/// Expands the keys of `plugin!`, one key for each step of the recursion.
///
/// The arguments are the plugin's name, `[the config type]`, `[the method calls on Description
/// collected so far]` and the remaining keys. The first arm ends the recursion. The last arm turns
/// any other key into a call of the `Description` method with the same name.
#[doc(hidden)]
#[macro_export]
macro_rules! __declare {
    ($plugin:ident [$config:ty] [$($calls:tt)*]) => {
        impl $crate::Plugin for $plugin {
            type Config = $config;

            fn describe() -> $crate::Value {
                $crate::__private::Description::new(env!("CARGO_PKG_NAME"), env!("CARGO_PKG_VERSION"), env!("CARGO_PKG_DESCRIPTION")) $($calls)* .finish()
            }
        }
    };
    ($plugin:ident $config:tt [$($calls:tt)*] parent: $kind:ty $({ $($options:tt)* })? $(, $($rest:tt)*)?) => {
        impl $crate::Parented for $plugin { type Parent = $kind; }
        $crate::__export!(reconciler export_reconciler $plugin);
        $crate::__declare!($plugin $config [$($calls)* .parent($crate::__rule!(ParentRule $kind { $($($options)*)? }), {
            #[allow(unused_imports)]
            use ::kube::CustomResourceExt as _;
            <$kind>::crd()
        })] $($($rest)*)?);
    };
    ($plugin:ident $config:tt [$($calls:tt)*] decorates: $kind:ty $({ $($options:tt)* })? $(, $($rest:tt)*)?) => {
        impl $crate::Parented for $plugin { type Parent = $kind; }
        $crate::__export!(reconciler export_reconciler $plugin);
        $crate::__declare!($plugin $config [$($calls)* .decorates($crate::__rule!(ParentRule $kind { $($($options)*)? }))] $($($rest)*)?);
    };
    ($plugin:ident $config:tt [$($calls:tt)*] children: [$($kind:ty $({ $($options:tt)* })?),* $(,)?] $(, $($rest:tt)*)?) => {
        $(impl $crate::Writes<$kind> for $plugin {
            fn known() -> ::core::option::Option<$crate::__private::Known> { ::core::option::Option::Some($crate::__rule!($kind)) }
        })*
        $crate::__declare!($plugin $config [$($calls)* .children([$($crate::__rule!(ChildRule $kind { $($($options)*)? })),*])] $($($rest)*)?);
    };
    ($plugin:ident $config:tt [$($calls:tt)*] reads: [$($kind:ty $({ $($options:tt)* })?),* $(,)?] $(, $($rest:tt)*)?) => {
        $(impl $crate::Reads<$kind> for $plugin {
            fn known() -> $crate::__private::Known { $crate::__rule!($kind) }
        })*
        $crate::__declare!($plugin $config [$($calls)* .reads([$($crate::__rule!(ReadRule $kind { $($($options)*)? })),*])] $($($rest)*)?);
    };
    ($plugin:ident $config:tt [$($calls:tt)*] patches: [$($kind:ty { $($options:tt)* }),* $(,)?] $(, $($rest:tt)*)?) => {
        $(impl $crate::Patches<$kind> for $plugin {
            fn known() -> $crate::__private::Known { $crate::__rule!($kind) }
        })*
        $crate::__declare!($plugin $config [$($calls)* .patches([$($crate::__rule!(PatchRule $kind { $($options)* })),*])] $($($rest)*)?);
    };
    ($plugin:ident $config:tt [$($calls:tt)*] endpoints: [$($name:literal { $($option:ident: $value:expr),* $(,)? }),* $(,)?] $(, $($rest:tt)*)?) => {
        $crate::__declare!($plugin $config [$($calls)* .endpoints([$($crate::__private::EndpointRule::new($crate::json!({"name": $name})) $(.$option($value))*),*])] $($($rest)*)?);
    };
    ($plugin:ident $default:tt [$($calls:tt)*] config: $config:ty $(, $($rest:tt)*)?) => {
        $crate::__declare!($plugin [$config] [$($calls)* .config(::schemars::schema_for!($config))] $($($rest)*)?);
    };
    ($plugin:ident $config:tt $calls:tt finalizer $(: true)? $(, $($rest:tt)*)?) => {
        const _: fn(&$crate::Request<$plugin>, &mut $crate::Response<$plugin>) -> $crate::Result<$crate::Progress> = <$plugin as $crate::Finalize>::finalize;
        $crate::__export!(finalizer export_finalizer $plugin);
        $crate::__declare!($plugin $config $calls $($($rest)*)?);
    };
    ($plugin:ident $config:tt [$($calls:tt)*] versions: [$($kind:ty),* $(,)?] $(, $($rest:tt)*)?) => {
        $crate::__declare!($plugin $config [$($calls)* $(.other_version({
            #[allow(unused_imports)]
            use ::kube::CustomResourceExt as _;
            <$kind>::crd()
        }))*] $($($rest)*)?);
    };
    ($plugin:ident $config:tt $calls:tt converter $(: true)? $(, $($rest:tt)*)?) => {
        const _: fn($crate::Value, &str, &<$plugin as $crate::Plugin>::Config) -> $crate::Result<$crate::Value> = <$plugin as $crate::Convert>::convert;
        $crate::__export!(converter export_converter $plugin);
        $crate::__declare!($plugin $config $calls $($($rest)*)?);
    };
    ($plugin:ident $config:tt $calls:tt judges: [$($resources:tt)*] $(, $($rest:tt)*)?) => {
        $crate::__declare!($plugin $config $calls judges: [$($resources)*] { operations: ["CREATE", "UPDATE"] } $(, $($rest)*)?);
    };
    ($plugin:ident $config:tt [$($calls:tt)*] judges: [$($resources:tt)*] { operations: $operations:expr $(,)? } $(, $($rest:tt)*)?) => {
        $crate::__export!(policy export_policy $plugin);
        $crate::__declare!($plugin $config [$($calls)* .judges([$($resources)*], &$operations)] $($($rest)*)?);
    };
    ($plugin:ident $config:tt [$($calls:tt)*] $key:ident: $value:expr $(, $($rest:tt)*)?) => {
        $crate::__declare!($plugin $config [$($calls)* .$key($value)] $($($rest)*)?);
    };
}

/// Builds a `ParentRule`, `ChildRule`, `ReadRule` or `PatchRule` from a kind and the options in its braces.
/// Given only a kind, it builds that kind's `Known`.
#[doc(hidden)]
#[macro_export]
macro_rules! __rule {
    ($rule:ident $kind:ty { $($option:ident: $value:expr),* $(,)? }) => {
        $crate::__private::$rule::new($crate::__rule!($kind)) $(.$option($value))*
    };
    ($kind:ty) => {{
        #[allow(unused_imports)]
        use ::kube::Resource as _;
        $crate::__private::Known { api_version: <$kind>::api_version(&()).into(), kind: <$kind>::kind(&()).into() }
    }};
}

/// Exports one WIT interface from the plugin. It expands to nothing in a native build.
#[doc(hidden)]
#[macro_export]
macro_rules! __export {
    ($module:ident $export:ident $plugin:ident) => {
        #[cfg(target_family = "wasm")]
        const _: () = {
            type Exported = $crate::__private::Exported<$plugin>;
    $crate::__private::$module::$export!(Exported with_types_in $crate::__private::$module);
        };
    };
}

/// Names a kind that has no Rust type, as a wrapper around a [`Value`](crate::Value).
///
/// ```
/// oarlock_sdk::kind!(Certificate, "cert-manager.io/v1");
///
/// let certificate = Certificate::new(oarlock_sdk::json!({"metadata": {"name": "web"}}));
/// assert_eq!(certificate["apiVersion"], "cert-manager.io/v1");
/// ```
#[macro_export]
macro_rules! kind {
    ($(#[$meta:meta])* $kind:ident, $api_version:literal) => {
        $(#[$meta])*
        #[derive(Clone, Debug)]
        pub struct $kind($crate::Value);

        #[allow(dead_code)]
        impl $kind {
            /// Fills in `apiVersion` and `kind`.
            pub fn new(mut manifest: $crate::Value) -> Self {
                manifest["apiVersion"] = Self::api_version(&()).into();
                manifest["kind"] = Self::kind(&()).into();
                Self(manifest)
            }

            // `plugin!` calls these three on every kind. They stand in for the methods of
            // `kube::Resource` and `kube::CustomResourceExt`.
            #[doc(hidden)]
            pub fn api_version(_: &()) -> &'static str { $api_version }
            #[doc(hidden)]
            pub fn kind(_: &()) -> &'static str { stringify!($kind) }
            #[doc(hidden)]
            pub fn crd() -> $crate::Value { $crate::Value::Null }
        }

        impl ::core::ops::Deref for $kind {
            type Target = $crate::Value;

            fn deref(&self) -> &$crate::Value { &self.0 }
        }

        impl $crate::__private::serde::Serialize for $kind {
            fn serialize<S: $crate::__private::serde::Serializer>(&self, serializer: S) -> ::core::result::Result<S::Ok, S::Error> {
                $crate::__private::serde::Serialize::serialize(&self.0, serializer)
            }
        }

        impl<'de> $crate::__private::serde::Deserialize<'de> for $kind {
            fn deserialize<D: $crate::__private::serde::Deserializer<'de>>(deserializer: D) -> ::core::result::Result<Self, D::Error> {
                $crate::__private::serde::Deserialize::deserialize(deserializer).map(Self)
            }
        }
    };
}
