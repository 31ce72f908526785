"""Keeps the wanted version loaded, and the old one while a new one cannot be had."""

import logging
import threading
from collections.abc import Callable

import numpy as np

from imagepipeline.inference.model import Model
from imagepipeline.inference.releases import Release
from imagepipeline_data.cores import usable_cores
from imagepipeline_data.errors import UserError

log = logging.getLogger(__name__)


class Follower:
    """A request reads `model` once, so it is answered by one version even if that is replaced meanwhile."""

    def __init__(self, wanted: Callable[[], Release], threads: int | None, name: str | None) -> None:
        self._wanted, self.threads = wanted, threads or usable_cores()
        self.model = self._warmed_up(wanted())
        self.name = name or self.model.name
        """What the routes call the model."""
        self.trouble: str | None = None
        """Why the last look at the store or the folder failed."""

    def follow(self, seconds: float, until: threading.Event) -> None:
        while not until.wait(seconds):
            try:
                self._catch_up()
            except Exception as error:  # noqa: BLE001  (whatever is wrong there, the old version still works)
                if str(error) != self.trouble:
                    log.warning("Staying with version %d: %s", self.model.version, error)
                self.trouble = str(error)
            else:
                self.trouble = None

    def _catch_up(self) -> None:
        release = self._wanted()
        if release.name != self.model.name:
            raise UserError(f'The folder now holds "{release.name}". Start the server again to serve that.')
        if release != self.model.release:
            self.model = self._warmed_up(release)

    def _warmed_up(self, release: Release) -> Model:
        model = Model(release, self.threads)
        if error := model.predict(np.zeros((8, 8), np.uint8))[0].get("error"):
            raise UserError(f"Version {model.version} fails on a blank picture: {error}")
        log.info("Serving version %d of %s, on %s", model.version, model.name, model.runtime)
        return model
