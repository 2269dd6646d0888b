// The settings that all scalar charts share.
import { batch, signal } from "@preact/signals";
import { choiceParam, flagParam, numberParam, type Param, type Range, rangeParam, setParam } from "../shared/url";

export type XAxis = "step" | "relative" | "wall";
export const MOST_SMOOTHING = 0.999;

export const smoothing = numberParam("smoothing", 0, 0, MOST_SMOOTHING);
export const logScale = flagParam("log");
/** Cards whose scale is the opposite of `logScale`. */
export const otherScale = setParam("flip");
export const ignoreOutliers = flagParam("trim");
/** In the unit of the axis. */
export const zoom = rangeParam("zoom");
/** Where the pointer is on the x axis of whichever chart it is over. */
export const cursor = signal<number | null>(null);

const axis = choiceParam<XAxis>("x", ["step", "relative", "wall"]);
export const xAxis: Param<XAxis> = {
  get value() {
    return axis.value;
  },
  set value(value) {
    batch(() => {
      axis.value = value;
      zoom.value = null;
    });
  },
};

export function setZoom(range: Range | null): void {
  zoom.value = range;
}
