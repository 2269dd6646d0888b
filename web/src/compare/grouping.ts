// Which runs are averaged together in the charts.
import { computed } from "@preact/signals";
import { drawnRuns, ownerOf } from "../board/selection";
import { naturalOrder } from "../shared/format";
import { palette, SERIES_COLOURS } from "../shared/theme";
import { classifyHparams, isSeed } from "./seeds";
import { hparamNames, type Trial, trials } from "./table";
import { identity, settingText } from "./values";
import { baseline, groupBy } from "./view";

// The forms of `groupBy`.
export const BY_HPARAM = "hparam:";
export const BY_NAME = "name:";
export const OVER_SEEDS = "seeds";

const seeded = computed(() => trials.value.filter(({ hparams }) => [...hparams.keys()].some(isSeed)));
export const namesBesideSeeds = computed(() => classifyHparams(seeded.value, [...hparamNames.value]));

/** Gives a trial's group, as a key and a label. Undefined if the trial keeps a line of its own. */
type Grouper = (trial: Trial) => [key: string, label: string] | undefined;

function byHparams(names: string[]): Grouper {
  return ({ hparams }) => {
    const pairs = names.flatMap((name) => (hparams.has(name) ? [[name, hparams.get(name) ?? ""] as const] : []));
    const label = pairs.map(([name, value]) => `${name}=${settingText(value)}`).join(", ");
    return [JSON.stringify(pairs.map(([name, value]) => [name, identity(value)])), label || "all seeds"];
  };
}

const grouper = computed((): Grouper | string | null => {
  const by = groupBy.value;
  if (by.startsWith(BY_HPARAM)) {
    const name = by.slice(BY_HPARAM.length);
    return (trial) => (trial.hparams.has(name) ? byHparams([name])(trial) : undefined);
  }
  if (by === OVER_SEEDS) {
    const [known, groupOf] = [new Set(seeded.value), byHparams(namesBesideSeeds.value.settings)];
    return (trial) => (known.has(trial) ? groupOf(trial) : undefined);
  }
  if (!by.startsWith(BY_NAME) || by === BY_NAME) return null;
  try {
    const pattern = new RegExp(by.slice(BY_NAME.length));
    return ({ name }) => {
      const match = pattern.exec(name);
      const captured = match && (match.length > 1 ? match.slice(1) : [match[0]]);
      return captured ? [JSON.stringify(captured), captured.filter(Boolean).join(", ") || "(empty)"] : undefined;
    };
  } catch {
    return "The pattern is not a regular expression, so nothing is grouped.";
  }
});

export const groupingError = computed(() => (typeof grouper.value === "string" ? grouper.value : null));
export const isGrouping = computed(() => typeof grouper.value === "function");

/** Maps each run to its group. A trial's parts are grouped separately, so training and validation never mix. */
export const groupOfRun = computed(() => {
  const groupOf = grouper.value;
  const [groups, labels, taken] = [new Map<string, string>(), new Map<string, string>(), new Set<string>()];
  for (const trial of typeof groupOf === "function" ? trials.value : []) {
    const [key, label] = (groupOf as Grouper)(trial) ?? [];
    for (const [own, run] of key === undefined ? [] : trial.members) {
      const part = ownerOf(run) === run ? own : "";
      const whole = JSON.stringify([key, part]);
      let name = labels.get(whole) ?? (part ? `${label} · ${part}` : (label ?? ""));
      while (!labels.has(whole) && taken.has(name)) name += "′";
      labels.set(whole, name);
      taken.add(name);
      groups.set(run, name);
    }
  }
  return groups;
});

export const baselineRuns = computed(() => baseline.value?.members.map(([, run]) => run) ?? []);

/** Splits runs into groups and ungrouped runs. */
export function splitIntoGroups(runs: string[]): { groups: [string, string[]][]; alone: string[] } {
  const groups = new Map<string, string[]>();
  const alone: string[] = [];
  for (const run of runs) {
    const group = groupOfRun.value.get(run);
    if (group === undefined) alone.push(run);
    else if (!groups.get(group)?.push(run)) groups.set(group, [run]);
  }
  return { groups: [...groups].sort(([a], [b]) => naturalOrder(a, b)), alone };
}

/** Numbers the groups first and then the ungrouped runs, so that the two do not share colours. */
const colourNumbers = computed(() => {
  const drawn = drawnRuns.value.filter((run) => run.tags.has("scalars")).map((run) => ownerOf(run.name));
  const { groups, alone } = splitIntoGroups([...new Set(drawn)]);
  return {
    groups: new Map(groups.map(([name], index) => [name, index])),
    alone: new Map(alone.map((name, index) => [name, groups.length + index])),
  };
});

export const groupColour = (group: string) =>
  palette.value.series[(colourNumbers.value.groups.get(group) ?? 0) % SERIES_COLOURS];

/** While runs are grouped, each takes its group's colour. */
export function colourWhileGrouped(run: string): string | undefined {
  if (!isGrouping.value) return undefined;
  const group = groupOfRun.value.get(run);
  const { groups, alone } = colourNumbers.value;
  const number = group === undefined ? alone.get(run) : groups.get(group);
  return number === undefined ? palette.value.muted : palette.value.series[number % SERIES_COLOURS];
}
