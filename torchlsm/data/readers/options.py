"""What the user has said about how to read a log."""

from collections.abc import Sequence
from dataclasses import dataclass

Column = str | int


@dataclass(frozen=True)
class Reading:
    """The options of ``read_edges`` that apply to each file; they are described there."""

    source: Column | None = None
    target: Column | None = None
    count: Column | None = None
    directed: bool = False
    direction: Column | None = None
    incoming: Sequence[str] = ()
    outgoing: Sequence[str] = ()
    ego_column: Column | None = None
    ego_from_file_name: bool = False
    two_mode: bool | None = None
    list_separator: str | None = None
    time: Sequence[Column] = ()
    day_first: bool | None = None
    time_format: str | None = None
    time_zone: str | None = None
    period: Column | None = None
    period_from_file_name: bool = False
    period_order: Sequence[str] = ()
    layer: Column | None = None
    layer_from_file_name: bool = False
    undirected: Sequence[str] = ()
    header: bool | None = None
    encoding: str = "utf-8"
    separator: str | None = None

    @property
    def dates_or_kinds(self) -> bool:
        """Whether a column gives each call a time, a period or a layer."""
        return bool(self.time) or self.period is not None or self.layer is not None
