# gpuforest for NVIDIA GPUs. The CUDA compilers come as wheels, and the driver from the host.
# From the root of the repository:
#   docker build -f docker/cuda.Dockerfile -t gpuforest:cuda .
FROM python:3.12.11-slim-bookworm

COPY pyproject.toml README.md /tmp/source/
COPY gpuforest /tmp/source/gpuforest
COPY kernels /tmp/source/kernels
ARG CUDA=cuda13
ARG EXTRAS=
RUN pip install --no-cache-dir "/tmp/source[${CUDA}${EXTRAS:+,$EXTRAS}]" && rm -r /tmp/source

# Group 0 may write too, so that the image runs under any user ID.
RUN useradd --uid 10001 --gid 0 --no-create-home --home-dir /cache forest \
    && install -d -o forest -g 0 -m 775 /cache /data
ENV HOME=/cache NUMBA_CACHE_DIR=/cache/numba
ENV CUPY_CACHE_DIR=/cache/cupy CUDA_CACHE_PATH=/cache/cuda NVIDIA_DRIVER_CAPABILITIES=compute,utility
USER 10001
WORKDIR /data

ENTRYPOINT ["gpuforest"]
CMD ["--help"]
