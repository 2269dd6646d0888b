import type { ComponentChildren } from "preact";
import { formatInteger, formatTime } from "../shared/format";
import { Tooltip } from "../shared/plot/Tooltip";
import type { Sampled } from "./data";

export function StepTooltip({ data, index, children }: { data: Sampled; index: number; children: ComponentChildren }) {
  return (
    <Tooltip>
      <p>
        <b>Step {formatInteger(data.steps[index])}</b> <span class="muted">{formatTime(data.wallTimes[index])}</span>
      </p>
      {children}
    </Tooltip>
  );
}
