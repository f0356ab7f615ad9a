"""The viewer and the dashboard, beside real work."""

import time

import pytest
from PIL import Image

import gpuprof
from gpuprof.dashboard import profile_button
from gpuprof.host.widgets import control
from tests.gpu.test_framework_arrays import torch  # noqa: F401
from tests.host.test_control import client  # noqa: F401

TRAINING = """
import torch, gpuprof
model = torch.nn.Sequential(*(torch.nn.Linear(2048, 2048) for _ in range(4))).cuda()
optimiser, x = torch.optim.SGD(model.parameters(), 1e-4), torch.randn(6, 512, 2048, device="cuda")
dashboard, viewer = gpuprof.Dashboard(), gpuprof.Viewer()
while viewer.cmap != "magma":
    optimiser.zero_grad()
    (y := model(x)).square().mean().backward()
    optimiser.step()
    viewer.update(y)
viewer.close()
print(viewer.preview.max == y[2].max().item(), len(dashboard.to_pandas()) > 1)
"""


def test_the_dashboard_sees_a_training_loop_and_its_uploads(torch):
    model = torch.nn.Sequential(torch.nn.Linear(4096, 4096), torch.nn.Linear(4096, 1)).cuda()
    optimiser = torch.optim.SGD(model.parameters(), 1e-4)
    batch, uploads = torch.randn(4096, 4096).pin_memory(), torch.cuda.Stream()
    x, next_x = batch.cuda(), batch.cuda()

    def step():
        with torch.cuda.stream(uploads):
            for _ in range(8):  # more than the step takes, so that the bus never rests
                next_x.copy_(batch, non_blocking=True)
        optimiser.zero_grad()
        model(x).square().mean().backward()
        optimiser.step()
        torch.cuda.synchronize()

    step()
    with gpuprof.Dashboard(display=False) as dashboard:
        durations_s, samples = [], []
        dashboard.live.observe(samples.append, "_window")
        while len(samples) < 3:
            began_s = time.perf_counter()
            step()
            durations_s.append(time.perf_counter() - began_s)
    readings = dashboard.live._readings[0]
    assert max(readings.column("utilisation_percent")) > 20
    assert readings.column("throttle_bits")[-1] is not None
    uploaded_per_s = 8 * batch.nbytes / min(durations_s)
    came, left = (
        max(rate or 0 for rate in readings.column(f"pcie_{way}_bytes_per_s"))
        for way in ("in", "out")
    )
    assert came == pytest.approx(1.1 * uploaded_per_s, rel=0.25)  # with the protocol's overhead
    assert left < uploaded_per_s / 2
    nvlink = "nvlink_in_bytes_per_s"
    assert (readings.column(nvlink)[-1] is None) == (nvlink in readings.reasons)


def test_a_viewer_pages_through_a_volume_while_a_loop_changes_it(torch, tmp_path):
    volume = torch.rand(64, 512, 512, device="cuda")
    with gpuprof.Viewer(fps=60, vmin=0, vmax=100) as viewer:
        for index in range(64):
            viewer.index = index
            viewer.update(volume.add_(1))
            time.sleep(0.005)
    preview, last = viewer.preview, volume[63]
    assert (preview.min, preview.max) == (last.min().item(), last.max().item())
    assert preview.copied_bytes < 3 * last.nbytes
    viewer.save_gif(tmp_path / "volume.gif")
    with Image.open(tmp_path / "volume.gif") as gif:
        assert gif.n_frames > 2


def test_a_training_loop_is_steered_and_profiled_from_the_page(torch, client):
    state = {}  # of all its widgets, and what the cell has printed

    def wait_for(name, is_it=bool):
        end_s = time.monotonic() + 45
        while not (name in state and is_it(state[name])):
            assert time.monotonic() < end_s, name
            content = client.get_iopub_msg(timeout=60)["content"]
            assert "traceback" not in content, content
            state.update(content.get("data", {}).get("state", {}))
            state["printed"] = content.get("name") == "stdout" and content["text"]
        return state[name]

    def send(kind, **content):
        client.session.send(client.control_channel.socket, kind, content)

    client.execute(TRAINING)
    wait_for("_frame")
    send(control.MESSAGE_TYPE, address=state["_address"], request={"index": 2})
    wait_for("_setting", lambda setting: "[2:3, :, :]" in setting["head"])
    send(profile_button.MESSAGE, button=state["_setup"]["button"])
    report = wait_for("_html", lambda html: "longer run" in html or "No profile" in html)
    assert "gemm" in report
    assert ".backward()" in report
    send(control.MESSAGE_TYPE, address=state["_address"], request={"cmap": "magma"})
    assert wait_for("printed") == "True True\n"
