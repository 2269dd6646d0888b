// Scales, ticks and the grid of a plot. Positions are in CSS pixels from the plot's top left corner.
import { scaleLinear, scaleLog, scaleTime } from "d3-scale";
import { formatDuration, formatNumber } from "../format";
import type { Palette } from "../theme";
import type { Range } from "../url";

/** A duration is in seconds, and a time in seconds since 1970. */
export type AxisKind = "linear" | "log" | "integer" | "duration" | "time" | "hidden";

export interface Axis {
  kind: AxisKind;
  domain: Range;
  /** Limits the ticks to this part of the domain. */
  ticksWithin?: Range;
  /** Overrides the default tick labels. */
  format?: (value: number) => string;
}

interface Tick {
  value: number;
  text: string;
}

export interface Frame {
  left: number;
  right: number;
  top: number;
  bottom: number;
  x: (value: number) => number;
  y: (value: number) => number;
  xAt: (position: number) => number;
  xTicks: Tick[];
  yTicks: Tick[];
}

const CHARACTER_WIDTH = 6.6;
const LARGEST = Number.MAX_VALUE / 4;
const [MINUTE, HOUR, DAY] = [60, 3600, 86400];
const DURATION_STEPS = [
  ...[1, 2, 5, 10, 15, 30].flatMap((count) => [count, count * MINUTE]),
  ...[1, 2, 3, 6, 12].map((hours) => hours * HOUR),
  ...[1, 2, 5, 10, 20, 50, 100].map((days) => days * DAY),
].sort((a, b) => a - b);

/** The domain that shows `low` to `high` with a margin, given as a share of their distance. */
export function fitDomain(low: number, high: number, kind: AxisKind, margin = 0): Range {
  if (!(low <= high)) return kind === "log" ? [1, 10] : [0, 1];
  if (kind === "log") {
    const factor = high / low < 1 + 1e-12 ? 2 : Math.exp((Math.log(high) - Math.log(low)) * margin);
    return [Math.max(Math.min(low / factor, LARGEST / 2), 1e-307), Math.max(Math.min(high * factor, LARGEST), 1e-306)];
  }
  const [from, to] = [low, high].map((value) => Math.min(Math.max(value, -LARGEST), LARGEST));
  const size = Math.abs(from);
  const flat = kind === "linear" ? size / 10 || 1 : Math.max(1, size * 1e-14);
  const room = to - from > size * 1e-15 && to - from > 1e-300 ? (to - from) * margin : Math.max(flat, 1e-300);
  return [from - room, to + room];
}

export function makeFrame(x: Axis, y: Axis, width: number, height: number): Frame {
  const [top, bottom, right] = [10, height - 22, width - 12];
  const yTicks = ticks(y, Math.max(2, (bottom - top) / 44));
  const left = Math.max(
    y.kind === "hidden" ? 12 : 40,
    ...yTicks.map(({ text }) => Math.ceil(text.length * CHARACTER_WIDTH) + 12),
  );
  const xTicks = ticks(x, Math.max(2, (right - left) / 80));
  const xAt = (position: number) => x.domain[0] + ((position - left) / (right - left)) * (x.domain[1] - x.domain[0]);
  return { left, right, top, bottom, x: scale(x, left, right), y: scale(y, bottom, top), xAt, xTicks, yTicks };
}

/** Uses plain arithmetic and not a d3 scale, because it is called for every point. */
function scale({ kind, domain }: Axis, start: number, end: number): (value: number) => number {
  const [low, high] = kind === "log" ? domain.map(Math.log) : domain;
  const [span, length] = [high - low, end - start];
  if (kind === "log") return (value) => (value > 0 ? start + ((Math.log(value) - low) / span) * length : Number.NaN);
  return (value) => start + ((value - low) / span) * length;
}

