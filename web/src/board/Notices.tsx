// What the user should know before trusting the charts: outages, damage and restarts.
import { useState } from "preact/hooks";
import { counted } from "../shared/format";
import { Icon } from "../shared/Icon";
import { Banner, type Level } from "../shared/surfaces";
import { logs, type Notice, outage } from "./logs";
import { shownRuns } from "./selection";

const BY_SEVERITY: Level[] = ["error", "warning", "restart", "info"];
const DESCRIPTIONS: Record<Level, string> = {
  error: "could not be read in full",
  warning: "with damaged data",
  restart: "restarted",
  info: "with an unfinished file",
};
const MAX_BANNERS = 3;
const MAX_LINES = 300;

export function mostSevere(notices: Notice[]): Level | undefined {
  return BY_SEVERITY.find((level) => notices.some(([other]) => other === level));
}

export function FolderNotices() {
  const { notices } = logs.value;
  return (
    <>
      {outage.value && <Banner level="error">{outage.value} What is shown may be out of date. Trying again…</Banner>}
      {notices.length > MAX_BANNERS ? (
        <CollapsedNotices summary={`${counted(notices.length, "problem")} in the log folder`} notices={notices} />
      ) : (
        notices.map(([level, text]) => (
          <Banner key={text} level={level}>
            {text}
          </Banner>
        ))
      )}
    </>
  );
}

export function RunNotices() {
  const affected = shownRuns.value.filter((run) => run.notices.length);
  const notices = affected.flatMap((run) =>
    run.notices.map(([level, text]): Notice => [level, `${run.name}: ${text}`]),
  );
  if (notices.length <= 1) return notices.length ? <Banner level={notices[0][0]}>{notices[0][1]}</Banner> : null;
  const parts = BY_SEVERITY.flatMap((level) => {
    const count = affected.filter((run) => run.notices.some(([other]) => other === level)).length;
    return count ? `${counted(count, "run")} ${DESCRIPTIONS[level]}` : [];
  });
  return <CollapsedNotices summary={parts.join(" · ")} notices={notices} />;
}

function CollapsedNotices({ summary, notices }: { summary: string; notices: Notice[] }) {
  const [open, setOpen] = useState(false);
  const listed = open ? BY_SEVERITY.flatMap((level) => notices.filter(([other]) => other === level)) : [];
  return (
    <Banner level={mostSevere(notices) ?? "info"}>
      <details class="notices" onToggle={(event) => setOpen(event.currentTarget.open)}>
        <summary>{summary}</summary>
        <ul>
          {listed.slice(0, MAX_LINES).map(([level, text], index) => (
            <li key={index}>
              <Icon name={level} />
              {text}
            </li>
          ))}
          {listed.length > MAX_LINES && <li>And {listed.length - MAX_LINES} more. Filter the runs to see them.</li>}
        </ul>
      </details>
    </Banner>
  );
}
