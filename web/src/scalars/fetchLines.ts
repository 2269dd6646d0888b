// Fetches a chart's lines, which the server has already reduced to the chart's width.
import { fetchColumns } from "./columns";
import type { Line, LineQuery } from "./lines";

type Header = [run: string, tag: string, superseded: boolean, size: number, exact: boolean, origin: number];

export async function fetchLines(query: LineQuery): Promise<Line[]> {
  if (query.groups || query.axis === "metric") return fetchDerivedLines(query);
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

/** Combines 32-bit halves, which is many times faster than converting each BigInt. */
function stepsAsNumbers(halves: Int32Array): Float64Array {
  const steps = new Float64Array(halves.length / 2);
  for (let index = 0; index < steps.length; index++)
    steps[index] = halves[2 * index + 1] * 2 ** 32 + (halves[2 * index] >>> 0);
  return steps;
}

type DerivedHeader = [
  name: string,
  tag: string,
  size: number,
  exact: boolean,
  origin: number,
  members: number,
  doublesBack: boolean,
];
const DERIVED_COLUMNS = 9;

/** Lines that the server computes: the means of groups, and tags plotted against another metric. */
async function fetchDerivedLines(query: LineQuery): Promise<Line[]> {
  const axis = query.axis === "metric" ? "step" : query.axis;
  const { headers, take } = await fetchColumns<DerivedHeader>("_api/curves", { ...query, axis }, DERIVED_COLUMNS);
  return headers.map(([run, tag, size, exact, origin, members, doublesBack]) => {
    const { steps, doubles } = take(size);
    const [wallTimes, values, smoothed, xs, lower, upper, counts, leftOut] = doubles;
    const group = members ? { members, lower, upper, counts, leftOut } : undefined;
    return { run, tag, superseded: false, exact, origin, xs, steps, wallTimes, values, smoothed, doublesBack, group };
  });
}
