// The trials that the server has: each is one training, made of one run or of several.
import { computed, signal } from "@preact/signals";
import { post } from "../shared/api";
import { naturalOrder } from "../shared/format";

export type Value = number | string | boolean;
export type Statistic = "last" | "min" | "max";
export type Outcome = Record<Statistic, { value: number; step: string }>;

export interface Trial {
  name: string;
  /** A part is what a run is to its trial, such as `validation`. That of the trial's own folder is empty. */
  members: [part: string, run: string][];
  step: number | null;
  duration: number | null;
  hparams: Map<string, Value>;
  outcomes: Map<string, Outcome>;
}

interface Table {
  trials: Trial[];
  metrics: string[];
  /** The metrics whose outcomes were asked for. */
  loaded: Set<string>;
  problems: string[];
}

/** A non-finite number comes as text in a list. */
type Cell = Value | [string];
interface Reply {
  rows: (Omit<Trial, "hparams" | "outcomes"> & { hparams: [string, Cell][]; outcomes: ([Cell, string][] | null)[] })[];
  metrics: string[];
  problems: string[];
}

/** Null until something needs it. */
export const table = signal<Table | null>(null);
export const tableFailure = signal<string | null>(null);
export const trials = computed(() => table.value?.trials ?? []);
export const metricNames = computed(() => new Set(table.value?.metrics));
export const hparamNames = computed(() => {
  const names = new Set<string>();
  for (const trial of trials.value) for (const name of trial.hparams.keys()) names.add(name);
  return new Set([...names].sort(naturalOrder));
});

export const runsOf = (some: Trial[]) => some.flatMap(({ members }) => members.map(([, run]) => run));

const decoded = (cell: Cell) => (Array.isArray(cell) ? Number(cell[0]) : cell);

export async function loadTable(wanted: string[]): Promise<void> {
  const { rows, metrics, problems }: Reply = await (await post("_api/table", { metrics: wanted })).json();
  const toTrial = ({ hparams, outcomes, ...row }: Reply["rows"][number]): Trial => ({
    ...row,
    hparams: new Map(hparams.map(([name, cell]) => [name, decoded(cell)])),
    outcomes: new Map(
      outcomes.flatMap((readings, index) => {
        if (!readings) return [];
        const [last, min, max] = readings.map(([cell, step]) => ({ value: decoded(cell) as number, step }));
        return [[wanted[index], { last, min, max }]];
      }),
    ),
  });
  table.value = { trials: rows.map(toTrial), metrics, problems, loaded: new Set(wanted) };
}
