import { Banner } from "../shared/surfaces";
import { RESOURCE_TYPES } from "./choices";
import { type Bound, Choice, Input, Switch, within } from "./forms";
import type { Amount, HubInfo, InstanceView } from "./types";
import { formatPrice, plain, sizeOf } from "./widgets";

const PRIORITIES = Array.from({ length: 9 }, (_, index): [string, string] => [
  String(index + 1),
  `${index + 1}${index === 0 ? " (lowest)" : index === 8 ? " (highest)" : ""}`,
]);

export function resourceDraft(info: HubInfo, saved?: InstanceView) {
  const { resources, network } = saved ?? {};
  return {
    type: resources?.type ?? "free",
    vcpus: String(resources && !resources.instance_type ? resources.vcpus : 1),
    memory: String(resources && !resources.instance_type ? resources.memory_gib : 2),
    instanceType: resources?.instance_type ?? info.instance_types[0]?.name ?? "",
    pool: resources?.pool ?? info.pools.find(({ allowed }) => allowed)?.name ?? "",
    priority: String(resources?.priority ?? 1),
    region: saved?.region ?? "",
    network: network?.name ?? "",
    subnet: network?.subnet ?? "",
    group: network?.security_group ?? "",
  };
}
type Draft = ReturnType<typeof resourceDraft>;

export function resourceRequest(draft: Draft) {
  const { type, pool, network, subnet } = draft;
  const size = { vcpus: Number(draft.vcpus), memory_gib: Number(draft.memory) };
  const details = {
    free: size,
    pay_as_you_go: { instance_type: draft.instanceType },
    quota: { ...size, pool, priority: Number(draft.priority) },
  };
  return {
    resources: { type, ...details[type] },
    region: draft.region || null,
    network: type === "pay_as_you_go" && network ? { name: network, subnet, security_group: draft.group } : null,
  };
}

type Props = Bound<Draft> & { info: HubInfo };

/** `usualRegion` is the default when no job, pool or network decides the region. */
export function ResourceFields({ usualRegion, ...given }: Props & { usualRegion?: string }) {
  const { free, regions, pools } = given.info;
  const { type, pool, region } = given.value;
  // A pool belongs to one region, so choosing a pool also updates the region field.
  const onChange = (next: Draft) => {
    const isNewPool = next.type === "quota" && (type !== "quota" || next.pool !== pool);
    const home = isNewPool && next.region && pools.find(({ name }) => name === next.pool)?.region;
    given.onChange(home ? { ...next, region: home } : next);
  };
  const props = { ...given, onChange };
  const bind = within(props);
  return (
    <>
      <div class="form-line">
        <Switch label="Resource type" choices={RESOURCE_TYPES} {...bind("type")} />
      </div>
      {type === "free" && (
        <>
          <div class="form-row">
            <SizeFields {...props} most={free.largest} />
          </div>
          <small class="muted">
            At most {sizeOf(free.largest)} each. You are using {sizeOf(free.used)} of your {sizeOf(free.total)}.
          </small>
        </>
      )}
      {type === "pay_as_you_go" && <PaidFields {...props} />}
      {type === "quota" && <QuotaFields {...props} />}
      {(regions.length > 1 || (region && region !== regions[0]?.name)) && (
        <Choice
          label="Region"
          optional={`That of its job, pool or network, or else ${usualRegion ?? regions[0]?.name}`}
          choices={plain(regions.map(({ name }) => name))}
          {...bind("region")}
        />
      )}
    </>
  );
}

function SizeFields(props: Props & { most?: Amount }) {
  const bind = within(props);
  const number = { type: "number", required: true, min: 0.25 } as const;
  return (
    <>
      <Input label="vCPUs" {...number} max={props.most?.vcpus} {...bind("vcpus")} />
      <Input label="Memory (GiB)" {...number} max={props.most?.memory_gib} {...bind("memory")} />
    </>
  );
}

function PaidFields(props: Props) {
  const [{ info, value: draft }, bind] = [props, within(props)];
  const networks = info.networks.filter(({ region }) => !draft.region || region === draft.region);
  const network = networks.find(({ name }) => name === draft.network);
  const names = (items: { name: string }[]) => plain(items.map(({ name }) => name));
  const join = (chosen: string) => {
    const { subnets, security_groups } = networks.find(({ name }) => name === chosen) ?? {};
    props.onChange({
      ...draft,
      network: chosen,
      subnet: subnets?.[0].name ?? "",
      group: security_groups?.[0].name ?? "",
    });
  };
  return (
    <>
      <Choice
        label="Instance type"
        choices={info.instance_types.map((type) => [
          type.name,
          `${type.name}: ${sizeOf(type)}, at ${formatPrice(type.price_per_hour)} ${info.currency} an hour`,
        ])}
        {...bind("instanceType")}
      />
      {(networks.length > 0 || draft.network) && (
        <div class="form-row">
          <Choice label="Network" optional="None" choices={names(networks)} value={draft.network} onChange={join} />
          {network && <Choice label="Subnet" choices={names(network.subnets)} {...bind("subnet")} />}
          {network && <Choice label="Security group" choices={names(network.security_groups)} {...bind("group")} />}
        </div>
      )}
      <Banner level="warning">
        It is metered for as long as it runs. Stop it when you are done, or set auto-stop.
      </Banner>
    </>
  );
}

function QuotaFields(props: Props) {
  const bind = within(props);
  const pools = props.info.pools.filter(({ allowed }) => allowed);
  const pool = pools.find(({ name }) => name === props.value.pool);
  if (!pools.length) return <Banner level="info">You are on no quota pool's allow-list. An admin can add you.</Banner>;
  return (
    <>
      <div class="form-row">
        <Choice label="Pool" choices={plain(pools.map(({ name }) => name))} {...bind("pool")} />
        <SizeFields {...props} most={pool?.total} />
        <Choice label="Priority" choices={PRIORITIES} {...bind("priority")} />
      </div>
      <small class="muted">
        {pool && `In use: ${sizeOf(pool.used)} of ${sizeOf(pool.total)}. `}What does not fit queues, by priority and
        then age.
      </small>
    </>
  );
}
