// Computes the range of a chart's axes, and notes the points that cannot be drawn.
import type { Range } from "../shared/url";
import { type Line, lowerBound } from "./lines";

const OUTLIER_SHARE = 0.05;
const MAX_SAMPLED = 20_000;

export interface Extent {
  x: Range;
  y: Range;
  pointsInView: number;
  hasNonFinite: boolean;
  /** Whether a log scale leaves out points at or below zero. */
  hasNonPositive: boolean;
  /** Whether outliers lie beyond `y`. */
  trimmed: boolean;
}

export function measure(lines: Line[], zoom: Range | null, log: boolean, trim: boolean): Extent {
  let [left, right, low, high] = [Infinity, -Infinity, Infinity, -Infinity];
  let [pointsInView, hasNonFinite, hasNonPositive] = [0, false, false];
  const sample: number[] = [];
  // Reduced lines alternate between minima and maxima, so an odd stride samples both.
  const stride = 2 * Math.floor(lines.reduce((sum, line) => sum + line.xs.length, 0) / MAX_SAMPLED / 2) + 1;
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
      else if (log && value <= 0) hasNonPositive = true;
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
  return { x: [left, right], y, pointsInView, hasNonFinite, hasNonPositive, trimmed: y[0] > low || y[1] < high };
}

/** The range of the middle 90% of the values, widened by half its size on each side. */
function withoutOutliers(sample: number[], whole: Range, log: boolean): Range {
  const sorted = Float64Array.from(sample).sort();
  const cut = Math.floor(sorted.length * OUTLIER_SHARE);
  if (!cut) return whole;
  const [low, high] = [sorted[cut], sorted[sorted.length - 1 - cut]];
  const margin = log ? Math.sqrt(high / low) : (high - low) / 2;
  return [
    Math.max(whole[0], log ? low / margin : low - margin),
    Math.min(whole[1], log ? high * margin : high + margin),
  ];
}
