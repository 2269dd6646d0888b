// The whole runs that the server has, and which of them, and what part of it, the page shows.
import { computed, signal } from "@preact/signals";
import { useEffect } from "preact/hooks";
import { logs, runs } from "../board/logs";
import { getJson } from "../shared/api";
import { choiceParam, linkTo, rangeParam, textParam } from "../shared/url";
import { type ListedRun, PHASES } from "./types";

const RETRY_S = 3;
/** The runs of scalars that `stepsight run` itself logs. */
const OWN_SCALARS = /(^|\/)\d{4}(_\d\d){5}_[0-9a-f]{4}\/(process|rank\d+\.)\d+$/;

/** Null until the first answer. */
export const hasRecords = signal<boolean | null>(null);
/** Oldest first. Null until the first answer. */
export const listed = signal<ListedRun[] | null>(null);
export const recordProblems = signal<string[]>([]);

export const folder = textParam("job_run");
export const jobId = textParam("job");
export const rank = textParam("rank");
/** In seconds from the process's start. */
export const range = rangeParam("during");
export const phase = choiceParam("phase", ["all", ...PHASES]);
export const frameId = textParam("frame");
export const frameSearch = textParam("frames");

/** The one in the URL, or else the newest. */
export const shownRun = computed(() =>
  jobId.value
    ? listed.value?.find(({ run, launchers }) => run === (folder.value || run) && launchers.includes(jobId.value))
    : listed.value?.at(-1),
);

/** A folder with logs of the user's own opens on those, as it does in TensorBoard. */
export const opensOnRun = () =>
  !logs.value.loading &&
  (hasRecords.value ?? runs.value.some(({ name }) => OWN_SCALARS.test(name))) &&
  runs.value.every(({ name, tags }) => !tags.size || OWN_SCALARS.test(name));

/** Clears what does not carry over to another run. */
export function linkToRun(target: { run: string; job: string } | null): string {
  const isShown = target && target.run === folder.value && target.job === jobId.value;
  const reset = { rank: null, during: null, phase: null, frame: null };
  return linkTo("run", isShown ? {} : { job_run: target?.run ?? null, job: target?.job ?? null, ...reset });
}

/** `ask` returns the seconds until its next call, or null to stop. A hidden tab asks nothing. */
async function poll(ask: () => Promise<number | null>, isStopped = () => false): Promise<void> {
  while (!isStopped()) {
    // pollLogs shows an outage.
    const everyS = await ask().catch(() => RETRY_S);
    if (everyS === null) return;
    await new Promise((resolve) => setTimeout(resolve, 1000 * everyS));
    while (document.hidden)
      await new Promise((resolve) => document.addEventListener("visibilitychange", resolve, { once: true }));
  }
}

export const pollForRecords = () =>
  poll(async () => {
    const { present, everyS } = await getJson<{ present: boolean; everyS: number }>("_api/run/present");
    hasRecords.value = present;
    return present ? null : everyS;
  });

/** Keeps the list up to date while the calling component is shown. */
export function useRunList(): void {
  useEffect(() => {
    let isStopped = false;
    const ask = async () => {
      const reply = await getJson<{ runs: ListedRun[]; problems: string[]; everyS: number }>("_api/run/list");
      reply.runs.sort((a, b) => a.started - b.started);
      if (JSON.stringify(reply.runs) !== JSON.stringify(listed.peek())) listed.value = reply.runs;
      if (String(reply.problems) !== String(recordProblems.peek())) recordProblems.value = reply.problems;
      return reply.everyS;
    };
    poll(ask, () => isStopped);
    return () => {
      isStopped = true;
      listed.value = null;
    };
  }, []);
}
