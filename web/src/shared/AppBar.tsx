import type { ComponentChildren } from "preact";
import { useLayoutEffect, useRef } from "preact/hooks";
import { IconButton } from "./controls";
import { useSize } from "./hooks";
import { isDark, toggleTheme } from "./theme";

export interface Tab {
  title: string;
  href: string;
  current: boolean;
}

/** The bar at the top of every page. `children` go on its right. */
export function AppBar({ tabs, children }: { tabs: Tab[]; children?: ComponentChildren }) {
  const bar = useRef<HTMLElement>(null);
  const { height } = useSize(bar);
  // Sticky elements below the bar need its height, which grows when the tabs wrap.
  useLayoutEffect(() => {
    if (height) document.documentElement.style.setProperty("--bar-height", `${bar.current?.offsetHeight}px`);
  }, [height]);
  return (
    <header class="app-bar" ref={bar}>
      <span class="brand">
        <svg viewBox="0 0 24 24" aria-hidden="true">
          <rect width="24" height="24" rx="6" />
          <path d="M5 7h4v5h5v5h5" />
        </svg>
        Stepsight
      </span>
      <nav aria-label="Pages">
        {tabs.map(({ title, href, current }) => (
          <a key={title} href={href} aria-current={current ? "page" : undefined}>
            {title}
          </a>
        ))}
      </nav>
      {children}
      <IconButton
        icon={isDark.value ? "sun" : "moon"}
        label={isDark.value ? "Light theme" : "Dark theme"}
        onClick={toggleTheme}
      />
    </header>
  );
}
