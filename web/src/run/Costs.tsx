// Where the time of the chosen range and phase went: the costly lines, and the flame graph.
import { useState } from "preact/hooks";
import { FlameGraph } from "../profile/FlameGraph";
import { getJson, useLoaded } from "../shared/api";
import { Button, SearchBox, Segmented } from "../shared/controls";
import { counted } from "../shared/format";
import { Await, Card } from "../shared/surfaces";
import { BandLabel } from "./bands";
import { PHASES, type Process, type RangeCosts, type RunFrame } from "./types";
import { formatSeconds, formatShare, formatSpan } from "./units";
import { frameId, frameSearch, phase, range } from "./view";

const FIRST_LINES = 8;

export function showCosts(): void {
  document.querySelector(".run-filters")?.scrollIntoView();
}

interface CostsProps {
  address: Record<string, string | undefined>;
  version: string;
  process: Process;
  whose: string;
}

export function Costs({ address, version, process, whose }: CostsProps) {
  const [span, only] = [range.value, phase.value === "all" ? undefined : phase.value];
  const hasTrained = process.columns.some(({ bands_s }) => !bands_s.startup);
  const loaded = useLoaded(JSON.stringify([version, span, only]), async () => ({
    ...(await getJson<RangeCosts>("_api/run/range", { ...address, start: span?.[0], end: span?.[1], phase: only })),
    scope: span ? formatSpan(...span) : only === "startup" || !hasTrained ? "Start-up" : "All of training",
  }));
  const present = PHASES.filter((one) => one === only || process.columns.some(({ bands_s }) => bands_s[one]));
  const choices = Object.fromEntries([["all", "All phases"], ...present.map((one) => [one, one])]);
  const { data } = loaded;
  const steps = data && data.steps >= 0.5 ? `, ${counted(Math.round(data.steps), "step")}` : "";
  const scope = data ? `${data.scope}: ${formatSeconds(data.seconds)}${steps}.` : "";
  const nothing = (
    <p class="muted">
      {process.is_sampled ? "Nothing was sampled in this range and phase." : "This run's stacks could not be read."}
    </p>
  );
  return (
    <>
      <div class="profile-controls run-filters">
        <Segmented state={phase} label="Phase" choices={choices} />
        <SearchBox state={frameSearch} label="Search the flame graph" shortcut="/" />
      </div>
      <Card
        title={`Costly lines${whose}`}
        subtitle={`${scope} A wait for a worker counts for the line that the worker was on.`}
      >
        <Await loaded={loaded}>
          {(costs) =>
            costs.lines.length ? (
              <Lines costs={costs} />
            ) : hasStacks(costs) ? (
              <p class="muted">No line of your own code takes much of this time.</p>
            ) : (
              nothing
            )
          }
        </Await>
      </Card>
      <Card
        title={`Flame graph${whose}`}
        subtitle={`${scope} Your own lines are in their phase's colour, and libraries are grey. Click a frame to zoom in.`}
      >
        <Await loaded={loaded}>
          {(costs) =>
            hasStacks(costs) ? (
              <FlameGraph
                root={costs.flame}
                search={frameSearch.value}
                zoom={frameId}
                describe={(frame) => [frame.detail, formatSeconds(frame.ms / 1000)].filter(Boolean).join("\n")}
                hue={hueOf}
              />
            ) : (
              nothing
            )
          }
        </Await>
      </Card>
    </>
  );
}

const hasStacks = ({ flame }: RangeCosts) => flame.children.some(({ children }) => children.length);
const hueOf = ({ kind, phase }: RunFrame) => (kind === "user" || kind === "phase" ? `var(--phase-${phase})` : null);

function Lines({ costs: { lines, seconds } }: { costs: RangeCosts }) {
  const [showsAll, setShowsAll] = useState(false);
  return (
    <>
      <table class="table costly-lines">
        <tbody>
          {lines.slice(0, showsAll ? undefined : FIRST_LINES).map((line) => (
            <tr key={`${line.phase} ${line.source}`}>
              <td class="number">
                <b>{formatShare(line.seconds, seconds)}</b>
              </td>
              <td class="share">
                <span class="parts-bar meter">
                  <i class="band" data-band={line.phase} style={{ width: `${(100 * line.seconds) / seconds}%` }} />
                </span>
              </td>
              <td class="number">{formatSeconds(line.seconds)}</td>
              <td>
                <BandLabel band={line.phase} />
              </td>
              <td class="place">
                <span title={`in ${line.function}`}>{line.source}</span>
              </td>
              <td class="text">
                <code>{line.text}</code>
              </td>
            </tr>
          ))}
        </tbody>
      </table>
      {!showsAll && lines.length > FIRST_LINES && (
        <footer>
          <Button onClick={() => setShowsAll(true)}>Show all {lines.length}</Button>
        </footer>
      )}
    </>
  );
}
