# Two images: `aggregator`, which has no torch, and `client`, which runs every other command.
# The base is any Debian with Python 3.11 or later.
ARG BASE_IMAGE=python:3.12-slim-bookworm

FROM ${BASE_IMAGE} AS tools
WORKDIR /source
COPY requirements.txt .
RUN python3 -m venv /tools && /tools/bin/pip install -q --no-cache-dir -c requirements.txt uv
ENV PATH=/tools/bin:$PATH UV_NO_CACHE=1

# The large layers depend on these lists alone, so most edits to pyproject.toml leave them be.
FROM tools AS lists
COPY pyproject.toml .
RUN mkdir /lists && compile="uv pip compile -q --no-header --no-annotate -c requirements.txt" \
    && $compile --group aggregator -o /lists/aggregator.txt \
    && $compile pyproject.toml -o /lists/client.txt

FROM tools AS wheel
COPY LICENSE README.md pyproject.toml ./
COPY services services
COPY src src
RUN uv build -q --wheel --out-dir /wheel

FROM ${BASE_IMAGE} AS runtime
RUN useradd --uid 10001 --home-dir /tmp --no-create-home feddet \
    && install -d -o feddet -g feddet -m 700 /cache /state \
    && python3 -m venv --without-pip /opt/feddet
# Bytecode is compiled at build time, since the containers' file systems are read-only.
ARG UV_COMPILE_BYTECODE=1 UV_NO_CACHE=1
ENV VIRTUAL_ENV=/opt/feddet PATH=$PATH:/opt/feddet/bin HOME=/tmp USER=feddet
ENTRYPOINT ["feddet"]

FROM runtime AS aggregator
RUN --mount=from=tools,source=/tools/bin/uv,target=/bin/uv \
    --mount=from=lists,source=/lists/aggregator.txt,target=/list.txt \
    uv pip install -q --no-deps -r /list.txt
RUN --mount=from=tools,source=/tools/bin/uv,target=/bin/uv \
    --mount=from=wheel,source=/wheel,target=/wheel \
    uv pip install -q --no-deps /wheel/*.whl
COPY --chmod=755 deploy/docker/as-owner.sh /usr/local/bin/feddet
USER 10001:10001
EXPOSE 7700 7701 9464

FROM runtime AS client
# torch.compile, which long runs use on a GPU, needs a compiler.
ARG SYSTEM_PACKAGES=
RUN if [ -n "$SYSTEM_PACKAGES" ]; then apt-get update -q \
    && apt-get install -qy --no-install-recommends $SYSTEM_PACKAGES \
    && rm -r /var/lib/apt/lists/*; fi
# One of uv's names for a build of torch, such as cpu. By default, the one for CUDA 13.
ARG TORCH_BACKEND=
RUN --mount=from=tools,source=/tools/bin/uv,target=/bin/uv \
    --mount=from=lists,source=/lists/client.txt,target=/list.txt \
    if [ -n "$TORCH_BACKEND" ]; then \
    # That build brings its own CUDA libraries, or none.
    # Its latest torch may be older than the pinned one: those for CUDA 12.6 end with 2.14.
    grep -Ev '^(cuda-|nvidia-|triton)' /list.txt | sed -E 's/^(torch|torchvision)==/\1<=/' \
    | uv pip install -q --torch-backend "$TORCH_BACKEND" -r -; \
    else uv pip install -q --no-deps -r /list.txt; fi
RUN --mount=from=tools,source=/tools/bin/uv,target=/bin/uv \
    --mount=from=wheel,source=/wheel,target=/wheel \
    uv pip install -q --no-deps /wheel/*.whl
# Where Google's Kubernetes Engine mounts the driver.
ENV LD_LIBRARY_PATH=/usr/local/nvidia/lib64
ENV FEDDET_CACHE=/cache HF_HOME=/cache/huggingface FEDDET_STATE=/state FEDDET_HEARTBEAT=/tmp/heartbeat
HEALTHCHECK --interval=15s --start-period=10m CMD find /tmp/heartbeat -mmin -1 | grep -q .
USER 10001:10001
