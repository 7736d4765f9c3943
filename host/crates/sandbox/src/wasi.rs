//! A stub of WASI 0.2: every import links, but none reaches outside the sandbox.
//!
//! Stock toolchains import files, sockets and HTTP whether or not a plugin uses them. Rather than
//! configure a real implementation to refuse, the host has none. Each imported function returns an
//! error or an empty value, which is derived from its result type alone. Only output, the clocks
//! and randomness have code behind them.

use wasmtime::{
    Engine, Result, StoreContextMut, bail,
    component::{
        Linker, Resource, ResourceType, Type, Val,
        types::{ComponentInstance, ComponentItem},
    },
};

use crate::call::CallState;

const PACKAGES: [&str; 7] = [
    "cli",
    "clocks",
    "filesystem",
    "http",
    "io",
    "random",
    "sockets",
];
/// The error cases that a stub prefers. If an enum or a variant has none of them, its first case is
/// used.
const REFUSALS: [&str; 4] = ["access-denied", "HTTP-request-denied", "closed", "access"];
const MOST_RANDOM_BYTES: u64 = 1 << 16;
/// The monotonic clock's value in every call. Some language runtimes read this clock on their own,
/// and a constant lets their answers still be reused. It is higher than any reading that a snapshot
/// can hold from the machine on which it was built, so the clock never runs backwards.
const MONOTONIC_TIME: u64 = 1 << 61;

/// The one type behind every WASI handle.
struct Inert;

type Store<'a> = StoreContextMut<'a, CallState>;

pub fn is_wasi(import: &str) -> bool {
    let parts = import
        .strip_prefix("wasi:")
        .and_then(|rest| rest.split_once('/'));
    parts.is_some_and(|(package, rest)| PACKAGES.contains(&package) && rest.contains("@0.2."))
}

/// Defines a stub for every resource and function of one imported WASI interface.
pub fn define(
    linker: &mut Linker<CallState>,
    engine: &Engine,
    import: &str,
    instance: &ComponentInstance,
) -> Result<()> {
    let interface = import.split(['/', '@']).nth(1).unwrap_or_default();
    let mut definitions = linker.instance(import)?;
    for (name, export) in instance.exports(engine) {
        match export.ty {
            ComponentItem::Resource(_) => {
                definitions.resource(name, ResourceType::host::<Inert>(), |_, _| Ok(()))?
            }
            ComponentItem::ComponentFunc(_) => {
                let interface = interface.to_owned();
                let function = name.to_owned();
                definitions.func_new(name, move |mut store, ty, params, results| {
                    let implemented =
                        call_implemented(store.data_mut(), &interface, &function, params)?;
                    for param in params {
                        release(&mut store, param)?;
                    }
                    if let Some((result, ty)) = results.first_mut().zip(ty.results().next()) {
                        *result = match implemented {
                            Some(value) => value,
                            None => stub_value(&mut store, &ty)?,
                        };
                    }
                    Ok(())
                })?;
            }
            _ => {}
        }
    }
    Ok(())
}

