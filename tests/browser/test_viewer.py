"""Previews and the viewer in JupyterLab."""

import base64
import re

import nbformat
import pytest
from matplotlib import colormaps
from playwright.sync_api import expect

from tests.browser.pages import SESSION, ask, eventually
from tests.kernels import SIMULATE, notebook
from tests.records.samples import HOSTILE

SETUP = f"""{SIMULATE}
import pathlib, time, numpy as np, gpuprof
%load_ext gpuprof

def until(name):
    step = 0
    while not pathlib.Path(name).exists():
        gpu.sleep(10), time.sleep(0.01)
        yield (step := step + 1)
"""
# As in front ends that give a widget no way to reach a busy kernel.
DEAF = f"""{SETUP}
from gpuprof.host.widgets import control
control.address_for = lambda *_: ""
"""
PIXEL = "canvas => [...canvas.getContext('2d').getImageData(20, 20, 1, 1).data]"
expect.set_options(timeout=30_000)


def colour_at_centre(picture):
    return picture.evaluate(
        """async image => {
            await image.decode?.();
            const pen = new OffscreenCanvas(3, 3).getContext("2d");
            pen.drawImage(image, 0, 0, 3, 3);
            return [...pen.getImageData(1, 1, 1, 1).data];
        }"""
    )


def point(page, picture, x, y):
    box = picture.bounding_box()
    page.mouse.move(box["x"] + x * box["width"], box["y"] + y * box["height"], steps=3)


def drag(page, picture, start, end):
    point(page, picture, *start)
    page.mouse.down()
    point(page, picture, *end)
    page.mouse.up()


def test_the_viewer_moves_during_a_busy_cell_and_leaves_a_picture_that_needs_no_kernel(lab, server):
    folder = server[0]
    loop = f"""x = gpuprof.empty((30, 40), "int32")
viewer = gpuprof.Viewer(label={HOSTILE!r}, cmap="gray", vmin=-1, vmax=0)
for step in until("stop"):
    viewer.update(x.fill(step))
viewer.update(x.fill(-1))"""
    page = lab(notebook(SETUP, loop))
    least = page.locator(".gp-viewer .gp-figure b").first
    for _ in range(5):
        expect(least).not_to_have_text(least.inner_text())
    assert page.locator(".gp-viewer .gp-label").get_attribute("title").startswith("<img")
    assert page.evaluate("window.hacked") is None

    (folder / "stop").touch()
    expect(page.locator(".gp-viewer")).to_have_count(0)
    expect(page.locator(".gp-head")).to_contain_text("max -1")
    assert colour_at_centre(page.locator(".gp-picture")) == [0, 0, 0, 255]

    page.evaluate("jupyterapp.shell.currentWidget.context.save()")
    saved = nbformat.read(folder / page.evaluate("jupyterapp.shell.currentWidget.context.path"), 4)
    (output,) = saved.cells[1].outputs
    assert set(output.data) == {"text/plain", "text/html"}
    png = re.search(r"base64,([^\"]+)", output.data["text/html"])[1]
    assert base64.b64decode(png).startswith(b"\x89PNG")
    assert not page.errors


def test_a_live_viewer_zooms_into_its_array_and_without_it_into_its_frame(lab, server):
    live = """x = gpuprof.to_device(np.arange(1_000_000, dtype="int32").reshape(1000, 1000))
viewer = gpuprof.Viewer(x, live=True, size=250)"""
    page = lab(notebook(SETUP, live, 'for _ in until("go on"): pass'))
    viewer = page.locator(".gp-viewer")
    picture = viewer.locator(".gp-stage")
    expect(viewer).to_contain_text("Drag to zoom")
    (server[0] / "go on").touch()
    ask(page, "None")
    expect(viewer).to_contain_text("mean of 4 × 4")
    assert colour_at_centre(picture.locator("canvas"))[1] > 100

    drag(page, picture, (0.2, 0.4), (0.24, 0.44))
    expect(viewer).to_contain_text("full resolution")
    expect(viewer).to_contain_text(re.compile(r"\[(39|40)\d:4[34]\d, (19|20)\d:2[34]\d\] of 1000"))
    point(page, picture, 0.5, 0.5)
    expect(viewer.locator(".gp-reading")).to_have_text(re.compile(r"\[(4\d\d), (2\d\d)\] = \1\2"))
    viewer.get_by_role("button", name="Zoom out").click()
    expect(viewer).to_contain_text("mean of 4 × 4")

    page.set_viewport_size({"width": 380, "height": 3000})
    page.wait_for_function("document.querySelector('.gp-viewer').clientWidth < 380")
    assert viewer.evaluate("e => e.scrollWidth <= e.clientWidth")

    page.set_viewport_size({"width": 1200, "height": 3000})
    page.wait_for_function("document.querySelector('.gp-viewer').clientWidth > 600")
    ask(page, "viewer.update(np.arange(1_000_000).reshape(1000, 1000) * 2.0)")
    expect(viewer).to_contain_text("float64")
    drag(page, picture, (0.2, 0.4), (0.3, 0.5))
    point(page, picture, 0.42, 0.42)  # of the box, which is 100 elements wide
    mean = 2 * (441.5 * 1000 + 241.5)
    expect(viewer.locator(".gp-reading")).to_have_text(f"mean of [440:444, 240:244] = {mean}")
    assert not page.errors


