# One image for the scheduler, the workers and the client. Build it from the checkout's root:
#
#   docker build -f deploy/Dockerfile -t mgreduce .
#
# The CUDA libraries come as Python packages, so a host needs only NVIDIA's driver and container
# toolkit. Use EXTRAS=cuda12,files for a CUDA 12 driver, or EXTRAS=files for CPUs alone.
FROM python:3.12-slim

ARG EXTRAS=cuda13,files
COPY pyproject.toml README.md /src/
COPY kernels /src/kernels
COPY mgreduce /src/mgreduce
# The versions are those that pyproject.toml allows.
# hadolint ignore=DL3013
RUN pip install --no-cache-dir "/src[${EXTRAS}]" && useradd --create-home --uid 1000 mgreduce

ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility
USER 1000
WORKDIR /home/mgreduce
CMD ["mgreduce", "doctor"]
