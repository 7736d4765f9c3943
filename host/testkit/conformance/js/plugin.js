// The conformance plugin in JavaScript. ../README.md says what each step does.

/* global TextDecoder */

import { Failure, converts, describes, filePaths, finalizes, judges, log, parent, readFile, reconciles } from "./oarlock.js";
import { jsonExternal, jsonRequest } from "./oarlock-http.js";

/** @import { Answer, Child, Context, HttpReply, Json, Request, Review, Verdict } from "./oarlock.js" */

export const metadata = describes(() => {
  const kind = parent("conformance.test/v1", "Script", "scripts", { type: "object", "x-kubernetes-preserve-unknown-fields": true });
  const { versions } = kind.crd.spec;
  versions.push({ ...versions[0], name: "v0", storage: false });
  const configMaps = { apiVersion: "v1", kind: "ConfigMap", namespaces: [".", "other"] };
  return {
    name: textOf("name"),
    crd: kind.crd,
    parent: { ...kind.parent, allowLabels: ["example.com/*"], allowAnnotations: ["example.com/*"], allowDelete: true },
    children: [configMaps, { apiVersion: "batch/v1", kind: "Job" }],
    reads: [configMaps],
    patches: [{ ...configMaps, fields: ["/data"] }],
    endpoints: [{ name: "api", paths: ["/**?page=*"], methods: ["GET", "PUT", "POST", "PATCH", "DELETE"], loginCheck: "/whoami" }],
    match: { rules: [{ apiGroups: ["conformance.test"], resources: ["scripts"], operations: ["*"] }] },
    mutating: true,
    rules: ["first", "second"],
  };
});

export const reconciler = reconciles(play);

export const finalizer = finalizes((request) => ({ ...play(request), done: request.parentWithoutStatus.spec.done }));

export const converter = converts((script, apiVersion, config) => {
  const spec = script.spec ?? {};
  if ("unconvertible" in spec) throw new Failure("Unconvertible", spec.unconvertible);
  const names = [config.field ?? "before", textOf("field")];
  const [from, to] = apiVersion === "conformance.test/v1" ? names : names.reverse();
  if (from in spec) {
    spec[to] = spec[from];
    delete spec[from];
  }
  return script;
});

export const policy = judges((review) => {
  const script = review.object ?? review.oldObject ?? {};
  /** @type {Verdict & Required<Pick<Verdict, "denials" | "warnings" | "reports">>} */
  const verdict = { denials: [], warnings: [], reports: [] };
  for (const step of script.spec.steps) {
    switch (step.call) {
      case "verdict.deny":
        verdict.denials.push({ field: step.field, message: step.message });
        break;
      case "verdict.warn":
        verdict.warnings.push(step.message);
        break;
      case "verdict.report":
        verdict.reports.push({ rule: step.name, action: step.value, field: step.field, message: step.message });
        break;
      case "verdict.replace":
        verdict.replacement = { ...script, spec: { note: step.value } };
        break;
      default:
        verdict.warnings.push(`${step.call}: ${JSON.stringify(askReview(review, step) ?? null)}`);
    }
  }
  return verdict;
});

/** @param {Json | undefined} given */
function requestOf(given) {
  return given && (given.json ? jsonRequest(given.method, given.path, given.json) : { method: given.method, path: given.path });
}

/** @param {HttpReply | undefined} reply */
function summaryOf(reply) {
  return reply && [reply.status, reply.headers, new TextDecoder().decode(reply.body)];
}

/** @param {string} path */
function textOf(path) {
  const content = readFile(path);
  return content && new TextDecoder().decode(content);
}

/**
 * Takes a step that a reconciler and a policy share.
 * @param {Context} context
 * @param {Json} step
 */
function askContext(context, step) {
  try {
    switch (step.call) {
      case "context.config":
        return context.config;
      case "context.get":
        return context.get("v1", "ConfigMap", step.name, step.namespace)?.data.key;
      case "context.select":
        return context.select("v1", "ConfigMap", step.selector, step.namespace).map((it) => it.data.key);
      case "context.now":
        return context.now.getTime();
      case "context.random-bytes": {
        const [first, second] = [context.randomBytes(step.length), context.randomBytes(step.length)];
        return { length: first.length, differs: first.join() !== second.join() };
      }
      case "context.log":
        return log(step.level, step.message);
      case "context.cluster": {
        const cluster = context.cluster();
        return cluster && [cluster.version.slice(0, 3), cluster.apiVersions.includes(step.name)];
      }
      case "files.paths":
        return filePaths();
      case "files.read":
        return textOf(step.name);
      case "fail":
        throw new Failure(step.reason, step.message, step.retry);
    }
  } catch (error) {
    if (step.catch && error instanceof Failure) return error.reason;
    throw error;
  }
  throw new Failure("UnknownStep", step.call);
}

/**
 * @param {string} name
 * @param {Json} script
 */
function summary(name, script) {
  return [name, script.metadata.resourceVersion, script.status?.note];
}

/**
 * @param {Request} request
 * @param {Json} step
 */