@pytest.mark.parametrize("setup", [SETUP, DEAF], ids=["hearing", "deaf"])
def test_a_viewer_is_steered_while_its_loop_runs(lab, server, setup):
    (server[0] / "steered").unlink(missing_ok=True)
    loop = """rows = np.arange(40.0)[:, None] * np.ones(40)
viewer = gpuprof.Viewer(cmap="gray", live=True)
for step in until("steered"):
    viewer.update(rows + 0.125 * (step % 5000))
    gpu.sleep(50), time.sleep(0.05)"""
    page = lab(notebook(setup, loop))
    viewer = page.locator(".gp-viewer")
    stage, least = viewer.locator(".gp-stage"), viewer.locator(".gp-figure b").first
    reading = viewer.locator(".gp-reading")
    for _ in range(8):
        expect(least).not_to_have_text(least.inner_text())
    viewer.get_by_role("button", name="Pause").click()
    expect(viewer).to_contain_text("s back")
    paused_at = float(least.inner_text())
    viewer.get_by_label("Frame").fill("2")
    expect(least).not_to_have_text(f"{paused_at:g}")
    offset = float(least.inner_text())
    assert offset < paused_at

    def expect_row(row, column):
        """The browser reads a range from the colour, until a kernel that hears gives the value."""
        expect(reading).to_contain_text(f"[{row}, {column}] = ")
        ends = [float(end) for end in reading.inner_text().split(" = ")[1].split(" to ")]
        assert len(ends) == 2 or setup != DEAF
        assert ends[0] <= offset + row <= ends[-1] < ends[0] + 0.5

    point(page, stage, 10.5 / 40, 30.5 / 40)
    expect_row(30, 10)
    drag(page, stage, (0.5, 0.5), (0.75, 0.75))
    point(page, stage, 0.15, 0.55)
    expect_row(25, 21)
    page.keyboard.down("Shift")
    drag(page, stage, (0.2, 0.2), (0.5, 0.7))
    page.keyboard.up("Shift")
    point(page, stage, 0.15, 0.55)
    expect_row(20, 18)
    viewer.get_by_role("button", name="Zoom out").click()

    canvas = viewer.locator("canvas")
    grey = canvas.evaluate(PIXEL)
    viewer.get_by_label("Colour map").select_option("magma")
    page.wait_for_function(
        f"() => ({PIXEL})(document.querySelector('canvas.gp-picture'))[0] != {grey[0]}"
    )
    magma = [255 * level for level in colormaps["magma"](grey[0])]
    assert canvas.evaluate(PIXEL) == pytest.approx(magma, abs=1.5)
    assert float(least.inner_text()) == offset

    viewer.get_by_role("button", name="Resume").press("Enter")
    expect(viewer).to_contain_text("latest")
    (server[0] / "steered").touch()
    viewer.get_by_label("Limits").select_option("fixed")
    eventually(page, "viewer.cmap, viewer.limits", "magma fixed")
    ask(page, "viewer.cmap = 'Blues'")
    expect(viewer.get_by_label("Colour map")).to_have_value("Blues")
    ask(page, "viewer.reset_limits()")
    last = float(ask(page, "print(viewer.preview.min)"))
    expect(viewer.locator(".gp-key")).to_contain_text(f"{last + 39:.4g}")
    assert not page.errors


