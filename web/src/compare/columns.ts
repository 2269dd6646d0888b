// What can be shown, sorted, filtered and plotted of a trial.
import { findingsByRun, gravestFirst, health } from "../health/findings";
import { formatDuration, formatInteger, formatNumber } from "../shared/format";
import type { Statistic, Trial, Value } from "./table";
import { settingText } from "./values";

export interface Column {
  /** As in the URL. */
  id: string;
  kind: "own" | "hparam" | Statistic;
  name: string;
  read: (trial: Trial) => Value | undefined;
  text: (value: Value) => string;
}

const HEALTH_ORDER = ["error", "warning", "info", "ok"];

/** A trial that no rule could judge is not called healthy. */
function healthOf({ members }: Trial): string | undefined {
  const [gravest] = members.flatMap(([, run]) => findingsByRun.value.get(run) ?? []).sort(gravestFirst);
  const unjudged = health.value?.unjudged;
  return gravest?.severity ?? (unjudged && members.some(([, run]) => !unjudged.includes(run)) ? "ok" : undefined);
}

const own = (name: string, read: Column["read"], text: Column["text"] = String): Column => ({
  id: name,
  kind: "own",
  name,
  read,
  text,
});
export const RUN = own("run", (trial) => trial.name);
export const HEALTH = own("health", healthOf);
export const DURATION = own(
  "duration",
  (trial) => trial.duration ?? undefined,
  (seconds) => formatDuration(Number(seconds)),
);
export const STEP = own(
  "step",
  (trial) => trial.step ?? undefined,
  (step) => formatInteger(Number(step)),
);
export const OWN_COLUMNS = [RUN, HEALTH, STEP, DURATION];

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

export const isMetric = ({ kind }: Column) => kind !== "own" && kind !== "hparam";
export const titleOf = (column: Column) => (isMetric(column) ? `${column.kind}(${column.name})` : column.name);

export function sortKey(column: Column, trial: Trial): Value | undefined {
  const value = column.read(trial);
  return column === HEALTH && value !== undefined ? HEALTH_ORDER.indexOf(String(value)) : value;
}

export function columnById(id: string): Column | undefined {
  const [, kind, name] = /^(hparam|last|min|max):(.*)$/s.exec(id) ?? [];
  if (!kind) return OWN_COLUMNS.find((column) => column.id === id);
  return kind === "hparam" ? hparamColumn(name) : metricColumn(name, kind as Statistic);
}

const LOWER = /^(loss(es)?|err(or)?|r?mse|mae|mape|msle|nll|ppl|perplexity|wer|cer|fid|crossentropy|logloss)$/;
const HIGHER = /^(acc(uracy)?|auc|auroc|f|precision|recall|m?iou|dice|map|bleu|rouge|psnr|ssim|ndcg|mrr|rewards?)$/;
// A loss's scale or a reward's spread is not itself a loss or a reward.
const NEITHER = /^(scale|weights?|coef|coeff|std|var|variance|norm|grads?|gradients?|lr|count|time|steps?|lambda)$/;

/** Which extreme is the best, where the name leaves no doubt. A loss outranks a score: dice_loss is a loss. */
export function bestOf(metric: string): "min" | "max" | undefined {
  const spaced = metric.replace(/([a-z]{2})([A-Z][a-z])/g, "$1 $2").toLowerCase();
  const words = spaced.replace(/(?<![a-z])f(?!1(?!\d))/g, "ff").match(/[a-z]+/g) ?? [];
  if (words.some((word) => NEITHER.test(word) || word === "neg" || word === "negative")) return undefined;
  if (words.some((word) => LOWER.test(word))) {
    // In loss/accuracy the first word may be only a heading.
    const leaf = metric.slice(metric.lastIndexOf("/") + 1);
    return leaf !== metric && bestOf(leaf) === "max" ? undefined : "min";
  }
  return words.some((word) => HIGHER.test(word)) ? "max" : undefined;
}
