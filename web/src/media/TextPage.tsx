import { versionOf } from "../board/logs";
import { cardPerRun, type DataKind, type RunItem, TagCard, TagPage } from "../board/TagPage";
import { getJson, useLoaded } from "../shared/api";
import { Toggle } from "../shared/controls";
import { Markdown } from "../shared/Markdown";
import { Await } from "../shared/surfaces";
import { flagParam } from "../shared/url";
import { SharedStep, StepSlider } from "./StepSlider";
import { chosenStep } from "./steps";

// PyTorch appends this ending to every text's tag.
const title = (tag: string) => tag.replace(/\/text_summary$/, "");

const TEXT: DataKind = {
  title,
  id: "text",
  plural: "texts",
  example: `writer.add_text("notes", "**Markdown** works", step)    # PyTorch
tf.summary.text("notes", "**Markdown** works", step)    # TensorFlow`,
};

const plain = flagParam("plain");

interface Text {
  steps: string[];
  wallTimes: (number | null)[];
  rank: number;
  cells: string[][];
  shortened: boolean;
}

export function TextPage() {
  return (
    <TagPage
      kind={TEXT}
      itemsOf={cardPerRun(TEXT)}
      toolbar={
        <>
          <SharedStep />
          <Toggle state={plain} label="Plain text" title="Show the text as it was logged, not as Markdown" />
        </>
      }
    >
      {(item) => (
        <TagCard key={item.id} item={item} title={title(item.tag)}>
          <TextAtStep item={item} />
        </TagCard>
      )}
    </TagPage>
  );
}

function TextAtStep({ item }: { item: RunItem }) {
  const id = `${TEXT.id}/${item.id}`;
  const query = { run: item.run.name, tag: item.tag, ...chosenStep(id) };
  const loaded = useLoaded(JSON.stringify([versionOf([item.run]), query]), () => getJson<Text>("_api/text", query));
  const isPlain = plain.value;
  const show = (text: string) => (isPlain ? <pre>{text}</pre> : <Markdown text={text} />);
  return (
    <Await loaded={loaded}>
      {({ steps, wallTimes, rank, cells, shortened }) => (
        <>
          <StepSlider id={id} steps={steps} wallTimes={wallTimes} />
          <div class="logged-text" aria-busy={loaded.pending}>
            {cells.length === 1 && cells[0].length === 1 ? (
              show(cells[0][0])
            ) : (
              <table class="text-table">
                <tbody>
                  {cells.map((row, number) => (
                    <tr key={number}>
                      {row.map((cell, column) => (
                        <td key={column}>{show(cell)}</td>
                      ))}
                    </tr>
                  ))}
                </tbody>
              </table>
            )}
          </div>
          {rank > 2 && <p class="caveat">The first two-dimensional slice of a tensor with {rank} dimensions.</p>}
          {shortened && <p class="caveat">This text is too long to show whole.</p>}
        </>
      )}
    </Await>
  );
}
