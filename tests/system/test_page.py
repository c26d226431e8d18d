"""The fleet page, in a real browser."""

import http.client
import re
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from edgetta_edge import Client
from edgetta_sim.runners.processes import serving
from support.rig import show_until

NAME = "<img src=x onerror=alert(1)>"
# The browser's own services stay off, and it can resolve no name.
QUIET = [
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


@pytest.fixture(scope="module")
def fleet(bundle, noisy, tmp_path_factory):
    log = tmp_path_factory.mktemp("page") / "log"
    with serving(bundle.folder, ["--page", "127.0.0.1:0"], log) as address:
        with Client(server=address, device_id=NAME) as client:
            show_until(client, noisy, lambda answer: answer.serving == "cloud")
        with Client(server=address, device_id="second", group="yard") as client:
            yield re.search(r"http://(\S+)/", log.read_text())[1], client


def test_it_shows_the_fleet_live_and_names_stay_text(fleet, noisy):
    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs chromium")
    (address, client), surprises = fleet, []
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium, args=QUIET).new_page()
        page.on("dialog", surprises.append)
        page.on("pageerror", surprises.append)
        page.on("request", lambda r: address in r.url or surprises.append(r.url))
        page.goto(f"http://{address}/")
        expect.set_options(timeout=60_000)
        expect(page.locator("#devices td").first).to_have_text(NAME)
        expect(page.locator("#decisions")).to_contain_text("adapt")
        assert page.locator("img").count() == 0

        page.get_by_role("link", name="yard").click()
        expect(page.locator("#devices")).to_contain_text("secondconnectedsource")
        show_until(client, noisy, lambda answer: answer.serving == "cloud")
        expect(page.locator("#devices")).to_contain_text("secondconnectedcloud")
        lines = [each.get_attribute("points") for each in page.locator("polyline").all()]
        assert len(lines) == 5 and all(lines)
    assert surprises == []


def test_it_has_metrics_takes_no_orders_and_answers_no_other_sites_name(fleet):
    def request(method, path, **headers):
        connection = http.client.HTTPConnection(fleet[0])
        connection.request(method, path, headers=headers)
        response = connection.getresponse()
        return response.status, response.read().decode()

    assert re.search(
        rf'edgetta_group_version{{group="{re.escape(NAME)}"}} [1-9]', request("GET", "/metrics")[1]
    )
    assert request("POST", "/status.json")[0] == 405
    assert request("GET", "/status.json", Host="evil.example")[0] == 403
