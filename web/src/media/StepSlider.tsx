import "./media.css";
import { useLayoutEffect, useRef, useState } from "preact/hooks";
import { Button, IconButton } from "../shared/controls";
import { formatInteger, formatTime } from "../shared/format";
import {
  chooseStep,
  chosenStep,
  hasChoices,
  indexOf,
  parsedStep,
  sharedStep,
  shareStep,
  stepsOfAllCards,
  useSharedSlider,
} from "./steps";

interface SliderProps {
  id: string;
  steps: string[];
  wallTimes?: (number | null)[];
  /** Temporarily overrides the chosen index, as while a clip plays. */
  held?: number;
  onMove?: () => void;
}

export function StepSlider({ id, steps, wallTimes, held, onMove }: SliderProps) {
  const [typing, setTyping] = useState(false);
  useSharedSlider(steps);
  const choice = chosenStep(id);
  const index = held ?? indexOf(choice, steps);
  const last = steps.length - 1;
  const choose = (step: string | null) => {
    onMove?.();
    chooseStep(id, step);
  };
  const move = (to: number) => {
    const repeat = to - steps.indexOf(steps[to]);
    choose(to === last && sharedStep.value === null ? null : repeat ? `${steps[to]}.${repeat}` : steps[to]);
  };
  if (last < 0) return <p class="muted">A restart replaced all of these steps.</p>;
  return (
    <>
      <div class="step-slider">
        {typing ? (
          <StepField label="Go to step" step={steps[index]} onChange={choose} onDone={() => setTyping(false)} />
        ) : (
          <button
            type="button"
            class="step"
            title={`${formatTime(wallTimes?.[index] ?? null)}\nClick to type a step`.trim()}
            style={{ minWidth: `${formatInteger(steps[last]).length + 5}ch` }}
            onClick={() => setTyping(true)}
          >
            Step <b>{formatInteger(steps[index])}</b>
          </button>
        )}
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
      {choice && choice.step !== steps[index] && (
        <p class="caveat other-step">
          Nothing at step {formatInteger(choice.step)}. This is the{" "}
          {BigInt(steps[index]) < BigInt(choice.step) ? "last before" : "first after"} it.
        </p>
      )}
    </>
  );
}

/** Moves all cards at once. */
export function SharedStep() {
  const [step, steps] = [sharedStep.value, stepsOfAllCards.value];
  const index = indexOf(step === null ? null : { step, repeat: 0 }, steps);
  return (
    <div class="field shared-step">
      <span>All at step</span>
      <StepField label="All at step" step={step} onChange={shareStep} />
      {steps.length > 1 && (
        <input
          type="range"
          aria-label="Move all cards"
          aria-valuetext={steps[index]}
          min={0}
          max={steps.length - 1}
          value={index}
          onInput={({ currentTarget: { valueAsNumber: to } }) => shareStep(to === steps.length - 1 ? null : steps[to])}
        />
      )}
      <span style={{ visibility: hasChoices.value ? "visible" : "hidden" }}>
        <Button kind="quiet" title="Follow each run's last step" onClick={() => shareStep(null)}>
          Latest
        </Button>
      </span>
    </div>
  );
}

interface FieldProps {
  label: string;
  step: string | null;
  /** Null if it was emptied. */
  onChange: (step: string | null) => void;
  /** If given, the field takes the focus when it appears, and calls this when it loses the focus. */
  onDone?: () => void;
}

function StepField({ label, step, onChange, onDone }: FieldProps) {
  const input = useRef<HTMLInputElement>(null);
  // New data must not overwrite what is being typed.
  const [typed, setTyped] = useState<string | null>(null);
  useLayoutEffect(() => {
    if (!onDone) return;
    input.current?.focus();
    input.current?.select();
  }, []);
  const invalid = Boolean(typed?.trim()) && parsedStep(typed ?? "") === null;
  const finish = () => {
    if (typed !== null && !invalid) onChange(parsedStep(typed));
    setTyped(null);
    onDone?.();
  };
  return (
    <input
      ref={input}
      class="text-field step-field"
      inputMode="numeric"
      aria-label={label}
      aria-invalid={invalid}
      title={invalid ? "A step is a whole number" : undefined}
      placeholder="latest"
      value={typed ?? step ?? ""}
      onInput={(event) => setTyped(event.currentTarget.value)}
      onKeyDown={({ key }) => key === "Enter" && !invalid && finish()}
      onBlur={finish}
    />
  );
}
