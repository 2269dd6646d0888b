import { useEffect, useState } from "preact/hooks";
import { runFilter, showOnly } from "../board/selection";
import { type DataKind, NothingToShow } from "../board/TagPage";
import { Workspace } from "../board/Workspace";
import { Button, SearchBox, Toggle } from "../shared/controls";
import { counted, formatInteger } from "../shared/format";
import { Banner, Card } from "../shared/surfaces";
import { linkTo, toggle } from "../shared/url";
import { titleOf } from "./columns";
import { Chooser, ComparisonNotices } from "./controls";
import { ParallelCoordinates, Scatter } from "./plots";
import { RunsTable } from "./RunsTable";
import { hparamNames, runsOf, table, trials } from "./table";
import {
  availableColumns,
  baseline,
  differencesOnly,
  filter,
  isChosen,
  isListed,
  matching,
  rows,
  tableInView,
  toggledColumns,
  where,
} from "./view";

const HPARAMS: DataKind = {
  id: "hparams",
  plural: "hyperparameters",
  example: `writer.add_hparams({"lr": 0.01}, {"score": 0.9})   # PyTorch
hp.hparams({"lr": 0.01})                           # TensorFlow`,
};
const FILTER_HELP = `Compare with < <= > >= == != and ~ (contains), or with in (a, b). Join with and, or, not.
A metric's name is its last value; there are also min(…), max(…), best(…) and has(…).
Other names: run, health, step, duration. Put a name with spaces in \`backticks\`.`;
const TOP = 5;

const tickTop = () => showOnly(runsOf(rows.value.filter((trial) => trial !== baseline.value).slice(0, TOP)));

export function ComparePage() {
  const [choosing, setChoosing] = useState(false);
  useEffect(() => {
    tableInView.value = true;
    return () => {
      tableInView.value = false;
    };
  }, []);
  const toolbar = (
    <>
      <input
        class="text-field filter"
        type="search"
        aria-label="Filter by values"
        aria-invalid={Boolean(filter.value.error)}
        placeholder="Filter, such as lr < 0.01 and val/loss < 0.3"
        title={FILTER_HELP}
        spellcheck={false}
        value={where.value}
        onInput={(event) => (where.value = event.currentTarget.value)}
      />
      <SearchBox state={runFilter} label="Filter runs (regex)" shortcut="r" />
      <Toggle state={differencesOnly} label="Differences only" title="Hide hyperparameters that all rows share" />
      <Button onClick={() => setChoosing(true)}>Columns</Button>
      <Button title={`Tick the first ${TOP} rows, and no others`} onClick={tickTop}>
        Top {TOP}
      </Button>
      <a class="button primary" href={linkTo("scalars")}>
        Chart the ticked runs
      </a>
    </>
  );
  const choices = () =>
    availableColumns.value.map(({ column, shown }) => ({
      label: titleOf(column),
      checked: shown,
      toggle: () => toggle(toggledColumns, column.id),
    }));
  const problems = table.value?.problems ?? [];
  return (
    <Workspace toolbar={trials.value.length > 0 && toolbar}>
      {problems.length > 0 && (
        <Banner level="warning">
          The hyperparameters of {counted(problems.length, "run")} could not be read. {problems.slice(0, 3).join(" ")}
        </Banner>
      )}
      {table.value && !trials.value.length && <NothingToShow kind={HPARAMS} />}
      {trials.value.length > 0 && <RunsTable />}
      {trials.value.length > 0 && <RowCounts />}
      <ComparisonNotices />
      {rows.value.length > 0 && (
        <div class="trial-plots">
          <Card title="Parallel coordinates">
            <ParallelCoordinates />
          </Card>
          <Card title="Scatter plot">
            <Scatter />
          </Card>
        </div>
      )}
      {choosing && <Chooser title="Columns" choices={choices()} onClose={() => setChoosing(false)} />}
    </Workspace>
  );
}

function RowCounts() {
  if (!matching.value) return <p class="muted tally">Filtering…</p>;
  const { test } = filter.value;
  const found = matching.value.filter(isListed);
  const undecided = test ? trials.value.filter((trial) => isListed(trial) && test(trial) === undefined).length : 0;
  const hidden = availableColumns.value.filter(({ column, shown }) => column.kind === "hparam" && !shown).length;
  const facts = [
    `${formatInteger(found.length)} of ${counted(trials.value.length, "run")}`,
    `${formatInteger(found.filter(isChosen).length)} ticked`,
    undecided > 0 && `${formatInteger(undecided)} left out for lack of a value to compare`,
    hidden > 0 && `${counted(hidden, "more hyperparameter")} under Columns`,
    !hparamNames.value.size && "no hyperparameters are logged (PyTorch: add_hparams; TensorFlow: hp.hparams)",
  ];
  return <p class="muted tally">{facts.filter(Boolean).join(" · ")}</p>;
}
