// Chooses the view for the URL, keeps its data fresh, and handles the page's events.

import { controller } from "./controller.js";
import { diff } from "./diff.js";
import { link, pathOf, show, tag } from "./dom.js";
import { overview } from "./overview.js";
import { parent } from "./parent.js";
import { paint, squareAt } from "./picture.js";
import { findings, policy } from "./policy.js";

const POLL_MS = 1000;
const POLL_AFTER_FAULT_MS = 3000;

/** @type {[RegExp, (data: any, filter: string) => Content, string][]} Each path, its view, and what its first reading does. */
const VIEWS = [
  [/^\/controllers\/[^/]+\/parents\//, parent, "Calling the plugin"],
  [/^\/[^/]+\/[^/]+\/diff/, diff, "Rehearsing"],
  [/^\/policies\/[^/]+\/findings/, findings, "Auditing"],
  [/^\/controllers\//, controller, "Reading the fleet"],
  [/^\/policies\//, policy, "Reading the policy"],
  [/^/, overview, "Reading the cluster"],
];

const [main, nav, fault] = ["main", "nav", "#fault"].map((it) => /** @type {HTMLElement} */ (document.querySelector(it)));
/** Ends the polling of the view that is shown. */
let polling = new AbortController();
/** Draws that view from its latest data. */
let draw = () => {};

/** @param {number} milliseconds */
function sleep(milliseconds) {
  return new Promise((resolve) => setTimeout(resolve, milliseconds));
}

function showPlace() {
  const [kind, name, part, ...rest] = location.pathname.split("/").filter(Boolean).map(decodeURIComponent);
  const last = rest.join("/") || part;
  show(nav, [link("/", tag("strong", "Oarlock")), name && link(pathOf(kind, name), name), last && tag("span", last)]);
  document.title = [last, name, "Oarlock"].filter(Boolean).join(" · ");
}

/**
 * @param {number} status
 * @param {string} cause
 * @param {boolean} hasData
 */
function showFault(status, cause, hasData) {
  const title = { 0: "oarlock ui has stopped", 403: "You lack a right", 404: "Not found" }[status] ?? "The cluster cannot be read";
  show(fault, tag("p.notice.red", tag("strong", `${title}. `), cause, hasData && tag("div", "What follows may be out of date.")));
  if (!hasData) show(main, null);
}

/** Shows the view that the URL names, and polls its data until another is opened. */
async function open() {
  polling.abort();
  polling = new AbortController();
  const { signal } = polling;
  const path = location.pathname;
  const [, view, work] = VIEWS.find(([pattern]) => pattern.test(path)) ?? VIEWS[0];
  let version = "";
  draw = () => {};
  show(fault, null);
  main.replaceChildren(tag("p.dim", `${work}…`));
  showPlace();

  while (!signal.aborted) {
    let pause = POLL_MS;
    try {
      const reply = await fetch(`/api${path}`, { signal, headers: { "If-None-Match": version } });
      const data = reply.status === 304 ? undefined : await reply.json();
      if (reply.ok) {
        version = reply.headers.get("ETag") ?? "";
        draw = () => show(main, view(data, new URLSearchParams(location.search).get("q") ?? ""));
        draw();
        paint();
      }
      if (reply.ok || !data) {
        show(fault, null);
      } else {
        if (reply.status === 404) version = "";
        showFault(reply.status, data.error, version !== "");
        pause = POLL_AFTER_FAULT_MS;
      }
    } catch (error) {
      if (signal.aborted) return;
      showFault(0, `${error}.`, version !== "");
      pause = POLL_AFTER_FAULT_MS;
    }
    // A tab that nobody looks at asks the cluster nothing.
    do await sleep(pause);
    while (document.hidden && !signal.aborted);
  }
}

/** @param {string} href */
function go(href) {
  history.pushState(null, "", href);
  open();
  scrollTo(0, 0);
  main.focus({ preventScroll: true });
}

addEventListener("click", (event) => {
  if (!(event.target instanceof HTMLElement) || event.ctrlKey || event.metaKey || event.shiftKey) return;
  const href = event.target.closest("a")?.getAttribute("href") ?? squareAt(event)?.href;
  if (href) {
    event.preventDefault();
    go(href);
  }
  const button = event.target;
  if (button.dataset.copy) navigator.clipboard.writeText(button.dataset.copy).then(() => (button.textContent = "Copied"));
});
addEventListener("mousemove", (event) => {
  if (event.target instanceof HTMLCanvasElement) event.target.title = squareAt(event)?.label ?? "";
});
addEventListener("input", ({ target }) => {
  if (!(target instanceof HTMLInputElement)) return;
  history.replaceState(null, "", target.value ? `?${new URLSearchParams({ q: target.value })}` : location.pathname);
  draw();
});
addEventListener("popstate", open);
addEventListener("resize", paint);
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", paint);
open();
