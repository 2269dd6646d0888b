// Histograms one behind the other, the latest in front.
import { useMemo } from "preact/hooks";
import { nearestIndex } from "../scalars/lines";
import { formatNumber } from "../shared/format";
import { type Frame, fitDomain } from "../shared/plot/axes";
import { Marks, Plot, type Pointer, type Scene } from "../shared/plot/Plot";
import type { Histograms } from "./data";
import { StepTooltip } from "./StepTooltip";

/** How much of the plot's height the tallest histogram takes. */
const RIDGE_SHARE = 0.4;

export function Ridges({
  data,
  colour,
  label,
  overlaid,
}: {
  data: Histograms;
  colour: string;
  label: string;
  overlaid: boolean;
}) {
  const { edges, counts } = data;
  const steps = data.steps.map(Number);
  const tallest = Math.max(1e-300, ...counts.map((row) => Math.max(...row)));
  const [first, last] = [steps[0], steps[steps.length - 1]];
  const flat = overlaid || !(first < last);
  const heightAt = (frame: Frame, index: number, count: number) =>
    flat ? frame.y(count) : frame.y(steps[index]) - (count / tallest) * RIDGE_SHARE * (frame.bottom - frame.top);
  const middle = (bin: number) => edges[bin] / 2 + edges[bin + 1] / 2;
  const outline = (frame: Frame, index: number) => {
    const corners = [
      [edges[0], 0],
      ...counts[index].map((count, bin) => [middle(bin), count]),
      [edges[edges.length - 1], 0],
    ];
    return `M${corners.map(([value, count]) => `${frame.x(value)} ${heightAt(frame, index, count)}`).join("L")}`;
  };

  const scene = useMemo(
    (): Scene => ({
      x: { kind: "linear", domain: fitDomain(edges[0], edges[edges.length - 1], "linear") },
      y: flat
        ? { kind: "linear", domain: [0, tallest * 1.05] }
        : {
            kind: "integer",
            domain: [last, first - ((last - first) * RIDGE_SHARE) / (1 - RIDGE_SHARE)],
            ticksWithin: [first, last],
          },
      *draw(context, frame, colours) {
        for (const index of steps.keys()) {
          const path = new Path2D(outline(frame, index));
          const recency = (index + 1) / steps.length;
          if (!flat) {
            context.globalAlpha = 0.85;
            context.fillStyle = colours.surface;
            context.fill(path);
          }
          context.fillStyle = context.strokeStyle = colour;
          context.globalAlpha = flat ? 0.25 : 0.12 + 0.45 * recency;
          if (!flat || recency === 1) context.fill(path);
          context.globalAlpha = flat ? 0.12 + 0.88 * recency ** 3 : 0.9;
          context.stroke(path);
          yield;
        }
      },
    }),
    [data, colour, flat],
  );

  const overlay = (frame: Frame, pointer: Pointer | null) => {
    if (!pointer) return null;
    const bin = nearestIndex(
      counts[0].map((_, index) => middle(index)),
      frame.xAt(pointer.x),
    );
    const gaps = counts.map((row, index) => Math.abs(heightAt(frame, index, flat ? row[bin] : 0) - pointer.y));
    const index = gaps.lastIndexOf(Math.min(...gaps));
    return (
      <>
        <Marks>
          <path d={outline(frame, index)} stroke="var(--text)" stroke-width={1.5} />
          <circle cx={frame.x(middle(bin))} cy={heightAt(frame, index, counts[index][bin])} r={4} fill="var(--text)" />
        </Marks>
        <StepTooltip data={data} index={index}>
          <p>
            About {formatNumber(counts[index][bin], 3)} between {formatNumber(edges[bin], 4)} and{" "}
            {formatNumber(edges[bin + 1], 4)}
          </p>
        </StepTooltip>
      </>
    );
  };
  return <Plot label={label} scene={scene} overlay={overlay} />;
}
