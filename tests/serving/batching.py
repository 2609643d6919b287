"""A stand-in for TensorFlow Serving's batching, for requests that all wait at once.

It follows the server's batching_session.cc and batching_util.cc, and its shared batch scheduler.
"""

import dataclasses
import json
import re

import numpy as np
import tensorflow as tf


class RefusedError(Exception):
    """By the server, before the graph runs."""


@dataclasses.dataclass
class Batching:
    """Fields of the server's BatchingParameters. The defaults are those of `--enable_batching`."""

    max_batch_size: int = 1000
    enable_large_batch_splitting: bool = False
    max_execution_batch_size: int | None = None
    max_enqueued_batches: int = 10
    pad_variable_length_inputs: bool = False
    batch_timeout_micros: int = 0
    num_batch_threads: int | None = None

    @classmethod
    def read(cls, file):
        """Every field but the padding's is a wrapper message."""
        wrapped = r"(?!pad_)(\w+) \{ value: (\w+) \}|(pad_\w+): (\w+)"
        lines = [line for line in file.read_text().splitlines() if line and line[0] != "#"]
        fields = (filter(None, re.fullmatch(wrapped, line).groups()) for line in lines)
        return cls(**{name: json.loads(value) for name, value in fields})

    def answers(self, signature, requests):
        """The outputs of each request, or its error. A batch's error goes to all that are in it."""
        batches, parts = [[]], [[] for _ in requests]
        for request, own in zip(requests, parts, strict=True):
            try:
                self._schedule({k: np.asarray(x) for k, x in request.items()}, own, batches)
            except RefusedError as error:
                own.append(error)
        for batch in filter(None, batches):
            tasks, owners = zip(*batch, strict=True)
            try:
                answers = self._run(signature, tasks)
            except (RefusedError, tf.errors.OpError) as error:
                answers = [error] * len(tasks)
            for own, answer in zip(owners, answers, strict=True):
                own.append(answer)
        return [_joined(own) for own in parts]

    def _schedule(self, request, own, batches):
        if (size := _size(request)) > self.max_batch_size:
            raise RefusedError(f"Task size {size} is larger than maximum input batch size")
        splits = self.enable_large_batch_splitting
        most = (splits and self.max_execution_batch_size) or self.max_batch_size
        room = most - sum(_size(task) for task, _ in batches[-1])
        spare = self.max_enqueued_batches - len(batches)
        if size > room + spare * most:
            raise RefusedError("The batch scheduling queue is full")
        starts = [0, *range(room or most, size, most)] if splits else [0]
        for start, end in zip(starts, [*starts[1:], size], strict=True):
            if end - start > room:
                batches.append([])
                room = most
            batches[-1].append(({name: x[start:end] for name, x in request.items()}, own))
            room -= end - start

    def _run(self, signature, tasks):
        merged = {name: self._merged([task[name] for task in tasks]) for name in tasks[0]}
        outputs = signature(**{name: tf.constant(x) for name, x in merged.items()})
        ends = np.cumsum([_size(task) for task in tasks])
        assert all(len(x) == ends[-1] for x in outputs.values())
        pieces = (np.split(x.numpy(), ends[:-1]) for x in outputs.values())
        return [dict(zip(outputs, own, strict=True)) for own in zip(*pieces, strict=True)]

    def _merged(self, tensors):
        if len({x.shape[1:] for x in tensors}) == 1:
            return np.concatenate(tensors)
        if not self.pad_variable_length_inputs:
            raise RefusedError("Tensors have different shapes and padding is turned off")
        # At the end of each axis, with the tensor's first value.
        most = np.max([x.shape for x in tensors], 0)
        ends = ([(0, 0)] + [(0, n) for n in (most - x.shape)[1:]] for x in tensors)
        return np.concatenate(
            [
                np.pad(x, end, constant_values=x.flat[0])
                for x, end in zip(tensors, ends, strict=True)
            ]
        )


def _size(request):
    (size,) = {len(x) for x in request.values()}
    return size


def _joined(parts):
    if errors := [part for part in parts if isinstance(part, Exception)]:
        return errors[0]
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
