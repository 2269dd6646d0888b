// The points of a chart, as the server reduces them.
import type { Range } from "../shared/url";
import { fetchColumns } from "./columns";
import { fetchCurves } from "./curves";
import type { XAxis } from "./view";

export interface LineQuery {
  runs: string[];
  tags: string[];
  axis: XAxis;
  columns: number;
  smoothing: number;
  zoom: Range | null;
  /** Names and their runs. Each gets a mean, beside the lines of `runs`. */
  groups?: [string, string[]][];
  spread?: "deviation" | "error" | "range";
  /** The tag on the x axis. */
  against?: string;
}

/** Points that were really written, in the order of `xs`. */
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
  /** Whether x both rose and fell during the run, so that neighbours on the axis are not to be joined. */
  doublesBack?: boolean;
  /** Makes the line a mean, named by `run`, with no steps or wall times. It leaves out non-finite values. */
  group?: { members: number; lower: Float64Array; upper: Float64Array; counts: Float64Array; leftOut: Float64Array };
}

type Header = [run: string, tag: string, superseded: boolean, size: number, exact: boolean, origin: number];

export async function fetchLines(query: LineQuery): Promise<Line[]> {
  if (query.groups || query.axis === "metric") return fetchCurves(query);
  const { headers, take } = await fetchColumns<Header>("_api/scalars", query, 4);
  return headers.map(([run, tag, superseded, size, exact, origin]) => {
    const { steps, doubles } = take(size);
    const [wallTimes, values, smoothed] = doubles;
    const xs =
      query.axis === "step"
        ? stepsAsNumbers(new Int32Array(steps.buffer, steps.byteOffset, 2 * size))
        : query.axis === "wall"
          ? wallTimes
          : wallTimes.map((time) => time - origin);
    return { run, tag, superseded, exact, origin, xs, steps, wallTimes, values, smoothed };
  });
}

/** By halves, which is many times faster than through BigInt. */
function stepsAsNumbers(halves: Int32Array): Float64Array {
  const steps = new Float64Array(halves.length / 2);
  for (let index = 0; index < steps.length; index++)
    steps[index] = halves[2 * index + 1] * 2 ** 32 + (halves[2 * index] >>> 0);
  return steps;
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
