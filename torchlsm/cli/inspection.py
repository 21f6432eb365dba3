"""What ``torchlsm inspect`` does. It needs no torch, and so answers at once."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from scipy import sparse

from torchlsm.cli.flags import as_flags
from torchlsm.cli.read_settings import READ_KEYS, read_network, with_flags
from torchlsm.cli.settings_file import check_table, given_flags, read_tables
from torchlsm.data.described import describe_slices
from torchlsm.data.network import EgoNetwork
from torchlsm.data.wording import examples

_MOST_TIES, _MOST_LABELS = 10, 5


def inspect_files(files: Sequence[Path], config_path: Path | None, flags: Mapping[str, Any]) -> str:
    """Returns the text for the terminal."""
    settings = read_tables(config_path).get("read", {}) if config_path else {}
    check_table("read", settings, READ_KEYS)
    network = read_network(files, with_flags(settings, given_flags(flags)))
    kind = "two-mode" if network.two_mode else "directed" if network.directed else "undirected"
    sections = [
        [
            f"Egos: {len(network.egos):,} ({examples(network.egos, _MOST_LABELS)})",
            f"Alters: {len(network.alters):,} ({examples(network.alters, _MOST_LABELS) or 'none'})",
            f"Ties: {network.n_ego_ties:,} ego–ego and {network.n_alter_ties:,} ego–alter, {kind}",
        ],
        ["First ties, with their counts:", *(_first_ties(network) or ["  none"])],
        [*map(as_flags, network.notes), *describe_slices(network)],
    ]
    return "\n\n".join(map("\n".join, sections))


def _first_ties(network: EgoNetwork) -> list[str]:
    """Those of the first egos."""
    among_egos = network.Y if network.directed else sparse.triu(network.Y)
    blocks = [among_egos, *(block.counts for block in network.alter_blocks)]
    ties = sparse.hstack(blocks, format="csr").tocoo()
    others, lines = network.egos + network.alters * 2, []
    for k in range(min(ties.nnz, _MOST_TIES)):
        ends = [repr(network.egos[ties.row[k]]), repr(others[ties.col[k]])]
        is_incoming = ties.col[k] >= len(network.labels)
        tie = (" -> " if network.directed else " -- ").join(ends[::-1] if is_incoming else ends)
        lines.append(f"  {tie}  {ties.data[k]:,}")
    return lines
