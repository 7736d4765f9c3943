// What a JavaScript plugin is written against: functions from plain objects to plain objects.
// They are plain functions: one that is async or a generator fails the call.

// @ts-expect-error The host provides this module.
import * as host from "oarlock:plugin/context@1.2.0";
// @ts-expect-error The host provides this module.
import * as files from "oarlock:plugin/files@1.2.0";
// @ts-expect-error The host provides this module.
import * as http from "oarlock:plugin/http@1.2.0";

/**
 * The sorted paths of the files that `oarlock pack` has put in the module. Call it in a function, not on import.
 * @returns {string[]}
 */
export function filePaths() {
  return files.paths();
}

/**
 * The content of one of those files.
 * @param {string} path
 * @returns {Uint8Array | undefined}
 */
export function readFile(path) {
  return files.read(path);
}

/**
 * Writes to the host's log. What console.log prints goes there too, as "info". Call it in a function, not on import.
 * @param {"debug" | "info" | "warn" | "error"} level
 * @param {unknown} message
 */
export function log(level, message) {
  host.log(level, String(message));
}

/** @typedef {Record<string, any>} Json */

/**
 * What any plugin may ask of the host.
 * @typedef {object} Context
 * @property {Json} config
 * @property {Date} now
 * @property {() => {version: string, apiVersions: string[], unavailable?: string[]} | null} cluster Null if there is no cluster.
 * @property {(length: number) => Uint8Array} randomBytes Fit for passwords, which Math.random is not.
 * @property {(apiVersion: string, kind: string, name: string, namespace?: string) => Json | null} get
 * @property {(apiVersion: string, kind: string, labels?: string, namespace?: string) => Json[]} select
 */

/**
 * A child that exists. A change to it costs another call only if the plugin has read that part.
 * @typedef {object} Observed
 * @property {{apiVersion: string, kind: string, namespace?: string, name: string}} target
 * @property {Json} object
 * @property {boolean} ready
 * @property {boolean} failed
 */

/**
 * A parent and its children. Each part is fetched when the plugin first reads it, and a change to any other costs no call.
 * @typedef {object} Family
 * @property {Json} parent
 * @property {Json} parentWithoutStatus Also without its resourceVersion, so that a write of the status does not change it.
 * @property {string} name The parent's.
 * @property {Observed[]} children Sorted by group, kind, namespace and name.
 * @property {(kind: string, name: string) => Observed | undefined} child
 * @property {(apiVersion: string, kind: string, name: string, pointer: string, namespace?: string) => any} childField
 *   The value at a JSON Pointer, such as `/status/readyReplicas`. Null if there is no such child or field.
 */

/** @typedef {{method: string, path: string, headers?: [string, string][], body?: Uint8Array}} HttpRequest */
/** @typedef {{status: number, headers: [string, string][], body: Uint8Array}} HttpReply */

/**
 * The HTTP APIs that a reconciler has been granted.
 * @typedef {object} Endpoints
 * @property {(endpoint: string, path: string) => HttpReply} httpGet The host polls the path, and calls the plugin again
 *   when the reply changes. A 404 is a reply.
 * @property {(endpoint: string, name: string) => boolean} ownsExternal Whether this parent has made or adopted it.
 * @property {(endpoint: string, name: string) => HttpReply | undefined} lastReply The reply to the external's last write,
 *   if that succeeded. It can hold what is told only once.
 */

/**
 * Something outside the cluster that should exist. `jsonExternal` in oarlock-http.js makes one for the usual API.
 * @typedef {object} External
 * @property {string} endpoint
 * @property {string} name
 * @property {HttpRequest} [write] Makes it as it should be, unless it is so already. The host then reads afresh and calls again.
 * @property {HttpRequest} [delete] Is sent when the external is pruned, or the parent goes.
 * @property {{path: string, items: string, fields: Json, id: string}} [lookUpId] Has the host find the item with `fields` in
 *   the list at `path`, and put its id in place of {id} in the delete's path. `items` and `id` are JSON Pointers.
 */

/** @typedef {Context & Family & Endpoints} Request */