def test_the_loop_hears_the_page_and_the_static_picture_keeps_what_was_picked(lab, server):
    loop = """volume = gpuprof.to_device(np.arange(9_000_000, dtype="i4").reshape(9, 1000, 1000))
viewer = gpuprof.Viewer(size=100, index=1, vmin=0, vmax=1)
for step in until("heard"):
    viewer.update(volume)
    gpu.sleep(50), time.sleep(0.05)"""
    page = lab(notebook(SETUP, loop))
    viewer = page.locator(".gp-viewer")
    stage, key = viewer.locator(".gp-stage"), viewer.locator(".gp-key")
    expect(viewer).to_contain_text("1 of 9")
    page.evaluate(f"window.told = [], {SESSION}.statusChanged.connect((_, s) => told.push(s))")
    viewer.get_by_label("Slice or item").fill("7")
    expect(viewer.locator(".gp-figure").first).to_have_attribute("title", "7000000")
    viewer.get_by_role("button", name="Reset limits").click()
    expect(key).not_to_have_text("0 1")

    drag(page, stage, (0.2, 0.4), (0.26, 0.46))
    expect(viewer).to_contain_text("full resolution")
    viewer.get_by_role("button", name="Pause").click()
    point(page, stage, 0.5, 0.5)
    exact = re.compile(r"^\[7, (4\d\d), (2\d\d)\] = 7\1\2$")
    expect(viewer.locator(".gp-reading")).to_have_text(exact)
    viewer.get_by_role("button", name="Resume").click()
    viewer.get_by_role("button", name="Zoom out").click()
    expect(viewer).to_contain_text("mean of 10 × 10")
    viewer.get_by_label("Colour map").select_option("magma")
    viewer.get_by_label("Slice or item").fill("4")
    expect(viewer.locator(".gp-figure").first).to_have_attribute("title", "4000000")
    assert page.evaluate("told") == []  # the cell never looked finished

    (server[0] / "heard").touch()
    expect(viewer).to_have_count(0)
    assert ask(page, "print(viewer.cmap, viewer.vmax, viewer.preview.min)") == "magma None 4000000"
    assert not page.errors


def test_a_slow_loop_says_that_the_slice_comes_with_its_next_frame(lab, server):
    loop = """volume = np.arange(9.0)[:, None, None] * np.ones((60, 80))
viewer = gpuprof.Viewer(index=0)
for name in ("one step", "another"):
    viewer.update(volume)
    for _ in until(name): pass"""
    page = lab(notebook(SETUP, loop))
    viewer = page.locator(".gp-viewer")
    waiting = viewer.get_by_text("Waiting for the next frame")
    expect(viewer).to_contain_text("0 of 9")
    expect(waiting).to_be_hidden()
    viewer.get_by_label("Slice or item").fill("5")
    expect(waiting).to_be_visible()
    expect(viewer).to_contain_text("0 of 9")
    (server[0] / "one step").touch()
    expect(viewer).to_contain_text("5 of 9")
    expect(waiting).to_be_hidden()
    (server[0] / "another").touch()
    assert not page.errors


def test_with_a_deaf_kernel_a_slider_picks_a_slice_during_the_loop_and_after_it(lab, server):
    loop = """volume = np.arange(9.0)[:, None, None] * np.ones((60, 80))
viewer = gpuprof.Viewer(cmap="gray", vmin=0, vmax=8, size=80, live=True)
for step in until("sliced"):
    viewer.update(volume)
    gpu.sleep(50), time.sleep(0.05)"""
    page = lab(notebook(DEAF, loop))
    viewer = page.locator(".gp-viewer")
    slider, stage = viewer.get_by_label("Slice or item"), viewer.locator(".gp-stage")
    expect(viewer).to_contain_text("all 9")
    for index in (2, 6):
        slider.fill(str(index))
        expect(viewer).to_contain_text(f"{index} of 9")
        grey = colour_at_centre(stage.locator("canvas"))[0]
        assert grey == pytest.approx(255 * index / 8, abs=1.5)
        point(page, stage, 0.5, 0.5)
        expect(viewer.locator(".gp-reading")).to_contain_text(f"[{index}, ")

    (server[0] / "sliced").touch()
    eventually(page, "viewer.index, viewer.preview.mean", "6 6.0")
    expect(viewer).to_contain_text("full resolution")
    point(page, stage, 10.5 / 80, 30.5 / 60)
    expect(viewer.locator(".gp-reading")).to_have_text("[6, 30, 10] = 6.0")
    ask(page, "viewer.index = 3")
    expect(slider).to_have_value("3")
    slider.fill("-1")
    expect(viewer).to_contain_text("9 maps")
    assert not page.errors


