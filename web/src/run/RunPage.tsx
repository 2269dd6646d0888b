import "../profile/profile.css";
import "./run.css";
import { useEffect } from "preact/hooks";
import { Workspace } from "../board/Workspace";
import { getJson, useLoaded } from "../shared/api";
import { Select } from "../shared/controls";
import { formatTime } from "../shared/format";
import { Banner, Empty } from "../shared/surfaces";
import { linkTo, pageId } from "../shared/url";
import { Costs } from "./Costs";
import { PhasesCard, SystemCharts } from "./charts";
import { Optimizations } from "./Optimizations";
import { Findings, StateBanner, Verdict } from "./Summary";
import { Ranks, Stages } from "./tables";
import type { ListedRun, Process, RunSummary } from "./types";
import { jobId, linkToRun, listed, rank, recordProblems, shownRun, useRunList } from "./view";

const MAX_PROBLEMS = 5;

export function RunPage() {
  useRunList();
  const shown = shownRun.value;
  // Put the page and the run in the URL, so that neither new logs nor a newer run replace them under the reader.
  useEffect(() => {
    if (shown && !(jobId.value && pageId.value))
      location.replace(linkTo("run", { job_run: shown.run, job: shown.job }));
  }, [shown, jobId.value, pageId.value]);
  if (shown) return <OneRun key={`${shown.run}/${shown.started}`} shown={shown} />;
  return (
    <Workspace>
      <Problems texts={recordProblems.value} />
      {!listed.value ? (
        <Reading />
      ) : listed.value.length ? (
        <Empty title="This run is not in the log folder">
          <a href={linkToRun(null)}>Show the newest one</a>
        </Empty>
      ) : (
        <Empty title={recordProblems.value.length ? "No run can be read" : "No run yet"}>
          Start a script like this, and its whole run appears here as it goes.
          <pre>stepsight run --logdir LOGDIR train.py</pre>
        </Empty>
      )}
    </Workspace>
  );
}

function OneRun({ shown }: { shown: ListedRun }) {
  const address = { run: shown.run, job: shown.job };
  const summary = useLoaded(String(shown.version), () => getJson<RunSummary>("_api/run/summary", address));
  // Requests of their own, since the summary waits for the traces to be read.
  const ofRank = { ...address, rank: rank.value || undefined };
  const key = JSON.stringify([shown.version, ofRank]);
  const process = useLoaded(key, () => getJson<Process>("_api/run/process", ofRank));
  const { data } = summary;
  const several = data && data.ranks.length > 1;
  const whose = several && process.data ? ` of ${process.data.name}` : "";
  const errors = [summary.error, process.error].flatMap((error) => error ?? []);
  const hasToolbar = several || (listed.value?.length ?? 0) > 1;
  return (
    <Workspace toolbar={hasToolbar && <Pickers shown={shown} summary={data} />}>
      <div class="profile-column run-page">
        <Problems texts={[...new Set([...errors, ...recordProblems.value, ...(data?.problems ?? [])])]} />
        <StateBanner shown={shown} exception={data?.run.exception} />
        {data ? <Verdict shown={shown} summary={data} /> : !summary.error && <Reading />}
        {data && <Optimizations summary={data} />}
        {data && <Findings summary={data} />}
        {several && <Ranks shown={shown} summary={data} chosen={rank.value || data.lead} />}
        {process.data && (
          <>
            <PhasesCard process={process.data} whose={whose} />
            <Costs address={ofRank} version={key} process={process.data} whose={whose} />
            <Stages process={process.data} whose={whose} />
            <SystemCharts process={process.data} />
          </>
        )}
      </div>
    </Workspace>
  );
}

function Reading() {
  return (
    <p class="reading muted" aria-busy="true">
      Reading the run…
    </p>
  );
}

function Problems({ texts }: { texts: string[] }) {
  const more = texts.length > MAX_PROBLEMS ? [`${texts.length - MAX_PROBLEMS} more files cannot be read.`] : [];
  return (
    <>
      {[...texts.slice(0, MAX_PROBLEMS), ...more].map((text) => (
        <Banner key={text} level="error">
          {text}
        </Banner>
      ))}
    </>
  );
}

function Pickers({ shown, summary }: { shown: ListedRun; summary?: RunSummary }) {
  const all = [...(listed.value ?? [])].reverse();
  const idOf = ({ run, job }: ListedRun) => `${run}/${job}`;
  const label = ({ run, script, started, state }: ListedRun) =>
    [run !== "." && run, script, formatTime(started), state !== "finished" && state].filter(Boolean).join(" · ");
  return (
    <div class="run-pickers">
      {all.length > 1 && (
        <Select
          label="Run"
          value={idOf(shown)}
          choices={all.map((one) => [idOf(one), label(one)])}
          onChange={(id) => {
            location.hash = linkToRun(all.find((one) => idOf(one) === id) ?? null);
          }}
        />
      )}
      {summary && summary.ranks.length > 1 && (
        <Select
          label="Rank"
          value={rank.value || summary.lead}
          choices={summary.ranks.map(({ name }) => [
            name,
            name + (name === summary.run.straggler ? " (straggler)" : ""),
          ])}
          onChange={(name) => {
            rank.value = name;
          }}
        />
      )}
    </div>
  );
}
