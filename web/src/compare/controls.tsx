// The grouping and filtering controls that the table and the charts share.
import "./compare.css";
import type { ComponentChildren } from "preact";
import { useEffect, useState } from "preact/hooks";
import { kindsLogged } from "../board/logs";
import { shownRuns } from "../board/selection";
import { Button, Select } from "../shared/controls";
import { counted, formatInteger, matcher } from "../shared/format";
import { Banner, Dialog } from "../shared/surfaces";
import { BY_HPARAM, BY_NAME, groupingError, groupOfRun, isGrouping, namesBesideSeeds, OVER_SEEDS } from "./grouping";
import { isSeed } from "./seeds";
import { hparamNames, table, tableFailure } from "./table";
import { baseline, baselineName, filter, groupBy, hparamNamesNeeded, spread, where } from "./view";

const MAX_CHOICES = 200;
const NAMED = 5;
export const SPREADS = { deviation: "± standard deviation", error: "± standard error", range: "lowest to highest" };

export function GroupControls() {
  const hasHparams = kindsLogged.value.has("hparams");
  useEffect(() => {
    hparamNamesNeeded.value = hasHparams;
    return () => {
      hparamNamesNeeded.value = false;
    };
  }, [hasHparams]);
  const by = groupBy.value;
  const names = [...new Set([...hparamNames.value, ...(by.startsWith(BY_HPARAM) ? [by.slice(BY_HPARAM.length)] : [])])];
  const choices: [string, string][] = [
    ["", "Nothing"],
    [BY_NAME, "Name pattern"],
  ];
  if (names.some(isSeed) || by === OVER_SEEDS) choices.push([OVER_SEEDS, "All but the seed"]);
  for (const name of names) choices.push([BY_HPARAM + name, name]);
  return (
    <>
      <Select
        label="Group by"
        value={by.startsWith(BY_NAME) ? BY_NAME : by}
        choices={choices}
        onChange={(value) => (groupBy.value = value)}
      />
      {by.startsWith(BY_NAME) && (
        <input
          class="text-field"
          aria-label="Name pattern"
          placeholder="(.*)_seed\d+"
          title="A regular expression. Runs whose names give the same text in its brackets are one group."
          spellcheck={false}
          value={by.slice(BY_NAME.length)}
          onInput={(event) => (groupBy.value = BY_NAME + event.currentTarget.value)}
        />
      )}
      {by && (
        <Select
          label="Band"
          value={spread.value}
          choices={Object.entries(SPREADS)}
          onChange={(value) => (spread.value = value as typeof spread.value)}
        />
      )}
    </>
  );
}

/** Shows the active filter, baseline and grouping, on every page that lists runs. */
export function ComparisonNotices() {
  const { error } = filter.value;
  const ungrouped = isGrouping.value
    ? shownRuns.value.filter((run) => run.tags.has("scalars") && !groupOfRun.value.has(run.name)).length
    : 0;
  const chip = (text: ComponentChildren, action: string, onClick: () => void) => (
    <span class="chip">
      <span class="clipped">{text}</span>
      <Button kind="quiet" onClick={onClick}>
        {action}
      </Button>
    </span>
  );
  const absent = table.value && !baseline.value ? " (not in these logs)" : "";
  const chips = [
    where.value.trim() && chip(<code>{where.value}</code>, "Clear the filter", () => (where.value = "")),
    baselineName.value && chip(`Baseline: ${baselineName.value}${absent}`, "Unpin", () => (baselineName.value = "")),
    table.value && ungrouped > 0 && <span class="muted">{counted(ungrouped, "run is", "runs are")} in no group.</span>,
    groupBy.value === OVER_SEEDS && seedNote(),
  ].filter(Boolean);
  return (
    <>
      {tableFailure.value && <Banner level="error">The runs table is out of date. {tableFailure.value}</Banner>}
      {error && <Banner level="error">The filter is not applied. {error}</Banner>}
      {groupingError.value && <Banner level="error">{groupingError.value}</Banner>}
      {chips.length > 0 && <div class="chips">{chips}</div>}
    </>
  );
}

/** Lists the labels that "All but the seed" ignored, or the settings that prevent any grouping. */
function seedNote() {
  const { settings, labels } = namesBesideSeeds.value;
  const groups = shownRuns.value.flatMap((run) => groupOfRun.value.get(run.name) ?? []);
  const some = (names: string[]) => names.slice(0, NAMED).join(", ") + (names.length > NAMED ? " and more" : "");
  if (groups.length > 1 && settings.length && new Set(groups).size === groups.length) {
    return <span class="caveat">No two of these runs differ in the seed alone. Also differing: {some(settings)}.</span>;
  }
  return labels.length > 0 && <span class="muted">Ignored, as labels of single runs: {some(labels)}.</span>;
}

export interface Choice {
  label: string;
  checked: boolean;
  toggle: () => void;
}

export function Chooser({ title, choices, onClose }: { title: string; choices: Choice[]; onClose: () => void }) {
  const [search, setSearch] = useState("");
  const { matches } = matcher(search);
  const found = choices.filter(({ label }) => matches(label));
  return (
    <Dialog title={title} onClose={onClose}>
      <div class="chooser">
        <input
          class="text-field"
          type="search"
          aria-label="Search"
          placeholder="Search"
          value={search}
          onInput={(event) => setSearch(event.currentTarget.value)}
        />
        <div>
          {found.slice(0, MAX_CHOICES).map(({ label, checked, toggle }) => (
            <label key={label}>
              <input type="checkbox" checked={checked} onChange={toggle} />
              <span class="clipped">{label}</span>
            </label>
          ))}
        </div>
        {found.length > MAX_CHOICES && (
          <p class="muted">Search to see the other {formatInteger(found.length - MAX_CHOICES)}.</p>
        )}
      </div>
    </Dialog>
  );
}
