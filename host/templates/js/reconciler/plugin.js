// Gives each @kind@ a ConfigMap.

import { describes, parent, reconciles } from "./oarlock.js";

const spec = { type: "object", required: ["to"], properties: { to: { type: "string" } } };

export const metadata = describes({
  name: "@name@",
  version: "0.1.0",
  ...parent("example.com/v1", "@kind@", "@plural@", spec),
  children: [{ apiVersion: "v1", kind: "ConfigMap" }],
});

export const reconciler = reconciles((request) => {
  const data = { greeting: `Hello, ${request.parent.spec.to}!` };
  return {
    children: [{ manifest: { apiVersion: "v1", kind: "ConfigMap", metadata: { name: request.name }, data } }],
    status: { greeted: request.child("ConfigMap", request.name) !== undefined },
  };
});
