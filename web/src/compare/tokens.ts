// Splits a filter into words, quoted text and signs.

export class FilterError extends Error {}

export interface Token {
  /** A name is what stands in backticks, where two of them stand for one. */
  kind: "word" | "text" | "name" | "sign" | "end";
  text: string;
}

const LONGEST_FILTER = 2000;
// What word processors, chat programs and other languages make of the signs.
const SPELLINGS = new Map(
  Object.entries({ "≤": "<=", "≥": ">=", "≠": "!=", "<>": "!=", "=": "==", "===": "==", "[": "(", "]": ")" }),
);
const WORDS = new Map(Object.entries({ "&&": "and", "&": "and", "||": "or", "|": "or", "!": "not" }));
const TOKEN =
  /\s*(?:["“„]([^"“”]*)["”“]|['‘]([^'‘’]*)['’]|`((?:[^`]|``)*)`|(<=|>=|<>|!=|===?|&&|\|\||[<>=≤≥≠~!&|(),[\]])|([^\s"“”„'‘’`<>=≤≥≠~!&|(),[\]]+))/y;

export function tokenize(filter: string): Token[] {
  if (filter.length > LONGEST_FILTER) throw new FilterError(`A filter may have at most ${LONGEST_FILTER} characters.`);
  const source = filter.trim();
  const tokens: Token[] = [];
  for (let at = 0; at < source.length; at = TOKEN.lastIndex) {
    TOKEN.lastIndex = at;
    const match = TOKEN.exec(source);
    if (!match) throw new FilterError(`The quote in ${source.slice(at, at + 30).trim()} is never closed.`);
    const [, double, single, name, sign, word] = match;
    if (sign && !WORDS.has(sign)) tokens.push({ kind: "sign", text: SPELLINGS.get(sign) ?? sign });
    else if (sign || word) tokens.push({ kind: "word", text: WORDS.get(sign) ?? word });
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
