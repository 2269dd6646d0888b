import { versionOf } from "../board/logs";
import type { RunItem } from "../board/TagPage";
import { getJson, type Loaded, useLoaded } from "../shared/api";
import { counted, formatInteger } from "../shared/format";
import { rangeParam } from "../shared/url";

/** The steps that both pages show. Dragging over a distribution sets it. */
export const stepRange = rangeParam("steps");

export interface Sampled {
  steps: string[];
  wallTimes: (number | null)[];
  /** How many steps lie in the range. `steps` is an even sample of them. */
  total: number;
  nonFinite: boolean[];
}

export interface Histograms extends Sampled {
  edges: number[];
  counts: number[][];
}

export interface Distributions extends Sampled {
  /** Nine for each step, from the minimum to the maximum. */
  quantiles: (number | null)[][];
}

export function useSampled<T extends Sampled>(path: string, { run, tag }: RunItem, most: number): Loaded<T> {
  const [low, high] = stepRange.value ?? [];
  return useLoaded(`${versionOf([run])}/${low}/${high}`, () => getJson(path, { run: run.name, tag, most, low, high }));
}

export function coverage({ steps, total }: Sampled): string {
  const all = counted(total, "step");
  return steps.length < total ? `${formatInteger(steps.length)} of ${all}; narrow the steps to see each` : all;
}
