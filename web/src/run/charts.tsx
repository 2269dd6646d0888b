// The charts of a run over time. They share one axis, and dragging on any of them chooses the range.
import type { ComponentChildren } from "preact";
import { useMemo } from "preact/hooks";
import { linkToCapture } from "../profile/captures";
import { formatMs } from "../profile/units";
import { Button } from "../shared/controls";
import { counted, formatNumber } from "../shared/format";
import type { Frame } from "../shared/plot/axes";
import { Marks, Plot, type Scene } from "../shared/plot/Plot";
import { Tooltip } from "../shared/plot/Tooltip";
import { Card } from "../shared/surfaces";
import type { Range } from "../shared/url";
import { BandLabel, sumOf } from "./bands";
import { BANDS, type Chart, type Process, type TraceMark } from "./types";
import { formatShare, formatSize, formatSpan } from "./units";
import { range } from "./view";

const TRACE_LABEL_PX = 64;
const FORMATS: Record<Chart["unit"], (value: number) => string> = {
  ms: (value) => formatMs(value).replace(/\.0+ /, " "),
  "per second": (value) => `${formatNumber(value < 1000 ? value : Math.round(value), 3)}/s`,
  cores: (value) => formatNumber(value, 3),
  bytes: formatSize,
  "bytes per second": (value) => `${formatSize(value)}/s`,
  percent: (value) => `${Math.round(value)}%`,
};

const endOf = ({ columns }: Process) => Math.max(0.001, ...columns.map(({ start_s, seconds }) => start_s + seconds));

interface TimePlotProps {
  label: string;
  scene: Scene;
  /** The tooltip for a moment of the run. */
  readout: (seconds: number) => ComponentChildren;
  children?: (frame: Frame) => ComponentChildren;
}

function TimePlot({ label, scene, readout, children }: TimePlotProps) {
  const end = scene.x.domain[1];
  const chosen = range.value;
  const choose = (next: Range | null) => {
    const isPart = next && (next[0] > 0 || next[1] < end);
    if (isPart && (next[1] <= 0 || next[0] >= end)) return;
    range.value = isPart ? [Math.max(0, next[0]), Math.min(next[1], Math.ceil(100 * end) / 100)] : null;
  };
  return (
    <Plot
      label={label}
      scene={scene}
      selected={chosen}
      onZoom={choose}
      overlay={(frame, pointer) => {
        const { left, right, top, bottom } = frame;
        const [from, to] = (chosen ?? [0, end]).map((at) => Math.min(Math.max(frame.x(at), left), right));
        const text = pointer && readout(frame.xAt(pointer.x));
        return (
          <>
            <Marks>
              {chosen && (
                <>
                  <rect class="outside" x={left} width={from - left} y={top} height={bottom - top} />
                  <rect class="outside" x={to} width={right - to} y={top} height={bottom - top} />
                  <rect class="chosen" x={from} width={to - from} y={top} height={bottom - top} />
                </>
              )}
              {pointer && <line class="cursor" x1={pointer.x} x2={pointer.x} y1={top} y2={bottom} />}
            </Marks>
            {children?.(frame)}
            {text && <Tooltip>{text}</Tooltip>}
          </>
        );
      }}
    />
  );
}

export function PhasesCard({ process, whose }: { process: Process; whose: string }) {
  const { columns, traces } = process;
  const end = endOf(process);
  const scene = useMemo(
    (): Scene => ({
      x: { kind: "duration", domain: [0, end] },
      y: { kind: "linear", domain: [0, 100], format: FORMATS.percent },
      draw(context, frame, colours) {
        const fills = BANDS.map((band) => colours.read(`phase-${band}`));
        // Edges fall on whole pixels of the screen, or a seam would show between the columns.
        const snap = (position: number) => Math.round(position * devicePixelRatio) / devicePixelRatio;
        for (const [index, { start_s: start, seconds, bands_s: parts }] of columns.entries()) {
          const [left, right] = [start, columns[index + 1]?.start_s ?? start + seconds].map((at) => snap(frame.x(at)));
          let below = 0;
          for (const [place, band] of BANDS.entries()) {
            const above = below + (100 * parts[band]) / (sumOf(parts) || 1);
            context.fillStyle = fills[place];
            context.fillRect(left, snap(frame.y(above)), right - left, snap(frame.y(below)) - snap(frame.y(above)));
            below = above;
          }
        }
        return undefined;
      },
    }),
    [columns, end],
  );
  const readout = (at: number) => {
    const column = columns.filter(({ start_s }) => start_s <= at).at(-1);
    if (!column) return null;
    const { start_s: start, seconds, steps, bands_s: parts } = column;
    return (
      <>
        <p class="muted">
          {formatSpan(start, start + seconds)}, {counted(Math.round(steps), "step")}
        </p>
        <Readings
          rows={BANDS.filter((band) => parts[band]).map((band) => [
            <BandLabel key={band} band={band} />,
            formatShare(parts[band], seconds),
          ])}
        />
      </>
    );
  };
  const clear = () => {
    range.value = null;
  };
  return (
    <Card
      title={`Phases over time${whose}`}
      subtitle="Drag across a chart to see the costly lines and the flame graph of that range."
    >
      <div class={traces.length ? "with-traces" : undefined}>
        <TimePlot label="Phases over time" scene={scene} readout={readout}>
          {(frame) => <TraceLinks traces={traces} frame={frame} />}
        </TimePlot>
      </div>
      <footer class="phases-footer">
        {BANDS.filter((band) => columns.some(({ bands_s }) => bands_s[band])).map((band) => (
          <BandLabel key={band} band={band} />
        ))}
        <span class="spacer" />
        {range.value && <Button onClick={clear}>Clear the range, {formatSpan(...range.value)}</Button>}
      </footer>
    </Card>
  );
}

