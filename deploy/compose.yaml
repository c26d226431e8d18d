# A server and one device, over mutual TLS. First, in this folder and as the user with id 1000:
#   edgetta-cloud prepare timm/resnet18.tv_in1k --out site/bundle
#   edgetta-cloud enrol camera-1 --authority site/authority --server server:50051 --out site/camera-1.credential
# Then: SOURCE=rtsp://HOST/PATH docker compose up
services:
  server:
    build: {context: .., dockerfile: deploy/server.Dockerfile}
    command: edgetta-cloud serve /bundle --listen 0.0.0.0:50051 --authority /authority --state /state
    ports: ["50051:50051"]
    volumes:
      - ./site/bundle:/bundle:ro
      - ./site/authority:/authority:ro
      - server-state:/state
    restart: unless-stopped
    deploy:  # leave this out on a machine without a GPU
      resources:
        reservations:
          devices: [{driver: nvidia, count: 1, capabilities: [gpu]}]
  device:
    build: {context: .., dockerfile: deploy/device.Dockerfile}
    environment:
      EDGETTA_SOURCE: ${SOURCE:?set SOURCE to the URL of a camera}
      EDGETTA_CREDENTIAL: /device.credential
    volumes:
      - ./site/camera-1.credential:/device.credential:ro
      - device-state:/state
    logging: {driver: local}
    restart: unless-stopped
volumes:
  server-state:
  device-state:
