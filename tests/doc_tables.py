"""Measured rows, as the manual's tables."""

import statistics
from collections.abc import Sequence
from typing import Any

import numpy as np

from experiments.reporting.tables import Row, Table, accuracy_cell, all_tables

_CONTROLS = {
    "framed_pixels": "control: pixels, PCA-chosen views",
    "untrained": "control: untrained encoder",
    "framed_edges": "control: edges, PCA-chosen views",
}


def _pivot(rows: Sequence[Row], columns: dict[str, tuple[str, str, int]]) -> Table:
    """Each column is one (protocol, classifier, number of training images)."""
    lines: dict[str, dict[tuple, Row]] = {}
    for row in sorted(rows, key=lambda row: row["features"] in _CONTROLS):
        name = _CONTROLS.get(row["features"], f"{row['mode']} capsules, framed")
        lines.setdefault(name, {})[row["protocol"], row["classifier"], row["train_size"]] = row
    return [
        ["Features", *columns],
        *(
            [name, *(accuracy_cell(line[key]) for key in columns.values())]
            for name, line in lines.items()
        ),
    ]


def framed_tables(results: dict[str, Any]) -> dict[str, Table]:
    by_protocol = {name: (name, "svm", 60_000) for name in ("mnist", "strict")}
    by_labels = {"No labels": ("strict", "clusters", 60_000)} | {
        f"{count:,} labels": ("strict", "svm", count) for count in (100, 1000, 10_000)
    }
    errors = results["median_pose_error"]
    return {
        "Accuracy": _pivot(results["rows"], by_protocol),
        "Few labels": _pivot(results["rows"], by_labels),
        "Pose error": [
            ["Estimate", *(name.replace("_", " ") for name in errors["search"])],
            *([name, *(f"{e:.3f}" for e in row.values())] for name, row in errors.items()),
        ],
    }


def _curve(heading, rows):
    return [
        [heading, *(f"{row['step']:,}" for row in rows)],
        ["Accuracy under `paper`", *map(_per_cent, rows)],
        ["Transformed error", *(f"{row['reconstruction_error']:.2f}" for row in rows)],
    ]


def _paper_size_curve(results):
    wanted = {"mode": "sparse", "preset": "paper", "features": "latent", "protocol": "paper"}
    last = _find((row for row in results["rows"] if "backend" in row), **wanted)
    rows, boosting = [*results["paper_size"], last], results["paper_size_boosting"]
    assert [row["step"] for row in rows] == [point["step"] for point in boosting]
    return [*_curve("Step", rows), ["Largest boost", *(str(at["boost"][1]) for at in boosting)]]


def results_tables(results):
    rows = [
        row | {"preset": f"{row['preset']} (JAX, GPU)"} if "backend" in row else row
        for row in results["rows"]
    ]
    made = all_tables(results | {"rows": rows})
    titles = ("Accuracy", "Reconstruction error", "Consistent moves", "Drawn changes")
    return {title: made[title] for title in titles} | {
        "Curve": _paper_size_curve(results),
        "Default command": _curve("Step of the default command", results["default_command"]),
    }


def tiny_table(rows):
    table = [["Mode", "Routed layers", "Steps", "Features", "mnist"]]
    for row in rows:
        run = [row["mode"], str(row["run_settings"]["num_latent_layers"]), f"{row['step']:,}"]
        run = run if row["features"] == "latent" else ["control", run[1], "–"]
        table.append([*run, row["features"], accuracy_cell(row)])
    return table


def studies_table(rows):
    forms = {"routing_entropy": ".2f", "dead_capsules": "d", "least_wins": ".2%"}
    forms["gradient_norm"] = ".2g"
    table = [
        ["Variant", "mnist", "affine", "Error", "Routing entropy", "Dead", "Least wins", "Gradient"]
    ]
    for row in rows:
        line = [row["variant"], *(f"{100 * share:.1f}" for share in row["accuracy"].values())]
        line.append(f"{row['reconstruction_error']:.1f}")
        for key, form in forms.items():
            line.append(", ".join(format(layer[key], form) for layer in row["layers"]))
        table.append(line)
    return table


def headline_cells(rows, framed_rows):
    """The README's figures for seed 0: those of its table, and last the framed model's."""

    def line(rows, mode, features, **others):
        wanted = {
            "mode": mode,
            "features": features,
            "classifier": "svm",
            "train_size": 60_000,
            **others,
        }
        found = {
            r["protocol"]: r["accuracy"]
            for r in rows
            if wanted.items() <= r.items() and not r.get("seed")
        }
        return [
            f"{100 * found[name]:.2f}" if name in found else "–"
            for name in ("mnist", "paper", "strict")
        ]

    return [
        *(line(rows, mode, "latent", preset="long") for mode in ("sparse", "dense")),
        line(rows, "sparse", "untrained", preset="long"),
        *(line(rows, "sparse", control) for control in ("pixels", "centred_pixels")),
        line(framed_rows, "sparse", "latent"),
    ]


