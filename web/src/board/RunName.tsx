import { computed } from "@preact/signals";
import { useLayoutEffect, useRef, useState } from "preact/hooks";
import { useSize } from "../shared/hooks";
import { showableRuns } from "./selection";
import { indexed, shortened } from "./shortening";

const ALWAYS_FITS = 12;

// Comparing the names as one string avoids rebuilding the index when only the runs' data changes.
const allNames = computed(() => JSON.stringify(showableRuns.value.map((run) => run.name)));
const allRuns = computed(() => indexed(JSON.parse(allNames.value)));
const measurer = document.createElement("canvas").getContext("2d");

interface NameProps {
  name: string;
  /** The names to distinguish it from. The default is those of all runs. */
  among?: string[];
}

/** A run's name, shortened to fit the available width. */
export function RunName(props: NameProps) {
  return props.name.length > ALWAYS_FITS ? <LongName {...props} /> : <span class="clipped">{props.name}</span>;
}

function LongName({ name, among }: NameProps) {
  const box = useRef<HTMLSpanElement>(null);
  const [short, setShort] = useState<{ of: string; text: string } | null>(null);
  const { width } = useSize(box);
  useLayoutEffect(() => {
    if (!box.current || !measurer) return;
    const { fontWeight, fontSize, fontFamily } = getComputedStyle(box.current);
    const room = box.current.getBoundingClientRect().width;
    measurer.font = `${fontWeight} ${fontSize} ${fontFamily}`;
    const fits = (text: string) => measurer.measureText(text).width <= room;
    const isCut = room > 0 && measurer.measureText(name).width > room + 1;
    setShort(isCut ? { of: name, text: shortened(name, among ? indexed(among) : allRuns.value, fits) } : null);
  }, [name, width, among ? JSON.stringify(among) : allNames.value]);
  return (
    <span ref={box} class="clipped run-name" data-name={name}>
      {short?.of === name ? short.text : name}
    </span>
  );
}
