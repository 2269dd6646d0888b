"""How a distribution strategy may shard or split the optimised dataset. It decides that from the dataset's graph."""

from __future__ import annotations

from dataclasses import dataclass

import tensorflow as tf

from stepsight.tfgraph import devices, internals, paths
from stepsight.tfgraph.stage import Stage

_Policy = tf.data.experimental.AutoShardPolicy


@dataclass(frozen=True, kw_only=True)
class Distribution:
    has_files: bool
    """Whether the pipeline reads record files, which workers could divide among themselves."""
    is_by_file: bool
    """Whether workers will shard by file.

    TensorFlow must then find the files, and looks only through stages that it knows.
    """
    is_remote: bool
    has_replicas: bool

    @property
    def obstacle_to_python(self) -> str | None:
        """Why no stage may be added that calls Stepsight's own Python, or hides its input from TensorFlow."""
        if self.is_by_file:
            return (
                "workers that shard by file would no longer find the files; "
                "sharding them yourself, with auto_shard_policy OFF, would allow this"
            )
        return "the pipeline may run on another machine" if self.is_remote else None


def distribution_of(root: Stage, options: tf.data.Options) -> Distribution:
    policy = options.experimental_distribute.auto_shard_policy
    stages = [*root.walk(), *internals.hidden_stages(root)]
    ops = {node.op for stage in stages for function in stage.functions for node in function.nodes}
    reads_records = bool(ops & (paths.READERS - {"ReadFile"})) or any(stage.kind == "Files" for stage in stages)
    has_files = reads_records and policy not in (_Policy.OFF, _Policy.DATA)
    is_remote = devices.has_remote_workers()
    has_workers = is_remote or devices.is_one_of_several_workers()
    return Distribution(
        has_files=has_files,
        is_by_file=policy in (_Policy.FILE, _Policy.HINT) or (has_files and has_workers),
        is_remote=is_remote,
        has_replicas=devices.has_replicas(),
    )
