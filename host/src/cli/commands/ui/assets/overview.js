// Every controller and policy at a glance.

import { element, link, pathOf, tag } from "./dom.js";
import { badge, count, missingHosts, number, section, table } from "./parts.js";

/** @param {Entry} entry */
function needsPerson(entry) {
  return entry.stalled || (entry.parents?.stalled ?? 0) > 0;
}

/** @param {Entry[]} entries */
function mostUrgentFirst(entries) {
  return entries.toSorted((one, other) => Number(needsPerson(other)) - Number(needsPerson(one)));
}

/** @param {Counts | undefined} counts */
function parents(counts) {
  if (!counts) return "not counted yet";
  if (counts.total === 0) return "none";
  return [
    element("meter", { max: String(counts.total), value: String(counts.ready), "aria-hidden": "true" }),
    `${number(counts.ready)} of ${number(counts.total)} ready`,
    counts.stalled > 0 && tag("strong.red", `, ${number(counts.stalled)} stalled`),
  ];
}

/** @param {Entry} entry */
function note(entry) {
  return entry.ready ? entry.warnings?.[0] : entry.message?.split(". ")[0];
}

/** @param {Overview} data */
export function overview(data) {
  const entries = [...data.controllers, ...data.policies];
  if (entries.length === 0) {
    const empty = data.team
      ? [`No controller is delegated to ${data.team}. An administrator does that with `, tag("code", `oarlock load --delegate ${data.team}`)]
      : ["No controller or policy is loaded. Install one with ", tag("code", "oarlock load")];
    return [tag("h1", "Nothing is loaded"), tag("p", empty, ".")];
  }

  const urgent = entries.filter(needsPerson).length;
  const controllers = mostUrgentFirst(data.controllers).map((it) => [
    link(pathOf("controllers", it.name), it.name), badge(it), it.version, parents(it.parents), note(it),
  ]);
  const policies = mostUrgentFirst(data.policies).map((it) => [
    link(pathOf("policies", it.name), it.name), badge(it), it.version,
    it.violations === undefined ? "not audited" : count(it.violations, "violation"), note(it),
  ]);
  return [
    missingHosts(data.missingHosts),
    tag("h1", urgent > 0 ? `${count(urgent, "needs", "need")} attention` : "Nothing is held or stalled"),
    section("Controllers", table(["Name", "State", "Version", "Parents", "Note"], controllers)),
    section("Policies", table(["Name", "State", "Version", "Last audit", "Note"], policies)),
  ];
}
