import { useEffect, useState } from "preact/hooks";
import { getJson, useLoaded } from "../../shared/api";
import { IconButton, SearchBox } from "../../shared/controls";
import { formatInteger } from "../../shared/format";
import { address, type Capture, keyOf } from "../captures";
import { type HostLayout, searchQuery, searchTable, searchText, selected, type TraceEvent, view } from "./model";

interface Props {
  capture: Capture;
  hosts: HostLayout[];
  goTo: (host: HostLayout, event: TraceEvent) => void;
}

type Answer = { count: number; first: number; match: TraceEvent | null };

/** Searches span names. Matches are ordered by host and then by time, starting with the first inside the steps. */
export function Finder({ capture, hosts, goTo }: Props) {
  const query = searchQuery();
  const { text } = query;
  // An offset from the starting match. A link that names a span but no time range jumps to that match.
  const [at, setAt] = useState<number | null>(text && !view.value && !selected.value ? 0 : null);
  const ask = (host: HostLayout, place: number) =>
    getJson<Answer>("_api/profile/search", { ...address(capture, host.index), ...query, place });
  const { data, pending } = useLoaded(text ? keyOf(capture, query, at) : null, async () => {
    const answers = await Promise.all(hosts.map((host) => ask(host, 0)));
    const total = answers.reduce((sum, { count }) => sum + count, 0);
    if (at === null || !total) return { total };
    const first = answers.find(({ count }) => count)?.first ?? 0;
    const place = (((first + at) % total) + total) % total;
    let [index, rest] = [0, place];
    while (rest >= answers[index].count) rest -= answers[index++].count;
    return { total, place, host: hosts[index], match: (await ask(hosts[index], rest)).match };
  });
  useEffect(() => {
    if (data?.match) goTo(data.host, data.match);
  }, [data]);
  const step = (by: number) => setAt(at === null ? Math.min(by, 0) : at + by);
  return (
    <>
      <SearchBox
        state={searchText}
        label="Find spans"
        shortcut="/"
        literal
        onInput={() => {
          searchTable.value = "";
          setAt(null);
        }}
        onEnter={(event) => step(event.shiftKey ? -1 : 1)}
      />
      <IconButton icon="back" label="Previous match" disabled={!text} onClick={() => step(-1)} />
      <IconButton icon="chevron" label="Next match" disabled={!text} onClick={() => step(1)} />
      <output class="muted" aria-busy={pending}>
        {text && data && (data.place === undefined ? "" : `${formatInteger(data.place + 1)} of `)}
        {text && data && `${formatInteger(data.total)} found`}
        {text && data && query.of && " by this exact name"}
      </output>
    </>
  );
}
