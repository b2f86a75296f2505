"""How a run tells of its progress. The command line draws it; from Python it is silent."""


class Progress:
    def update(self, phase: str, done: int, total: int | None) -> None:
        """`total` is None while it is unknown."""

    def note(self, text: str) -> None:
        pass
