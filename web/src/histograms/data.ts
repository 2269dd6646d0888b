import { versionOf } from "../board/logs";
import type { RunItem } from "../board/TagPage";
import { getJson, type Loaded, useLoaded } from "../shared/api";
import { counted, formatInteger } from "../shared/format";
import { rangeParam } from "../shared/url";

/** The steps that both pages show. Dragging over a distribution sets it. */
export const stepRange = rangeParam("steps");

export interface Histograms {
  steps: string[];
  wallTimes: (number | null)[];
  /** How many lie in the range; `steps` is an even sample of them. */
  total: number;
  edges: number[];
  counts: number[][];
  /** Nine for each step, from the minimum to the maximum. */
  quantiles: (number | null)[][];
  nonFinite: boolean[];
}

export function useHistograms({ run, tag }: RunItem, most: number): Loaded<Histograms> {
  const range = stepRange.value;
  return useLoaded(`${versionOf([run])}/${range}`, () =>
    getJson("_api/histograms", { run: run.name, tag, most, low: range?.[0], high: range?.[1] }),
  );
}

export function coverage({ steps, total }: Histograms): string {
  const all = counted(total, "step");
  return steps.length < total ? `${formatInteger(steps.length)} of ${all}; narrow the steps to see each` : all;
}
