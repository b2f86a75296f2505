"""The one private part of Keras that skewless uses."""

import keras
import tensorflow as tf

ATTRIBUTE = "skewless"


def attach(archive: keras.export.ExportArchive, module: tf.Module) -> None:
    """Saves `module` with the archive. The public way, an endpoint, would add a signature."""
    setattr(archive._tf_trackable, ATTRIBUTE, module)
