import "./health.css";
import { logs, runsByName } from "../board/logs";
import { colourOf, shownRuns } from "../board/selection";
import { Workspace } from "../board/Workspace";
import { Button } from "../shared/controls";
import { counted, formatInteger } from "../shared/format";
import { Icon } from "../shared/Icon";
import { Banner } from "../shared/surfaces";
import { linkTo, numberParam, textParam } from "../shared/url";
import { type Finding, gravestFirst, health, healthFailure, type Skipped, tagRoles } from "./findings";

const AT_A_TIME = 50;
const NAMED_RUNS = 5;

/** The one run that a badge asked about. */
const about = textParam("about");
const listed = numberParam("findings", AT_A_TIME, 1, Number.MAX_SAFE_INTEGER);

export function HealthPage() {
  const names = new Set(about.value ? [about.value] : shownRuns.value.map((run) => run.name));
  const findings = (health.value?.findings ?? []).filter(({ run }) => names.has(run)).sort(gravestFirst);
  const skipped = (health.value?.skipped ?? [])
    .map((one) => ({ ...one, runs: one.runs.filter((run) => names.has(run)) }))
    .filter(({ runs }) => runs.length);
  return (
    <Workspace withRuns>
      <div class="health" aria-busy={!health.value}>
        {healthFailure.value && <Banner level="error">Health could not be checked. {healthFailure.value}</Banner>}
        {health.value?.problems.slice(0, NAMED_RUNS).map((problem) => (
          <Banner key={problem} level="warning">
            {problem}
          </Banner>
        ))}
        <header>
          <h2>{health.value ? headline(findings, names) : logs.value.loading ? "Reading the runs…" : "Checking…"}</h2>
          {about.value && <a href={linkTo("health", { about: null })}>Show the other runs</a>}
        </header>
        {findings.slice(0, listed.value).map((finding) => (
          <FindingCard key={`${finding.run}/${finding.rule}/${finding.severity}`} finding={finding} />
        ))}
        {findings.length > listed.value && (
          <Button onClick={() => (listed.value += AT_A_TIME)}>
            Show more ({formatInteger(findings.length - listed.value)} left)
          </Button>
        )}
        {skipped.length > 0 && <NotChecked skipped={skipped} />}
        <label class="health-roles">
          <span>
            <b>Tags with other names.</b> The roles are loss, validation-loss, gradient-norm, learning-rate, throughput
            and ignore.
          </span>
          <input
            type="text"
            placeholder="loss=objective, ignore=aux/*"
            defaultValue={tagRoles.value}
            onChange={(event) => (tagRoles.value = event.currentTarget.value)}
          />
        </label>
      </div>
    </Workspace>
  );
}

function headline(findings: Finding[], names: Set<string>): string {
  if (!names.size) return "No run is selected";
  const sick = new Set(findings.map(({ run }) => run)).size;
  const unjudged = (health.value?.unjudged ?? []).filter((run) => names.has(run)).length;
  const whole = about.value || counted(names.size, "run");
  if (sick) return `${counted(findings.length, "finding")} in ${names.size > 1 ? `${sick} of ` : ""}${whole}`;
  if (unjudged === names.size) return "No findings, but there is no loss or gradient to judge by";
  return `No findings in ${whole}${unjudged ? `, of which ${formatInteger(unjudged)} had no loss or gradient to judge by` : ""}`;
}

function FindingCard({ finding }: { finding: Finding }) {
  const { run, rule, severity, tag, step_range: steps } = finding;
  const page = runsByName.value
    .get(run)
    ?.tags.get("scalars")
    ?.has(tag ?? "")
    ? "scalars"
    : "histograms";
  const exactly = `^${tag?.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&")}$`;
  const view = { tags: exactly, show: "none", except: run, runs: null, zoom: null, x: null, about: null };
  return (
    <article class={`health-finding ${severity}`} aria-label={`${rule} in ${run}`}>
      <header>
        <Icon name={severity} />
        <h3>{rule}</h3>
        <span class="severity">{severity}</span>
        <span class="run clipped" style={{ "--colour": colourOf(run) }}>
          {run}
        </span>
        {steps && (
          <span class="muted">
            {steps[0] === steps[1] ? `step ${formatInteger(steps[0])}` : `steps ${steps.map(formatInteger).join("–")}`}
          </span>
        )}
        {tag !== null && <a href={linkTo(page, view)}>Show the chart</a>}
      </header>
      <p>{withCode(finding.evidence)}</p>
      <p>
        <b>Try: </b>
        {withCode(finding.advice)}
      </p>
    </article>
  );
}

function NotChecked({ skipped }: { skipped: Skipped[] }) {
  const reasons = [...new Set(skipped.map(({ reason }) => reason))];
  return (
    <section aria-label="Not checked">
      <h2>Not checked</h2>
      {reasons.map((reason) => {
        const alike = skipped.filter((one) => one.reason === reason);
        const runs = [...new Set(alike.flatMap((one) => one.runs))];
        return (
          <p key={reason}>
            <b>{alike.map(({ rule }) => rule).join(", ")}</b>{" "}
            <span class="muted">in {runs.length > NAMED_RUNS ? counted(runs.length, "run") : runs.join(", ")}</span>
            <br />
            {withCode(reason.replaceAll("with `--tag ", "below, as `"))}
          </p>
        );
      })}
    </section>
  );
}

const withCode = (text: string) =>
  text.split(/`([^`]*)`/).map((piece, place) => (place % 2 ? <code key={place}>{piece}</code> : piece));
