// The report's types, as `stepsight diagnose --json` and `stepsight diff --json` give them.
import type { RuleInfo } from "../shared/rules";

export const PARTS = ["input", "host", "compile", "compute", "transfer", "collective", "stall"] as const;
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
  verdict: Part | "unknown";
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
  unrecorded_device: string | null;
  profiler_messages: string[];
}

export interface Operator {
  name: string;
  shapes: unknown[] | null;
  dtype: string | null;
  calls: number;
  device_ms: number;
  tflops: number | null;
  gbps: number | null;
  source: string | null;
  kernel_class: string;
  peak_percent: number | null;
  bandwidth_percent: number | null;
  module: string | null;
  backward_of: string | null;
  kernels: { name: string; calls: number; self_ms: number }[];
}

export interface Module {
  path: string[];
  device_ms: number;
  forward_ms: number;
  backward_ms: number;
}

/** TFLOP/s by precision, and GB/s. */
export type Peaks = Record<"float32" | "tf32" | "half" | "float8" | "gbps", number | null>;

export interface MemoryUse {
  reserved_bytes: number | null;
  capacity_bytes: number | null;
  earlier_bytes: number;
  alive: { operator: string | null; source: string | null; bytes: number; count: number }[];
}

export interface WholeRun {
  exception: string | null;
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
  /** Titles and sentences about the device's work. */
  facts: [string, string][];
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
  classes: Change[];
  operators: Change[];
  problems: { message: string }[];
}
