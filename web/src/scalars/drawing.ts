// Draws a scalar chart's lines, bands and markers on a canvas.
import type { Frame } from "../shared/plot/axes";
import type { Line } from "./lines";

export interface Style {
  colour: string;
  dash: number[];
  bold?: boolean;
}

/** Three tags: a line for `value`, with shading from `lower` to `upper`. */
export interface Band {
  value: string;
  lower: string;
  upper: string;
}

type Context = CanvasRenderingContext2D;

const SUPERSEDED_ALPHA = 0.38;
const RAW_ALPHA = 0.3;
// Stroking a path takes time that grows faster than its length, so a long line is stroked in pieces.
const PIECE_POINTS = 32;
const POINTS_PER_PAUSE = 2000;
const BOLD_WIDTH = 2.6;
const MANY_LINES = 24;
const PIXELS_PER_DOT = 14;
// Canvases misplace a segment whose far end is millions of pixels away.
const MAX_OFFSET_PX = 1e5;

export const clampPosition = (position: number) =>
  Number.isFinite(position) ? Math.max(-MAX_OFFSET_PX, Math.min(position, MAX_OFFSET_PX)) : Number.NaN;

export function* drawLines(context: Context, frame: Frame, lines: Line[], styles: Style[], smoothing: boolean) {
  // Lines one device pixel wide draw several times faster, and a crowded chart is clearer with them.
  const width = lines.length > MANY_LINES ? 1 / devicePixelRatio : 1.5;
  const layers = [
    { superseded: true, column: "values", alpha: SUPERSEDED_ALPHA, width },
    ...(smoothing
      ? [{ superseded: false, column: "values", alpha: RAW_ALPHA, width: Math.min(width, 1) } as const]
      : []),
    { superseded: false, column: "smoothed", alpha: 1, width },
  ] as const;
  context.lineJoin = "bevel";
  let drawn = 0;
  for (const layer of layers) {
    context.globalAlpha = layer.alpha;
    for (const [index, line] of lines.entries()) {
      if (line.superseded !== layer.superseded) continue;
      const { colour, dash, bold } = styles[index];
      context.lineWidth = bold && layer.alpha === 1 ? BOLD_WIDTH : layer.width;
      context.strokeStyle = context.fillStyle = colour;
      context.setLineDash(dash);
      const dotted =
        line.exact && lines.length <= MANY_LINES && line.xs.length * PIXELS_PER_DOT < frame.right - frame.left;
      if (line.doublesBack) scatter(context, frame, line.xs, line[layer.column]);
      else stroke(context, frame, line.xs, line[layer.column], dotted, dash.length ? Infinity : PIECE_POINTS);
      drawn += line.xs.length;
      if (drawn > POINTS_PER_PAUSE) {
        drawn = 0;
        yield;
      }
    }
  }
}

function scatter(context: Context, frame: Frame, xs: Float64Array, ys: Float64Array): void {
  for (let index = 0; index < xs.length; index++)
    context.fillRect(frame.x(xs[index]) - 1.5, clampPosition(frame.y(ys[index])) - 1.5, 3, 3);
}

/** Draws the band around a mean wherever two or more runs have a value, and a cross where one was left out. */
export function drawSpread(context: Context, frame: Frame, { xs, group }: Line, colour: string): void {
  if (!group) return;
  const { lower, upper, leftOut } = group;
  // On a log scale, a band that reaches below zero runs off the chart.
  const height = (value: number) =>
    clampPosition(value <= 0 && Number.isNaN(frame.y(value)) ? MAX_OFFSET_PX : frame.y(value));
  context.globalAlpha = 0.18;
  context.strokeStyle = context.fillStyle = colour;
  let start = 0;
  for (let end = 0; end <= xs.length; end++) {
    if (Number.isFinite(upper[end] - lower[end])) continue;
    const width = end - start === 1 ? 3 : 0;
    context.beginPath();
    for (let at = start; at < end; at++) context.lineTo(frame.x(xs[at]) - width, height(upper[at]));
    if (width) for (const edge of [upper, lower]) context.lineTo(frame.x(xs[start]) + width, height(edge[start]));
    for (let at = end - 1; at >= start; at--) context.lineTo(frame.x(xs[at]) - width, height(lower[at]));
    context.fill();
    start = end + 1;
  }
  context.globalAlpha = 1;
  context.lineWidth = 1.6;
  let lastX = -Infinity;
  for (let at = 0; at < xs.length; at++) {
    if (!leftOut[at] || frame.x(xs[at]) - lastX < 9) continue;
    lastX = frame.x(xs[at]);
    mark(context, lastX, frame.top - 4, Number.NaN);
  }
}

