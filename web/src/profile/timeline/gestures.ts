import { useEffect } from "preact/hooks";

const MIN_DRAG_PX = 3;

interface Drag {
  /** Shares of the element's width. */
  from: number;
  to: number;
  downPx: number;
}

/** Follows a press until its release: as a drag if the pointer moves, else as a click. */
export function trackPress(press: PointerEvent, onDrag: (drag: Drag) => void, onClick?: (share: number) => void): void {
  if (press.button !== 0) return;
  const element = press.currentTarget as HTMLElement;
  const { left, width } = element.getBoundingClientRect();
  const shareOf = ({ clientX }: PointerEvent) => (clientX - left) / width;
  const ended = new AbortController();
  let moved = false;
  element.setPointerCapture(press.pointerId);
  const move = (event: PointerEvent) => {
    moved ||= Math.hypot(event.clientX - press.clientX, event.clientY - press.clientY) > MIN_DRAG_PX;
    if (moved) onDrag({ from: shareOf(press), to: shareOf(event), downPx: event.clientY - press.clientY });
  };
  const release = (event: PointerEvent) => {
    ended.abort();
    if (!moved && event.type === "pointerup") onClick?.(shareOf(event));
  };
  element.addEventListener("pointermove", move, ended);
  element.addEventListener("pointerup", release, ended);
  element.addEventListener("pointercancel", release, ended);
}

/** Binds keys by their physical position, as games do for WASD. They are off while the user types in a field. */
export function useKeys(actions: Record<string, () => void>): void {
  useEffect(() => {
    const onKey = (event: KeyboardEvent) => {
      const typing = (event.target as Element).matches?.("textarea, select, input");
      if (typing || event.ctrlKey || event.metaKey || event.altKey || !Object.hasOwn(actions, event.code)) return;
      event.preventDefault();
      actions[event.code]();
    };
    addEventListener("keydown", onKey);
    return () => removeEventListener("keydown", onKey);
  }, [actions]);
}
