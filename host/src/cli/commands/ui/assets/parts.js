// The pieces that several views have.

import { element, link, pathOf, tag } from "./dom.js";

/** @param {number} value */
export function number(value) {
  return value.toLocaleString("en");
}

/**
 * @param {number} value
 * @param {string} one
 * @param {string} many
 */
export function count(value, one, many = `${one}s`) {
  return `${number(value)} ${value === 1 ? one : many}`;
}

/**
 * A section, or nothing if it would be empty.
 * @param {string} title
 * @param {Content} content
 */
export function section(title, content) {
  const isEmpty = !content || (Array.isArray(content) && content.length === 0);
  return !isEmpty && tag("section", tag("h2", title), content);
}

/**
 * In a narrow window each row becomes a block, whose cells are labelled.
 * @param {string[]} header
 * @param {Content[][]} rows
 */
export function table(header, rows) {
  const cell = (/** @type {Content} */ content, /** @type {number} */ column) =>
    element("td", { "data-label": header[column] }, content);
  const head = tag("thead", tag("tr", header.map((title) => element("th", { scope: "col" }, title))));
  return rows.length > 0 && tag("table", head, tag("tbody", rows.map((row) => tag("tr", row.map(cell)))));
}

/** @param {string[] | undefined} lines */
export function list(lines) {
  return lines !== undefined && lines.length > 0 && tag("ul.lines", lines.map((line) => tag("li", line)));
}

/** @param {Phrase} phrase */
export function styled({ style, words }) {
  return element("span", { class: style }, words);
}

/** @param {Entry} entry */
export function badge(entry) {
  const colour = entry.ready ? "green" : entry.stalled ? "red" : "yellow";
  return tag(`span.badge.${colour}`, entry.ready ? "Ready" : entry.reason);
}

/** @param {string} text */
export function command(text) {
  return tag("div.command", tag("code", text), element("button", { type: "button", "data-copy": text }, "Copy"));
}

/** @param {string[]} commands */
export function missingHosts(commands) {
  return commands.map((start) =>
    tag("p.notice.red", "No host is running, so this may be out of date. Start one with ", tag("code", start), "."),
  );
}

/** @param {string[] | undefined} lines */
export function warnings(lines) {
  return lines?.map((line) => tag("p.notice.yellow", line));
}

/**
 * The head of a controller's or a policy's view: its state, and its rollout if there is one.
 * @param {"controllers" | "policies"} kind
 * @param {Details} details
 */
export function summary(kind, details) {
  const { entry, remedy, approve, steps } = details;
  const version = entry.version ? ` (version ${entry.version})` : "";
  const serving = entry.revision ? `The revision ${entry.revision}${version} serves.` : "No revision serves yet.";
  const rollout = entry.rollout && [
    tag("p", "The candidate ", tag("code", entry.rollout.candidate), " is in the phase ", tag("strong", entry.rollout.phase), ". ",
      link(pathOf(kind, entry.name, "diff"), "See what it would change")),
    steps && tag("ol.steps", steps.map((step) => tag(`li.${step.state}`, tag("strong", step.state), tag("span", step.parents)))),
    list(entry.rollout.samples),
    approve && command(approve),
  ];
  return [
    missingHosts(details.missingHosts),
    tag("h1", entry.name, " ", badge(entry)),
    tag("p.dim", serving, entry.delegate && ` It is delegated to ${entry.delegate}.`),
    !entry.ready && tag(`p.notice.${entry.stalled ? "red" : "yellow"}`, entry.message),
    entry.stalled && remedy && !approve && tag("p", tag("strong", "Remedy: "), remedy),
    warnings(entry.warnings),
    section("Rollout", rollout),
  ];
}

/** @param {Details} details */
export function historyOf(details) {
  const rows = details.history.map((it) => [tag("code", it.revision), it.version, it.outcome, it.started, it.requestedBy]);
  return section("History", table(["Revision", "Version", "Outcome", "Started", "Requested by"], rows));
}
