// One parent: its tree of children, and the cause of its trouble.

import { tag } from "./dom.js";
import { list, section, styled, warnings } from "./parts.js";

/**
 * @param {Row[]} rows
 * @returns {Content}
 */
function tree(rows) {
  return rows.length > 0 && tag("ul.tree", rows.map((row) => tag("li", tag("code", row.name), " ", styled(row.state), tree(row.pods))));
}

/** @param {Explanation} data */
export function parent(data) {
  return [
    tag("h1", data.parent, " ", tag(`span.badge.${data.state.style}`, data.state.words)),
    data.blockers.map((cause) => tag(`p.notice.${data.state.style}`, cause)),
    data.remedy && tag("p", tag("strong", "Remedy: "), data.remedy),
    section("Children", tree(data.children) || tag("p", "There are none that you can see.")),
    section("What the plugin reads", list(data.reads)),
    section("What the plugin logs", list(data.log)),
    warnings(data.warnings),
  ];
}
