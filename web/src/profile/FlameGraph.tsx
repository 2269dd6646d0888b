import { useState } from "preact/hooks";
import { matcher } from "../shared/format";
import type { Param } from "../shared/url";

export interface FlameNode<Self> {
  /** Tells the same frame in a newer tree. */
  id?: string;
  name: string;
  ms: number;
  children: Self[];
}

interface FlameProps<Node> {
  root: Node;
  search: string;
  /** What a frame's tooltip says between its name and its share. */
  describe: (frame: Node) => string;
  /** A CSS colour, or null for a frame that should stay in the background. */
  hue: (frame: Node) => string | null;
  /** The id of the frame that is zoomed into. Without it, a new tree zooms out. */
  zoom?: Param<string>;
}

interface Placed<Node> {
  path: Node[];
  left: number;
  width: number;
}

const ROW_PX = 20;
const MIN_WIDTH = 0.002;

export function FlameGraph<Node extends FlameNode<Node>>({ root, search, describe, hue, zoom }: FlameProps<Node>) {
  const [zoomed, setZoomed] = useState([root]);
  const focus = (zoom ? pathTo(root, zoom.value) : zoomed[0] === root && zoomed) || [root];
  const placed = layOut(focus);
  const { matches } = matcher(search);
  // The graph is one stop for the Tab key, and the arrow keys move within it.
  const move = (event: KeyboardEvent, from: number) => {
    const { path } = placed[from];
    const inRow = (by: number) => placed.filter((other) => other.path.length === path.length + by);
    const targets: Record<string, Placed<Node> | undefined> = {
      ArrowLeft: inRow(0)[inRow(0).indexOf(placed[from]) - 1],
      ArrowRight: inRow(0)[inRow(0).indexOf(placed[from]) + 1],
      ArrowUp: inRow(-1).find((other) => other.path.at(-1) === path.at(-2)),
      ArrowDown: inRow(1).find((other) => other.path.at(-2) === path.at(-1)),
    };
    if (!(event.key in targets) || event.altKey || event.metaKey) return;
    event.preventDefault();
    const buttons = (event.currentTarget as Element).parentElement?.querySelectorAll("button");
    buttons?.[placed.indexOf(targets[event.key] ?? placed[from])].focus();
  };
  return (
    <div class="flame">
      <div style={{ height: `${ROW_PX * Math.max(...placed.map(({ path }) => path.length))}px` }}>
        {placed.map(({ path, left, width }, index) => {
          const frame = path[path.length - 1];
          const share = ((100 * frame.ms) / (root.ms || 1)).toFixed(1);
          const colour = hue(frame);
          return (
            <button
              key={frame.id ?? path.map((node, depth) => path[depth - 1]?.children.indexOf(node)).join()}
              type="button"
              class={`clipped ${matches(frame.name) ? "" : "faded"} ${colour ? "" : "plain"}`}
              title={`${frame.name}\n${describe(frame)}, ${share}%`}
              tabIndex={frame === focus.at(-1) ? 0 : -1}
              style={{
                left: `${100 * left}%`,
                width: `${100 * width}%`,
                top: `${ROW_PX * (path.length - 1)}px`,
                "--hue": colour ?? undefined,
              }}
              onKeyDown={(event) => move(event, index)}
              onClick={() => {
                if (zoom) zoom.value = frame.id ?? "";
                else setZoomed(path);
              }}
            >
              <span>{frame.name}</span>
            </button>
          );
        })}
      </div>
    </div>
  );
}

function pathTo<Node extends FlameNode<Node>>(node: Node, id: string): Node[] | null {
  if (node.id === id) return [node];
  for (const child of node.children) {
    const rest = pathTo(child, id);
    if (rest) return [node, ...rest];
  }
  return null;
}

/** The last frame of `focus` fills the width, and so do its callers above it. */
function layOut<Node extends FlameNode<Node>>(focus: Node[]): Placed<Node>[] {
  const placed = focus.slice(0, -1).map((_, depth) => ({ path: focus.slice(0, depth + 1), left: 0, width: 1 }));
  const place = (path: Node[], left: number, width: number) => {
    if (width < MIN_WIDTH) return;
    placed.push({ path, left, width });
    const { children, ms } = path[path.length - 1];
    // Spans that overlap without nesting can sum to more than the one around them.
    const total = Math.max(
      ms,
      children.reduce((sum, child) => sum + child.ms, 0),
    );
    let at = left;
    for (const child of children) {
      place([...path, child], at, (width * child.ms) / total);
      at += (width * child.ms) / total;
    }
  };
  place(focus, 0, 1);
  return placed;
}
