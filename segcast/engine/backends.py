"""Chooses what runs the networks. PyTorch is imported only to build engines, or for a GPU."""

import ctypes
import logging
import sys
from functools import cache
from typing import Any

from segcast.configs import Settings
from segcast.engine import cpu
from segcast.engine.sam import Engines
from segcast.errors import InputError

log = logging.getLogger(__name__)

FASTEST_FIRST = ("tensorrt", "cuda", "cpu")


def has_driver() -> bool:
    try:
        ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return False
    return True


def obstacle(backend: str) -> str | None:
    """Why a back end cannot run here, if that is plain without trying it."""
    if backend == "cpu":
        return None
    if not has_driver():
        return "there is no CUDA driver"
    from segcast.engine import building

    return building.obstacle(backend)


def load_engines(settings: Settings, threads: int) -> Engines:
    """On the back end that the settings name, or the fastest that is right.

    A CPU's engines are probed once. A GPU's are probed at every start, since they depend on the driver too.
    """

    @cache
    def builder() -> Any:
        from segcast.engine.building import Builder

        return Builder(settings, threads)

    def decoder() -> Any:
        from segcast.engine.building import load_network

        return load_network(settings.model).decode.module

    passed_over: list[str] = []
    for backend in FASTEST_FIRST if settings.backend == "auto" else (settings.backend,):
        if why := obstacle(backend):
            passed_over += [] if why in passed_over else [why]
            continue
        built = cpu.recalled(settings) if backend == "cpu" else None
        for make in () if built else builder().compilers(backend):
            try:
                built = builder().build(make())
            except Exception as error:  # A compiler or a driver can fail in any way.
                passed_over.append(f"{backend} failed: {type(error).__name__}: {str(error).partition(chr(10))[0]}")
                continue
            if isinstance(built, cpu.Verdict):
                cpu.keep(settings, built)
            break
        if built:
            engines = cpu.load(built, threads, cache(decoder)) if isinstance(built, cpu.Verdict) else built
            reasons = "".join(f"; {why}" for why in passed_over)
            log.info("Back end: %s, IoU %.3f with float32%s", engines.backend, engines.iou, reasons)
            return engines
    raise InputError(f"the {settings.backend} back end cannot run: {'; '.join(passed_over)}")
