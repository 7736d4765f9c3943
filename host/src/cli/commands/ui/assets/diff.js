// What a candidate would change, with the command that approves it.

import { element, tag } from "./dom.js";
import { badge, command, list, section } from "./parts.js";

/** @param {Line[]} lines */
function block(lines) {
  const line = (/** @type {Line} */ { style, indent, sign, words }) =>
    element("span", { class: style }, " ".repeat(indent), sign && `${sign} `, words, "\n");
  return lines.length > 0 && tag("pre", lines.map(line));
}

/** @param {Diff} data */
export function diff({ entry, approve, page, command: forMore }) {
  if (!entry.rollout) return [tag("h1", entry.name, " ", badge(entry)), tag("p", entry.message ?? "It has no rollout under way.")];
  return [
    tag("h1", `What ${entry.rollout.candidate} would change`, " ", badge(entry)),
    page && [block(page.summary), page.sections.map(({ title, lines }) => section(title, block(lines)))],
    forMore && [tag("p", entry.message), list(entry.rollout.samples), section("To have the host show the whole diff", command(forMore))],
    section("To approve it", approve && command(approve)),
  ];
}
