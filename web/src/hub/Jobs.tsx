import { Button, SearchBox } from "../shared/controls";
import { formatDuration } from "../shared/format";
import { Banner } from "../shared/surfaces";
import { call, pathOf, useFetched } from "./api";
import { confirm } from "./forms";
import { InstanceTable, NewInstanceLink } from "./InstanceTable";
import { filter, filters, go, link } from "./route";
import type { HubInfo, JobView, WorkspaceView } from "./types";
import { Badge, Facts, FilterSelect, Heading, Loaded, named, PagedTable, Panel, Table, when } from "./widgets";

const STATES = ["pending", "running", "succeeded", "failed", "cancelled", "lost"];

function lasted({ created_at, ended_at, state }: JobView): string {
  if (!ended_at && state !== "running") return "";
  return formatDuration(
    Math.max(Math.round(((ended_at ? Date.parse(ended_at) : Date.now()) - Date.parse(created_at)) / 1000), 0),
  );
}

/** Quoted for a shell, in case someone copies it. */
const quoted = (word: string) => (/^[\w@%+=:,./-]+$/.test(word) ? word : `'${word.replaceAll("'", `'\\''`)}'`);

export function JobsPage({ workspace }: { workspace: WorkspaceView }) {
  const query = filters("search", "state");
  const info = useFetched<HubInfo>("info").data;
  const onKubernetes = info?.backend === "kubernetes";
  const howTo = onKubernetes ? (
    "There are no jobs yet. Each Job in this workspace's namespace will show up here."
  ) : (
    <>
      <p>There are no jobs yet. To record one, start your training like this:</p>
      <pre class="plain-text">{`stepsight hub login ${info?.public_url ?? location.origin}\nstepsight hub job run -w ${workspace.name} -- python train.py`}</pre>
    </>
  );
  return (
    <>
      <Heading
        title="Jobs"
        about={
          onKubernetes
            ? "The Jobs in this workspace's namespace, and training that was recorded here."
            : "Training that was run on your own machines, and recorded here."
        }
      />
      <div class="filters">
        <SearchBox state={filter("search")} label="Search by name or id" shortcut="/" />
        <FilterSelect name="state" label="State" choices={named(STATES)} />
      </div>
      <PagedTable<JobView>
        path={pathOf("workspaces", workspace.name, "jobs")}
        query={query}
        empty={Object.keys(query).length ? "No job matches these filters." : howTo}
        columns={{
          Id: ({ id }) => <a href={link([workspace.name, "jobs", id])}>{id}</a>,
          Name: ({ name }) => name,
          State: ({ state }) => <Badge status={state} />,
          Owner: ({ owner }) => owner,
          Region: ({ region }) => region,
          Started: ({ created_at }) => when(created_at),
          "Ran for": lasted,
        }}
      />
    </>
  );
}

export function JobPage({ workspace, id }: { workspace: WorkspaceView; id: string }) {
  const path = pathOf("workspaces", workspace.name, "jobs", id);
  const remove = () =>
    confirm("Delete", id, "The hub forgets it. Nothing is stopped, and no log file is touched.", () =>
      call("DELETE", path).then(() => go([workspace.name, "jobs"])),
    );
  return (
    <Loaded of={useFetched<JobView>(path)}>
      {(job) => (
        <>
          <Heading
            title={job.name || id}
            parent={["Jobs", link([workspace.name, "jobs"])]}
            badge={<Badge status={job.state} />}
          >
            {job.can_manage && !(job.from_cluster && ["pending", "running"].includes(job.state)) && (
              <Button onClick={remove}>Delete</Button>
            )}
            {!job.dashboards_off && job.mounts.length > 0 && (
              <NewInstanceLink workspace={workspace} on={{ job: id, path: job.log_path ?? "" }} />
            )}
          </Heading>
          {job.dashboards_off && <Banner level="warning">{job.dashboards_off}</Banner>}
          {job.state === "lost" && (
            <Banner level="warning">
              {job.from_cluster
                ? "It left the cluster before it was seen to end."
                : "The machine that runs it has stopped reporting."}
            </Banner>
          )}
          <div class="side-by-side">
            <Panel title="Basic information">
              <Facts
                of={{
                  Id: <code>{id}</code>,
                  Owner: job.owner,
                  Region: job.region,
                  [job.from_cluster ? "Kubernetes Job" : "Host"]: job.host,
                  Started: when(job.created_at),
                  "Ran for": lasted(job),
                  "Log path": job.log_path && <code>{job.log_path}</code>,
                  "Exit status": job.exit_code?.toString(),
                  Command: job.command.length > 0 && <code>{job.command.map(quoted).join(" ")}</code>,
                }}
              />
            </Panel>
            <Panel title="Mounts">
              <Table
                rows={job.mounts}
                empty={`None, so the hub cannot reach this job's logs. ${job.from_cluster ? "It must write them to a persistent volume claim." : "Give job run a --mount."}`}
                columns={{
                  "In the job": (mount) => <code>{mount.path}</code>,
                  Source: ({ dataset, uri, sub_path, problem }) =>
                    problem ? (
                      <span class="muted">{problem}</span>
                    ) : (
                      <>
                        {dataset ? <a href={link([workspace.name, "datasets", dataset])}>{dataset}</a> : uri}
                        {sub_path && `/${sub_path}`}
                      </>
                    ),
                }}
              />
            </Panel>
          </div>
          <Panel title="Instances">
            <InstanceTable workspace={workspace} query={{ job: id }} empty="No instance shows this job." />
          </Panel>
        </>
      )}
    </Loaded>
  );
}
