// How values of mixed types are read, ordered and written. A value that a trial lacks is undefined.
import { naturalOrder } from "../shared/format";
import type { Value } from "./table";

const DECIMAL = /^[-+]?(\d+(\.\d*)?|\.\d+)(e[-+]?\d+)?$/i;

/** PyTorch logs True as 1, and YAML hands `1e-3` over as text. */
export function asNumber(value: Value | undefined): number | undefined {
  if (value === "inf" || value === "-inf") return value === "inf" ? Infinity : -Infinity;
  if (typeof value === "string") return DECIMAL.test(value) ? Number(value) : undefined;
  return value === undefined ? undefined : Number(value);
}

/** Shows every digit, so that different settings never look alike. But a float32 0.1 is shown as 0.1. */
export function settingText(value: Value): string {
  if (typeof value !== "number") return String(value);
  if (!Number.isFinite(value)) return Number.isNaN(value) ? "NaN" : value > 0 ? "∞" : "−∞";
  let shown = value;
  for (let digits = 1; digits <= 6 && !Number.isInteger(value); digits++) {
    const short = Number(value.toPrecision(digits));
    if (Math.fround(short) === value && String(value).length > 12) shown = short;
  }
  return shown !== 0 && Math.abs(shown) < 1e-4 ? shown.toExponential() : String(shown);
}

/** A key that is equal for equal settings, whichever writer logged them. Text such as 007 stays text. */
export function identity(value: Value): string {
  if (typeof value === "boolean") return String(Number(value));
  if (/^(true|false)$/i.test(String(value))) return String(Number(/^t/i.test(String(value))));
  const isExponent = typeof value === "string" && DECIMAL.test(value) && /e-/i.test(value);
  return settingText(isExponent ? Number(value) : value);
}

/** Sorts numbers, then text, then NaN, then missing values. `direction` reverses only within numbers and text. */
export function order(a: Value | undefined, b: Value | undefined, direction = 1): number {
  const rank = (value: Value | undefined, number: number | undefined) =>
    value === undefined ? 3 : number === undefined ? 1 : Number.isNaN(number) ? 2 : 0;
  const [x, y] = [asNumber(a), asNumber(b)];
  const [first, second] = [rank(a, x), rank(b, y)];
  if (first !== second || first > 1) return first - second;
  if (x === undefined || y === undefined) return direction * naturalOrder(String(a), String(b));
  return direction * (Number(x > y) - Number(x < y));
}
