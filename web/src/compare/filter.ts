// Parses the table's filter into a function that tests a trial. The text is never evaluated as code.
//
//     or         = and {"or" and}
//     and        = term {"and" term}
//     term       = "not" term | "(" or ")" | "has(" column ")" | comparison
//     comparison = operand op operand {op operand} | operand ["not"] "in" "(" value {"," value} ")"
//
// As in SQL, a comparison with a value that a trial lacks is unknown, and so is its negation. Only true matches.
import { BUILT_IN_COLUMNS, bestOf, type Column, hparamColumn, metricColumn, STEP } from "./columns";
import type { Trial, Value } from "./table";
import { FilterError, quotedName, type Token, tokenize } from "./tokens";
import { asNumber, identity, settingText } from "./values";

export type Test = (trial: Trial) => boolean | undefined;
type Operand = { column: Column } | { column?: undefined; value: Value };
export interface ColumnNames {
  hparams: Set<string>;
  metrics: Set<string>;
}

const ORDERINGS = ["<", "<=", ">", ">="];
const OPERATORS = [...ORDERINGS, "==", "!=", "~"];
const MAX_DEPTH = 50;
const DURATION = /^(\d*\.?\d+)([smhd])$/i;
const SECONDS = { s: 1, m: 60, h: 3600, d: 86400 };

export function parseFilter(source: string, names: ColumnNames): { test: Test; columns: Column[] } {
  const tokens = tokenize(source);
  const columns: Column[] = [];
  let at = 0;
  const is = (text: string, token = tokens[at]) =>
    (token.kind === "word" || token.kind === "operator") && token.text.toLowerCase() === text;
  const take = (text: string) => is(text) && ++at > 0;
  const fail = (wanted: string): never => {
    const found = tokens[at].kind === "end" ? "the filter ends" : `found ${tokens[at].text}`;
    const hint = is(",") && /\d$/.test(tokens[at - 1]?.text) ? " Write numbers as 1000.5, with no comma." : "";
    throw new FilterError(`Expected ${wanted}${at ? ` after ${tokens[at - 1].text}` : ""}, but ${found}.${hint}`);
  };
  const expect = (text: string) => take(text) || fail(text);
  const next = (wanted: string) =>
    ["operator", "end"].includes(tokens[at].kind) || is("and") || is("or") ? fail(wanted) : tokens[at++];
  const use = (column: Column) => ({ column: columns[columns.push(column) - 1] });
  const isCall = () => tokens[at].kind === "word" && is("(", tokens[at + 1]);

  function joined(word: string, part: () => Test): Test {
    const parts = [part()];
    while (take(word)) parts.push(part());
    return combine(parts, word === "or");
  }
  const parseOr = (depth: number): Test => joined("or", () => joined("and", () => parseTerm(depth)));

  function parseTerm(depth: number): Test {
    if (depth > MAX_DEPTH) throw new FilterError(`A filter may be nested at most ${MAX_DEPTH} deep.`);
    if (take("not")) return negated(parseTerm(depth + 1));
    if (take("(")) {
      const inner = parseOr(depth + 1);
      expect(")");
      return inner;
    }
    if (!(is("has") && isCall())) return comparison();
    at += 2;
    const { column } = use(resolve(next("a name").text, names));
    expect(")");
    return (trial) => column.read(trial) !== undefined;
  }

  function operand(wordIsText: boolean): Operand {
    if (isCall()) {
      const statistic = tokens[at].text.toLowerCase();
      at += 2;
      const column = statisticOf(statistic, next("a metric").text, names);
      expect(")");
      return use(column);
    }
    const token = next(wordIsText ? "a value" : "a name or a number");
    const value = literal(token);
    if (value !== undefined) return { value };
    return wordIsText && token.kind === "word" ? { value: token.text } : use(resolve(token.text, names));
  }

  function comparison(): Test {
    // A filter that starts with quoted text means the column of that name.
    const named = tokens[at].kind === "text" && find(tokens[at].text, names);
    let left = named && ++at ? use(named) : operand(false);
    if (is("in") || (is("not") && is("in", tokens[at + 1]))) {
      const isNegated = take("not");
      at++;
      expect("(");
      const choices = [compared(left, "==", operand(true))];
      while (take(",") && !is(")")) choices.push(compared(left, "==", operand(true)));
      expect(")");
      return isNegated ? negated(combine(choices, true)) : combine(choices, true);
    }
    const comparisons: Test[] = [];
    for (let operator = OPERATORS.find(take); operator; operator = OPERATORS.find(take)) {
      const right: Operand =
        operator === "~"
          ? { value: next("text").text }
          : operand(Boolean(left.column) && !ORDERINGS.includes(operator));
      comparisons.push(compared(left, operator, right));
      left = right;
    }
    return comparisons.length ? combine(comparisons, false) : fail("one of < <= > >= == != ~ in");
  }

  const test = tokens.length > 1 ? parseOr(0) : () => true;
  if (tokens[at].kind !== "end") fail("and, or, or the end");
  return { test, columns };
}

