// Parallel coordinates and a scatter plot of the ticked rows.
import { signal } from "@preact/signals";
import { useRef, useState } from "preact/hooks";
import { Select } from "../shared/controls";
import { counted } from "../shared/format";
import { useSize } from "../shared/hooks";
import { Tooltip } from "../shared/plot/Tooltip";
import { palette } from "../shared/theme";
import { textParam } from "../shared/url";
import { type Column, DURATION, differs, isMetric, titleOf } from "./columns";
import { trialColour } from "./RunsTable";
import { makeScale, type Scale, shortened } from "./scales";
import type { Trial } from "./table";
import { quotedName } from "./tokens";
import { baseline, filter, isChosen, rows, shownColumns, sortBy, where } from "./view";

const HEIGHT = 290;
const MIN_AXIS_WIDTH = 96;
const MAX_AXES = 24;
const MIN_DRAG = 5;

const scatterX = textParam("across");
const scatterY = textParam("up");
const hovered = signal<{ trial: Trial; plot: string } | null>(null);

const plotted = () => rows.value.filter((trial) => isChosen(trial) || trial === baseline.value);
const colourFor = (trial: Trial) => (trial === baseline.value ? palette.value.text : trialColour(trial));
const hoverHandlers = (trial: Trial, plot: string) => ({
  onPointerEnter: () => (hovered.value = { trial, plot }),
  onPointerLeave: () => (hovered.value = null),
});
const axisTitle = ({ column, log }: Scale) => titleOf(column) + (log ? ", log" : "");

/** A metric gets one axis: the column that the table is sorted by, or else its first. */
function representsMetric(column: Column): boolean {
  const siblings = shownColumns.value.filter((other) => isMetric(other) && other.name === column.name);
  return column === (siblings.find(({ id }) => id === sortBy.value.replace(/^-/, "")) ?? siblings[0]);
}

export function ParallelCoordinates() {
  const box = useRef<HTMLDivElement>(null);
  const [drag, setDrag] = useState<{ scale: Scale; from: number; to: number } | null>(null);
  const trials = plotted();
  const varying = shownColumns.value.filter((column) =>
    isMetric(column) ? representsMetric(column) : differs(column, trials),
  );
  const metrics = varying.filter(isMetric).slice(0, MAX_AXES / 2);
  const columns = [...varying.filter((column) => !isMetric(column)).slice(0, MAX_AXES - metrics.length), ...metrics];
  const scales = columns.map((column) => makeScale(column, trials));
  const width = Math.max(useSize(box).width, scales.length * MIN_AXIS_WIDTH);
  const [top, bottom, none] = [44, HEIGHT - 42, HEIGHT - 14];
  const x = (index: number) => ((index + 0.5) * width) / scales.length;
  const y = (at: number | undefined) => (at === undefined ? none : bottom + at * (top - bottom));
  const path = (trial: Trial) =>
    `M${scales.map(({ position }, index) => `${x(index).toFixed(1)} ${y(position(trial)).toFixed(1)}`).join("L")}h0`;
  const heightOf = (event: PointerEvent) => event.clientY - (box.current?.getBoundingClientRect().top ?? 0);
  const endDrag = () => {
    if (drag && Math.abs(drag.to - drag.from) >= MIN_DRAG)
      narrowTo(drag.scale, ...([drag.from, drag.to].map((at) => (at - bottom) / (top - bottom)) as [number, number]));
    setDrag(null);
  };
  const letters = Math.floor(width / scales.length / 6.6);
  return (
    <div ref={box}>
      <div class="trial-plot">
        <svg
          width={width}
          height={HEIGHT}
          role="img"
          aria-label={`Parallel coordinates of ${counted(trials.length, "run")}`}
        >
          <g
            class="trials"
            stroke-opacity={trials.length > 100 ? 0.3 : 0.85}
            stroke-width={trials.length > 100 ? 1 : 1.8}
          >
            {scales.length > 0 &&
              [...trials]
                .reverse()
                .map((trial) => (
                  <path
                    key={trial.name}
                    d={path(trial)}
                    stroke={colourFor(trial)}
                    {...hoverHandlers(trial, "parallel")}
                  />
                ))}
          </g>
          {scales.length > 0 && baseline.value && (
            <path class="forward" d={path(baseline.value)} stroke={colourFor(baseline.value)} />
          )}
          {scales.length > 0 && (
            <Hovered>{(trial) => <path class="forward" d={path(trial)} stroke={colourFor(trial)} />}</Hovered>
          )}
          {scales.map((scale, index) => (
            <g key={scale.column.id} class="axis" data-column={scale.column.id} transform={`translate(${x(index)})`}>
              <text class="title" y={14}>
                <title>{axisTitle(scale)}</title>
                {shortened(scale.column.name, letters)}
              </text>
              <text y={29} text-anchor="middle">
                {[isMetric(scale.column) && scale.column.kind, scale.log && "log"].filter(Boolean).join(", ")}
              </text>
              <line y1={top} y2={bottom} />
              {scale.ticks.map(({ at, text }) => (
                <text key={at} x={5} y={y(at) + 4}>
                  {shortened(text, Math.floor(letters / 2) + 1)}
                </text>
              ))}
              {trials.some((trial) => scale.position(trial) === undefined) && (
                <text x={5} y={none + 4}>
                  {trials.some((trial) => scale.position(trial) === undefined && scale.column.read(trial) !== undefined)
                    ? "no number"
                    : "none"}
                </text>
              )}
              {drag?.scale.column.id === scale.column.id && (
                <rect
                  class="brushed"
                  x={-8}
                  width={16}
                  y={Math.min(drag.from, drag.to)}
                  height={Math.abs(drag.to - drag.from)}
                />
              )}
              {scale.numberAt && (
                <rect
                  class="brush"
                  x={-8}
                  width={16}
                  y={top - 10}
                  height={bottom - top + 20}
                  onPointerDown={(event) => {
                    event.currentTarget.setPointerCapture(event.pointerId);
                    setDrag({ scale, from: heightOf(event), to: heightOf(event) });
                  }}
                  onPointerMove={(event) => drag && setDrag({ ...drag, to: heightOf(event) })}
                  onPointerUp={endDrag}
                  onPointerCancel={() => setDrag(null)}
                />
              )}
            </g>
          ))}
        </svg>
      </div>
      <Details plot="parallel" columns={columns} />
      <footer>
        <span>Drag along an axis of numbers to filter.</span>
        {varying.length > columns.length && (
          <span class="caveat">
            Only {columns.length} of {varying.length} columns are drawn
          </span>
        )}
      </footer>
    </div>
  );
}

