import { useEffect, useState } from "preact/hooks";
import { AppBar } from "../shared/AppBar";
import { IconButton } from "../shared/controls";
import { useShortcut } from "../shared/hooks";
import { Boundary, Dialog } from "../shared/surfaces";
import { toggleTheme } from "../shared/theme";
import { linkTo, pageId } from "../shared/url";
import { logs, outage } from "./logs";
import { hasData, PAGES, type Page } from "./pages";

const SHORTCUTS = [
  ["/", "Search tags"],
  ["r", "Filter runs"],
  ["[ ]", "Previous or next page"],
  ["t", "Light or dark"],
  ["Tab", "Move to a chart, slider or button"],
  ["← → ↑ ↓", "In a chart: move the cursor"],
  ["Home End", "In a chart: the first or last point"],
  ["+ -", "In a chart: zoom at the cursor, as dragging does"],
  ["Shift ← →", "In a chart: pan"],
  ["0", "In a chart: zoom out, as a double click does"],
];

export function App() {
  const page =
    PAGES.find(({ id }) => id === pageId.value) ??
    PAGES.find((one) => one.opensFirst?.()) ??
    PAGES.find(hasData) ??
    PAGES[0];
  return (
    <>
      <button type="button" class="skip button" onClick={() => document.querySelector("main")?.focus()}>
        Skip to the content
      </button>
      <Bar page={page} />
      <Boundary key={page.id}>
        <page.View />
      </Boundary>
    </>
  );
}

function Bar({ page }: { page: Page }) {
  const { title, location: folder, loading, live, notices } = logs.value;
  const pages = PAGES.filter((other) => other === page || other === PAGES[0] || hasData(other));
  const [helping, setHelping] = useState(false);
  const turn = (by: number) => {
    location.hash = linkTo(pages[(pages.indexOf(page) + by + pages.length) % pages.length].id);
  };
  useShortcut("[", () => turn(-1));
  useShortcut("]", () => turn(1));
  useShortcut("t", toggleTheme);
  useShortcut("?", () => setHelping(true));
  useEffect(() => {
    document.title = title || `${page.title} · Stepsight`;
  }, [title, page]);
  const failing = notices.some(([level]) => level === "error");
  const status = outage.value ? "Offline" : failing ? "Failing" : loading ? "Loading" : live ? "Live" : "Read once";
  return (
    <AppBar tabs={pages.map((tab) => ({ title: tab.title, href: linkTo(tab.id), current: tab === page }))}>
      <span class="location clipped muted" title={folder}>
        <bdi>{title || folder}</bdi>
      </span>
      <span class="status" data-status={status}>
        {status}
      </span>
      <IconButton icon="keyboard" label="Keyboard shortcuts" onClick={() => setHelping(true)} />
      {helping && (
        <Dialog title="Keyboard shortcuts" onClose={() => setHelping(false)}>
          <table class="table">
            <tbody>
              {SHORTCUTS.map(([keys, effect]) => (
                <tr key={keys}>
                  <td class="keys">
                    {keys.split(" ").map((key) => (
                      <kbd key={key}>{key}</kbd>
                    ))}
                  </td>
                  <td>{effect}</td>
                </tr>
              ))}
            </tbody>
          </table>
        </Dialog>
      )}
    </AppBar>
  );
}
