"""What a user would write without `replens check`: cleanlab on timm features, and cleanvision for the copies.

python -m benchmarks.plain_check FOLDER MODEL SIZE
"""

import os
import sys

import timm
import torch
from cleanlab.filter import find_label_issues
from cleanlab.outlier import OutOfDistribution
from cleanvision import Imagelab
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from torchvision.datasets import ImageFolder


def main(folder, name, size):
    model = timm.create_model(name, pretrained=True, num_classes=0).eval()
    preprocessing = timm.data.resolve_model_data_config(model) | {"input_size": (3, int(size), int(size))}
    data = ImageFolder(folder, timm.data.create_transform(**preprocessing))
    with torch.inference_mode():
        batches = [model(images) for images, _ in torch.utils.data.DataLoader(data, 64, num_workers=2)]
    x, y = torch.cat(batches).numpy(), data.targets
    probe = make_pipeline(StandardScaler(), LogisticRegression(C=0.01, max_iter=1000))
    suspect = find_label_issues(y, cross_val_predict(probe, x, y, cv=5, method="predict_proba"), n_jobs=1)
    OutOfDistribution().fit_score(features=x, verbose=False)
    lab = Imagelab(folder, verbose=False)
    lab.find_issues({"near_duplicates": {}, "exact_duplicates": {}}, n_jobs=os.cpu_count(), verbose=False)
    print(suspect.sum())


if __name__ == "__main__":
    main(*sys.argv[1:])
