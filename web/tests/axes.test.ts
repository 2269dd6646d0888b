import assert from "node:assert/strict";
import { test } from "node:test";
import { measure } from "../src/scalars/extent";
import { type Line, lowerBound, nearestIndex } from "../src/scalars/lines";
import { type AxisKind, fitDomain, makeFrame } from "../src/shared/plot/axes";
import type { Range } from "../src/shared/url";

const frameOf = (kind: AxisKind, domain: Range) =>
  makeFrame({ kind, domain }, { kind: "hidden", domain: [0, 1] }, 424, 200);
const labels = (kind: AxisKind, domain: Range) =>
  frameOf(kind, domain)
    .xTicks.map(({ text }) => text)
    .join(" | ");

const LABELS: [AxisKind, Range, string][] = [
  ["linear", [0, 1], "0 | 0.2 | 0.4 | 0.6 | 0.8 | 1"],
  ["linear", [0, 5e-7], "0 | 1e-7 | 2e-7 | 3e-7 | 4e-7 | 5e-7"],
  ["integer", [0, 2], "0 | 1 | 2"],
  ["integer", [0, 2500], "0 | 500 | 1k | 1.5k | 2k | 2.5k"],
  ["integer", [1e6, 1e6 + 2], "1,000,000 | 1,000,001 | 1,000,002"],
  ["log", [1e-3, 10], "0.001 | 0.01 | 0.1 | 1 | 10"],
  ["duration", [0, 7200], "0s | 30m | 1h | 1h 30m | 2h"],
  ["duration", [0, 10 * 86400], "0s | 2d | 4d | 6d | 8d | 10d"],
];
for (const [kind, domain, wanted] of LABELS) {
  test(`the ticks of a ${kind} axis over ${domain}`, () => assert.equal(labels(kind, domain), wanted));
}

const VALUES = [
  -1.7e308,
  -1e9,
  -1,
  0,
  5e-324,
  1e-9,
  0.3,
  1,
  1 + 2e-16,
  1 + 1e-9,
  59,
  86400,
  100_000,
  1e6,
  1e6 + 1,
  2 ** 63,
  1.7e308,
];
for (const kind of ["linear", "log", "integer", "duration", "time"] as const) {
  test(`a ${kind} axis fits any values, with distinct ticks inside it`, () => {
    for (const low of VALUES.filter((value) => kind !== "log" || value > 0)) {
      for (const high of VALUES.filter((value) => value >= low)) {
        const domain = fitDomain(low, high, kind, 0.05);
        const { x, left, right, xTicks } = frameOf(kind, domain);
        const context = `${low} to ${high}: ${labels(kind, domain)}`;
        assert.ok(domain[0] < domain[1] && Number.isFinite(domain[1] - domain[0]), context);
        assert.ok(xTicks.length <= 20, context);
        // A time axis repeats the time of day on each day.
        if (kind !== "time") assert.equal(new Set(xTicks.map(({ text }) => text)).size, xTicks.length, context);
        assert.doesNotMatch(labels(kind, domain), /NaN|undefined|Invalid/);
        for (const { value } of xTicks) assert.ok(x(value) >= left - 1 && x(value) <= right + 1, context);
      }
    }
  });
}

test("an axis without points has a default domain", () => {
  assert.deepEqual(
    [fitDomain(Infinity, -Infinity, "linear"), fitDomain(Number.NaN, 1, "log")],
    [
      [0, 1],
      [1, 10],
    ],
  );
});

test("pixels and values map to each other", () => {
  const { x, y, xAt, left, right, top, bottom } = makeFrame(
    { kind: "linear", domain: [10, 20] },
    { kind: "log", domain: [1, 100] },
    500,
    232,
  );
  assert.deepEqual([x(10), x(20), xAt(x(15)), y(1), y(100)], [left, right, 15, bottom, top]);
  assert.deepEqual([Math.round(y(10)), y(0), y(-1)], [110, Number.NaN, Number.NaN]);
});

function line(values: number[]): Line {
  const [xs, ys] = [Float64Array.from(values.keys()), Float64Array.from(values)];
  const steps = BigInt64Array.from(values.keys(), BigInt);
  return {
    run: "run",
    tag: "loss",
    superseded: false,
    exact: true,
    origin: 0,
    xs,
    steps,
    wallTimes: xs,
    values: ys,
    smoothed: ys,
  };
}

test("the extent leaves out what cannot be drawn, and says so", () => {
  const { x, y, hasNonFinite, hasNonPositive } = measure([line([2, Number.NaN, -1, 8]), line([])], null, true, false);
  assert.deepEqual([x, y, hasNonFinite, hasNonPositive], [[0, 3], [2, 8], true, true]);
});

test("a line that crosses the zoomed range between two points still fits", () => {
  assert.deepEqual(measure([line([3, 7])], [0.4, 0.6], false, false).y, [3, 7]);
});

test("outliers are cut off only on request", () => {
  const lines = [line([1e6, ...Array.from({ length: 99 }, (_, index) => index % 2)])];
  assert.deepEqual(
    [false, true].map((trim) => measure(lines, null, false, trim).y),
    [
      [0, 1e6],
      [0, 1.5],
    ],
  );
});

test("searches find the first point at or after x, and the nearest", () => {
  const [xs, wanted] = [
    [0, 10, 10, 30],
    [-5, 4, 10, 21, 99],
  ];
  assert.deepEqual(
    wanted.map((x) => lowerBound(xs, x)),
    [0, 1, 1, 3, 4],
  );
  assert.deepEqual(
    wanted.map((x) => nearestIndex(xs, x)),
    [0, 0, 1, 3, 3],
  );
});
