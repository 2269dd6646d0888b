// A laid-out graph that can be dragged and zoomed.
import { useSignal } from "@preact/signals";
import { useLayoutEffect, useMemo, useRef } from "preact/hooks";
import { IconButton } from "../shared/controls";
import { formatInteger } from "../shared/format";
import { useSize } from "../shared/hooks";
import {
  type Box,
  caption,
  type GraphLayout,
  HEADER,
  insideCorner,
  locate,
  MAX_LABEL_LENGTH,
  type Point,
} from "./layout";
import { ancestry, type GraphItem } from "./scopes";

const MARGIN = 24;
const SMALLEST_READABLE = 0.8;
// More edges than this would be unreadable, and would make each drag take seconds.
const MAX_EDGES = 5000;

const hasTooManyEdges = ({ routes }: GraphLayout) => routes.length > MAX_EDGES;
const anyScopeHasTooManyEdges = (layout: GraphLayout): boolean =>
  hasTooManyEdges(layout) || layout.boxes.some(({ inside }) => inside && anyScopeHasTooManyEdges(inside));

interface DiagramProps {
  layout: GraphLayout;
  /** Highlighted, and scrolled into view. */
  selected?: GraphItem;
  onPick: (item: GraphItem) => void;
}

export function Diagram({ layout, selected, onPick }: DiagramProps) {
  const box = useRef<HTMLDivElement>(null);
  const { width, height } = useSize(box);
  const camera = useSignal({ x: 0, y: 0, scale: 1 });
  const dragged = useRef(0);
  /** Where the clicked box was before the layout changed, so that it can stay at the same spot on the screen. */
  const anchor = useRef<{ item: GraphItem; was: Box } | null>(null);
  const find = (item: GraphItem) => locate(layout, ancestry(item).slice(1));

  const fit = (smallest: number) => {
    const scale = Math.max(
      smallest,
      Math.min(1.1, (width - 2 * MARGIN) / layout.width, (height - 2 * MARGIN) / layout.height),
    );
    camera.value = {
      scale,
      x: (width - layout.width * scale) / 2,
      y: Math.max(MARGIN, (height - layout.height * scale) / 2),
    };
  };
  const pan = (right: number, down: number) => {
    const { x, y, scale } = camera.peek();
    camera.value = { scale, x: x + right, y: y + down };
  };
  const zoom = (factor: number, about: Point = { x: width / 2, y: height / 2 }) => {
    const { x, y, scale } = camera.peek();
    const by = Math.min(Math.max(scale * factor, 0.005), 4) / scale;
    camera.value = { scale: scale * by, x: about.x + (x - about.x) * by, y: about.y + (y - about.y) * by };
  };
  const reveal = (target: Box | undefined) => {
    if (!target) return;
    const { x, y, scale } = camera.peek();
    const [left, top] = [x + target.x * scale, y + target.y * scale];
    const isVisible =
      left + target.width * scale > MARGIN && left < width - MARGIN && top >= 0 && top < height - HEADER;
    if (!isVisible) pan(width / 2 - left - (target.width * scale) / 2, height / 3 - top);
  };

  useLayoutEffect(() => {
    if (width) fit(SMALLEST_READABLE);
  }, [width > 0]);
  useLayoutEffect(() => {
    const { item, was } = anchor.current ?? {};
    const now = item && find(item);
    const { scale } = camera.peek();
    if (was && now) pan((was.x + was.width / 2 - now.x - now.width / 2) * scale, (was.y - now.y) * scale);
    anchor.current = null;
    if (selected && width) reveal(find(selected));
  }, [layout, selected, width > 0]);

  const drawing = useMemo(() => {
    const pick = (item: GraphItem) => {
      const was = find(item);
      anchor.current = was ? { item, was } : null;
      onPick(item);
    };
    const events = {
      click: (item: GraphItem) => dragged.current < 5 && pick(item),
      press: pick,
      focus: (item: GraphItem) => reveal(find(item)),
    };
    return <Scope layout={layout} selected={selected} events={events} />;
  }, [layout, selected, width, height]);

  const onKeyDown = (event: KeyboardEvent) => {
    const move = { ArrowLeft: [60, 0], ArrowRight: [-60, 0], ArrowUp: [0, 60], ArrowDown: [0, -60] }[event.key];
    const factor = { "+": 1.3, "=": 1.3, "-": 1 / 1.3 }[event.key];
    if (event.ctrlKey || event.metaKey || !(move || factor || event.key === "0")) return;
    event.preventDefault();
    if (move) pan(move[0], move[1]);
    else if (factor) zoom(factor);
    else fit(0);
  };
  const hidesEdges = useMemo(() => anyScopeHasTooManyEdges(layout), [layout]);
  const { x, y, scale } = camera.value;
  return (
    <div class="diagram" ref={box}>
      <svg
        role="application"
        aria-label="Model graph"
        onKeyDown={onKeyDown}
        onPointerDown={() => {
          dragged.current = 0;
        }}
        onPointerMove={({ buttons, movementX, movementY }) => {
          if (buttons !== 1) return;
          dragged.current += Math.abs(movementX) + Math.abs(movementY);
          pan(movementX, movementY);
        }}
        onWheel={(event) => {
          event.preventDefault();
          const corner = event.currentTarget.getBoundingClientRect();
          // A pinch on a touchpad arrives as a wheel with Ctrl.
          if (event.ctrlKey || event.metaKey)
            zoom(Math.exp(-Math.max(-30, Math.min(event.deltaY, 30)) / 100), {
              x: event.clientX - corner.left,
              y: event.clientY - corner.top,
            });
          else pan(-event.deltaX, -event.deltaY);
        }}
      >
        <marker id="arrow" viewBox="0 0 8 8" refX="7" refY="4" markerWidth="6" markerHeight="6" orient="auto">
          <path d="M0 0L8 4L0 8z" />
        </marker>
        <g transform={`translate(${x} ${y}) scale(${scale})`}>{drawing}</g>
      </svg>
      {hidesEdges && (
        <p class="diagram-note caveat">
          Where a scope has over {formatInteger(MAX_EDGES)} edges, only those of the chosen box are drawn.
        </p>
      )}
      <div class="diagram-buttons">
        <IconButton icon="plus" label="Zoom in" onClick={() => zoom(1.3)} />
        <IconButton icon="minus" label="Zoom out" onClick={() => zoom(1 / 1.3)} />
        <IconButton icon="fit" label="Fit to the window" onClick={() => fit(0)} />
      </div>
    </div>
  );
}

