// What a chart's axes must span, and what it has to say about points that it cannot place.
import type { Range } from "../shared/url";
import { type Line, lowerBound } from "./lines";

const OUTLIER_SHARE = 0.05;
const MOST_SAMPLED = 20_000;

export interface Extent {
  x: Range;
  y: Range;
  pointsInView: number;
  hasNonFinite: boolean;
  /** Whether a log scale leaves out points at or below zero. */
  hasUnplaced: boolean;
  /** Whether outliers lie beyond `y`. */
  trimmed: boolean;
}

export function measure(lines: Line[], zoom: Range | null, log: boolean, trim: boolean): Extent {
  let [left, right, low, high] = [Infinity, -Infinity, Infinity, -Infinity];
  let [pointsInView, hasNonFinite, hasUnplaced] = [0, false, false];
  const sample: number[] = [];
  // Odd, so that it falls on minima and maxima in turn.
  const stride = 2 * Math.floor(lines.reduce((sum, line) => sum + line.xs.length, 0) / MOST_SAMPLED / 2) + 1;
  for (const { xs, values, smoothed, group } of lines) {
    if (!xs.length) continue;
    left = Math.min(left, xs[0]);
    right = Math.max(right, xs[xs.length - 1]);
    let [start, stop] = zoom
      ? [lowerBound(xs, zoom[0]), xs.length - Number(xs[xs.length - 1] > zoom[1])]
      : [0, xs.length];
    // A line that crosses the view between two of its points still has to fit.
    if (start >= stop && start > 0 && start < xs.length) [start, stop] = [start - 1, start + 1];
    for (let index = start; index < stop; index++) {
      const value = values[index];
      pointsInView++;
      if (!Number.isFinite(value)) hasNonFinite = true;
      else if (log && value <= 0) hasUnplaced = true;
      else {
        const average = log && smoothed[index] <= 0 ? value : smoothed[index];
        low = Math.min(low, value, average);
        high = Math.max(high, value, average);
        for (const edge of group ? [group.lower[index], group.upper[index]] : []) {
          if (Number.isFinite(edge) && !(log && edge <= 0)) [low, high] = [Math.min(low, edge), Math.max(high, edge)];
        }
        if (trim && pointsInView % stride === 0) sample.push(value);
      }
    }
  }
  const y: Range = trim ? withoutOutliers(sample, [low, high], log) : [low, high];
  return { x: [left, right], y, pointsInView, hasNonFinite, hasUnplaced, trimmed: y[0] > low || y[1] < high };
}

/** The middle nine tenths of the values, and as much of the rest as lies near them. */
function withoutOutliers(sample: number[], whole: Range, log: boolean): Range {
  const sorted = Float64Array.from(sample).sort();
  const cut = Math.floor(sorted.length * OUTLIER_SHARE);
  if (!cut) return whole;
  const [low, high] = [sorted[cut], sorted[sorted.length - 1 - cut]];
  const reach = log ? Math.sqrt(high / low) : (high - low) / 2;
  return [Math.max(whole[0], log ? low / reach : low - reach), Math.min(whole[1], log ? high * reach : high + reach)];
}
