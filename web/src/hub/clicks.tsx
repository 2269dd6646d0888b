// A change rearranges the page: Stop becomes Start, a dialog closes, and rows shift. The second half of a double
// click must not act on whatever is then under the pointer.
import { signal } from "@preact/signals";
import type { ComponentChildren } from "preact";

// Longer than systems allow between the halves of a double click.
const SETTLES_IN_MS = 800;
const unsettled = signal(0);

/** Disables every ActionButton while a change is in flight, and for a moment after. */
export function settling<T>(change: Promise<T>): Promise<T> {
  unsettled.value++;
  return change.finally(() => setTimeout(() => unsettled.value--, SETTLES_IN_MS));
}

/** A button that acts on a single click, with no form or confirmation. */
export function ActionButton(props: { onClick: () => void; kind?: "quiet"; children: ComponentChildren }) {
  return (
    <button
      type="button"
      class={`button ${props.kind ?? ""}`}
      aria-disabled={unsettled.value > 0}
      onClick={({ detail }) => detail > 1 || unsettled.peek() > 0 || props.onClick()}
    >
      {props.children}
    </button>
  );
}

/** Drops the later clicks of a series unless they hit the button or link that the first one did. */
export function ignoreStrayClicks(): void {
  let first: Element | null = null;
  const check = (event: MouseEvent) => {
    const control = (event.target as Element).closest("button, a");
    if (event.detail <= 1) first = control;
    else if (control && control !== first) {
      event.preventDefault();
      event.stopPropagation();
    }
  };
  addEventListener("click", check, { capture: true });
}
