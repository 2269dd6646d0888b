"""The objects that make up one dashboard: its pod, its Secret and its PriorityClass."""

import base64
import hashlib
import secrets
from importlib.metadata import version
from typing import Any

from lightkube.models import core_v1 as core
from lightkube.models.meta_v1 import OwnerReference
from lightkube.resources.core_v1 import Pod, Secret
from lightkube.resources.scheduling_v1 import PriorityClass

from stepsight.hub.backends.base import LaunchSpec
from stepsight.hub.backends.kubernetes import names
from stepsight.hub.backends.kubernetes.policies import PORT, TO_BUCKETS
from stepsight.hub.backends.paths import joined
from stepsight.hub.backends.protocol import DASHBOARD_MODULE, ENVIRONMENT, STATUS_TIMEOUT_S, launch_file
from stepsight.hub.backends.sources import BucketSource, ClaimSource, Source
from stepsight.hub.config.kubernetes import KubernetesConfig

CONTAINER, PROBE_PATH = "board", "/_alive"
LAUNCH_VOLUME, LAUNCH_FOLDER, LAUNCH_FILE = "launch", "/etc/stepsight", "launch.json"
REVISION = "stepsight/revision"
# Priorities 1 to 9 become -9 to -1. Training has 0 by default, so it can preempt a dashboard. Below -10, the cluster
# autoscaler would not add a node for one.
PRIORITY_OFFSET = -10


def revision(settings: KubernetesConfig) -> str:
    """A hash of the release and the pod settings. The hub serves the pages, so pods must match its release."""
    described = settings.model_dump_json(exclude={"clusters", "hub_namespace"}, exclude_defaults=True)
    return hashlib.sha256(f"{version('stepsight')} {settings.image} {described}".encode()).hexdigest()[:16]


def priority_class(launch: LaunchSpec, owner: names.HubIdentity) -> PriorityClass:
    priority = launch.priority or 1
    return PriorityClass(
        metadata=owner.metadata(owner.priority_class(launch.pool, priority)),
        value=priority + PRIORITY_OFFSET,
        preemptionPolicy="Never",
        description="For Stepsight's dashboards, which never evict anything.",
    )


def pod(launch: LaunchSpec, owner: names.HubIdentity, settings: KubernetesConfig, of_revision: str) -> Pod:
    name = names.pod_name(launch.key)
    labels = {
        "app.kubernetes.io/name": "stepsight-board",
        names.INSTANCE: launch.key.instance_id,
        names.GENERATION: str(launch.key.generation),
    }
    if launch.security_group:
        labels[names.EGRESS] = names.egress_of_group(*launch.security_group)
    elif any(isinstance(source, BucketSource) for source in launch.sources):
        labels[names.EGRESS] = TO_BUCKETS
    metadata = owner.metadata(name, labels)
    metadata.namespace = names.namespace_of(launch.workspace, settings.namespace)
    metadata.annotations = {
        "stepsight/name": f"{launch.workspace}/{launch.name}",
        REVISION: of_revision,
        # Otherwise the autoscaler never removes a node with a bare pod on it. The hub recreates evicted pods.
        "cluster-autoscaler.kubernetes.io/safe-to-evict": "true",
        **settings.pod_annotations,
    }
    claims = {source.claim: _volume_name(source) for source in launch.sources if isinstance(source, ClaimSource)}
    # A hub restored from a backup reuses generation numbers, and an earlier pod's Secret may still exist.
    secret_name = f"{name}-{secrets.token_hex(3)}"
    spec = core.PodSpec(
        containers=[_container(launch, settings)],
        volumes=[
            core.Volume(name=LAUNCH_VOLUME, secret=core.SecretVolumeSource(secretName=secret_name)),
            core.Volume(name="scratch", emptyDir=core.EmptyDirVolumeSource()),
            *(
                core.Volume(
                    name=volume,
                    persistentVolumeClaim=core.PersistentVolumeClaimVolumeSource(claimName=claim, readOnly=True),
                )
                for claim, volume in claims.items()
            ),
        ],
        restartPolicy="Never",  # The hub restarts it, and so can say why.
        terminationGracePeriodSeconds=1,
        automountServiceAccountToken=False,
        enableServiceLinks=False,
        priorityClassName=owner.priority_class(launch.pool, launch.priority or 1),
        # No fsGroup: it would change the owner of the logs.
        securityContext=core.PodSecurityContext(
            runAsNonRoot=True,
            runAsUser=settings.run_as_user,
            runAsGroup=settings.run_as_user,
            supplementalGroups=settings.groups,
            seccompProfile=core.SeccompProfile(type="RuntimeDefault"),
        ),
        imagePullSecrets=[core.LocalObjectReference(name=one) for one in settings.image_pull_secrets],
        nodeSelector=settings.node_selector,
        tolerations=[core.Toleration(key=key, operator="Exists") for key in settings.tolerations],
    )
    return Pod(metadata=metadata, spec=spec)


