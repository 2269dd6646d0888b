// Paints the tracks, and finds what lies under the pointer. Positions are CSS pixels from the canvas's top left.
import type { Palette } from "../../shared/theme";
import type { Range } from "../../shared/url";
import { styleOf } from "./colours";
import { type HostLayout, LANE_PX, laneKey, type Row, TRACK_PAD_PX, type TraceEvent, type TrackLayout } from "./model";
import { BLOCK, type LaneBlocks } from "./spans";

export interface TimelineScene {
  layout: TrackLayout;
  lanes: Map<string, LaneBlocks> | undefined;
  range: Range;
  scroll: number;
  width: number;
  height: number;
  chosen?: { host: HostLayout; event: TraceEvent; links: [TraceEvent, TraceEvent][] };
  /** Where steps begin. */
  edges: number[];
}

export interface Hit {
  host: HostLayout;
  label: string;
  start: number;
  end: number;
  event: number;
  count: number;
}

/** A cache of span styles, keyed by one reply's label list and then indexed by kind. */
type StyleCache = Map<string[], ReturnType<typeof styleOf>[]>;

const MIN_LABELLED_PX = 24;
const CHARACTER_PX = 6.2;
const HIT_TOLERANCE_PX = 3;

const xOf = ({ range, width }: TimelineScene, time: number) => ((time - range[0]) / (range[1] - range[0])) * width;
export const topOf = (row: Row, scroll: number) => (row.pinned ? row.top : row.top - scroll);

export function paint(context: CanvasRenderingContext2D, scene: TimelineScene, colours: Palette): void {
  const { layout, scroll, width, height } = scene;
  context.font = `11px ${colours.font}`;
  context.textBaseline = "middle";
  const styles: StyleCache = new Map();
  // Pinned rows go last, over those that scroll beneath them.
  for (const row of [...layout.rows].sort((a, b) => Number(a.pinned) - Number(b.pinned))) {
    const top = topOf(row, scroll);
    if (top > height || top + row.height < 0) continue;
    context.fillStyle = row.track ? colours.surface : colours.read("raised");
    context.fillRect(0, top, width, row.height);
    context.fillStyle = colours.line;
    if (!row.track) continue;
    for (const edge of scene.edges) context.fillRect(Math.round(xOf(scene, edge)), top, 1, row.height);
    context.fillStyle = row.pinned ? colours.line : colours.grid;
    context.fillRect(0, top + row.height - 1, width, 1);
    for (let lane = 0; lane < row.track.lanes; lane++) {
      const blocks = scene.lanes?.get(laneKey(row.track.host, row.track.index, lane));
      const y = top + TRACK_PAD_PX + lane * LANE_PX;
      if (blocks && y > -LANE_PX && y < height) paintLane(context, scene, row.track.host, blocks, y, colours, styles);
    }
  }
  paintChosen(context, scene, colours);
}

function paintLane(
  context: CanvasRenderingContext2D,
  scene: TimelineScene,
  host: HostLayout,
  { numbers, labels, roles, matching }: LaneBlocks,
  y: number,
  colours: Palette,
  styles: StyleCache,
): void {
  // A search never fades the selected span or the spans linked to it.
  const followed = scene.chosen?.host === host ? [scene.chosen.event, ...scene.chosen.links.flat()] : [];
  const neverFaded = new Set(followed.map(({ event }) => event));
  const known = styles.get(labels) ?? [];
  styles.set(labels, known);
  let fill = "";
  for (let at = 0; at < numbers.length; at += BLOCK) {
    const left = Math.max(-1, xOf(scene, numbers[at] + host.offset));
    const right = Math.min(scene.width + 1, xOf(scene, numbers[at + 1] + host.offset));
    if (right < 0 || left > scene.width) continue;
    const [count, kind] = [numbers[at + 3], numbers[at + 4]];
    const label = labels[kind];
    known[kind] ??= styleOf(roles[kind], label, colours);
    const style = known[kind];
    const isFaded = !matching[kind] && count === 1 && !neverFaded.has(numbers[at + 2]);
    const width = right - left;
    // Setting fillStyle parses the colour. Doing that for every span would be most of the cost.
    if (fill !== style.colour) context.fillStyle = fill = style.colour;
    context.globalAlpha = isFaded ? 0.12 : width < 3 || count > 1 ? 0.8 : style.alpha;
    // A block of merged spans is drawn thinner, so that it is not mistaken for one span.
    const inset = count > 1 ? 4 : 0;
    context.fillRect(left, y + inset, Math.max(1, width - (width > 3 ? 1 : 0)), LANE_PX - 1 - 2 * inset);
    if (count === 1 && width > MIN_LABELLED_PX) {
      const room = Math.floor((width - 8) / CHARACTER_PX);
      context.globalAlpha = isFaded ? 0.4 : 1;
      context.fillStyle = fill = colours.text;
      context.fillText(
        label.length > room ? `${label.slice(0, room - 1)}…` : label,
        left + 4,
        y + LANE_PX / 2,
        width - 6,
      );
    }
  }
  context.globalAlpha = 1;
}

