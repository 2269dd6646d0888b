import "./health.css";
import { colourOf } from "../board/selection";
import { type Line, nearestIndex } from "../scalars/lines";
import type { Frame } from "../shared/plot/axes";
import { linkTo } from "../shared/url";
import { findingsByRun, gravestFirst } from "./findings";

const MOST_MARKS = 12;
const MOST_LABELS = 4;
const LABEL_HEIGHT = 19;

/** A flag on a chart where each finding about one of its lines begins. */
export function HealthMarks({ lines, frame, byStep }: { lines: Line[]; frame: Frame; byStep: boolean }) {
  const marks = lines
    .filter((line) => !line.superseded && line.xs.length)
    .flatMap((line) =>
      (findingsByRun.value.get(line.run) ?? []).flatMap((finding) => {
        if (finding.tag !== line.tag || !finding.step_range) return [];
        const [step] = finding.step_range;
        const x = frame.x(byStep ? step : xOfStep(line, step));
        return x >= frame.left - 1 && x <= frame.right + 1 ? [{ finding, x }] : [];
      }),
    )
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
