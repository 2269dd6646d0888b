// Long lists that render only their visible items.
import type { ComponentChildren } from "preact";
import { useEffect, useRef, useState } from "preact/hooks";
import { useSize } from "./hooks";

const SPARE_ROWS = 10;

/** A scrolling list with rows of equal height. It fills the height that it is given. */
export function VirtualList<T>(props: {
  items: T[];
  rowHeight: number;
  label: string;
  children: (item: T) => ComponentChildren;
}) {
  const { items, rowHeight } = props;
  const box = useRef<HTMLDivElement>(null);
  const visibleRows = Math.ceil(useSize(box).height / rowHeight);
  const [topRow, setTopRow] = useState(0);
  const first = Math.max(0, Math.min(topRow, items.length - visibleRows) - SPARE_ROWS);
  return (
    <div
      class="virtual"
      ref={box}
      onScroll={(event) => setTopRow(Math.floor(event.currentTarget.scrollTop / rowHeight))}
    >
      <ul
        aria-label={props.label}
        style={{ height: `${items.length * rowHeight}px`, paddingTop: `${first * rowHeight}px` }}
      >
        {items.slice(first, first + visibleRows + 2 * SPARE_ROWS).map(props.children)}
      </ul>
    </div>
  );
}

/** Renders more of its items each time that the page is scrolled to their end. */
export function InfiniteList<T>({
  items,
  step,
  children,
}: {
  items: T[];
  step: number;
  children: (item: T) => ComponentChildren;
}) {
  const [count, setCount] = useState(step);
  const end = useRef<HTMLDivElement>(null);
  const more = items.length > count;
  useEffect(() => {
    if (!more || !end.current) return;
    const observer = new IntersectionObserver(([entry]) => entry.isIntersecting && setCount(count + step), {
      rootMargin: "400px",
    });
    observer.observe(end.current);
    return () => observer.disconnect();
  }, [more, count, step]);
  return (
    <>
      {items.slice(0, count).map(children)}
      {more && <div ref={end} class="list-end" />}
    </>
  );
}
