// The fields for a bucket's endpoint and keys, shared by datasets and mounts.
import { Banner } from "../shared/surfaces";
import { type Bound, Choice, Input, within } from "./forms";
import type { HubInfo, MountView } from "./types";

export function bucketDraft(info: HubInfo, saved?: MountView) {
  return {
    uri: saved?.uri ?? "",
    endpoint: saved?.endpoint ?? (info.endpoints.length === 1 ? info.endpoints[0].url : ""),
    region: saved?.bucket_region ?? "",
    key: "",
    secret: "",
    savedKeys: saved?.credentials_scope
      ? { of: saved.name, scope: saved.credentials_scope, endpoint: saved.endpoint }
      : null,
  };
}
type Draft = ReturnType<typeof bucketDraft>;

/** The saved keys, if the hub allows them for the location that is now in the form. */
function usableKeys({ uri, endpoint, savedKeys }: Draft) {
  return savedKeys?.endpoint === endpoint && `${uri.trim()}/`.startsWith(`${savedKeys.scope}/`) ? savedKeys : null;
}

export function bucketRequest(draft: Draft) {
  const { uri, endpoint, region, key, secret } = draft;
  const keys = key
    ? { credentials: { access_key_id: key, secret_access_key: secret } }
    : { credentials_of: usableKeys(draft)?.of };
  return { uri: uri.trim(), endpoint: endpoint || null, bucket_region: region.trim() || null, ...keys };
}

export function BucketFields({ info, ...bound }: Bound<Draft> & { info: HubInfo }) {
  const [draft, bind] = [bound.value, within(bound)];
  if (!info.endpoints.length)
    return <Banner level="info">An admin has allowed no object store on this hub. Ask for your endpoint.</Banner>;
  const hasIdentity =
    info.backend === "local" && info.endpoints.some(({ url, hub_identity }) => url === draft.endpoint && hub_identity);
  const placeholder = usableKeys(draft) ? "Unchanged" : hasIdentity ? "The hub's own identity" : "";
  const required = !placeholder || Boolean(draft.key || draft.secret);
  const outgrown = !usableKeys(draft) && draft.savedKeys;
  return (
    <>
      <div class="form-row">
        <Input label="Bucket path" placeholder="s3://bucket/prefix or oss://…" required {...bind("uri")} />
        <Choice
          label="Endpoint"
          choices={info.endpoints.map(({ url, everyone }) => [url, everyone ? url : `${url} (needs a network)`])}
          {...bind("endpoint")}
        />
        <Input label="Bucket region" placeholder="The endpoint's" {...bind("region")} />
      </div>
      <div class="form-row">
        <Input
          label="Access key id"
          hint={outgrown && `The saved keys serve only ${outgrown.scope} at ${outgrown.endpoint}.`}
          placeholder={placeholder}
          required={required}
          {...bind("key")}
        />
        <Input
          label="Secret access key"
          type="password"
          autocomplete="new-password"
          hint="Stored encrypted, and never shown again."
          placeholder={placeholder}
          required={required}
          {...bind("secret")}
        />
      </div>
    </>
  );
}
