"""The example clients, against local stand-ins for TensorFlow Serving that run a real export."""

import base64
import contextlib
import http.server
import json
import re
import runpy
import shutil
import subprocess
import sys
import threading
from concurrent import futures

import pytest
import tensorflow as tf

from detops import serving
from detops.serving import warmup
from tests.docs.manual import blocks
from tests.serving.answers import assert_same_detections, printed_rows
from tests.support.processes import CHECKOUT

EXAMPLES = CHECKOUT / "examples" / "serving"
COMPLAINT = rf"{re.escape(__file__)}: The image .* neither a JPEG nor a PNG file\."


@pytest.fixture
def protos():
    reason = "needs tensorflow-serving-api"
    for module in "predict_pb2", "prediction_log_pb2", "prediction_service_pb2_grpc":
        pytest.importorskip(f"tensorflow_serving.apis.{module}", reason=reason)
    return sys.modules["tensorflow_serving.apis"]


@pytest.fixture
def run_client(monkeypatch, capsys):
    for name in "no_proxy", "no_grpc_proxy":
        monkeypatch.setenv(name, "127.0.0.1")

    def run(script, *arguments):
        """Adds a file that is no image. Returns the detections and the complaint."""
        monkeypatch.setattr(sys, "argv", [script, *map(str, arguments), __file__])
        capsys.readouterr()
        with pytest.raises(SystemExit) as stop:
            runpy.run_path(str(EXAMPLES / script), run_name="__main__")
        return printed_rows(capsys.readouterr().out), stop.value.code

    return run


def predict(served, request):
    signature = served.signatures[request.model_spec.signature_name or "serving_default"]
    return signature(**{name: tf.make_ndarray(x) for name, x in request.inputs.items()})


def test_warm_up_requests_are_prediction_logs_that_the_model_answers(protos, portable, served):
    records = tf.data.TFRecordDataset(str(portable / warmup.FILE)).as_numpy_iterator()
    logs = [protos.prediction_log_pb2.PredictionLog.FromString(record) for record in records]
    requests = [log.predict_log.request for log in logs]
    # One image each, since a server with `max_batch_size: 1` refuses more.
    assert {len(predict(served, request)["counts"]) for request in requests} == {1}
    assert {x.model_spec.signature_name for x in requests} == set(served.signatures)
    for name in "serving_default", "serving_files":
        own = [x.inputs["images"] for x in requests if x.model_spec.signature_name == name]
        assert [x.string_val[0][:3] for x in own] == [b"\xff\xd8\xff", b"\x89PN"]


def test_grpc_client(protos, run_client, served, images, detections):
    import grpc

    class Service(protos.prediction_service_pb2_grpc.PredictionServiceServicer):
        def Predict(self, request, context):
            assert request.model_spec.name == "detector"
            outputs = {k: tf.make_tensor_proto(x) for k, x in predict(served, request).items()}
            return protos.predict_pb2.PredictResponse(outputs=outputs)

    server = grpc.server(futures.ThreadPoolExecutor(1))
    protos.prediction_service_pb2_grpc.add_PredictionServiceServicer_to_server(Service(), server)
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    try:
        rows, complaint = run_client("grpc_client.py", f"127.0.0.1:{port}", "detector", *images)
    finally:
        server.stop(None).wait()
    assert_same_detections(rows, detections)
    assert re.fullmatch(COMPLAINT, complaint)


@contextlib.contextmanager
def rest_server(served):
    """Speaks the row format, in which every output is split along its first axis."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            assert self.path == "/v1/models/detector:predict"
            request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            files = tf.constant([base64.b64decode(row["b64"]) for row in request["instances"]])
            try:
                outputs = served.signatures[request["signature_name"]](images=files)
            except tf.errors.InvalidArgumentError as error:
                status, body = 400, {"error": error.message}
            else:
                columns = (x.numpy().tolist() for x in outputs.values())
                rows = [dict(zip(outputs, row, strict=True)) for row in zip(*columns, strict=True)]
                status, body = 200, {"predictions": rows}
            self.send_response(status)
            self.end_headers()
            self.wfile.write(json.dumps(body, default=bytes.decode).encode())

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/v1/models/detector"
        finally:
            server.shutdown()


def test_rest_client(run_client, served, images, detections):
    with rest_server(served) as url:
        rows, complaint = run_client("rest_client.py", url, *images)
        _, refusal = run_client("rest_client.py", url, *[images[1]] * serving.MAX_BATCH)
    assert_same_detections(rows, detections)
    assert re.fullmatch(COMPLAINT, complaint)
    assert f"limit of {serving.MAX_BATCH} images" in refusal


def test_the_docs_client(run_client, served, images, detections, tmp_path, monkeypatch, capsys):
    (client,) = [text for _, text in blocks(CHECKOUT / "docs/serving.md") if "urllib" in text]
    monkeypatch.chdir(tmp_path)
    shutil.copy(images[0], "street.jpg")
    with rest_server(served) as url:
        exec(client.replace("http://localhost:8501/v1/models/detector", url), {})
    rows = printed_rows(capsys.readouterr().out)
    got = [(str(images[0]), name, score, *json.loads(box)) for name, score, box in rows]
    assert_same_detections(got, [row for row in detections if row[0] == str(images[0])])


@pytest.mark.skipif(not shutil.which("c++"), reason="needs a C++ compiler")
def test_c_api_example(native, images, detections, tmp_path, monkeypatch):
    program = tmp_path / "detect"
    monkeypatch.setenv("PYTHON", sys.executable)
    subprocess.run([EXAMPLES / "build_detect.sh", program], check=True)

    def run(*arguments):
        return subprocess.run(
            [program, serving.OP_LIBRARY, *arguments], capture_output=True, encoding="utf-8"
        )

    done = run(native, *images)
    assert done.returncode == 0, done.stderr
    assert_same_detections(printed_rows(done.stdout), detections)
    failed = run(native, tmp_path / "absent.jpg")
    assert failed.returncode == 1 and "absent.jpg is empty or cannot be read" in failed.stderr
