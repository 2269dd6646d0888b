# One image runs the hub and its dashboards. From the project's root:
#   docker build -f deploy/Dockerfile -t REGISTRY/stepsight:0.1.0 .
FROM python:3.11-bookworm AS build
COPY . /source
RUN pip wheel --no-cache-dir --no-deps --wheel-dir /wheel /source

FROM python:3.11-slim-bookworm
COPY --from=build /wheel /wheel
RUN pip install --no-cache-dir "$(echo /wheel/*.whl)[kubernetes]" && rm -r /wheel
# The base image ships no bytecode for Python's own library, and a read-only pod could never save any.
RUN python -m compileall -q -x '/(tests?|lib2to3|site-packages)/' /usr/local/lib/python3.11
USER 65532:65532
ENTRYPOINT ["python", "-m", "stepsight"]
