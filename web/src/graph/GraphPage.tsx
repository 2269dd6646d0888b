import "./graph.css";
import { batch } from "@preact/signals";
import { useMemo } from "preact/hooks";
import { logs, runs } from "../board/logs";
import { type DataKind, NothingToShow } from "../board/TagPage";
import { Workspace } from "../board/Workspace";
import { getJson, useLoaded } from "../shared/api";
import { Button, SearchBox, Select, Toggle } from "../shared/controls";
import { counted, matcher } from "../shared/format";
import { Await, Empty } from "../shared/surfaces";
import { flagParam, setParam, textParam, toggle } from "../shared/url";
import { Diagram } from "./Diagram";
import { caption, layOut } from "./layout";
import { ancestry, buildTree, type GraphItem, type GraphNode, type Tree } from "./scopes";

const GRAPHS: DataKind = {
  id: "graphs",
  plural: "graphs",
  example: `writer.add_graph(model, example_input)                       # PyTorch
keras.callbacks.TensorBoard("logs/run", write_graph=True)    # Keras`,
};
const TAG_NAMES = new Map([
  ["__run_graph__", "Ops"],
  ["keras", "Keras layers"],
]);
const MAX_LISTED = 100;

const chosenRun = textParam("graph_run");
const chosenTag = textParam("graph");
const chosenNode = textParam("node");
const search = textParam("find");
const withConstants = flagParam("constants");
/** The scopes that the user has toggled from their default, open or closed. */
const toggled = setParam("scope");

export function GraphPage() {
  const runsWithData = runs.value.filter((run) => run.tags.has(GRAPHS.id));
  const run = runsWithData.find(({ name }) => name === chosenRun.value) ?? runsWithData[0];
  if (!run) {
    return (
      <Workspace>
        <NothingToShow kind={GRAPHS} />
      </Workspace>
    );
  }
  const tags = [...(run.tags.get(GRAPHS.id)?.keys() ?? [])];
  const tag = [chosenTag.value, "keras"].find((wanted) => tags.includes(wanted)) ?? tags[0];
  const choose = (runName: string, tagName: string) =>
    batch(() => {
      chosenRun.value = runName;
      chosenTag.value = tagName;
      chosenNode.value = "";
      toggled.value = new Set();
    });
  const toolbar = (
    <>
      <SearchBox state={search} label="Search nodes (regex)" shortcut="/" />
      <Select
        label="Run"
        value={run.name}
        choices={runsWithData.map(({ name }) => [name, name])}
        onChange={(name) => choose(name, tag)}
      />
      <Select
        label="Graph"
        value={tag}
        choices={tags.map((name) => [name, TAG_NAMES.get(name) ?? name])}
        onChange={(name) => choose(run.name, name)}
      />
      <Toggle state={withConstants} label="Constants" />
      <Button onClick={() => choose(run.name, tag)}>Collapse all</Button>
    </>
  );
  return (
    <Workspace fixed toolbar={toolbar}>
      <Loading key={`${run.name}\n${tag}`} run={run.name} tag={tag} />
    </Workspace>
  );
}

function Loading({ run, tag }: { run: string; tag: string }) {
  // A graph can be megabytes and seldom changes, so new points of a live run do not fetch it again.
  const loaded = useLoaded(logs.value.epoch, () => getJson<GraphNode[]>("_api/graph", { run, tag }));
  return (
    <Await loaded={loaded}>
      {(nodes) => (nodes.length ? <Explorer nodes={nodes} /> : <Empty title="This graph has no nodes" />)}
    </Await>
  );
}

/** A model is usually one scope, next to its inputs and outputs. That scope starts open, or the page would be bare. */
function startsOpen(item: GraphItem): boolean {
  const { parent } = item;
  if (!parent) return true;
  const isLargest = parent.children.length <= 3 && 2 * item.nodeCount > parent.nodeCount;
  return (
    isLargest && item.children.length <= 200 && startsOpen(parent) && (!parent.parent || parent.children.length === 1)
  );
}

function Explorer({ nodes }: { nodes: GraphNode[] }) {
  const [constants, flips] = [withConstants.value, toggled.value];
  const tree = useMemo(() => buildTree(nodes, constants), [nodes, constants]);
  const isOpen = (item: GraphItem) => startsOpen(item) !== toggled.value.has(item.id);
  const layout = useMemo(() => layOut(tree.root, isOpen), [tree, flips]);
  const selected = tree.byId.get(chosenNode.value);
  const pick = (item: GraphItem) =>
    batch(() => {
      if (!item.node) toggle(toggled, item.id);
      chosenNode.value = item.id;
    });
  const goTo = (item: GraphItem) =>
    batch(() => {
      for (const scope of ancestry(item).slice(1, -1)) if (!isOpen(scope)) toggle(toggled, scope.id);
      chosenNode.value = item.id;
    });
  const { matches } = matcher(search.value);
  const found = search.value
    ? nodes.filter(({ name, op }) => tree.byId.has(name) && (matches(name) || matches(op)))
    : null;
  return (
    <div class="explorer">
      <Diagram layout={layout} selected={selected} onPick={pick} />
      <aside aria-label="Details">
        {selected && <Details item={selected} tree={tree} goTo={goTo} />}
        {found && (
          <Links
            title={counted(found.length, "match", "matches")}
            names={found.map(({ name }) => name)}
            tree={tree}
            goTo={goTo}
          />
        )}
        {!selected && !found && (
          <>
            <h2>{counted(nodes.length, "node")}</h2>
            <p class="muted">
              Click a scope to open it, or a node for its details. Drag or scroll to move; pinch, or scroll with Ctrl,
              to zoom.
            </p>
          </>
        )}
      </aside>
    </div>
  );
}

interface Navigation {
  tree: Tree;
  goTo: (item: GraphItem) => void;
}

function Details({ item, ...navigation }: Navigation & { item: GraphItem }) {
  const { inputs = [], after = [], attributes = {} } = item.node ?? {};
  const lists = { Inputs: inputs, "Runs after": after, Feeds: navigation.tree.consumers.get(item.id) ?? [] };
  return (
    <>
      <div>
        <h2>{item.label}</h2>
        <p>{caption(item)}</p>
        <p class="muted">{item.id}</p>
      </div>
      {Object.entries(lists).map(
        ([title, names]) => names.length > 0 && <Links key={title} title={title} names={names} {...navigation} />,
      )}
      <table class="table">
        <tbody>
          {Object.entries(attributes).map(([name, value]) => (
            <tr key={name}>
              <th>{name}</th>
              <td>{value}</td>
            </tr>
          ))}
        </tbody>
      </table>
    </>
  );
}

function Links({ title, names, tree, goTo }: Navigation & { title: string; names: string[] }) {
  return (
    <section>
      <h3>{title}</h3>
      <ul>
        {names.slice(0, MAX_LISTED).map((name, index) => {
          const item = tree.byId.get(name);
          return (
            <li key={index}>
              {item ? (
                <button type="button" onClick={() => goTo(item)}>
                  {name}
                </button>
              ) : (
                name
              )}
            </li>
          );
        })}
        {names.length > MAX_LISTED && <li>and {names.length - MAX_LISTED} more</li>}
      </ul>
    </section>
  );
}
