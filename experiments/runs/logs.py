"""Reads a run's TensorBoard logs, and cuts them back to a checkpoint."""

import tensorflow as tf
from tensorboard.backend.event_processing.event_file_loader import LegacyEventFileLoader
from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator

from experiments.storage import files

Curves = dict[str, dict[int, float]]  # {tag: {step: value}}


def read_scalars(folder: str) -> Curves:
    """Each curve in a log folder."""
    if not files.names_in(folder):  # An imported model has no history.
        return {}
    events = EventAccumulator(folder, tensor_size_guidance={"scalars": 0}).Reload()
    return {
        tag: {
            event.step: float(tf.make_ndarray(event.tensor_proto)) for event in events.Tensors(tag)
        }
        for tag in events.Tags()["tensors"]
        if events.SummaryMetadata(tag).plugin_data.plugin_name == "scalars"
    }


def forget_after(folder: str, step: int) -> None:
    """Drops what a killed trainer logged past its checkpoint, which is about to be redone."""
    for path in (files.join(folder, name) for name in files.names_in(folder) if "tfevents" in name):
        events = list(LegacyEventFileLoader(path).Load())
        kept = [event for event in events if step and event.step <= step]
        if not kept:
            files.remove(path)
        elif len(kept) < len(events):
            with files.writing(path) as draft, tf.io.TFRecordWriter(draft) as writer:
                for event in kept:
                    writer.write(event.SerializeToString())
