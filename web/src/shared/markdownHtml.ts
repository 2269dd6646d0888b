// Markdown as HTML, with its raw HTML reduced to a few plain tags.
import { Lexer, Marked, type Token } from "marked";

// These survive without their attributes. Any other tag, such as a tokenizer's <s> or <eos>, is shown as text.
export const PLAIN_TAGS =
  "b blockquote br code em h1 h2 h3 h4 h5 h6 hr i li ol p pre strong table tbody td th thead tr ul".split(" ");
const ESCAPED_PLAIN_TAG = new RegExp(`&lt;(/?(?:${PLAIN_TAGS.join("|")}))(?:[\\s/](?:(?!&[lg]t;).){0,500})?&gt;`, "gi");
// A model that is stuck on ">" or on "a|*" writes text that takes the parser minutes. These three bound that.
const LONGEST_MARKDOWN = 50_000;
const DEEPEST = 32;
/** All the texts of one rendering share the first. Once it is spent, each gets the second. */
const [SHARED_MS, LEAST_MS] = [1500, 5];

let spentMs = 0;
let deadline = 0;

const escaped = (text: string) =>
  text
    .replace(/&(?!#?\w+;)/g, "&amp;")
    .replaceAll("<", "&lt;")
    .replaceAll(">", "&gt;");

const marked = new Marked({
  breaks: true,
  // Text after an opening <pre> or <script> would otherwise be passed on as it is.
  walkTokens(token) {
    if (token.type === "text") token.escaped = false;
  },
  renderer: {
    html: ({ text }) => escaped(text).replace(ESCAPED_PLAIN_TAG, "<$1>"),
    checkbox: ({ checked }) => (checked ? "☑ " : "☐ "),
    // Fetching an image would tell its host who is looking.
    image: ({ href, text, raw }) =>
      /^data:image\/[\w+.-]+;base64,[\w+/=]+$/.test(href)
        ? `<img src="${href}" alt="${escaped(text).replaceAll('"', "&quot;")}">`
        : escaped(raw),
  },
});

class ShallowLexer extends Lexer {
  private depth = 0;

  override blockTokens(source: string, tokens?: Token[], clipped?: boolean) {
    return this.deeper(() => super.blockTokens(source, tokens, clipped)) as ReturnType<Lexer["lex"]>;
  }

  override inlineTokens(source: string, tokens?: Token[]) {
    return this.deeper(() => super.inlineTokens(source, tokens));
  }

  private deeper(read: () => Token[]): Token[] {
    if (++this.depth > DEEPEST) throw new RangeError("nested too deeply");
    const tokens = read();
    this.depth--;
    return tokens;
  }
}

function checkTime(): undefined {
  if (performance.now() > deadline) throw new RangeError("too slow");
}

marked.use({
  hooks: { provideLexer: () => (source, options) => new ShallowLexer(options).lex(source) },
  // An extension is asked before each token.
  extensions: (["block", "inline"] as const).map((level) => ({ name: level, level, tokenizer: checkTime })),
});

/** Null for a text that is better shown plain. */
export function toHtml(text: string): string | null {
  if (text.length > LONGEST_MARKDOWN) return null;
  const began = performance.now();
  deadline = began + Math.max(SHARED_MS - spentMs, LEAST_MS);
  if (!spentMs) queueMicrotask(() => (spentMs = 0));
  try {
    return marked.parse(text, { async: false });
  } catch {
    return null;
  } finally {
    spentMs += performance.now() - began;
  }
}