/// Runs one of the few functions that have an implementation. Returns `None` for any other.
fn call_implemented(
    state: &mut CallState,
    interface: &str,
    function: &str,
    params: &[Val],
) -> Result<Option<Val>> {
    let ok = |value: Option<Val>| Val::Result(Ok(value.map(Box::new)));
    let bytes = |bytes: Vec<u8>| Val::List(bytes.into_iter().map(Val::U8).collect());
    let time = |seconds: u64, nanoseconds: u32| {
        Val::Record(vec![
            ("seconds".into(), Val::U64(seconds)),
            ("nanoseconds".into(), Val::U32(nanoseconds)),
        ])
    };

    let read_clock_of =
        |state: &mut CallState| state.read_wall_clock().as_duration().unsigned_abs();
    let method = function
        .strip_prefix("[method]output-stream.")
        .unwrap_or(function);
    Ok(Some(match (interface, method, params) {
        ("exit", _, _) => bail!("it exited"),
        ("streams", "check-write", _) => ok(Some(Val::U64(4096))),
        ("streams", "flush" | "blocking-flush", _) => ok(None),
        ("streams", "write" | "blocking-write-and-flush", [_, Val::List(contents)]) => {
            state.log.print(contents.iter().filter_map(|byte| {
                if let Val::U8(byte) = byte {
                    Some(*byte)
                } else {
                    None
                }
            }));
            ok(None)
        }
        // Every pollable is ready at once, so a plugin can never sleep.
        ("poll", "poll", [Val::List(pollables)]) => {
            Val::List((0..pollables.len() as u32).map(Val::U32).collect())
        }
        ("poll", "[method]pollable.ready", _) => Val::Bool(true),
        ("wall-clock", "now", _) => {
            let now = read_clock_of(state);
            time(now.as_secs(), now.subsec_nanos())
        }
        ("wall-clock", "resolution", _) => time(0, 1_000_000),
        ("monotonic-clock", "now", _) => Val::U64(MONOTONIC_TIME),
        ("monotonic-clock", "resolution", _) => Val::U64(1_000_000),
        (_, _, [Val::U64(length)])
            if method.ends_with("random-bytes") && *length > MOST_RANDOM_BYTES =>
        {
            bail!("it asked WASI for more than {MOST_RANDOM_BYTES} random bytes at once")
        }
        (_, "get-random-bytes" | "get-insecure-random-bytes", [Val::U64(length)]) => {
            bytes(state.random_bytes(*length as usize)?)
        }
        (_, "get-random-u64" | "get-insecure-random-u64", _) => Val::U64(state.random_u64()?),
        _ => return Ok(None),
    }))
}

/// Gives back the handles in a parameter, which wasmtime requires before the call returns.
fn release(store: &mut Store<'_>, param: &Val) -> Result<()> {
    match param {
        Val::Resource(handle) => handle.try_into_resource::<Inert>(store).map(drop),
        Val::List(items) | Val::Tuple(items) => {
            items.iter().try_for_each(|item| release(store, item))
        }
        Val::Option(Some(inner)) | Val::Result(Ok(Some(inner)) | Err(Some(inner))) => {
            release(store, inner)
        }
        _ => Ok(()),
    }
}

/// Returns the zero or empty value of a type. For a `result`, that is an error.
fn stub_value(store: &mut Store<'_>, ty: &Type) -> Result<Val> {
    let mut payload = |ty: Option<Type>| {
        ty.map(|ty| stub_value(store, &ty).map(Box::new))
            .transpose()
    };
    Ok(match ty {
        Type::Bool => Val::Bool(false),
        Type::U8 => Val::U8(0),
        Type::U16 => Val::U16(0),
        Type::U32 => Val::U32(0),
        Type::U64 => Val::U64(0),
        Type::S32 => Val::S32(0),
        Type::String => Val::String(String::new()),
        Type::List(_) => Val::List(Vec::new()),
        Type::Flags(_) => Val::Flags(Vec::new()),
        Type::Option(_) => Val::Option(None),
        Type::Result(result) => Val::Result(Err(payload(result.err())?)),
        // `false` sorts first, so `min_by_key` picks the first case that is in `REFUSALS`, or else the first of all.
        Type::Enum(cases) => Val::Enum(
            cases
                .names()
                .min_by_key(|name| !REFUSALS.contains(name))
                .unwrap_or("")
                .into(),
        ),
        Type::Variant(variant) => match variant
            .cases()
            .min_by_key(|case| !REFUSALS.contains(&case.name))
        {
            Some(case) => Val::Variant(case.name.into(), payload(case.ty)?),
            None => bail!("it imports an empty variant"),
        },
        Type::Tuple(tuple) => Val::Tuple(
            tuple
                .types()
                .map(|ty| stub_value(store, &ty))
                .collect::<Result<_>>()?,
        ),
        Type::Record(record) => {
            let fields = record
                .fields()
                .map(|field| Ok((field.name.to_owned(), stub_value(store, &field.ty)?)));
            Val::Record(fields.collect::<Result<_>>()?)
        }
        Type::Own(_) => Val::Resource(Resource::<Inert>::new_own(0).try_into_resource_any(store)?),
        _ => bail!("it called a function that is not in WASI 0.2"),
    })
}
