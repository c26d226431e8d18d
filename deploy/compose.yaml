# A server and one device, over mutual TLS. First, in this folder and as the user with id 1000:
#   edgetta-cloud prepare timm/resnet18.tv_in1k --out site/bundle
#   edgetta-cloud enrol camera-1 --authority site/authority --server server:50051 --out site/camera-1.credential
# Then: SOURCE=rtsp://HOST/PATH docker compose up
# The fleet page is at http://127.0.0.1:50080/, on the host only.
# A missing file is an error. Docker would otherwise make an empty folder in its place.
x-given: &given {type: bind, read_only: true, bind: {create_host_path: false}}
services:
  server:
    build: {context: .., dockerfile: deploy/server.Dockerfile}
    command: edgetta-cloud serve /bundle --listen 0.0.0.0:50051 --authority /authority --state /state
    # The page then listens on the host's own loopback, out of reach of other containers.
    network_mode: host
    volumes:
      - {<<: *given, source: ./site/bundle, target: /bundle}
      # Not authority.key, with which anyone can make credentials.
      - {<<: *given, source: ./site/authority/authority.pem, target: /authority/authority.pem}
      - {<<: *given, source: ./site/authority/server.credential, target: /authority/server.credential}
      - {<<: *given, source: ./site/authority/enrolled, target: /authority/enrolled}
      - server-state:/state
    restart: unless-stopped
    deploy:  # leave this out on a machine without a GPU
      resources:
        reservations:
          devices: [{driver: nvidia, count: 1, capabilities: [gpu]}]
  device:
    build: {context: .., dockerfile: deploy/device.Dockerfile}
    extra_hosts: ["server:host-gateway"]
    environment:
      EDGETTA_SOURCE: ${SOURCE:?set SOURCE to the URL of a camera}
      EDGETTA_CREDENTIAL: /device.credential
    volumes:
      - {<<: *given, source: ./site/camera-1.credential, target: /device.credential}
      - device-state:/state
    logging: {driver: local}
    restart: unless-stopped
volumes:
  server-state:
  device-state:
