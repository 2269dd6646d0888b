// A filter is refused with a FilterError, or becomes a test that keeps the laws of three-valued logic.
// The input's first line is the filter. A second is logged by one trial, as a hyperparameter's name and as its value.
import assert from "node:assert/strict";
import { parseFilter } from "../../web/src/compare/filter";
import type { Trial, Value } from "../../web/src/compare/table";
import { FilterError, quotedName } from "../../web/src/compare/tokens";

export const SEEDS = [
  "lr < 0.01 and val/loss < 0.3",
  "optimizer in (adam, 'adamw',) or not health == error\nadam",
  "1e-4 <= lr <= 1e-2 || best(val/accuracy) > 0.9 && max(val/loss) != nan",
  '`batch size` not in [16, 1_024] & !has(bn) | run ~ "res" \n1e-3',
  "duration ≥ 1.5h and step <> −inf and (bn === true or last(lr) = ∞)",
  "“optimizer” ≠ ‘sgd’ and min(val/loss) ≤ val/accuracy and text == 007\n007",
];
const SETTINGS: Value[] = [0.001, "1e-3", true, Number.NaN, -Infinity, "adam", 16777217, Math.fround(0.3)];
const HPARAMS = ["lr", "optimizer", "bn", "batch size", "text"];
const METRICS = ["val/loss", "val/accuracy", "lr", "loss/accuracy"];

function trial(value: Value | undefined, logged: string): Trial {
  const reading = { value: Number(value), step: "1" };
  const pairs = <T>(names: string[], one: T) => new Map(value === undefined ? [] : names.map((name) => [name, one]));
  return {
    name: `resnet${value}`,
    members: [["", "run"]],
    step: value === undefined ? null : 100,
    duration: value === undefined ? null : 5400,
    hparams: pairs([...HPARAMS, logged], value as Value),
    outcomes: pairs(METRICS, { last: reading, min: reading, max: reading }),
  };
}

export function fuzz(data: Buffer): void {
  const [source, logged = ""] = data.toString().split("\n");
  const names = { hparams: new Set([...HPARAMS, logged]), metrics: new Set(METRICS) };
  const trials = [undefined, logged, ...SETTINGS].map((value) => trial(value, logged));
  const results = (filter: string) => {
    try {
      const { test } = parseFilter(filter, names);
      return trials.map(test);
    } catch (error) {
      if (error instanceof FilterError) return error.message;
      throw error;
    }
  };
  // What the page itself writes of a name must mean that name.
  if (logged.length < 400) {
    const present = results(`has(${quotedName(logged)}) and ${quotedName(logged)} ~ ""`);
    assert.deepEqual(present, [false, ...trials.slice(1).map(() => true)]);
  }

  const plain = results(source);
  if (typeof plain === "string" || !source.trim()) return;
  const negated = results(`not (${source})`);
  if (typeof negated === "string") return assert.match(negated, /at most/);
  assert.deepEqual(
    negated,
    plain.map((result) => (result === undefined ? undefined : !result)),
  );
}