function literal({ kind, text }: Token): Value | undefined {
  if (kind !== "word") return kind === "text" ? text : undefined;
  const plain = text
    .normalize("NFKC")
    .replace(/[−–]/g, "-")
    .replace(/(?<=\d)_(?=\d)/g, "")
    .toLowerCase();
  if (plain === "true" || plain === "false") return plain === "true";
  if (plain === "nan") return Number.NaN;
  if (/^[-+]?(inf|infinity|∞)$/.test(plain)) return plain[0] === "-" ? -Infinity : Infinity;
  return asNumber(plain) ?? (DURATION.test(plain) ? text : undefined);
}

/** A hyperparameter comes before a metric of the same name, and both before the table's own columns. */
function find(name: string, { hparams, metrics }: ColumnNames): Column | undefined {
  if (hparams.has(name)) return hparamColumn(name);
  if (metrics.has(name)) return metricColumn(name, "last");
  return BUILT_IN_COLUMNS.find((column) => column.name === name.toLowerCase());
}

function resolve(name: string, names: ColumnNames): Column {
  return find(name, names) ?? unknown(name, "hyperparameter or metric", [...names.hparams, ...names.metrics]);
}

function unknown(name: string, what: string, known: string[]): never {
  const pieces = name.toLowerCase().match(/[\p{L}\p{N}]+/gu) ?? [name];
  const near = known.filter((other) => pieces.every((piece) => other.toLowerCase().includes(piece))).slice(0, 3);
  const hint = near.length ? ` Did you mean ${near.map(quotedName).join(" or ")}?` : "";
  throw new FilterError(`No run has a ${what} called ${name}.${hint}`);
}

function statisticOf(statistic: string, name: string, { metrics }: ColumnNames): Column {
  if (statistic !== "last" && statistic !== "min" && statistic !== "max" && statistic !== "best")
    throw new FilterError(`There is no function ${statistic}. There are last, min, max, best and has.`);
  if (!metrics.has(name)) unknown(name, "metric", [...metrics]);
  const kind = statistic === "best" ? bestOf(name) : statistic;
  if (!kind) throw new FilterError(`The name ${name} does not say whether low or high is best. Use min or max.`);
  return metricColumn(name, kind);
}

const negated =
  (test: Test): Test =>
  (trial) => {
    const result = test(trial);
    return result === undefined ? undefined : !result;
  };

/** Three-valued "or" and "and". One part that returns `decisive` decides the result: true for "or", false for "and". */
const combine =
  (parts: Test[], decisive: boolean): Test =>
  (trial) => {
    const results = parts.map((part) => part(trial));
    return results.includes(decisive) ? decisive : results.includes(undefined) ? undefined : !decisive;
  };

function compared(left: Operand, operator: string, right: Operand): Test {
  if (!left.column && !right.column)
    throw new FilterError(`One side of ${operator} must be a name. Put an unusual name in \`backticks\`.`);
  const isDuration = [left, right].some(({ column }) => column?.id === "duration");
  const [first, second] = [left, right].map((side): Column["read"] => {
    if (side.column) return side.column.read;
    const [, amount, unit] = (isDuration && DURATION.exec(String(side.value).replaceAll("_", ""))) || [];
    const value = unit ? Number(amount) * SECONDS[unit.toLowerCase() as "s"] : side.value;
    const column = left.column ?? right.column;
    const needsNumber =
      operator !== "~" && column?.kind !== "hparam" && (column?.kind !== "built-in" || column === STEP || isDuration);
    if ((ORDERINGS.includes(operator) || needsNumber) && asNumber(value) === undefined)
      throw new FilterError(`${value} is not a number.`);
    return () => value;
  });
  return (trial) => {
    const [a, b] = [first(trial), second(trial)];
    return a === undefined || b === undefined ? undefined : evaluate(a, operator, b);
  };
}

function evaluate(a: Value, operator: string, b: Value): boolean | undefined {
  if (operator === "~") return settingText(a).toLowerCase().includes(String(b).toLowerCase());
  const [x, y] = [asNumber(a), asNumber(b)];
  const numeric = x !== undefined && y !== undefined;
  const bothText = typeof a === "string" && typeof b === "string";
  const equal = numeric && !bothText ? sameNumber(x, y) : identity(a) === identity(b);
  if (operator === "==" || operator === "!=") return equal === (operator === "==");
  if (!numeric) return undefined;
  if (Number.isNaN(x) || Number.isNaN(y)) return false;
  return sameNumber(x, y) ? operator.endsWith("=") : x < y === operator.startsWith("<");
}

/** Scalars are logged in single precision, where 0.3 is 0.30000001. Whole numbers, such as seeds, are exact. */
const sameNumber = (x: number, y: number) =>
  x === y ||
  Object.is(x, y) ||
  (!Number.isInteger(x) && !Number.isInteger(y) && (Math.fround(x) === y || Math.fround(y) === x));
