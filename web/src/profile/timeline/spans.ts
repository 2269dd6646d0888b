// Asks the server for the lanes on screen, at the detail that the view can show.
import { useRef } from "preact/hooks";
import { post, useLoaded } from "../../shared/api";
import type { Range } from "../../shared/url";
import { address, type Capture, keyOf } from "../captures";
import { type HostLayout, LANE_PX, laneKey, padded, searchQuery, type TrackLayout } from "./model";

/** Five numbers a block: start and end in host time, event, count, kind. */
export const BLOCK = 5;

export interface LaneBlocks {
  numbers: number[];
  labels: string[];
  roles: string[];
  /** Whether each kind matches the search. */
  matching: boolean[];
}

interface SpanRequest {
  range: Range;
  pixels: number;
  search: ReturnType<typeof searchQuery>;
  lanes: { host: HostLayout; track: number; lane: number }[];
}

// What lies just outside is fetched too, so that a small move draws at once.
const MARGIN = 0.2;
const MARGIN_PX = 150;
const MAX_COARSENESS = 1.3;

function lanesBetween({ rows }: TrackLayout, top: number, bottom: number): SpanRequest["lanes"] {
  return rows.flatMap(({ track, pinned, top: rowTop }) => {
    if (!track) return [];
    const [from, to] = pinned ? [0, bottom - top] : [top - rowTop, bottom - rowTop];
    const first = Math.max(0, Math.floor(from / LANE_PX) - 1);
    const count = Math.min(track.lanes, Math.ceil(to / LANE_PX)) - first;
    return Array.from({ length: Math.max(0, count) }, (_, at) => ({
      host: track.host,
      track: track.index,
      lane: first + at,
    }));
  });
}

function covers(old: SpanRequest, [start, end]: Range, width: number, lanes: SpanRequest["lanes"]): boolean {
  const known = new Set(old.lanes.map(({ host, track, lane }) => laneKey(host, track, lane)));
  const isSharp = (old.range[1] - old.range[0]) / old.pixels <= (MAX_COARSENESS * (end - start)) / width;
  const hasLanes = lanes.every(({ host, track, lane }) => known.has(laneKey(host, track, lane)));
  const isCurrent = JSON.stringify(old.search) === JSON.stringify(searchQuery());
  return isCurrent && isSharp && old.range[0] <= start && old.range[1] >= end && hasLanes;
}

async function fetchLanes(
  capture: Capture,
  { range, pixels, search, lanes }: SpanRequest,
): Promise<Map<string, LaneBlocks>> {
  const found = new Map<string, LaneBlocks>();
  const ofHost = async (host: HostLayout) => {
    const own = lanes.filter((lane) => lane.host === host).slice(0, 2000);
    const reply = await post("_api/profile/spans", {
      ...address(capture, host.index),
      start: range[0] - host.offset,
      end: range[1] - host.offset,
      pixels,
      ...search,
      lanes: own.map(({ track, lane }) => [track, lane]),
    });
    const { lanes: blocks, labels, roles, matching } = await reply.json();
    for (const [at, { track, lane }] of own.entries())
      found.set(laneKey(host, track, lane), { numbers: blocks[at], labels, roles, matching });
  };
  await Promise.all([...new Set(lanes.map(({ host }) => host))].map(ofHost));
  return found;
}

export function useSpans(
  capture: Capture,
  layout: TrackLayout,
  range: Range,
  scroll: number,
  width: number,
  height: number,
) {
  const asked = useRef<{ serial: number; wanted: SpanRequest } | null>(null);
  if (
    width > 0 &&
    !(asked.current && covers(asked.current.wanted, range, width, lanesBetween(layout, scroll, scroll + height)))
  ) {
    const wanted = {
      range: padded(range, MARGIN),
      pixels: 0,
      search: searchQuery(),
      lanes: lanesBetween(layout, scroll - MARGIN_PX, scroll + height + MARGIN_PX),
    };
    wanted.pixels = Math.min(20_000, Math.ceil((width * (wanted.range[1] - wanted.range[0])) / (range[1] - range[0])));
    asked.current = { serial: (asked.current?.serial ?? 0) + 1, wanted };
  }
  const now = asked.current;
  return useLoaded(now && keyOf(capture, now.serial), () =>
    fetchLanes(capture, (now as { wanted: SpanRequest }).wanted),
  );
}
