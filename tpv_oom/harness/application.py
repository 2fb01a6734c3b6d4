"""What uvicorn serves: Galaxy's own application, started in half the time."""

from __future__ import annotations

import gc
from typing import Any


def factory() -> Any:
    # Galaxy builds millions of lasting objects while it starts, and collecting among them is wasted.
    gc.disable()
    from galaxy.webapps.galaxy import fast_app, fast_factory

    # Nobody reads this server's API documentation.
    fast_app.include_legacy_openapi = lambda *_: None
    application = fast_factory.factory()
    gc.freeze()
    gc.enable()
    return application
