// The scrolling list of tracks: names on the left, one canvas on the right.
import type { RefObject } from "preact";
import { useLayoutEffect, useMemo, useRef, useState } from "preact/hooks";
import { IconButton } from "../../shared/controls";
import { counted } from "../../shared/format";
import { useSize } from "../../shared/hooks";
import { Icon } from "../../shared/Icon";
import { palette } from "../../shared/theme";
import { type Range, toggle } from "../../shared/url";
import type { Capture } from "../captures";
import { formatMs } from "../units";
import { type Hit, hitAt, laneTop, paint, prepare, type TimelineScene, topOf } from "./drawing";
import { trackPress } from "./gestures";
import { placed, selectRange } from "./Header";
import {
  foldedRows,
  type HostLayout,
  LANE_PX,
  layOut,
  moveView,
  padded,
  pinnedTracks,
  type Row,
  selected,
  shifted,
  stepRange,
  summedRange,
  view,
  zoomed,
} from "./model";
import { useSpans } from "./spans";

const WHEEL_ZOOM = 0.002;
const MAX_EDGES = 60;

interface Props {
  capture: Capture;
  hosts: HostLayout[];
  range: Range;
  extent: Range;
  chosen: TimelineScene["chosen"];
  /** Receives the pointer's position as a share of the width. Keyboard zooming centres on it. */
  anchor: RefObject<number>;
}

export function Tracks({ capture, hosts, range, extent, chosen, anchor }: Props) {
  const scroller = useRef<HTMLDivElement>(null);
  const surface = useRef<HTMLDivElement>(null);
  const canvas = useRef<HTMLCanvasElement>(null);
  const { height } = useSize(scroller);
  const { width } = useSize(surface);
  const [scroll, setScroll] = useState(0);
  const [hover, setHover] = useState<{ hit: Hit; x: number; y: number } | null>(null);
  const [pinned, folded, colours] = [pinnedTracks.value, foldedRows.value, palette.value];
  const layout = useMemo(() => layOut(hosts, pinned, folded), [hosts, pinned, folded]);
  const spans = useSpans(capture, layout, range, scroll, width, height);
  const scene = useMemo((): TimelineScene => {
    const starts = hosts[0].steps.map((step) => stepRange(hosts[0], step)[0]);
    const edges = starts.filter((time) => time > range[0] && time < range[1]);
    const lanes = spans.data;
    return {
      layout,
      lanes,
      range,
      scroll,
      width,
      height,
      chosen,
      edges: edges.length > MAX_EDGES ? [] : edges,
    };
  }, [hosts, layout, spans.data, range, scroll, width, height, chosen]);

  useLayoutEffect(() => {
    const context = prepare(canvas.current, scene.width, scene.height);
    if (context) paint(context, scene, colours);
  }, [scene, colours]);

  // Bring a newly chosen event into view, and leave the scrolling to the user after that.
  const revealed = useRef<unknown>(null);
  useLayoutEffect(() => {
    if (!chosen || !scroller.current || !height || revealed.current === chosen) return;
    revealed.current = chosen;
    const top = laneTop(layout, scroll, chosen.host, chosen.event);
    const isPinned = pinned.has(`${chosen.host.index}.${chosen.event.track}`);
    if (!isPinned && (top < layout.pinnedHeight || top > height - LANE_PX))
      scroller.current.scrollTop += top - height / 2;
  });

  const onWheel = (event: WheelEvent) => {
    event.preventDefault();
    const unit = event.deltaMode ? 30 : 1;
    const now = view.value ?? range;
    const sideways = event.shiftKey
      ? event.deltaY || event.deltaX
      : Math.abs(event.deltaX) > Math.abs(event.deltaY) && event.deltaX;
    const factor = Math.exp(event.deltaY * unit * WHEEL_ZOOM * (event.ctrlKey ? 4 : 1));
    moveView(sideways ? shifted(now, (sideways * unit) / width) : zoomed(now, factor, event.offsetX / width), extent);
    setHover(null);
  };
  const onPress = (event: PointerEvent) => {
    if (event.shiftKey) return selectRange(event, range);
    const hit = hitAt(scene, event.offsetX, event.offsetY);
    trackPress(
      event,
      ({ from, to, downPx }) => {
        moveView(shifted(range, from - to), extent);
        scroller.current?.scrollTo({ top: scroll - downPx });
      },
      () => {
        summedRange.value = null;
        if (hit && hit.count > 1) moveView(zoomed(range, 0.2, event.offsetX / width), extent);
        else selected.value = hit ? `${hit.host.index}:${hit.event}` : "";
      },
    );
  };
  const onMove = ({ offsetX, offsetY, clientX, clientY, buttons }: PointerEvent) => {
    anchor.current = offsetX / width;
    const hit = buttons ? null : hitAt(scene, offsetX, offsetY);
    setHover(hit && { hit, x: clientX, y: clientY });
  };
  const visibleRows = layout.rows.filter((row) => topOf(row, scroll) < height && topOf(row, scroll) + row.height > 0);
  return (
    <div class="tracks" ref={scroller} onScroll={(event) => setScroll(event.currentTarget.scrollTop)}>
      <div style={{ height: `${Math.max(layout.height, height)}px` }}>
        <div class="sight" style={{ height: `${height}px` }}>
          <div class="names">
            {visibleRows.map((row) => (
              <Name key={row.id} row={row} top={topOf(row, scroll)} />
            ))}
          </div>
          <div class="surface" ref={surface}>
            <canvas
              ref={canvas}
              role="img"
              aria-label="Timeline"
              aria-busy={spans.pending || !spans.data}
              style={{ cursor: hover ? (hover.hit.count > 1 ? "zoom-in" : "pointer") : "grab" }}
              onWheel={onWheel}
              onPointerDown={onPress}
              onPointerMove={onMove}
              onPointerLeave={() => setHover(null)}
              onDblClick={() => hover && moveView(padded([hover.hit.start, hover.hit.end], 0.15), extent)}
            />
            {summedRange.value && <i class="summed" style={placed(summedRange.value, range)} />}
            {spans.error && <p class="plot-note">{spans.error}</p>}
          </div>
        </div>
      </div>
      {hover && <Hint {...hover} />}
    </div>
  );
}

