// Loads the table of trials. A trial is one training, which may span several runs, such as `train` and `validation`.
import { computed, signal } from "@preact/signals";
import { post } from "../shared/api";
import { naturalOrder } from "../shared/format";

export type Value = number | string | boolean;
export type Statistic = "last" | "min" | "max";
export type Outcome = Record<Statistic, { value: number; step: string }>;

export interface Trial {
  name: string;
  /** `part` is the run's role in the trial, such as `validation`. It is empty for the trial's own folder. */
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

/** JSON has no NaN or infinity, so those arrive as a list with one string. */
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
