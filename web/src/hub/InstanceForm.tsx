// Creating an instance, and changing one.
import { useState } from "preact/hooks";
import { Button } from "../shared/controls";
import { Banner } from "../shared/surfaces";
import { AutoStopFields, autoStopDraft, autoStopRequest } from "./AutoStop";
import { call, pathOf, useEvery, useFetched } from "./api";
import { Choice, Form, Input, NAME_RULE, useDraft } from "./forms";
import { MountFields, mountDraft, mountRequest } from "./MountFields";
import { ResourceFields, resourceDraft, resourceRequest } from "./ResourceFields";
import { filters, go, link } from "./route";
import type { DatasetView, HubInfo, InstanceView, MountView, WorkspaceView } from "./types";
import { Heading, Loaded, Panel } from "./widgets";

const VISIBILITIES: [string, string][] = [
  ["private", "Only me, and the workspace's owners"],
  ["workspace", "The whole workspace"],
];

export function NewInstancePage({ workspace }: { workspace: WorkspaceView }) {
  return (
    <div class="narrow">
      <Heading title="New instance" parent={["Instances", link([workspace.name, "instances"])]} />
      <Prepared workspace={workspace.name} />
    </div>
  );
}

export function ChangeInstancePage({ workspace, name }: { workspace: WorkspaceView; name: string }) {
  return (
    <div class="narrow">
      <Heading title="Change" parent={[name, link([workspace.name, "instances", name])]} />
      <Loaded of={useFetched<InstanceView>(pathOf("workspaces", workspace.name, "instances", name))}>
        {(saved) => <Prepared workspace={workspace.name} saved={saved} />}
      </Loaded>
    </div>
  );
}

interface Props {
  workspace: string;
  saved?: InstanceView;
}

function Prepared(props: Props) {
  const datasets = useEvery<DatasetView>(pathOf("workspaces", props.workspace, "datasets")).data;
  return (
    <Loaded of={useFetched<HubInfo>("info")}>
      {(info) => datasets && <InstanceForm {...props} info={info} datasets={datasets} />}
    </Loaded>
  );
}

/** The job or dataset from whose page the user came. */
function firstMount(datasets: DatasetView[]): Partial<MountView> {
  const { job, dataset, path } = filters("job", "dataset", "path");
  if (job) return { type: "job", job, path };
  return { type: "dataset", dataset: dataset ?? (datasets.length === 1 ? datasets[0].name : "") };
}

function InstanceForm({ workspace, saved, info, datasets }: Props & { info: HubInfo; datasets: DatasetView[] }) {
  const [initial] = useState(() => ({
    name: saved?.name ?? "",
    description: saved?.description ?? "",
    visibility: (saved?.visibility ?? "private") as string,
    mounts: (saved?.mounts ?? [firstMount(datasets)]).map((mount) => mountDraft(info, mount)),
    resources: resourceDraft(info, saved),
    autoStop: autoStopDraft(saved?.auto_stop),
  }));
  const [draft, bind] = useDraft(initial);
  const requestOf = (values: typeof initial): Record<string, unknown> => ({
    description: values.description,
    visibility: values.visibility,
    mounts: values.mounts.map(mountRequest),
    auto_stop: autoStopRequest(values.autoStop),
    ...resourceRequest(values.resources),
  });
  const submit = async () => {
    const [all, request, before] = [pathOf("workspaces", workspace, "instances"), requestOf(draft), requestOf(initial)];
    const changed = Object.fromEntries(
      Object.entries(request).filter(([key, value]) => JSON.stringify(value) !== JSON.stringify(before[key])),
    );
    // Always send the region. Otherwise the hub would take it from the job, pool or network.
    if (["mounts", "resources", "network"].some((key) => key in changed)) changed.region = request.region;
    if (saved) await call("PATCH", `${all}/${saved.name}`, changed);
    else await call("POST", all, { name: draft.name, ...request });
    go([workspace, "instances", draft.name]);
  };
  const setMounts = bind("mounts").onChange;
  return (
    <Form
      action={saved ? "Save" : "Create and start"}
      onSubmit={submit}
      onCancel={() => go([workspace, "instances", ...(saved ? [saved.name] : [])])}
    >
      {saved && ["starting", "running"].includes(saved.status) && (
        <Banner level="info">New mounts or another network restart it. To change its resources, stop it first.</Banner>
      )}
      <Panel title="Basic information">
        <div class="form-row">
          {!saved && <Input label="Name" {...NAME_RULE} autofocus {...bind("name")} />}
          <Choice label="Visible to" choices={VISIBILITIES} {...bind("visibility")} />
        </div>
        <Input label="Description (optional)" {...bind("description")} />
      </Panel>
      <Panel
        title="What it shows"
        action={<Button onClick={() => setMounts([...draft.mounts, mountDraft(info)])}>Add a mount</Button>}
      >
        {draft.mounts.map((mount, index) => (
          <MountFields
            key={index}
            {...{ workspace, info, datasets }}
            value={mount}
            onChange={(next) => setMounts(draft.mounts.with(index, next))}
            onRemove={draft.mounts.length > 1 ? () => setMounts(draft.mounts.toSpliced(index, 1)) : undefined}
          />
        ))}
      </Panel>
      <Panel title="Resources">
        <ResourceFields info={info} usualRegion={saved?.region} {...bind("resources")} />
      </Panel>
      <Panel title="Auto-stop">
        <AutoStopFields {...bind("autoStop")} />
      </Panel>
    </Form>
  );
}
