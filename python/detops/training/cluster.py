"""The devices and workers that a run is spread over."""

import functools
import json
import os
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf


@functools.cache
def default_strategy() -> tf.distribute.Strategy:
    """All workers in `TF_CONFIG` if it is set, or else all GPUs. A process can join only once."""
    if description := os.environ.get("TF_CONFIG"):
        try:
            return tf.distribute.MultiWorkerMirroredStrategy()
        except (ValueError, TypeError, KeyError, AttributeError) as error:
            raise ValueError(f"TF_CONFIG is no usable cluster ({error}): {description}") from error
    if len(tf.config.list_logical_devices("GPU")) > 1:
        return tf.distribute.MirroredStrategy()
    return tf.distribute.get_strategy()


def is_chief(strategy: tf.distribute.Strategy) -> bool:
    return bool(strategy.extended.should_checkpoint) if has_workers(strategy) else True


def from_chief(strategy: tf.distribute.Strategy, arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
    """Returns the chief's `arrays` on every worker, once all have asked, so they need no disk."""
    if not has_workers(strategy):
        return list(arrays)

    def contribute(values: list[tf.Tensor]) -> Any:
        replica = tf.distribute.get_replica_context()
        first = tf.equal(replica.replica_id_in_sync_group, 0)
        return [
            replica.all_reduce("SUM", tf.where(first, value, tf.zeros_like(value)))
            for value in values
        ]

    summable = [array if array.dtype.kind == "f" else array.astype(np.int64) for array in arrays]
    shared = tf.function(lambda values: strategy.run(contribute, (values,)), autograph=False)(
        [tf.constant(array) for array in summable]
    )
    return [
        strategy.experimental_local_results(value)[0].numpy().astype(array.dtype)
        for value, array in zip(shared, arrays, strict=True)
    ]


def json_from_chief(strategy: tf.distribute.Strategy, value: Any) -> Any:
    """As `from_chief`, for a value that JSON can hold."""
    if not has_workers(strategy):
        return value
    data = np.frombuffer(json.dumps(value).encode(), np.uint8)
    (length,) = from_chief(strategy, [np.array(len(data))])
    return json.loads(from_chief(strategy, [np.resize(data, length)])[0].tobytes())


def spread(
    strategy: tf.distribute.Strategy, step: Callable[[Any], dict[str, tf.Tensor]], batch_spec: Any
) -> Callable[[Any], tf.Tensor]:
    """Compiles `step` into a function of a whole batch that returns the replicas' mean loss.

    Every worker holds the same batch and each replica takes its rows, so that the result does not
    depend on their number.
    """

    def run(batch: Any) -> tf.Tensor:
        def share(replica: tf.distribute.experimental.ValueContext) -> Any:
            rows = slice(replica.replica_id_in_sync_group, None, replica.num_replicas_in_sync)
            return tf.nest.map_structure(lambda values: values[rows], batch)

        if strategy.num_replicas_in_sync > 1:
            batch = strategy.experimental_distribute_values_from_function(share)
        return strategy.reduce("MEAN", strategy.run(step, (batch,))["loss"], axis=None)

    return tf.function(run, input_signature=[batch_spec], autograph=False)


def has_workers(strategy: tf.distribute.Strategy) -> bool:
    return isinstance(strategy, tf.distribute.MultiWorkerMirroredStrategy)
