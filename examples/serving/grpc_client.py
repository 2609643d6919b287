"""Asks TensorFlow Serving for the objects in images, over gRPC. Needs tensorflow-serving-api.

python grpc_client.py localhost:8500 detector street.jpg park.png
"""

import argparse
import sys
from pathlib import Path

import grpc
import numpy as np
import tensorflow as tf
from tensorflow_serving.apis.predict_pb2 import PredictRequest
from tensorflow_serving.apis.prediction_service_pb2_grpc import PredictionServiceStub


def detect(address: str, model: str, files: list[bytes]) -> dict[str, np.ndarray]:
    """Returns boxes, scores, labels, names, counts and status, each with a row for each image."""
    request = PredictRequest(
        model_spec={"name": model, "signature_name": "serving_files"},
        inputs={"images": tf.make_tensor_proto(files, tf.string)},
    )
    with grpc.insecure_channel(address) as channel:
        response = PredictionServiceStub(channel).Predict(request, timeout=60)
    return {name: tf.make_ndarray(tensor) for name, tensor in response.outputs.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("address")
    parser.add_argument("model")
    parser.add_argument("images", nargs="+", type=Path)
    args = parser.parse_args()
    try:
        found = detect(args.address, args.model, [path.read_bytes() for path in args.images])
    except (grpc.RpcError, OSError) as error:
        sys.exit(str(error))
    failures = []
    for image, count in enumerate(found["counts"]):
        if (status := found["status"][image].decode()) != "ok":
            failures.append(f"{args.images[image]}: {status}")
        rows = (found[output][image, :count] for output in ("names", "scores", "boxes"))
        for name, score, box in zip(*rows, strict=True):
            print(args.images[image], name.decode(), score, *box, sep="\t")
    if failures:
        sys.exit("\n".join(failures))


if __name__ == "__main__":
    main()
