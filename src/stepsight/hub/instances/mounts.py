"""Resolves an instance's mounts to sources, using only the database and the config.

This runs again at every launch, so a mount that an admin has since forbidden is rejected.
"""

import ipaddress
import re
from pathlib import PurePosixPath
from typing import Any
from urllib.parse import urlsplit

from sqlalchemy import select
from sqlalchemy.orm import Session

from stepsight.hub.backends.paths import joined
from stepsight.hub.backends.sources import BucketSource, ClaimSource, FolderSource, Source
from stepsight.hub.config.schema import Config, Endpoint, SecurityGroup, pick
from stepsight.hub.db.tables import Dataset, Instance, InstanceMount, Job, LocationColumns
from stepsight.hub.errors import HubError, format_names
from stepsight.hub.instances.uris import is_volume
from stepsight.hub.state import Hub


def allowed_endpoint(config: Config, url: str | None) -> Endpoint:
    if url is None and len(config.endpoints) == 1:
        return config.endpoints[0]
    for endpoint in config.endpoints:
        if endpoint.url == url:
            return endpoint
    problem = f"An admin has not allowed the endpoint {url}" if url else "A bucket needs an endpoint"
    if not config.endpoints:
        raise HubError(f"{problem}, and this hub allows none. An admin adds one with --allow-endpoint.")
    raise HubError(f"{problem}. Choose from: {format_names(endpoint.url for endpoint in config.endpoints)}.")


def check_identity(config: Config, endpoint: Endpoint, location: LocationColumns) -> None:
    if location.sealed_keys is None and config.kubernetes:
        raise HubError(f"Give credentials for {location.uri}: a pod is never given the hub's own identity.")
    if location.sealed_keys is None and not endpoint.hub_identity:
        raise HubError(
            f"Give credentials for {location.uri}: an admin has not allowed the hub's own identity at {endpoint.url}."
        )


def find_dataset(session: Session, workspace_id: str, name: str) -> Dataset:
    if dataset := session.scalar(select(Dataset).where(Dataset.workspace_id == workspace_id, Dataset.name == name)):
        return dataset
    raise HubError(f"There is no dataset {name!r} in this workspace. Register it first.")


def dataset_problem(job: Job, name: str, dataset: Dataset | None) -> str | None:
    """Why the dataset that now has this name does not hold the job's files, or None if it does."""
    location = job.dataset_places.get(name)
    if dataset and dataset.location == location:
        return None
    fate = "was deleted, and the one of that name now lies elsewhere" if dataset else "was deleted"
    return f"The dataset {name!r} that this job wrote to {fate}." + (f" The job's was {location}." if location else "")


def reachable_mounts(job: Job) -> list[dict[str, Any]]:
    return [mount for mount in job.mounts if "obstacle" not in mount]


def job_mount_at(job: Job, log_path: str) -> tuple[dict[str, Any], str]:
    """The innermost of the job's mounts that holds the path, and the path within that mount's source."""
    path = PurePosixPath(log_path)
    holding = [mount for mount in job.mounts if path.is_relative_to(mount["path"])]
    if not holding:
        raise HubError(
            f"The log path {log_path} is in none of the mounts of {job.id}, so its files are out of the hub's reach. "
            f"The job's mounts: {format_names(mount['path'] for mount in reachable_mounts(job))}."
        )
    mount = max(holding, key=lambda mount: len(mount["path"]))
    if problem := mount.get("obstacle"):
        raise HubError(f"The log path {log_path} is out of the hub's reach: it lies in {problem}.")
    return mount, joined(mount["sub_path"], *path.relative_to(mount["path"]).parts)


def volume_source(hub: Hub, workspace: str, uri: str, path: str = "", name: str = "") -> FolderSource | ClaimSource:
    if uri.startswith("pvc://"):
        if not hub.config.kubernetes:
            raise HubError(f"{uri} is a volume claim, and this hub does not run its dashboards on Kubernetes.")
        claim, _, sub_path = uri.removeprefix("pvc://").partition("/")
        return ClaimSource(name, claim, sub_path, path)
    if hub.config.kubernetes:
        raise HubError(
            f"This hub runs its dashboards on Kubernetes, where no pod can see {uri}. "
            "Name a volume claim, as pvc://CLAIM/FOLDER, or a bucket."
        )
    return FolderSource(name, uri.removeprefix("file://"), path, hub.config.roots_of(workspace), hub.data_dir)


