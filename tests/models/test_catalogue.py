import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
import timm
import torch

from replens.core.errors import InputError
from replens.models import DownloadError, expand_patterns, is_downloaded, load_model, pool
from replens.models.backbone import Recipe
from replens.models.building import as_published, build_timm
from replens.models.operations import OperationCounter


def test_each_pool_adds_to_the_last():
    small, base, large = (set(pool(name)) for name in ("small", "base", "large"))
    assert small < base < large
    assert all(entry.licence and timm.is_model_pretrained(entry.source) for entry in large)
    assert {entry.image_size for entry in large if "dinov2" in entry.source} == {224}
    with pytest.raises(InputError, match="'small'"):
        pool("smal")


@pytest.mark.slow
@pytest.mark.parametrize("entry", pool("large"), ids=lambda entry: entry.source)
def test_a_pool_entry_agrees_with_timm(entry):
    recipe = as_published(Recipe(entry.source, entry.image_size))
    with torch.device("meta"), torch.no_grad():
        module = build_timm(recipe.name, recipe.size, recipe.options).eval()
        whole = sum(tensor.numel() for tensor in timm.create_model(entry.source).state_dict().values())
        with OperationCounter() as counter:
            assert module(torch.zeros(1, 3, entry.image_size, entry.image_size)).ndim == 2
    found = (sum(tensor.numel() for tensor in module.parameters()), counter.total)
    assert found == pytest.approx((entry.parameters, entry.operations), rel=0.01)
    assert round(4 * whole / 1e6) == entry.megabytes
    assert entry.licence == timm.get_pretrained_cfg(entry.source).license


def test_patterns():
    names = expand_patterns("convnext*", "mine.pth", "convnext_tiny.fb_in22k")
    assert sorted(names) == sorted([*timm.list_pretrained("convnext*"), "mine.pth"])
    assert expand_patterns("moco-*") == ["moco-v2-800"]
    with pytest.raises(InputError, match="No pretrained model matches"):
        expand_patterns("nothing*")


@pytest.mark.parametrize(
    ("word", "name"), [("dinov2", "vit_small_patch14_dinov2.lvd142m"), ("CLIP", "clip_224.openai")]
)
def test_a_familys_name_lists_its_members(word, name):
    with pytest.raises(InputError, match=name):
        _ = load_model(word).card


@pytest.mark.parametrize("status", [403, 503, None])
def test_a_model_that_cannot_be_fetched_fails_at_the_first_request(status, tmp_path, monkeypatch):
    requests = []

    class Refusing(BaseHTTPRequestHandler):
        def do_HEAD(self):
            requests.append(self.path)
            if status:  # Otherwise the connection just drops.
                self.send_error(status)

    with HTTPServer(("127.0.0.1", 0), Refusing) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        monkeypatch.setattr("huggingface_hub.hf_hub_url", lambda *_, **__: f"http://127.0.0.1:{server.server_port}/a")
        monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
        for name in ("resnet18.a1_in1k", "hf:facebook/dinov2-small"):
            assert not is_downloaded(name)
            with pytest.raises(DownloadError, match=name.removeprefix("hf:")) as caught:
                _ = load_model(name).card
            assert ("accept its terms at https://huggingface.co/" in str(caught.value)) == (status == 403)
        server.shutdown()
    assert len(requests) == 2


def test_is_downloaded():
    assert load_model("resnet18.tv_in1k").card.licence == "bsd-3-clause"
    names = ["resnet18.tv_in1k", "random:resnet18", "moco-v2-800", "torchvision:resnet18"]
    assert [is_downloaded(name) for name in names] == [True, True, False, False]
