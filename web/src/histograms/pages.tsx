import type { ComponentChildren } from "preact";
import { colourOf } from "../board/selection";
import { cardPerRun, type DataKind, type RunItem, TagCard, TagPage } from "../board/TagPage";
import { Button, Segmented } from "../shared/controls";
import { formatInteger } from "../shared/format";
import { Await } from "../shared/surfaces";
import { choiceParam } from "../shared/url";
import { Bands } from "./Bands";
import { coverage, type Distributions, type Histograms, type Sampled, stepRange, useSampled } from "./data";
import { Ridges } from "./Ridges";

const HISTOGRAMS: DataKind = {
  id: "histograms",
  plural: "histograms",
  example: `writer.add_histogram("weights", tensor, step)    # PyTorch
tf.summary.histogram("weights", tensor, step)    # TensorFlow`,
};
const MAX_RIDGES = 50;
const MAX_BAND_STEPS = 600;
const UNBOUNDED = Number.MAX_SAFE_INTEGER;

const mode = choiceParam("mode", ["offset", "overlay"]);

export function HistogramsPage() {
  const toolbar = (
    <>
      <StepRange />
      <Segmented state={mode} label="Arrangement" choices={{ offset: "Offset", overlay: "Overlay" }} />
    </>
  );
  const overlaid = mode.value === "overlay";
  return (
    <TagPage kind={HISTOGRAMS} itemsOf={cardPerRun(HISTOGRAMS)} toolbar={toolbar}>
      {(item) => (
        <TagCard key={item.id} item={item}>
          <Loading<Histograms> path="_api/histograms" item={item} most={MAX_RIDGES}>
            {(data, colour) => (
              <Ridges data={data} colour={colour} label={`Histograms of ${item.tag}`} overlaid={overlaid} />
            )}
          </Loading>
        </TagCard>
      )}
    </TagPage>
  );
}

export function DistributionsPage() {
  return (
    <TagPage kind={HISTOGRAMS} itemsOf={cardPerRun(HISTOGRAMS)} toolbar={<StepRange />}>
      {(item) => (
        <TagCard key={item.id} item={item}>
          <Loading<Distributions> path="_api/distributions" item={item} most={MAX_BAND_STEPS}>
            {(data, colour) => <Bands data={data} colour={colour} label={`Distribution of ${item.tag}`} />}
          </Loading>
        </TagCard>
      )}
    </TagPage>
  );
}

interface LoadingProps<T> {
  path: string;
  item: RunItem;
  most: number;
  children: (data: T, colour: string) => ComponentChildren;
}

function Loading<T extends Sampled>({ path, item, most, children }: LoadingProps<T>) {
  const colour = colourOf(item.run.name);
  return (
    <Await loaded={useSampled<T>(path, item, most)}>
      {(data) => (
        <>
          {data.total ? (
            children(data, colour)
          ) : (
            <div class="plot">
              <p class="plot-note">None at these steps</p>
            </div>
          )}
          <footer>
            <span>{coverage(data)}</span>
            {data.nonFinite.includes(true) && (
              <span class="caveat">Not finite at step {formatInteger(data.steps[data.nonFinite.indexOf(true)])}</span>
            )}
          </footer>
        </>
      )}
    </Await>
  );
}

function StepRange() {
  const range = stepRange.value ?? [-UNBOUNDED, UNBOUNDED];
  const field = (end: 0 | 1, label: string) => (
    <input
      type="number"
      key={range[end]}
      aria-label={label}
      placeholder={end ? "last" : "first"}
      defaultValue={Math.abs(range[end]) === UNBOUNDED ? "" : range[end]}
      onChange={({ currentTarget: { valueAsNumber } }) => {
        const value = Number.isNaN(valueAsNumber) ? (end ? UNBOUNDED : -UNBOUNDED) : valueAsNumber;
        // If this end would cross the other one, the other becomes unbounded.
        const [low, high] = end
          ? [range[0] > value ? -UNBOUNDED : range[0], value]
          : [value, range[1] < value ? UNBOUNDED : range[1]];
        stepRange.value = high - low === 2 * UNBOUNDED ? null : [low, Math.max(high, low + 1)];
      }}
    />
  );
  const reset = () => {
    stepRange.value = null;
  };
  return (
    <>
      {stepRange.value && (
        <Button kind="primary" onClick={reset}>
          All steps
        </Button>
      )}
      <div class="field">
        <span>Steps</span>
        {field(0, "First step")}
        <span>to</span>
        {field(1, "Last step")}
      </div>
    </>
  );
}
