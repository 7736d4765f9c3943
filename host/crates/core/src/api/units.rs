//! Sizes and durations as they are written in a spec.

use std::{borrow::Cow, fmt, time::Duration};

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

/// A size is printed in the first of these units that divides it evenly.
const SIZE_UNITS: [(&str, u64); 6] = [
    ("Gi", 1 << 30),
    ("Mi", 1 << 20),
    ("Ki", 1 << 10),
    ("G", 1_000_000_000),
    ("M", 1_000_000),
    ("k", 1_000),
];

/// A size such as `128Mi`.
#[derive(Clone, Copy, Debug, PartialEq, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Bytes(pub u64);

impl Bytes {
    /// The number of bytes, capped at `usize::MAX`.
    pub fn get(self) -> usize {
        usize::try_from(self.0).unwrap_or(usize::MAX)
    }
}

impl TryFrom<String> for Bytes {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let (digits, unit) = SIZE_UNITS
            .iter()
            .find_map(|(suffix, unit)| Some((text.strip_suffix(suffix)?, *unit)))
            .unwrap_or((&text, 1));
        let size = digits
            .parse::<u64>()
            .ok()
            .and_then(|count| count.checked_mul(unit));
        size.map(Self)
            .ok_or_else(|| format!("{text:?} is not a size such as 128Mi"))
    }
}

impl fmt::Display for Bytes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let even_unit = SIZE_UNITS
            .iter()
            .find(|(_, unit)| self.0.is_multiple_of(*unit));
        match even_unit {
            Some((suffix, unit)) => write!(f, "{}{suffix}", self.0 / unit),
            None => write!(f, "{}", self.0),
        }
    }
}

impl From<Bytes> for String {
    fn from(size: Bytes) -> Self {
        size.to_string()
    }
}

impl JsonSchema for Bytes {
    fn schema_name() -> Cow<'static, str> {
        "Bytes".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"type": "string", "pattern": "^[1-9][0-9]{0,9}(Ki|Mi|Gi|k|M|G)?$"})
    }
}

/// A duration such as `2s` or `1h30m`.
#[derive(Clone, Copy, Debug, PartialEq, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Period(pub Duration);

impl Period {
    pub const fn seconds(seconds: u64) -> Self {
        Self(Duration::from_secs(seconds))
    }
}

impl TryFrom<String> for Period {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        humantime::parse_duration(&text)
            .map(Self)
            .map_err(|_| format!("{text:?} is not a duration such as 30s or 1h30m"))
    }
}

impl fmt::Display for Period {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // The schema allows six digits in each number.
        const LARGEST: u128 = 999_999;
        let units = [("h", 3_600_000), ("m", 60_000), ("s", 1_000), ("ms", 1)];
        let mut millis = self.0.as_millis();
        for (suffix, unit) in units {
            if millis.is_multiple_of(unit) && millis / unit <= LARGEST {
                return write!(f, "{}{suffix}", millis / unit);
            }
        }
        for (suffix, unit) in units {
            if millis >= unit {
                write!(f, "{}{suffix}", millis / unit)?;
            }
            millis %= unit;
        }
        Ok(())
    }
}

impl From<Period> for String {
    fn from(period: Period) -> Self {
        period.to_string()
    }
}

impl JsonSchema for Period {
    fn schema_name() -> Cow<'static, str> {
        "Period".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"type": "string", "pattern": "^[1-9][0-9]{0,5}(ms|s|m|h)([0-9]{1,6}(ms|s|m)){0,3}$"})
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_and_durations_print_as_they_were_written() {
        for text in ["128Mi", "1Gi", "5M", "1025"] {
            assert_eq!(Bytes::try_from(text.to_owned()).unwrap().to_string(), text);
        }
        for text in ["2s", "10h", "90m", "250ms"] {
            assert_eq!(Period::try_from(text.to_owned()).unwrap().to_string(), text);
        }
        assert_eq!(
            Period::try_from("1h30m".to_owned()),
            Ok(Period::seconds(5400))
        );
    }

    #[test]
    fn a_duration_is_not_printed_with_more_digits_than_its_schema_allows() {
        for text in ["20m1ms", "300h1s", "999999ms", "17000h1m2s3ms"] {
            assert_eq!(Period::try_from(text.to_owned()).unwrap().to_string(), text);
        }
    }

    #[test]
    fn a_size_that_overflows_or_has_an_unknown_unit_is_refused() {
        for text in ["99999999999999Gi", "12MB", "", "-1"] {
            assert!(
                Bytes::try_from(text.to_owned())
                    .unwrap_err()
                    .contains("128Mi")
            );
        }
    }
}
