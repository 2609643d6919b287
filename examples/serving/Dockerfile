# TensorFlow Serving with the native CPU ops linked in. From the root of the repository:
#
#   docker build -f examples/serving/Dockerfile -t detops-serving .
#
# This image has not been built. It compiles all of TensorFlow, so expect it to take hours.
ARG SERVING_VERSION=2.20.0

FROM tensorflow/serving:${SERVING_VERSION}-devel AS build
WORKDIR /tensorflow-serving
COPY cc tensorflow_serving/custom_ops/detops/cc
COPY tf_ops tensorflow_serving/custom_ops/detops/tf_ops
COPY examples/serving/detops.BUILD tensorflow_serving/custom_ops/detops/BUILD

RUN sed -i 's|^SUPPORTED_TENSORFLOW_OPS = |&["//tensorflow_serving/custom_ops/detops:ops"] + |' \
        tensorflow_serving/model_servers/BUILD && \
    grep -q custom_ops/detops tensorflow_serving/model_servers/BUILD

# The options with which the -devel image builds the stock server. Add "--jobs=4" if memory is short.
ARG BAZEL_OPTIONS="--config=release"
RUN bazel build ${BAZEL_OPTIONS} \
        //tensorflow_serving/model_servers:tensorflow_model_server && \
    cp bazel-bin/tensorflow_serving/model_servers/tensorflow_model_server /tmp/

# The stock image's entry point, ports and variables stay as they are.
FROM tensorflow/serving:${SERVING_VERSION}
COPY --from=build /tmp/tensorflow_model_server /usr/bin/tensorflow_model_server
