// The data of each view, as views.rs sends it.

interface Counts {
  total: number;
  ready: number;
  stalled: number;
}

/** A controller or a policy, as in `oarlock status -o json`. */
interface Entry {
  name: string;
  ready: boolean;
  stalled: boolean;
  reason?: string;
  message?: string;
  revision?: string;
  version?: string;
  delegate?: string;
  rollout?: { phase: string; candidate: string; percent: number; samples: string[] };
  parents?: Counts;
  externals?: number;
  patches?: number;
  violations?: number;
  warnings?: string[];
}

interface Overview {
  controllers: Entry[];
  policies: Entry[];
  missingHosts: string[];
  team: string | null;
}

interface Details {
  entry: Entry;
  remedy: string | null;
  approve: string | null;
  missingHosts: string[];
  history: { revision: string; version: string; outcome: string; started: string | null; requestedBy: string | null }[];
  steps?: { parents: string; state: "passed" | "underway" | "held" | "failed" | "ahead" }[];
}

interface Group {
  reason: string;
  stalled: boolean;
  count: number;
  remedy: string | null;
  parents: { namespace?: string; name: string; message: string }[];
}

/** A namespace, a name, and an index into the groups or -1. */
type ListedParent = [string, string, number];

interface ControllerDetails extends Details {
  parentKind: string | null;
  groups: Group[];
  /** Absent if the parents were not listed. */
  revisions?: { revision: string; role: string; version: string; parents: ListedParent[] }[];
}

interface Audit {
  objects: number;
  violations: number;
  warnings: number;
  failures: number;
  skipped?: number;
  rules?: { rule: string; action: string; objects: number }[];
  samples?: string[];
  message?: string;
  ended: string;
}

interface PolicyDetails extends Details {
  audit: Audit | null;
  terms: {
    mode?: string;
    appliesTo?: string[];
    exceptions?: { rules: string[]; namespaces: string[]; kinds?: string[]; names?: string[]; expires?: string; reason: string }[];
  } | null;
}

interface Phrase {
  style: string;
  words: string;
}

interface Line extends Phrase {
  indent: number;
  sign?: string;
}

interface Diff {
  entry: Entry;
  approve: string | null;
  page?: { title: string; summary: Line[]; sections: { title: string; lines: Line[] }[] };
  command?: string;
}

interface Row {
  name: string;
  state: Phrase;
  pods: Row[];
}

interface Explanation {
  parent: string;
  controller: string;
  state: Phrase;
  children: Row[];
  blockers: string[];
  remedy: string | null;
  reads: string[];
  log: string[];
  warnings: string[];
}

interface Findings {
  name: string;
  audit: Audit;
  total: number;
  results: { kind: string; namespace: string; name: string; findings: { rule: string; action: string; message: string }[] }[];
}

/** What a view is drawn from. A false or absent part is left out. */
type Content = Node | string | number | false | null | undefined | Content[];
