"""An agent's loss need not fall, and a diffusion model's hardly does. Libraries and names tell which a loss is."""

import ast
import functools
import re
import sys
from collections.abc import Iterable

from stepsight.capture.monitor.sampling.source_files import source_file
from stepsight.checking import curves
from stepsight.checking.user_code import user_file, user_frame

_AGENT_LIBRARIES = (
    "gym", "gymnasium", "gymnax", "tf_agents", "dm_env", "dm_control", "brax", "rlax", "pettingzoo",
    "stable_baselines3", "torchrl", "tianshou",
)  # fmt: skip
_AGENT_NAMES = re.compile(r"(?i)(^|_)(rewards?|advantages?|actor|replay_?buffer|q_values?)($|_)")
_DIFFUSION_NAMES = re.compile(r"(?i)diffus|dd[pi]m|alphas?_(cumprod|bar)|noise_(pred|sched)|pred_noise")
_ENVIRONMENT_STEP = re.compile(r"(^|[._])env(s|ironment)?\.step$")
MAX_READ_FILES = 20


def uses_agent_library() -> bool:
    return any(name in sys.modules for name in _AGENT_LIBRARIES)


def suggests_diffusion(names: Iterable[str]) -> bool:
    return any(map(_DIFFUSION_NAMES.search, names))


def diffusion_is_named() -> bool:
    """Whether the running code, or a global beside it, has a name such as `noise_schedule`."""
    frame = user_frame(sys._getframe())
    while frame and not suggests_diffusion([*frame.f_code.co_names, *frame.f_code.co_varnames, *frame.f_globals]):
        frame = user_frame(frame.f_back)
    return frame is not None


def _steps_environment(node: ast.AST) -> bool:
    is_step = isinstance(node, ast.Attribute) and node.attr == "step"
    return is_step and bool(_ENVIRONMENT_STEP.search(ast.unparse(node)))


@functools.cache
def inspect_script() -> str:
    """The tag for its loss, by the names in the user's own modules."""
    files = {str(vars(module).get("__file__")) for module in list(sys.modules.values()) if hasattr(module, "__dict__")}
    own = sorted(file for file in files if file.endswith(".py") and "-packages" not in file and user_file(file))
    nodes = [node for file in own[:MAX_READ_FILES] for node in ast.walk(source_file(file).tree)]
    names = {getattr(node, "id", None) or getattr(node, "attr", "") for node in nodes}
    if uses_agent_library() or any(map(_AGENT_NAMES.search, names)) or any(map(_steps_environment, nodes)):
        return curves.OBJECTIVE
    return curves.DENOISING_LOSS if "diffusers" in sys.modules or suggests_diffusion(names) else curves.LOSS
