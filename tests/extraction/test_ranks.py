import json
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

import replens
from replens.extraction import embed
from tests import tiny

SCRIPT = """
import json, sys, numpy as np, torch, replens
from pathlib import Path
from replens.extraction import FeatureCache, Inputs, Need, Ranks, fill, forward
from tests import tiny

passes, original = [], forward.Forward.__call__
forward.Forward.__call__ = lambda self, pixels, tiles: passes.append(len(tiles)) or original(self, pixels, tiles)
data, cache, ranks = replens.load_dataset(sys.argv[1]), FeatureCache(torch.device("cpu")), Ranks()
need = Need(tiny.model(), "", Inputs(data, np.arange(6)))
outcome = fill(cache, data, [need], survey=np.arange(6), skip_unreadable=True, ranks=ranks)
found = {
    "passes": sum(passes),
    "unreadable": list(outcome.unreadable),
    "features": cache.read(Need(need.model, "", need.inputs.take(slice(5))))[:].tolist(),
    "claimed": [item for _ in range(2) for item in Ranks().claim("abc")],
}
Path(sys.argv[2], f"{ranks.rank}.json").write_text(json.dumps(found))
"""


@pytest.mark.slow
def test_two_ranks_share_five_images_and_agree(tmp_path):
    folder = tiny.photos(tmp_path / "photos", ("a", "b"), 3)
    (folder / "b/2.png").write_bytes(b"")
    (tmp_path / "script.py").write_text(f"import sys; sys.path.append({str(Path(__file__).parents[2])!r}){SCRIPT}")
    with socket.create_server(("127.0.0.1", 0)) as server:
        meeting = ["--master-addr=127.0.0.1", f"--master-port={server.getsockname()[1]}", "--local-addr=127.0.0.1"]
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", *meeting]
    subprocess.run([*torchrun, tmp_path / "script.py", folder, tmp_path], check=True, timeout=200)
    first, second = (json.loads((tmp_path / f"{rank}.json").read_text()) for rank in range(2))
    assert first["passes"] + second["passes"] == 5
    assert first["unreadable"] == second["unreadable"] == [5]
    assert sorted(first["claimed"] + second["claimed"]) == list("aabbcc")
    cpu = torch.device("cpu")
    alone = np.concatenate([each.features for each in embed(tiny.model(), replens.load_dataset(folder), "", cpu)])
    np.testing.assert_allclose([first["features"], second["features"]], [alone, alone], atol=1e-6)
