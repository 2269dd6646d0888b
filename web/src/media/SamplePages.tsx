// Images and audio. A step may hold several samples of either.
import type { ComponentType } from "preact";
import { useLayoutEffect, useState } from "preact/hooks";
import { versionOf } from "../board/logs";
import { cardPerRun, type DataKind, type RunItem, TagCard, TagPage } from "../board/TagPage";
import { apiUrl, getJson, useLoaded } from "../shared/api";
import { Button, Toggle } from "../shared/controls";
import { Await, Banner } from "../shared/surfaces";
import { flagParam } from "../shared/url";
import { SharedStep, StepSlider } from "./StepSlider";
import { chosenStep, indexOf } from "./steps";

const IMAGES: DataKind = {
  id: "images",
  plural: "images",
  example: `writer.add_image("sample", image, step)    # PyTorch
tf.summary.image("sample", batch, step)    # TensorFlow`,
};
const AUDIO: DataKind = {
  id: "audio",
  plural: "audio clips",
  example: `writer.add_audio("speech", wave, step, sample_rate=16000)    # PyTorch
tf.summary.audio("speech", batch, 16000, step)               # TensorFlow`,
};
const SAMPLES_AT_ONCE = 12;

const actualSize = flagParam("actual");

interface Steps {
  steps: string[];
  wallTimes: (number | null)[];
  points: string[];
  samples: number[];
}

interface SampleProps {
  url: string;
  label: string;
  onError: () => void;
  /** True from when a clip is started until it has ended, pauses included. */
  onListening: (listening: boolean) => void;
}

export function ImagesPage() {
  return (
    <TagPage
      kind={IMAGES}
      itemsOf={cardPerRun(IMAGES)}
      toolbar={
        <>
          <SharedStep />
          <Toggle state={actualSize} label="Actual size" />
        </>
      }
    >
      {(item) => (
        <TagCard key={item.id} item={item}>
          <Samples kind={IMAGES} item={item} Sample={Picture} />
        </TagCard>
      )}
    </TagPage>
  );
}

export function AudioPage() {
  return (
    <TagPage kind={AUDIO} itemsOf={cardPerRun(AUDIO)} toolbar={<SharedStep />}>
      {(item) => (
        <TagCard key={item.id} item={item}>
          <Samples kind={AUDIO} item={item} Sample={Clip} />
        </TagCard>
      )}
    </TagPage>
  );
}

function Samples({ kind, item, Sample }: { kind: DataKind; item: RunItem; Sample: ComponentType<SampleProps> }) {
  const series = { kind: kind.id, run: item.run.name, tag: item.tag };
  const loaded = useLoaded(versionOf([item.run]), () => getJson<Steps>("_api/steps", series));
  const [most, setMost] = useState(SAMPLES_AT_ONCE);
  const [failed, setFailed] = useState<string[]>([]);
  const id = `${kind.id}/${item.id}`;
  const choice = chosenStep(id);
  // A card that follows the latest step does not advance while one of its clips is playing.
  const [hold, setHold] = useState<{ point: string; clips: string[] } | null>(null);
  useLayoutEffect(() => setHold(null), [choice?.step, choice?.repeat]);
  const listen = (point: string, url: string, listening: boolean) =>
    setHold((old) => {
      const others = old?.point === point ? old.clips.filter((other) => other !== url) : [];
      return listening || others.length ? { point, clips: listening ? [...others, url] : others } : null;
    });
  return (
    <Await loaded={loaded}>
      {({ steps, wallTimes, points, samples }) => {
        const index = hold && points.includes(hold.point) ? points.indexOf(hold.point) : indexOf(choice, steps);
        const count = samples[index] ?? 0;
        const urls = Array.from({ length: Math.min(count, most) }, (_, sample) =>
          apiUrl("_api/sample", { ...series, point: points[index], sample }),
        );
        return (
          <>
            <StepSlider id={id} steps={steps} wallTimes={wallTimes} held={index} onMove={() => setHold(null)} />
            <div class={`samples ${kind.id}${actualSize.value ? " actual" : ""}`}>
              {urls.map((url, sample) =>
                failed.includes(url) ? (
                  <Banner key={sample} level="warning">
                    This sample could not be loaded, or the browser cannot decode it.
                  </Banner>
                ) : (
                  <Sample
                    key={sample}
                    url={url}
                    label={`${item.tag}, step ${steps[index]}, sample ${sample + 1}`}
                    onError={() => setFailed((old) => [...old, url])}
                    onListening={(listening) => listen(points[index], url, listening)}
                  />
                ),
              )}
            </div>
            {index >= 0 && !count && <p class="muted">This step holds no samples.</p>}
            {count > most && (
              <Button kind="quiet" onClick={() => setMost(4 * most)}>
                Show more of the {count} samples
              </Button>
            )}
          </>
        );
      }}
    </Await>
  );
}

function Picture({ url, label, onError }: SampleProps) {
  // Enlarged pixels should stay sharp, while a reduced picture needs smoothing.
  const onLoad = ({ currentTarget: image }: { currentTarget: HTMLImageElement }) =>
    image.classList.toggle(
      "enlarged",
      image.naturalWidth < image.clientWidth && image.naturalHeight < image.clientHeight,
    );
  return (
    <a href={url} target="_blank" rel="noreferrer" title="Open in a new tab">
      <img src={url} alt={label} onLoad={onLoad} onError={onError} />
    </a>
  );
}

function Clip({ url, label, onError, onListening }: SampleProps) {
  const events = { onError, onPlay: () => onListening(true), onEnded: () => onListening(false) };
  return <audio controls preload="metadata" src={url} aria-label={label} {...events} />;
}
