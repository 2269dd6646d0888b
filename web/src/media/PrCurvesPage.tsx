import { useMemo } from "preact/hooks";
import { versionOf } from "../board/logs";
import { RunName } from "../board/RunName";
import { colourOf, shownRunsWith } from "../board/selection";
import { type DataKind, type Item, oneCard, TagCard, TagPage } from "../board/TagPage";
import { post, useLoaded } from "../shared/api";
import { Swatch } from "../shared/controls";
import { counted, formatInteger, formatNumber } from "../shared/format";
import type { Frame } from "../shared/plot/axes";
import { Marks, Plot, type Pointer, type Scene } from "../shared/plot/Plot";
import { Tooltip } from "../shared/plot/Tooltip";
import { Await } from "../shared/surfaces";
import { SharedStep, StepSlider } from "./StepSlider";
import { chosenStep, indexOf } from "./steps";

const PR_CURVES: DataKind = {
  id: "pr_curves",
  plural: "PR curves",
  example: `writer.add_pr_curve("spam", labels, probabilities, step)    # PyTorch`,
};
const COLUMNS = {
  thresholds: "Threshold",
  precision: "Precision",
  recall: "Recall",
  true_positives: "TP",
  false_positives: "FP",
  true_negatives: "TN",
  false_negatives: "FN",
};
const MAX_ROWS = 10;
const MAX_IN_LEGEND = 6;

type Column = keyof typeof COLUMNS;
type Curve = Record<Column, number[]> & { run: string; step: string };

/** A phone has no room for the counts. */
const cellClass = (title: string) => (/^[TF][PN]$/.test(title) ? "number minor" : "number");

export function PrCurvesPage() {
  return (
    <TagPage kind={PR_CURVES} itemsOf={oneCard} toolbar={<SharedStep />}>
      {(item) => (
        <TagCard key={item.id} item={item}>
          <CurvesAtStep item={item} />
        </TagCard>
      )}
    </TagPage>
  );
}

function CurvesAtStep({ item }: { item: Item }) {
  const id = `${PR_CURVES.id}/${item.id}`;
  const runs = shownRunsWith(PR_CURVES.id, [item.tag]);
  const query = { runs: runs.map((run) => run.name), tag: item.tag, step: chosenStep(id)?.step };
  const loaded = useLoaded(JSON.stringify([versionOf(runs), query]), async () => {
    const choice = chosenStep(id);
    const reply: { steps: string[]; curves: Curve[] } = await (await post("_api/pr_curves", query)).json();
    return { ...reply, step: reply.steps[indexOf(choice, reply.steps)], asked: query.runs.length };
  });
  return (
    <Await loaded={loaded}>
      {({ steps, curves, step, asked }) => (
        <div aria-busy={loaded.pending}>
          <StepSlider id={id} steps={steps} />
          <Curves curves={curves} label={`PR curves of ${item.tag}`} />
          <footer>
            <Legend curves={curves} step={step} />
            {asked > curves.length && (
              <span class="caveat">{counted(asked - curves.length, "run has", "runs have")} no curve by this step</span>
            )}
            <span>Precision (up) against recall (across)</span>
          </footer>
        </div>
      )}
    </Await>
  );
}

/** A run without a curve at the step shows its last one before it. */
function Legend({ curves, step }: { curves: Curve[]; step: string }) {
  const earlier = curves.filter((curve) => curve.step !== step).length;
  if (curves.length > MAX_IN_LEGEND) {
    return earlier ? <span class="caveat">{counted(earlier, "curve is", "curves are")} from earlier steps</span> : null;
  }
  return (
    <>
      {curves.map((curve) => (
        <span key={curve.run} class="legend" title={curve.run}>
          <Swatch colour={colourOf(curve.run)} />
          <RunName name={curve.run} />
          {curve.step !== step && <b class="caveat">step {formatInteger(curve.step)}</b>}
        </span>
      ))}
    </>
  );
}

function Curves({ curves, label }: { curves: Curve[]; label: string }) {
  const colours = curves.map(({ run }) => colourOf(run));
  const scene = useMemo(
    (): Scene => ({
      x: { kind: "linear", domain: [0, 1] },
      y: { kind: "linear", domain: [0, 1] },
      *draw(context, frame) {
        context.lineWidth = 1.75;
        context.lineCap = context.lineJoin = "round";
        for (const [number, { recall, precision }] of curves.entries()) {
          context.strokeStyle = colours[number];
          context.beginPath();
          // The tiny offset makes a curve of a single point show as a dot.
          context.moveTo(frame.x(recall[0]) + 0.1, frame.y(precision[0]));
          for (const [index, value] of recall.entries()) context.lineTo(frame.x(value), frame.y(precision[index]));
          context.stroke();
          yield;
        }
      },
    }),
    [curves, colours.join()],
  );
  const overlay = (frame: Frame, pointer: Pointer | null) => {
    if (!pointer || !curves.length) return null;
    const nearest = curves.map((curve) => {
      const gaps = curve.recall.map((recall, index) =>
        Math.hypot(4 * (frame.x(recall) - pointer.x), frame.y(curve.precision[index]) - pointer.y),
      );
      const gap = gaps.reduce((a, b) => Math.min(a, b));
      return { curve, gap, index: gaps.indexOf(gap) };
    });
    const rows = nearest
      .sort((a, b) => a.gap - b.gap)
      .slice(0, MAX_ROWS)
      .sort((a, b) => b.curve.precision[b.index] - a.curve.precision[a.index]);
    return (
      <>
        <Marks>
          {rows.map(({ curve, index }) => (
            <circle
              key={curve.run}
              cx={frame.x(curve.recall[index])}
              cy={frame.y(curve.precision[index])}
              r={4}
              fill={colourOf(curve.run)}
            />
          ))}
        </Marks>
        <Tooltip>
          <table>
            <thead>
              <tr>
                <th>Run</th>
                {["Step", ...Object.values(COLUMNS)].map((title) => (
                  <th key={title} class={cellClass(title)}>
                    {title}
                  </th>
                ))}
              </tr>
            </thead>
            <tbody>
              {rows.map(({ curve, index }) => (
                <tr key={curve.run}>
                  <td>
                    <Swatch colour={colourOf(curve.run)} />
                    <RunName name={curve.run} />
                  </td>
                  <td class="number">{formatInteger(curve.step)}</td>
                  {(Object.keys(COLUMNS) as Column[]).map((column) => (
                    <td key={column} class={cellClass(COLUMNS[column])}>
                      {formatNumber(curve[column][index], 3)}
                    </td>
                  ))}
                </tr>
              ))}
            </tbody>
          </table>
        </Tooltip>
      </>
    );
  };
  return <Plot label={label} scene={scene} overlay={overlay} />;
}
