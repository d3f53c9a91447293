"""Stands in for SGLang's compiled kernels, whose CPU build needs AMX and is not published.

Imports succeed and any call raises, so a run that works has used only SGLang's plain PyTorch paths.
"""

from collections.abc import Callable
from typing import NoReturn


def __getattr__(name: str) -> Callable[..., NoReturn]:
    if name.startswith("__"):
        raise AttributeError(name)

    def missing(*args: object, **kwargs: object) -> NoReturn:
        raise NotImplementedError(f"sgl_kernel.{name} is not installed")

    return missing
