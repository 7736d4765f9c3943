//! Label selectors, from a spec or from kubectl's text form.

use std::fmt;

use crate::api::{LabelSelector, Operator, Requirement};

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Selector(Vec<Requirement>);

impl Selector {
    pub fn equals(key: &str, value: &str) -> Self {
        Self(vec![requirement(key, Operator::In, [value])])
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Roughly the bytes of memory that it takes.
    pub fn size(&self) -> usize {
        let of_text = |text: &String| size_of::<String>() + text.len();
        let of_requirement = |it: &Requirement| {
            size_of::<Requirement>() + it.key.len() + it.values.iter().map(of_text).sum::<usize>()
        };
        self.0.iter().map(of_requirement).sum()
    }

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

    pub fn parse(text: &str) -> Result<Self, String> {
        if text.trim().is_empty() {
            return Ok(Self::default());
        }
        let mut in_set = false;
        let terms = text.split(|c| {
            in_set = (in_set || c == '(') && c != ')';
            c == ',' && !in_set
        });
        let parse = |term: &str| {
            parse_term(term.trim())
                .filter(is_well_formed)
                .ok_or_else(|| {
                    format!(
                        "{:?} is not a label requirement such as a=b, a!=b, a, !a or a in (b,c)",
                        term.trim()
                    )
                })
        };
        terms.map(parse).collect::<Result<_, _>>().map(Self)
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

fn parse_term(term: &str) -> Option<Requirement> {
    if let Some((head, set)) = term.split_once('(') {
        let (key, word) = head.trim_end().rsplit_once(' ')?;
        let operator = [("in", Operator::In), ("notin", Operator::NotIn)]
            .into_iter()
            .find(|(w, _)| *w == word)?
            .1;
        return Some(requirement(
            key,
            operator,
            set.strip_suffix(')')?.split(','),
        ));
    }
    for (sign, operator) in [
        ("!=", Operator::NotIn),
        ("==", Operator::In),
        ("=", Operator::In),
    ] {
        if let Some((key, value)) = term.split_once(sign) {
            return Some(requirement(key, operator, [value]));
        }
    }
    Some(match term.strip_prefix('!') {
        Some(key) => requirement(key, Operator::DoesNotExist, []),
        None => requirement(term, Operator::Exists, []),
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
        Self(
            labels
                .chain(selector.match_expressions.iter().cloned())
                .collect(),
        )
    }
}

impl fmt::Display for Selector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let term = |Requirement {
                        key,
                        operator,
                        values,
                    }: &Requirement| match (operator, &values[..]) {
            (Operator::In, [value]) => format!("{key}={value}"),
            (Operator::In, _) => format!("{key} in ({})", values.join(",")),
            (Operator::NotIn, _) => format!("{key} notin ({})", values.join(",")),
            (Operator::Exists, _) => key.clone(),
            (Operator::DoesNotExist, _) => format!("!{key}"),
        };
        f.write_str(&self.0.iter().map(term).collect::<Vec<_>>().join(","))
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
