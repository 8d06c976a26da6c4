import numpy as np
import pandas as pd
import pytest
from PIL import Image

import replens
from tests import tiny


def study(data, models=(tiny.SMALL,), **settings):
    settings = {"image_size": 32, "analyses": ["transfer"], "repeats": 1, "folds": 3} | settings
    return replens.compare(data, list(models), **settings)


@pytest.fixture(scope="session")
def photos(tmp_path_factory):
    """Three class folders, and a table with a target of each kind."""
    folder, random = tmp_path_factory.mktemp("data") / "photos", np.random.default_rng(0)
    for code, name in enumerate(("a", "=b", "007")):
        (folder / name).mkdir(parents=True)
        for number in range(12):
            coarse = random.integers(0, 100, (8, 8, 3)) + np.roll([150, 50, 0], code)
            Image.fromarray(coarse.astype(np.uint8)).resize((32, 32)).save(folder / name / f"{number}.png")
    paths = sorted(folder.glob("*/*.png"))
    codes = pd.factorize(np.array([path.parent.name for path in paths]))[0]
    table = {
        "path": [f"photos/{path.parent.name}/{path.name}" for path in paths],
        "kind": [path.parent.name for path in paths],
        "red": (codes == 0) * 1,
        "odd": random.integers(0, 2, len(paths)),
        "size": codes + random.normal(0, 0.2, len(paths)),
        "patient_id": [f"secret-{row // 2}" for row in range(len(paths))],
    }
    pd.DataFrame(table).to_csv(folder.parent / "labels.csv", index=False)
    return folder


@pytest.fixture(scope="session")
def results(photos, tmp_path_factory):
    return study(photos, [tiny.SMALL, f"{tiny.SMALL}#1"], out=tmp_path_factory.mktemp("results"))


@pytest.fixture(scope="session")
def exported(results, tmp_path_factory):
    return results.export(tmp_path_factory.mktemp("exported") / "model")


@pytest.fixture(scope="session")
def model(exported):
    return replens.load_exported(exported)
