import { post, useLoaded } from "../shared/api";
import { Select } from "../shared/controls";
import { Await, Banner, Card, Empty } from "../shared/surfaces";
import { textParam } from "../shared/url";
import { address, type Capture, captures, keyOf } from "./captures";
import { Legend, PartsBar } from "./parts";
import type { Change, Difference, Profile } from "./types";
import { formatMs } from "./units";

const baseline = textParam("baseline");
const idOf = ({ run, name }: Capture) => `${run}/${name}`;

export function Compare({ capture }: { capture: Capture }) {
  const others = (captures.value ?? []).filter((other) => idOf(other) !== idOf(capture));
  const earlier = others.filter((other) => other.modified <= capture.modified).sort((a, b) => b.modified - a.modified);
  const before = others.find((other) => idOf(other) === baseline.value) ?? earlier[0] ?? others[0];
  const loaded = useLoaded(before ? keyOf(capture, before.version) : null, async () => {
    const reply = await post("_api/profile/diff", { before: address(before), after: address(capture) });
    return (await reply.json()) as { difference: Difference | null; sentence: string };
  });
  if (!before) return <Empty title="There is only one capture">Capture again after a change, and compare here.</Empty>;
  return (
    <div class="profile-column">
      <div class="profile-controls">
        <Select
          label="Compare with"
          value={idOf(before)}
          choices={others.map((other) => [idOf(other), `${other.run} · ${other.name}`])}
          onChange={(value) => {
            baseline.value = value;
          }}
        />
      </div>
      <Await loaded={loaded}>
        {({ difference, sentence }) =>
          difference ? (
            <Report difference={difference} sentence={sentence} />
          ) : (
            <Banner level="error">{sentence}</Banner>
          )
        }
      </Await>
    </div>
  );
}

function Report({ difference, sentence }: { difference: Difference; sentence: string }) {
  const { before, after } = difference;
  const side = (title: string, profile: Profile) => (
    <div>
      <p>
        <b>{title}</b> {formatMs(profile.step_ms)}, {profile.verdict}-bound{" "}
        <span class="muted">
          {profile.run} · {profile.capture}
        </span>
      </p>
      <PartsBar sizes={profile.percent} whole={(100 * Math.max(before.step_ms, after.step_ms)) / profile.step_ms} />
      <Legend profile={profile} />
    </div>
  );
  return (
    <>
      {difference.problems.map(({ message }) => (
        <Banner key={message} level="error">
          {message}
        </Banner>
      ))}
      <section class="card verdict" aria-label="Difference">
        <h1>{sentence}</h1>
        <div class="sides">
          {side("Before", before)}
          {side("After", after)}
        </div>
      </section>
      <Changes title="Parts" changes={difference.parts} />
      <Changes title="Wait by stage" changes={difference.stages} />
      <Changes title="Ops" changes={difference.ops} />
    </>
  );
}

function Changes({ title, changes }: { title: string; changes: Change[] }) {
  const rows = changes.filter((change) => change.before_ms || change.after_ms);
  if (!rows.length) return null;
  return (
    <Card title={title}>
      <table class="table totals">
        <thead>
          <tr>
            <th>Per step</th>
            <th class="number">Before</th>
            <th class="number">After</th>
            <th class="number">Change</th>
            <th class="share" />
          </tr>
        </thead>
        <tbody>
          {rows.map(({ name, before_ms: old, after_ms: now, change_ms: change, exceeds_spread: isClear }) => (
            <tr key={name}>
              <td class="clipped" title={name}>
                {name}
              </td>
              <td class="number">{old === null ? "–" : formatMs(old)}</td>
              <td class="number">{now === null ? "–" : formatMs(now)}</td>
              <td class={`number ${isClear === false || !change ? "muted" : change > 0 ? "worse" : "better"}`}>
                {change > 0 && "+"}
                {formatMs(change)}
              </td>
              <td class="muted">{isClear === false && "within the spread"}</td>
            </tr>
          ))}
        </tbody>
      </table>
    </Card>
  );
}
