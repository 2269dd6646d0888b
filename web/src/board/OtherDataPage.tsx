import { counted } from "../shared/format";
import { Card, Empty } from "../shared/surfaces";
import { runs, tagSetsOf } from "./logs";
import { Workspace } from "./Workspace";

const NAMES = new Map([
  ["embeddings", "Embeddings"],
  ["mesh", "Meshes"],
  ["tensors", "Plain tensors"],
]);
const MAX_NAMED = 8;

function some(names: string[]): string {
  const rest = names.length - MAX_NAMED;
  return names.slice(0, MAX_NAMED).join(", ") + (rest > 0 ? ` and ${rest} more` : "");
}

/** Lists the kinds of data that have no page, so that nobody thinks they were not logged. */
export const otherDataPage = (kinds: () => string[]) => () => (
  <Workspace>
    {kinds().length ? (
      <Card
        title="Logged, but not drawn yet"
        subtitle="Stepsight has no page for these kinds. TensorBoard can read the same files."
      >
        <table class="table">
          <thead>
            <tr>
              <th>Kind</th>
              <th>Tags</th>
              <th>Runs</th>
            </tr>
          </thead>
          <tbody>
            {kinds().map((kind) => {
              const runsWithData = runs.value.filter((run) => run.tags.has(kind));
              const tags = new Set(tagSetsOf(runsWithData).flatMap((set) => [...(set.get(kind)?.keys() ?? [])]));
              return (
                <tr key={kind}>
                  <td>{NAMES.get(kind) ?? kind}</td>
                  <td>{some([...tags])}</td>
                  <td title={counted(runsWithData.length, "run")}>{some(runsWithData.map((run) => run.name))}</td>
                </tr>
              );
            })}
          </tbody>
        </table>
      </Card>
    ) : (
      <Empty title="Everything in these logs has a page" />
    )}
  </Workspace>
);
