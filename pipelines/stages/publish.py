"""The last stage: puts the finished output in its place."""

from dataclasses import dataclass

from ...schemas.manifest import Manifest
from ...storage.publishing import Publisher
from .stage import Artifact, Stage


@dataclass
class Publish(Stage[None]):
    manifest: Artifact[Manifest]
    publisher: Publisher

    def make(self, scratch: str) -> None:
        self.publisher.commit(self.manifest.load())
