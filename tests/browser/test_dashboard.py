"""The dashboard in JupyterLab and Notebook 7, on a real card's recorded readings."""

import json

import pytest
from playwright.sync_api import expect

from tests.browser.test_reports import brightness, set_theme
from tests.fakes.nvml import RECORDING
from tests.kernels import SIMULATE, notebook
from tests.records.samples import HOSTILE

SETUP = f"""from tests.fakes.gpu import replaying
gpu = replaying().start()
import pathlib, time, numpy as np, gpuprof
%load_ext gpuprof
field = gpuprof.to_device(np.arange(12.0).reshape(3, 4), tag={HOSTILE!r})
with gpuprof.Timer({HOSTILE!r}):
    gpuprof.checkpoint("early")
with gpuprof.Timer("second"):
    gpuprof.checkpoint("late")
gpuprof.empty(1 << 20, tag="forgotten")"""
expect.set_options(timeout=30_000)


def tab(dashboard, name):
    dashboard.get_by_role("tab", name=name).click()
    return dashboard.locator(".gp-panel:visible")


@pytest.mark.parametrize("front_end", ["lab", "notebook"])
def test_the_dashboard_from_a_busy_cell_to_reopening_with_no_kernel(lab, server, front_end):
    busy = f"while not pathlib.Path({front_end!r}).exists(): time.sleep(0.01)"
    page = lab(notebook(SETUP, "%gpudash --track", "%gpudash", busy), front_end)
    dashboards = page.locator(".gp-dashboard")
    expect(dashboards).to_have_count(2)
    first, second = dashboards.all()

    recording = json.loads(RECORDING.read_text())
    for dashboard in (first, second):
        expect(dashboard.locator(".gp-live .gp-head")).to_contain_text("cell [4] running")
        expect(dashboard).to_contain_text(recording["name"])
        line = dashboard.locator("polyline").first
        for _ in range(2):
            expect(line).not_to_have_attribute("points", line.get_attribute("points"))
    expect(first.locator(".gp-mark").first).to_be_visible()
    watts = first.locator(".gp-tile", has_text="Power").first.locator("b").inner_text()
    assert min(abs(int(watts[:-2]) - s["power"] / 1000) for s in recording["samples"]) <= 0.5
    first.locator(".gp-chart").first.hover()
    expect(first.locator(".gp-live .gp-head")).to_contain_text("s ago")
    panel = tab(first, "Memory")
    expect(panel.get_by_role("button", name="Release")).to_be_disabled()

    (server[0] / front_end).touch()
    expect(panel).to_contain_text("Out[1]")
    panel.get_by_role("button", name="Release").click()
    expect(panel).to_contain_text("4 MiB came back")
    expect(panel).not_to_contain_text("Out[1]")

    panel = tab(first, "Timers")
    expect(panel).to_contain_text("while not pathlib")
    for count, name in enumerate(("second", "onerror"), 1):
        panel.locator(".gp-list td.gp-name", has_text=name).click()
        expect(panel.locator(".gp-pair > div")).to_have_count(count)
    left, right = (side.bounding_box() for side in panel.locator(".gp-pair > div").all())
    assert left["y"] == right["y"]
    expect(panel.locator(".gp-pair")).to_contain_text("early")

    panel = tab(first, "Arrays")
    panel.get_by_label("Array").select_option("field")
    expect(panel).to_contain_text("max 11")
    expect(tab(first, "Device")).to_contain_text("Compute")

    page.set_viewport_size({"width": 600, "height": 3000})
    page.wait_for_function("document.querySelector('.gp-dashboard').clientWidth < 600")
    for name in ("Live", "Memory", "Timers", "Arrays", "Device"):
        assert tab(first, name).evaluate("e => e.scrollWidth <= e.clientWidth")
    if front_end == "lab":
        assert brightness(tab(first, "Live")) < 80
        set_theme(page, "JupyterLab Dark")
        assert brightness(tab(first, "Live")) > 180

    first.get_by_role("button", name="Close").click()
    expect(dashboards).to_have_count(1)
    line = dashboards.locator("polyline").first
    expect(line).not_to_have_attribute("points", line.get_attribute("points"))
    dashboards.get_by_role("button", name="Close").click()
    expect(page.locator("img.gp-plot")).to_have_count(2)
    assert page.evaluate("window.hacked") is None
    assert not page.errors

    page.evaluate("jupyterapp.shell.currentWidget.context.save()")
    page.evaluate("jupyterapp.shell.currentWidget.sessionContext.shutdown()")
    page.reload()
    expect(page.locator("img.gp-plot")).to_have_count(2)
    expect(page.locator(".jp-OutputArea").nth(1)).to_contain_text("Holders")
    expect(page.locator(".jupyter-widgets")).to_have_count(0)
    assert "widget" not in page.locator(".jp-Notebook").inner_text().lower()


def test_panels_and_a_viewer_in_a_row_share_its_width(lab):
    row = """import ipywidgets, numpy as np, gpuprof
dashboard, viewer = gpuprof.Dashboard(display=False), gpuprof.Viewer(np.eye(512), display=False)
ipywidgets.HBox([dashboard.live, dashboard.memory, viewer])"""
    page = lab(notebook(SIMULATE, row))
    expect(page.locator(".gp-stage")).to_be_visible()
    expect(parts := page.locator(".widget-hbox .gp-panel, .gp-viewer")).to_have_count(3)
    widths = [part.bounding_box()["width"] for part in parts.all()]
    assert widths == pytest.approx(
        [page.locator(".widget-hbox").bounding_box()["width"] / 3] * 3, 0.1
    )
