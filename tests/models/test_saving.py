import shutil

import numpy as np
import pytest
import torch
from safetensors.torch import save_file

from replens.core.errors import InputError
from replens.core.features import Features
from replens.models import Preprocessing, load_model
from replens.models.sources.saved import load_backbone, save_backbone
from replens.serving.graph import write_graph
from replens.serving.heads import LinearHead
from tests.models.running import error, made, pictures, run, standard, survives_saving
from tests.models.test_specs import write_run


@pytest.mark.parametrize("name", ["mobilenetv3_small_100.lamb_in1k", "random:test_vit#3"])
def test_named_models_survive_saving(name, tmp_path):
    assert survives_saving(load_model(name, image_size=64), tmp_path)


def test_a_run_loads_again_without_its_files_or_the_cache(tmp_path, monkeypatch):
    write_run(tmp_path / "run")
    model, kept = load_model(tmp_path / "run"), tmp_path / "backbone.safetensors"
    description, expected = save_backbone(model, kept), run(model)[0]
    shutil.rmtree(tmp_path / "run")
    monkeypatch.setenv("REPLENS_CACHE", str(tmp_path / "unused"))
    assert torch.equal(run(load_backbone(kept, description))[0], expected)
    assert not (tmp_path / "unused").exists()
    save_file(made("test_resnet", seed=5).state_dict(), tmp_path / "other")
    (tmp_path / "other").replace(kept)
    with pytest.raises(InputError, match="weights that were saved"):
        load_backbone(kept, description)


@pytest.mark.parametrize(
    ("model", "way_forward"),
    [
        (lambda: load_model(Features.from_array(np.eye(2, dtype=np.float32), ["a", "b"])), "model that made them"),
        (lambda: load_model(torch.nn.Conv2d(3, 4, 3), preprocess=Preprocessing(8, 8)), "FILE@ARCHITECTURE"),
        (lambda: load_model("random:test_resnet", preprocess=standard(32)), "Preprocessing"),
    ],
)
def test_what_cannot_be_rebuilt_is_refused(model, way_forward, tmp_path):
    with pytest.raises(InputError, match=way_forward):
        save_backbone(model(), tmp_path / "backbone.safetensors")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("name", "tap"), [("test_resnet", ""), ("test_resnet", "stage4"), ("test_vit", "norm:cls+mean")]
)
@pytest.mark.slow
def test_any_layer_exports_to_onnx_for_any_batch(name, tap, tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    onnxruntime.disable_telemetry_events()
    model = load_model(f"random:{name}", image_size=32)
    batch = np.stack([model.prepare(image) for image in pictures()])
    expected = run(model, [tap])[0]
    head = LinearHead("regress", [], {"coef": np.ones((1, expected.shape[1])), "intercept": np.zeros(1)})
    write_graph(model, tap, head, False, tmp_path / "model.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx", providers=["CPUExecutionProvider"])
    assert error(torch.from_numpy(session.run(["features"], {"images": batch})[0]), expected) < 1e-4
