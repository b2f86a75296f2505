# One image as launcher, Beam worker and server. From the repository's root:
#   docker build -f docker/Dockerfile -t skewless .
#
# BASE needs Python 3.11 with venv, and setpriv. Dataflow and Flink's worker pool start workers
# through Beam's boot program, which the default base has in /opt/apache/beam.
ARG BASE=docker.io/apache/beam_python3.11_sdk:2.76.0
# tfx-bsl has wheels only for Linux on x86-64 and for macOS on ARM.
FROM --platform=linux/amd64 ${BASE}

ARG PIP_ARGS=""
RUN useradd --create-home --uid 1000 skewless \
    && install -d -o skewless /opt/venv /data /opt/apache/beam-venv
USER skewless
ENV PATH=/opt/venv/bin:$PATH \
    RUN_PYTHON_SDK_IN_DEFAULT_ENVIRONMENT=1 \
    ORT_DISABLE_TELEMETRY=1 \
    SKEWLESS_IMAGE=1

COPY --chown=skewless . /tmp/source
RUN python3 -m venv /opt/venv \
    && pip install --quiet --no-cache-dir ${PIP_ARGS} -c /tmp/source/constraints.txt "/tmp/source[dask,s3]" onnxruntime \
    && rm -rf /tmp/source

# The entrypoint goes back to that user for everything but Beam's boot program.
USER root
COPY docker/entrypoint.sh /usr/local/bin/entrypoint
WORKDIR /data
ENTRYPOINT ["/usr/local/bin/entrypoint"]
CMD ["serve"]
