// Works out which hyperparameters define a configuration. Runs that agree on those are repeats with different seeds.
import { differs, hparamColumn } from "./columns";
import type { Trial } from "./table";
import { asNumber, identity } from "./values";

export const isSeed = (name: string) => /(^|[^a-z])(seed|random_state)$/i.test(name) || /[a-z]Seed$/.test(name);

const MACHINE = /(^| )(host|hostname|pid|port|(gpu|device|job|slurm) ids?)$/;
const LABEL =
  /(^| )(\w*dir|directory|folder|path|file|url|name|id|uuid|timestamp|date|(start|started|created)( at| time))$/;
const INPUT = /(^| )(model|arch|backbone|pretrained|init|data|datadir|dataset|config|env|task|optimizer|loss)( |$)/;
const OUTPUT = /(^| )(out|output|save|log|logging|run|hub)( |$)|^model dir$/;

const spaced = (name: string) =>
  name
    .replace(/([a-z])([A-Z])/g, "$1 $2")
    .toLowerCase()
    .replace(/[^a-z0-9]+/g, " ");

function settingsOf({ hparams }: Trial, names: string[]): string {
  return JSON.stringify(names.map((name) => (hparams.has(name) ? identity(hparams.get(name) ?? "") : null)));
}

const areDistinct = (trials: Trial[], names: string[]) =>
  new Set(trials.map((trial) => settingsOf(trial, names))).size === trials.length;

/** Splits the hyperparameters that vary into real settings, and labels of single runs such as `output_dir`. */
export function classifyHparams(trials: Trial[], names: string[]): { settings: string[]; labels: string[] } {
  const differing = names.filter((name) => !isSeed(name) && differs(hparamColumn(name), trials));
  const trialsWith = (name: string) => trials.filter(({ hparams }) => hparams.has(name));
  const unique = differing.filter(
    (name) =>
      trialsWith(name).length > 1 &&
      areDistinct(trialsWith(name), [name]) &&
      (OUTPUT.test(spaced(name)) || !INPUT.test(spaced(name))),
  );
  const named = differing.filter(
    (name) => MACHINE.test(spaced(name)) || (unique.includes(name) && LABEL.test(spaced(name))),
  );
  const looksGenerated = (name: string) =>
    trialsWith(name).every(({ hparams }) => {
      const value = hparams.get(name);
      return asNumber(value) === undefined && /[\d/]/.test(String(value)) && !/^[[({]/.test(String(value));
    });
  const guessed = [...new Set([...named, ...unique.filter(looksGenerated)])];
  const without = (labels: string[]) => differing.filter((name) => !labels.includes(name));
  // If ignoring the guessed labels would group two runs with the same seed, one of them was a real setting.
  const labels = areDistinct(trials, [...without(guessed), ...names.filter(isSeed)]) ? guessed : named;
  return { settings: without(labels), labels };
}
