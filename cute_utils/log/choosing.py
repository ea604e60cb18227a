"""Which showings `log.tile` means, among those of one name. It refuses if that is ambiguous."""

from __future__ import annotations

import numpy as np

from cute_utils.errors import LogError
from cute_utils.log.assembly import BLOCK, TileArray, assemble, for_the_user, form_of
from cute_utils.log.decoder import Records
from cute_utils.log.showings import Showing


def _choose(showings: list[Showing], occurrence: int) -> list[Showing]:
    """Each block's showing that has the number `occurrence`.

    The count runs through one launch after another. If a block shows a tile twice in each launch,
    occurrence 2 is each block's first showing in the second launch.
    """
    launches: dict[int | None, dict[int, list[Showing]]] = {}
    for showing in showings:
        launches.setdefault(showing.launch, {}).setdefault(showing.block, []).append(showing)
    counts = [max(map(len, by_block.values())) for by_block in launches.values()]
    name = showings[0].name
    total = sum(counts)
    if not -total <= occurrence < total:
        raise LogError(f"{name!r} was shown {total} times: there is no occurrence {occurrence}.")
    index = occurrence % total
    for count, by_block in zip(counts, launches.values(), strict=True):
        if index < count:
            if any(len(own) != count for own in by_block.values()):
                raise _several_blocks(name, list(by_block), "not equally often")
            return [own[index] for own in by_block.values()]
        index -= count
    raise AssertionError


def _several_blocks(name: str, blocks: list[int], how: str = "") -> LogError:
    doubt = f", {how}, so that a join would be ambiguous" if how else ""
    return LogError(
        f"{name!r} was shown by {len(blocks)} blocks, from {blocks[0]} on{doubt}. Pass block=, "
        "or a key= that picks one showing."
    )


def _require_one_thread(records: Records, showings: list[Showing], chosen: Showing) -> None:
    """Refuse to pick among threads that each show their own registers in one launch."""
    rivals = [each.rows[0] for each in showings if each.launch == chosen.launch]
    threads = np.unique(records.events["thread"][rivals]).tolist()
    if len(threads) > 1:
        raise LogError(
            f"Threads {threads} each have their own {chosen.name!r}. Pass thread=, "
            "or show with coords=."
        )


def one_tile(records: Records, showings: list[Showing], occurrence: int) -> TileArray:
    """The tile that `occurrence` picks among these showings of one name.

    The showings of several blocks are joined only if they are plainly parts of one tile: they are
    spread, are of one key or step, agree where they overlap, and each adds some element.
    """
    name = showings[0].name
    first_rows = [showing.rows[0] for showing in showings]
    sites = [records.sites[n] for n in np.unique(records.events["site"][first_rows]).tolist()]
    if len({(site.on_host, site.tile and site.tile.form) for site in sites}) > 1:
        raise LogError(
            f"Unlike things are named {name!r}. Choose with log.filter(site=...): {sites}"
        )
    tile = form_of(records, showings[0])
    chosen = _choose(showings, occurrence)
    blocks = [showing.block for showing in chosen]
    first = chosen[0]
    if tile.form != "spread":
        if len(blocks) > 1:
            raise _several_blocks(name, blocks)
        if tile.in_registers:
            _require_one_thread(records, showings, first)
    elif any(each.key != first.key for each in chosen):
        raise _several_blocks(name, blocks, "under different keys")
    elif not first.key and any(each.passes != first.passes for each in chosen):
        raise _several_blocks(name, blocks, "at different steps")
    whole = assemble(records, chosen)
    if len(blocks) > 1:
        assert whole.owners is not None
        if whole.disputed or len(np.unique(whole.owners[BLOCK][whole.written])) < len(blocks):
            raise _several_blocks(name, blocks)
    return for_the_user(records, whole, first)
