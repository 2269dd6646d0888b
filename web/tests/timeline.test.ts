import assert from "node:assert/strict";
import { mock, test } from "node:test";
import { alignClocks, type HostLayout, layOut, moveView, view, zoomed } from "../src/profile/timeline/model";

mock.timers.enable({ apis: ["setTimeout"] });

function host(epoch: string | null, tracks: HostLayout["tracks"] = []): HostLayout {
  return { index: 0, name: "vm", epoch, offset: 0, duration: 1000, tracks, steps: [], waiting: [], computing: [] };
}

test("hosts are aligned to the nanosecond, though their epochs are too large for a number", () => {
  const hosts = alignClocks([host("1750000000000000008"), host("1750000000000000001"), host(null)]);
  assert.deepEqual(
    hosts.map(({ offset }) => offset),
    [7, 0, 0],
  );
});

test("zooming keeps the anchor in place, and the view stays near the trace", () => {
  assert.deepEqual(zoomed([0, 100], 0.5, 0.2), [10, 60]);
  moveView([5000, 5100], [0, 1000]);
  assert.deepEqual(view.value, [1000, 1100]);
  moveView([-1e9, 1e9], [0, 1000]);
  assert.deepEqual(view.value, [-100, 1100]);
});

test("pinned tracks come first, and quiet ones start folded", () => {
  const track = (label: string, quiet: boolean) => ({
    label,
    name: label,
    group: "host" as const,
    lanes: 3,
    events: 9,
    quiet,
  });
  const hosts = [host(null, [track("idle", true), track("worker", false), track("Training loop", false)])];
  const rows = (pinned: string[], folded: string[]) =>
    layOut(hosts, new Set(pinned), new Set(folded)).rows.map((row) => `${row.label} ${row.track?.lanes ?? "-"}`);
  assert.deepEqual(rows([], []), ["Host -", "Training loop 3", "worker 3", "idle 1"]);
  assert.deepEqual(rows(["0.0"], ["0.0", "0.host"]), ["idle 3", "Host -"]);
});
