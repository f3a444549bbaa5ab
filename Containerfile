# Any image with glibc, which NVIDIA's libraries need, and Python 3.11 or newer with venv.
ARG BASE=python:3.11-slim

FROM ${BASE} AS build
WORKDIR /source
COPY pyproject.toml constraints.txt README.md LICENSE ./
COPY src src
COPY module module
RUN python3 -m venv /opt/gpuctl \
 && /opt/gpuctl/bin/pip install --quiet --no-cache-dir --constraint constraints.txt '.[agent]' \
 && /opt/gpuctl/bin/pip uninstall --quiet --yes pip setuptools

FROM ${BASE}
COPY --from=build /opt/gpuctl /opt/gpuctl
ENV PATH=/opt/gpuctl/bin:$PATH
# The pods' root is read-only, so the standard library's bytecode must be written now.
RUN python3 -c 'import gpu_control_plane.agent.run, gpu_control_plane.controllers.run' \
 && gpuctl --version
USER 64535:64535
ENTRYPOINT ["gpuctl"]
