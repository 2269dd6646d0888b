// Light or dark, and the colours that canvases take from the style sheet.
import { computed, effect, signal } from "@preact/signals";

const STORAGE_KEY = "stepsight-theme";
const system = matchMedia("(prefers-color-scheme: dark)");
const systemIsDark = signal(system.matches);
system.addEventListener("change", () => {
  systemIsDark.value = system.matches;
});

/** Storage is refused in some notebook frames. */
function withStorage<T>(use: (storage: Storage) => T): T | null {
  try {
    return use(localStorage);
  } catch {
    return null;
  }
}

const chosen = signal(withStorage((storage) => storage.getItem(STORAGE_KEY)));
export const isDark = computed(() => (chosen.value ? chosen.value === "dark" : systemIsDark.value));

export function toggleTheme(): void {
  const next = isDark.value ? "light" : "dark";
  chosen.value = next;
  withStorage((storage) => storage.setItem(STORAGE_KEY, next));
}

export const SERIES_COLOURS = 8;

export const palette = computed(() => {
  document.documentElement.dataset.theme = isDark.value ? "dark" : "light";
  const style = getComputedStyle(document.documentElement);
  const read = (name: string) => style.getPropertyValue(`--${name}`).trim();
  return {
    read,
    text: read("text"),
    muted: read("muted"),
    grid: read("grid"),
    line: read("line"),
    surface: read("surface"),
    font: read("font"),
    series: Array.from({ length: SERIES_COLOURS }, (_, index) => read(`series-${index}`)),
  };
});
export type Palette = typeof palette.value;

effect(() => void palette.value);
