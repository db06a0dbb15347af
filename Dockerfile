# docker build -t gridwarp .                    for NVIDIA GPU nodes
# docker build -t gridwarp:cpu --target cpu .   for hosts with no GPU
#
# No CUDA base image is needed: PyTorch's wheels carry the CUDA libraries, and the NVIDIA container
# runtime mounts the driver.
ARG PYTHON_IMAGE=python:3.12-slim-bookworm

FROM ${PYTHON_IMAGE} AS build
ENV PATH=/opt/gridwarp/bin:$PATH \
    PIP_NO_CACHE_DIR=1 \
    PIP_DISABLE_PIP_VERSION_CHECK=1
# PyTorch is most of the image, so it is installed before the source and survives changes to it.
# TORCH_INDEX_URL selects another build of it, such as the CPU-only one. torchcodec links against
# one such build, so it comes from the same index.
ARG TORCH="torch>=2.11"
ARG TORCHCODEC="torchcodec>=0.16"
ARG TORCH_INDEX_URL
RUN python -m venv /opt/gridwarp \
    && pip install ${TORCH_INDEX_URL:+--index-url="$TORCH_INDEX_URL"} "$TORCH" "$TORCHCODEC"
WORKDIR /src
COPY . .
RUN pip install ".[server,video]"

FROM ${PYTHON_IMAGE} AS runtime
# Group 0 may write the caches and the socket too, for platforms that choose the user themselves.
RUN useradd --uid 10001 --gid 0 --no-create-home --home-dir /var/cache/gridwarp gridwarp \
    && install --directory --owner 10001 --group 0 --mode 0775 /var/cache/gridwarp /run/gridwarp
COPY --from=build /opt/gridwarp /opt/gridwarp
COPY deploy/healthcheck.py /opt/healthcheck.py
ENV PATH=/opt/gridwarp/bin:$PATH \
    PYTHONUNBUFFERED=1 \
    GRIDWARP_HOST=0.0.0.0 \
    NUMBA_CACHE_DIR=/var/cache/gridwarp/numba \
    TRITON_CACHE_DIR=/var/cache/gridwarp/triton \
    TORCHINDUCTOR_CACHE_DIR=/var/cache/gridwarp/inductor
WORKDIR /var/cache/gridwarp
EXPOSE 8000 50051
# The first start compiles the kernels, hence the long start period.
HEALTHCHECK --interval=15s --timeout=5s --start-period=5m CMD ["python", "/opt/healthcheck.py"]
ENTRYPOINT ["gridwarp"]
CMD ["serve"]

FROM runtime AS cpu
ENV GRIDWARP_DEVICE=cpu
USER 10001

FROM runtime AS gpu
# Triton builds its launcher at run time, with a C compiler and the base image's Python headers.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends gcc libc6-dev \
    && rm -rf /var/lib/apt/lists/*
# `video` mounts libnvcuvid, through which nvJPEG reaches the hardware decoder.
# GKE mounts the driver at /usr/local/nvidia, and leaves it to the image to look there.
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility,video \
    LD_LIBRARY_PATH=/usr/local/nvidia/lib:/usr/local/nvidia/lib64
USER 10001
