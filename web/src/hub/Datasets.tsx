import { Button, SearchBox } from "../shared/controls";
import { call, pathOf, useFetched } from "./api";
import { BucketFields, bucketDraft, bucketRequest } from "./BucketFields";
import { Choice, confirm, FormDialog, Input, NAME_RULE, open, Switch, useDraft } from "./forms";
import { InstanceTable, NewInstanceLink } from "./InstanceTable";
import { filter, filters, go, link } from "./route";
import type { DatasetView, HubInfo, WorkspaceView } from "./types";
import { Facts, Heading, Loaded, PagedTable, Panel, plain, when } from "./widgets";

export function DatasetsPage({ workspace }: { workspace: WorkspaceView }) {
  const info = useFetched<HubInfo>("info").data;
  const query = filters("search");
  return (
    <>
      <Heading
        title="Datasets"
        about={`${info?.backend === "kubernetes" ? "Volume claims" : "Folders"} and bucket prefixes that hold logs, registered once for the whole workspace.`}
      >
        {info && workspace.role !== "viewer" && (
          <Button kind="primary" onClick={() => open(<DatasetDialog workspace={workspace.name} info={info} />)}>
            Register dataset
          </Button>
        )}
      </Heading>
      <div class="filters">
        <SearchBox state={filter("search")} label="Search by name" shortcut="/" />
      </div>
      <PagedTable<DatasetView>
        path={pathOf("workspaces", workspace.name, "datasets")}
        query={query}
        empty={query.search ? "No dataset has such a name." : "There are no datasets yet."}
        columns={{
          Name: ({ name }) => <a href={link([workspace.name, "datasets", name])}>{name}</a>,
          Location: ({ uri }) => <code>{uri}</code>,
          Network: ({ network }) => network ?? "–",
          Owner: ({ owner }) => owner,
          Created: ({ created_at }) => when(created_at),
        }}
      />
    </>
  );
}

function DatasetDialog({ workspace, info }: { workspace: string; info: HubInfo }) {
  const blank = { name: "", description: "", folder: "", claim: "", network: "", bucket: bucketDraft(info) };
  const [draft, bind] = useDraft({ ...blank, kind: "folder" as "folder" | "bucket" });
  const roots = info.mount_roots.map((root) => root.replaceAll("{workspace}", workspace));
  const onKubernetes = info.backend === "kubernetes";
  const register = async () => {
    const uri = onKubernetes ? `pvc://${draft.claim.trim()}/${draft.folder.trim()}` : draft.folder.trim();
    const place = draft.kind === "folder" ? { uri } : bucketRequest(draft.bucket);
    const { name, description, network } = draft;
    await call("POST", pathOf("workspaces", workspace, "datasets"), {
      name,
      description,
      network: network || null,
      ...place,
    });
    go([workspace, "datasets", name]);
  };
  return (
    <FormDialog title="Register dataset" action="Register" onSubmit={register}>
      <Input label="Name" {...NAME_RULE} autofocus {...bind("name")} />
      <div class="form-line">
        <Switch
          label="Kind"
          choices={{ folder: onKubernetes ? "Volume claim" : "Folder", bucket: "Bucket" }}
          {...bind("kind")}
        />
      </div>
      {draft.kind === "bucket" ? (
        <BucketFields info={info} {...bind("bucket")} />
      ) : onKubernetes ? (
        <div class="form-row">
          <Input label="Claim" required hint="In this workspace's namespace." {...bind("claim")} />
          <Input
            label="Folder in it"
            placeholder="All of it"
            hint="Dashboards see nothing outside it."
            {...bind("folder")}
          />
        </div>
      ) : (
        <Input
          label="Folder on the hub's machine"
          required
          placeholder={roots[0]}
          hint={roots.length ? `It must lie in ${roots.join(" or ")}.` : "An admin has set no mount root on this hub."}
          {...bind("folder")}
        />
      )}
      {info.networks.length > 0 && (
        <Choice
          label="Network"
          optional="None"
          hint="If it lives in one, only pay-as-you-go instances in that network can mount it."
          choices={plain(info.networks.map(({ name }) => name))}
          {...bind("network")}
        />
      )}
      <Input label="Description (optional)" {...bind("description")} />
    </FormDialog>
  );
}

export function DatasetPage({ workspace, name }: { workspace: WorkspaceView; name: string }) {
  const path = pathOf("workspaces", workspace.name, "datasets", name);
  const remove = () =>
    confirm(
      "Delete",
      name,
      "The hub forgets it, and can no longer show the jobs that wrote there. Its files are not touched.",
      () => call("DELETE", path).then(() => go([workspace.name, "datasets"])),
    );
  return (
    <Loaded of={useFetched<DatasetView>(path)}>
      {(dataset) => (
        <>
          <Heading title={name} parent={["Datasets", link([workspace.name, "datasets"])]} about={dataset.description}>
            {dataset.can_manage && dataset.endpoint && (
              <Button onClick={() => open(<KeysDialog path={path} />)}>Replace keys</Button>
            )}
            {dataset.can_manage && <Button onClick={remove}>Delete</Button>}
            <NewInstanceLink workspace={workspace} on={{ dataset: name }} />
          </Heading>
          <Panel title="Basic information">
            <Facts
              of={{
                Location: <code>{dataset.uri}</code>,
                Endpoint: dataset.endpoint,
                Keys:
                  dataset.endpoint && (dataset.has_credentials ? "Its own, stored encrypted" : "The hub's identity"),
                Network: dataset.network,
                Owner: dataset.owner,
                Created: when(dataset.created_at),
              }}
            />
          </Panel>
          <Panel title="Instances">
            <InstanceTable workspace={workspace} query={{ dataset: name }} empty="No instance shows this dataset." />
          </Panel>
        </>
      )}
    </Loaded>
  );
}

function KeysDialog({ path }: { path: string }) {
  const [credentials, bind] = useDraft({ access_key_id: "", secret_access_key: "" });
  return (
    <FormDialog title="Replace keys" action="Save" onSubmit={() => call("PATCH", path, { credentials })}>
      <p>Instances take them up at their next start.</p>
      <Input label="Access key id" required autofocus {...bind("access_key_id")} />
      <Input
        label="Secret access key"
        type="password"
        autocomplete="new-password"
        required
        {...bind("secret_access_key")}
      />
    </FormDialog>
  );
}
