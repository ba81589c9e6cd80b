"""Close a TLS cluster's HTTP ports, which Dask would leave open to anyone who reaches them."""

import secrets
from typing import Any

from distributed import Scheduler, SpecCluster
from tornado.routing import RuleRouter


class PrivateHTTP(SpecCluster):
    """A cluster whose workers serve no pages, and whose scheduler's lie under a secret path.

    The pages show logs, exceptions and task names. List this class after `LocalCluster` among the
    bases, so that it receives the specifications that `LocalCluster` makes.
    """

    _secret = ""

    def __init__(self, *, scheduler: dict[str, Any], worker: dict[str, Any], **rest: Any) -> None:
        if rest["security"].require_encryption:
            self._secret = secrets.token_hex(16)
            options = {**scheduler["options"], "http_prefix": f"/{self._secret}"}
            scheduler = {"cls": _PrefixOnlyScheduler, "options": options}
            # In place: every worker, also one restarted or added later, comes from these options.
            worker["options"].setdefault("config", {})["distributed.worker.http.routes"] = []
        super().__init__(scheduler=scheduler, worker=worker, **rest)

    @property
    def dashboard_link(self) -> str:
        server, _, page = super().dashboard_link.rpartition("/")
        return "/".join(filter(None, [server, self._secret, page]))


class _PrefixOnlyScheduler(Scheduler):
    """A scheduler that answers nothing outside its prefix, where a site map would reveal it."""

    def __init__(self, *, http_prefix: str, **options: Any) -> None:
        super().__init__(http_prefix=http_prefix, **options)
        self.http_server.request_callback = RuleRouter(
            [(f"{http_prefix}/.*", self.http_application)]
        )
