// Draws a distribution over steps: the median, with nested bands for wider and wider quantiles.
import { useMemo } from "preact/hooks";
import { nearestIndex } from "../scalars/lines";
import { formatNumber } from "../shared/format";
import { type Frame, fitDomain } from "../shared/plot/axes";
import { Marks, Plot, type Pointer, type Scene } from "../shared/plot/Plot";
import type { Range } from "../shared/url";
import { type Distributions, stepRange } from "./data";
import { StepTooltip } from "./StepTooltip";

const QUANTILES = ["Min", "7%", "16%", "31%", "Median", "69%", "84%", "93%", "Max"];
const MEDIAN = 4;
const LONE_STEP_WIDTH = 16;

export function Bands({ data, colour, label }: { data: Distributions; colour: string; label: string }) {
  const { quantiles } = data;
  const steps = data.steps.map(Number);
  const scene = useMemo((): Scene => {
    const finite = quantiles.flat().filter((value) => value !== null);
    const finiteSteps = [...steps.keys()].filter((index) => !quantiles[index].includes(null));
    const corners = (frame: Frame, level: number) =>
      finiteSteps.flatMap((index) => {
        const [x, y] = [frame.x(steps[index]), frame.y(quantiles[index][level] ?? 0)];
        return finiteSteps.length > 1
          ? `${x} ${y}`
          : [`${x - LONE_STEP_WIDTH / 2} ${y}`, `${x + LONE_STEP_WIDTH / 2} ${y}`];
      });
    return {
      x: { kind: "integer", domain: fitDomain(steps[0], steps[steps.length - 1], "integer") },
      y: { kind: "linear", domain: fitDomain(Math.min(...finite), Math.max(...finite), "linear", 0.05) },
      *draw(context, frame) {
        context.fillStyle = context.strokeStyle = colour;
        for (let level = 0; level < MEDIAN; level++) {
          context.globalAlpha = level ? 0.2 : 0.12;
          context.fill(
            new Path2D(`M${[...corners(frame, level), ...corners(frame, 2 * MEDIAN - level).reverse()].join("L")}`),
          );
          yield;
        }
        context.globalAlpha = 1;
        context.lineWidth = 1.5;
        context.stroke(new Path2D(`M${corners(frame, MEDIAN).join("L")}`));
      },
    };
  }, [data, colour]);

  const overlay = (frame: Frame, pointer: Pointer | null) => {
    if (!pointer) return null;
    const index = nearestIndex(steps, frame.xAt(pointer.x));
    const x = frame.x(steps[index]);
    return (
      <>
        <Marks>
          <line class="cursor" x1={x} x2={x} y1={frame.top} y2={frame.bottom} />
        </Marks>
        <StepTooltip data={data} index={index}>
          <table>
            <tbody>
              {[...QUANTILES.entries()].reverse().map(([level, name]) => (
                <tr key={name} class={level === MEDIAN ? "nearest" : ""}>
                  <th>{name}</th>
                  <td class="number">
                    {quantiles[index][level] === null ? "not finite" : formatNumber(quantiles[index][level], 4)}
                  </td>
                </tr>
              ))}
            </tbody>
          </table>
        </StepTooltip>
      </>
    );
  };
  const zoom = (range: Range | null) => {
    stepRange.value = range;
  };
  return <Plot label={label} scene={scene} overlay={overlay} onZoom={zoom} />;
}
