import "./health.css";
import { runsByName, versionOf } from "../board/logs";
import { colourOf } from "../board/selection";
import type { Line, LineQuery } from "../scalars/lines";
import { post, useLoaded } from "../shared/api";
import type { Frame } from "../shared/plot/axes";
import { linkTo } from "../shared/url";
import { type Finding, findingsByRun, mostSevereFirst } from "./findings";

const MAX_MARKS = 12;
const MAX_LABELS = 4;
const LABEL_HEIGHT = 19;

/** Flags on a chart where each finding begins. A finding about a grouped run is flagged on the group's mean. */
export function HealthMarks({ lines, query, frame }: { lines: Line[]; query: LineQuery; frame: Frame }) {
  const findings = findingsAbout(lines, query);
  const xOf = useXCoordinates(findings, query);
  const marks = findings
    .map((finding) => ({ finding, x: frame.x(xOf(finding)) }))
    .filter(({ x }) => x >= frame.left - 1 && x <= frame.right + 1)
    .sort((a, b) => mostSevereFirst(a.finding, b.finding))
    .slice(0, MAX_MARKS);
  const labelled = marks.length <= MAX_LABELS;
  return (
    <>
      {marks.map(({ finding: { run, rule, severity, evidence }, x }, index) => (
        <div
          key={`${run}/${rule}/${severity}`}
          class={`health-mark ${severity} ${x > (frame.left + frame.right) / 2 ? "leftwards" : ""}`}
          style={{ left: `${x}px`, top: `${frame.top}px`, height: `${frame.bottom - frame.top}px` }}
        >
          <a
            href={linkTo("health", { about: run })}
            style={{ top: `${labelled ? index * LABEL_HEIGHT : 0}px` }}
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

function findingsAbout(lines: Line[], query: LineQuery): Finding[] {
  const groups = new Map(query.groups);
  const found = lines
    .filter(({ superseded, xs }) => !superseded && xs.length)
    .flatMap((line) =>
      (line.group ? (groups.get(line.run) ?? []) : [line.run])
        .flatMap((run) => findingsByRun.value.get(run) ?? [])
        .filter(({ tag, step_range }) => tag === line.tag && step_range),
    );
  return [...new Set(found)];
}

const firstStep = ({ step_range }: Finding) => step_range?.[0] ?? Number.NaN;

/** Each finding's x coordinate. The server computes it, since means and reduced lines do not have every step. */
function useXCoordinates(findings: Finding[], { axis, against }: LineQuery): (finding: Finding) => number {
  const start = (finding: Finding) => [finding.run, finding.tag, firstStep(finding)];
  const keyOf = (finding: Finding) => JSON.stringify([axis, against, start(finding)]);
  const runs = findings.flatMap(({ run }) => runsByName.value.get(run) ?? []);
  const wanted = axis !== "step" && findings.length > 0;
  const { data } = useLoaded(wanted ? JSON.stringify([versionOf(runs), findings.map(keyOf)]) : null, async () => {
    const query = { steps: findings.map(start), ...(axis === "metric" ? { against } : { axis }) };
    const xs: (number | null)[] = await (await post("_api/places", query)).json();
    return new Map(findings.map((finding, index) => [keyOf(finding), xs[index]]));
  });
  return axis === "step" ? firstStep : (finding) => data?.get(keyOf(finding)) ?? Number.NaN;
}
