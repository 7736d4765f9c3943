// A PublicRoute gives a Service an Ingress, and shows its URL.

import { Failure, describes, parent, reconciles } from "./oarlock.js";

const port = { type: "integer", default: 80 };
const spec = { type: "object", required: ["service"], properties: { service: { type: "string" }, port } };

export const metadata = describes({
  name: "public-route",
  version: "0.1.0",
  description: "Gives a Service an Ingress under the platform's domain",
  ...parent("examples.oarlock.dev/v1", "PublicRoute", "publicroutes", spec),
  children: [{ apiVersion: "networking.k8s.io/v1", kind: "Ingress" }],
  reads: [{ apiVersion: "v1", kind: "Service" }],
  configSchema: { type: "object", properties: { domain: { type: "string" } }, additionalProperties: false },
});

export const reconciler = reconciles((request) => {
  const { service, port } = request.parent.spec;
  if (!request.get("v1", "Service", service)) {
    throw new Failure("NoService", `there is no Service ${service} in this namespace`);
  }
  const host = `${request.name}.${request.parent.metadata.namespace}.${request.config.domain ?? "apps.example"}`;
  const path = { path: "/", pathType: "Prefix", backend: { service: { name: service, port: { number: port } } } };
  const ingress = { rules: [{ host, http: { paths: [path] } }] };
  return {
    children: [{ manifest: { apiVersion: "networking.k8s.io/v1", kind: "Ingress", metadata: { name: request.name }, spec: ingress } }],
    status: { url: `http://${host}/` },
  };
});
