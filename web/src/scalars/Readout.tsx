// A chart's overlay: the cursor that all charts share, the highlighted line, and the tooltip that ranks the runs.
import { useEffect, useMemo } from "preact/hooks";
import { RunName } from "../board/RunName";
import { hoveredRun, ownerOf } from "../board/selection";
import { useLoaded } from "../shared/api";
import { Swatch } from "../shared/controls";
import { formatDuration, formatInteger, formatNumber, formatSigned, formatTime } from "../shared/format";
import type { Frame } from "../shared/plot/axes";
import { Marks, type Pointer } from "../shared/plot/Plot";
import { Tooltip } from "../shared/plot/Tooltip";
import { isBaseline, runOrGroup } from "./comparing";
import { clampPosition, type Style, svgPath } from "./drawing";
import { fetchLines } from "./fetchLines";
import { type Line, type LineQuery, lowerBound, nearestIndex } from "./lines";
import { cursor, type XAxis } from "./view";

const MAX_ROWS = 10;
const SNAP_PIXELS = 4;

interface Point {
  line: Line;
  index: number;
}

interface Chart {
  query: LineQuery;
  lines: Line[];
  styleOf: (line: Line) => Style;
  frame: Frame;
}

export function Readout({ pointer, ...chart }: Chart & { pointer: Pointer | null }) {
  const { lines, frame, styleOf } = chart;
  const focus = pointer && nearestPoint(lines, frame, pointer);
  const x = focus ? focus.line.xs[focus.index] : null;
  useEffect(() => {
    if (x === null) return;
    cursor.value = x;
    return () => {
      cursor.value = null;
    };
  }, [x]);
  const highlighted = focus
    ? [focus.line]
    : lines.filter((line) => ownerOf(line.run) === hoveredRun.value && !line.superseded);
  return (
    <>
      <Marks>
        {lines.length > 1 && highlighted.length > 0 && (
          <svg x={frame.left} width={frame.right - frame.left} height={frame.bottom} aria-hidden="true">
            <g transform={`translate(${-frame.left})`}>
              {!focus && <rect class="veil" width={frame.right} height={frame.bottom} />}
              {highlighted.map((line) => (
                <Highlight key={line.tag} line={line} frame={frame} style={styleOf(line)} />
              ))}
            </g>
          </svg>
        )}
        <Cursor frame={frame} />
      </Marks>
      {focus && <Ranking {...chart} focus={focus} />}
    </>
  );
}

function Highlight({ line, frame, style }: { line: Line; frame: Frame; style: Style }) {
  const path = useMemo(() => svgPath(frame, line), [frame, line]);
  return (
    <path
      d={path}
      stroke={style.colour}
      stroke-width={2.4}
      stroke-dasharray={style.dash.join(" ")}
      opacity={line.superseded ? 0.4 : 1}
    />
  );
}

function Cursor({ frame }: { frame: Frame }) {
  const x = frame.x(cursor.value ?? Number.NaN);
  return x >= frame.left - 1 && x <= frame.right + 1 ? (
    <line class="cursor" x1={x} x2={x} y1={frame.top} y2={frame.bottom} />
  ) : null;
}

/** Looking a few pixels to each side makes a one-step spike easy to hit. */
function nearestPoint(lines: Line[], frame: Frame, pointer: Pointer): Point | null {
  let [best, least]: [Point | null, number] = [null, Infinity];
  for (const line of lines) {
    const { xs, values, smoothed } = line;
    const last = Math.min(lowerBound(xs, frame.xAt(pointer.x + SNAP_PIXELS)), xs.length - 1);
    for (let index = Math.max(lowerBound(xs, frame.xAt(pointer.x - SNAP_PIXELS)) - 1, 0); index <= last; index++) {
      const x = frame.x(xs[index]);
      if (x < frame.left - 1 || x > frame.right + 1) continue;
      const rise = Math.min(
        ...[values[index], smoothed[index]].map((value) => Math.abs(heightOf(value, frame) - pointer.y)),
      );
      const distance = pointer.atEnd ? 1e12 * Math.abs(x - pointer.x) + rise : Math.hypot(3 * (x - pointer.x), rise);
      if (distance < least) [best, least] = [{ line, index }, distance];
    }
  }
  return best;
}

const bandText = (lower: number, upper: number) =>
  Number.isNaN(lower) ? "" : `${formatNumber(lower, 4)} to ${formatNumber(upper, 4)}`;

function heightOf(value: number, frame: Frame): number {
  const y = clampPosition(frame.y(value));
  return Number.isNaN(y) ? (value <= 0 ? frame.bottom : frame.top) : Math.max(frame.top, Math.min(y, frame.bottom));
}

