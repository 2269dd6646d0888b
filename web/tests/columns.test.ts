import assert from "node:assert/strict";
import { test } from "node:test";
import { bestOf, columnById, differs, hparamColumn } from "../src/compare/columns";
import { makeScale } from "../src/compare/scales";
import { classifyHparams, isSeed } from "../src/compare/seeds";
import type { Value } from "../src/compare/table";
import { identity, order, settingText } from "../src/compare/values";
import { trial } from "./trials";

const trialsWith = (values: Value[]) => values.map((value, index) => trial(`run${index}`, { x: value }));

test("a setting is the same whichever writer logged it", () => {
  for (const same of [
    [0.001, "1e-3", Math.fround(0.001)],
    [true, 1, "True"],
  ])
    assert.equal(new Set(same.map(identity)).size, 1, String(same));
  for (const different of [
    ["007", 7],
    [16777216, 16777217],
    [0.1, 0.1000001],
  ])
    assert.ok(differs(hparamColumn("x"), trialsWith(different)), String(different));
  assert.ok(differs(hparamColumn("x"), [trial("a", { x: 1 }), trial("b", {})]));
  assert.deepEqual([Math.fround(0.1), 3e-5, 0.1 + 0.2].map(settingText), ["0.1", "3e-5", "0.30000000000000004"]);
});

test("NaN and missing values sort last in both directions", () => {
  const values = [undefined, "b10", Number.NaN, 10, "b9", "2"].map((value) => ({ value }));
  const sorted = (direction: number) =>
    values.toSorted((a, b) => order(a.value, b.value, direction)).map(({ value }) => value);
  assert.deepEqual(sorted(1), ["2", 10, "b9", "b10", Number.NaN, undefined]);
  assert.deepEqual(sorted(-1), [10, "2", "b10", "b9", Number.NaN, undefined]);
});

test("a metric has a best direction only where its name leaves no doubt", () => {
  for (const name of ["val/loss", "dice_loss", "valLoss", "RMSE"]) assert.equal(bestOf(name), "min", name);
  for (const name of ["top1_acc", "val/f1", "mAP", "episode_reward"]) assert.equal(bestOf(name), "max", name);
  for (const name of ["loss_scale", "reward_std", "neg_loss", "loss/accuracy", "f", "epoch"])
    assert.equal(bestOf(name), undefined, name);
});

test("a column is found again by its id", () => {
  for (const id of ["run", "hparam:a:b", "min:val/loss"]) assert.equal(columnById(id)?.id, id);
  assert.equal(columnById("mean:loss"), undefined);
});

test("a scale is linear, logarithmic or categorical, by its values", () => {
  const positions = (values: Value[]) => {
    const scale = makeScale(hparamColumn("x"), trialsWith(values));
    return [scale.log, ...trialsWith(values).map((one) => scale.position(one)?.toFixed(2))].join(" ");
  };
  assert.equal(positions([1, 2, 5]), "false 0.00 0.25 1.00");
  assert.equal(positions([0.001, "1e-2", 0.1]), "true 0.00 0.50 1.00");
  assert.equal(positions(["auto", 1]), "false 0.75 0.25");
  assert.equal(positions([3, Number.NaN]), "false 0.50 ");
});

test("labels of single runs are told from settings", () => {
  assert.deepEqual(["seed", "data.seed", "dataSeed", "random_state", "seeds", "linseed"].filter(isSeed), [
    "seed",
    "data.seed",
    "dataSeed",
    "random_state",
  ]);
  const trials = [0, 1, 2, 3].map((n) =>
    trial(`run${n}`, { seed: n % 2, lr: n < 2 ? 0.1 : 0.2, output_dir: `out/${n}`, model_name: `net${n}`, epochs: 5 }),
  );
  assert.deepEqual(classifyHparams(trials, [...trials[0].hparams.keys()]), {
    settings: ["lr", "model_name"],
    labels: ["output_dir"],
  });
});
