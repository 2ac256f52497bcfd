"""The settings of `[serving]`."""

from dataclasses import dataclass, field

from stream.errors import check_known
from stream.events import EventLayout


@dataclass(frozen=True)
class ServingSettings:
    blend: dict[str, float] = field(default_factory=dict)

    def check(self, layout: EventLayout) -> None:
        check_known("serving.blend", self.blend, layout.tasks)