def sources_of(hub: Hub, instance: Instance, workspace: str) -> list[Source]:
    group = security_group_of(hub.config, instance)
    return [_source(hub, instance, workspace, mount, group) for mount in instance.mounts]


def security_group_of(config: Config, instance: Instance) -> SecurityGroup | None:
    if instance.network is None:
        return None
    if instance.resource_type != "pay_as_you_go":
        raise HubError("Only a pay-as-you-go instance can join a network.")
    network = pick(config.networks, instance.network, "network")
    if network.region != instance.region:
        raise HubError(f"The network {network.name!r} is in {network.region}, and the instance in {instance.region}.")
    pick(network.subnets, instance.subnet, "subnet")
    return pick(network.security_groups, instance.security_group, "security group")


def _source(hub: Hub, instance: Instance, workspace: str, mount: InstanceMount, group: SecurityGroup | None) -> Source:
    location: LocationColumns = mount.dataset or mount
    path, name = mount.path, mount.name if len(instance.mounts) > 1 else ""
    if mount.job:
        _check_job_region(hub.config, mount.job, instance)
        path = job_mount_at(mount.job, mount.path)[1]
        if mount.dataset and (problem := dataset_problem(mount.job, mount.dataset.name, mount.dataset)):
            raise HubError(problem)
    if mount.dataset and mount.dataset.network not in (None, instance.network):
        raise HubError(
            f"The dataset {mount.dataset.name!r} lives in the network {mount.dataset.network!r}. "
            "To mount it, use pay-as-you-go resources and choose that network."
        )
    if is_volume(location.uri):
        return volume_source(hub, workspace, str(location.uri), path, name)
    endpoint = allowed_endpoint(hub.config, location.endpoint)
    if group is None and not endpoint.everyone:
        raise HubError(
            f"The endpoint {endpoint.url} can be reached only from a network. "
            "Use pay-as-you-go resources, and choose a network whose security group allows it."
        )
    check_identity(hub.config, endpoint, location)
    keys = hub.vault.decrypt(location.sealed_keys) if location.sealed_keys else hub.ambient_keys
    return BucketSource(name, joined(str(location.uri), path), {**keys, **_bucket_settings(location, endpoint)}, group)


def job_problem(config: Config, job: Job) -> str | None:
    if any(region.name == job.region and region.job_dashboards for region in config.regions):
        return None
    return f"An admin has switched dashboards off for jobs in the region {job.region}."


def _check_job_region(config: Config, job: Job, instance: Instance) -> None:
    if problem := job_problem(config, job):
        raise HubError(problem)
    if job.region != instance.region:
        raise HubError(f"The job {job.id} is in the region {job.region}, and the instance in {instance.region}.")


def _bucket_settings(location: LocationColumns, endpoint: Endpoint) -> dict[str, str]:
    uri, address = urlsplit(str(location.uri)), urlsplit(endpoint.url)
    host, region = str(address.hostname), location.bucket_region or endpoint.region
    if uri.scheme == "s3" or _is_ip_or_localhost(host):
        amazon = re.fullmatch(r"s3[.-]([a-z0-9-]+)\.amazonaws\.com(\.cn)?", host)
        return {"endpoint": endpoint.url, "region": region or (amazon[1] if amazon else "us-east-1")}
    return {
        "endpoint": f"{address.scheme}://{uri.netloc}.{address.netloc}",
        "virtual_hosted_style_request": "true",
        "region": region or host.partition(".")[0].removesuffix("-internal"),
    }


def _is_ip_or_localhost(host: str) -> bool:
    """An IP address or localhost has no subdomains, so the bucket cannot go into the host name."""
    try:
        ipaddress.ip_address(host)
    except ValueError:
        return host == "localhost"
    return True
