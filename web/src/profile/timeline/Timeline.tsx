import "./timeline.css";
import { useMemo, useRef } from "preact/hooks";
import { getJson, useLoaded } from "../../shared/api";
import { IconButton } from "../../shared/controls";
import { Await, Banner } from "../../shared/surfaces";
import type { Range } from "../../shared/url";
import { address, type Capture, keyOf } from "../captures";
import { clearChoice, type EventDetails, EventPanel, RangePanel, StepPanel } from "./Details";
import { Finder } from "./Finder";
import { useKeys } from "./gestures";
import { Header } from "./Header";
import {
  alignClocks,
  extentOf,
  foldedRows,
  type HostLayout,
  moveView,
  padded,
  selected,
  shifted,
  stepRange,
  stepsExtent,
  summedRange,
  type TraceEvent,
  view,
  zoomed,
} from "./model";
import { Tracks } from "./Tracks";

const KEY_ZOOM = 1.5;
const KEY_PAN = 0.15;
/** Jumping to an event zooms in if it is narrower than this share of the view. */
const MIN_SHARE = 0.004;

export function Timeline({ capture, hosts: indices }: { capture: Capture; hosts: number[] }) {
  const loaded = useLoaded(keyOf(capture), async () => {
    const one = async (index: number) => ({
      ...(await getJson<HostLayout>("_api/profile/timeline", address(capture, index))),
      index,
    });
    return alignClocks(await Promise.all(indices.map(one)));
  });
  return <Await loaded={loaded}>{(hosts) => <Viewer capture={capture} hosts={hosts} />}</Await>;
}

function Viewer({ capture, hosts }: { capture: Capture; hosts: HostLayout[] }) {
  const [extent, defaultView] = useMemo(() => [extentOf(hosts), stepsExtent(hosts)], [hosts]);
  const range = view.value ?? defaultView;
  const anchor = useRef(0.5);
  const [hostIndex, eventId, stepIndex] = selected.value.split(":");
  const host = hosts.find(({ index }) => String(index) === hostIndex);
  const step = eventId === "step" ? host?.steps[Number(stepIndex)] : undefined;
  const isEvent = host && /^\d{1,9}$/.test(eventId);
  const loaded = useLoaded(isEvent ? keyOf(capture, selected.value) : null, async () => {
    const event = await getJson<EventDetails>("_api/profile/event", {
      ...address(capture, host?.index),
      event: eventId,
    });
    return { host: host as HostLayout, event, links: event.links };
  });
  const chosen = isEvent ? loaded.data : undefined;

  const goTo = (eventHost: HostLayout, event: TraceEvent) => {
    const now = view.value ?? defaultView;
    const [start, end] = [event.start + eventHost.offset, event.end + eventHost.offset];
    const width = Math.max(Math.min(now[1] - now[0], (end - start) / MIN_SHARE / 10 || 1e4), 1.2 * (end - start));
    const isClearlyVisible = start >= now[0] && end <= now[1] && end - start >= MIN_SHARE * (now[1] - now[0]);
    if (!isClearlyVisible) moveView([(start + end - width) / 2, (start + end + width) / 2], extent);
    const { group, quiet } = eventHost.tracks[event.track];
    const [trackId, groupId] = [`${eventHost.index}.${event.track}`, `${eventHost.index}.${group}`];
    const others = [...foldedRows.value].filter((id) => id !== trackId && id !== groupId);
    foldedRows.value = new Set(quiet ? [...others, trackId] : others);
    summedRange.value = null;
    selected.value = `${eventHost.index}:${event.event}`;
  };
  const chosenRange: Range | null =
    summedRange.value ??
    (host && step ? stepRange(host, step) : null) ??
    (chosen ? [chosen.event.start + chosen.host.offset, chosen.event.end + chosen.host.offset] : null);
  const zoom = (factor: number, at = anchor.current) => moveView(zoomed(view.value ?? defaultView, factor, at), extent);
  const showSteps = () => {
    view.value = null;
  };
  useKeys({
    KeyW: () => zoom(1 / KEY_ZOOM),
    KeyS: () => zoom(KEY_ZOOM),
    KeyA: () => moveView(shifted(view.value ?? defaultView, -KEY_PAN), extent),
    KeyD: () => moveView(shifted(view.value ?? defaultView, KEY_PAN), extent),
    KeyF: () => chosenRange && moveView(padded(chosenRange, 0.1), extent),
    Digit0: showSteps,
    Escape: clearChoice,
  });
  const unaligned = hosts.length > 1 ? hosts.filter(({ epoch }) => epoch === null) : [];
  return (
    <>
      {unaligned.length > 0 && (
        <Banner level="warning">
          {unaligned.map(({ name }) => name).join(", ")}: the file has no wall-clock time, so it is drawn from zero.
        </Banner>
      )}
      <div class="timeline">
        <div class="timeline-tools">
          <Finder capture={capture} hosts={hosts} goTo={goTo} />
          <span class="spacer" />
          <span class="muted clipped help">
            Wheel or <kbd>W</kbd> <kbd>S</kbd> to zoom · drag or <kbd>A</kbd> <kbd>D</kbd> to pan · <kbd>Shift</kbd>
            -drag to sum · <kbd>F</kbd> to fit the selection
          </span>
          <IconButton icon="minus" label="Zoom out" onClick={() => zoom(2, 0.5)} />
          <IconButton icon="plus" label="Zoom in" onClick={() => zoom(0.5, 0.5)} />
          <IconButton icon="fit" label="Show all steps" onClick={showSteps} />
        </div>
        <Header hosts={hosts} range={range} extent={extent} />
        <Tracks capture={capture} hosts={hosts} range={range} extent={extent} chosen={chosen} anchor={anchor} />
        {summedRange.value && <RangePanel capture={capture} hosts={hosts} range={summedRange.value} />}
        {!summedRange.value && host && step && <StepPanel host={host} step={step} />}
        {!summedRange.value && chosen && (
          <EventPanel host={chosen.host} event={chosen.event} goTo={(event) => goTo(chosen.host, event)} />
        )}
        {isEvent && loaded.error && <Banner level="error">{loaded.error}</Banner>}
      </div>
    </>
  );
}
