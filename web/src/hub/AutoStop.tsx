import { formatDuration } from "../shared/format";
import { call, pathOf } from "./api";
import { type Bound, FormDialog, Input, useDraft, within } from "./forms";
import type { AutoStop, InstanceView } from "./types";
import { when } from "./widgets";

const HOUR = 3600;
const MINUTE = 60;

const asLocal = (at: Date) => new Date(at.getTime() - at.getTimezoneOffset() * 60_000).toISOString().slice(0, 16);

export function autoStopDraft(saved?: AutoStop) {
  const inUnits = (seconds: number | null | undefined, unit: number) =>
    seconds ? String(+(seconds / unit).toFixed(4)) : "";
  return {
    at: saved?.at ? asLocal(new Date(saved.at)) : "",
    savedAt: saved?.at ?? null,
    afterHours: inUnits(saved?.after_seconds, HOUR),
    idleMinutes: inUnits(saved?.idle_seconds, MINUTE),
  };
}
type Draft = ReturnType<typeof autoStopDraft>;

export function autoStopRequest({ at, savedAt, afterHours, idleMinutes }: Draft): AutoStop {
  // An unedited time keeps the seconds that the field hides, and is dropped if it has passed meanwhile.
  const isUntouched = savedAt && at === asLocal(new Date(savedAt));
  const kept = isUntouched && Date.parse(savedAt) > Date.now() ? savedAt : null;
  return {
    at: at && !isUntouched ? new Date(at).toISOString() : kept,
    after_seconds: afterHours ? Math.round(Number(afterHours) * HOUR) : null,
    idle_seconds: idleMinutes ? Math.round(Number(idleMinutes) * MINUTE) : null,
  };
}

export function describeAutoStop({ at, after_seconds, idle_seconds }: AutoStop): string {
  const rules = [
    at && `at ${when(at)}`,
    after_seconds && `after running for ${formatDuration(after_seconds)}`,
    idle_seconds && `when idle for ${formatDuration(idle_seconds)}`,
  ];
  return rules.filter(Boolean).join(", or ") || "off";
}

export function AutoStopFields(props: Bound<Draft>) {
  const bind = within(props);
  const number = { type: "number", placeholder: "Off", min: 0 } as const;
  return (
    <>
      <div class="form-row">
        <Input label="When idle for (minutes)" {...number} {...bind("idleMinutes")} />
        <Input label="After running for (hours)" {...number} {...bind("afterHours")} />
        <Input label="At this time" type="datetime-local" max="2999-12-31T23:59" {...bind("at")} />
      </div>
      <small class="muted">Whichever comes first. A tab that is open but untouched counts as idle.</small>
    </>
  );
}

export function AutoStopDialog({ instance }: { instance: InstanceView }) {
  const [{ rules }, bind] = useDraft({ rules: autoStopDraft(instance.auto_stop) });
  const path = pathOf("workspaces", instance.workspace, "instances", instance.name);
  const save = () => call("PATCH", path, { auto_stop: autoStopRequest(rules) });
  return (
    <FormDialog title={`Auto-stop for ${instance.name}`} action="Save" onSubmit={save}>
      <AutoStopFields {...bind("rules")} />
    </FormDialog>
  );
}
