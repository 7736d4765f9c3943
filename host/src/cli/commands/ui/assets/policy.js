// One policy, and the findings of an audit.

import { element, link, pathOf, tag } from "./dom.js";
import { count, historyOf, list, number, section, summary, table } from "./parts.js";

const SHOWN_FINDINGS = 200;
/** @type {Record<string, string>} */
const COLOURS = { deny: "red", warn: "yellow" };

/** @param {string} name */
function action(name) {
  return tag(`span.${COLOURS[name] ?? "dim"}`, name);
}

/** @param {Audit} audit */
function tally(audit) {
  return [
    tag("p", `${count(audit.objects, "object")}: ${number(audit.violations)} in violation, ${number(audit.warnings)} with warnings, `,
      `${number(audit.skipped ?? 0)} under an exception, ${number(audit.failures)} with no verdict.`),
    audit.message && tag("p.notice.yellow", audit.message),
    table(["Rule", "Action", "Objects"], (audit.rules ?? []).map((it) => [it.rule, action(it.action), number(it.objects)])),
  ];
}

/** @param {PolicyDetails} data */
export function policy(data) {
  const { entry, audit, terms } = data;
  const exceptions = (terms?.exceptions ?? []).map((it) => [
    it.rules.join(", "),
    `${[...(it.kinds ?? []), ...(it.names ?? [])].join(" ") || "objects"} in ${it.namespaces.join(", ")}`,
    it.expires ?? "never",
    it.reason,
  ]);
  return [
    summary("policies", data),
    terms && section("In force", tag("p", `${terms.mode ?? "Enforce"}, for ${terms.appliesTo?.join(" and ") || "audits alone"}.`)),
    section("Audit", [
      audit ? [tally(audit), list(audit.samples), tag("p.dim", `The host's audit ended at ${audit.ended}.`)] : tag("p", "The host has not audited it."),
      tag("p", link(pathOf("policies", entry.name, "findings"), "Audit now, and see every finding")),
    ]),
    section("Exceptions", table(["Rules", "For", "Expires", "Reason"], exceptions)),
    historyOf(data),
  ];
}

/**
 * @param {Findings} data
 * @param {string} filter
 */
export function findings({ name, audit, results, total }, filter) {
  const all = results.flatMap((it) =>
    it.findings.map((finding) => ({ ...finding, object: `${it.kind} ${it.namespace && `${it.namespace}/`}${it.name}` })),
  );
  const words = filter.toLowerCase().split(" ");
  const matching = all.filter((it) => words.every((word) => `${it.object} ${it.action} ${it.message}`.toLowerCase().includes(word)));
  const rows = matching.slice(0, SHOWN_FINDINGS).map((it) => [it.object, action(it.action), it.message]);
  const isCut = matching.length > rows.length || total > results.length;
  return [
    tag("h1", `Findings of ${name}`),
    tag("div", tally(audit)),
    section("Objects", total === 0 ? tag("p", "No object breaks a rule.") : [
      tag("label", "Filter by object, action or rule ", element("input", { type: "search", name: "q", value: filter })),
      element("p.dim", { role: "status" }, count(rows.length, "finding"), isCut && [" are shown. ", tag("code", `oarlock audit ${name}`), " lists them all."]),
      table(["Object", "Action", "Finding"], rows),
    ]),
  ];
}
