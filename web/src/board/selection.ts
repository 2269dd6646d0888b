// Which runs are shown, and in which colours.
import { batch, computed, signal } from "@preact/signals";
import { matcher } from "../shared/format";
import { HUES, palette, SERIES_COLOURS } from "../shared/theme";
import { choiceParam, setParam, textParam, toggle } from "../shared/url";
import { hasTag, type Run, runs } from "./logs";

export const runFilter = textParam("runs");
// A rule and its exceptions keep the URL short, and say whether runs that appear later are shown.
const rule = choiceParam("show", ["all", "none"]);
const exceptions = setParam("except");

/** The run that the pointer is over in the run list. Charts bring it forward. */
export const pointedRun = signal<string | null>(null);

export const isTicked = (name: string) => (rule.value === "all") !== exceptions.value.has(name);
export const toggleRun = (name: string) => toggle(exceptions, name);

/** Null shows all. */
export function showOnly(names: string[] | null): void {
  batch(() => {
    rule.value = names ? "none" : "all";
    exceptions.value = new Set(names);
  });
}

export function tickRuns(names: string[], ticked: boolean): void {
  const changed = new Set(names);
  const all = runs.value.map((run) => run.name);
  const isOn = (name: string) => (changed.has(name) ? ticked : isTicked(name));
  const [on, off] = [all.filter(isOn), all.filter((name) => !isOn(name))];
  // Whichever keeps the URL shorter.
  batch(() => {
    rule.value = on.length < off.length ? "none" : "all";
    exceptions.value = new Set(on.length < off.length ? on : off);
  });
}

/** The runs that pass the runs table's filter; null while it has none. */
export const allowedRuns = signal<ReadonlySet<string> | null>(null);
/** Gives the colours of runs while they are grouped. */
export const recolour = signal<(name: string) => string | undefined>(() => undefined);

/** Each call of PyTorch's `add_hparams` makes a run. Without metrics it has nothing to show outside the table. */
export const showableRuns = computed(() =>
  runs.value.filter(({ tags, notices }) => !(tags.size === 1 && tags.has("hparams")) || notices.length > 0),
);

export const listedByName = computed(() => {
  const { matches } = matcher(runFilter.value);
  return new Set(runs.value.map((run) => run.name).filter(matches));
});
export const listedRuns = computed(() =>
  showableRuns.value.filter(({ name }) => listedByName.value.has(name) && (allowedRuns.value?.has(name) ?? true)),
);
export const shownRuns = computed(() => listedRuns.value.filter((run) => isTicked(run.name)));

export function shownRunsWith(kind: string, tags: string[]): Run[] {
  return shownRuns.value.filter((run) => tags.some((tag) => hasTag(run, kind, tag)));
}

/** Colours go round in the order in which runs began, so a new run changes none. A few shown runs never share one. */
const colourNumbers = computed(() => {
  const began = (run: Run) => run.started ?? Number.MAX_VALUE;
  const inOrder = [...showableRuns.value].sort((a, b) => began(a) - began(b));
  const colours = shownRuns.value.length > HUES ? SERIES_COLOURS : HUES;
  const numbers = new Map(inOrder.map((run, index) => [run.name, index % colours]));
  if (shownRuns.value.length > colours) return numbers;
  const free = new Set(Array(colours).keys());
  const clashing = shownRuns.value.filter((run) => !free.delete(numbers.get(run.name) ?? 0));
  const spare = [...free];
  for (const [index, run] of clashing.entries()) numbers.set(run.name, spare[index]);
  return numbers;
});

export const colourOf = (name: string) =>
  recolour.value(name) ?? palette.value.series[colourNumbers.value.get(name) ?? 0];
