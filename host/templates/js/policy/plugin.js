// Makes every Deployment name its owner.

import { describes, judges } from "./oarlock.js";

export const metadata = describes({
  name: "@name@",
  version: "0.1.0",
  match: { rules: [{ apiGroups: ["apps"], resources: ["deployments"] }] },
});

export const policy = judges(({ object }) => {
  if (object && !object.metadata.labels?.owner) {
    return { denials: [{ field: "metadata.labels.owner", message: "name the team that owns this" }] };
  }
});
