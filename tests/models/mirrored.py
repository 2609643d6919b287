"""Fits a detector on one device and on two, in a process that can still split its CPU."""

import json

import keras
import numpy as np
import tensorflow as tf

from detops import data, models
from tests.models import tiny


def fitted(kind, dataset, strategy):
    keras.utils.set_random_seed(0)
    with strategy.scope():
        model = tiny.detector(kind, dataset)
        model.compile(keras.optimizers.SGD(0.01))
    before = tiny.flat(model.get_weights())
    # One batch of nine, which two replicas share unevenly, and one of a single image.
    batches = data.batches(dataset, tiny.SIZE, 9).unbatch().repeat().take(10).batch(9)
    model.fit(batches, shuffle=False, verbose=0)
    return tiny.flat(model.get_weights()) - before


def main(folder, name):
    cpu = tf.config.list_physical_devices("CPU")[0]
    tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
    tf.config.set_visible_devices([], "GPU")
    shapes, kind = data.read(folder, "train"), getattr(models, name)
    one = fitted(kind, shapes, tf.distribute.get_strategy())
    two = fitted(kind, shapes, tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"]))
    print(json.dumps([float(np.abs(one).max()), float(np.abs(one - two).max())]))
