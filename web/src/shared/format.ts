// Formats numbers, durations and times for display, and matches search text.
const grouped = new Intl.NumberFormat("en-US");
// Created on first use, because creating it loads the time zone data.
let dateAndTime: Intl.DateTimeFormat | undefined;

export const naturalOrder = new Intl.Collator("en", { numeric: true }).compare;

/** Steps may come as text or BigInt, since they can be too large for a number. */
export function formatInteger(value: number | bigint | string): string {
  return grouped.format(typeof value === "string" ? BigInt(value) : value);
}

export function formatNumber(value: number, digits = 6): string {
  if (!Number.isFinite(value)) return Number.isNaN(value) ? "NaN" : value > 0 ? "∞" : "−∞";
  const size = Math.abs(value);
  if (Number.isInteger(value) && size < 1e9) return grouped.format(value || 0);
  if (size >= 1e-4 && size < 1e6) return String(Number(value.toPrecision(digits)));
  return value.toExponential(digits - 1).replace(/\.?0*e\+?/, "e");
}

export function formatDuration(seconds: number): string {
  if (!Number.isFinite(seconds)) return "";
  if (seconds < 0) return `-${formatDuration(-seconds)}`;
  if (seconds < 59.95) return `${Number(seconds.toPrecision(3))}s`;
  const whole = Math.round(seconds);
  const parts = [
    `${Math.floor(whole / 86400)}d`,
    `${Math.floor(whole / 3600) % 24}h`,
    `${Math.floor(whole / 60) % 60}m`,
    `${whole % 60}s`,
  ];
  const first = parts.findIndex((part) => !part.startsWith("0"));
  return parts
    .slice(first, first + 2)
    .filter((part) => !part.startsWith("0"))
    .join(" ");
}

export function formatTime(seconds: number | null): string {
  const date = new Date((seconds ?? Number.NaN) * 1000);
  dateAndTime ??= new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "medium" });
  return Number.isNaN(date.getTime()) ? "" : dateAndTime.format(date);
}

export function counted(count: number, noun: string, plural = `${noun}s`): string {
  return `${grouped.format(count)} ${count === 1 ? noun : plural}`;
}

/** A search as the user types it: a regular expression, or plain text while it is not a valid one. */
export function matcher(search: string): { matches: (name: string) => boolean; isRegex: boolean } {
  try {
    const pattern = new RegExp(search, "i");
    return { matches: (name) => pattern.test(name), isRegex: true };
  } catch {
    return { matches: (name) => name.toLowerCase().includes(search.toLowerCase()), isRegex: false };
  }
}

export const formatSigned = (change: number) => `${change < 0 ? "−" : "+"}${formatNumber(Math.abs(change), 3)}`;
