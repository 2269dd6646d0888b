// Lines that the server derives: the means of groups, and tags against another metric.
import { fetchColumns } from "./columns";
import type { Line, LineQuery } from "./lines";

type Header = [
  name: string,
  tag: string,
  size: number,
  exact: boolean,
  origin: number,
  members: number,
  doublesBack: boolean,
];
const COLUMNS = 9;

export async function fetchCurves(query: LineQuery): Promise<Line[]> {
  const axis = query.axis === "metric" ? "step" : query.axis;
  const { headers, take } = await fetchColumns<Header>("_api/curves", { ...query, axis }, COLUMNS);
  return headers.map(([run, tag, size, exact, origin, members, doublesBack]) => {
    const { steps, doubles } = take(size);
    const [wallTimes, values, smoothed, xs, lower, upper, counts, leftOut] = doubles;
    const group = members ? { members, lower, upper, counts, leftOut } : undefined;
    return { run, tag, superseded: false, exact, origin, xs, steps, wallTimes, values, smoothed, doublesBack, group };
  });
}