VIEW_SETS = {
    "plankton": "Plankton",
    "sign_digits": "Sign digits",
    "smallnorb": "smallNORB",
    "fashion": "Fashion",
    "cifar10": "CIFAR-10",
    "mnist": "MNIST",
}
_VIEW_FEATURES = {
    "pixels": "Pixels",
    "pooled ResNet-18": "ResNet-18, pooled",
    "grid": "The frozen grid",
    "steady components": "Steady components alone",
    "MLP": "+ an MLP",
    "unmasked capsules": "+ capsules with no mask",
    "sparse capsules": "**+ sparse capsules (`latent`)**",
}


def _view_line(rows: Sequence[Row], features: str, measure: str) -> list[str]:
    """Means over the seeds, and then their mean over the sets, with its range over the seeds."""
    own = [row for row in rows if row["features"] == features]
    found = 100 * np.array([[r[measure] for r in own if r["set"] == name] for name in VIEW_SETS])
    by_seed = found.mean(axis=0)
    spread = f" ({by_seed.min():.1f}–{by_seed.max():.1f})" if len(by_seed) > 1 else ""
    return [*(f"{each:.1f}" for each in found.mean(axis=1)), f"{found.mean():.1f}{spread}"]


def views_tables(rows: Sequence[Row]) -> list[Table]:
    titles = {"few_labels": "10 labels a class", "all_labels": "All labels", "k_means": "k-means"}
    tables = [
        [
            [title, *VIEW_SETS.values(), "Mean"],
            *([name, *_view_line(rows, key, measure)] for key, name in _VIEW_FEATURES.items()),
        ]
        for measure, title in titles.items()
    ]
    groups = {"owner_purity": "The capsule that owns it", "k_means_purity": "k-means on `latent`"}
    lines = ([name, *_view_line(rows, "sparse capsules", key)] for key, name in groups.items())
    return [*tables, [["An image's group, of 16", *VIEW_SETS.values(), "Mean"], *lines]]


def scratch_table(rows: Sequence[Row]) -> Table:
    return [
        ["Clusters of", "Per cent right", "95% interval"],
        *(
            [
                f"`{row['features']}`",
                f"{100 * row['accuracy']:.2f}",
                "–".join(f"{100 * end:.1f}" for end in row["interval"]),
            ]
            for row in rows
        ),
    ]


def naming_table(rows):
    def spread(values, scale=100, digits=1):
        mean, low, high = (scale * f(values) for f in (statistics.mean, min, max))
        return f"{mean:.{digits}f} ({low:.{digits}f}–{high:.{digits}f})"

    lines = [["The classifier sees", "Per cent right", "As cross-validated", "Calibration error"]]
    for row in rows:
        codes = f"Codes, `--orientation={row['run_settings']['orientation']}`"
        scores = spread(row["accuracy"]), spread(row["cross_validated"])
        name = codes if row["features"] == "latent" else "Pixels at 32×32"
        lines.append([name, *scores, spread(row["calibration_error"], 1, 3)])
    return lines


def digits_table(rows):
    lines = [["Test digits", "Per cent right, of 10,000", "Without the cleaning, of 1,000"]]
    for ours, control in zip(rows[::2], rows[1::2], strict=True):
        scores = f"{100 * ours['accuracy']:.2f}", f"{100 * control['accuracy']:.1f}"
        lines.append([ours["images"], *scores])
    return lines


def _find(rows, **wanted):
    return next((row for row in rows if wanted.items() <= row.items()), None)


def _per_cent(row, digits=2):
    return f"{100 * row['accuracy']:.{digits}f}" if row else "–"


def efficient_table(runs):
    lines = [["Set", "Steps", "Minutes", "Test images", "Own classifier", "Control: pixels"]]
    for name, rows in runs.items():
        own, pixels = _find(rows, classifier="own"), _find(rows, features="pixels")
        run = f"{own['step']:,}", f"{own['training_seconds'] / 60:.0f}", f"{own['test_size']:,}"
        lines.append([name, *run, accuracy_cell(own), accuracy_cell(pixels) if pixels else "–"])
    return lines


