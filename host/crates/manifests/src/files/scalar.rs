//! What an unquoted YAML scalar means to kubectl, which follows YAML 1.1 and Go's number syntax.

use serde_json::Value;

/// Returns the value of an unquoted scalar. Fails on NaN and infinity, which JSON cannot hold.
pub fn resolve(text: &str) -> Result<Value, String> {
    Ok(match text {
        "" | "~" | "null" | "Null" | "NULL" => Value::Null,
        "y" | "Y" | "yes" | "Yes" | "YES" | "true" | "True" | "TRUE" | "on" | "On" | "ON" => {
            true.into()
        }
        "n" | "N" | "no" | "No" | "NO" | "false" | "False" | "FALSE" | "off" | "Off" | "OFF" => {
            false.into()
        }
        _ if [".nan", ".NaN", ".NAN"].contains(&text)
            || [".inf", ".Inf", ".INF"].contains(&unsigned(text)) =>
        {
            return Err(format!(
                "{text} is a number that Kubernetes cannot hold; put it in quotes"
            ));
        }
        _ if text.starts_with(|c: char| c.is_ascii_digit() || "+-.".contains(c)) => {
            let digits = text.replace('_', "");
            integer(&digits)
                .or_else(|| float(&digits))
                .unwrap_or_else(|| text.into())
        }
        _ => text.into(),
    })
}

fn unsigned(text: &str) -> &str {
    text.strip_prefix(['+', '-']).unwrap_or(text)
}

fn integer(text: &str) -> Option<Value> {
    let magnitude = unsigned(text).to_ascii_lowercase();
    let prefixes = [("0x", 16), ("0o", 8), ("0b", 2), ("0", 8), ("", 10)];
    let (digits, radix) = prefixes.iter().find_map(|(prefix, radix)| {
        let digits = magnitude
            .strip_prefix(prefix)
            .filter(|rest| !rest.is_empty())?;
        Some((digits, *radix))
    })?;
    // `from_str_radix` accepts a plus sign, but the number's one sign has been removed already.
    let magnitude = u64::from_str_radix(digits, radix)
        .ok()
        .filter(|_| !digits.starts_with('+'))?;
    if text.starts_with('-') {
        0i64.checked_sub_unsigned(magnitude).map(Value::from)
    } else {
        Some(magnitude.into())
    }
}

/// A whole number that fits an `i64`, such as `1.0` or `1e3`, becomes an integer.
fn float(text: &str) -> Option<Value> {
    let number = text
        .parse::<f64>()
        .ok()
        .filter(|number| number.is_finite())?;
    Some(if number.fract() == 0.0 && number.abs() < 9e18 {
        (number as i64).into()
    } else {
        number.into()
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn scalars_mean_what_they_mean_to_kubectl() {
        let texts = [
            "yes",
            "oN",
            "0644",
            "089",
            "1e3",
            "1_000",
            "-0x1F",
            "0",
            ".5",
            "1.2.3",
            "12:30",
            "2026-01-01",
            "-",
            "+inf",
        ];
        let values: Vec<_> = texts.iter().map(|text| resolve(text).unwrap()).collect();
        assert_eq!(
            json!(values),
            json!([
                true,
                "oN",
                420,
                89,
                1000,
                1000,
                -31,
                0,
                0.5,
                "1.2.3",
                "12:30",
                "2026-01-01",
                "-",
                "+inf"
            ])
        );
        assert!(resolve("-.inf").is_err());
    }
}
