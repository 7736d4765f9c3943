// Stands in for the host, so that `node --test` can call a plugin. Import this file first, and then the plugin with
// `await import()`. It checks neither the grant nor the CRD's schema; `oarlock test` runs the built module with both.

/* global TextEncoder */
// @ts-expect-error Node.js provides this module.
import { register } from "node:module";

/** @import { Answer, HttpReply, Json, Request } from "./oarlock.js" */

// The host's modules load as empty ones.
const hook = `export const resolve = (name, context, next) => next(name.startsWith("oarlock:") ? "data:text/javascript," : name, context);`;
register(`data:text/javascript,${encodeURIComponent(hook)}`);
const { valueAt } = await import("./oarlock-http.js");

/**
 * What a plugin can read in a test. The clock stands at the start of 2026.
 * @typedef {object} Scenario
 * @property {Json} parent
 * @property {Json} [config]
 * @property {Json[]} [children] The children that exist. Each is ready.
 * @property {Json[]} [objects] The other objects that can be read. A selector may have only terms such as `tier=web`.
 * @property {Record<string, Record<string, HttpReply>>} [replies] By endpoint and path. Any other path is not found.
 * @property {Record<string, Record<string, HttpReply | null>>} [externals] Those that the parent owns, by endpoint and
 *   name, each with the reply to its last write or with null.
 */

/**
 * A reply with a JSON body.
 * @param {number} status
 * @param {unknown} body
 * @returns {HttpReply}
 */
export function reply(status, body) {
  return { status, headers: [], body: new TextEncoder().encode(JSON.stringify(body)) };
}

/**
 * Calls a plugin's export `reconciler` or `finalizer`, and returns its answer.
 * @param {{logic: (request: Request) => Answer}} exported
 * @param {Scenario} scenario
 */
export function call(exported, { parent, config = {}, children = [], objects = [], replies = {}, externals = {} }) {
  const home = parent.metadata.namespace;
  /** @type {(all: Json[], apiVersion: string, kind: string, namespace?: string) => Json[]} */
  const ofKind = (all, apiVersion, kind, namespace = home) =>
    all.filter((it) => it.apiVersion === apiVersion && it.kind === kind && ["*", it.metadata.namespace ?? home].includes(namespace));
  /** @type {(all: Json[], name: string) => Json | null} */
  const named = (all, name) => all.find((it) => it.metadata.name === name) ?? null;
  /** @type {(object: Json, term: string) => boolean} */
  const hasLabel = (object, term) => !term || Object.entries(object.metadata.labels ?? {}).some((it) => it.join("=") === term);
  const observed = children.map((object) => {
    const { apiVersion, kind, metadata } = object;
    return { target: { apiVersion, kind, name: metadata.name, namespace: metadata.namespace ?? home }, object, ready: true, failed: false };
  });
  let randomCount = 0;

  return exported.logic({
    config,
    now: new Date("2026-01-01T00:00:00Z"),
    cluster: () => null,
    randomBytes: (length) => Uint8Array.from({ length }, () => ++randomCount * 157),
    get: (apiVersion, kind, name, namespace) => named(ofKind(objects, apiVersion, kind, namespace), name),
    select: (apiVersion, kind, labels = "", namespace) =>
      ofKind(objects, apiVersion, kind, namespace).filter((it) => labels.split(",").every((term) => hasLabel(it, term))),
    parent,
    parentWithoutStatus: { ...parent, status: undefined },
    name: parent.metadata.name,
    children: observed,
    child: (kind, name) => observed.find(({ target }) => target.kind === kind && target.name === name),
    childField: (apiVersion, kind, name, pointer, namespace) => valueAt(named(ofKind(children, apiVersion, kind, namespace), name), pointer) ?? null,
    httpGet: (endpoint, path) => replies[endpoint]?.[path] ?? { status: 404, headers: [], body: new Uint8Array() },
    ownsExternal: (endpoint, name) => externals[endpoint]?.[name] !== undefined,
    lastReply: (endpoint, name) => externals[endpoint]?.[name] ?? undefined,
  });
}
