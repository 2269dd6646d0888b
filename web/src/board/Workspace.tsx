import type { ComponentChildren } from "preact";
import { ComparisonNotices } from "../compare/controls";
import { FolderNotices, RunNotices } from "./Notices";
import { RunList } from "./RunList";

interface WorkspaceProps {
  /** Whether the run list is shown on the left. */
  withRuns?: boolean;
  /** Makes the page as high as the window, for content that scrolls or pans by itself. */
  fixed?: boolean;
  toolbar?: ComponentChildren;
  children: ComponentChildren;
}

/** The frame of every page. */
export function Workspace({ withRuns, fixed, toolbar, children }: WorkspaceProps) {
  return (
    <div class={fixed ? "workspace fixed" : "workspace"}>
      {withRuns && <RunList />}
      <main tabIndex={-1}>
        {toolbar && <div class="toolbar">{toolbar}</div>}
        <div class="content">
          <FolderNotices />
          {withRuns && <RunNotices />}
          {withRuns && <ComparisonNotices />}
          {children}
        </div>
      </main>
    </div>
  );
}
