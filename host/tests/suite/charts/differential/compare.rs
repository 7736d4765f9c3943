//! Finds the first difference between the two sides' accounts of an action.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    chart::Kind,
    observe::{Account, Fate, Fields, Key, Moment, is_random},
};

/// One way in which Oarlock did not do what was expected.
#[derive(Debug)]
pub struct Difference {
    /// What differs, without names, so that two differences with one cause have the same kind.
    pub kind: String,
    pub detail: String,
}

impl Difference {
    pub fn new(kind: impl Into<String>, detail: impl Into<String>) -> Self {
        Self {
            kind: kind.into(),
            detail: detail.into(),
        }
    }
}

pub fn compare(helm: &Account, oarlock: &Account) -> Result<(), Difference> {
    compare_order(&helm.moments, &oarlock.moments)?;
    for key in keys(&helm.fates, &oarlock.fates) {
        compare_fates(key, helm.fates.get(key), oarlock.fates.get(key))?;
    }
    (helm.moments.iter().zip(&oarlock.moments)).try_for_each(compare_moments)
}

fn keys<'a, K: Ord, V>(one: &'a BTreeMap<K, V>, other: &'a BTreeMap<K, V>) -> BTreeSet<&'a K> {
    one.keys().chain(other.keys()).collect()
}

fn compare_order(helm: &[Moment], oarlock: &[Moment]) -> Result<(), Difference> {
    let names = |moments: &[Moment]| Vec::from_iter(moments.iter().map(Moment::name));
    let (helm, oarlock) = (names(helm), names(oarlock));
    let kind = match helm.len().cmp(&oarlock.len()) {
        _ if helm == oarlock => return Ok(()),
        std::cmp::Ordering::Less => "Oarlock takes more steps",
        std::cmp::Ordering::Equal => "Oarlock takes other steps",
        std::cmp::Ordering::Greater => "Oarlock takes fewer steps",
    };
    let detail = format!("Helm writes {helm:?}, and Oarlock {oarlock:?}");
    Err(Difference::new(kind, detail))
}

fn compare_fates(key: &Key, helm: Option<&Fate>, oarlock: Option<&Fate>) -> Result<(), Difference> {
    let noun = match helm.or(oarlock).and_then(|it| it.hook.as_ref()) {
        Some(_) if key.kind.runs() => "a hook's Job or Pod".into(),
        Some(_) => "a hook's object".into(),
        None => format!("a {:?}", key.kind),
    };
    let identity =
        |fate: Option<&Fate>| fate.map_or("Absent".into(), |it| format!("{:?}", it.identity));
    let (expected, found) = (identity(helm), identity(oarlock));
    let (helm, oarlock) = match helm.zip(oarlock) {
        Some(both) if expected == found => both,
        _ => {
            let kind = format!("{noun} is {found} and not {expected}");
            return Err(Difference::new(kind, key.to_string()));
        }
    };

    if let Some(detail) = differing_field(&helm.fields, &oarlock.fields) {
        let kind = format!("{noun} ends with other content");
        return Err(Difference::new(kind, format!("{key}: {detail}")));
    }
    // A hook's other changes are moments.
    let edited = |fate: &Fate| -> BTreeSet<String> {
        let paths = fate.edits.iter().flatten().cloned();
        paths
            .filter(|it| fate.hook.is_none() || is_random(it))
            .collect()
    };
    let (expected, found) = (edited(helm), edited(oarlock));
    if expected != found {
        let detail = format!("{key}: Helm changes {expected:?}, and Oarlock {found:?}");
        return Err(Difference::new(
            format!("{noun} has other fields changed"),
            detail,
        ));
    }
    let restarts = |fate: &Fate| {
        let restarts =
            |edit: &&BTreeSet<String>| edit.iter().any(|it| it.starts_with("/spec/template/"));
        fate.edits.iter().filter(restarts).count()
    };
    let (expected, found) = (restarts(helm), restarts(oarlock));
    if key.kind == Kind::Deployment && helm.hook.is_none() && expected != found {
        let detail = format!("{key}: {found} times and not {expected}");
        return Err(Difference::new("Pods restart more or less often", detail));
    }
    Ok(())
}

fn compare_moments((helm, oarlock): (&Moment, &Moment)) -> Result<(), Difference> {
    for key in keys(&helm.objects, &oarlock.objects) {
        let (what, detail) = match (helm.objects.get(key), oarlock.objects.get(key)) {
            (None, _) => ("is there", String::new()),
            (_, None) => ("is missing", String::new()),
            (Some(expected), Some(found)) => match differing_field(expected, found) {
                Some(detail) => ("has other content", detail),
                None => continue,
            },
        };
        return Err(Difference::new(
            format!("an object {what} at the time of a step"),
            format!("{key}, when writing {}; {detail}", helm.name()),
        ));
    }
    Ok(())
}

fn differing_field(helm: &Fields, oarlock: &Fields) -> Option<String> {
    let differs = |path: &&String| helm.get(*path) != oarlock.get(*path);
    let path = keys(helm, oarlock).into_iter().find(differs)?;
    let value = |fields: &Fields| fields.get(path).cloned().unwrap_or("absent".into());
    let (expected, found) = (value(helm), value(oarlock));
    Some(format!("{path} is {found} and not {expected}"))
}
