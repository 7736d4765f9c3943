//! Migrates the expected result of a test case.

use serde_json::Value;

use super::FORMAT;
use crate::model::nulls;

const HEADER_START: &str = "# oarlock format ";

/// The first line of an `expected.yaml` that this release writes.
pub fn header() -> String {
    format!("{HEADER_START}{FORMAT}\n")
}

/// Brings the `expected` documents of a file with this `text` into today's format. A file without the header may be
/// of format 1, which left out the null fields of children. So an expected child that differs from the `actual` one
/// only by lacking its null fields is replaced with the actual one.
pub fn of_expected(text: &str, expected: &mut [Value], actual: &[Value]) {
    if text.contains(HEADER_START) {
        return;
    }
    for (expected, actual) in expected.iter_mut().zip(actual) {
        // A parent is printed with a status, and a policy's verdict has no metadata.
        let is_child = actual["status"].is_null() && actual["metadata"].is_object();
        let mut without_nulls = actual.clone();
        nulls::remove_all(&mut without_nulls);
        if is_child && without_nulls == *expected {
            *expected = actual.clone();
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_a_file_without_the_header_may_lack_a_childs_nulls() {
        let actual = [json!({"metadata": {}, "spec": {"size": 1, "unset": null}})];
        for (text, size, passes) in [
            (String::new(), 1, true),
            (String::new(), 2, false),
            (header(), 1, false),
        ] {
            let mut expected = [json!({"metadata": {}, "spec": {"size": size}})];
            of_expected(&text, &mut expected, &actual);
            assert_eq!(expected == actual, passes, "{text:?} {size}");
        }
    }
}
