// The top of the Run page: how the run stands, its sentence and totals, and its findings.
import { linkToCapture } from "../profile/captures";
import { FindingBox } from "../profile/FindingBox";
import { formatMs } from "../profile/units";
import { apiUrl } from "../shared/api";
import { formatInteger, formatTime } from "../shared/format";
import { Prose } from "../shared/Prose";
import { Banner, Card } from "../shared/surfaces";
import { linkTo } from "../shared/url";
import { BandLabel, BandsBar, sumOf, TRAINING } from "./bands";
import { showCosts } from "./Costs";
import { BANDS, type ListedRun, PHASES, type RunSummary } from "./types";
import { formatSeconds, formatShare, formatSize } from "./units";

const STATES = { running: "Running", silent: "Silent", finished: "Finished", failed: "Failed", killed: "Killed" };
const NAMED_RANKS = 4;

export function StateBanner({ shown: { state, silentS }, exception }: { shown: ListedRun; exception?: string | null }) {
  if (state === "failed")
    return (
      <Banner level="error">
        The script failed{exception ? ` with ${exception}` : ""}. The figures cover it up to the error.
      </Banner>
    );
  if (state === "killed") return <Banner level="error">The job was killed. The figures cover it up to then.</Banner>;
  const names = Object.keys(silentS);
  if (!names.length) return null;
  const seconds = Math.min(...Object.values(silentS));
  const since = seconds < 120 ? `${seconds} s` : formatSeconds(seconds);
  const more = names.length > NAMED_RANKS ? ` and ${names.length - NAMED_RANKS} more` : "";
  return (
    <Banner level="warning">
      {state === "silent"
        ? `This run is marked as running, but has written nothing for ${since}. It may have been suspended or lost with its machine, or this folder may be an old copy.`
        : `Nothing has come from ${names.slice(0, NAMED_RANKS).join(", ")}${more} for ${since}, while the other ranks go on writing.`}
    </Banner>
  );
}

export function Verdict({ shown, summary }: { shown: ListedRun; summary: RunSummary }) {
  const { run, ranks } = summary;
  const seconds = (ranks.find(({ name }) => name === summary.lead) ?? ranks[0]).bands_s;
  const setting = [
    run.run !== "." && run.run,
    run.script,
    formatTime(run.started),
    summary.framework,
    ranks.length > 1 && `${ranks.length} processes`,
  ];
  const totals = {
    Steps: formatInteger(run.steps),
    "Mean step": run.steps ? formatMs(run.step_ms) : "–",
    Training: run.training_s ? formatSeconds(run.training_s) : "–",
    "In all": formatSeconds(run.seconds),
    "Peak memory": run.peak_memory_bytes ? formatSize(run.peak_memory_bytes) : "–",
  };
  return (
    <section class="card verdict" aria-label="Verdict">
      <p class="setting">
        <span class="muted">
          <span class="run-state" data-state={shown.state} role="status">
            {STATES[shown.state]}
          </span>
          {setting.filter(Boolean).join(" · ")}
        </span>
        <a
          href={apiUrl("_api/run/report", { run: shown.run, job: shown.job })}
          download={`${shown.job}.report.html`}
          title="This page as one file that needs no server, for a ticket"
        >
          Download the HTML report
        </a>
      </p>
      <h1>{run.summary}</h1>
      <BandsBar seconds={seconds} bands={BANDS} whole={sumOf(seconds)} />
      <ul class="parts-legend">
        {BANDS.filter((band) => seconds[band]).map((band) => (
          <li key={band}>
            <BandLabel band={band} />
            <b>{formatSeconds(seconds[band])}</b>
            {TRAINING.some((other) => other === band) && (
              <span class="muted" title="Its share of training">
                {formatShare(seconds[band], sumOf(seconds, TRAINING))}
              </span>
            )}
          </li>
        ))}
        {run.training_s > 0 && <li class="muted">Shares are of training.</li>}
      </ul>
      <dl class="run-totals">
        {Object.entries(totals).map(([name, value]) => (
          <div key={name}>
            <dt>{name}</dt>
            <dd>{value}</dd>
          </div>
        ))}
      </dl>
    </section>
  );
}

export function Findings({ summary: { run, findings, rules, skipped } }: { summary: RunSummary }) {
  return (
    <Card title="Findings" subtitle={findings.length > 1 && "Bugs come first, and then what could save the most time."}>
      {findings.map((finding, index) => {
        const phase = PHASES.find((one) => one === rules[finding.rule].part);
        return (
          <FindingBox key={index} finding={finding} rule={rules[finding.rule]}>
            {finding.capture !== null ? (
              <a href={linkToCapture(finding.run, finding.capture)}>Show the trace</a>
            ) : finding.run !== run.run ? (
              <a href={linkTo("health", { about: finding.run })}>Show its health</a>
            ) : (
              phase && (
                <a href={linkTo("run", { phase, rank: null, during: null, frame: null })} onClick={showCosts}>
                  Show its lines
                </a>
              )
            )}
          </FindingBox>
        );
      })}
      {!findings.length && (
        <p>{run.steps ? "No findings: no rule found a problem in this run." : "There are no steps to judge."}</p>
      )}
      {skipped.map((reason) => (
        <p key={reason} class="caveat unchecked">
          <Prose text={reason} />
        </p>
      ))}
    </Card>
  );
}