/** The line breaks at points that cannot be drawn, such as NaN. A point between two breaks becomes a dot. */
function stroke(
  context: Context,
  frame: Frame,
  xs: Float64Array,
  ys: Float64Array,
  dotted: boolean,
  piece: number,
): void {
  const dots: [number, number][] = [];
  let [lastX, lastY, joined] = [0, 0, 0];
  context.beginPath();
  for (let index = 0; index <= xs.length; index++) {
    const y = clampPosition(frame.y(ys[index]));
    if (Number.isNaN(y)) {
      if (joined === 1 && !dotted) dots.push([lastX, lastY]);
      joined = 0;
      continue;
    }
    [lastX, lastY] = [frame.x(xs[index]), y];
    if (joined++) context.lineTo(lastX, y);
    else context.moveTo(lastX, y);
    if (dotted) dots.push([lastX, y]);
    if (joined % piece === 0) {
      context.stroke();
      context.beginPath();
      context.moveTo(lastX, y);
    }
  }
  context.stroke();
  for (const [x, y] of dots) {
    context.beginPath();
    context.arc(x, y, xs.length === 1 ? 3 : 2.2, 0, 2 * Math.PI);
    context.fill();
  }
}

/** Along the chart's edges: a cross for NaN, and a triangle that points towards an infinity. */
export function* drawNonFinite(context: Context, frame: Frame, lines: Line[], styles: Style[]) {
  context.setLineDash([]);
  context.lineWidth = 1.6;
  for (const [number, { xs, values, superseded }] of lines.entries()) {
    context.globalAlpha = superseded ? SUPERSEDED_ALPHA : 1;
    context.strokeStyle = context.fillStyle = styles[number].colour;
    let [lastX, lastValue] = [-Infinity, 0];
    for (let index = 0; index < xs.length; index++) {
      const value = values[index];
      if (Number.isFinite(value)) continue;
      const x = frame.x(xs[index]);
      if (x - lastX < 9 && Object.is(value, lastValue)) continue;
      [lastX, lastValue] = [x, value];
      mark(context, x, value < 0 ? frame.bottom - 3 : frame.top - 4, value);
    }
    if (lastX > -Infinity) yield;
  }
}

function mark(context: Context, x: number, y: number, value: number): void {
  const towards = value > 0 ? -4 : 4;
  context.beginPath();
  if (Number.isNaN(value)) {
    for (const side of [-3, 3]) {
      context.moveTo(x - side, y - 3);
      context.lineTo(x + side, y + 3);
    }
    context.stroke();
  } else {
    context.moveTo(x - 4.5, y - towards);
    context.lineTo(x + 4.5, y - towards);
    context.lineTo(x, y + towards);
    context.fill();
  }
}

export function drawBand(context: Context, frame: Frame, lower: Line, upper: Line, colour: string): void {
  const corners = ({ xs, smoothed }: Line) =>
    Array.from(xs, (x, index) => [frame.x(x), clampPosition(frame.y(smoothed[index]))]);
  context.globalAlpha = 0.16;
  context.fillStyle = colour;
  context.beginPath();
  for (const [x, y] of [...corners(lower), ...corners(upper).reverse()]) context.lineTo(x, y);
  context.fill();
}

/** The same line for an SVG `path`. */
export function svgPath(frame: Frame, { xs, smoothed, doublesBack }: Line): string {
  if (doublesBack) return "";
  let [path, joined] = ["", false];
  for (let index = 0; index < xs.length; index++) {
    const y = clampPosition(frame.y(smoothed[index]));
    if (!Number.isNaN(y)) path += `${joined ? "L" : "M"}${frame.x(xs[index]).toFixed(1)} ${y.toFixed(1)}`;
    joined = !Number.isNaN(y);
  }
  return path;
}
