import assert from "node:assert/strict";
import { test } from "node:test";
import { formatSeconds, formatShare, formatSize, formatSpan } from "../src/run/units";

test("a run's figures read as in the terminal", () => {
  assert.deepEqual([0.224, 14.3, 119, 150, 7200, 604_800].map(formatSeconds), [
    "224 ms",
    "14.3 s",
    "119.0 s",
    "2.5 minutes",
    "2.0 hours",
    "7.0 days",
  ]);
  assert.deepEqual([0, 999, 999_600, 333_586_432, 3e15].map(formatSize), ["0 B", "999 B", "1 MB", "334 MB", "3000 TB"]);
  assert.deepEqual([formatShare(0, 0), formatShare(1, 1000), formatShare(3, 2)], ["0%", "<1%", "100%"]);
});

test("the two ends of a range never read the same", () => {
  for (const start of [0, 7.25, 59.4, 61, 3599, 3600, 86_400, 600_000]) {
    for (const length of [0.25, 1, 30, 5000]) {
      const [from, to] = formatSpan(start, start + length).split(" to ");
      assert.notEqual(from, to, `${length} s from ${start} s`);
    }
  }
});
