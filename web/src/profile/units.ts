const UNITS: [name: string, nanoseconds: number][] = [
  ["s", 1e9],
  ["ms", 1e6],
  ["µs", 1e3],
  ["ns", 1],
];

function unitOf(ns: number) {
  return UNITS.find(([, size]) => Math.abs(ns) >= 0.9995 * size) ?? UNITS[3];
}

/** About three digits, rounded as the terminal does. */
export function formatMs(ms: number): string {
  const size = Math.abs(ms);
  if (size >= 999.5) return `${(ms / 1000).toFixed(size < 9995 ? 2 : 1)} s`;
  if (size >= 0.9995 || size === 0) return `${ms.toFixed(size >= 99.95 || size === 0 ? 0 : 1)} ms`;
  return size >= 0.0009995 ? `${(ms * 1000).toFixed(size < 0.00995 ? 1 : 0)} µs` : `${(ms * 1e6).toFixed(0)} ns`;
}

/** Down to `precision` nanoseconds, without trailing zeros. */
export function formatExact(ns: number, precision = 1): string {
  const [name, size] = unitOf(ns || precision);
  const digits = Math.max(0, Math.min(12, Math.ceil(Math.log10(size / precision) - 1e-9)));
  const text = (ns / size).toFixed(size === 1 ? 3 : digits);
  return `${text.includes(".") ? text.replace(/\.?0+$/, "") : text} ${name}`;
}

export function formatBytes(bytes: number): string {
  const power = Math.min(4, Math.floor(Math.log2(Math.max(1, Math.abs(bytes))) / 10));
  return `${Number((bytes / 1024 ** power).toPrecision(4))} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}
