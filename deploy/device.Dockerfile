# From the repository's root: docker build -f deploy/device.Dockerfile -t edgetta-edge .
FROM python:3.14-slim
RUN --mount=type=bind,target=/source pip install --no-cache-dir '/source[video]'
RUN useradd --uid 1000 --groups video edgetta && install -d -o edgetta -m 700 /state
USER edgetta
ENV EDGETTA_STATE=/state
VOLUME /state
ENTRYPOINT ["edgetta-edge", "run"]