/**
 * A child that should exist: a manifest, an observed one that is kept as it is, an external, or a patch.
 * @typedef {object} Child
 * @property {Json} [manifest]
 * @property {Observed} [keep]
 * @property {External} [external]
 * @property {{target: Observed["target"], fields: Json}} [patch] Sets some fields of someone else's object.
 * @property {Child[]} [after]
 * @property {Child[]} [updateAfter]
 * @property {boolean} [recreate]
 * @property {boolean} [createOnly]
 * @property {string} [renewOn] An epoch. It is like `createOnly` until the epoch changes, and is then updated.
 * @property {boolean} [retain]
 * @property {boolean} [once] When it has succeeded, it is created again only for new content.
 * @property {boolean} [neededByFinalize] It stays until `finalize` is done, however its parent is deleted.
 * @property {boolean} [ready]
 */

/**
 * The desired state. An observed child that is neither added, kept nor retained is deleted.
 * @typedef {object} Answer
 * @property {Child[]} [children]
 * @property {Observed[]} [deletes]
 * @property {{endpoint: string, name: string}[]} [externalDeletes]
 * @property {string} [incomplete] What the plugin waits for, if it cannot work out all of the children yet. Nothing is pruned.
 * @property {Json} [status]
 * @property {{type: string, met?: boolean, reason: string, message: string}[]} [conditions]
 * @property {{warning?: boolean, reason: string, message: string}[]} [events]
 * @property {Record<string, string>} [parentLabels]
 * @property {Record<string, string>} [parentAnnotations]
 * @property {boolean} [deleteParent]
 * @property {number} [requeueAfter] In milliseconds.
 * @property {boolean} [done] From a finalizer: the clean-up is over.
 */

/** @typedef {Context & {object: Json | null, oldObject: Json | null, attributes: Json}} Review */

/**
 * A violation of one of the description's `rules`. Exceptions, metrics and audits go by the rule's name.
 * @typedef {{rule: string, action: "deny" | "warn" | "log", field?: string, message: string}} Report
 */
/**
 * @typedef {object} Verdict
 * @property {{field?: string, message: string}[]} [denials]
 * @property {string[]} [warnings]
 * @property {Report[]} [reports]
 * @property {Json} [replacement]
 */

const ANSWER_KEYS = ["children", "deletes", "externalDeletes", "incomplete", "status", "conditions", "events", "parentLabels", "parentAnnotations", "deleteParent", "requeueAfter", "done"];
const VERDICT_KEYS = ["denials", "warnings", "reports", "replacement"];

/**
 * Throw it to fail the call. The host then changes no child, and with `retry` calls again after a delay.
 * `get` and `select` throw it too, when the host refuses a read.
 */
export class Failure extends Error {
  /**
   * @param {string} reason One CamelCase word.
   * @param {string} message
   */
  constructor(reason, message, retry = false) {
    super(message);
    this.reason = reason;
    this.retry = retry;
    this.payload = { reason, message, retry };
  }
}

/**
 * The export `metadata`.
 * @param {Json | (() => Json)} description A function, if it depends on the plugin's files.
 */
export const describes = (description) => ({
  describe: () => JSON.stringify(typeof description === "function" ? description() : description),
});

/**
 * The export `reconciler`.
 * @param {(request: Request) => Answer} logic
 */
export const reconciles = (logic) => ({
  logic,
  reconcile: guarded((request, response) => void answer(logic, request, response)),
});

/**
 * The export `finalizer`, for the world finalizing-plugin.
 * @param {(request: Request) => Answer} logic
 */
export const finalizes = (logic) => ({
  logic,
  finalize: guarded((request, response) => (answer(logic, request, response).done ? "done" : "pending")),
});

/**
 * The export `converter`, for the worlds converting-plugin and finalizing-converting-plugin.
 * Any field of the parent may be missing, since the API server also converts parts of objects.
 * @param {(parent: Json, apiVersion: string, config: Json) => Json} logic Returns the parent in that version.
 */
export const converts = (logic) => ({
  convert: guarded((object, apiVersion) => {
    const converted = logic(parse(object), apiVersion, parse(host.config()));
    checkShape(converted, ["apiVersion", "kind", "metadata", "spec", "status"]);
    return JSON.stringify(converted);
  }),
});

/**
 * The export `policy`. An empty verdict accepts the object.
 * @param {(review: Review) => Verdict | undefined} logic
 */
export const judges = (logic) => ({
  evaluate: guarded((review, out) => {
    const [object, oldObject, attributes] = [review.object(), review.oldObject(), review.attributes()].map(parse);
    const verdict = logic(withContext({ object, oldObject, attributes }));
    if (![undefined, null, true].some((accepts) => accepts === verdict)) checkShape(verdict, VERDICT_KEYS);
    verdict?.denials?.forEach(({ field, message }) => out.deny(message, field));
    verdict?.warnings?.forEach((warning) => out.warn(warning));
    verdict?.reports?.forEach(({ rule, action, field, message }) => out.report(rule, action, message, field));
    if (verdict?.replacement) out.replace(JSON.stringify(verdict.replacement));
  }),
});