type Events = Record<"click" | "press" | "focus", (item: GraphItem) => void>;

const shortened = (text: string, most: number) => (text.length > most ? `${text.slice(0, most - 1)}…` : text);

/** Rounds the corners between a route's points. */
function curve(points: Point[]): string {
  const parts = points.map(({ x, y }, index) => {
    const next = points[index + 1];
    if (!index || !next) return `${index ? "L" : "M"}${x} ${y}`;
    return `Q${x} ${y} ${(x + next.x) / 2} ${(y + next.y) / 2}`;
  });
  return parts.join("");
}

function Scope({ layout, selected, events }: { layout: GraphLayout; selected?: GraphItem; events: Events }) {
  const chosen = new Set(selected && ancestry(selected));
  const routes = hasTooManyEdges(layout)
    ? layout.routes.filter(({ edge }) => chosen.has(edge.from) || chosen.has(edge.to))
    : layout.routes;
  return (
    <>
      {routes.map(({ edge: { from, to, control }, points }, index) => (
        <path
          key={index}
          class={`edge${control ? " control" : ""}${from === selected || to === selected ? " selected" : ""}`}
          d={curve(points)}
        />
      ))}
      {layout.boxes.map((box) => {
        const { item, inside, width, height } = box;
        return (
          <g key={item.id} transform={`translate(${box.x} ${box.y})`}>
            {inside && <rect class="open-scope" width={width} height={height} rx={10} />}
            {/* biome-ignore lint/a11y/useSemanticElements: SVG has no button element */}
            <g
              class={`box ${item.node ? "op" : inside ? "header" : "scope"}${item === selected ? " selected" : ""}`}
              role="button"
              tabindex={0}
              aria-label={item.id}
              aria-expanded={item.node ? undefined : Boolean(inside)}
              onClick={() => events.click(item)}
              onFocus={(event) => event.currentTarget.matches(":focus-visible") && events.focus(item)}
              onKeyDown={(event) => (event.key === "Enter" || event.key === " ") && events.press(item)}
            >
              <title>{item.id}</title>
              <rect width={width} height={inside ? HEADER - 4 : height} rx={item.node ? 5 : 10} />
              <text x={width / 2} y={18}>
                {item.node ? "" : inside ? "− " : "+ "}
                {shortened(item.label, MAX_LABEL_LENGTH)}
              </text>
              {!inside && (
                <text class="caption" x={width / 2} y={33}>
                  {shortened(caption(item), MAX_LABEL_LENGTH + 8)}
                </text>
              )}
            </g>
            {inside && (
              <g transform={`translate(${insideCorner(box).x} ${insideCorner(box).y})`}>
                <Scope layout={inside} selected={selected} events={events} />
              </g>
            )}
          </g>
        );
      })}
    </>
  );
}
