import { useMemo } from "preact/hooks";
import { getJson, useLoaded } from "../shared/api";
import { fitDomain } from "../shared/plot/axes";
import { Marks, Plot, type Scene } from "../shared/plot/Plot";
import { Tooltip } from "../shared/plot/Tooltip";
import { Await, Card, Empty } from "../shared/surfaces";
import { address, type Capture, keyOf, timelineLink } from "./captures";
import { formatBytes, formatExact, formatMs } from "./units";

interface Curve {
  name: string;
  ms: number[];
  bytes: number[];
  peakMs: number;
  peakBytes: number;
}

const AROUND_PEAK_NS = 1e6;

export function Memory({ capture, host }: { capture: Capture; host: number }) {
  const loaded = useLoaded(keyOf(capture), () => getJson<Curve[]>("_api/profile/memory", address(capture, host)));
  return (
    <Await loaded={loaded}>
      {(curves) =>
        curves.length ? (
          curves.map((curve) => <CurveCard key={curve.name} capture={capture} host={host} curve={curve} />)
        ) : (
          <Empty title="This capture recorded no allocations">
            <p>
              TensorFlow and JAX record them on a GPU. PyTorch does so with{" "}
              <code>torch.profiler.profile(profile_memory=True)</code>.
            </p>
          </Empty>
        )
      }
    </Await>
  );
}

function CurveCard({ capture, host, curve }: { capture: Capture; host: number; curve: Curve }) {
  const { ms, bytes, peakMs, peakBytes } = curve;
  const scene = useMemo((): Scene => {
    // Ticks fall on round numbers of this unit.
    const unit = 1024 ** Math.floor(Math.log2(Math.max(1, ...bytes.map(Math.abs))) / 10);
    const [low, high] = fitDomain(Math.min(0, ...bytes) / unit, (1.06 * Math.max(peakBytes, 0)) / unit, "linear");
    return {
      x: {
        kind: "linear",
        domain: fitDomain(ms[0], ms[ms.length - 1], "linear"),
        format: (at) => formatExact(at * 1e6),
      },
      y: { kind: "linear", domain: [low, high], format: (size) => formatBytes(size * unit) },
      draw(context, frame, colours) {
        context.beginPath();
        context.moveTo(frame.x(ms[0]), frame.y(0));
        for (const [index, at] of ms.entries()) {
          context.lineTo(frame.x(at), frame.y((bytes[index - 1] ?? 0) / unit));
          context.lineTo(frame.x(at), frame.y(bytes[index] / unit));
        }
        context.fillStyle = context.strokeStyle = colours.series[0];
        context.stroke();
        context.lineTo(frame.x(ms[ms.length - 1]), frame.y(0));
        context.globalAlpha = 0.15;
        context.fill();
        context.globalAlpha = 1;
        context.beginPath();
        context.arc(frame.x(peakMs), frame.y(peakBytes / unit), 4, 0, 2 * Math.PI);
        context.fillStyle = colours.series[3];
        context.fill();
        return undefined;
      },
    };
  }, [ms, bytes, peakMs, peakBytes]);
  const t = `${Math.round(peakMs * 1e6 - AROUND_PEAK_NS)}_${Math.round(peakMs * 1e6 + AROUND_PEAK_NS)}`;
  return (
    <Card
      wide
      title={curve.name}
      subtitle={
        <>
          Peak {formatBytes(peakBytes)}, at {formatMs(peakMs)}.
          <a href={timelineLink(capture, host, { t })}>Show on the timeline</a>
        </>
      }
    >
      <Plot
        label={`Memory in use on ${curve.name}`}
        scene={scene}
        overlay={(frame, pointer) => {
          if (!pointer) return null;
          const at = frame.xAt(pointer.x);
          const next = ms.findIndex((time) => time > at);
          return (
            <>
              <Marks>
                <line class="cursor" x1={pointer.x} x2={pointer.x} y1={frame.top} y2={frame.bottom} />
              </Marks>
              <Tooltip>
                <p>
                  {formatBytes(bytes[Math.max(0, (next < 0 ? ms.length : next) - 1)])} at {formatMs(at)}
                </p>
              </Tooltip>
            </>
          );
        }}
      />
    </Card>
  );
}
