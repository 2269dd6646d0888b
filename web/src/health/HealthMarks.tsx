import "./health.css";
import { colourOf } from "../board/selection";
import { type Line, type LineQuery, nearestIndex } from "../scalars/lines";
import type { Frame } from "../shared/plot/axes";
import { linkTo } from "../shared/url";
import { type Finding, findingsByRun, gravestFirst } from "./findings";

const MOST_MARKS = 12;
const MOST_LABELS = 4;
const LABEL_HEIGHT = 19;

/** A flag on a chart where each finding about one of its lines, or about a run in one of its means, begins. */
export function HealthMarks({ lines, query, frame }: { lines: Line[]; query: LineQuery; frame: Frame }) {
  const groups = new Map(query.groups);
  const places = new Map<Finding, number>();
  for (const line of lines.filter(({ superseded, xs }) => !superseded && xs.length)) {
    // A mean has no steps of its own, so on any other axis there is no telling where one lies.
    const runs = !line.group ? [line.run] : query.axis === "step" ? (groups.get(line.run) ?? []) : [];
    for (const finding of runs.flatMap((run) => findingsByRun.value.get(run) ?? [])) {
      if (finding.tag !== line.tag || !finding.step_range) continue;
      const [step] = finding.step_range;
      places.set(finding, frame.x(query.axis === "step" ? step : xOfStep(line, step)));
    }
  }
  const marks = [...places]
    .map(([finding, x]) => ({ finding, x }))
    .filter(({ x }) => x >= frame.left - 1 && x <= frame.right + 1)
    .sort((a, b) => gravestFirst(a.finding, b.finding))
    .slice(0, MOST_MARKS);
  const labelled = marks.length <= MOST_LABELS;
  return (
    <>
      {marks.map(({ finding: { run, rule, severity, evidence }, x }, place) => (
        <div
          key={`${run}/${rule}/${severity}`}
          class={`health-mark ${severity} ${x > (frame.left + frame.right) / 2 ? "leftwards" : ""}`}
          style={{ left: `${x}px`, top: `${frame.top}px`, height: `${frame.bottom - frame.top}px` }}
        >
          <a
            href={linkTo("health", { about: run })}
            style={{ top: `${labelled ? place * LABEL_HEIGHT : 0}px` }}
            aria-label={`${rule} in ${run}`}
            title={`${run}: ${rule}\n${evidence}`}
            onPointerDown={(event) => event.stopPropagation()}
          >
            <i style={{ background: colourOf(run) }} />
            {labelled ? rule : "!"}
          </a>
        </div>
      ))}
    </>
  );
}

function xOfStep({ steps, xs }: Line, step: number): number {
  const numbers = Array.from(steps, Number);
  return step < numbers[0] || step > numbers[numbers.length - 1] ? Number.NaN : xs[nearestIndex(numbers, step)];
}
