import assert from "node:assert/strict";
import { test } from "node:test";
import { layOut } from "../src/graph/layout";
import { buildTree, type GraphItem } from "../src/graph/scopes";

const node = (name: string, ...inputs: string[]) => ({ name, op: "Op", inputs });
const edgesOf = ({ edges }: GraphItem) => [...edges.values()].map(({ from, to }) => `${from.id} -> ${to.id}`);

test("an edge belongs to the innermost scope that contains both its ends", () => {
  const { root, byId } = buildTree(
    [node("x"), node("net/a", "x"), node("net/b", "net/a"), node("net", "net/b")],
    false,
  );
  assert.deepEqual(edgesOf(root), ["x -> net/", "net/ -> net"]);
  assert.deepEqual(edgesOf(byId.get("net/") as GraphItem), ["net/a -> net/b"]);
});

test("constants are shown only on request", () => {
  const nodes = [{ name: "one", op: "Const" }, node("add", "one")];
  assert.deepEqual(
    [false, true].map((shown) => buildTree(nodes, shown).root.nodeCount),
    [1, 2],
  );
});

for (const [size, algorithm] of [
  [12, "dagre"],
  [700, "the fast layout"],
] as const) {
  test(`${algorithm} puts a chain in order, and no box over another`, () => {
    const chain = Array.from({ length: size }, (_, index) => node(`n${index}`, `n${index - 1}`));
    const { boxes, width, height } = layOut(buildTree([...chain, node("constructor")], false).root, () => true);
    for (const [index, box] of boxes.entries()) {
      assert.ok(box.x >= 0 && box.x + box.width <= width && box.y + box.height <= height);
      if (index) assert.ok(box.y >= boxes[index - 1].y + boxes[index - 1].height);
    }
  });
}