/**
 * The `parent` and `crd` of a description, for a namespaced kind whose spec has this schema.
 * @param {string} apiVersion
 * @param {string} kind
 * @param {string} plural
 * @param {Json} spec
 */
export function parent(apiVersion, kind, plural, spec) {
  const [group, name] = apiVersion.split("/");
  const status = {
    type: "object",
    "x-kubernetes-preserve-unknown-fields": true,
    // With -1, tools that follow kstatus do not consider a new parent up to date before the host has seen it.
    default: { observedGeneration: -1 },
    properties: { observedGeneration: { type: "integer", format: "int64", default: -1 } },
  };
  const schema = { openAPIV3Schema: { type: "object", required: ["spec"], properties: { spec, status } } };
  const ready = { name: "Ready", type: "string", jsonPath: '.status.conditions[?(@.type=="Ready")].status' };
  const version = { name, served: true, storage: true, schema, subresources: { status: {} }, additionalPrinterColumns: [ready] };
  return { parent: { apiVersion, kind }, crd: { spec: { group, names: { kind, plural }, scope: "Namespaced", versions: [version] } } };
}

/** @param {string | undefined} text */
function parse(text) {
  return JSON.parse(text ?? "null");
}

/**
 * Adds the context to `fields`. The clock is read only on demand, since an answer that has read it is never reused.
 * @template T
 * @param {T} fields
 * @returns {Context & T}
 */
function withContext(fields) {
  return {
    ...fields,
    config: parse(host.config()),
    get now() {
      return new Date(Number(host.now()));
    },
    cluster: () => parse(host.cluster()),
    randomBytes: (length) => host.randomBytes(length),
    get: (apiVersion, kind, name, namespace) => parse(read(() => host.get({ apiVersion, kind, name, namespace }))),
    select: (apiVersion, kind, labels = "", namespace) => read(() => host.select(apiVersion, kind, namespace, labels)).map(parse),
  };
}

/**
 * Calls a function of the host that may fail.
 * @param {() => any} call
 */
function read(call) {
  try {
    return call();
  } catch (/** @type {any} */ error) {
    const failure = error?.payload;
    throw failure ? new Failure(failure.reason, failure.message, failure.retry) : error;
  }
}

/**
 * Wraps an export so that anything it throws reaches the host as a failure.
 * @param {(input: any, out: any) => unknown} call
 */
function guarded(call) {
  return (/** @type {any} */ input, /** @type {any} */ out) => {
    try {
      return call(input, out);
    } catch (/** @type {any} */ error) {
      // The bundler has renumbered the lines, so only the function's name is of use.
      const place = /^([\w$]+)[^@]*@/.exec(error?.stack ?? "");
      throw error?.payload ?? { reason: "PluginFailed", message: `${error}${place ? `, in ${place[1]}` : ""}`, retry: false };
    }
  };
}

/**
 * Throws unless the plugin has returned a finished object with some of these keys, or with none at all.
 * Anything else would read as an empty answer, which deletes every child or accepts every object.
 * @param {any} given
 * @param {string[]} keys
 */
function checkShape(given, keys) {
  const type = Object.prototype.toString.call(given).slice("[object ".length, -1);
  if (type !== "Object") {
    throw new Failure("PluginFailed", `the plugin must return a plain object, and be neither async nor a generator; it has returned: ${type}`);
  }
  const pending = Object.keys(given).find((key) => given[key] instanceof Promise);
  if (pending) throw new Failure("PluginFailed", `${pending} is a Promise, and nothing in a plugin may be async`);
  if (Object.keys(given).length > 0 && !keys.some((key) => key in given)) {
    throw new Failure("PluginFailed", `the plugin has returned ${Object.keys(given).join(", ")}, and none of ${keys.join(", ")}`);
  }
}

/**
 * Wraps the host's handle of a child. Each part is fetched only when the plugin reads it.
 * @param {any} handle
 * @returns {Observed}
 */
function observed(handle) {
  /** @type {Json} */
  let object;
  return {
    target: handle.target(),
    get object() {
      return (object ??= parse(handle.object()));
    },
    get ready() {
      return handle.ready();
    },
    get failed() {
      return handle.failed();
    },
  };
}

