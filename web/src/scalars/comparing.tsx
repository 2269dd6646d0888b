// The comparison features of a scalar chart: groups, a baseline, overlaid tags, and a metric on the x axis.
import { useState } from "preact/hooks";
import { hasTag, type Run, runsByName } from "../board/logs";
import { draws, ownerOf, shownRunsWith } from "../board/selection";
import { shownTags } from "../board/TagPage";
import { Chooser, SPREADS } from "../compare/controls";
import { baselineRuns, groupColour, splitIntoGroups } from "../compare/grouping";
import { table } from "../compare/table";
import { groupBy, spread } from "../compare/view";
import { IconButton } from "../shared/controls";
import { counted } from "../shared/format";
import { palette } from "../shared/theme";
import { toggle } from "../shared/url";
import type { Line, LineQuery } from "./lines";
import { overlays, xAxis, xMetric } from "./view";

export type LineName = Pick<Line, "run" | "tag"> & { group?: object };

const overlayKey = (tag: string, other: string) => JSON.stringify([tag, other]);
export const isBaseline = ({ run, group }: LineName) => !group && baselineRuns.value.includes(run);

export const runOrGroup = ({ run, group }: LineName) => (group ? run : ownerOf(run));

/** The tag, followed by the tags overlaid on it. */
export function withOverlaid(tag: string): string[] {
  const others = [...overlays.value].flatMap((key) => {
    try {
      const [under, over] = JSON.parse(key);
      return under === tag && over !== tag && typeof over === "string" ? [over] : [];
    } catch {
      return [];
    }
  });
  return [tag, ...others];
}

export function OverlayButton({ tag }: { tag: string }) {
  const [choosing, setChoosing] = useState(false);
  const drawn = withOverlaid(tag);
  const choices = () =>
    [...new Set([...shownTags("scalars").map((item) => item.tag), ...drawn])]
      .filter((other) => other !== tag)
      .map((other) => ({
        label: other,
        checked: drawn.includes(other),
        toggle: () => toggle(overlays, overlayKey(tag, other)),
      }));
  return (
    <>
      <IconButton icon="plus" label="Overlay other tags" pressed={drawn.length > 1} onClick={() => setChoosing(true)} />
      {choosing && <Chooser title={`Overlay on ${tag}`} choices={choices()} onClose={() => setChoosing(false)} />}
    </>
  );
}

/** The baseline is drawn whatever is ticked or filtered. */
export function chartRuns(tags: string[]): Run[] {
  const pinned = baselineRuns.value.flatMap((name) => runsByName.value.get(name) ?? []);
  const runsWithData = pinned.filter((run) => tags.some((tag) => draws(run, "scalars", tag)));
  return [...new Set([...shownRunsWith("scalars", tags), ...runsWithData])];
}

/** The baseline run gets a line of its own, and still counts towards its group's mean. */
export function requestedLines(tags: string[]): Pick<LineQuery, "runs" | "groups" | "spread" | "against"> {
  const { groups, alone } = splitIntoGroups(shownRunsWith("scalars", tags).map((run) => run.name));
  const pinned = chartRuns(tags).flatMap(({ name }) => (baselineRuns.value.includes(name) ? [name] : []));
  return {
    runs: [...alone.filter((name) => !pinned.includes(name)), ...pinned],
    ...(groups.length ? { groups, spread: spread.value } : {}),
    ...(xAxis.value === "metric" ? { against: xMetric.value } : {}),
  };
}

/** Whether all of a group's runs reach its last point. If not, the last value is not the group's mean. */
export const allRunsReachEnd = ({ group }: Line) => !group || group.counts[group.counts.length - 1] === group.members;

/** Charts wait for the groups, since drawing the single runs first would flicker. */
export const awaitsGroups = () => Boolean(groupBy.value) && !table.value;

/** The colour of a group's mean or of the baseline. Undefined for other lines, which have their run's colour. */
export function comparedColour(line: LineName): string | undefined {
  if (line.group) return groupColour(line.run);
  if (!isBaseline(line)) return undefined;
  const first = baselineRuns.value.find((name) => runsByName.value.get(name)?.tags.get("scalars")?.has(line.tag));
  return line.run === first ? palette.value.text : palette.value.muted;
}

export function ComparingNotes({ query, lines }: { query: LineQuery; lines: Line[] }) {
  const groups = lines.flatMap((line) => line.group ?? []);
  const asked = [...query.runs, ...(query.groups ?? []).flatMap(([, names]) => names)];
  const { against } = query;
  const lacks = (name: string) => {
    const run = runsByName.value.get(name);
    return against !== undefined && run && !hasTag(run, "scalars", against);
  };
  const lacking = new Set(asked.filter(lacks)).size;
  const someRunsEndEarly = groups.some(({ members, counts, leftOut }) =>
    counts.some((count, at) => count + leftOut[at] < members),
  );
  return (
    <>
      {against !== undefined && <span>Across: {against}</span>}
      {lacking > 0 && <span class="caveat">{counted(lacking, "run lacks", "runs lack")} that metric</span>}
      {lines.some((line) => line.doublesBack) && <span>Dots: it both rises and falls</span>}
      {groups.length > 0 &&
        (groups.length === 1 || groups.some(({ members }) => members > 1) ? (
          <span>Mean, {SPREADS[query.spread ?? "deviation"]}</span>
        ) : (
          <span class="caveat">One run in each group: nothing is averaged</span>
        ))}
      {someRunsEndEarly && <span class="caveat">Not every run covers the whole axis</span>}
      {groups.some(({ leftOut }) => leftOut.some(Boolean)) && (
        <span class="caveat">✕ Means leave out NaN and infinite values</span>
      )}
    </>
  );
}
