// Places a scope's children from top to bottom. An open scope is laid out first, and then counts as one large box.
import dagre from "@dagrejs/dagre";
import type { Edge, GraphItem } from "./scopes";

export interface Point {
  x: number;
  y: number;
}

/** `x` and `y` are its top left corner within its parent. */
export interface Box extends Point {
  item: GraphItem;
  width: number;
  height: number;
  /** The layout of the contents, if this is an open scope. */
  inside?: GraphLayout;
}

export interface GraphLayout {
  width: number;
  height: number;
  boxes: Box[];
  routes: { edge: Edge; points: Point[] }[];
}

export const HEADER = 30;
export const PADDING = 14;
export const MAX_LABEL_LENGTH = 36;
const BOX_HEIGHT = 42;
const GAP = { across: 18, down: 30 };
// dagre adds a node wherever an edge crosses a rank. Past this many, it takes seconds or overflows the stack.
const MAX_DAGRE_NODES = 1200;
const MAX_ROW = 2400;

export function caption({ node, nodeCount, children }: GraphItem): string {
  if (nodeCount === 1) return caption(children[0]);
  return node ? [node.op, node.shape].filter(Boolean).join(" · ") : `${nodeCount.toLocaleString("en-US")} nodes`;
}

const layoutCache = new WeakMap<GraphItem, { sizes: string; layout: GraphLayout }>();

export function layOut(scope: GraphItem, isOpen: (item: GraphItem) => boolean): GraphLayout {
  const boxes = scope.children.map((item): Box => {
    const letters = Math.min(
      Math.max(item.label.length + (item.node ? 0 : 3), caption(item).length * 0.85),
      MAX_LABEL_LENGTH + 3,
    );
    const width = Math.max(72, Math.ceil(letters * 7.4) + 24);
    if (item.node || !isOpen(item)) return { item, x: 0, y: 0, width, height: BOX_HEIGHT };
    const inside = layOut(item, isOpen);
    return {
      item,
      x: 0,
      y: 0,
      width: Math.max(width, inside.width + 2 * PADDING),
      height: inside.height + HEADER + PADDING,
      inside,
    };
  });
  const sizes = boxes.map(({ width, height }) => `${width} ${height}`).join();
  const before = layoutCache.get(scope);
  if (before?.sizes === sizes) {
    return {
      ...before.layout,
      boxes: before.layout.boxes.map((box, index) => ({ ...box, inside: boxes[index].inside })),
    };
  }
  const layout = arrange(boxes, [...scope.edges.values()]);
  layoutCache.set(scope, { sizes, layout });
  return layout;
}

function arrange(boxes: Box[], edges: Edge[]): GraphLayout {
  const linked = new Set(edges.flatMap(({ from, to }) => [from, to]));
  const ranks = rankByLongestPath(boxes, edges);
  const crossings = edges.reduce(
    (sum, { from, to }) => sum + Math.abs((ranks.get(to) ?? 0) - (ranks.get(from) ?? 0)),
    0,
  );
  const connected = boxes.filter(({ item }) => linked.has(item));
  const routes =
    connected.length + crossings > MAX_DAGRE_NODES
      ? arrangeInRanks(connected, edges, ranks)
      : arrangeWithDagre(connected, edges);
  const extent = (some: Box[]) => {
    const corners = [
      ...some.map(({ x, y, width, height }) => ({ x: x + width, y: y + height })),
      ...routes.flatMap(({ points }) => points),
    ];
    return corners.reduce((most, { x, y }) => ({ width: Math.max(most.width, x), height: Math.max(most.height, y) }), {
      width: 0,
      height: 0,
    });
  };
  // Boxes without edges would make one endless row, so they go underneath, wrapped.
  const { width, height } = extent(connected);
  const unconnected = boxes.filter(({ item }) => !linked.has(item));
  fillRows(unconnected, height && height + GAP.down, Math.max(width, 560, Math.sqrt(unconnected.length) * 130));
  return { ...extent(boxes), boxes, routes };
}