/** Adds the dragged range to the filter, where the user can read, edit and share it. */
function narrowTo({ column, numberAt, log }: Scale, from: number, to: number): void {
  if (!numberAt) return;
  const [low, high] = [Math.min(from, to), Math.max(from, to)].map(numberAt);
  const digits = log ? 3 : Math.min(17, 3 + Math.max(0, Math.ceil(Math.log10(Math.max(-low, high) / (high - low)))));
  const name = isMetric(column) ? `${column.kind}(${quotedName(column.name)})` : quotedName(column.name);
  const range = [Number(low.toPrecision(digits)), name, Number(high.toPrecision(digits))].join(" <= ");
  const before = filter.value.error ? "" : where.value.trim();
  where.value = before ? `${/\bor\b|\|/i.test(before) ? `(${before})` : before} and ${range}` : range;
}

export function Scatter() {
  const box = useRef<HTMLDivElement>(null);
  const { width } = useSize(box);
  const trials = plotted();
  const columns = [...shownColumns.value, DURATION];
  const chosen = (id: string, fallback?: Column) => columns.find((column) => column.id === id) ?? fallback ?? DURATION;
  const across = makeScale(
    chosen(
      scatterX.value,
      columns.find((column) => !isMetric(column)),
    ),
    trials,
  );
  const up = makeScale(chosen(scatterY.value, columns.find(isMetric)), trials);
  const [left, right, top, bottom] = [76, width - 28, 16, HEIGHT - 70];
  const x = (at = 0) => left + at * (right - left);
  const y = (at = 0) => bottom + at * (top - bottom);
  const placed = trials.filter((trial) => across.position(trial) !== undefined && up.position(trial) !== undefined);
  const choices = columns.map((column): [string, string] => [column.id, titleOf(column)]);
  const dot = (trial: Trial) => ({ cx: x(across.position(trial)), cy: y(up.position(trial)), fill: colourFor(trial) });
  return (
    <div ref={box}>
      <div class="chips">
        <Select label="Across" value={across.column.id} choices={choices} onChange={(id) => (scatterX.value = id)} />
        <Select label="Up" value={up.column.id} choices={choices} onChange={(id) => (scatterY.value = id)} />
      </div>
      <div class="trial-plot">
        <svg
          width={width}
          height={HEIGHT - 30}
          role="img"
          aria-label={`Scatter plot of ${counted(placed.length, "run")}`}
        >
          <g class="axis grid">
            {up.ticks.map(({ at, text }) => (
              <g key={at} transform={`translate(0 ${y(at)})`}>
                <line x1={left - 8} x2={right + 8} />
                <text x={left - 12} y={4} text-anchor="end">
                  {shortened(text, 10)}
                </text>
              </g>
            ))}
            {across.ticks.map(({ at, text }) => (
              <g key={at} transform={`translate(${x(at)})`}>
                <line y1={top - 8} y2={bottom + 8} />
                <text y={bottom + 22} text-anchor="middle">
                  {shortened(text, Math.max(6, Math.floor((right - left) / across.ticks.length / 6.6)))}
                </text>
              </g>
            ))}
          </g>
          <g class="trials">
            {[...placed].reverse().map((trial) => (
              <circle
                key={trial.name}
                r={placed.length > 100 ? 3 : 5}
                {...dot(trial)}
                {...hoverHandlers(trial, "scatter")}
              />
            ))}
          </g>
          <Hovered>{(trial) => placed.includes(trial) && <circle class="forward" r={7} {...dot(trial)} />}</Hovered>
        </svg>
      </div>
      <Details plot="scatter" columns={[across.column, up.column]} />
      <footer>
        {(across.log || up.log) && (
          <span>Log scale: {[across, up].flatMap(({ log, column }) => (log ? titleOf(column) : [])).join(", ")}</span>
        )}
        {placed.length < trials.length && (
          <span class="caveat">
            Not drawn, for lack of a finite value: {counted(trials.length - placed.length, "run")}
          </span>
        )}
      </footer>
    </div>
  );
}

/** This is a separate component so that hovering does not redraw a thousand lines. */
function Hovered({ children }: { children: (trial: Trial) => preact.ComponentChildren }) {
  return <>{hovered.value && rows.value.includes(hovered.value.trial) && children(hovered.value.trial)}</>;
}

function Details({ plot, columns }: { plot: string; columns: Column[] }) {
  if (hovered.value?.plot !== plot) return null;
  const { trial } = hovered.value;
  return (
    <Tooltip>
      <p class="nearest">{trial.name}</p>
      <table>
        <tbody>
          {columns.map((column, index) => {
            const value = column.read(trial);
            return (
              <tr key={index}>
                <td class="muted">{titleOf(column)}</td>
                <td>{value === undefined ? "–" : column.text(value)}</td>
              </tr>
            );
          })}
        </tbody>
      </table>
    </Tooltip>
  );
}
