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
function formatMoment(seconds: number, apart: number): string {
  const digits = apart < 1 ? 2 : apart < 60 ? 1 : 0;
  if (seconds >= 60 && apart > Math.max(1, seconds / 20)) return formatDuration(seconds);
  const rounded = Number(seconds.toFixed(digits));
  const [hours, minutes] = [Math.floor(rounded / 3600), Math.floor(rounded / 60) % 60];
  const rest = `${Number((rounded % 60).toFixed(digits))}s`;
  return hours ? `${hours}h ${minutes}m ${rest}` : minutes ? `${minutes}m ${rest}` : rest;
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
