// Decides which step each card shows: the one chosen on the card, else the one chosen for the page, else the latest.
import { batch, computed, signal } from "@preact/signals";
import { useEffect } from "preact/hooks";
import { assign, mapParam, textParam } from "../shared/url";

export interface StepChoice {
  step: string;
  /** Picks among several points logged at the same step. */
  repeat: number;
}

const LAST_REPEAT = 999_999_999;

/** By card, the step it was moved to, with `.N` for the Nth repeat of that step. */
const ownSteps = mapParam("at");
const pageStep = textParam("media_step");

/** Steps are text, since they can be too large for a number. Null if the text is not a step. */
export function parsedStep(typed: string): string | null {
  const digits = typed.replace(/[\s,_]/g, "");
  return /^-?\d{1,19}$/.test(digits) ? String(BigInt(digits)) : null;
}

export const sharedStep = computed(() => parsedStep(pageStep.value));
export const hasChoices = computed(() => sharedStep.value !== null || ownSteps.value.size > 0);

/** Sets the step of all cards. With null, they follow their latest step. */
export function shareStep(step: string | null): void {
  batch(() => {
    pageStep.value = step ?? "";
    ownSteps.value = new Map();
  });
}

export const chooseStep = (id: string, step: string | null) => assign(ownSteps, id, step);

export function chosenStep(id: string): StepChoice | null {
  const own = /^(-?\d{1,19})(?:\.(\d{1,9}))?$/.exec(ownSteps.value.get(id) ?? "");
  if (own) return { step: String(BigInt(own[1])), repeat: Number(own[2] ?? 0) };
  return sharedStep.value === null ? null : { step: sharedStep.value, repeat: LAST_REPEAT };
}

/** If the step is missing, picks the last one before it, or else the first. The server does the same. */
export function indexOf(choice: StepChoice | null, steps: string[]): number {
  if (!choice || !steps.length) return steps.length - 1;
  const wanted = BigInt(choice.step);
  const last = steps.findLastIndex((step) => BigInt(step) <= wanted);
  return steps[last] === choice.step ? Math.min(steps.indexOf(choice.step) + choice.repeat, last) : Math.max(last, 0);
}

const stepsByCard = signal<ReadonlyMap<object, string[]>>(new Map());

/** Adds a card's steps to the page's slider for as long as the card is mounted. */
export function useSharedSlider(steps: string[]): void {
  useEffect(() => {
    const card = {};
    stepsByCard.value = new Map(stepsByCard.peek()).set(card, steps);
    return () => {
      stepsByCard.value = new Map([...stepsByCard.peek()].filter(([other]) => other !== card));
    };
  }, [steps]);
}

/** Empty unless several cards have a slider. */
export const stepsOfAllCards = computed(() => {
  const lists = [...stepsByCard.value.values()];
  if (lists.filter((steps) => steps.length > 1).length < 2) return [];
  return [...new Set(lists.flat())]
    .map(BigInt)
    .sort((a, b) => Number(a - b))
    .map(String);
});
