import { useState } from "preact/hooks";
import { matcher } from "../shared/format";
import { hueOf } from "./timeline/colours";
import { formatMs } from "./units";

export interface FlameNode {
  name: string;
  ms: number;
  calls: number;
  children: FlameNode[];
}

interface Placed {
  path: FlameNode[];
  left: number;
  width: number;
}

const ROW_PX = 20;
const MIN_WIDTH = 0.002;

export function FlameGraph({ root, divisor, search }: { root: FlameNode; divisor: number; search: string }) {
  const [zoomed, setZoomed] = useState([root]);
  const focus = zoomed[0] === root ? zoomed : [root];
  const placed: Placed[] = focus
    .slice(0, -1)
    .map((_, depth) => ({ path: focus.slice(0, depth + 1), left: 0, width: 1 }));
  const place = (path: FlameNode[], left: number, width: number) => {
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
  const { matches } = matcher(search);
  return (
    <div class="flame">
      <div style={{ height: `${ROW_PX * Math.max(...placed.map(({ path }) => path.length))}px` }}>
        {placed.map(({ path, left, width }) => {
          const frame = path[path.length - 1];
          const share = ((100 * frame.ms) / (root.ms || 1)).toFixed(1);
          return (
            <button
              key={`${path.length}:${left}`}
              type="button"
              class={matches(frame.name) ? "clipped" : "clipped faded"}
              title={`${frame.name}\n${formatMs(frame.ms / divisor)} a step, ${share}%`}
              style={{
                left: `${100 * left}%`,
                width: `${100 * width}%`,
                top: `${ROW_PX * (path.length - 1)}px`,
                "--hue": `var(--series-${hueOf(frame.name)})`,
              }}
              onClick={() => setZoomed(path)}
            >
              {width > 0.02 && frame.name}
            </button>
          );
        })}
      </div>
    </div>
  );
}
