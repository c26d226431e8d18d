"""A device that holds a bundle, and a server that has another."""

import shutil
from contextlib import closing

import pytest
from msgspec.structs import replace

from edgetta_cloud.learning.engine import Engine
from edgetta_cloud.methods.choice import MethodChoice
from edgetta_cloud.model.hardware import Hardware
from edgetta_edge import Client, Settings
from edgetta_shared.model.bundle import MANIFEST, SOURCE_NORMS, Bundle
from edgetta_shared.protocol.fetch import fetch_bundle
from edgetta_shared.protocol.transport import Endpoint
from edgetta_sim.faults.relay import Relay
from support.permissions import unprivileged
from support.rig import wait_for


@pytest.mark.parametrize("settings", [{}, {"adapt": False}, {"max_kbps": 100}])
def test_a_far_device_starts_on_its_copy_and_then_takes_the_new_bundle(
    serve_here, engine, bundle, tmp_path, settings
):
    address, _ = serve_here(engine)
    stored = shutil.copytree(bundle.folder, tmp_path / "bundles/1")
    (stored / MANIFEST).write_bytes(replace(bundle.manifest, name="stored").sealed().encode())
    with (
        closing(Relay([address], round_trip_s=0.4)) as relay,
        Client(server=relay.address, state=tmp_path, settings=Settings(**settings)) as client,
    ):
        assert client.bundle.manifest.name == "stored"
        wait_for(lambda: client.bundle.fingerprint == bundle.fingerprint)


@pytest.mark.parametrize("name", [".", MANIFEST, SOURCE_NORMS])
def test_an_unreadable_copy_is_fetched_again(serve_here, bundle, open_folder, name):
    served = shutil.copytree(bundle.folder, open_folder / "served")
    for path in (served, *served.iterdir()):
        path.chmod(0o755)
    address, _ = serve_here(Engine.load(Bundle.open(served), MethodChoice(), Hardware()))
    (shutil.copytree(served, open_folder / "1") / name).chmod(0)
    with unprivileged():
        assert fetch_bundle(Endpoint(address), open_folder).folder == open_folder / "2"
