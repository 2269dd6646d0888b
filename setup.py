"""The build hook: compiles the hot loops in `wire/`."""

from pathlib import Path

from Cython.Build import cythonize
from setuptools import Extension, setup

WIRE = Path("src/stepsight/wire")


def compiled_modules() -> list[Extension]:
    """A module of `wire/` is compiled if a stub beside it gives its interface."""
    extensions = [
        Extension(f"stepsight.wire.{stub.stem}", [str(stub.with_suffix(".py"))], include_dirs=[str(WIRE)])
        for stub in sorted(WIRE.glob("*.pyi"))
    ]
    # Bounds checks stay on: these loops read other people's files.
    directives = {"language_level": 3, "boundscheck": True, "wraparound": False, "cdivision": True}
    return cythonize(extensions, build_dir="build/cython", include_path=["src"], compiler_directives=directives)


setup(ext_modules=compiled_modules())
