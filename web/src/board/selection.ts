// Which runs are shown, and in which colours.
import { batch, computed, signal } from "@preact/signals";
import { table } from "../compare/table";
import { matcher } from "../shared/format";
import { HUES, palette, SERIES_COLOURS } from "../shared/theme";
import { choiceParam, setParam, textParam, toggle } from "../shared/url";
import { hasTag, type Run, runs, runsByName } from "./logs";

export const runFilter = textParam("runs");
// Storing a default and its exceptions keeps the URL short, and decides whether new runs are shown.
const shownByDefault = choiceParam("show", ["all", "none"]);
const exceptions = setParam("except");

/** The run that the pointer is over in the run list. Charts highlight it. */
export const hoveredRun = signal<string | null>(null);

const parentOf = (name: string) => name.slice(0, Math.max(name.lastIndexOf("/"), 0)) || ".";

/** The runs that PyTorch's `add_hparams` created: each call writes to a new folder below the training run's. */
export const hparamsCalls = computed(() =>
  runs.value.filter(
    ({ name, tags }) => tags.get("hparams")?.size === 3 && name !== "." && runsByName.value.has(parentOf(name)),
  ),
);

/** Maps each of those to its training run. Until the table has loaded, folders named by a timestamp count. */
const owners = computed(() => {
  if (!hparamsCalls.value.length) return new Map<string, string>();
  const parts = new Map(table.value?.trials.flatMap(({ members }) => members.map(([part, run]) => [run, part])));
  const owned = hparamsCalls.value.filter(({ name }) =>
    parts.has(name) ? parts.get(name) === "hparams" : /(^|\/)\d{10}\.\d+$/.test(name),
  );
  return new Map(owned.map(({ name }) => [name, parentOf(name)]));
});

/** The run under which this one appears in the run list. For most runs, that is the run itself. */
export const ownerOf = (name: string) => owners.value.get(name) ?? name;

export const isTicked = (name: string) => (shownByDefault.value === "all") !== exceptions.value.has(ownerOf(name));
/** Changes whenever the user chooses other runs by their names. */
export const selectionKey = computed(() =>
  JSON.stringify([runFilter.value, shownByDefault.value, [...exceptions.value]]),
);
export const toggleRun = (name: string) => toggle(exceptions, ownerOf(name));

/** Null shows all. */
export function showOnly(names: string[] | null): void {
  batch(() => {
    shownByDefault.value = names ? "none" : "all";
    exceptions.value = new Set(names);
  });
}

export function tickRuns(names: string[], ticked: boolean): void {
  const changed = new Set(names);
  const all = runs.value.map((run) => run.name);
  const isOn = (name: string) => (changed.has(name) ? ticked : isTicked(name));
  const [on, off] = [all.filter(isOn), all.filter((name) => !isOn(name))];
  // Pick the default that needs fewer exceptions.
  batch(() => {
    shownByDefault.value = on.length < off.length ? "none" : "all";
    exceptions.value = new Set(on.length < off.length ? on : off);
  });
}

/** The runs that pass the runs table's filter; null while it has none. */
export const allowedRuns = signal<ReadonlySet<string> | null>(null);
/** Gives the colours of runs while they are grouped. */
export const recolour = signal<(name: string) => string | undefined>(() => undefined);

/** All runs except the folders that hold only hyperparameters, or only a sweep's `add_hparams` calls. */
export const showableRuns = computed(() => {
  const parents = new Set(hparamsCalls.value.map(({ name }) => parentOf(name)));
  const owning = new Set(owners.value.values());
  return runs.value.filter(({ name, tags, notices }) => {
    const isBare = tags.size ? tags.size === 1 && tags.has("hparams") : parents.has(name);
    return notices.length > 0 || owning.has(name) || !(isBare || owners.value.has(name));
  });
});
export const showableNames = computed(() => new Set(showableRuns.value.map((run) => run.name)));

export const listedByName = computed(() => {
  const { matches } = matcher(runFilter.value);
  return new Set(runs.value.map((run) => run.name).filter(matches));
});
export const listedRuns = computed(() =>
  showableRuns.value.filter(({ name }) => listedByName.value.has(name) && (allowedRuns.value?.has(name) ?? true)),
);
export const shownRuns = computed(() => listedRuns.value.filter((run) => isTicked(run.name)));

/** The shown runs plus their `add_hparams` folders, whose final metrics are drawn under the run's name. */
export const drawnRuns = computed(() => {
  if (!owners.value.size) return shownRuns.value;
  const shown = new Set(shownRuns.value.map((run) => run.name));
  return runs.value.filter(({ name }) => shown.has(ownerOf(name)));
});

/** Whether the run has this tag. An `add_hparams` metric is hidden if its training run has the same tag. */
export function draws(run: Run, kind: string, tag: string): boolean {
  const owner = runsByName.value.get(owners.value.get(run.name) ?? "");
  return hasTag(run, kind, tag) && !(owner && hasTag(owner, kind, tag));
}

export function shownRunsWith(kind: string, tags: string[]): Run[] {
  return drawnRuns.value.filter((run) => tags.some((tag) => draws(run, kind, tag)));
}

/** Colours are assigned by start time, so a new run changes none. Shown runs share one only if colours run out. */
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
  recolour.value(ownerOf(name)) ?? palette.value.series[colourNumbers.value.get(ownerOf(name)) ?? 0];