function TraceLinks({ traces, frame }: { traces: TraceMark[]; frame: Frame }) {
  const places = traces.map(({ start_s, seconds }) => Math.min(frame.x(start_s + seconds / 2), frame.right));
  return (
    <>
      {traces.map(({ run, capture, first_step: first, steps }, index) => {
        const name = `Trace of ${counted(steps, "step")} from step ${first}`;
        const hasRoom = (places[index + 1] ?? frame.right + 12) - places[index] > TRACE_LABEL_PX;
        return (
          <a
            key={capture}
            class="trace-link"
            href={linkToCapture(run, capture)}
            title={name}
            aria-label={name}
            style={{ left: `${places[index]}px` }}
            // The plot would capture the pointer, and so take the click.
            onPointerDown={(event) => event.stopPropagation()}
          >
            {hasRoom && "Trace"}
          </a>
        );
      })}
    </>
  );
}

function Readings({ rows }: { rows: [label: ComponentChildren, value: string][] }) {
  return (
    <table>
      <tbody>
        {rows.map(([label, value], index) => (
          <tr key={index}>
            <td>{label}</td>
            <td class="number">{value}</td>
          </tr>
        ))}
      </tbody>
    </table>
  );
}

export function SystemCharts({ process }: { process: Process }) {
  const count = process.charts.length;
  return (
    <div class={count === 4 ? "cards system-charts pairs" : "cards system-charts"}>
      {process.charts.map((chart) => (
        <CurvesCard key={chart.title} chart={chart} end={endOf(process)} />
      ))}
    </div>
  );
}

function CurvesCard({ chart: { title, unit, curves }, end }: { chart: Chart; end: number }) {
  const scene = useMemo((): Scene => {
    const highest = Math.max(...curves.flatMap(({ points }) => points.map(([, , value]) => value)));
    return {
      x: { kind: "duration", domain: [0, end] },
      y: { kind: "linear", domain: [0, unit === "percent" ? 100 : 1.08 * highest || 1], format: FORMATS[unit] },
      draw(context, frame, colours) {
        context.lineWidth = 1.5;
        context.lineJoin = "round";
        for (const [index, { points }] of [...curves.entries()].reverse()) {
          const last = points[points.length - 1];
          context.beginPath();
          context.moveTo(frame.x(points[0][0]), frame.y(points[0][2]));
          for (const [from, to, value] of points) context.lineTo(frame.x((from + to) / 2), frame.y(value));
          context.lineTo(frame.x(last[1]), frame.y(last[2]));
          context.strokeStyle = colours.series[index];
          context.stroke();
        }
        return undefined;
      },
    };
  }, [curves, unit, end]);
  const label = (index: number) => (
    <span key={index} class="band-label">
      <i style={{ background: `var(--series-${index})` }} />
      {curves[index].name}
    </span>
  );
  const readout = (at: number) => {
    // Times are rounded, so neighbours may leave a small gap.
    const found = curves.map(({ points }) => points.find(([from, to]) => from - 1e-3 <= at && at <= to + 1e-3));
    const first = found.find(Boolean);
    return (
      first && (
        <>
          <p class="muted">{formatSpan(first[0], first[1])}</p>
          <Readings rows={found.map((point, index) => [label(index), point ? FORMATS[unit](point[2]) : "–"])} />
        </>
      )
    );
  };
  return (
    <Card title={unit === "cores" ? `${title}, in cores` : title}>
      <TimePlot label={title} scene={scene} readout={readout} />
      <footer>{curves.map((_, index) => label(index))}</footer>
    </Card>
  );
}
