// The settings that all scalar charts share.
import { batch, signal } from "@preact/signals";
import {
  choiceParam,
  flagParam,
  numberParam,
  type Param,
  type Range,
  rangeParam,
  setParam,
  textParam,
} from "../shared/url";

export type XAxis = "step" | "relative" | "wall" | "metric";
export const MAX_SMOOTHING = 0.999;

export const smoothing = numberParam("smoothing", 0, 0, MAX_SMOOTHING);
export const logScale = flagParam("log");
/** Cards whose scale is the opposite of `logScale`. */
export const otherScale = setParam("flip");
export const ignoreOutliers = flagParam("trim");
/** In the unit of the axis. */
export const zoom = rangeParam("zoom");
/** Where the pointer is on the x axis of whichever chart it is over. */
export const cursor = signal<number | null>(null);

/** Each entry is a JSON pair: a chart's tag, and a tag overlaid on it. */
export const overlays = setParam("over");

/** Wraps a parameter so that setting it clears the zoom, which would be meaningless on another axis. */
function resettingZoom<T>(inner: Param<T>): Param<T> {
  return {
    get value() {
      return inner.value;
    },
    set value(value) {
      batch(() => {
        inner.value = value;
        zoom.value = null;
      });
    },
  };
}

export const xAxis = resettingZoom(choiceParam<XAxis>("x", ["step", "relative", "wall", "metric"]));
/** The tag on the x axis, while that is a metric. */
export const xMetric = resettingZoom(textParam("against"));

export function setZoom(range: Range | null): void {
  zoom.value = range;
}
