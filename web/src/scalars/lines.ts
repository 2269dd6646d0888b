// The types of a chart's lines, and binary searches over their points.
import type { Range } from "../shared/url";
import type { XAxis } from "./view";

export interface LineQuery {
  runs: string[];
  tags: string[];
  axis: XAxis;
  columns: number;
  smoothing: number;
  zoom: Range | null;
  /** Each group's name and runs. A group is drawn as a mean, in addition to the lines of `runs`. */
  groups?: [string, string[]][];
  spread?: "deviation" | "error" | "range";
  /** The tag on the x axis. */
  against?: string;
}

/** Logged points, sorted by `xs`. */
export interface Line {
  run: string;
  tag: string;
  /** Whether a restart replaced these points. */
  superseded: boolean;
  /** Whether these are all the points in view, and not only each column's extremes. */
  exact: boolean;
  /** The wall time of the tag's first point in this run. */
  origin: number;
  xs: Float64Array;
  steps: BigInt64Array;
  wallTimes: Float64Array;
  values: Float64Array;
  smoothed: Float64Array;
  /** Whether x both rose and fell during the run. If so, the points are drawn as dots and not joined. */
  doublesBack?: boolean;
  /** Set for a group's mean. `run` is then the group's name, and `steps` and `wallTimes` are unused. */
  group?: { members: number; lower: Float64Array; upper: Float64Array; counts: Float64Array; leftOut: Float64Array };
}

/** The first index at which `xs` is at least `x`. */
export function lowerBound(xs: ArrayLike<number>, x: number): number {
  let [low, high] = [0, xs.length];
  while (low < high) {
    const middle = (low + high) >>> 1;
    if (xs[middle] < x) low = middle + 1;
    else high = middle;
  }
  return low;
}

/** `xs` must not be empty. */
export function nearestIndex(xs: ArrayLike<number>, x: number): number {
  const after = lowerBound(xs, x);
  return after === xs.length || (after > 0 && x - xs[after - 1] < xs[after] - x) ? after - 1 : after;
}
