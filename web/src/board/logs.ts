// The runs and tags that the server has, kept up to date while the page is visible.
import { batch, computed, signal } from "@preact/signals";
import { getJson, post } from "../shared/api";
import type { Level } from "../shared/surfaces";

export type Notice = [level: Level, text: string];
/** Maps kind to tag to description. Runs with the same tags share one object. */
export type TagSet = Map<string, Map<string, string>>;

export interface Run {
  name: string;
  /** Rises whenever the run's data changes. */
  version: number;
  started: number | null;
  lastWritten: number | null;
  notices: Notice[];
  tags: TagSet;
}

interface LogsStatus {
  epoch: string;
  version: number;
  title: string;
  location: string;
  loading: boolean;
  live: boolean;
  notices: Notice[];
}

interface LogsUpdate extends LogsStatus {
  names: string[] | null;
  runs: (Omit<Run, "tags"> & { tagSet: number | null })[];
  tagSets: Record<string, Record<string, string>>[];
}

const WAIT_S = 25;
const MIN_PAUSE_MS = 150;
const RETRY_MS = 2000;
const ACTIVITY_EVERY_MS = 30_000;

export const logs = signal<LogsStatus>({
  epoch: "",
  version: 0,
  title: "",
  location: "",
  loading: true,
  live: true,
  notices: [],
});
/** In the order of their names. */
export const runs = signal<Run[]>([]);
/** Why the last request for updates failed, if it did. */
export const outage = signal<string | null>(null);
export const runsByName = computed(() => new Map(runs.value.map((run) => [run.name, run])));
export const kindsLogged = computed(() => new Set(tagSetsOf(runs.value).flatMap((tags) => [...tags.keys()])));

export const tagSetsOf = (some: Run[]) => [...new Set(some.map((run) => run.tags))];
export const hasTag = (run: Run, kind: string, tag: string) => run.tags.get(kind)?.has(tag) ?? false;

/** Changes whenever the data of one of the runs does: put it in a `useLoaded` key. */
export function versionOf(some: Run[]): string {
  return `${logs.peek().epoch}/${some.reduce((latest, run) => Math.max(latest, run.version), 0)}`;
}

function apply({ names, runs: changed, tagSets, ...summary }: LogsUpdate): void {
  const known = new Map(runsByName.peek());
  const sets: TagSet[] = tagSets.map(
    (kinds) => new Map(Object.entries(kinds).map(([kind, tags]) => [kind, new Map(Object.entries(tags))])),
  );
  for (const { tagSet, ...run } of changed) {
    known.set(run.name, { ...run, tags: tagSet === null ? (known.get(run.name)?.tags ?? new Map()) : sets[tagSet] });
  }
  batch(() => {
    logs.value = summary;
    if (names || changed.length) runs.value = (names ?? [...known.keys()]).flatMap((name) => known.get(name) ?? []);
  });
}

const pause = (ms: number) => new Promise((resolve) => setTimeout(resolve, ms));

export async function pollLogs(): Promise<never> {
  for (;;) {
    const { epoch, version } = logs.peek();
    try {
      apply(await getJson<LogsUpdate>("_api/news", { epoch, version, wait: outage.peek() ? 0 : WAIT_S }));
      outage.value = null;
    } catch (error) {
      outage.value = (error as Error).message;
    }
    await pause(outage.peek() ? RETRY_MS : MIN_PAUSE_MS);
    // A hidden tab sends no requests, so the server can stop polling. Polling a bucket costs money.
    while (document.hidden)
      await new Promise((resolve) => document.addEventListener("visibilitychange", resolve, { once: true }));
  }
}

/** Reports user input, so that the hub can tell a dashboard in use from a forgotten tab. */
export function reportActivity(): void {
  let reportedAt = Number.NEGATIVE_INFINITY;
  const report = () => {
    if (performance.now() - reportedAt < ACTIVITY_EVERY_MS) return;
    reportedAt = performance.now();
    // An outage is already shown by pollLogs.
    post("_api/activity", null).catch(() => undefined);
  };
  for (const type of ["pointerdown", "pointermove", "keydown", "wheel"])
    addEventListener(type, report, { passive: true });
  report();
}
