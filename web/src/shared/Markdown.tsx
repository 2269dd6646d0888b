// Markdown from logs. Raw HTML is reduced to a few plain tags before a sanitiser sees the result.
import DOMPurify from "dompurify";
import { Marked } from "marked";
import { useLayoutEffect, useRef } from "preact/hooks";

// These survive without their attributes. Any other tag, such as a tokenizer's <s> or <eos>, is shown as text.
const PLAIN_TAGS =
  "b blockquote br code em h1 h2 h3 h4 h5 h6 hr i li ol p pre strong table tbody td th thead tr ul".split(" ");
const ESCAPED_PLAIN_TAG = new RegExp(`&lt;(/?(?:${PLAIN_TAGS.join("|")}))(?:[\\s/](?:(?!&[lg]t;).){0,500})?&gt;`, "gi");
// Past this length Markdown's parser can take seconds on text full of stray asterisks and brackets.
const LONGEST_MARKDOWN = 50_000;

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

function render(text: string): DocumentFragment {
  const fragment =
    DOMPurify.sanitize(marked.parse(text, { async: false }), {
      ALLOWED_TAGS: [...PLAIN_TAGS, "a", "del", "img"],
      ALLOWED_ATTR: ["href", "src", "alt"],
      ALLOWED_URI_REGEXP: /^(?:https?|mailto):/i,
      ALLOW_DATA_ATTR: false,
      RETURN_DOM_FRAGMENT: true,
    }) ?? new DocumentFragment();
  for (const link of fragment.querySelectorAll("a"))
    Object.assign(link, { target: "_blank", rel: "noopener noreferrer" });
  return fragment;
}

export function Markdown({ text }: { text: string }) {
  return text.length > LONGEST_MARKDOWN ? <pre class="plain-text">{text}</pre> : <Rendered text={text} />;
}

function Rendered({ text }: { text: string }) {
  const box = useRef<HTMLDivElement>(null);
  useLayoutEffect(() => box.current?.replaceChildren(render(text)), [text]);
  return <div class="markdown" ref={box} />;
}
