// Above the tracks: the minimap, the time axis and the steps.
import { scaleLinear } from "d3-scale";
import { useEffect, useRef } from "preact/hooks";
import { useSize } from "../../shared/hooks";
import { palette } from "../../shared/theme";
import type { Range } from "../../shared/url";
import { describeParts } from "../parts";
import { PARTS, type Step } from "../types";
import { formatExact, formatMs } from "../units";
import { prepare } from "./drawing";
import { trackPress } from "./gestures";
import { type HostLayout, moveView, padded, selected, stepRange, summedRange } from "./model";

const MINIMAP_PX = 28;
const MAX_STEPS = 300;
const CHARACTER_PX = 6.4;
const TICK_PX = 80;

interface Props {
  hosts: HostLayout[];
  range: Range;
  extent: Range;
}

/** A style that places `[start, end]` within `range`, without growing huge when zoomed far in. */
export function placed([start, end]: Range, range: Range) {
  const [left, right] = [start, end].map((time) => Math.min(Math.max((time - range[0]) / (range[1] - range[0]), 0), 1));
  return { left: `${100 * left}%`, width: `${100 * (right - left)}%` };
}

export function Header({ hosts, range, extent }: Props) {
  const axis = useRef<HTMLDivElement>(null);
  const { width } = useSize(axis);
  // Zoomed far in, times have many digits.
  const labelPx = range[0] / (range[1] - range[0]) > 1e5 ? 2 * TICK_PX : TICK_PX;
  const ticks = scaleLinear(range, [0, 1]).ticks(Math.min(9, Math.max(1, width / labelPx)));
  const gap = ticks[1] - ticks[0] || (range[1] - range[0]) / 10;
  return (
    <div class="timeline-header">
      <span class="muted">Whole capture</span>
      <Minimap hosts={hosts} range={range} extent={extent} />
      <span class="muted">Time</span>
      <div ref={axis} class="axis" title="Drag to sum a range" onPointerDown={(event) => selectRange(event, range)}>
        {ticks.map((tick) => (
          <span key={tick} style={{ left: placed([tick, tick], range).left }}>
            {formatExact(tick, gap)}
          </span>
        ))}
        {summedRange.value && <i class="summed" style={placed(summedRange.value, range)} />}
      </div>
      <div class="step-rows">
        {hosts.map((host) => (
          <Steps key={host.index} host={host} range={range} extent={extent} width={width} named={hosts.length > 1} />
        ))}
      </div>
    </div>
  );
}

export function selectRange(event: PointerEvent, range: Range): void {
  const timeAt = (share: number) => Number((range[0] + share * (range[1] - range[0])).toFixed(3));
  trackPress(event, ({ from, to }) => {
    const [start, end] = [timeAt(Math.min(from, to)), timeAt(Math.max(from, to))];
    summedRange.value = start < end ? [start, end] : null;
    selected.value = "";
  });
}

function Minimap({ hosts, range, extent }: Props) {
  const box = useRef<HTMLDivElement>(null);
  const canvas = useRef<HTMLCanvasElement>(null);
  const { width } = useSize(box);
  const colours = palette.value;
  useEffect(() => {
    const context = prepare(canvas.current, width, MINIMAP_PX);
    if (!context) return;
    const band = MINIMAP_PX / 2 / hosts.length;
    for (const [index, host] of hosts.entries()) {
      const bin = ((host.duration / extent[1]) * width) / host.waiting.length;
      for (const [half, shares] of [host.waiting, host.computing].entries()) {
        context.fillStyle = colours.read(half ? "part-compute" : "part-input");
        for (const [at, share] of shares.entries()) {
          const bottom = (2 * index + half + 1) * band;
          context.fillRect(
            (host.offset / extent[1]) * width + at * bin,
            bottom - share * band,
            bin + 0.5,
            share * band,
          );
        }
      }
    }
  }, [hosts, extent, width, colours]);
  const centreOn = (share: number) => {
    const half = (range[1] - range[0]) / 2;
    moveView([share * extent[1] - half, share * extent[1] + half], extent);
  };
  return (
    <div
      ref={box}
      class="minimap"
      title="Waiting for input above, computing below. Click or drag to move the view."
      onPointerDown={(event) => trackPress(event, ({ to }) => centreOn(to), centreOn)}
    >
      <canvas ref={canvas} />
      <i style={placed(range, extent)} />
    </div>
  );
}

/** The longest label that fits. */
function stepLabel({ number, ms }: Step, pixels: number): string | undefined {
  const labels = [`Step ${number} · ${formatMs(ms)}`, `${number} · ${formatMs(ms)}`, formatMs(ms), `#${number}`];
  return labels.find((label) => label.length * CHARACTER_PX <= pixels);
}

function Steps(props: Omit<Props, "hosts"> & { host: HostLayout; width: number; named: boolean }) {
  const { host, range, extent, width, named } = props;
  const inView = [...host.steps.entries()].filter(([, step]) => {
    const [start, end] = stepRange(host, step);
    return end > range[0] && start < range[1];
  });
  // If there are too many steps to tell apart, each button stands for several.
  const stride = Math.ceil(inView.length / MAX_STEPS);
  return (
    <>
      <span class="clipped">{named ? `${host.name} · Steps` : "Steps"}</span>
      <div class="steps">
        {inView.map(([index, step], at) => {
          if (at % stride) return null;
          const last = inView[Math.min(at + stride, inView.length) - 1][1];
          const span: Range = [stepRange(host, step)[0], stepRange(host, last)[1]];
          const id = `${host.index}:step:${index}`;
          const seen = (Math.min(span[1], range[1]) - Math.max(span[0], range[0])) / (range[1] - range[0]);
          const label = stride === 1 && stepLabel(step, seen * width);
          return (
            <button
              key={index}
              type="button"
              style={placed(span, range)}
              aria-label={`Step ${step.number}`}
              aria-pressed={selected.value === id}
              title={`Step ${step.number}: ${formatMs(step.ms)}\n${describeParts(step.parts_ms)}`}
              onClick={() => {
                selected.value = id;
                summedRange.value = null;
              }}
              onDblClick={() => moveView(padded(span, 0.04), extent)}
            >
              {label && <span class="clipped">{label}</span>}
              <i
                class={`part ${PARTS.reduce((most, part) => (step.parts_ms[part] > step.parts_ms[most] ? part : most))}`}
              />
            </button>
          );
        })}
      </div>
    </>
  );
}