function ticks({ kind, format, ...axis }: Axis, count: number): Tick[] {
  const domain = axis.ticksWithin ?? axis.domain;
  const [low, high] = domain;
  const labelled = (values: number[], label: (value: number) => string) =>
    values.map((value) => ({ value, text: (format ?? label)(value) }));
  if (kind === "hidden") return [];
  if (kind === "time" && Math.max(-low, high) < 8e12) {
    const times = scaleTime([low * 1000, high * 1000], [0, 1]);
    return labelled(
      times.ticks(count).map((date) => date.getTime() / 1000),
      (value) => timeLabel(value, high - low),
    );
  }
  if (kind === "log" && high / low > 4) {
    const logs = scaleLog(domain, [0, 1]);
    const isWanted = logs.tickFormat(count);
    return labelled(logs.ticks(count).filter(isWanted), (value) => compact(value, value));
  }
  const wanted = (high - low) / count;
  const step = kind === "duration" && wanted > 1 && DURATION_STEPS.find((candidate) => candidate >= wanted);
  if (step) {
    const first = Math.ceil(low / step);
    const values = Array.from({ length: Math.floor(high / step) - first + 1 }, (_, index) => (first + index) * step);
    return labelled(values, (value) => (value < step * 50 ? formatDuration(value) : `${compact(value, step)}s`));
  }
  const values = scaleLinear(domain, [0, 1])
    .ticks(count)
    .filter((value) => kind !== "integer" || Number.isInteger(value));
  const gap = values[1] - values[0] || wanted;
  return labelled(values, (value) => compact(value, gap) + (kind === "duration" ? "s" : ""));
}

/** The shortest label that still differs from that of a tick `gap` away. */
function compact(value: number, gap: number): string {
  if (value === 0) return "0";
  const size = Math.abs(value);
  const digits = Math.min(17, Math.max(2, Math.ceil(Math.log10(size / gap)) + 2));
  if (size < 1e-4 || size >= 1e15) return formatNumber(value, digits);
  const unit = Math.floor(Math.log10(size) / 3);
  if (unit > 0 && gap >= 1000 ** unit / 100)
    return `${Number((value / 1000 ** unit).toPrecision(digits))}${" kMBT"[unit]}`;
  return Number.isInteger(value) ? value.toLocaleString("en-US") : String(Number(value.toPrecision(digits)));
}

function timeLabel(seconds: number, span: number): string {
  const date = new Date(seconds * 1000);
  if (span > 400 * DAY) return date.toLocaleDateString(undefined, { year: "numeric", month: "short" });
  if (span > HOUR && date.getHours() + date.getMinutes() === 0)
    return date.toLocaleDateString(undefined, { month: "short", day: "numeric" });
  const [second, fractionalSecondDigits] = [
    span < 600 ? ("2-digit" as const) : undefined,
    span < 10 ? (3 as const) : undefined,
  ];
  return date.toLocaleTimeString(undefined, {
    hour: "2-digit",
    minute: "2-digit",
    hourCycle: "h23",
    second,
    fractionalSecondDigits,
  });
}

export function drawAxes(context: CanvasRenderingContext2D, frame: Frame, colours: Palette): void {
  const { left, right, top, bottom } = frame;
  context.fillStyle = colours.grid;
  for (const { value } of frame.yTicks) context.fillRect(left, Math.round(frame.y(value)), right - left, 1);
  for (const { value } of frame.xTicks) context.fillRect(Math.round(frame.x(value)), top, 1, bottom - top);
  context.fillStyle = colours.line;
  context.fillRect(left, bottom, right - left, 1);

  context.font = `11px ${colours.font}`;
  context.fillStyle = colours.muted;
  context.textBaseline = "middle";
  context.textAlign = "right";
  for (const { value, text } of frame.yTicks) context.fillText(text, left - 7, frame.y(value));
  context.textAlign = "left";
  let free = 0;
  for (const { value, text } of frame.xTicks) {
    const { width } = context.measureText(text);
    const start = Math.min(frame.x(value) - width / 2, right + 12 - width);
    if (start < free) continue;
    context.fillText(text, start, bottom + 13);
    free = start + width + 10;
  }
}
