"""The console's pages, for labelling and watching, and `/v1/review` and `/v1/themes`."""

from collections.abc import Sequence

from fastapi import FastAPI

from consumers.server.backend import Backend
from consumers.server.console import answers, pages
from consumers.server.console.cache import ConsoleCache
from consumers.supervisor import Service


def mount(app: FastAPI, backend: Backend) -> Sequence[Service]:
    """Add the console's routes, and return the services that it needs to have running."""
    cache = ConsoleCache(backend)
    answers.add_routes(app, backend, cache)
    pages.add_routes(app, backend, cache)
    return [cache]
