// Helpers for the usual kind of external: a JSON document at a path.

/* global TextDecoder, TextEncoder */
import { Failure } from "./oarlock.js";

/** @import { Child, HttpReply, HttpRequest, Json, Request } from "./oarlock.js" */

/**
 * A JSON document that is read by GET, written by PUT or POST, and removed by DELETE. It is up to date if it has every
 * field of the body, whatever the server has added.
 * @typedef {object} JsonExternal
 * @property {string} endpoint
 * @property {string} path A query in it is used only for reading.
 * @property {any} body
 * @property {any} [compare] Compared in place of the body. Use it if the server does not show what it is sent.
 * @property {string} [createAt] The path to which a POST creates it, in place of a PUT to its own.
 * @property {string} [updateWith] The method of an update. The default is PUT.
 * @property {string} [writeAt] Where it is written and deleted, if that is not `path`.
 * @property {string} [listedAt] For a server that assigns the id. The external is the item of the list at this path that
 *   has the body's values for `keys`, and is created by a POST there. `path` then has {id} in it.
 * @property {string[]} [keys]
 * @property {string} [items] A JSON Pointer to the list in the reply.
 * @property {string} [id] A JSON Pointer to the id in an item. The default is /id.
 * @property {boolean} [needsReply] The reply to its creation holds something that is told only once, such as a token. If
 *   that reply is lost, it is deleted and created again. An update would replace the reply, so a change to the body
 *   recreates it too, once that is confirmed.
 */

/**
 * Percent-encodes text for one segment of a path, or for a value in a query.
 * @param {unknown} text
 */
export function escape(text) {
  return encodeURIComponent(String(text)).replace(/[!'()*]/g, (it) => `%${it.charCodeAt(0).toString(16).toUpperCase()}`);
}

/**
 * A request with this body and its Content-Type.
 * @param {string} method
 * @param {string} path
 * @param {unknown} body
 * @returns {HttpRequest}
 */
export function jsonRequest(method, path, body) {
  return { method, path, headers: [["content-type", "application/json"]], body: new TextEncoder().encode(JSON.stringify(body)) };
}

/**
 * The JSON body of a reply, or null if that is empty.
 * @param {HttpReply} reply
 */
export function jsonOf(reply) {
  return JSON.parse(new TextDecoder().decode(reply.body) || "null");
}

/**
 * The value at a JSON Pointer, or undefined.
 * @param {any} value
 * @param {string} pointer
 */
export function valueAt(value, pointer) {
  const tokens = pointer.split("/").slice(1);
  return tokens.reduce((within, token) => within?.[token.replaceAll("~1", "/").replaceAll("~0", "~")], value);
}

/**
 * The external's name. It is the path, or that of the list with the keys as a query.
 * @param {JsonExternal} external
 */
export function nameOf({ path, body, listedAt, keys = [] }) {
  if (!listedAt) return withoutQuery(path);
  return `${withoutQuery(listedAt)}?${[...keys].sort().map((key) => `${key}=${escape(body[key])}`).join("&")}`;
}

/**
 * The document as the server has it, or undefined if it does not exist.
 * @param {Request} request
 * @param {JsonExternal} external
 */
export function readExternal(request, external) {
  const reply = request.httpGet(external.endpoint, external.listedAt ?? external.path);
  if ([404, 410].includes(reply.status)) return undefined;
  if (Math.floor(reply.status / 100) !== 2) throw unexpected(external, `answers ${reply.status}`);
  let found;
  try {
    found = jsonOf(reply);
  } catch {
    throw unexpected(external, "answers with no JSON");
  }
  if (!external.listedAt) return found;

  const items = valueAt(found, external.items ?? "");
  if (!Array.isArray(items)) throw unexpected(external, "answers with no list");
  const matching = items.filter((item) => holds(item, keyValues(external)));
  if (matching.length > 1) throw unexpected(external, "lists it more than once");
  const hasNextPage = reply.headers.some(([name, value]) => name === "link" && /rel="?next/.test(value));
  if (matching.length === 0 && hasNextPage) throw unexpected(external, "answers with one of several pages");
  return matching[0];
}

/**
 * Reads it, and returns the entry for `children`, with the request that brings it up to date if it needs one.
 * @param {Request} request
 * @param {JsonExternal} external
 * @returns {Child}
 */
export function jsonExternal(request, external) {
  const { endpoint, body, listedAt, items = "", id = "/id" } = external;
  const name = nameOf(external);
  const path = external.writeAt ?? withoutQuery(external.path);
  const found = readExternal(request, external);
  const post = external.createAt ?? (listedAt && withoutQuery(listedAt));
  let write;
  if (found === undefined) write = post ? jsonRequest("POST", post, body) : jsonRequest("PUT", path, body);
  // If it is not the parent's, the host adopts it or reports that its name is taken.
  else if (request.ownsExternal(endpoint, name)) write = update(request, external, found, path);
  const lookUpId = listedAt ? { path: listedAt, items, fields: keyValues(external), id } : undefined;
  return { external: { endpoint, name, write, delete: { method: "DELETE", path }, lookUpId } };
}

/**
 * @param {Request} request
 * @param {JsonExternal} external
 * @param {any} found
 * @param {string} path
 * @returns {HttpRequest | undefined}
 */
function update(request, external, found, path) {
  if (external.listedAt) {
    const id = valueAt(found, external.id ?? "/id") ?? null;
    if (id === null) throw unexpected(external, "lists it with no id");
    if (typeof id === "number" && !Number.isSafeInteger(id)) throw unexpected(external, "lists it with an id that JavaScript would round");
    path = path.replaceAll("{id}", escape(id));
  }
  // The round trip drops what is undefined, as the request's body will.
  const isCurrent = holds(found, JSON.parse(JSON.stringify(external.compare ?? external.body)));
  if (external.needsReply && !(isCurrent && request.lastReply(external.endpoint, nameOf(external)))) return { method: "DELETE", path };
  return isCurrent ? undefined : jsonRequest(external.updateWith ?? "PUT", path, external.body);
}

/**
 * Whether `found` has all that `wanted` has.
 * @param {any} found
 * @param {any} wanted
 * @returns {boolean}
 */
function holds(found, wanted) {
  if (wanted === null || typeof wanted !== "object") return (found ?? null) === wanted;
  if (Array.isArray(wanted) && !(Array.isArray(found ?? []) && (found ?? []).length === wanted.length)) return false;
  return Object.entries(wanted).every(([name, value]) => holds(found?.[name], value));
}

/**
 * @param {JsonExternal} external
 * @returns {Json}
 */
function keyValues({ body, keys = [] }) {
  return Object.fromEntries(keys.map((key) => [key, body[key]]));
}

/** @param {string} path */
function withoutQuery(path) {
  return path.split("?")[0];
}

/**
 * @param {JsonExternal} external
 * @param {string} fault
 */
function unexpected({ endpoint, path, listedAt }, fault) {
  return new Failure("UnexpectedReply", `GET ${listedAt ?? path} at the endpoint ${endpoint} ${fault}`);
}
