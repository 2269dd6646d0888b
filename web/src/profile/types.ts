// The report's types, as `stepsight diagnose --json` and `stepsight diff --json` give them.
import type { RuleInfo } from "../shared/rules";

export const PARTS = ["input", "host", "compile", "compute", "transfer", "collective"] as const;
export type Part = (typeof PARTS)[number];
export type Parts = Record<Part, number>;

export interface Step {
  number: number;
  start_ms: number;
  ms: number;
  parts_ms: Parts;
}

export interface Stage {
  kind: string;
  position: number;
  source: string | null;
  inputs: number[];
  wait_ms: number | null;
  busy_ms: number | null;
  elements: number | null;
  parallelism: number | null;
  buffered: number | null;
  buffer_size: number | null;
  python: boolean;
}

export interface Host {
  host: string;
  file: string;
  step_ms: number;
  percent: Parts;
  verdict: Part;
  per_step: Step[];
}

export interface Profile extends Omit<Host, "host" | "file"> {
  run: string;
  capture: string;
  steps: number;
  devices: string[];
  straggler: string | null;
  host: string | null;
  missing_hosts: number;
  bottleneck: Stage | null;
  pipeline: Stage[];
  hosts: Host[];
  /** What the whole run was like, if these steps are not typical of it. */
  contradiction: string | null;
}

export interface WholeRun {
  run: string;
  job: string;
  script: string;
  started: number;
  summary: string;
  seconds: number;
  training_s: number;
  steps: number;
  step_ms: number;
  peak_memory_bytes: number;
  straggler: string | null;
}

export interface Finding {
  rule: string;
  severity: "info" | "warning" | "error";
  evidence: string;
  advice: string;
  step_range: [number, number] | null;
  max_saving_ms: number | null;
  max_saving_s: number | null;
  source: string | null;
  run: string;
  /** Null for a finding of a whole run's own rules. */
  capture: string | null;
  job: string | null;
}

export interface ProfileRuleInfo extends RuleInfo<Part> {
  timeline: "worst-step" | "all-steps" | "all-hosts";
  warnIfSkipped: boolean;
}

export interface Summary {
  profile: Profile;
  /** The whole run that the capture is part of. The findings are then that run's. */
  run: WholeRun | null;
  findings: Finding[];
  skipped: { rule: string; reason: string }[];
  /** By id, for every rule in `findings` and `skipped`. */
  rules: Record<string, ProfileRuleInfo>;
  problems: string[];
  setting: string;
  verdict: string;
  spread: string;
  stageLabels: string[];
  unexplainedMs: number;
}

export interface Change {
  name: string;
  before_ms: number | null;
  after_ms: number | null;
  change_ms: number;
  exceeds_spread: boolean | null;
}

export interface Difference {
  /** Present if the captures belong to two whole runs. */
  runs: { before: WholeRun; after: WholeRun; phases: Change[]; lines: Change[] } | null;
  before: Profile;
  after: Profile;
  parts: Change[];
  stages: Change[];
  ops: Change[];
  problems: { message: string }[];
}
