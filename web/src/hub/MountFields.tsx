import { IconButton } from "../shared/controls";
import { Banner } from "../shared/surfaces";
import type { Page } from "./api";
import { pathOf, useFetched } from "./api";
import { BucketFields, bucketDraft, bucketRequest } from "./BucketFields";
import { MOUNT_TYPES } from "./choices";
import { type Bound, Choice, Input, NAME_RULE, Switch, within } from "./forms";
import { link } from "./route";
import type { DatasetView, HubInfo, JobView, MountView } from "./types";

const NEWEST_JOBS = 200;

export function mountDraft(info: HubInfo, saved: Partial<MountView> = {}) {
  return {
    type: saved.type ?? "dataset",
    dataset: (saved.type === "dataset" && saved.dataset) || "",
    job: saved.job ?? "",
    path: saved.path ?? "",
    name: saved.name ?? "",
    namedAfterSource: saved.named_after_source ?? false,
    bucket: bucketDraft(info, saved.type === "object_store" ? (saved as MountView) : undefined),
  };
}
type Draft = ReturnType<typeof mountDraft>;

export function mountRequest({ type, dataset, job, path, name, bucket }: Draft) {
  const source = type === "dataset" ? { dataset } : type === "job" ? { job } : bucketRequest(bucket);
  return { type, path: path.trim(), name: name || null, ...source };
}

interface Props extends Bound<Draft> {
  workspace: string;
  info: HubInfo;
  datasets: DatasetView[];
  /** Given when there are several mounts. */
  onRemove?: () => void;
}

const sourceOf = ({ type, dataset, job, path, bucket }: Draft) =>
  JSON.stringify([type, dataset, job, path, bucket.uri]);

/** A name derived from the source changes with it. Otherwise runs would appear under the wrong dataset's name. */
function renamed(before: Draft, next: Draft): Draft {
  if (next.name !== before.name) return { ...next, namedAfterSource: false };
  return before.namedAfterSource && sourceOf(next) !== sourceOf(before) ? { ...next, name: "" } : next;
}

export function MountFields(given: Props) {
  const props = { ...given, onChange: (next: Draft) => given.onChange(renamed(given.value, next)) };
  const [{ type }, bind] = [props.value, within(props)];
  const summaryPath = (
    <Input label="Summary path" placeholder="All of it, or a folder such as exp1/logs" {...bind("path")} />
  );
  return (
    <fieldset class="mount" aria-label="Mount">
      <div class="form-line">
        <Switch label="Mount type" choices={{ ...MOUNT_TYPES, dataset: "Dataset (recommended)" }} {...bind("type")} />
        <span class="spacer" />
        {props.onRemove && <IconButton icon="close" label="Remove this mount" onClick={props.onRemove} />}
      </div>
      {type === "dataset" && (
        <div class="form-row">
          <DatasetChoice {...props} />
          {summaryPath}
        </div>
      )}
      {type === "object_store" && (
        <>
          <BucketFields info={props.info} {...bind("bucket")} />
          {props.info.endpoints.length > 0 && summaryPath}
        </>
      )}
      {type === "job" && <JobFields {...props} />}
      {props.onRemove && (
        <Input
          label="Name its runs under"
          {...NAME_RULE}
          required={false}
          placeholder="Its source's name"
          {...bind("name")}
        />
      )}
    </fieldset>
  );
}

function DatasetChoice(props: Props) {
  const chosen = props.datasets.find(({ name }) => name === props.value.dataset);
  const where = chosen?.network ? `It lives in the network ${chosen.network}: choose that below.` : chosen?.uri;
  return (
    <Choice
      label="Dataset"
      choices={props.datasets.map(({ name }) => [name, name])}
      hint={props.datasets.length ? where : <a href={link([props.workspace, "datasets"])}>Register a dataset first</a>}
      {...within(props)("dataset")}
    />
  );
}

function JobFields(props: Props) {
  const [draft, bind] = [props.value, within(props)];
  const path = pathOf("workspaces", props.workspace, "jobs");
  const jobs = useFetched<Page<JobView>>(path, { page_size: NEWEST_JOBS }).data?.items;
  const found = useFetched<Page<JobView>>(path, { search: draft.job, page_size: 1 }).data?.items;
  const chosen = found?.find(({ id }) => id === draft.job);
  const mounted = chosen?.mounts.flatMap((mount) => (mount.problem ? [] : mount.path)) ?? [];
  // Reset the path. The previous job's path would show its runs under this job's name.
  const choose = (job: string) =>
    props.onChange({
      ...draft,
      job,
      path: jobs?.find(({ id }) => id === job)?.log_path ?? (draft.job ? "" : draft.path),
    });
  return (
    <>
      <div class="form-row">
        <Choice
          label="Job"
          choices={jobs?.map(({ id, name }) => [id, name ? `${name} (${id})` : id]) ?? []}
          hint={jobs?.length === 0 && "There are no jobs yet."}
          value={draft.job}
          onChange={choose}
        />
        <Input
          label="Log path"
          required
          placeholder={`${mounted[0] ?? "/output"}/logs`}
          hint={`The full path, as the job sees it.${mounted.length ? ` It must lie in ${mounted.join(" or ")}.` : ""}`}
          {...bind("path")}
        />
      </div>
      {chosen?.dashboards_off && <Banner level="warning">{chosen.dashboards_off}</Banner>}
    </>
  );
}
