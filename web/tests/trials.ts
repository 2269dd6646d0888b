import type { Trial, Value } from "../src/compare/table";

/** `metrics` gives each metric's values, in step order. */
export function trial(name: string, hparams: Record<string, Value>, metrics: Record<string, number[]> = {}): Trial {
  const outcome = (values: number[]) => {
    const finite = values.filter(Number.isFinite);
    const reading = (value: number) => ({ value, step: String(values.indexOf(value)) });
    return {
      last: reading(values[values.length - 1]),
      min: reading(Math.min(...finite)),
      max: reading(Math.max(...finite)),
    };
  };
  return {
    name,
    members: [["", name]],
    step: 100,
    duration: 1800,
    hparams: new Map(Object.entries(hparams)),
    outcomes: new Map(Object.entries(metrics).map(([metric, values]) => [metric, outcome(values)])),
  };
}
