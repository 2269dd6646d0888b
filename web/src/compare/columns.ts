// The table's columns. A column reads one value from a trial, for display, sorting, filtering and plotting.
import { findingsByRun, health, mostSevereFirst } from "../health/findings";
import { formatDuration, formatInteger, formatNumber } from "../shared/format";
import type { Statistic, Trial, Value } from "./table";
import { identity, settingText } from "./values";

export interface Column {
  /** How the URL refers to the column. */
  id: string;
  kind: "built-in" | "hparam" | Statistic;
  name: string;
  read: (trial: Trial) => Value | undefined;
  text: (value: Value) => string;
}

const HEALTH_ORDER = ["error", "warning", "info", "ok"];

/** The most severe finding, or "ok". Undefined if no rule had the data to check the trial. */
function healthOf({ members }: Trial): string | undefined {
  const [worst] = members.flatMap(([, run]) => findingsByRun.value.get(run) ?? []).sort(mostSevereFirst);
  const unjudged = health.value?.unjudged;
  return worst?.severity ?? (unjudged && members.some(([, run]) => !unjudged.includes(run)) ? "ok" : undefined);
}

const builtIn = (name: string, read: Column["read"], text: Column["text"] = String): Column => ({
  id: name,
  kind: "built-in",
  name,
  read,
  text,
});
export const RUN = builtIn("run", (trial) => trial.name);
export const HEALTH = builtIn("health", healthOf);
export const DURATION = builtIn(
  "duration",
  (trial) => trial.duration ?? undefined,
  (seconds) => formatDuration(Number(seconds)),
);
export const STEP = builtIn(
  "step",
  (trial) => trial.step ?? undefined,
  (step) => formatInteger(Number(step)),
);
export const BUILT_IN_COLUMNS = [RUN, HEALTH, STEP, DURATION];

export const hparamColumn = (name: string): Column => ({
  id: `hparam:${name}`,
  kind: "hparam",
  name,
  read: (trial) => trial.hparams.get(name),
  // A random search draws numbers of 17 digits.
  text: (value) =>
    typeof value === "number" && !Number.isInteger(value) && settingText(value).length > 12
      ? formatNumber(value)
      : settingText(value),
});

export const metricColumn = (name: string, kind: Statistic): Column => ({
  id: `${kind}:${name}`,
  kind,
  name,
  read: (trial) => trial.outcomes.get(name)?.[kind].value,
  text: (value) => formatNumber(Number(value), 4),
});

export const isMetric = ({ kind }: Column) => kind !== "built-in" && kind !== "hparam";
export const titleOf = (column: Column) => (isMetric(column) ? `${column.kind}(${column.name})` : column.name);

export function sortKey(column: Column, trial: Trial): Value | undefined {
  const value = column.read(trial);
  return column === HEALTH && value !== undefined ? HEALTH_ORDER.indexOf(String(value)) : value;
}

/** Whether the trials have different values in this column. A missing value counts as different. */
export function differs(column: Column, among: Trial[]): boolean {
  const key = (value: Value | undefined) => (value === undefined ? null : identity(value));
  const first = among.length ? key(column.read(among[0])) : null;
  return among.some((trial) => key(column.read(trial)) !== first);
}

export function columnById(id: string): Column | undefined {
  const [, kind, name] = /^(hparam|last|min|max):(.*)$/s.exec(id) ?? [];
  if (!kind) return BUILT_IN_COLUMNS.find((column) => column.id === id);
  return kind === "hparam" ? hparamColumn(name) : metricColumn(name, kind as Statistic);
}

const LOWER = /^(loss(es)?|err(or)?|r?mse|mae|mape|msle|nll|ppl|perplexity|wer|cer|fid|crossentropy|logloss)$/;
const HIGHER = /^(acc(uracy)?|auc|auroc|f|precision|recall|m?iou|dice|map|bleu|rouge|psnr|ssim|ndcg|mrr|rewards?)$/;
// A loss's scale or a reward's spread is not itself a loss or a reward.
const NEITHER = /^(scale|weights?|coef|coeff|std|var|variance|norm|grads?|gradients?|lr|count|time|steps?|lambda)$/;

/** Whether the minimum or the maximum is best, if the name makes that clear. dice_loss counts as a loss. */
export function bestOf(metric: string): "min" | "max" | undefined {
  const spaced = metric.replace(/([a-z]{2})([A-Z][a-z])/g, "$1 $2").toLowerCase();
  const words = spaced.replace(/(?<![a-z])f(?!1(?!\d))/g, "ff").match(/[a-z]+/g) ?? [];
  if (words.some((word) => NEITHER.test(word) || word === "neg" || word === "negative")) return undefined;
  if (words.some((word) => LOWER.test(word))) {
    // In a tag such as loss/accuracy, the first word may be only a group's name.
    const leaf = metric.slice(metric.lastIndexOf("/") + 1);
    return leaf !== metric && bestOf(leaf) === "max" ? undefined : "min";
  }
  return words.some((word) => HIGHER.test(word)) ? "max" : undefined;
}
