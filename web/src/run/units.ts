// Figures as the terminal writes them, so that the page and `diagnose` can be read side by side.
import { formatMs } from "../profile/units";
import { formatDuration } from "../shared/format";

const LONG_UNITS = { days: 86400, hours: 3600, minutes: 60 };

export function formatSeconds(seconds: number): string {
  for (const [name, length] of Object.entries(LONG_UNITS)) {
    if (seconds >= 2 * length) return `${(seconds / length).toFixed(seconds < 10 * length ? 1 : 0)} ${name}`;
  }
  return formatMs(1000 * seconds);
}

/** A time since the process's start. Keeps enough digits to tell it from one that is `apart` seconds away. */
export function formatMoment(seconds: number, apart: number): string {
  const rounded = (value: number) => Number(value.toFixed(apart < 1 ? 2 : apart < 60 ? 1 : 0));
  if (seconds < 59.5) return `${rounded(seconds)}s`;
  if (seconds < 3600 || apart > seconds / 20) return formatDuration(seconds);
  const whole = Math.round(seconds);
  return `${Math.floor(whole / 3600)}h ${Math.floor(whole / 60) % 60}m ${whole % 60}s`;
}

export const formatSpan = (start: number, end: number) =>
  `${formatMoment(start, end - start)} to ${formatMoment(end, end - start)}`;

export function formatSize(bytes: number): string {
  const power = Math.max(0, Math.min(4, Math.floor(Math.log10(bytes / 0.9995) / 3)));
  return `${Number((bytes / 1000 ** power).toPrecision(3))} ${["B", "kB", "MB", "GB", "TB"][power]}`;
}

export function formatShare(part: number, whole: number): string {
  const percent = whole > 0 ? Math.min(100, (100 * part) / whole) : 0;
  return percent > 0 && percent < 0.5 ? "<1%" : `${percent.toFixed(0)}%`;
}
