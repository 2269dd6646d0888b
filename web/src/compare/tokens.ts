// Splits a filter into words, quoted text and operators.

export class FilterError extends Error {}

export interface Token {
  /** A `name` is text in backticks. Inside it, two backticks stand for one. */
  kind: "word" | "text" | "name" | "operator" | "end";
  text: string;
}

const MAX_FILTER_LENGTH = 2000;
// Other spellings of the operators, from word processors, chat programs and other languages.
const SPELLINGS = new Map(
  Object.entries({ "≤": "<=", "≥": ">=", "≠": "!=", "<>": "!=", "=": "==", "===": "==", "[": "(", "]": ")" }),
);
const WORDS = new Map(Object.entries({ "&&": "and", "&": "and", "||": "or", "|": "or", "!": "not" }));
const TOKEN =
  /\s*(?:["“„]([^"“”]*)["”“]|['‘]([^'‘’]*)['’]|`((?:[^`]|``)*)`|(<=|>=|<>|!=|===?|&&|\|\||[<>=≤≥≠~!&|(),[\]])|([^\s"“”„'‘’`<>=≤≥≠~!&|(),[\]]+))/y;

export function tokenize(filter: string): Token[] {
  if (filter.length > MAX_FILTER_LENGTH)
    throw new FilterError(`A filter may have at most ${MAX_FILTER_LENGTH} characters.`);
  const source = filter.trim();
  const tokens: Token[] = [];
  for (let at = 0; at < source.length; at = TOKEN.lastIndex) {
    TOKEN.lastIndex = at;
    const match = TOKEN.exec(source);
    if (!match) throw new FilterError(`The quote in ${source.slice(at, at + 30).trim()} is never closed.`);
    const [, double, single, name, operator, word] = match;
    if (operator && !WORDS.has(operator)) tokens.push({ kind: "operator", text: SPELLINGS.get(operator) ?? operator });
    else if (operator || word) tokens.push({ kind: "word", text: WORDS.get(operator) ?? word });
    else if (name === undefined) tokens.push({ kind: "text", text: double ?? single });
    else tokens.push({ kind: "name", text: name.replaceAll("``", "`") });
  }
  return [...tokens, { kind: "end", text: "" }];
}

/** How a name must be written in a filter. */
export const quotedName = (name: string) =>
  /^[\p{L}_][\p{L}\p{N}_./:-]*$/u.test(name) &&
  !/^(and|or|not|in|nan|inf|infinity|true|false)$/i.test(name.normalize("NFKC"))
    ? name
    : `\`${name.replaceAll("`", "``")}\``;
