//! Label selectors, built from a spec's `LabelSelector` or parsed from the text that kubectl takes.

use std::fmt;

use crate::api::{LabelSelector, Operator, Requirement};

/// Requirements that must all hold. An empty selector matches everything.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Selector(Vec<Requirement>);

impl Selector {
    pub fn equals(key: &str, value: &str) -> Self {
        Self(vec![requirement(key, Operator::In, [value])])
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// An estimate of the memory that the selector takes, in bytes.
    pub fn size(&self) -> usize {
        let mut size = 0;
        for requirement in &self.0 {
            size += size_of::<Requirement>() + requirement.key.len();
            for value in &requirement.values {
                size += size_of::<String>() + value.len();
            }
        }
        size
    }

    /// Whether an object matches. `label` looks up the value of one of its labels.
    pub fn matches<'a>(&self, label: impl Fn(&str) -> Option<&'a str>) -> bool {
        self.0.iter().all(|requirement| {
            let value = label(&requirement.key);
            let listed = || {
                value.is_some_and(|value| requirement.values.iter().any(|listed| listed == value))
            };
            match requirement.operator {
                Operator::In => listed(),
                Operator::NotIn => !listed(),
                Operator::Exists => value.is_some(),
                Operator::DoesNotExist => value.is_none(),
            }
        })
    }

    /// Parses text such as `tier=web,zone in (a,b)`.
    pub fn parse(text: &str) -> Result<Self, String> {
        if text.trim().is_empty() {
            return Ok(Self::default());
        }

        // Commas separate the requirements, except inside the parentheses of a set of values.
        let mut in_set = false;
        let parts = text.split(|c| {
            in_set = (in_set || c == '(') && c != ')';
            c == ',' && !in_set
        });

        let mut requirements = Vec::new();
        for part in parts.map(str::trim) {
            let Some(requirement) = parse_requirement(part).filter(is_well_formed) else {
                return Err(format!(
                    "{part:?} is not a label requirement such as a=b, a!=b, a, !a or a in (b,c)"
                ));
            };
            requirements.push(requirement);
        }
        Ok(Self(requirements))
    }
}

fn requirement<'a>(
    key: &str,
    operator: Operator,
    values: impl IntoIterator<Item = &'a str>,
) -> Requirement {
    let values = values
        .into_iter()
        .map(|value| value.trim().to_owned())
        .collect();
    Requirement {
        key: key.trim().to_owned(),
        operator,
        values,
    }
}

fn parse_requirement(text: &str) -> Option<Requirement> {
    if let Some((head, set)) = text.split_once('(') {
        let (key, word) = head.trim_end().rsplit_once(' ')?;
        let operator = match word {
            "in" => Operator::In,
            "notin" => Operator::NotIn,
            _ => return None,
        };
        let values = set.strip_suffix(')')?.split(',');
        return Some(requirement(key, operator, values));
    }

    // "=" comes last, because the other two signs contain it.
    for (sign, operator) in [
        ("!=", Operator::NotIn),
        ("==", Operator::In),
        ("=", Operator::In),
    ] {
        if let Some((key, value)) = text.split_once(sign) {
            return Some(requirement(key, operator, [value]));
        }
    }

    Some(match text.strip_prefix('!') {
        Some(key) => requirement(key, Operator::DoesNotExist, []),
        None => requirement(text, Operator::Exists, []),
    })
}

fn is_well_formed(requirement: &Requirement) -> bool {
    let plain = |text: &String| {
        text.chars()
            .all(|c| c.is_ascii_alphanumeric() || "-_./".contains(c))
    };
    !requirement.key.is_empty() && plain(&requirement.key) && requirement.values.iter().all(plain)
}

impl From<&LabelSelector> for Selector {
    fn from(selector: &LabelSelector) -> Self {
        let labels = selector
            .match_labels
            .iter()
            .map(|(key, value)| requirement(key, Operator::In, [&**value]));
        let expressions = selector.match_expressions.iter().cloned();
        Self(labels.chain(expressions).collect())
    }
}

impl fmt::Display for Selector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let parts: Vec<_> = self.0.iter().map(format_requirement).collect();
        f.write_str(&parts.join(","))
    }
}

fn format_requirement(requirement: &Requirement) -> String {
    let key = &requirement.key;
    let values = &requirement.values;
    match (requirement.operator, &values[..]) {
        (Operator::In, [value]) => format!("{key}={value}"),
        (Operator::In, _) => format!("{key} in ({})", values.join(",")),
        (Operator::NotIn, _) => format!("{key} notin ({})", values.join(",")),
        (Operator::Exists, _) => key.clone(),
        (Operator::DoesNotExist, _) => format!("!{key}"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_form_that_kubectl_takes_matches_as_it_does_there() {
        let label = |key: &str| (key == "tier").then_some("web");
        for (text, expected) in [
            ("", true),
            ("tier=web", true),
            ("tier == db", false),
            ("tier!=db, zone!=a", true),
            ("tier in (db, web),!zone", true),
            ("tier notin (web)", false),
            ("zone", false),
        ] {
            let selector = Selector::parse(text).unwrap();
            assert_eq!(selector.matches(label), expected, "{text}");
            assert_eq!(Selector::parse(&selector.to_string()), Ok(selector));
        }
    }

    #[test]
    fn a_malformed_requirement_is_named() {
        for text in ["a b", "a in (b", "a,,b", "a within (b)", "=b"] {
            assert!(
                Selector::parse(text)
                    .unwrap_err()
                    .contains("not a label requirement"),
                "{text}"
            );
        }
    }
}
