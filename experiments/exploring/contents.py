"""Everything that the page shows of a set, as plain data for its script."""

import hashlib
import os
from typing import Any

import numpy as np

import data
from data.readers.file_names import printable
from experiments.cli.errors import UserError, note
from experiments.exploring import atoms, duplicates, html, structure, thumbnails
from experiments.probing import probes
from experiments.runs.catalogue import Catalogue

PAGE_BYTES = 25_000_000
_FEWEST_IMAGES = 4
_LEAST_FOR_THUMBNAILS = 5_000_000


def page_of(whole: Catalogue, most: int) -> tuple[str, dict[str, Any]]:
    """The page's text, and its contents."""
    if len(whole) < _FEWEST_IMAGES:
        raise UserError(
            f"A map needs {_FEWEST_IMAGES} images, and {whole.source.name} has {len(whole)}."
        )
    # Drawn by name, so that a set which grows keeps nearly the same sample.
    lots = [hashlib.sha256(name.encode()).hexdigest() for name in whole.names]
    is_shown = np.argsort(np.argsort(lots)) < most
    shown = whole
    if not is_shown.all():
        shown = whole.take(np.flatnonzero(is_shown))
        note(f"The page shows a random {most:,} of the {len(whole):,} images (see --max_images).")
    is_kept = ~is_shown & (whole.labels != "")
    run, source = whole.run, whole.source
    model = f"the packaged {run.pretrained} model" if run.pretrained else f"a {run.config.mode} run"
    small = thumbnails.thumbnails_of(shown.stored)
    contents = {
        "title": printable(os.path.basename(source.dataset)),
        "total": len(whole),
        "model": f"{model}, step {run.progress.step:,}",
        # Where a browser keeps the labels. The path itself is not for whoever gets the page.
        "key": hashlib.sha256(os.fsencode(source.dataset)).hexdigest()[:16],
        "names": shown.names.tolist(),
        "digests": [f"{each:016x}"[:8] for each in data.identities(shown.stored).tolist()],
        "given": shown.labels.tolist(),
        # So that the downloaded table loses none.
        "unshown": np.stack([whole.names[is_kept], whole.labels[is_kept]], axis=1).tolist(),
        **_from_codes(shown, small),
    }
    spare = PAGE_BYTES - len(html.render(contents).encode()) - 1000
    contents["thumbnails"] = thumbnails.sheets(small, max(spare, _LEAST_FOR_THUMBNAILS))
    return html.render(contents), contents


def _from_codes(shown: Catalogue, small: np.ndarray) -> dict[str, Any]:
    model = shown.run.model
    outputs = shown.outputs(["latent", *(("mask", "support") if model.sparse_masks() else ())])
    codes = outputs["latent"].reshape(len(shown), -1)
    if not np.isfinite(codes).all():
        raise UserError(f"The codes of {shown.run.folder} are not finite. Use an earlier --step.")
    note("Laying out the map.")
    near, main_axes = structure.neighbours_of(codes), structure.reduced(codes)
    top = probes.top_capsule(outputs)
    count = outputs.get("mask", outputs["latent"]).shape[1]
    decoder = None
    if model.dense_decoder is not None:
        decoder = atoms.packed_decoder(model, outputs, top)
        if decoder is None:
            note("The page has no sliders, since the decoder and the codes are too large for it.")
    return {
        "places": structure.layout(main_axes).astype(float).round(5).tolist(),
        "neighbours": near.indices.tolist(),
        "clusters": structure.clusters_of(main_axes).tolist(),
        "duplicates": duplicates.groups_of(small, near),
        "outliers": structure.outliers(near, duplicates.glances_at(small)),
        "owned": [_typical_first(codes, np.flatnonzero(top == each)) for each in range(count)]
        * (count > 1),
        "decoder": decoder,
    }


def _typical_first(codes: np.ndarray, members: np.ndarray) -> list[int]:
    if not len(members):
        return []
    distances = np.linalg.norm(codes[members] - codes[members].mean(axis=0), axis=1)
    return members[np.argsort(distances, kind="stable")].tolist()
