// Markdown as HTML, with its raw HTML reduced to a few plain tags.
import { Lexer, Marked, type Token } from "marked";

// These survive without their attributes. Any other tag, such as a tokenizer's <s> or <eos>, is shown as text.
export const PLAIN_TAGS =
  "b blockquote br code em h1 h2 h3 h4 h5 h6 hr i li ol p pre strong table tbody td th thead tr ul".split(" ");
const ESCAPED_PLAIN_TAG = new RegExp(`&lt;(/?(?:${PLAIN_TAGS.join("|")}))(?:[\\s/](?:(?!&[lg]t;).){0,500})?&gt;`, "gi");
// A model that keeps repeating ">" or "a|*" writes text that takes minutes to parse. The next three limits prevent that.
const MAX_MARKDOWN_LENGTH = 50_000;
const MAX_DEPTH = 32;
/** All texts in one render share the first time budget. Once that is spent, each text gets the second. */
const [SHARED_MS, MIN_MS] = [1500, 5];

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
    if (++this.depth > MAX_DEPTH) throw new RangeError("nested too deeply");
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
  // Marked calls extensions before each token, which makes one a good place to check the deadline.
  extensions: (["block", "inline"] as const).map((level) => ({ name: level, level, tokenizer: checkTime })),
});

/** Null if the text is too long, too deeply nested or too slow to parse. Show it as plain text then. */
export function toHtml(text: string): string | null {
  if (text.length > MAX_MARKDOWN_LENGTH) return null;
  const began = performance.now();
  deadline = began + Math.max(SHARED_MS - spentMs, MIN_MS);
  if (!spentMs) queueMicrotask(() => (spentMs = 0));
  try {
    return marked.parse(text, { async: false });
  } catch {
    return null;
  } finally {
    spentMs += performance.now() - began;
  }
}
