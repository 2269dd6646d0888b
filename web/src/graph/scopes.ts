// Turns a flat list of nodes into a tree of scopes. Each edge goes to the innermost scope that contains both its ends.

export interface GraphNode {
  name: string;
  op: string;
  inputs?: string[];
  after?: string[];
  shape?: string;
  attributes?: Record<string, string>;
}

export interface Edge {
  from: GraphItem;
  to: GraphItem;
  /** Whether this is a control dependency, which carries no data. */
  control: boolean;
}

/** A scope or a node. A scope's id ends in a slash, since a node may have the same name. */
export interface GraphItem {
  id: string;
  label: string;
  parent?: GraphItem;
  node?: GraphNode;
  children: GraphItem[];
  /** The edges between its children. */
  edges: Map<string, Edge>;
  nodeCount: number;
}

export interface Tree {
  root: GraphItem;
  byId: Map<string, GraphItem>;
  /** Maps a node's name to the names of the nodes that use its output. */
  consumers: Map<string, string[]>;
}

const MAX_DEPTH = 40;
const MAX_CHILDREN = 1000;
const PART_SIZE = 250;
const CONSTANT_OPS = new Set(["Const", "prim::Constant"]);

export function buildTree(nodes: GraphNode[], withConstants: boolean): Tree {
  const root: GraphItem = { id: "/", label: "", children: [], edges: new Map(), nodeCount: 0 };
  const byId = new Map<string, GraphItem>();
  const add = (id: string, label: string, parent: GraphItem, node?: GraphNode) => {
    const item: GraphItem = { id, label, parent, node, children: [], edges: new Map(), nodeCount: 0 };
    parent.children.push(item);
    byId.set(id, item);
    return item;
  };
  for (const node of nodes) {
    if (byId.has(node.name) || (!withConstants && CONSTANT_OPS.has(node.op) && !node.after?.length)) continue;
    const parts = node.name.split("/").filter(Boolean);
    let [scope, path] = [root, ""];
    root.nodeCount++;
    for (const part of parts.splice(0, Math.min(parts.length - 1, MAX_DEPTH))) {
      path += `${part}/`;
      scope = byId.get(path) ?? add(path, part, scope);
      scope.nodeCount++;
    }
    add(node.name, parts.join("/"), scope, node);
  }
  // Thousands of boxes are too many to read or to draw, so a large scope is split into parts.
  for (const scope of [root, ...byId.values()].filter(({ children }) => children.length > MAX_CHILDREN)) {
    const allChildren = scope.children.splice(0);
    for (let start = 0; start < allChildren.length; start += PART_SIZE) {
      const members = allChildren.slice(start, start + PART_SIZE);
      const label = `${members[0].label} … ${members[members.length - 1].label}`;
      const part = add(`${scope.id}/${start / PART_SIZE + 1}/`, label, scope);
      for (const member of members) {
        member.parent = part;
        part.children.push(member);
        part.nodeCount += member.nodeCount || 1;
      }
    }
  }
  const consumers = new Map<string, string[]>();
  for (const item of byId.values()) {
    for (const source of item.node?.inputs ?? []) {
      if (!consumers.get(source)?.push(item.id)) consumers.set(source, [item.id]);
      connect(byId.get(source), item, false);
    }
    for (const source of item.node?.after ?? []) connect(byId.get(source), item, true);
  }
  return { root, byId, consumers };
}

/** From the root down to the item itself. */
export function ancestry(item: GraphItem): GraphItem[] {
  return item.parent ? [...ancestry(item.parent), item] : [item];
}

function connect(source: GraphItem | undefined, target: GraphItem, control: boolean): void {
  if (!source || source === target) return;
  const [down, up] = [ancestry(source), ancestry(target)];
  const depth = down.findIndex((item, level) => item !== up[level]);
  const [from, to] = [down[depth], up[depth]];
  if (!from || !to) return;
  const { edges } = down[depth - 1];
  const key = `${from.id}\n${to.id}`;
  edges.set(key, { from, to, control: control && (edges.get(key)?.control ?? true) });
}
