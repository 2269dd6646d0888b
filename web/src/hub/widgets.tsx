// The components that the pages share.
import type { ComponentChildren } from "preact";
import { useEffect, useLayoutEffect, useRef } from "preact/hooks";
import { IconButton, Select } from "../shared/controls";
import { formatInteger, formatTime } from "../shared/format";
import { useSize } from "../shared/hooks";
import { Banner } from "../shared/surfaces";
import type { Page } from "./api";
import { type Fetched, type Query, useFetched } from "./api";
import { filter } from "./route";
import type { Amount, HubInfo } from "./types";

const PAGE_SIZE = 25;

export const capitalised = (text: string) => text.charAt(0).toUpperCase() + text.slice(1);
export const when = (time: string | null) => (time ? formatTime(Date.parse(time) / 1000) : "");
const asSet = new Intl.NumberFormat("en-US", { maximumSignificantDigits: 15 });
/** Never rounded: it is what the admin set, and what is billed. */
export const formatPrice = (price: number) => asSet.format(price);
export const sizeOf = ({ vcpus, memory_gib }: Amount) => `${vcpus} vCPU${vcpus === 1 ? "" : "s"}, ${memory_gib} GiB`;

export function Heading(props: {
  title: string;
  parent?: [text: string, href: string];
  badge?: ComponentChildren;
  about?: string;
  children?: ComponentChildren;
}) {
  useEffect(() => {
    const before = document.title;
    document.title = `${props.title} · Stepsight hub`;
    return () => {
      document.title = before;
    };
  }, [props.title]);
  return (
    <header class="heading">
      <div>
        <h1>
          {props.parent && <a href={props.parent[1]}>{props.parent[0]}</a>}
          {props.title}
        </h1>
        {props.badge}
        <span class="spacer" />
        {props.children}
      </div>
      {props.about && <p class="muted">{props.about}</p>}
    </header>
  );
}

export function Panel(props: { title: string; action?: ComponentChildren; children: ComponentChildren }) {
  return (
    <section class="panel" aria-label={props.title}>
      <header>
        <h2>{props.title}</h2>
        {props.action}
      </header>
      {props.children}
    </section>
  );
}

/** Names and values. Those without a value are left out. */
export function Facts({ of }: { of: Record<string, ComponentChildren> }) {
  return (
    <dl class="facts">
      {Object.entries(of).flatMap(([name, value]) =>
        value ? [<dt key={name}>{name}</dt>, <dd key={`${name} value`}>{value}</dd>] : [],
      )}
    </dl>
  );
}

export function Badge({ status }: { status: string }) {
  return (
    <span class="badge" data-state={status}>
      {capitalised(status)}
    </span>
  );
}

export function Loaded<T>({ of, children }: { of: Fetched<T>; children: (data: T) => ComponentChildren }) {
  return (
    <>
      {of.error && <Banner level="error">{of.error}</Banner>}
      {of.data !== undefined && children(of.data)}
    </>
  );
}

export type Columns<T> = Record<string, (row: T) => ComponentChildren>;

/** Switches to cards when the table does not fit, which depends on its contents as well as on the screen. */
function Listing({ children }: { children: ComponentChildren }) {
  const box = useRef<HTMLDivElement>(null);
  const { width } = useSize(box);
  const tooNarrow = useRef(-1);
  useLayoutEffect(() => {
    const element = box.current;
    // Retrying the table layout at each refresh would make the page jump.
    if (!element || (width > 0 && width <= tooNarrow.current)) return;
    element.classList.remove("stacked");
    const overflows = element.scrollWidth > element.clientWidth;
    element.classList.toggle("stacked", overflows);
    tooNarrow.current = overflows ? width : -1;
  });
  return (
    <div class="listing" ref={box}>
      {children}
    </div>
  );
}

export function Table<T>(props: {
  rows: T[];
  columns: Columns<T>;
  keyOf?: (row: T) => string;
  empty?: ComponentChildren;
}) {
  if (!props.rows.length) return <div class="nothing">{props.empty}</div>;
  return (
    <Listing>
      <table>
        <thead>
          <tr>
            {Object.keys(props.columns).map((title) => (
              <th key={title} data-column={title}>
                {title}
              </th>
            ))}
          </tr>
        </thead>
        <tbody>
          {props.rows.map((row, index) => (
            <tr key={props.keyOf?.(row) ?? index}>
              {Object.entries(props.columns).map(([title, cell]) => (
                <td key={title} data-column={title}>
                  {cell(row)}
                </td>
              ))}
            </tr>
          ))}
        </tbody>
      </table>
    </Listing>
  );
}

/** One page of a list from the hub. `pager` names the filter that holds the page's number. */
export function PagedTable<T>(props: {
  path: string;
  query?: Query;
  columns: Columns<T>;
  keyOf?: (row: T) => string;
  empty: ComponentChildren;
  isBusy?: (row: T) => boolean;
  above?: (rows: T[]) => ComponentChildren;
  pager?: string;
}) {
  const number = filter(props.pager ?? "page");
  const page = Math.max(Number.parseInt(number.value, 10) || 1, 1);
  const fetched = useFetched<Page<T>>(props.path, { ...props.query, page, page_size: PAGE_SIZE }, ({ items }) =>
    items.some((row) => props.isBusy?.(row)),
  );
  const last = Math.max(Math.ceil((fetched.data?.total ?? 0) / PAGE_SIZE), 1);
  const turnTo = (next: number) => {
    number.value = next > 1 ? String(next) : "";
  };
  useEffect(() => {
    if (fetched.data?.page === page && page > last) turnTo(last);
  });
  return (
    <Loaded of={fetched}>
      {({ items, total, page: shown }) => (
        <>
          {props.above?.(items)}
          <Table rows={items} columns={props.columns} keyOf={props.keyOf} empty={props.empty} />
          {last > 1 && (
            <nav class="pager" aria-label="Pages of the list">
              {[(shown - 1) * PAGE_SIZE + 1, Math.min(shown * PAGE_SIZE, total)].map(formatInteger).join("–")} of{" "}
              {formatInteger(total)}
              <IconButton icon="back" label="Previous page" disabled={page <= 1} onClick={() => turnTo(page - 1)} />
              <IconButton icon="chevron" label="Next page" disabled={page >= last} onClick={() => turnTo(page + 1)} />
            </nav>
          )}
        </>
      )}
    </Loaded>
  );
}

/** The URL to give to other people and machines. This browser may be using a tunnel. */
export const useHubUrl = () => useFetched<HubInfo>("info").data?.public_url ?? location.origin;

export function FilterSelect(props: { name: string; label: string; choices: [string, string][] }) {
  const state = filter(props.name);
  const choose = (value: string) => {
    state.value = value;
  };
  return <Select label={props.label} value={state.value} choices={[["", "Any"], ...props.choices]} onChange={choose} />;
}

export const named = (values: readonly string[]) =>
  values.map((value): [string, string] => [value, capitalised(value)]);
export const plain = (values: string[]) => values.map((value): [string, string] => [value, value]);
