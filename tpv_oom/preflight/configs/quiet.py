"""Keep Galaxy's and TPV's chatter out of a command's output."""

from __future__ import annotations

import gc
import importlib
import importlib.util
import io
import logging
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout, suppress
from types import SimpleNamespace

from tpv_oom.core.errors import InputError


@contextmanager
def quiet_galaxy() -> Iterator[None]:
    """Silence logs, warnings and printing while Galaxy is used. It affects the whole process: not for a server."""
    if not (importlib.util.find_spec("galaxy") and importlib.util.find_spec("galaxy.jobs")):
        raise InputError("this command needs Galaxy. Run it in Galaxy's environment, or install the `galaxy` extra.")
    level = logging.root.manager.disable
    logging.disable(logging.CRITICAL)
    try:
        with warnings.catch_warnings(), redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
            warnings.simplefilter("ignore")
            _import_tpv_quickly()
            yield
    finally:
        logging.disable(level)


def _import_tpv_quickly() -> None:
    """Import TPV without Galaxy's application, which takes seconds and serves only one annotation."""
    if "galaxy.app" in sys.modules or "tpv.core.mapper" in sys.modules:
        return
    sys.modules["galaxy.app"] = SimpleNamespace(UniverseApplication=object)  # type: ignore[assignment]
    gc.disable()
    try:
        with suppress(ImportError):  # The command can then say why this TPV does not fit.
            importlib.import_module("tpv.rules.gateway")
    finally:
        del sys.modules["galaxy.app"]
        gc.freeze()
        gc.enable()
