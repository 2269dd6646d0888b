// Paints plots a few milliseconds at a time, so that a thousand lines never freeze the page.
//
// Each plot is painted on an offscreen canvas and copied over when finished. Reading one pixel of that canvas after
// each slice makes the browser rasterise it then, and not all at once in one long task at the end.

/** Yields wherever painting may pause. */
export type Painting = Iterator<unknown>;

interface Job {
  target: HTMLCanvasElement;
  width: number;
  height: number;
  paint: (context: CanvasRenderingContext2D) => Painting;
  painting?: Painting;
}

const SLICE_MS = 10;
const jobs: Job[] = [];
const scratch = document
  .createElement("canvas")
  .getContext("2d", { willReadFrequently: true }) as CanvasRenderingContext2D;
// A message is delivered at once, whereas a nested timer is delayed by 4 ms.
const channel = new MessageChannel();
let scheduled = false;

/** A painting in progress on the same canvas finishes first. Otherwise a live chart might never appear. */
export function schedulePainting(job: Job): void {
  const waiting = jobs.findIndex(({ target, painting }) => target === job.target && !painting);
  jobs[waiting < 0 ? jobs.length : waiting] = job;
  job.target.setAttribute("aria-busy", "true");
  scheduleSlice();
}

function scheduleSlice(): void {
  if (scheduled || !jobs.length) return;
  scheduled = true;
  channel.port2.postMessage(null);
}

/** Returns whether the job is over. */
function advance(job: Job): boolean {
  const { target, width, height } = job;
  if (!target.isConnected) return true;
  if (!job.painting) {
    scratch.canvas.width = Math.round(width * devicePixelRatio);
    scratch.canvas.height = Math.round(height * devicePixelRatio);
    scratch.scale(devicePixelRatio, devicePixelRatio);
    job.painting = job.paint(scratch);
  }
  if (!job.painting.next().done) {
    scratch.getImageData(0, 0, 1, 1);
    return false;
  }
  target.width = scratch.canvas.width;
  target.height = scratch.canvas.height;
  target.getContext("2d")?.drawImage(scratch.canvas, 0, 0);
  target.setAttribute("aria-busy", String(jobs.some((other) => other !== job && other.target === target)));
  return true;
}

channel.port1.onmessage = () => {
  scheduled = false;
  const deadline = performance.now() + SLICE_MS;
  while (jobs.length && performance.now() < deadline) {
    try {
      if (advance(jobs[0])) jobs.shift();
    } catch (error) {
      jobs.shift();
      reportError(error);
    }
  }
  scheduleSlice();
};