def test_with_a_deaf_kernel_limits_are_fixed_and_reset_while_the_loop_runs(lab, server):
    loop = """ramp = np.linspace(0, 1, 41)[:, None] * np.ones(41)
viewer = gpuprof.Viewer(cmap="gray", live=True)
clipped = gpuprof.Viewer(ramp, vmax=0.5, live=True)
for top in (8, 16, 6):
    for step in until(f"after {top}"):
        viewer.update(ramp * top)
        gpu.sleep(50), time.sleep(0.05)"""
    page = lab(notebook(DEAF, loop))
    viewer, clipped = (page.locator(".gp-viewer").nth(i) for i in (1, 0))

    def expect_middle(most, end):
        """The middle row holds half of the greatest value."""
        expect(viewer.locator(".gp-head")).to_contain_text(f"max {most}")
        expect(viewer.locator(".gp-key")).to_have_text(f"0 {end}")
        grey = viewer.locator("canvas").evaluate(PIXEL)[0]
        assert grey == pytest.approx(min(256 * most / 2 / end, 255), abs=3)

    expect_middle(8, 8)
    expect(clipped.get_by_label("Limits")).to_be_disabled()
    viewer.get_by_label("Limits").select_option("fixed")
    (server[0] / "after 8").touch()
    expect_middle(16, 8)
    (server[0] / "after 16").touch()
    expect_middle(6, 8)
    viewer.get_by_role("button", name="Reset limits").click()
    expect_middle(6, 6)
    (server[0] / "after 6").touch()
    eventually(page, "viewer.limits, viewer.preview.vmax", "fixed 6.0")
    expect_middle(6, 6)
    assert not page.errors


def test_a_viewer_is_steered_in_a_loop_that_clears_its_output(lab, server):
    loop = """from IPython.display import clear_output
viewer, x = gpuprof.Viewer(size=200), np.arange(1e6).reshape(1000, 1000)
for step in until("dragged"):
    clear_output(wait=True)
    viewer.update(x)
    time.sleep(0.2)"""
    page = lab(notebook(SETUP, loop))
    find = "selector => document.querySelector(selector)?.getBoundingClientRect()"

    def move_to(selector, offset):
        found = f"selector => ({find})(selector)?.width && ({find})(selector).toJSON()"
        box = page.wait_for_function(found, arg=selector).json_value()
        page.mouse.move(box["x"] + offset, box["y"] + offset)

    def wait_for_another_view():
        page.evaluate("void (window.old = document.querySelector('.gp-viewer'))")
        page.wait_for_function("![old, null].includes(document.querySelector('.gp-viewer'))")

    def press(selector, has_landed):
        """Between two views there is nothing to press, as for a user."""
        for _ in range(10):
            move_to(selector, 10)
            page.mouse.down()
            wait_for_another_view()
            if has_landed():
                return
            page.mouse.up()
        raise AssertionError(selector)

    def is_dragging():
        move_to(".gp-stage", 50)
        wait_for_another_view()
        return page.locator(".gp-box:visible").count()

    press(".gp-stage", is_dragging)
    move_to(".gp-stage", 300)  # past the picture's corner
    wait_for_another_view()
    page.mouse.up()
    page.mouse.move(900, 900, steps=20)
    expect(page.locator(".gp-head")).to_contain_text("] of 1000")
    move_to(".gp-stage", 50)
    wait_for_another_view()
    expect(page.locator(".gp-reading")).to_contain_text(" = ")
    press("button[title^=Hold]", page.get_by_text("Resume").count)
    page.mouse.up()
    (server[0] / "dragged").touch()
    expect(page.locator("img.gp-picture")).to_have_count(1)


def test_two_viewers_in_a_row_share_its_width_live_and_closed(lab):
    row = """import ipywidgets
labels = "a", "a label that is a good deal longer"
pair = [gpuprof.Viewer(np.eye(512), label=label, display=False) for label in labels]
ipywidgets.HBox(pair)"""
    page = lab(notebook(SETUP, row))
    page.set_viewport_size({"width": 560, "height": 2000})
    for selector in (".gp-stage:visible", "img.gp-picture"):
        expect(pictures := page.locator(selector)).to_have_count(2)
        left, right = (picture.bounding_box() for picture in pictures.all())
        assert left["width"] == pytest.approx(right["width"], abs=1)
        assert left["x"] + left["width"] + 8 < right["x"] < 560 - right["width"]
        ask(page, "[viewer.close() for viewer in pair]")
