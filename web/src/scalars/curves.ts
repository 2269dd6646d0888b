// Lines that the server derives: the means of groups, and tags against another metric.
import { post } from "../shared/api";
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
  const buffer = await (await post("_api/curves", { ...query, axis })).arrayBuffer();
  const headerSize = new DataView(buffer).getUint32(0, true);
  const headers: Header[] = JSON.parse(new TextDecoder().decode(new Uint8Array(buffer, 8, headerSize)));
  const columnBytes = (buffer.byteLength - 8 - headerSize) / COLUMNS;
  let next = 8 + headerSize;
  return headers.map(([run, tag, size, exact, origin, members, doublesBack]) => {
    const start = next;
    next += 8 * size;
    const [, wallTimes, values, smoothed, xs, lower, upper, counts, leftOut] = Array.from(
      { length: COLUMNS },
      (_, column) => new Float64Array(buffer, start + column * columnBytes, size),
    );
    const steps = new BigInt64Array(buffer, start, size);
    const group = members ? { members, lower, upper, counts, leftOut } : undefined;
    return { run, tag, superseded: false, exact, origin, xs, steps, wallTimes, values, smoothed, doublesBack, group };
  });
}
