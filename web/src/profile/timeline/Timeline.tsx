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
  extentOf,
  foldedRows,
  type HostLayout,
  type Located,
  moveView,
  onOneClock,
  padded,
  selected,
  shifted,
  stepRange,
  stepsExtent,
  summed,
  view,
  zoomed,
} from "./model";
import { Tracks } from "./Tracks";

const KEY_ZOOM = 1.5;
const KEY_PAN = 0.15;
/** An event narrower than this share of the view is zoomed in on when it is gone to. */
const LEAST_SHARE = 0.004;

export function Timeline({ capture, hosts: places }: { capture: Capture; hosts: number[] }) {
  const loaded = useLoaded(keyOf(capture), async () => {
    const one = async (place: number) => ({
      ...(await getJson<HostLayout>("_api/profile/timeline", address(capture, place))),
      place,
    });
    return onOneClock(await Promise.all(places.map(one)));
  });
  return <Await loaded={loaded}>{(hosts) => <Viewer capture={capture} hosts={hosts} />}</Await>;
}

function Viewer({ capture, hosts }: { capture: Capture; hosts: HostLayout[] }) {
  const [extent, home] = useMemo(() => [extentOf(hosts), stepsExtent(hosts)], [hosts]);
  const range = view.value ?? home;
  const anchor = useRef(0.5);
  const [hostPlace, eventId, stepPlace] = selected.value.split(":");
  const host = hosts.find(({ place }) => String(place) === hostPlace);
  const step = eventId === "step" ? host?.steps[Number(stepPlace)] : undefined;
  const isEvent = host && /^\d{1,9}$/.test(eventId);
  const loaded = useLoaded(isEvent ? keyOf(capture, selected.value) : null, async () => {
    const event = await getJson<EventDetails>("_api/profile/event", {
      ...address(capture, host?.place),
      event: eventId,
    });
    return { host: host as HostLayout, event, links: event.links };
  });
  const chosen = isEvent ? loaded.data : undefined;

  const goTo = (its: HostLayout, event: Located) => {
    const now = view.value ?? home;
    const [start, end] = [event.start + its.offset, event.end + its.offset];
    const width = Math.max(Math.min(now[1] - now[0], (end - start) / LEAST_SHARE / 10 || 1e4), 1.2 * (end - start));
    const isPlain = start >= now[0] && end <= now[1] && end - start >= LEAST_SHARE * (now[1] - now[0]);
    if (!isPlain) moveView([(start + end - width) / 2, (start + end + width) / 2], extent);
    const { group, quiet } = its.tracks[event.track];
    const [trackId, groupId] = [`${its.place}.${event.track}`, `${its.place}.${group}`];
    const others = [...foldedRows.value].filter((id) => id !== trackId && id !== groupId);
    foldedRows.value = new Set(quiet ? [...others, trackId] : others);
    summed.value = null;
    selected.value = `${its.place}:${event.event}`;
  };
  const chosenRange: Range | null =
    summed.value ??
    (host && step ? stepRange(host, step) : null) ??
    (chosen ? [chosen.event.start + chosen.host.offset, chosen.event.end + chosen.host.offset] : null);
  const zoom = (factor: number, at = anchor.current) => moveView(zoomed(view.value ?? home, factor, at), extent);
  const showSteps = () => {
    view.value = null;
  };
  useKeys({
    KeyW: () => zoom(1 / KEY_ZOOM),
    KeyS: () => zoom(KEY_ZOOM),
    KeyA: () => moveView(shifted(view.value ?? home, -KEY_PAN), extent),
    KeyD: () => moveView(shifted(view.value ?? home, KEY_PAN), extent),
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
        {summed.value && <RangePanel capture={capture} hosts={hosts} range={summed.value} />}
        {!summed.value && host && step && <StepPanel host={host} step={step} />}
        {!summed.value && chosen && (
          <EventPanel host={chosen.host} event={chosen.event} goTo={(event) => goTo(chosen.host, event)} />
        )}
        {isEvent && loaded.error && <Banner level="error">{loaded.error}</Banner>}
      </div>
    </>
  );
}
