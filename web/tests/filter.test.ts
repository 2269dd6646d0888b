import assert from "node:assert/strict";
import { test } from "node:test";
import { parseFilter } from "../src/compare/filter";
import { FilterError, quotedName, tokenize } from "../src/compare/tokens";
import { trial } from "./trials";

const TRIALS = [
  trial("a", { lr: 0.001, optimizer: "adam", bn: true, size: "7m" }, { "val/loss": [0.9, 0.1, Math.fround(0.3)] }),
  trial("b", { lr: "1e-3", optimizer: "AdamW", bn: 1, seed: 16777217 }, { "val/loss": [0.8, 0.5], acc: [0.9, 0.7] }),
  trial("c", { lr: 0.1, optimizer: "sgd", bn: false, seed: 16777216 }, { "val/loss": [0.7, Number.NaN] }),
  { ...trial("d", { lr: "auto", "batch size": 32 }), duration: 60, step: 5 },
];

function parse(source: string, trials = TRIALS) {
  return parseFilter(source, {
    hparams: new Set(trials.flatMap(({ hparams }) => [...hparams.keys()])),
    metrics: new Set(trials.flatMap(({ outcomes }) => [...outcomes.keys()])),
  });
}

const MATCHES = {
  "": "abcd",
  "lr == 0.001": "ab",
  "lr != 0.001": "cd",
  "lr = auto": "d",
  "0.01 > lr": "ab",
  "1e-4 < lr <= 1e-2": "ab",
  "lr ≥ 1E−1": "c",
  "bn == true": "ab",
  "seed == 16_777_217": "b",
  "val/loss == 0.3": "a",
  "val/loss < 0.3": "",
  "val/loss <= 0.3": "a",
  "val/loss == nan": "c",
  "val/loss < inf": "ab",
  "best(val/loss) < 0.6 and best(acc) > 0.8": "b",
  "val/loss > min(val/loss)": "a",
  "optimizer ~ ADAM": "ab",
  "optimizer in [adam, 'sgd',]": "ac",
  "optimizer not in (adam)": "bc",
  '"batch size" == 32': "d",
  "size == 7m": "a",
  "not has(optimizer)": "d",
  "run == d or run == a and lr > 1": "d",
  "(run == d or run == a) and lr < 1": "a",
  "!(run == a) && step > 50 || run == a": "abc",
  "duration > 2m": "abc",
  "duration >= .5h": "abc",
  "duration < 1_000s": "d",
  // A comparison with a missing value is unknown, and so is its negation.
  "seed > 0": "bc",
  "not seed > 0": "",
  "seed > 0 or run == a": "abc",
  "not (seed > 0 and run == b)": "acd",
};
for (const [source, wanted] of Object.entries(MATCHES)) {
  test(`the filter "${source}" matches "${wanted}"`, () => {
    const { test: matches } = parse(source);
    assert.equal(TRIALS.flatMap((one) => (matches(one) ? one.name : [])).join(""), wanted);
  });
}

const ERRORS = {
  "val_loss < 1": /Did you mean val\/loss\?/,
  "lr < 0,01": /with no comma/,
  "lr <": /the filter ends/,
  lr: /Expected one of/,
  "(lr < 1": /Expected \)/,
  "lr < 1 lr > 2": /Expected and, or/,
  "lr in ()": /Expected a value/,
  "1 < 2": /must be a name/,
  "step > 5m": /5m is not a number/,
  "best(lr) > 1": /No run has a metric called lr/,
  "alert(1)": /no function alert/,
  "__proto__ == 1": /called __proto__/,
  "optimizer == 'adam": /never closed/,
  ["not ".repeat(60)]: /nested at most/,
  ["x".repeat(2001)]: /at most 2000 characters/,
};
for (const [source, message] of Object.entries(ERRORS)) {
  test(`the filter "${source.slice(0, 30)}" is refused`, () => assert.throws(() => parse(source), message));
}

test("a filter lists the columns that it reads, so that their metrics are loaded", () => {
  const { columns } = parse("lr < 1 and best(acc) > val/loss or has(seed)");
  assert.deepEqual(
    columns.map(({ id }) => id),
    ["hparam:lr", "max:acc", "last:val/loss", "hparam:seed"],
  );
});

test("whatever has been typed so far either parses or gives a FilterError", () => {
  for (const source of Object.keys(MATCHES)) {
    for (let end = 0; end < source.length; end++) {
      for (const partial of [source.slice(0, end), source.slice(end)]) {
        try {
          TRIALS.forEach(parse(partial).test);
        } catch (error) {
          assert.ok(error instanceof FilterError, `${partial}: ${error}`);
        }
      }
    }
  }
});

test("tokens have one spelling", () => {
  const tokens = tokenize(" a/b<>“x y”&&`c``d`≤[1] ").map(({ kind, text }) => `${kind} ${text}`);
  assert.deepEqual(tokens, [
    "word a/b",
    "operator !=",
    "text x y",
    "word and",
    "name c`d",
    "operator <=",
    "operator (",
    "word 1",
    "operator )",
    "end ",
  ]);
});

test("a quoted name reads back as that column, whatever it is", () => {
  for (const name of [
    "lr",
    "a b",
    "a`b",
    "`",
    "and",
    "NOT",
    "in",
    "nan",
    "ｉｎｆ",
    "min",
    "has",
    "1e3",
    "5m",
    "é/ß",
    "a<b",
    "'",
    "",
  ]) {
    const one = trial("x", { [name]: 2 });
    for (const source of [`${quotedName(name)} == 2`, `1 <= ${quotedName(name)} <= 3`])
      assert.equal(parse(source, [one]).test(one), true, source);
  }
});
