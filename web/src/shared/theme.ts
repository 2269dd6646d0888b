// The light and dark themes, and the colours that canvases read from the style sheet.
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

export const HUES = 8;
/** Each hue, then a darker and a lighter tone of each. Tones stay distinct for colour-blind readers too. */
export const SERIES_COLOURS = 3 * HUES;

function tones(hues: string[]): string[] {
  const mixed = (towards: number, share: number) =>
    hues.map((hue) => {
      const channels = [1, 3, 5].map((at) => Number.parseInt(hue.slice(at, at + 2), 16));
      return `rgb(${channels.map((channel) => Math.round(channel + (towards - channel) * share))})`;
    });
  return [...hues, ...mixed(0, isDark.value ? 0.24 : 0.38), ...mixed(255, isDark.value ? 0.5 : 0.32)];
}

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
    series: tones(Array.from({ length: HUES }, (_, index) => read(`series-${index}`))),
  };
});
export type Palette = typeof palette.value;

effect(() => void palette.value);
