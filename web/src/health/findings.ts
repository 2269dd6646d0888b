// What the health rules found, kept up to date as the runs grow.
import { computed, effect, signal } from "@preact/signals";
import { logs } from "../board/logs";
import { getJson } from "../shared/api";
import type { RuleInfo } from "../shared/rules";
import { textParam } from "../shared/url";

export type Severity = "info" | "warning" | "error";

export interface Finding {
  rule: string;
  severity: Severity;
  run: string;
  tag: string | null;
  step_range: [number, number] | null;
  evidence: string;
  advice: string;
}

/** One rule that lacked its data, for the same reason in each of the runs. */
export interface Skipped {
  rule: string;
  reason: string;
  runs: string[];
}

interface Health {
  findings: Finding[];
  /** Runs that have gone silent. Most have simply finished, so they count as no findings. */
  silent: Finding[];
  skipped: Skipped[];
  /** Runs in which no rule found anything to judge. */
  unjudged: string[];
  problems: string[];
  /** By id, for every rule in `findings` and `silent`. */
  rules: Record<string, RuleInfo>;
}

const RANK = { info: 0, warning: 1, error: 2 };
const SHORTEST_PAUSE_MS = 1000;
// A run that goes quiet sends no news.
const LONGEST_PAUSE_MS = 20_000;
const HEAD_START_MS = 400;

/** Null until the first answer. */
export const health = signal<Health | null>(null);
export const healthFailure = signal<string | null>(null);

/** What tags hold whose names do not tell, as in `loss=objective, ignore=aux/*`. */
export const tagRoles = textParam("roles");

export const gravestFirst = (a: Finding, b: Finding) => RANK[b.severity] - RANK[a.severity];

/** The gravest first. Runs without findings are absent. */
export const findingsByRun = computed(() => {
  const byRun = new Map<string, Finding[]>();
  for (const finding of [...(health.value?.findings ?? [])].sort(gravestFirst))
    byRun.set(finding.run, [...(byRun.get(finding.run) ?? []), finding]);
  return byRun;
});

const pause = (ms: number) => new Promise((resolve) => setTimeout(resolve, ms));

/** Asks only once the folder has loaded and the first charts have had their turn. */
export async function followHealth(): Promise<never> {
  let [changed, wake] = [false, () => {}];
  let roles = "";
  effect(() => {
    roles = tagRoles.value;
    changed = !logs.value.loading;
    if (changed) wake();
  });
  let known = "";
  for (;;) {
    if (!changed) await Promise.race([new Promise<void>((resolve) => (wake = resolve)), pause(LONGEST_PAUSE_MS)]);
    changed = false;
    if (logs.peek().loading || document.hidden) continue;
    await pause(HEAD_START_MS);
    const began = performance.now();
    try {
      const answer = await getJson<Health>("_api/health", { roles });
      const text = JSON.stringify(answer);
      if (text !== known) health.value = answer;
      known = text;
      healthFailure.value = null;
    } catch (error) {
      healthFailure.value = (error as Error).message;
    }
    // However large the folder, the server spends at most a fifth of its time on health.
    await pause(Math.max(SHORTEST_PAUSE_MS, 4 * (performance.now() - began)));
  }
}