def _container(launch: LaunchSpec, settings: KubernetesConfig) -> core.Container:
    size = {"cpu": f"{launch.size.millicpus}m", "memory": f"{launch.size.memory_mib}Mi"}
    folders = {
        _folder(index, source): source for index, source in enumerate(launch.sources) if isinstance(source, ClaimSource)
    }
    return core.Container(
        name=CONTAINER,
        image=settings.image,
        imagePullPolicy=settings.image_pull_policy,
        command=["python", "-P", "-m", DASHBOARD_MODULE, f"{LAUNCH_FOLDER}/{LAUNCH_FILE}"],
        env=[core.EnvVar(name=name, value=value) for name, value in {**ENVIRONMENT, "HOME": "/tmp"}.items()],
        ports=[core.ContainerPort(containerPort=PORT)],
        resources=core.ResourceRequirements(requests=size, limits=size),
        startupProbe=_probe(every_s=1, tries=120),
        readinessProbe=_probe(every_s=5, tries=2),
        # A fallback for when no hub is running. A running hub notices a hung dashboard sooner.
        livenessProbe=_probe(every_s=15, tries=6),
        volumeMounts=[
            core.VolumeMount(name=LAUNCH_VOLUME, mountPath=LAUNCH_FOLDER, readOnly=True),
            core.VolumeMount(name="scratch", mountPath="/tmp"),
            *(
                core.VolumeMount(name=_volume_name(source), mountPath=folder, subPath=source.sub_path, readOnly=True)
                for folder, source in folders.items()
            ),
        ],
        securityContext=core.SecurityContext(
            allowPrivilegeEscalation=False, readOnlyRootFilesystem=True, capabilities=core.Capabilities(drop=["ALL"])
        ),
        terminationMessagePolicy="FallbackToLogsOnError",
    )


def _probe(*, every_s: int, tries: int) -> core.Probe:
    return core.Probe(
        httpGet=core.HTTPGetAction(path=PROBE_PATH, port=PORT),
        periodSeconds=every_s,
        failureThreshold=tries,
        timeoutSeconds=STATUS_TIMEOUT_S,
    )


def _volume_name(source: ClaimSource) -> str:
    return names.slug(f"claim-{source.claim}", names.MAX_LABEL_LENGTH)


def _folder(index: int, source: ClaimSource) -> str:
    """Users see this path in the dashboard's messages, so it includes the claim's name."""
    return f"/claims/{index}/{source.claim}"


def secret(of: Pod, launch: LaunchSpec | None, owner: names.HubIdentity) -> Secret | None:
    """The Secret that holds the launch file, with all credentials. It is deleted with its pod."""
    assert of.metadata and of.spec
    volume = next((volume for volume in of.spec.volumes or [] if volume.name == LAUNCH_VOLUME), None)
    if volume is None or volume.secret is None:
        return None
    metadata = owner.metadata(str(volume.secret.secretName))
    metadata.namespace = of.metadata.namespace
    metadata.ownerReferences = [
        OwnerReference(apiVersion="v1", kind="Pod", name=str(of.metadata.name), uid=str(of.metadata.uid))
    ]
    if launch is None:
        return Secret(metadata=metadata)
    mounts = [_mount(index, source) for index, source in enumerate(launch.sources)]
    content = launch_file(launch, mounts, host=None, port=PORT, in_pod=True)
    return Secret(metadata=metadata, data={LAUNCH_FILE: base64.b64encode(content).decode()}, immutable=True)


def _mount(index: int, source: Source) -> dict[str, Any]:
    if isinstance(source, BucketSource):
        return {"name": source.name, "location": source.url, "store_settings": source.settings}
    assert isinstance(source, ClaimSource)
    return {"name": source.name, "location": joined(folder := _folder(index, source), source.path), "within": folder}