def transformer_tables(results):
    protocols = ["mnist", "paper", "affine", "strict"]
    scores = [["Features", *protocols]]
    for name, features in (("transformer", "latent"), ("control: untrained", "untrained")):
        rows = (_find(results["transformer"], features=features, protocol=p) for p in protocols)
        scores.append([name, *map(accuracy_cell, rows)])

    depth = [["Variant", "mnist", "affine", "affine, masked code", "Error"]]
    for name, rows in results["depth"].items():
        affine = _find(rows, protocol="affine", features="latent")
        cells = _find(rows, protocol="mnist"), affine, _find(rows, features="masked")
        depth.append([name, *map(_per_cent, cells), f"{affine['reconstruction_error']:.1f}"])

    cures = [["Variant", "Rate", "affine"]]
    cures += [[r["variant"], str(r["learning_rate"]), _per_cent(r, 1)] for r in results["cures"]]

    found, scaling = results["speed"]["transformer"], [["Side", "Seconds", "Peak GB", "Weights"]]
    for side in dict.fromkeys(key.partition(":")[0] for key in found):
        forms = {"step_seconds": ".3f", "peak_gigabytes": ".1f", "weights": ","}
        scaling.append([side, *(format(found[f"{side}: {k}"], f) for k, f in forms.items())])
    return scores, depth, cures, scaling


def family_tables(results):
    protocols = ["mnist", "affine", "strict"]
    lines = [["Mode and preset", "Weights", "Step, seconds", *protocols, "Own classifier"]]

    def cells(rows, features):
        return [_per_cent(_find(rows, features=features, protocol=p), 1) for p in protocols]

    for name, rows in results["families"].items():
        speed = results["speed"]["families"][name]
        cost = f"{speed['weights']:,}", f"{speed['step_seconds']:.3f}"
        own = " / ".join(dict.fromkeys(cells(rows, "scores")[:2]))
        lines.append([name, *cost, *cells(rows, "latent"), own])
    for control in ("pixels", "centred_pixels"):
        scores = cells(results["families"]["sparse, small"], control)
        lines.append([f"control: {control.replace('_', ' ')}", "–", "–", *scores, "–"])

    tiny = [["Mode", "SVM", "Own classifier"]]
    for mode, rows in results["tiny"].items():
        found = _find(rows, features="latent"), _find(rows, classifier="own")
        tiny.append([mode, *map(_per_cent, found)])
    pixels = _find(results["tiny"]["transformer"], features="pixels")
    return lines, [*tiny, ["control: pixels", _per_cent(pixels), "–"]]


def scae_tables(results):
    names = {"latent": "`latent`", "mass": "`mass`"}
    columns = [(p, c) for p in ("mnist", "strict") for c in ("logistic", "kmeans")]
    scores = [["Features", "mnist, linear", "mnist, k-means", "strict, linear", "strict, k-means"]]
    for each in dict.fromkeys(row["features"] for row in results["rows"]):
        rows = (_find(results["rows"], features=each, protocol=p, classifier=c) for p, c in columns)
        name = names.get(each, f"control: {each.replace('_', ' ')}")
        scores.append([name, *map(accuracy_cell, rows)])

    steps = sorted({row["step"] for row in results["curve"]})
    curve = [["Step", *(f"{step:,}" for step in steps)]]
    for name, kind in (("Linear", "logistic"), ("k-means", "kmeans")):
        rows = (_find(results["curve"], step=step, classifier=kind) for step in steps)
        curve.append([name, *(_per_cent(row, 1) for row in rows)])

    others = [["Run", *scores[0][1:]]]
    for name, found in results["other_runs"].items():
        rows = (_find(found, features="latent", protocol=p, classifier=c) for p, c in columns)
        others.append([name, *map(accuracy_cell, rows)])

    keys = ("latent_logistic", "latent_kmeans", "mass_kmeans")
    trials = [["Variant", "Steps", "Linear", "k-means", "k-means of `mass`", "Capsules in use"]]
    for name, runs in results["sparsity"].items():
        for length in sorted({run["steps"] for run in runs}):
            ends = [run for run in runs if run["steps"] == run["step"] == length]
            cells = (", ".join(f"{100 * run[key]:.0f}" for run in ends) for key in keys)
            used = ", ".join(str(run["capsules_in_use"]) for run in ends)
            trials.append([name, f"{length:,}", *cells, used])

    ours, authors = (run["wrongly_grouped"] for run in results["constellations"])
    groupings = {
        "Capsules, our loss": ours["capsules"],
        "Capsules, the authors' loss": authors["capsules"],
        "control: Ward's clustering, told the number of shapes": ours["by_distance"],
        "control: one group": ours["one_group"],
    }
    points = [["Grouping", "Points wrong"], *([k, f"{v:.1%}"] for k, v in groupings.items())]

    speed = [["Form", "Seconds", "Times as fast"]]
    forms = results["speed"]["scae"]
    speed += [[k, f"{v:.3f}", f"{forms['plain, every pixel'] / v:.1f}"] for k, v in forms.items()]
    return scores, curve, others, trials, points, speed
