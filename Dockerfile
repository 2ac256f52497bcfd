FROM python:3.11-slim

ENV PIP_NO_CACHE_DIR=1 UV_NO_CACHE=1 UV_SYSTEM_PYTHON=1 UV_COMPILE_BYTECODE=1
WORKDIR /src

# Torch with CUDA is gigabytes, so it goes in a layer that a change to the source leaves alone.
COPY pyproject.toml constraints.txt ./
RUN pip install -c constraints.txt uv && uv pip install -c constraints.txt -r pyproject.toml
COPY . .
RUN uv pip install --no-deps .

# A new named volume takes its owner from the folder that it is mounted on.
RUN useradd --create-home --uid 10001 nearline && install -d -o nearline -g nearline /runs /shop
USER nearline
WORKDIR /runs
# Numba would cache beside the source, where this user cannot write.
ENV NUMBA_CACHE_DIR=/home/nearline/.cache/numba

CMD ["nearline", "--help"]
