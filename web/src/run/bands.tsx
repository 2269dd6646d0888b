// The phases of a run, drawn the same way everywhere.
import { BANDS, type Band, type Bands } from "./types";
import { formatSeconds } from "./units";

export const TRAINING = BANDS.filter((band) => band !== "startup" && band !== "overhead");
export const MEANINGS: Record<Band, string> = {
  startup: "From the process's start to the first batch",
  input: "Waiting for a batch, or making one",
  compile: "Tracing and compiling",
  step: "Forward, backward, the update, and waiting for the device",
  evaluation: "Evaluation, with its own loading",
  checkpoint: "Saving checkpoints",
  gc: "Python's garbage collection",
  host: "The rest: Python between the steps",
  overhead: "Taking traces. This does not count as training",
};

export const bandName = (band: Band) => (band === "overhead" ? "tracing" : band);
export const sumOf = (seconds: Bands, bands: readonly Band[] = BANDS) =>
  bands.reduce((sum, band) => sum + seconds[band], 0);

/** `whole` is the size that fills the bar. */
export function BandsBar({ seconds, bands, whole }: { seconds: Bands; bands: readonly Band[]; whole: number }) {
  const describe = (band: Band) => `${bandName(band)} ${formatSeconds(seconds[band])}`;
  const present = bands.filter((band) => seconds[band]);
  return (
    <span class="parts-bar" role="img" aria-label={present.map(describe).join(", ")}>
      {present.map((band) => (
        <i
          key={band}
          class="band"
          data-band={band}
          title={describe(band)}
          style={{ width: `${(100 * seconds[band]) / whole}%` }}
        />
      ))}
    </span>
  );
}

export function BandLabel({ band }: { band: Band }) {
  return (
    <span class="band-label" title={MEANINGS[band]}>
      <i class="band" data-band={band} />
      {bandName(band)}
    </span>
  );
}