function findChild(request, step) {
  return request.child("ConfigMap", step.name) ?? request.child("Job", step.name);
}

/**
 * @param {Request} request
 * @param {Json} step
 */
function askRequest(request, step) {
  switch (step.call) {
    case "request.parent":
      return summary(request.name, request.parent);
    case "request.parent-without-status":
      return summary(request.name, request.parentWithoutStatus);
    case "request.children":
      return request.children.map(({ target }) => target.name);
    case "request.child-field":
      return request.childField("v1", "ConfigMap", step.name, step.pointer, step.namespace);
    case "http.get":
      return summaryOf(request.httpGet("api", step.path));
    case "request.owns-external":
      return request.ownsExternal("api", step.name);
    case "request.last-reply":
      return summaryOf(request.lastReply("api", step.name));
    case "observed-child.target": {
      const target = findChild(request, step)?.target;
      return target && [target.apiVersion, target.kind, target.namespace, target.name];
    }
    case "observed-child.object":
      return findChild(request, step)?.object.data;
    case "observed-child.ready":
      return findChild(request, step)?.ready;
    case "observed-child.failed":
      return findChild(request, step)?.failed;
    default:
      return askContext(request, step);
  }
}

/**
 * @param {Review} review
 * @param {Json} step
 */
function askReview(review, step) {
  switch (step.call) {
    case "review.object":
      return review.object?.spec.note;
    case "review.old-object":
      return review.oldObject?.spec.note;
    case "review.attributes":
      return `${review.attributes.operation} by ${review.attributes.userInfo.username}`;
    default:
      return askContext(review, step);
  }
}

/**
 * Returns the option that a step gives to `child`.
 * @param {Child} child
 * @param {Child[]} children
 * @param {Json} step
 * @returns {Child}
 */
function option(child, children, step) {
  switch (step.call) {
    case "child.recreate":
      return { recreate: true };
    case "child.create-only":
      return { createOnly: true };
    case "child.renew-on":
      return { renewOn: step.value };
    case "child.after":
      return { after: [...(child.after ?? []), children[step.index]] };
    case "child.update-after":
      return { updateAfter: [...(child.updateAfter ?? []), children[step.index]] };
    case "child.retain":
      return { retain: true };
    case "child.needed-by-finalize":
      return { neededByFinalize: true };
    case "child.look-up-id":
      return { external: child.external && { ...child.external, lookUpId: { path: step.path, items: step.pointer, fields: step.manifest, id: step.field } } };
    case "child.once":
      return { once: true };
    case "child.set-ready":
      return { ready: step.met };
    default:
      throw new Failure("UnknownStep", step.call);
  }
}

/** @param {Request} request */
function play(request) {
  /** @type {Answer & Required<Pick<Answer, "children" | "deletes" | "conditions" | "events">>} */
  const answer = { children: [], deletes: [], conditions: [], events: [] };
  const results = [];
  for (const step of request.parentWithoutStatus.spec.steps) {
    switch (step.call) {
      case "response.add-child":
        answer.children.push({ manifest: step.manifest });
        break;
      case "response.keep-child": {
        const child = findChild(request, step);
        if (child) answer.children.push({ keep: child });
        break;
      }
      case "response.delete-child": {
        const child = findChild(request, step);
        if (child) answer.deletes.push(child);
        break;
      }
      case "response.add-external":
        answer.children.push({ external: { endpoint: "api", name: step.name, write: requestOf(step.write), delete: requestOf(step.delete) } });
        break;
      case "json-external":
        answer.children.push(jsonExternal(request, { endpoint: "api", ...step.manifest }));
        break;
      case "response.delete-external":
        answer.externalDeletes = [...(answer.externalDeletes ?? []), { endpoint: "api", name: step.name }];
        break;
      case "response.add-patch":
        answer.children.push({ patch: { target: { apiVersion: "v1", kind: "ConfigMap", name: step.name, namespace: step.namespace }, fields: step.manifest } });
        break;
      case "response.set-status":
        answer.status = { results: [...results] };
        break;
      case "response.set-condition":
        answer.conditions.push({ type: step.name, met: step.met, reason: step.reason, message: step.message });
        break;
      case "response.emit-event":
        answer.events.push({ warning: step.warning, reason: step.reason, message: step.message });
        break;
      case "response.set-parent-label":
        answer.parentLabels = { ...answer.parentLabels, [step.name]: step.value };
        break;
      case "response.set-parent-annotation":
        answer.parentAnnotations = { ...answer.parentAnnotations, [step.name]: step.value };
        break;
      case "response.incomplete":
        answer.incomplete = step.message;
        break;
      case "response.delete-parent":
        answer.deleteParent = true;
        break;
      case "response.requeue-after":
        answer.requeueAfter = step.milliseconds;
        break;
      default:
        if (step.call.startsWith("child.")) {
          const child = answer.children[answer.children.length - 1];
          Object.assign(child, option(child, answer.children, step));
        } else {
          results.push([step.call, askRequest(request, step)]);
        }
    }
  }
  return answer;
}
