import type { ComponentChildren } from "preact";
import { useLayoutEffect, useRef } from "preact/hooks";

const GAP = 8;

/** Appears below its parent, or above it if there is no room, so that it does not cover the data. */
export function Tooltip({ children }: { children: ComponentChildren }) {
  const tip = useRef<HTMLDivElement>(null);
  useLayoutEffect(() => {
    const owner = tip.current?.parentElement?.getBoundingClientRect();
    if (!tip.current || !owner) return;
    const { offsetWidth: width, offsetHeight: height } = tip.current;
    const fitsBelow = owner.bottom + height + GAP < innerHeight;
    const top = fitsBelow
      ? owner.bottom + 2
      : owner.top - height > GAP
        ? owner.top - height
        : innerHeight - height - GAP;
    tip.current.style.top = `${top}px`;
    tip.current.style.left = `${Math.max(GAP, Math.min(owner.left, innerWidth - width - 3 * GAP))}px`;
  });
  return (
    <div ref={tip} class="tooltip" role="tooltip" aria-live="polite">
      {children}
    </div>
  );
}
