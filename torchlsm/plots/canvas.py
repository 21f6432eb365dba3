"""Blank figures, and the look that all of them share."""

from io import BytesIO

from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure

BLUE, PALE_BLUE, ORANGE, GREY = "#1f5a96", "#b9d2ea", "#d1541f", "#666666"
COLOURS = (  # of categories; rarer ones are grey
    *(BLUE, ORANGE, "#2a9d6f", "#a23b97", "#c99700", "#17a2c4", "#8c564b", "#e0648f", "#6b8e23"),
    *("#5b4fc9", "#86b3e0", "#f4a06b", "#7fd1ae", "#d6a0d0", "#e6cf6b", "#0b6270", "#5c2e1f"),
    *("#99002e", "#33470b", "#a9a2ee"),
)


class Canvas(Figure):
    """A figure outside pyplot, so that drawing needs no display and leaves nothing behind."""

    def __init__(self, width: float, height: float) -> None:
        super().__init__((width, height), layout="constrained")

    def _repr_png_(self) -> bytes:  # lets a notebook show it
        return as_png(self, dpi=100)


def as_png(figure: Figure, dpi: int = 140) -> bytes:
    """Unlike ``savefig``, this lays the figure out and draws it in one pass."""
    stream, own_dpi = BytesIO(), figure.dpi
    figure.set_dpi(dpi)
    FigureCanvasAgg(figure).print_png(stream, pil_kwargs={"compress_level": 3})
    figure.set_dpi(own_dpi)
    return stream.getvalue()


def axes_or_new(ax: Axes | None, width: float, height: float) -> Axes:
    return Canvas(width, height).add_subplot() if ax is None else ax


def set_heading(ax: Axes, title: str, *remarks: str) -> None:
    """A title, and under it a line for each remark that is not empty."""
    lines = [remark for remark in remarks if remark]
    ax.set_title(title, loc="left", fontsize=11, pad=7 + 10 * len(lines), parse_math=False)
    if lines:
        ax.annotate(
            "\n".join(lines),
            (0, 1),
            (0, 5),
            xycoords="axes fraction",
            textcoords="offset points",
            va="bottom",
            fontsize=8,
            color=GREY,
        )


def open_frame(ax: Axes) -> None:
    ax.spines[["top", "right"]].set_visible(False)
    ax.tick_params(labelsize=8)


def say_empty(ax: Axes, title: str, why: str) -> Axes:
    set_heading(ax, title)
    ax.text(0.5, 0.5, why, ha="center", color=GREY, transform=ax.transAxes)
    ax.set_axis_off()
    return ax
