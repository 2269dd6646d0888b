// Builds a plot axis for a column: linear, logarithmic or categorical, depending on its values.
import { scaleLinear, scaleLog } from "d3-scale";
import { formatNumber } from "../shared/format";
import { type Column, DURATION } from "./columns";
import type { Trial, Value } from "./table";
import { asNumber, identity, order } from "./values";

const LOG_FROM_RATIO = 50;
const MAX_LABELS = 10;

export interface Scale {
  column: Column;
  log: boolean;
  /** From 0 to 1. Undefined for a value that is missing or not finite. */
  position: (trial: Trial) => number | undefined;
  ticks: { at: number; text: string }[];
  /** The inverse of `position`. Categorical axes have none. */
  numberAt?: (at: number) => number;
}

export function makeScale(column: Column, among: Trial[]): Scale {
  const isPlottable = (value: Value | undefined): value is Value =>
    value !== undefined && (typeof value !== "number" || Number.isFinite(value));
  const values = among.map(column.read).filter(isPlottable);
  const distinct = [...new Map(values.map((value) => [identity(value), value])).values()].sort(order);
  const numbers = distinct.map((value) => (typeof value === "boolean" ? Number.NaN : (asNumber(value) ?? Number.NaN)));
  const positionBy = (position: (value: Value) => number | undefined) => (trial: Trial) => {
    const value = column.read(trial);
    return isPlottable(value) ? position(value) : undefined;
  };
  const [low, high] = [numbers[0], numbers[numbers.length - 1]];
  if (!numbers.every(Number.isFinite) || !(low < high) || !Number.isFinite(high - low)) {
    const at = (index: number) => (index + 0.5) / distinct.length;
    const places = new Map(distinct.map((value, index) => [identity(value), at(index)]));
    const every = Math.ceil(distinct.length / MAX_LABELS);
    const ticks = distinct.flatMap((value, index) =>
      index % every ? [] : { at: at(index), text: column.text(value) },
    );
    return { column, log: false, ticks, position: positionBy((value) => places.get(identity(value))) };
  }
  const log = low > 0 && high / low >= LOG_FROM_RATIO && Number.isFinite(high / low);
  const scale = log ? scaleLog([low, high], [0, 1]) : scaleLinear([low, high], [0, 1]);
  const round = log ? scale.ticks(5).filter(scale.tickFormat(5)) : scale.ticks(5);
  const ticks: Scale["ticks"] = [];
  for (const value of column.kind === "hparam" && numbers.length <= 6 ? numbers : round) {
    const text = column === DURATION ? column.text(value) : formatNumber(value);
    if (!ticks.length || scale(value) - ticks[ticks.length - 1].at > 0.07) ticks.push({ at: scale(value), text });
  }
  return {
    column,
    log,
    ticks,
    numberAt: scale.invert,
    position: positionBy((value) => scale(Number(asNumber(value) ?? 0))),
  };
}

export const shortened = (text: string, most: number) => (text.length > most ? `…${text.slice(1 - most)}` : text);
