// One controller: its rollout, its fleet, and why parents are not ready.

import { element, link, pathOf, tag } from "./dom.js";
import { count, historyOf, number, section, summary, table } from "./parts.js";
import { setPictures } from "./picture.js";

/** @typedef {import("./picture.js").Square} Square */

const STATES = /** @type {const} */ (["stalled", "waiting", "ready"]);
const SHOWN_PARENTS = 50;
/** @type {WeakMap<ControllerDetails, ReturnType<typeof picturesOf>>} Each key that is typed into the filter draws the view again. */
const arranged = new WeakMap();

/**
 * @param {string | undefined} namespace
 * @param {string} name
 */
function nameOf(namespace, name) {
  return namespace ? `${namespace}/${name}` : name;
}

/**
 * The title and the squares of each picture. Parents that were only counted have no names and no revision.
 * @param {ControllerDetails} data
 * @returns {{title: string, squares: (Square & {reason?: string, revision?: string})[]}[]}
 */
function picturesOf({ entry, groups, revisions }) {
  if (!revisions) {
    const { total = 0, ready = 0, stalled = 0 } = entry.parents ?? {};
    const counts = { stalled, waiting: total - ready - stalled, ready };
    return [{ title: "All revisions", squares: STATES.flatMap((state) => Array(counts[state]).fill({ state, label: state })) }];
  }
  return revisions.map(({ revision, role, version, parents }) => {
    const squares = parents.map(([namespace, name, index]) => ({
      state: STATES[index < 0 ? 2 : groups[index].stalled ? 0 : 1],
      label: nameOf(namespace, name),
      href: pathOf("controllers", entry.name, "parents", namespace, name),
      reason: groups[index]?.reason,
      revision: version ? `${revision}, version ${version}` : revision,
    }));
    const title = revision ? `${role}: ${revision}${version && `, version ${version}`}` : "no revision";
    return { title, squares: STATES.flatMap((state) => squares.filter((it) => it.state === state)) };
  });
}

/**
 * @param {string} title
 * @param {Square[]} squares
 */
function figure(title, squares) {
  const counts = STATES.map((state) => ({ state, size: squares.filter((it) => it.state === state).length }));
  const present = counts.filter(({ size }) => size > 0);
  const words = present.map(({ state, size }) => `${number(size)} ${state}`);
  return tag(
    "figure",
    tag("figcaption", tag("strong", title), present.map(({ state }, index) => tag(`span.key.${state}`, words[index]))),
    element("canvas", { role: "img", "aria-label": `${title}: ${words.join(", ")}` }),
  );
}

/**
 * @param {string} controller
 * @param {Group} group
 */
function trouble(controller, { reason, stalled, count: size, parents, remedy }) {
  const examples = parents.map(({ namespace, name, message }) =>
    tag("li", link(pathOf("controllers", controller, "parents", namespace ?? "", name), nameOf(namespace, name)), ": ", message),
  );
  return tag(
    "div.group",
    tag(`h3.${stalled ? "red" : "yellow"}`, `${reason}: ${number(size)} ${stalled ? "stalled" : "waiting"}`),
    tag("ul.lines", examples),
    remedy && tag("p", tag("strong", "Remedy: "), remedy),
  );
}

/**
 * The same parents as the pictures have, for the keyboard and for searching.
 * @param {ReturnType<typeof picturesOf>[number]["squares"]} squares
 * @param {string} filter
 */
function listing(squares, filter) {
  const words = filter.toLowerCase().split(" ");
  const matching = STATES.flatMap((state) => squares.filter((it) => it.state === state)).filter((it) => {
    const text = `${it.label} ${it.state} ${it.reason ?? ""} ${it.revision}`.toLowerCase();
    return words.every((word) => text.includes(word));
  });
  const rows = matching.slice(0, SHOWN_PARENTS).map((it) => [
    link(it.href ?? "", it.label), tag(`span.key.${it.state}`, it.reason ?? "Ready"), it.revision,
  ]);
  const shown = matching.length > rows.length ? `The first ${rows.length} of ${number(matching.length)}` : count(rows.length, "parent");
  return [
    tag("label", "Filter by name, state, reason or revision ", element("input", { type: "search", name: "q", value: filter })),
    element("p.dim", { role: "status" }, shown),
    table(["Parent", "State", "Revision"], rows),
  ];
}

/**
 * @param {ControllerDetails} data
 * @param {string} filter
 */
export function controller(data, filter) {
  const { entry } = data;
  const pictures = arranged.get(data) ?? picturesOf(data).filter(({ squares }) => squares.length > 0);
  arranged.set(data, pictures);
  setPictures(pictures.map(({ squares }) => squares));
  const totals = [count(entry.parents?.total ?? 0, "parent")];
  if (entry.externals !== undefined) totals.push(count(entry.externals, "external"));
  if (entry.patches !== undefined) totals.push(count(entry.patches, "patch", "patches"));
  const fleet = pictures.length > 0
    ? pictures.map(({ title, squares }) => figure(title, squares))
    : tag("p", `It has no parents yet. Create a ${data.parentKind ?? "parent"}, and it appears here.`);
  return [
    // Each part keeps its place when another comes or goes, so that the filter keeps the focus.
    tag("div", summary("controllers", data)),
    section(`Fleet: ${totals.join(", ")}`, fleet),
    tag("div", section("Not ready", data.groups.map((group) => trouble(entry.name, group)))),
    tag("div", data.revisions && pictures.length > 0 && section("Parents", listing(pictures.flatMap((it) => it.squares), filter))),
    historyOf(data),
  ];
}
