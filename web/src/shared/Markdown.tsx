// Markdown from logs, sanitised.
import DOMPurify from "dompurify";
import { useLayoutEffect, useMemo, useRef } from "preact/hooks";
import { PLAIN_TAGS, toHtml } from "./markdownHtml";

function sanitised(html: string): DocumentFragment {
  const fragment =
    DOMPurify.sanitize(html, {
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
  const html = useMemo(() => toHtml(text), [text]);
  return html === null ? <pre class="plain-text">{text}</pre> : <Rendered html={html} />;
}

function Rendered({ html }: { html: string }) {
  const box = useRef<HTMLDivElement>(null);
  useLayoutEffect(() => box.current?.replaceChildren(sanitised(html)), [html]);
  return <div class="markdown" ref={box} />;
}
