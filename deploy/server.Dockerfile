# From the repository's root: docker build -f deploy/server.Dockerfile -t edgetta-cloud:0.1.0 .
# torch's wheels bring their own CUDA, so the host needs only NVIDIA's driver and container toolkit.
FROM python:3.14-slim
# KubeRay's probes run wget.
RUN apt-get update && apt-get install -y --no-install-recommends wget && rm -rf /var/lib/apt/lists/*
RUN --mount=type=bind,target=/source pip install --no-cache-dir '/source[ray,transformers]' 'ray[default]'
RUN useradd --uid 1000 --create-home edgetta && install -d -o edgetta -m 700 /state
USER edgetta
# Without --state, what is learned still lands in the volume.
ENV XDG_STATE_HOME=/state
VOLUME /state
EXPOSE 50051
CMD ["edgetta-cloud", "--help"]
