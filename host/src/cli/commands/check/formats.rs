//! Verdicts in the formats that CI systems read.

use oarlock_cases::JudgedObject;
use oarlock_core::model::{RuleAction, text};
use oarlock_engine::Finding;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use quick_xml::{
    Writer,
    events::{BytesDecl, BytesText, Event},
};
use serde_json::{Value, json};

/// The characters of a path that are percent-encoded in a URI.
const UNSAFE: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'-')
    .remove(b'.')
    .remove(b'_')
    .remove(b'/');

/// SARIF 2.1.0, with one result for each finding that no exception waives.
pub fn sarif(policy: &str, verdicts: &[JudgedObject]) -> Value {
    let mut results = Vec::new();
    for verdict in verdicts {
        for (level, action) in [
            ("error", RuleAction::Deny),
            ("warning", RuleAction::Warn),
            ("note", RuleAction::Log),
        ] {
            for finding in verdict.findings(action) {
                let (file, line) = verdict.place_of(Some(finding));
                let uri = utf8_percent_encode(file.trim_start_matches("./"), UNSAFE).to_string();
                let place =
                    json!({"artifactLocation": {"uri": uri}, "region": {"startLine": line}});
                results.push(json!({
                    "ruleId": policy,
                    "level": level,
                    "message": {"text": format!("{}: {}", verdict.key, finding.message)},
                    "properties": {"rule": finding.rule},
                    "locations": [{"physicalLocation": place}],
                }));
            }
        }
    }
    let driver = json!({
        "name": "oarlock",
        "version": env!("CARGO_PKG_VERSION"),
        "rules": [{"id": policy}],
    });
    json!({
        "$schema": "https://json.schemastore.org/sarif-2.1.0.json",
        "version": "2.1.0",
        "runs": [{"tool": {"driver": driver}, "results": results}],
    })
}

/// JUnit XML, with one test case for each object.
pub fn junit(policy: &str, verdicts: &[JudgedObject]) -> anyhow::Result<String> {
    let count = |name| {
        let outcomes = verdicts.iter().filter(|it| outcome(it) == Some(name));
        outcomes.count().to_string()
    };
    let policy = text::printable(policy);
    let mut writer = Writer::new_with_indent(Vec::new(), ' ', 2);
    writer.write_event(Event::Decl(BytesDecl::new("1.0", Some("UTF-8"), None)))?;
    writer
        .create_element("testsuites")
        .write_inner_content(|writer| {
            let suite = writer.create_element("testsuite").with_attributes([
                ("name", &*policy),
                ("tests", &verdicts.len().to_string()),
                ("failures", &count("failure")),
                ("errors", &count("error")),
                ("skipped", &count("skipped")),
            ]);
            let cases = |writer: &mut _| {
                verdicts
                    .iter()
                    .try_for_each(|it| test_case(writer, &policy, it))
            };
            suite.write_inner_content(cases).map(drop)
        })?;
    Ok(String::from_utf8(writer.into_inner())?)
}

/// The name of the XML element that says why a test case has not passed, or `None` if it has passed.
fn outcome(verdict: &JudgedObject) -> Option<&'static str> {
    match &verdict.judgement {
        None => Some("skipped"),
        Some(judgement) if !judgement.denies() => None,
        Some(judgement) if judgement.failed => Some("error"),
        Some(_) => Some("failure"),
    }
}

fn test_case(
    writer: &mut Writer<Vec<u8>>,
    policy: &str,
    verdict: &JudgedObject,
) -> std::io::Result<()> {
    let placed = |actions: &[RuleAction]| {
        let line = |finding: &Finding| {
            let (file, line) = verdict.place_of(Some(finding));
            text::printable(&format!("{file}:{line}: {}", finding.message))
        };
        let findings = actions.iter().flat_map(|it| verdict.findings(*it));
        Vec::from_iter(findings.map(line)).join("\n")
    };

    let first = verdict.findings(RuleAction::Deny).next();
    let (file, line) = verdict.place_of(first);
    let first = first.map_or("", |it| &it.message);
    let case = writer.create_element("testcase").with_attributes([
        ("classname", policy),
        ("name", &text::printable(&verdict.key.to_string())),
        ("file", &text::printable(file)),
        ("line", &line.to_string()),
    ]);
    case.write_inner_content(|writer| {
        if let Some(name) = outcome(verdict) {
            writer
                .create_element(name)
                .with_attribute(("message", &*text::printable(first)))
                .write_text_content(BytesText::new(&placed(&[RuleAction::Deny])))?;
        }
        let others = placed(&[RuleAction::Warn, RuleAction::Log, RuleAction::Skip]);
        if !others.is_empty() {
            let element = writer.create_element("system-out");
            element.write_text_content(BytesText::new(&others))?;
        }
        Ok(())
    })
    .map(drop)
}
