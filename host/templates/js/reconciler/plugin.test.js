// Calls the plugin with no Wasm and no cluster: node --test

import assert from "node:assert";
import test from "node:test";

import { call } from "./oarlock-testing.js";

const { reconciler } = await import("./plugin.js");

test("the greeting names whom it is for", () => {
  const answer = call(reconciler, { parent: { metadata: { name: "sample" }, spec: { to: "world" } } });
  assert.match(answer.children[0].manifest.data.greeting, /world/);
});
