import { useLayoutEffect, useRef, useState } from "preact/hooks";
import { runsByName } from "../board/logs";
import { RunName } from "../board/RunName";
import { colourOf, runFilter, tickRuns } from "../board/selection";
import { HealthBadge } from "../health/HealthBadge";
import { IconButton } from "../shared/controls";
import { formatInteger, formatNumber, formatSigned } from "../shared/format";
import { bestOf, type Column, DURATION, differs, HEALTH, isMetric, RUN, STEP, titleOf } from "./columns";
import { runsOf, type Statistic, type Trial } from "./table";
import { asNumber, settingText } from "./values";
import { baseline, baselineName, isChosen, isLoaded, rows, shownColumns, sortBy, where } from "./view";

const ROW_HEIGHT = 30;
const ROWS_DRAWN = 60;
const ROWS_ABOVE = 15;

/** The colour of the trial's first line in the charts. */
export function trialColour(trial: Trial): string {
  const runs = runsOf([trial]);
  const run = runs.find((name) => runsByName.value.get(name)?.tags.has("scalars")) ?? runs[0];
  return colourOf(run);
}

export function RunsTable() {
  const [topRow, setTopRow] = useState(0);
  const box = useRef<HTMLDivElement>(null);
  // Whoever changes the sort order or the filter wants to see the first rows.
  useLayoutEffect(() => {
    box.current?.scrollTo({ top: 0 });
  }, [sortBy.value, where.value, runFilter.value]);
  const all = rows.value;
  const columns = [HEALTH, STEP, DURATION, ...shownColumns.value];
  const pinned = baseline.value ? 1 : 0;
  const first = Math.max(pinned, Math.min(topRow - ROWS_ABOVE, all.length - ROWS_DRAWN));
  const drawn = all.slice(first, first + ROWS_DRAWN);
  const chosen = all.filter(isChosen).length;
  const gap = (count: number) => count > 0 && <tr class="gap" style={{ height: `${count * ROW_HEIGHT}px` }} />;
  return (
    <div
      class="runs-table"
      ref={box}
      onScroll={(event) => setTopRow(Math.floor(event.currentTarget.scrollTop / ROW_HEIGHT))}
    >
      <table aria-label="Runs" aria-rowcount={all.length + 1} aria-busy={!columns.every(isLoaded)}>
        <thead>
          <tr>
            <Heading column={RUN}>
              <input
                type="checkbox"
                aria-label="All rows"
                checked={chosen > 0 && chosen === all.length}
                indeterminate={chosen > 0 && chosen < all.length}
                onChange={() => tickRuns(runsOf(all), chosen < all.length)}
              />
            </Heading>
            {columns.map((column) => (
              <Heading key={column.id} column={column} />
            ))}
          </tr>
        </thead>
        <tbody>
          {baseline.value && <Row trial={baseline.value} columns={columns} />}
          {gap(first - pinned)}
          {drawn.map((trial) => (
            <Row key={trial.name} trial={trial} columns={columns} />
          ))}
          {gap(all.length - first - drawn.length)}
        </tbody>
      </table>
    </div>
  );
}

function Heading({ column, children }: { column: Column; children?: preact.ComponentChildren }) {
  const { id, kind, name } = column;
  const sorted = sortBy.value === id ? "ascending" : sortBy.value === `-${id}` ? "descending" : undefined;
  // The first click puts the best on top.
  const highFirst = isMetric(column) && (kind === "max" || bestOf(name) === "max");
  const sort = ({ currentTarget }: { currentTarget: Element }) => {
    currentTarget.closest(".runs-table")?.scrollIntoView({ block: "nearest" });
    sortBy.value = (sorted ? sorted === "ascending" : highFirst) ? `-${id}` : id;
  };
  return (
    <th scope="col" aria-sort={sorted} class={isMetric(column) ? "metric" : kind}>
      <div>
        {children}
        <button type="button" aria-label={titleOf(column)} title={`Sort by ${titleOf(column)}`} onClick={sort}>
          {isMetric(column) && <small>{kind === bestOf(name) ? `best (${kind})` : kind}</small>}
          <span class="clipped">{name}</span>
        </button>
      </div>
    </th>
  );
}

function Row({ trial, columns }: { trial: Trial; columns: Column[] }) {
  const isBaseline = trial === baseline.value;
  const runs = runsOf([trial]);
  return (
    <tr class={isBaseline ? "baseline" : undefined}>
      <th scope="row">
        <div>
          <label title={runs.join("\n")}>
            <input
              type="checkbox"
              aria-label={trial.name}
              style={{ accentColor: trialColour(trial) }}
              checked={isChosen(trial)}
              onChange={() => tickRuns(runs, !isChosen(trial))}
            />
            <RunName name={trial.name} />
          </label>
          <IconButton
            icon="pin"
            label={`Pin ${trial.name} as the baseline`}
            pressed={isBaseline}
            onClick={() => (baselineName.value = isBaseline ? "" : trial.name)}
          />
        </div>
      </th>
      {columns.map((column) => (
        <Cell key={column.id} trial={trial} column={column} />
      ))}
    </tr>
  );
}

function Cell({ trial, column }: { trial: Trial; column: Column }) {
  const value = column.read(trial);
  const base = baseline.value === trial ? undefined : baseline.value;
  const text = value !== undefined ? column.text(value) : isLoaded(column) ? "–" : "…";
  const lacking = value === undefined ? "muted" : "";
  if (column === HEALTH && value !== undefined && value !== "ok") {
    return (
      <td>
        <div>
          {runsOf([trial]).map((run) => (
            <HealthBadge key={run} run={run} />
          ))}
          {text}
        </div>
      </td>
    );
  }
  if (!isMetric(column)) {
    const changed = base && column.kind === "hparam" && differs(column, [base, trial]);
    return (
      <td
        class={changed ? "changed" : lacking}
        title={column.kind === "hparam" && value !== undefined ? settingText(value) : text}
      >
        {text}
      </td>
    );
  }
  const step = trial.outcomes.get(column.name)?.[column.kind as Statistic].step;
  const change = (asNumber(value) ?? Number.NaN) - (asNumber(base && column.read(base)) ?? Number.NaN);
  const best = bestOf(column.name);
  const verdict = !best || !change ? "muted" : change < 0 === (best === "min") ? "better" : "worse";
  return (
    <td class={`number ${lacking}`} title={step && `${formatNumber(Number(value), 7)} at step ${formatInteger(step)}`}>
      {text}
      {baseline.value && <small class={verdict}>{Number.isFinite(change) && ` ${formatSigned(change)}`}</small>}
    </td>
  );
}
