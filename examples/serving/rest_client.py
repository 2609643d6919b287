"""Asks TensorFlow Serving for the objects in images, with the standard library alone.

python rest_client.py http://localhost:8501/v1/models/detector street.jpg park.png
"""

import argparse
import base64
import json
import sys
import urllib.error
import urllib.request
from pathlib import Path
from typing import Any


def detect(model_url: str, files: list[bytes]) -> list[dict[str, Any]]:
    """Returns the boxes, scores, labels, names, counts and status of each image."""
    instances = [{"b64": base64.b64encode(file).decode()} for file in files]
    request = urllib.request.Request(
        f"{model_url}:predict",
        json.dumps({"signature_name": "serving_files", "instances": instances}).encode(),
        {"Content-Type": "application/json"},
    )
    with urllib.request.urlopen(request, timeout=60) as response:
        return json.load(response)["predictions"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model_url")
    parser.add_argument("images", nargs="+", type=Path)
    args = parser.parse_args()
    try:
        predictions = detect(args.model_url, [path.read_bytes() for path in args.images])
    except urllib.error.HTTPError as refusal:
        sys.exit(refusal.read().decode(errors="replace"))
    except OSError as error:
        sys.exit(str(error))
    failures = []
    for path, found in zip(args.images, predictions, strict=True):
        if found["status"] != "ok":
            failures.append(f"{path}: {found['status']}")
        for row in range(found["counts"]):
            print(path, found["names"][row], found["scores"][row], *found["boxes"][row], sep="\t")
    if failures:
        sys.exit("\n".join(failures))


if __name__ == "__main__":
    main()
