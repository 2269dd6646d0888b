// The ranks of a run side by side, and the stages of its loader.
import { useState } from "preact/hooks";
import { formatMs } from "../profile/units";
import { Button } from "../shared/controls";
import { counted } from "../shared/format";
import { Card } from "../shared/surfaces";
import { linkTo } from "../shared/url";
import { BandsBar, sumOf, TRAINING } from "./bands";
import type { ListedRun, Process, Rank, RunSummary } from "./types";

const FIRST_RANKS = 8;
/** A stage that causes less of the step than this is not called slow, even if it is the slowest. */
const SLOW_SHARE = 0.05;

export function Ranks({ shown, summary, chosen }: { shown: ListedRun; summary: RunSummary; chosen: string }) {
  const { ranks, run, lead } = summary;
  const [showsAll, setShowsAll] = useState(false);
  const longest = Math.max(...ranks.map(({ bands_s }) => sumOf(bands_s, TRAINING)));
  const severalHosts = ranks.some(({ host }) => host !== ranks[0].host);
  const troubleOf = ({ name, state }: Rank) =>
    Object.hasOwn(shown.silentS, name) ? "silent" : ["failed", "killed"].includes(state) && state;
  const rows = ranks.filter((one, place) => showsAll || place < FIRST_RANKS || [lead, chosen].includes(one.name));
  return (
    <Card
      title="Ranks"
      subtitle={`Their training by phase. The figures above are those of ${lead}. Choose a rank to see it below.`}
    >
      <table class="table bars ranks">
        <tbody>
          {rows.map((one) => (
            <tr key={one.name}>
              <td>
                <a href={linkTo("run", { rank: one.name })} aria-current={one.name === chosen ? "true" : undefined}>
                  {one.name}
                </a>
                {one.name === run.straggler && <span class="slow-mark">straggler</span>}
                {troubleOf(one) && <span class="worse"> {troubleOf(one)}</span>}
              </td>
              {severalHosts && (
                <td class="muted clipped host" title={one.host}>
                  {one.host}
                </td>
              )}
              <td class="number">
                {counted(one.steps, "step")}
                {one.steps > 0 && ` of ${formatMs(one.step_ms)}`}
              </td>
              <td>
                <BandsBar seconds={one.bands_s} bands={TRAINING} whole={longest} />
              </td>
            </tr>
          ))}
        </tbody>
      </table>
      {rows.length < ranks.length && (
        <footer>
          <Button onClick={() => setShowsAll(true)}>Show all {ranks.length}</Button>
        </footer>
      )}
    </Card>
  );
}

export function Stages({ process: { loader, stages, step_ms: stepMs }, whose }: { process: Process; whose: string }) {
  if (!stages.length) return null;
  const longest = Math.max(...stages.map(({ wait_ms }) => wait_ms ?? 0));
  const facts = [
    loader?.dataset ? `${loader.kind}(${loader.dataset})` : loader?.kind,
    loader?.source && `at ${loader.source}`,
    loader?.workers && `with ${counted(loader.workers, "worker")}`,
  ].filter(Boolean);
  return (
    <Card
      title={`Loader${whose}`}
      subtitle={`${facts.length ? `${facts.join(" ")}. ` : ""}Per step, over the whole run: the part of the loop's wait that a stage causes, and its own work, summed over the workers.`}
    >
      <table class="table totals stages">
        <thead>
          <tr>
            <th>Stage</th>
            <th class="share">Share of a step</th>
            <th class="number">Waiting</th>
            <th class="number">Work</th>
          </tr>
        </thead>
        <tbody>
          {stages.map(({ name, source, wait_ms: wait, busy_ms: busy }, index) => (
            <tr key={index}>
              <td class="clipped" title={`${name} ${source ?? ""}`}>
                {name}
                {wait === longest && longest > SLOW_SHARE * stepMs && <span class="slow-mark">slow</span>}
                {source && <code class="muted">{source}</code>}
              </td>
              <td class="share">
                <span class="parts-bar meter">
                  <i class="part input" style={{ width: `${(100 * (wait ?? 0)) / (stepMs || 1)}%` }} />
                </span>
              </td>
              <td class="number">{formatMs(wait ?? 0)}</td>
              <td class="number">{formatMs(busy ?? 0)}</td>
            </tr>
          ))}
        </tbody>
      </table>
    </Card>
  );
}
