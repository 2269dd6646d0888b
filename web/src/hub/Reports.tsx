// Usage and the audit log.
import { Select } from "../shared/controls";
import { formatDuration } from "../shared/format";
import { pathOf, useFetched } from "./api";
import { RESOURCE_TYPES } from "./choices";
import { filter } from "./route";
import type { AuditView, UsageReport, WorkspaceView } from "./types";
import {
  Badge,
  type Columns,
  capitalised,
  formatPrice,
  Heading,
  Loaded,
  PagedTable,
  sizeOf,
  Table,
  when,
} from "./widgets";

const MONTHS_OFFERED = 24;
const monthName = new Intl.DateTimeFormat(undefined, { month: "long", year: "numeric", timeZone: "UTC" });
const money = new Intl.NumberFormat("en-US", { minimumFractionDigits: 2, maximumFractionDigits: 4 }).format;

function monthStart(back: number): Date {
  const now = new Date();
  return new Date(Date.UTC(now.getUTCFullYear(), now.getUTCMonth() - back));
}

export function UsagePage({ workspace }: { workspace: WorkspaceView }) {
  const month = filter("month");
  const months = Array.from({ length: MONTHS_OFFERED }, (_, back): [string, string] => [
    monthStart(back).toISOString().slice(0, 7),
    monthName.format(monthStart(back)),
  ]);
  const back = Math.max(
    months.findIndex(([value]) => value === month.value),
    0,
  );
  const report = useFetched<UsageReport>(pathOf("workspaces", workspace.name, "usage"), {
    since: monthStart(back).toISOString(),
    until: monthStart(back - 1).toISOString(),
  });
  const whose = workspace.role === "owner" ? "Everyone's instances" : "Your instances";
  const choose = (value: string) => {
    month.value = value;
  };
  return (
    <>
      <Heading title="Usage" about={`${whose}, metered only while they run. Months are in UTC.`}>
        <Select label="Month" value={months[back][0]} choices={months} onChange={choose} />
      </Heading>
      <Loaded of={report}>
        {({ items, seconds, cost, currency }) => (
          <>
            <div class="totals">
              <p class="panel">
                Cost <strong>{`${money(cost)} ${currency}`}</strong>
              </p>
              <p class="panel">
                Running time <strong>{formatDuration(Math.round(seconds))}</strong>
              </p>
            </div>
            <Table
              rows={items.toSorted((one, other) => other.cost - one.cost || other.seconds - one.seconds)}
              empty="Nothing ran in this month."
              columns={{
                Instance: ({ instance }) => instance,
                Owner: ({ owner }) => owner,
                Resources: ({ resources, plan }) => RESOURCE_TYPES[resources] + (plan ? `: ${plan}` : ""),
                Size: sizeOf,
                "Ran for": (line) => formatDuration(Math.round(line.seconds)),
                "Per hour": (line) => (line.resources === "pay_as_you_go" ? formatPrice(line.price_per_hour) : "–"),
                Cost: (line) => (line.resources === "pay_as_you_go" ? money(line.cost) : "–"),
              }}
            />
          </>
        )}
      </Loaded>
    </>
  );
}

export function AuditPage({ workspace }: { workspace: WorkspaceView }) {
  return (
    <>
      <Heading title="Audit log" about="Every change in this workspace, and every one that a role did not allow." />
      <AuditTable path={pathOf("workspaces", workspace.name, "audit")} />
    </>
  );
}

export function AuditTable({ path, withWorkspace }: { path: string; withWorkspace?: boolean }) {
  const columns: Columns<AuditView> = {
    Time: ({ at }) => when(at),
    Who: ({ actor, address }) => (
      <span title={address ?? ""}>{actor ?? <i class="muted">{address ?? "the hub"}</i>}</span>
    ),
    Action: ({ action, outcome }) => (
      <>
        {capitalised(action.replaceAll("_", " "))} {outcome !== "done" && <Badge status={outcome} />}
      </>
    ),
    ...(withWorkspace ? { Workspace: ({ workspace }) => workspace } : {}),
    Target: ({ target }) => target,
    Detail: ({ detail }) => detail,
  };
  return <PagedTable path={path} columns={columns} empty="Nothing has happened yet." />;
}
