// The charts that a training script asked for with a custom scalars layout.
import { kindsLogged, runs, versionOf } from "../board/logs";
import { type DataKind, Group, NothingToShow, shownTags } from "../board/TagPage";
import { Workspace } from "../board/Workspace";
import { getJson, useLoaded } from "../shared/api";
import { Await, Banner, Card } from "../shared/surfaces";
import type { Band } from "./drawing";
import { ScalarCard } from "./ScalarCard";
import { ChartSettings } from "./ScalarsPage";

const LAYOUTS: DataKind = {
  id: "custom_scalars",
  plural: "custom scalar layouts",
  example: `writer.add_custom_scalars({"Fit": {"Loss": ["Multiline", ["train/loss", "val/loss"]]}})`,
};
const MAX_TAGS = 100;

interface Chart {
  title: string;
  patterns: string[];
  bands: Band[];
}

interface Category {
  title: string;
  closed: boolean;
  charts: Chart[];
}

export function LayoutPage() {
  const runsWithData = runs.value.filter((run) => run.tags.has(LAYOUTS.id));
  const layout = useLoaded(`${versionOf(runsWithData)}/${runsWithData.length}`, () =>
    getJson<Category[]>("_api/layout"),
  );
  const tags = shownTags("scalars").map(({ tag }) => tag);
  const logged = kindsLogged.value.has(LAYOUTS.id);
  return (
    <Workspace withRuns toolbar={logged && [<span key="spacer" class="spacer" />, <ChartSettings key="settings" />]}>
      {!logged && <NothingToShow kind={LAYOUTS} />}
      <Await loaded={layout}>
        {(categories) =>
          categories.map(({ title, closed, charts }) => (
            <Group key={title} id={`layout/${title}`} title={title} count={charts.length} closed={closed}>
              {() =>
                charts.map((chart) => (
                  <LayoutCard key={chart.title} id={`${title}/${chart.title}`} chart={chart} known={tags} />
                ))
              }
            </Group>
          ))
        }
      </Await>
    </Workspace>
  );
}

function LayoutCard({ id, chart, known }: { id: string; chart: Chart; known: string[] }) {
  const { title, patterns, bands } = chart;
  const tags = [
    ...new Set([...patterns.flatMap((pattern) => matching(pattern, known)), ...bands.map(({ value }) => value)]),
  ].filter((tag) => known.includes(tag));
  if (tags.length && tags.length <= MAX_TAGS)
    return <ScalarCard item={{ id, tag: title, description: "" }} tags={tags} bands={bands} />;
  const wanted = [...patterns, ...bands.map(({ value }) => value)].join(", ");
  return (
    <Card title={title}>
      <Banner level="info">
        {tags.length ? `More than ${MAX_TAGS} tags match` : "No tag of the chosen runs matches"} <code>{wanted}</code>.
      </Banner>
    </Card>
  );
}

/** As in TensorBoard, a pattern matches from a tag's start. A tag's own name always matches it. */
function matching(pattern: string, tags: string[]): string[] {
  try {
    const expression = new RegExp(`^(?:${pattern})`);
    return tags.filter((tag) => tag === pattern || expression.test(tag));
  } catch {
    return tags.filter((tag) => tag === pattern);
  }
}
