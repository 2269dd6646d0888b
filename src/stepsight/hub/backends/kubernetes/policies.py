"""What a namespace must hold before a dashboard runs there: a ResourceQuota for each pool, and NetworkPolicies."""

import ipaddress
from collections.abc import Iterator
from urllib.parse import urlsplit

from lightkube.models import core_v1 as core
from lightkube.models import networking_v1 as net
from lightkube.models.meta_v1 import LabelSelector
from lightkube.resources.core_v1 import ResourceQuota
from lightkube.resources.networking_v1 import NetworkPolicy
from pydantic import IPvAnyNetwork

from stepsight.hub.backends.kubernetes import names
from stepsight.hub.config.kubernetes import KubernetesConfig
from stepsight.hub.config.schema import Config, Endpoint, Pool, SecurityRule
from stepsight.hub.types import DEFAULT_PORTS

Policy = ResourceQuota | NetworkPolicy
PORT = 6006
TO_BUCKETS = "buckets"
HUB_PODS = {"app.kubernetes.io/name": "stepsight-hub"}
DNS_RULE = net.NetworkPolicyEgressRule(
    ports=[net.NetworkPolicyPort(port=53, protocol=protocol) for protocol in ("UDP", "TCP")]
)
# NetworkPolicies cannot match host names. The exceptions are the clouds' metadata services, which hand out the node's
# credentials.
ANY_HOST = [
    net.NetworkPolicyPeer(ipBlock=net.IPBlock(cidr="0.0.0.0/0", except_=["169.254.0.0/16", "100.100.100.200/32"])),
    net.NetworkPolicyPeer(ipBlock=net.IPBlock(cidr="::/0", except_=["fe80::/10", "fd00:ec2::254/128"])),
    net.NetworkPolicyPeer(namespaceSelector=LabelSelector()),
]


def policies(config: Config, settings: KubernetesConfig, region: str, owner: names.HubIdentity) -> Iterator[Policy]:
    yield _ingress_from_hub(settings, region, owner)
    yield _egress(owner, TO_BUCKETS, [_to_endpoint(endpoint) for endpoint in config.endpoints if endpoint.everyone])
    for network in (network for network in config.networks if network.region == region):
        for group in network.security_groups:
            yield _egress(owner, names.egress_of_group(network.name, group.name), list(map(_by_rule, group.allow)))
    yield from (_quota(pool, owner) for pool in config.pools if pool.region == region)


def _quota(pool: Pool, owner: names.HubIdentity) -> ResourceQuota:
    """A quota covers only one namespace, so each is as large as the whole pool. It counts only the pool's pods."""
    size = {"cpu": f"{pool.size.millicpus}m", "memory": f"{pool.size.memory_mib}Mi"}
    classes = [owner.priority_class(pool.name, priority) for priority in range(1, 10)]
    in_pool = core.ScopedResourceSelectorRequirement(scopeName="PriorityClass", operator="In", values=classes)
    return ResourceQuota(
        metadata=owner.metadata(owner.name(names.slug(pool.name, 40))),
        spec=core.ResourceQuotaSpec(
            hard={f"limits.{name}": amount for name, amount in size.items()},
            scopeSelector=core.ScopeSelector(matchExpressions=[in_pool]),
        ),
    )


def _ingress_from_hub(settings: KubernetesConfig, region: str, owner: names.HubIdentity) -> NetworkPolicy:
    """Allows ingress only from the hub, and no egress unless another policy allows it."""
    hub = net.NetworkPolicyPeer(
        namespaceSelector=LabelSelector(matchLabels={"kubernetes.io/metadata.name": settings.hub_namespace}),
        podSelector=LabelSelector(matchLabels=HUB_PODS),
    )
    peers = [hub, *map(_block, settings.cluster(region).hub_addresses)]
    return NetworkPolicy(
        metadata=owner.metadata(owner.name("boards")),
        spec=net.NetworkPolicySpec(
            podSelector=LabelSelector(matchLabels=owner.selector),
            policyTypes=["Ingress", "Egress"],
            ingress=[net.NetworkPolicyIngressRule(from_=peers, ports=[net.NetworkPolicyPort(port=PORT)])],
        ),
    )


def _egress(owner: names.HubIdentity, label: str, rules: list[net.NetworkPolicyEgressRule]) -> NetworkPolicy:
    return NetworkPolicy(
        metadata=owner.metadata(owner.name(f"to-{label}")),
        spec=net.NetworkPolicySpec(
            podSelector=LabelSelector(matchLabels={**owner.selector, names.EGRESS: label}),
            policyTypes=["Egress"],
            egress=[DNS_RULE, *rules],
        ),
    )


def _by_rule(rule: SecurityRule) -> net.NetworkPolicyEgressRule:
    ports = [net.NetworkPolicyPort(port=port) for port in rule.ports or []]
    return net.NetworkPolicyEgressRule(to=[_block(rule.cidr)], ports=ports or None)


def _to_endpoint(endpoint: Endpoint) -> net.NetworkPolicyEgressRule:
    url = urlsplit(endpoint.url)
    try:
        hosts = [_block(ipaddress.ip_network(str(url.hostname)))]
    except ValueError:
        hosts = ANY_HOST
    return net.NetworkPolicyEgressRule(
        to=hosts, ports=[net.NetworkPolicyPort(port=url.port or DEFAULT_PORTS[url.scheme])]
    )


def _block(addresses: IPvAnyNetwork) -> net.NetworkPolicyPeer:
    return net.NetworkPolicyPeer(ipBlock=net.IPBlock(cidr=str(addresses)))
