"""The schema of the config file. Every key has a default, so a hub needs no file at all."""

# Pydantic copies a default for each instance.
# ruff: noqa: RUF012

import re
from collections.abc import Iterable, Sequence
from typing import Annotated, Literal, Self, TypeVar

from pydantic import AfterValidator, Field, IPvAnyNetwork, model_validator

from stepsight.hub.config.kubernetes import KubernetesConfig
from stepsight.hub.errors import HubError, format_names
from stepsight.hub.types import Gibibytes, Line, Name, Origin, Role, Size, StrictModel, UserName, Vcpus, matching

WORKSPACE_PLACEHOLDER = "{workspace}"


class Named(StrictModel):
    name: Name


Item = TypeVar("Item", bound=Named)


def _distinct(items: list[Item]) -> list[Item]:
    names = [item.name for item in items]
    if repeated := sorted({name for name in names if names.count(name) > 1}):
        raise ValueError(f"the name {repeated[0]!r} is used twice")
    return items


def _absolute(path: str) -> str:
    if not path.startswith("/"):
        raise ValueError("must be an absolute path")
    return path


Distinct = AfterValidator(_distinct)


class Sized(StrictModel):
    vcpus: Vcpus
    memory_gib: Gibibytes

    @property
    def size(self) -> Size:
        return Size.of(self.vcpus, self.memory_gib)


class FreeAllowance(Sized):
    vcpus: Annotated[float, Field(ge=0, le=100_000, strict=True)] = 8
    memory_gib: Annotated[float, Field(ge=0, le=1_000_000, strict=True)] = 16


class InstanceType(Sized, Named):
    price_per_hour: Annotated[float, Field(ge=0, le=1e9, strict=True)]


class Pool(Sized, Named):
    users: list[UserName]
    region: Name | None = None


class Region(Named):
    job_dashboards: bool = True


class Endpoint(StrictModel):
    url: Origin
    region: Name | None = None
    everyone: bool = True
    hub_identity: bool = False


class Subnet(Named):
    cidr: IPvAnyNetwork


class SecurityRule(StrictModel):
    cidr: IPvAnyNetwork
    ports: Annotated[list[Annotated[int, Field(ge=1, le=65535, strict=True)]], Field(min_length=1)] | None = None


class SecurityGroup(Named):
    allow: list[SecurityRule] = []


class Network(Named):
    region: Name | None = None
    subnets: Annotated[list[Subnet], Field(min_length=1), Distinct]
    security_groups: Annotated[list[SecurityGroup], Field(min_length=1), Distinct]


class LocalConfig(StrictModel):
    sandbox: Literal["auto", "required", "off"] = "auto"
    cgroups: Literal["auto", "required", "off"] = "auto"


def _issuer(url: str) -> str:
    """The URL must match the provider's exactly, so it is not normalised."""
    if not re.fullmatch(r"(https://[\w.-]+|http://(localhost|127\.0\.0\.1))(:\d{1,5})?(/[\w.~%/@:-]*)?", url, re.A):
        raise ValueError("must look like https://login.example/realms/team. Only localhost may use http")
    return url


NonEmptyLine = Annotated[Line, Field(min_length=1)]


class GroupRole(StrictModel):
    group: NonEmptyLine
    workspace: Name
    role: Role


class OidcConfig(StrictModel):
    issuer: Annotated[str, Field(max_length=300), AfterValidator(_issuer)]
    client_id: NonEmptyLine
    label: NonEmptyLine = "single sign-on"
    scopes: list[Annotated[str, matching(r"[!-~]+", "one scope, without spaces")]] = ["profile", "email"]
    name_claim: NonEmptyLine = "preferred_username"
    groups_claim: NonEmptyLine = "groups"
    roles: list[GroupRole] = []
    admin_groups: list[NonEmptyLine] = []
    allowed_groups: list[NonEmptyLine] | None = None
    session_hours: Annotated[float, Field(gt=0, le=14 * 24, strict=True)] = 12
    token_days: Annotated[float, Field(gt=0, le=3660, strict=True)] = 30

    @property
    def uses_groups(self) -> bool:
        return bool(self.roles or self.admin_groups or self.allowed_groups)

    def admits(self, groups: Iterable[str]) -> bool:
        named = {*(self.allowed_groups or ()), *self.admin_groups, *(rule.group for rule in self.roles)}
        return self.allowed_groups is None or not named.isdisjoint(groups)


class Config(StrictModel):
    mount_roots: list[Annotated[Line, AfterValidator(_absolute)]] = []
    public_url: Origin | None = None
    trusted_proxies: list[IPvAnyNetwork] = []
    currency: Line = "credits"
    free: FreeAllowance = FreeAllowance()
    instance_types: Annotated[list[InstanceType], Distinct] = [
        InstanceType(name="small", vcpus=1, memory_gib=2, price_per_hour=1),
        InstanceType(name="medium", vcpus=2, memory_gib=8, price_per_hour=3),
        InstanceType(name="large", vcpus=4, memory_gib=16, price_per_hour=6),
    ]
    pools: Annotated[list[Pool], Distinct] = []
    regions: Annotated[list[Region], Field(min_length=1), Distinct] = [Region(name="local")]
    endpoints: list[Endpoint] = []
    networks: Annotated[list[Network], Distinct] = []
    local: LocalConfig = LocalConfig()
    kubernetes: KubernetesConfig | None = None
    oidc: OidcConfig | None = None

    @model_validator(mode="after")
    def _check_references(self) -> Self:
        known = [region.name for region in self.regions]
        for key in ("pools", "networks"):
            for index, item in enumerate(getattr(self, key)):
                item.region = item.region or known[0]
                if item.region not in known:
                    raise ValueError(
                        f"{key}[{index}].region: {item.region!r} is not among the regions, {format_names(known)}"
                    )
        clusters = [cluster.region for cluster in self.kubernetes.clusters] if self.kubernetes else []
        for index, region in enumerate(clusters):
            if region not in known or region in clusters[:index]:
                problem = "is given twice" if region in known else f"is not among the regions, {format_names(known)}"
                raise ValueError(f"kubernetes.clusters[{index}].region: {region!r} {problem}")
        urls = [endpoint.url for endpoint in self.endpoints]
        for index, url in enumerate(urls):
            if url in urls[:index]:
                raise ValueError(f"endpoints[{index}].url: {url} is given twice")
        if self.oidc and not self.public_url:
            raise ValueError("oidc: also set public_url, because the provider redirects users back to it")
        return self

    def region(self, name: str | None) -> Region:
        """The region with this name, or the first region if there is no name."""
        return pick(self.regions, name, "region") if name else self.regions[0]

    def link(self, path: str) -> str | None:
        """The full URL of `path`, if public_url is set. The request's host may be a tunnel or a Service."""
        return self.public_url and self.public_url + path

    def roots_of(self, workspace: str) -> tuple[str, ...]:
        return tuple(root.replace(WORKSPACE_PLACEHOLDER, workspace) for root in self.mount_roots)


def pick(items: Sequence[Item], name: str | None, noun: str) -> Item:
    for item in items:
        if item.name == name:
            return item
    raise HubError(f"There is no {noun} {name!r}. The admin offers: {format_names(item.name for item in items)}.")