/** The top of an event's lane, or of what it is folded into. */
export function laneTop({ rows }: TrackLayout, scroll: number, host: HostLayout, { track, lane }: TraceEvent): number {
  const row =
    rows.find(({ id }) => id === `${host.index}.${track}`) ??
    rows.find(({ id }) => id === `${host.index}.${host.tracks[track].group}`);
  return row ? topOf(row, scroll) + TRACK_PAD_PX + Math.min(lane, (row.track?.lanes ?? 1) - 1) * LANE_PX : 0;
}

function paintChosen(context: CanvasRenderingContext2D, scene: TimelineScene, colours: Palette): void {
  if (!scene.chosen) return;
  const { host, event, links } = scene.chosen;
  const x = (hostTime: number) => Math.min(Math.max(xOf(scene, hostTime + host.offset), -1e4), 1e4);
  const y = (one: TraceEvent) => laneTop(scene.layout, scene.scroll, host, one);
  context.strokeStyle = context.fillStyle = colours.text;
  context.lineWidth = 2;
  context.strokeRect(x(event.start), y(event), Math.max(2, x(event.end) - x(event.start)), LANE_PX - 1);
  context.lineWidth = 1.2;
  for (const [from, to] of links) {
    const [x0, y0] = [x(Math.min(from.end, Math.max(from.start, to.start))), y(from) + LANE_PX / 2];
    const [x1, y1] = [x(to.start), y(to) + LANE_PX / 2];
    const bend = Math.max(30, (x1 - x0) / 2);
    context.beginPath();
    context.moveTo(x0, y0);
    context.bezierCurveTo(x0 + bend, y0, x1 - bend, y1, x1 - 5, y1);
    context.stroke();
    context.beginPath();
    context.moveTo(x1, y1);
    context.lineTo(x1 - 7, y1 - 4);
    context.lineTo(x1 - 7, y1 + 4);
    context.fill();
  }
}

export function hitAt(scene: TimelineScene, x: number, y: number): Hit | null {
  const { layout, scroll } = scene;
  const row = layout.rows.find((one) => y >= topOf(one, scroll) && y < topOf(one, scroll) + one.height);
  if (!row?.track) return null;
  const { host, index, lanes } = row.track;
  const lane = Math.floor((y - topOf(row, scroll) - TRACK_PAD_PX) / LANE_PX);
  const blocks = lane < lanes ? scene.lanes?.get(laneKey(host, index, lane)) : undefined;
  let best: Hit | null = null;
  let nearest = HIT_TOLERANCE_PX;
  for (let at = 0; blocks && at < blocks.numbers.length; at += BLOCK) {
    const [start, end, event, count, kind] = blocks.numbers.slice(at, at + BLOCK);
    const distance = Math.max(xOf(scene, start + host.offset) - x, x - xOf(scene, end + host.offset), 0);
    if (distance >= nearest) continue;
    nearest = distance;
    best = { host, label: blocks.labels[kind], start: start + host.offset, end: end + host.offset, event, count };
  }
  return best;
}

/** Sizes a canvas for the screen's density, and clears it. */
export function prepare(canvas: HTMLCanvasElement | null, width: number, height: number) {
  const context = canvas?.getContext("2d");
  if (!canvas || !context || !width) return null;
  const [across, down] = [width, height].map((size) => Math.round(size * devicePixelRatio));
  if (canvas.width !== across || canvas.height !== down) Object.assign(canvas, { width: across, height: down });
  context.setTransform(devicePixelRatio, 0, 0, devicePixelRatio, 0, 0);
  context.clearRect(0, 0, width + 1, height + 1);
  return context;
}