function Name({ row, top }: { row: Row; top: number }) {
  const track = row.track?.host.tracks[row.track.index];
  const style = {
    top: `${top}px`,
    height: `${row.height}px`,
    paddingTop: `${Math.min(Math.max(0, -top), row.height - 24)}px`,
  };
  return (
    <div class={row.track ? (row.pinned ? "name pinned" : "name") : "name heading"} style={style}>
      <button
        type="button"
        class="fold"
        aria-expanded={!row.folded}
        disabled={track?.lanes === 1}
        title={track && `${row.label}\n${track.name}, ${counted(track.events, "event")}`}
        onClick={() => toggle(foldedRows, row.id)}
      >
        <Icon name="chevron" />
        <span class="clipped">{row.label}</span>
      </button>
      {track && (
        <IconButton
          icon="pin"
          label={`Pin ${row.label}`}
          pressed={row.pinned}
          onClick={() => toggle(pinnedTracks, row.id)}
        />
      )}
    </div>
  );
}

function Hint({ hit, x, y }: { hit: Hit; x: number; y: number }) {
  const side = x < innerWidth / 2 ? { left: `${x + 12}px` } : { right: `${innerWidth - x}px` };
  return (
    <div class="tooltip hint clipped" style={{ ...side, top: `${y + 16}px` }}>
      <b>{formatMs((hit.end - hit.start) / 1e6)}</b>{" "}
      {hit.count > 1 ? `${counted(hit.count, "span")}, too short to draw apart. Click to zoom in.` : hit.label}
    </div>
  );
}
