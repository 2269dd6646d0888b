import "./media.css";
import { IconButton } from "../shared/controls";
import { formatInteger, formatTime } from "../shared/format";
import { assign, mapParam } from "../shared/url";

/** By card, the step it was moved to, with `.N` for the Nth repeat of that step. Other cards follow the last step. */
const chosenSteps = mapParam("at");

export function chosenStep(id: string): { step: string; repeat: number } | null {
  const chosen = /^(-?\d{1,19})(?:\.(\d{1,9}))?$/.exec(chosenSteps.value.get(id) ?? "");
  return chosen && { step: chosen[1], repeat: Number(chosen[2] ?? 0) };
}

export function chosenIndex(id: string, steps: string[]): number {
  const chosen = chosenStep(id);
  const first = chosen ? steps.indexOf(chosen.step) : -1;
  return chosen && first >= 0 ? Math.min(first + chosen.repeat, steps.lastIndexOf(chosen.step)) : steps.length - 1;
}

export function StepSlider({ id, steps, wallTimes }: { id: string; steps: string[]; wallTimes?: (number | null)[] }) {
  const index = chosenIndex(id, steps);
  const last = steps.length - 1;
  const move = (to: number) => {
    const repeat = to - steps.indexOf(steps[to]);
    assign(chosenSteps, id, to === last ? null : repeat ? `${steps[to]}.${repeat}` : steps[to]);
  };
  if (last < 0) return <p class="muted">A restart replaced every step of this.</p>;
  return (
    <div class="step-slider">
      <span
        class="step"
        title={formatTime(wallTimes?.[index] ?? null)}
        style={{ minWidth: `${formatInteger(steps[last]).length + 5}ch` }}
      >
        Step <b>{formatInteger(steps[index])}</b>
      </span>
      {last > 0 && (
        <>
          <IconButton icon="back" label="Previous step" disabled={index === 0} onClick={() => move(index - 1)} />
          <input
            type="range"
            aria-label="Step"
            aria-valuetext={steps[index]}
            min={0}
            max={last}
            value={index}
            onInput={(event) => move(event.currentTarget.valueAsNumber)}
          />
          <IconButton icon="chevron" label="Next step" disabled={index === last} onClick={() => move(index + 1)} />
        </>
      )}
    </div>
  );
}
