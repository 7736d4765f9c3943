//! Versions, and ranges of them as Helm reads them.
//!
//! The `semver` crate orders the versions. Its ranges are Cargo's, in which `1.2.3` means `^1.2.3` and there is no
//! `||`, so ranges are read here. A test in the suite compares them with the real `helm`.

use std::cmp::Ordering;

use anyhow::{Context, Result, bail, ensure};
use oarlock_core::model::text;
use semver::{BuildMetadata, Prerelease};

const LONGEST_RANGE: usize = 512;

/// A version, with the text that it was read from.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Version {
    number: semver::Version,
    text: String,
}

impl Version {
    /// Reads a version in a repository's index. It may start with `v`, and may lack its minor or patch number.
    pub fn parse(text: &str) -> Option<Self> {
        let (numbers, pre, build) = split(text)?;
        let mut numbers = numbers.into_iter().map(number);
        let mut next = || numbers.next().unwrap_or(Some(0));
        let number = semver::Version {
            pre,
            build,
            ..semver::Version::new(next()?, next()?, next()?)
        };
        let text = text.into();
        Some(Self { number, text })
    }

    /// Reads a registry's tag, which has `_` in place of `+`. It needs all three numbers, since tags such as `1`, `1.2`
    /// or `20260102` are aliases or builds, and no releases.
    pub fn of_tag(tag: &str) -> Option<Self> {
        let text = tag.replace('_', "+");
        let number = text.strip_prefix('v').unwrap_or(&text).parse().ok()?;
        Some(Self { number, text })
    }

    pub fn is_below(&self, other: &Self) -> bool {
        self.number < other.number
    }
}

/// Splits a version into up to three parts that should be numbers, its pre-release and its build.
fn split(text: &str) -> Option<(Vec<&str>, Prerelease, BuildMetadata)> {
    let text = text.strip_prefix('v').unwrap_or(text);
    let (text, build) = match text.split_once('+') {
        Some((_, "")) => return None,
        Some((text, build)) => (text, BuildMetadata::new(build).ok()?),
        None => (text, BuildMetadata::EMPTY),
    };
    let (text, pre) = match text.split_once('-') {
        Some((_, "")) => return None,
        Some((text, pre)) => (text, Prerelease::new(pre).ok()?),
        None => (text, Prerelease::EMPTY),
    };
    let numbers: Vec<_> = text.split('.').collect();
    (numbers.len() <= 3).then_some((numbers, pre, build))
}

fn number(digits: &str) -> Option<u64> {
    let is_plain = digits.bytes().all(|it| it.is_ascii_digit());
    digits.parse().ok().filter(|_| is_plain)
}

#[derive(Clone, Copy, Debug)]
enum Operator {
    Equal,
    NotEqual,
    Above,
    AtLeast,
    Below,
    AtMost,
    Tilde,
    Caret,
}

/// Each sign comes before the shorter ones that it starts with.
const OPERATORS: [(&str, Operator); 11] = [
    ("!=", Operator::NotEqual),
    (">=", Operator::AtLeast),
    ("=>", Operator::AtLeast),
    ("<=", Operator::AtMost),
    ("=<", Operator::AtMost),
    ("~>", Operator::Tilde),
    ("=", Operator::Equal),
    (">", Operator::Above),
    ("<", Operator::Below),
    ("~", Operator::Tilde),
    ("^", Operator::Caret),
];

/// One comparison, such as `>=1.2` or `1.x`.
#[derive(Clone, Debug)]
struct Comparison {
    operator: Operator,
    /// The version that it compares with. A number that is left out, or is a wildcard, is 0 here.
    bound: semver::Version,
    /// How many numbers are given before the first that is left out or is a wildcard.
    given: usize,
}

impl Comparison {
    fn parse(operator: Operator, text: &str) -> Option<Self> {
        let (parts, pre, _) = split(text)?;
        let is_wildcard = |part: &str| matches!(part, "x" | "X" | "*");
        if !parts
            .iter()
            .all(|it| is_wildcard(it) || number(it).is_some())
        {
            return None;
        }
        let numbers: Vec<_> = parts.into_iter().map_while(number).collect();
        let at = |index: usize| numbers.get(index).copied().unwrap_or(0);
        Some(Self {
            operator,
            bound: semver::Version {
                pre,
                ..semver::Version::new(at(0), at(1), at(2))
            },
            given: numbers.len(),
        })
    }

    /// Where a bare wildcard follows an operator, as in `^*`, the results are odd, and are Helm's.
    fn allows(&self, version: &semver::Version) -> bool {
        let Self { bound, given, .. } = self;
        let order = version.cmp_precedence(bound);
        let numbers = |it: &semver::Version| [it.major, it.minor, it.patch];
        let order_of_first = |count: usize| numbers(version)[..count].cmp(&numbers(bound)[..count]);
        let is_from_bound_within = |count| order.is_ge() && order_of_first(count).is_eq();

        match (self.operator, *given) {
            (Operator::AtLeast, _) => order.is_ge(),
            (Operator::Below, _) => order.is_lt(),

            (Operator::Above, 1 | 2) => order_of_first(*given).is_gt(),
            (Operator::Above, _) => order.is_gt(),

            (Operator::AtMost, 3) => order.is_le(),
            (Operator::AtMost, 1) => order_of_first(1).is_le(),
            (Operator::AtMost, _) => order_of_first(2).is_le(),

            (Operator::NotEqual, 1) => order_of_first(1).is_ne(),
            (Operator::NotEqual, 2) => order_of_first(2).is_ne() || version.pre != bound.pre,
            (Operator::NotEqual, _) => order.is_ne(),

            (Operator::Equal, 3) => order == Ordering::Equal,
            (Operator::Equal | Operator::Tilde, 1 | 2) => is_from_bound_within(*given),
            (Operator::Equal | Operator::Tilde, _) if numbers(bound) == [0; 3] => order.is_ge(),
            (Operator::Equal | Operator::Tilde, _) => is_from_bound_within(2),

            (Operator::Caret, _) if bound.major > 0 || *given == 1 => is_from_bound_within(1),
            (Operator::Caret, _) if bound.minor > 0 || *given == 2 => is_from_bound_within(2),
            (Operator::Caret, _) => is_from_bound_within(3),
        }
    }
}

