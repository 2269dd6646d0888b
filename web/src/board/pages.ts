// The pages, in the order of their tabs. A new page is one line here.
import type { ComponentType } from "preact";
import { ComparePage } from "../compare/ComparePage";
import { GraphPage } from "../graph/GraphPage";
import { HealthPage } from "../health/HealthPage";
import { DistributionsPage, HistogramsPage } from "../histograms/pages";
import { PrCurvesPage } from "../media/PrCurvesPage";
import { AudioPage, ImagesPage } from "../media/SamplePages";
import { TextPage } from "../media/TextPage";
import { captures } from "../profile/captures";
import { ProfilePage } from "../profile/ProfilePage";
import { RunPage } from "../run/RunPage";
import { hasRecords, opensOnRun } from "../run/view";
import { LayoutPage } from "../scalars/LayoutPage";
import { ScalarsPage } from "../scalars/ScalarsPage";
import { kindsLogged, runs } from "./logs";
import { otherDataPage } from "./OtherDataPage";

export interface Page {
  /** As in `#id`. Where TensorBoard has such a page, the id is the same. */
  id: string;
  title: string;
  View: ComponentType;
  /** The kind of event that it draws. Its tab appears once some run has logged that kind. */
  kind?: string;
  /** For a page without a kind: whether its tab appears. It may read signals. */
  hasData?: () => boolean;
  /** Whether a URL that names no page opens this one, and not the first that has data. It may read signals. */
  opensFirst?: () => boolean;
}

const undrawnKinds = () => [...kindsLogged.value].filter((kind) => !PAGES.some((page) => page.kind === kind));

const hasRunsToCompare = () =>
  kindsLogged.value.has("hparams") || (kindsLogged.value.has("scalars") && runs.value.length > 1);

export const PAGES: Page[] = [
  { id: "scalars", title: "Scalars", View: ScalarsPage, kind: "scalars" },
  { id: "health", title: "Health", View: HealthPage, kind: "scalars" },
  { id: "hparams", title: "Compare", View: ComparePage, kind: "hparams", hasData: hasRunsToCompare },
  { id: "custom_scalars", title: "Custom scalars", View: LayoutPage, kind: "custom_scalars" },
  { id: "histograms", title: "Histograms", View: HistogramsPage, kind: "histograms" },
  { id: "distributions", title: "Distributions", View: DistributionsPage, kind: "histograms" },
  { id: "images", title: "Images", View: ImagesPage, kind: "images" },
  { id: "audio", title: "Audio", View: AudioPage, kind: "audio" },
  { id: "text", title: "Text", View: TextPage, kind: "text" },
  { id: "pr_curves", title: "PR curves", View: PrCurvesPage, kind: "pr_curves" },
  { id: "graphs", title: "Graph", View: GraphPage, kind: "graphs" },
  { id: "run", title: "Run", View: RunPage, hasData: () => Boolean(hasRecords.value), opensFirst: opensOnRun },
  { id: "profile", title: "Profile", View: ProfilePage, hasData: () => Boolean(captures.value?.length) },
  { id: "other", title: "Other data", View: otherDataPage(undrawnKinds), hasData: () => undrawnKinds().length > 0 },
];

export const hasData = (page: Page) => page.hasData?.() ?? kindsLogged.value.has(page.kind ?? "");
