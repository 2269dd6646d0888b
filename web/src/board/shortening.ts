// Shortens a long run name by first dropping the words that it shares with other names, wherever those are.

// A word with its separator and its number, as in `_lr0.01`.
const WORD = /[^\p{L}\p{N}]?\p{L}{0,12}(?:=?\p{N}[\p{N}.]{0,11})?/gu;
const ELLIPSES = /…+[_\-/ ,]?/g;

/** A trie of names: each word maps to the words that follow it. */
interface Trie extends Map<string, Trie> {}

export interface NameIndex {
  tree: Trie;
  /** How many of the names have each word. */
  counts: Map<string, number>;
}

const wordsOf = (name: string) => name.match(WORD)?.filter(Boolean) ?? [];

export function indexed(names: string[]): NameIndex {
  const [tree, counts]: [Trie, NameIndex["counts"]] = [new Map(), new Map()];
  for (const words of names.map(wordsOf)) {
    let node = tree;
    // An empty word marks the end, so that a name differs from a longer one that starts with it.
    for (const word of [...words, ""]) {
      if (!node.has(word)) node.set(word, new Map());
      node = node.get(word) as Trie;
    }
    for (const word of new Set(words)) counts.set(word, (counts.get(word) ?? 0) + 1);
  }
  return { tree, counts };
}

/** Drops the commonest words until the name fits. Words that distinguish it go last, and their numbers after that. */
export function shortened(name: string, { tree, counts }: NameIndex, fits: (text: string) => boolean): string {
  let node: Trie | undefined = tree;
  const words = wordsOf(name).map((whole, index, all) => {
    const distinguishes = (node?.size ?? 0) > 1;
    node = node?.get(whole);
    // On a tie, drop middle words first, then the last word, then the first.
    const rank = index === all.length - 1 ? 0.5 : index;
    return { whole, shown: whole, distinguishes, count: counts.get(whole) ?? 0, rank };
  });
  const dropOrder = words.toSorted(
    (a, b) => Number(a.distinguishes) - Number(b.distinguishes) || b.count - a.count || b.rank - a.rank,
  );
  const numberOf = (word: string) => /\p{N}.*/u.exec(word)?.[0];
  const cuts = [
    ...dropOrder.filter(({ distinguishes }) => !distinguishes).map((word) => ({ word, left: "" })),
    ...dropOrder
      .filter(({ distinguishes }) => distinguishes)
      .map((word) => ({ word, left: numberOf(word.whole) ?? "" })),
    ...dropOrder.map((word) => ({ word, left: "" })),
  ];
  let text = name;
  for (const { word, left } of cuts) {
    if (fits(text)) break;
    if (!word.shown || !words.some((other) => other !== word && other.shown)) continue;
    word.shown = left;
    const pieces = words.map(({ whole, shown }) => (shown === whole ? whole : `…${shown}`));
    text = pieces.join("").replace(ELLIPSES, "…");
    // Drop a leading or trailing ellipsis sooner than a distinguishing word.
    if (!fits(text) && words.every(({ shown, distinguishes }) => distinguishes || !shown))
      text = text.replace(/^…|…$/g, "");
  }
  return text;
}
