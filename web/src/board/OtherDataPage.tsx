import { counted } from "../shared/format";
import { Card, Empty } from "../shared/surfaces";
import { runs, tagSetsOf } from "./logs";
import { Workspace } from "./Workspace";

const NAMES = new Map([
  ["embeddings", "Embeddings"],
  ["mesh", "Meshes"],
  ["tensors", "Plain tensors"],
]);
const MOST_NAMED = 8;

function some(names: string[]): string {
  const rest = names.length - MOST_NAMED;
  return names.slice(0, MOST_NAMED).join(", ") + (rest > 0 ? ` and ${rest} more` : "");
}

/** Lists what the logs hold that no page draws, so that nobody thinks it was not logged. */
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
              const having = runs.value.filter((run) => run.tags.has(kind));
              const tags = new Set(tagSetsOf(having).flatMap((set) => [...(set.get(kind)?.keys() ?? [])]));
              return (
                <tr key={kind}>
                  <td>{NAMES.get(kind) ?? kind}</td>
                  <td>{some([...tags])}</td>
                  <td title={counted(having.length, "run")}>{some(having.map((run) => run.name))}</td>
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