/**
 * Wraps the host's handle of a request. Each part is fetched only when the plugin reads it.
 * @param {any} handle
 * @returns {Request}
 */
function requested(handle) {
  /** @type {Json} The parts that have been fetched, or that the plugin has assigned. */
  const parts = {};
  /** @type {Record<string, () => unknown>} */
  const fetchers = {
    parent: () => parse(handle.parent()),
    parentWithoutStatus: () => parse(handle.parentWithoutStatus()),
    name: () => (parts.parent ?? request.parentWithoutStatus).metadata.name,
    children: () => handle.children().map(observed),
  };
  /** @type {Pick<Family, "child" | "childField"> & Endpoints} */
  const lookups = {
    httpGet: (endpoint, path) => read(() => http.get(endpoint, path)),
    ownsExternal: (endpoint, name) => handle.ownsExternal(endpoint, name),
    lastReply: (endpoint, name) => handle.lastReply(endpoint, name),
    child: (kind, name) => request.children.find(({ target }) => target.kind === kind && target.name === name),
    childField: (apiVersion, kind, name, pointer, namespace) => parse(handle.childField({ apiVersion, kind, name, namespace }, pointer)),
  };
  const request = /** @type {Request} */ (withContext(lookups));
  for (const [part, fetch] of Object.entries(fetchers)) {
    Object.defineProperty(request, part, {
      enumerable: true,
      get: () => (parts[part] ??= fetch()),
      set(value) {
        parts[part] = value;
      },
    });
  }
  return request;
}

/**
 * Sends a child, an external or a patch to `out`, and returns its handle.
 * @param {Child} child
 * @param {any} out
 */
function add({ keep, manifest, patch, external }, out) {
  if (keep) return out.keepChild(keep.target);
  if (manifest) return out.addChild(JSON.stringify(manifest));
  if (patch) return out.addPatch(patch.target, JSON.stringify(patch.fields));
  if (!external) throw new TypeError("each child must be {manifest: …}, {keep: …}, {external: …} or {patch: …}");
  const requests = [external.write, external.delete].map((it) => (it ? { headers: [], body: new Uint8Array(), ...it } : undefined));
  const handle = out.addExternal(external.endpoint, external.name, ...requests);
  const lookup = external.lookUpId;
  if (lookup) handle.lookUpId(lookup.path, lookup.items, JSON.stringify(lookup.fields), lookup.id);
  return handle;
}

/**
 * Calls `logic` with the host's request, sends its answer to `out`, and returns that answer.
 * @param {(request: Request) => Answer} logic
 * @param {any} request
 * @param {any} out
 */
function answer(logic, request, out) {
  const given = logic(requested(request));
  checkShape(given, ANSWER_KEYS);

  /** @type {Map<any, any>} */
  const handles = new Map((given.children ?? []).map((it) => [it, add(it, out)]));
  for (const [it, handle] of handles) {
    for (const option of ["recreate", "createOnly", "retain", "once", "neededByFinalize"]) {
      if (it[option]) handle[option]();
    }
    for (const order of ["after", "updateAfter"]) {
      for (const other of it[order] ?? []) handle[order](handles.get(other));
    }
    if (it.renewOn !== undefined) handle.renewOn(String(it.renewOn));
    if (it.ready !== undefined) handle.setReady(it.ready);
  }
  given.deletes?.forEach((it) => out.deleteChild(it.target));
  given.externalDeletes?.forEach((it) => out.deleteExternal(it.endpoint, it.name));
  if (given.incomplete) out.incomplete(given.incomplete);
  if (given.status) out.setStatus(JSON.stringify(given.status));
  for (const { type, met, reason, message } of given.conditions ?? []) {
    out.setCondition(type, met === undefined ? "unknown" : met ? "met" : "unmet", reason, message);
  }
  given.events?.forEach(({ warning, reason, message }) => out.emitEvent(warning ? "warning" : "normal", reason, message));
  Object.entries(given.parentLabels ?? {}).forEach(([key, value]) => out.setParentLabel(key, value));
  Object.entries(given.parentAnnotations ?? {}).forEach(([key, value]) => out.setParentAnnotation(key, value));
  if (given.deleteParent) out.deleteParent();
  if (given.requeueAfter !== undefined) out.requeueAfter(BigInt(Math.max(0, Math.round(given.requeueAfter))));
  return given;
}