function Ranking({ query, lines, frame, styleOf, focus }: Chart & { focus: Point }) {
  const x = focus.line.xs[focus.index];
  // A reduced line has only the extremes near this step, which would rank wrongly. So fetch the exact step.
  const isReduced = lines.some((line) => !line.exact);
  const exact = useLoaded(isReduced ? JSON.stringify([x, query]) : null, async () => ({
    x,
    lines: await fetchLines({ ...query, zoom: [x, x], columns: 8 }),
  }));
  const settled = !isReduced || exact.data?.x === x;
  const isFocus = ({ run, tag, superseded, group }: Line) =>
    !group === !focus.line.group &&
    run === focus.line.run &&
    tag === focus.line.tag &&
    superseded === focus.line.superseded;
  const others = (isReduced && exact.data ? exact.data.lines : lines).filter(
    (line) => line.xs.length && !line.superseded && !isFocus(line),
  );
  const points = [focus, ...others.map((line) => ({ line, index: nearestIndex(line.xs, x) }))];
  const at = isReduced && exact.data ? exact.data.x : x;
  // A run is not ranked before its first point or after its last.
  const isRanked = ({ line }: Point) =>
    !line.superseded &&
    (line === focus.line || (!line.doublesBack && line.xs[0] <= at && at <= line.xs[line.xs.length - 1]));
  const size = ({ line, index }: Point) => (Number.isNaN(line.smoothed[index]) ? Infinity : line.smoothed[index]);
  points.sort((a, b) => Number(isRanked(b)) - Number(isRanked(a)) || size(b) - size(a) || 0);
  const first = Math.max(0, Math.min(points.indexOf(focus) - MAX_ROWS / 2, points.length - MAX_ROWS));
  const rows = points.slice(first, first + MAX_ROWS);
  const isGrouped = lines.some((line) => line.group);
  const baselines = points.filter(({ line }) => isBaseline(line) && !line.superseded);
  // The difference is shown only if the tag has exactly one baseline line, and both lines have a point here.
  const change = ({ line, index }: Point) => {
    const [base, another] = baselines.filter((other) => other.line.tag === line.tag);
    if (!base || another || base.line === line || base.line.xs[base.index] !== line.xs[index]) return "";
    const difference = line.smoothed[index] - base.line.smoothed[base.index];
    return Number.isFinite(difference) ? formatSigned(difference) : "";
  };
  return (
    <>
      <Marks>
        {rows
          .filter((point) => point === focus || (settled && isRanked(point)))
          .map(({ line, index }, row) => (
            <circle
              key={row}
              cx={clampPosition(frame.x(line.xs[index]))}
              cy={heightOf(line.smoothed[index], frame)}
              r={line === focus.line ? 4.5 : 3.5}
              fill={styleOf(line).colour}
            />
          ))}
      </Marks>
      <Tooltip>
        <table aria-busy={!settled}>
          <thead>
            <tr>
              <th class="number">#</th>
              <th>Run</th>
              {query.tags.length > 1 && <th>Tag</th>}
              {query.smoothing > 0 && <th class="number">Smoothed</th>}
              <th class="number">Value</th>
              {isGrouped && <th class="number">Band</th>}
              {isGrouped && <th class="number">Runs</th>}
              {baselines.length > 0 && <th class="number">To baseline</th>}
              {query.axis === "metric" && <th class="number">{query.against}</th>}
              <th class="number">Step</th>
              <th class="number minor">{query.axis === "wall" ? "Time" : "Elapsed"}</th>
            </tr>
          </thead>
          <tbody>
            {rows.map((point, row) => {
              const { line, index } = point;
              const { group, xs } = line;
              // A mean has coordinates only on the axis in use.
              const onAxis = (axis: XAxis) => (query.axis === axis ? xs[index] : Number.NaN);
              const elapsed = group ? onAxis("relative") : line.wallTimes[index] - line.origin;
              const step = group ? query.axis === "step" && xs[index] : line.steps[index];
              return (
                <tr key={row} class={point === focus ? "nearest" : isRanked(point) ? "" : "muted"}>
                  <td class="number muted">{isRanked(point) ? first + row + 1 : ""}</td>
                  <td>
                    <Swatch colour={styleOf(line).colour} />
                    <RunName name={runOrGroup(line)} among={rows.map((other) => runOrGroup(other.line))} />
                    {line.superseded && " (before a restart)"}
                  </td>
                  {query.tags.length > 1 && <td>{line.tag}</td>}
                  {query.smoothing > 0 && <td class="number">{formatNumber(line.smoothed[index])}</td>}
                  <td class="number">{formatNumber(line.values[index])}</td>
                  {isGrouped && <td class="number">{group && bandText(group.lower[index], group.upper[index])}</td>}
                  {isGrouped && <td class="number">{group && `${group.counts[index]} of ${group.members}`}</td>}
                  {baselines.length > 0 && <td class="number">{change(point)}</td>}
                  {query.axis === "metric" && <td class="number">{formatNumber(xs[index])}</td>}
                  <td class="number">{step !== false && formatInteger(step)}</td>
                  <td class="number muted minor">
                    {query.axis === "wall" ? formatTime(xs[index]) : formatDuration(elapsed)}
                  </td>
                </tr>
              );
            })}
          </tbody>
        </table>
        {points.length > rows.length && (
          <p class="muted">
            {rows.length} of {formatInteger(points.length)}, around the line nearest the pointer
          </p>
        )}
      </Tooltip>
    </>
  );
}
