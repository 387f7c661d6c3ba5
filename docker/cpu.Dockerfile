# gpuforest for CPUs. From the root of the repository:
#   docker build -f docker/cpu.Dockerfile -t gpuforest:cpu .
FROM python:3.12.11-slim-bookworm

COPY pyproject.toml README.md /tmp/source/
COPY gpuforest /tmp/source/gpuforest
COPY kernels /tmp/source/kernels
ARG EXTRAS=
RUN pip install --no-cache-dir "/tmp/source${EXTRAS:+[$EXTRAS]}" && rm -r /tmp/source

# Group 0 may write too, so that the image runs under any user ID.
RUN useradd --uid 10001 --gid 0 --no-create-home --home-dir /cache forest \
    && install -d -o forest -g 0 -m 775 /cache /data
ENV HOME=/cache NUMBA_CACHE_DIR=/cache/numba
USER 10001
WORKDIR /data

ENTRYPOINT ["gpuforest"]
CMD ["--help"]