/// A range of versions, such as `1.x` or `>=1.2 <2 || 3.0.0`.
#[derive(Clone, Debug)]
pub(crate) struct Range {
    text: String,
    /// A version is in the range if it passes all the comparisons of one alternative.
    alternatives: Vec<Vec<Comparison>>,
}

impl Range {
    pub fn parse(range: &str) -> Result<Self> {
        ensure!(
            range.len() <= LONGEST_RANGE,
            "the range of versions is longer than {LONGEST_RANGE} characters"
        );
        // People copy a version from a tag, where its + is written as _.
        let text = range.replace('_', "+");
        let alternatives: Option<_> = text.split("||").map(comparisons).collect();
        let alternatives = alternatives.with_context(|| {
            format!(
                "{range:?} is not a range of versions, such as 1.2.3, 1.x, ^1.2 or \">=1.2 <2\""
            )
        })?;
        Ok(Self { text, alternatives })
    }

    /// A pre-release is only in an alternative that names one.
    fn contains(&self, Version { number, .. }: &Version) -> bool {
        self.alternatives.iter().any(|all| {
            let takes_prereleases = all.iter().any(|it| !it.bound.pre.is_empty());
            (number.pre.is_empty() || takes_prereleases) && all.iter().all(|it| it.allows(number))
        })
    }

    /// Returns the version that is written exactly as the range is, or else the highest in the range. Among
    /// duplicates it returns the first.
    pub fn choose<T>(&self, all: impl Iterator<Item = (Version, T)>) -> Result<(Version, T)> {
        let mut all: Vec<_> = all.collect();
        all.sort_by(|(one, _), (other, _)| other.cmp(one));
        let exact = all.iter().position(|(it, _)| it.text == self.text);
        match exact.or_else(|| all.iter().position(|(it, _)| self.contains(it))) {
            Some(index) => Ok(all.swap_remove(index)),
            None if all.is_empty() => bail!("it has no version such as 1.2.3"),
            None => bail!(
                "it has no version in the range {:?}; it has {}",
                self.text,
                text::some_of(all.iter().map(|(it, _)| text::clipped(&it.text, 128)))
            ),
        }
    }
}

/// Reads comparisons that are separated by spaces or commas. `A - B` stands for `>=A <=B`.
fn comparisons(text: &str) -> Option<Vec<Comparison>> {
    let mut all = Vec::new();
    for group in text.split(',') {
        let mut words = group.split_ascii_whitespace().peekable();
        words.peek()?;
        while let Some(word) = words.next() {
            let signed = OPERATORS
                .iter()
                .find_map(|(sign, operator)| Some((*operator, word.strip_prefix(sign)?)));
            let (operator, version) = match signed {
                Some((operator, "")) => (operator, words.next()?),
                Some(signed) => signed,
                None if words.next_if_eq(&"-").is_some() => {
                    all.push(Comparison::parse(Operator::AtLeast, word)?);
                    (Operator::AtMost, words.next()?)
                }
                None => (Operator::Equal, word),
            };
            all.push(Comparison::parse(operator, version)?);
        }
    }
    Some(all)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn chosen(range: &str) -> Result<&'static str> {
        let tags = "latest 3 2.9 20260102 sha256-ab.sig 0.2.5 1.2.3 1.2.3_a 1.2.3_b v1.9.0 1.10.0 2.0.0-rc.2 2.0.0-rc.10";
        let versions = tags
            .split(' ')
            .filter_map(|tag| Some((Version::of_tag(tag)?, tag)));
        Ok(Range::parse(range)?.choose(versions)?.1)
    }

    #[test]
    fn a_range_chooses_the_highest_tag_that_is_a_whole_version() {
        for (range, tag) in [
            ("*", "1.10.0"),
            ("1.2.3", "1.2.3"),
            ("1.2.3+a", "1.2.3_a"),
            ("1.2.3_a", "1.2.3_a"),
            ("~1.2", "1.2.3_b"),
            ("1.9.0", "v1.9.0"),
            ("^0.2 || >=3", "0.2.5"),
            (">= v1, <1.10", "v1.9.0"),
            ("1 - 1.9", "v1.9.0"),
            (">=1.0.0-0", "2.0.0-rc.10"),
        ] {
            assert_eq!(chosen(range).unwrap(), tag, "{range}");
        }
    }

    #[test]
    fn a_range_that_is_malformed_or_matches_nothing_is_named() {
        for range in [
            "", "latest", ">=", "1 ||", "1,,2", "1 -", "1.2.3.4", ">=1<2", "1.2.3-",
        ] {
            let error = chosen(range).unwrap_err().to_string();
            assert!(error.contains("is not a range"), "{range}: {error}");
        }
        let error = chosen("2.x").unwrap_err().to_string();
        assert!(error.ends_with("it has 2.0.0-rc.10, 2.0.0-rc.2, 1.10.0 and 5 more"));
    }
}