function arrangeWithDagre(boxes: Box[], edges: Edge[]): GraphLayout["routes"] {
  if (!boxes.length) return [];
  const graph = new dagre.graphlib.Graph();
  graph.setGraph({ nodesep: GAP.across, ranksep: GAP.down, edgesep: 10 });
  // Numbers as keys: dagre keeps them in plain objects, where a name such as "constructor" would clash.
  const keys = new Map(boxes.map(({ item }, index) => [item, String(index)]));
  const key = (item: GraphItem) => keys.get(item) ?? "";
  for (const { item, width, height } of boxes) graph.setNode(key(item), { width, height });
  for (const { from, to, control } of edges) graph.setEdge(key(from), key(to), { weight: control ? 1 : 3 });
  dagre.layout(graph);
  for (const box of boxes) {
    const { x = 0, y = 0 } = graph.node(key(box.item));
    Object.assign(box, { x: x - box.width / 2, y: y - box.height / 2 });
  }
  return edges.map((edge) => ({ edge, points: graph.edge(key(edge.from), key(edge.to)).points ?? [] }));
}

/** Items on a cycle come after all the others. */
function rankByLongestPath(boxes: Box[], edges: Edge[]): Map<GraphItem, number> {
  const waiting = new Map(boxes.map(({ item }) => [item, 0]));
  const targets = new Map(boxes.map(({ item }): [GraphItem, GraphItem[]] => [item, []]));
  for (const { from, to } of edges) {
    waiting.set(to, (waiting.get(to) ?? 0) + 1);
    targets.get(from)?.push(to);
  }
  const ranks = new Map([...waiting].flatMap(([item, count]): [GraphItem, number][] => (count ? [] : [[item, 0]])));
  let deepest = 0;
  for (const [item, rank] of ranks) {
    deepest = rank;
    for (const target of targets.get(item) ?? []) {
      waiting.set(target, (waiting.get(target) ?? 0) - 1);
      if (!waiting.get(target)) ranks.set(target, rank + 1);
    }
  }
  for (const { item } of boxes) if (!ranks.has(item)) ranks.set(item, ++deepest);
  return ranks;
}

/** The fast layout for large scopes: one row for each rank, and straight edges. */
function arrangeInRanks(boxes: Box[], edges: Edge[], ranks: Map<GraphItem, number>): GraphLayout["routes"] {
  const rows: Box[][] = [];
  for (const box of boxes) {
    const rank = ranks.get(box.item) ?? 0;
    if (!rows[rank]?.push(box)) rows[rank] = [box];
  }
  rows.reduce((top, row) => fillRows(row, top, MAX_ROW) + GAP.down, 0);
  const byItem = new Map(boxes.map((box) => [box.item, box]));
  return edges.map((edge) => {
    const [from, to] = [edge.from, edge.to].map((item) => byItem.get(item) as Box);
    return {
      edge,
      points: [
        { x: from.x + from.width / 2, y: from.y + from.height },
        { x: to.x + to.width / 2, y: to.y },
      ],
    };
  });
}

/** Returns where the last row ends. */
function fillRows(boxes: Box[], top: number, width: number): number {
  let [x, y, bottom] = [0, top, top];
  for (const box of boxes) {
    if (x > 0 && x + box.width > width) [x, y] = [0, bottom + GAP.across];
    Object.assign(box, { x, y });
    x += box.width + GAP.across;
    bottom = Math.max(bottom, y + box.height);
  }
  return bottom;
}

export const insideCorner = (box: Box): Point => ({ x: (box.width - (box.inside?.width ?? 0)) / 2, y: HEADER });

/** The box at the end of `path`, with its corner in the coordinates of the whole layout. */
export function locate(layout: GraphLayout | undefined, [item, ...rest]: GraphItem[]): Box | undefined {
  const box = layout?.boxes.find((candidate) => candidate.item === item);
  const inner = box && rest.length ? locate(box.inside, rest) : undefined;
  if (!box || !inner) return box;
  return { ...inner, x: box.x + insideCorner(box).x + inner.x, y: box.y + HEADER + inner.y };
}
