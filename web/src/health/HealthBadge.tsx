import "./health.css";
import { linkTo } from "../shared/url";
import { findingsByRun } from "./findings";

/** A link that shows how many findings a run has, in the colour of the most severe. Nothing if it has none. */
export function HealthBadge({ run }: { run: string }) {
  const findings = findingsByRun.value.get(run);
  if (!findings) return null;
  const summary = findings.map(({ severity, rule }) => `${severity}: ${rule}`).join("\n");
  return (
    <a
      class={`health-badge ${findings[0].severity}`}
      href={linkTo("health", { about: run })}
      aria-label={`Health of ${run}: ${summary}`}
      title={summary}
    >
      <svg class="icon" viewBox="0 0 16 16" aria-hidden="true">
        <path d="M1.5 8.5h3l2-5 3 9 2-4h3" />
      </svg>
      {findings.length}
    </a>
  );
}
